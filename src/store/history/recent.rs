//! What the latest queries have cost, whether they have ended or not.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::clock::Millis;
use crate::store::entities::query::{Column, Entity};
use crate::store::{Store, StoreError};

const MAX_ROWS: u64 = 10_000;

impl Store {
    /// The user and the CPU time of each query that runs, and of the latest that have ended and arrived since `since`.
    pub async fn recent_costs(
        &self,
        since: Millis,
        abandoned_before: Millis,
    ) -> Result<Vec<(Option<String>, Option<i64>)>, StoreError> {
        let select =
            || Entity::find().select_only().columns([Column::UserName, Column::CpuMillis]).limit(MAX_ROWS);
        let open = select().filter(Column::IsSummed.is_null()).filter(Column::Ended.is_null());
        let open = open.filter(Column::SeenAt.gte(abandoned_before));
        let ended = select().filter(Column::Created.gte(since)).filter(Column::Ended.is_not_null());
        self.with(async |db| {
            let mut costs = open.into_tuple().all(&db).await?;
            costs.extend(ended.order_by_desc(Column::Created).into_tuple::<(_, _)>().all(&db).await?);
            Ok(costs)
        })
        .await
    }
}

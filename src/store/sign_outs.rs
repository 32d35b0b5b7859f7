//! The table through which instances tell one another of sign-outs from the console.

use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter};

pub use super::entities::sign_out::Model as SignOut;
use super::entities::sign_out::{Column, Entity};
use super::{Store, StoreError};

impl Store {
    /// Those whose sessions have not expired.
    pub async fn sign_outs(&self) -> Result<Vec<SignOut>, StoreError> {
        let select = Entity::find().filter(Column::LastExpiry.gte(crate::clock::now()));
        self.with(async |db| Ok(select.all(&db).await?)).await
    }

    pub async fn add_sign_outs(&self, sign_outs: &[SignOut]) -> Result<(), StoreError> {
        self.with(async |db| {
            for some in sign_outs.chunks(500) {
                let keep = OnConflict::columns([Column::Login, Column::FirstExpiry, Column::LastExpiry])
                    .update_column(Column::Login)
                    .to_owned();
                let rows = some.iter().copied().map(IntoActiveModel::into_active_model);
                Entity::insert_many(rows).on_conflict(keep).exec_without_returning(&db).await?;
            }
            Entity::delete_many().filter(Column::LastExpiry.lt(crate::clock::now())).exec(&db).await?;
            Ok(())
        })
        .await
    }
}

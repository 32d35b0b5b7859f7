//! Which instance starts and stops backends, and runs rollouts.

use sea_orm::ConnectionTrait;
use sea_orm::sea_query::{Expr, ExprTrait, OnConflict, Query};

use super::{Store, StoreError};
use crate::clock::{self, Millis};

const TABLE: &str = "segue_lease";
const NAME: &str = "steward";

impl Store {
    /// Takes or renews the lease. False if another instance has it.
    pub async fn hold_lease(&self, holder: i64, until: Millis) -> Result<bool, StoreError> {
        let renew = Query::update()
            .table(TABLE)
            .values([("holder", holder.into()), ("expiry", until.into())])
            .and_where(Expr::col("name").eq(NAME))
            .and_where(Expr::col("holder").eq(holder).or(Expr::col("expiry").lt(clock::now())))
            .to_owned();
        let create = Query::insert()
            .into_table(TABLE)
            .columns(["name", "holder", "expiry"])
            .values_panic([NAME.into(), 0_i64.into(), 0_i64.into()])
            .on_conflict(OnConflict::column("name").update_column("name").to_owned())
            .to_owned();
        self.with(async |db| {
            if db.execute(&renew).await?.rows_affected() == 0 {
                db.execute(&create).await?;
                return Ok(db.execute(&renew).await?.rows_affected() > 0);
            }
            Ok(true)
        })
        .await
    }
}

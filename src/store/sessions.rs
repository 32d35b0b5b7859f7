//! The tables through which instances share the console's sessions: their public keys, and the sign-outs.

use std::collections::BTreeMap;

use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter};

use super::entities::session_key;
pub use super::entities::sign_out::Model as SignOut;
use super::entities::sign_out::{Column, Entity};
use super::{Store, StoreError};

impl Store {
    /// Those that have not expired, each with its expiry.
    pub async fn session_keys(&self) -> Result<BTreeMap<String, i64>, StoreError> {
        let select = session_key::Entity::find().filter(session_key::Column::Expiry.gte(crate::clock::now()));
        let keys = self.with(async |db| Ok(select.all(&db).await?)).await?;
        Ok(keys.into_iter().map(|key| (key.public_key, key.expiry)).collect())
    }

    pub async fn publish_session_key(&self, public_key: &str, expiry: i64) -> Result<(), StoreError> {
        use session_key::{Column, Entity, Model};
        let row = Model { public_key: public_key.to_owned(), expiry }.into_active_model();
        let renew = OnConflict::column(Column::PublicKey).update_column(Column::Expiry).to_owned();
        self.with(async |db| {
            Entity::insert(row).on_conflict(renew).exec_without_returning(&db).await?;
            Entity::delete_many().filter(Column::Expiry.lt(crate::clock::now())).exec(&db).await?;
            Ok(())
        })
        .await
    }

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

//! The record of who changed what, and of the notices that have been sent.

use sea_orm::sea_query::OnConflict;
use sea_orm::{
    ActiveValue, ColumnTrait, ConnectionTrait, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder,
    QuerySelect, QueryTrait,
};

use super::entities::{change, notice};
use super::pool::{begin_alone, retrying};
use super::{Store, StoreError};
pub use change::Model as Change;

pub struct Author {
    pub name: String,
    pub address: std::net::IpAddr,
    /// The path and query that they called.
    pub request: String,
}

impl Author {
    pub(super) async fn record(
        &self,
        db: &impl ConnectionTrait,
        edit: &impl serde::Serialize,
    ) -> Result<(), StoreError> {
        let row = change::ActiveModel {
            id: ActiveValue::NotSet,
            changed_at: ActiveValue::Set(crate::clock::now()),
            author: ActiveValue::Set(self.name.clone()),
            address: ActiveValue::Set(self.address.to_string()),
            request: ActiveValue::Set(self.request.chars().take(2000).collect()),
            detail: ActiveValue::Set(serde_json::json!(edit).to_string()),
        };
        change::Entity::insert(row).exec_without_returning(db).await?;
        Ok(())
    }
}

impl Store {
    /// For a change that is not made in the database.
    pub async fn record_change(
        &self,
        author: &Author,
        change: &(impl serde::Serialize + Sync),
    ) -> Result<(), StoreError> {
        self.with(async |db| author.record(&db, change).await).await
    }

    /// Newest first.
    pub async fn changes(&self, before: Option<i64>, limit: u64) -> Result<Vec<Change>, StoreError> {
        let select =
            change::Entity::find().apply_if(before, |select, id| select.filter(change::Column::Id.lt(id)));
        self.with(async |db| Ok(select.order_by_desc(change::Column::Id).limit(limit).all(&db).await?)).await
    }

    /// Returns the state before. Of the instances that see one change, only the first finds it different.
    pub async fn swap_notice(&self, subject: &str, state: &str) -> Result<Option<String>, StoreError> {
        use notice::{Column, Entity, Model};
        retrying(|| {
            self.with(async |db| {
                let transaction = begin_alone(&db).await?;
                let before = Entity::find_by_id(subject).one(&transaction).await?;
                let row = Model { subject: subject.to_owned(), state: state.to_owned() }.into_active_model();
                let replace = OnConflict::column(Column::Subject).update_column(Column::State).to_owned();
                Entity::insert(row).on_conflict(replace).exec_without_returning(&transaction).await?;
                transaction.commit().await?;
                Ok(before.map(|row| row.state))
            })
        })
        .await
    }
}

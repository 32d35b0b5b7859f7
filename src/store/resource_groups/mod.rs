//! The tables that the engines read their resource groups from. One bad row there makes a whole cluster
//! fail every query, so an edit stands only if it leaves no fault that was not there before.

mod edit;
mod faults;
mod outages;
mod readers;
mod table;
mod tables;
mod units;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, DatabaseConnection, EntityTrait, IntoActiveModel, QueryFilter};
use sea_orm_migration::SchemaManager;
use serde_json::Value;

pub use super::entities::exact::Model as Exact;
pub use super::entities::property::Model as Property;
pub use edit::Edit;
pub use readers::{Reader, Readers};
pub use table::Fields;
pub use tables::{Group, Selector, Tables};

use super::entities::former_parent;
use super::pool::{Pool, begin_alone, retrying};
use super::{Author, Store, StoreError, migrations};
use crate::config::DatabaseUrl;
use outages::FormerParents;
use tables::Layout;

const MAX_OTHER_DATABASES: usize = 8;

/// The pools for `useSchema`, with the latest used last.
#[derive(Default)]
pub(super) struct OtherDatabases(Mutex<VecDeque<Arc<Pool>>>);

impl Store {
    /// `schema` names another database on the same server.
    pub async fn resource_groups(&self, schema: Option<&str>) -> Result<Tables, StoreError> {
        let other = self.other_database(schema)?;
        let read = async |db: DatabaseConnection| Ok(Tables::read(&db, Layout::read(&db).await?).await?);
        other.as_deref().unwrap_or(&self.pool).with(read).await.map_err(|error| naming(schema, error))
    }

    /// Returns what it has saved, as the API shows it. With `force`, the edit may take a cluster out of service.
    pub async fn edit_resource_groups(
        &self,
        schema: Option<&str>,
        (edit, force): (&Edit, bool),
        readers: &Readers,
        author: &Author,
    ) -> Result<Value, StoreError> {
        let other = self.other_database(schema)?;
        let pool = other.as_deref().unwrap_or(&self.pool);
        let former = FormerParents { schema, digests: self.former_parents().await? };
        let read_layout = || pool.with(async |db| Ok(Layout::read(&db).await?));
        let mut layout = read_layout().await.map_err(|error| naming(schema, error))?;
        if !edit.finds_its_table(&layout) {
            if edit.is_delete() {
                return Ok(Value::Null);
            }
            pool.migrate(async |db| migrations::resource_groups::create(&SchemaManager::new(db)).await)
                .await?;
            layout = read_layout().await?;
        }
        let (saved, before, after) = retrying(|| {
            pool.with(async |db| {
                let transaction = begin_alone(&db).await?;
                let before = Tables::read(&transaction, layout.clone()).await?;
                let saved = edit.apply(&transaction, &before).await?;
                let after = Tables::read(&transaction, layout.clone()).await?;
                faults::refuse_new(&before, &after, readers)?;
                if !force {
                    outages::refuse_new(&before, &after, readers, &former)?;
                }
                if other.is_none() {
                    author.record(&transaction, edit).await?;
                }
                transaction.commit().await?;
                Ok((saved, before, after))
            })
        })
        .await?;
        let recorded = async {
            if other.is_some() {
                self.record_change(author, edit).await?;
            }
            self.note_former_parents(&former, &before, &after).await
        };
        if let Err(error) = recorded.await {
            tracing::error!("{} by {} was made but not recorded: {error}", author.request, author.name);
        }
        Ok(saved)
    }

    async fn former_parents(&self) -> Result<HashSet<i64>, StoreError> {
        let rows = self.with(async |db| Ok(former_parent::Entity::find().all(&db).await?)).await?;
        Ok(rows.into_iter().map(|row| row.digest).collect())
    }

    /// A group that has been forced to be a leaf again is forgotten.
    async fn note_former_parents(
        &self,
        former: &FormerParents<'_>,
        before: &Tables,
        after: &Tables,
    ) -> Result<(), StoreError> {
        use former_parent::{Column, Entity, Model};
        let (parents, leaves) = (former.parents_in(before), former.leaves_in(after));
        let new = parents.difference(&former.digests).filter(|digest| !leaves.contains(digest));
        let new: Vec<_> = new.map(|digest| Model { digest: *digest }.into_active_model()).collect();
        let forgotten: Vec<_> = leaves.intersection(&former.digests).copied().collect();
        self.with(async |db| {
            if !new.is_empty() {
                let keep = OnConflict::column(Column::Digest).update_column(Column::Digest).to_owned();
                Entity::insert_many(new).on_conflict(keep).exec_without_returning(&db).await?;
            }
            if !forgotten.is_empty() {
                Entity::delete_many().filter(Column::Digest.is_in(forgotten)).exec(&db).await?;
            }
            Ok(())
        })
        .await
    }

    fn other_database(&self, schema: Option<&str>) -> Result<Option<Arc<Pool>>, StoreError> {
        let Some(name) = schema else { return Ok(None) };
        if name.len() > 64 || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        {
            return Err(StoreError::Invalid(
                "useSchema: expected a database's name of letters, digits, _ and -".into(),
            ));
        }
        let mut url = self.pool.url.clone();
        match &mut url {
            DatabaseUrl::Server(url) => url.set_path(name),
            DatabaseUrl::Sqlite(file) => {
                file.set_file_name(format!("{name}.db"));
                if !file.exists() {
                    return Err(naming(schema, StoreError::NoDatabase(String::new())));
                }
            }
        }
        let mut pools = self.other_databases.0.lock();
        let open = pools.iter().position(|pool| pool.url == url).and_then(|index| pools.remove(index));
        let pool = open.unwrap_or_else(|| Arc::new(Pool::new(url, 2)));
        pools.push_back(pool.clone());
        if pools.len() > MAX_OTHER_DATABASES {
            pools.pop_front();
        }
        Ok(Some(pool))
    }
}

fn naming(schema: Option<&str>, error: StoreError) -> StoreError {
    match (schema, error) {
        (Some(name), StoreError::NoDatabase(_)) => {
            StoreError::NotFound(format!("useSchema: there is no database named '{name}' that Segue may use"))
        }
        (_, error) => error,
    }
}

//! The tables that the engines read their resource groups from. One bad row there makes a whole cluster
//! fail every query, so an edit stands only if it leaves no fault that was not there before.

mod description;
mod edit;
mod faults;
mod outages;
mod readers;
mod table;
mod tables;

use std::collections::HashSet;
use std::sync::Arc;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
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

const MAX_OTHER_DATABASES: u64 = 8;

/// The pools for `useSchema` that were used last, by the name of their database.
pub(super) struct OtherDatabases(Cache<String, Arc<Pool>>);

impl Default for OtherDatabases {
    fn default() -> Self {
        let pools = Cache::builder()
            .max_capacity(MAX_OTHER_DATABASES)
            .eviction_policy(EvictionPolicy::lru())
            // The cache may keep an evicted value for a while, and its connections must not wait for that.
            .eviction_listener(|_, pool: Arc<Pool>, _| pool.disconnect());
        Self(pools.build())
    }
}

impl OtherDatabases {
    fn pool(&self, name: &str, url: DatabaseUrl) -> Arc<Pool> {
        let pool = self.0.get_with_by_ref(name, || Arc::new(Pool::new(url, 2)));
        // The cache would otherwise evict only at some later use.
        self.0.run_pending_tasks();
        pool
    }
}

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
                    author
                        .record(&transaction, edit, &description::describe(&before, &after, schema))
                        .await?;
                }
                transaction.commit().await?;
                Ok((saved, before, after))
            })
        })
        .await?;
        let recorded = async {
            if other.is_some() {
                self.record_change(author, edit, &description::describe(&before, &after, schema)).await?;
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
            DatabaseUrl::Server(urls) => urls.iter_mut().for_each(|url| url.set_path(name)),
            DatabaseUrl::Sqlite(file) => {
                file.set_file_name(format!("{name}.db"));
                if !file.exists() {
                    return Err(naming(schema, StoreError::NoDatabase(String::new())));
                }
            }
        }
        Ok(Some(self.other_databases.pool(name, url)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_latest_pools_stay_open() {
        let (databases, folder) = (OtherDatabases::default(), tempfile::tempdir().unwrap());
        let pool = |number: usize| {
            databases.pool(&number.to_string(), DatabaseUrl::Sqlite(folder.path().join("a.db")))
        };
        let mut pools = Vec::new();
        for number in 0..20 {
            pools.push(pool(number));
            pools[number].with(async |_| Ok(())).await.unwrap();
        }
        let open: Vec<_> = (0..20).filter(|number| pools[*number].is_connected()).collect();
        assert_eq!(open, Vec::from_iter(12..20));
        assert!(Arc::ptr_eq(&pool(12), &pools[12]));
    }
}

//! The tables that the engines read their resource groups from. One bad row there makes a whole cluster
//! fail every query, so an edit stands only if it leaves no fault that was not there before.

mod edit;
mod faults;
mod units;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use sea_orm::sea_query::Expr;
use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, DbErr, EntityTrait, QueryOrder, QuerySelect};
use sea_orm_migration::SchemaManager;

pub use super::entities::exact::Model as Exact;
pub use super::entities::group::Model as Group;
pub use super::entities::property::Model as Property;
pub use super::entities::selector::Model as Selector;
pub use edit::Edit;
pub use faults::Readers;

use super::entities::{exact, group, property, selector};
use super::pool::{Pool, begin_alone, retrying};
use super::{Author, Store, StoreError, migrations};
use crate::config::DatabaseUrl;

const MAX_OTHER_DATABASES: usize = 8;
const TABLES: [&str; 4] =
    ["resource_groups", "selectors", "resource_groups_global_properties", "exact_match_source_selectors"];

#[derive(Default)]
pub struct Tables {
    pub groups: Vec<Group>,
    pub selectors: Vec<Selector>,
    pub properties: Vec<Property>,
    pub exact: Vec<Exact>,
}

/// The pools for `useSchema`, with the latest used last.
#[derive(Default)]
pub(super) struct OtherDatabases(Mutex<VecDeque<Arc<Pool>>>);

impl Store {
    /// `schema` names another database on the same server. A table that is missing reads as empty.
    pub async fn resource_groups(&self, schema: Option<&str>) -> Result<Tables, StoreError> {
        let other = self.other_database(schema)?;
        let read = async |db: DatabaseConnection| Ok(Tables::read(&db, existing_tables(&db).await?).await?);
        other.as_deref().unwrap_or(&self.pool).with(read).await.map_err(|error| naming(schema, error))
    }

    pub async fn edit_resource_groups(
        &self,
        schema: Option<&str>,
        edit: &Edit,
        readers: &Readers,
        author: &Author,
    ) -> Result<(), StoreError> {
        let other = self.other_database(schema)?;
        let pool = other.as_deref().unwrap_or(&self.pool);
        self.with(async |_| Ok(())).await?;
        let existing = pool.with(async |db| Ok(existing_tables(&db).await?)).await;
        let mut existing = existing.map_err(|error| naming(schema, error))?;
        if !existing[edit.table()] {
            if edit.is_delete() {
                return Ok(());
            }
            pool.migrate(async |db| migrations::resource_groups::create(&SchemaManager::new(db)).await)
                .await?;
            existing = [true; 4];
        }
        retrying(|| {
            pool.with(async |db| {
                let transaction = begin_alone(&db).await?;
                let before = Tables::read(&transaction, existing).await?;
                edit.apply(&transaction, &before).await?;
                faults::refuse_new(&before, &Tables::read(&transaction, existing).await?, readers)?;
                if other.is_none() {
                    author.record(&transaction, edit).await?;
                }
                Ok(transaction.commit().await?)
            })
        })
        .await?;
        if other.is_some()
            && let Err(error) = self.with(async |db| author.record(&db, edit).await).await
        {
            tracing::error!("{} by {} was made but not recorded: {error}", author.request, author.name);
        }
        Ok(())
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

async fn existing_tables(db: &DatabaseConnection) -> Result<[bool; 4], DbErr> {
    let mut existing = [false; 4];
    for (exists, table) in existing.iter_mut().zip(TABLES) {
        *exists = SchemaManager::new(db).has_table(table).await?;
    }
    Ok(existing)
}

impl Tables {
    async fn read(db: &impl ConnectionTrait, existing: [bool; 4]) -> Result<Self, DbErr> {
        let mut tables = Self::default();
        if existing[0] {
            tables.groups =
                group::Entity::find().order_by_asc(group::Column::ResourceGroupId).all(db).await?;
        }
        if existing[1] {
            let in_order = selector::Entity::find().order_by_asc(selector::Column::ResourceGroupId);
            tables.selectors = in_order.order_by_desc(selector::Column::Priority).all(db).await?;
        }
        if existing[2] {
            tables.properties = property::Entity::find().all(db).await?;
        }
        if existing[3] {
            use exact::Column::{Environment, QueryType, ResourceGroupId, Source};
            let text = if db.get_database_backend() == DbBackend::MySql { "CHAR" } else { "TEXT" };
            let select = exact::Entity::find().select_only().columns([
                ResourceGroupId,
                Source,
                Environment,
                QueryType,
            ]);
            let select = select.column_as(Expr::cust(format!("CAST(update_time AS {text})")), "update_time");
            tables.exact = select.all(db).await?;
        }
        Ok(tables)
    }
}

//! The `query_history` of presto-gateway or Trino Gateway. Segue never creates or alters it. Where it
//! exists it gets a copy of each new row, by which the old gateway finds the query's backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use sea_orm::entity::prelude::*;
use sea_orm::sea_query::{OnConflict, Query};
use sea_orm::{DbBackend, Iterable, QueryOrder, QuerySelect};
use sea_orm_migration::SchemaManager;

use crate::fleet::Fleet;
use crate::store::{HistoryRow, OldHistory, QueryRecord, Search};

/// presto-gateway's own cut, which fits its column.
const TEXT_LENGTH: usize = 200;

/// The last two columns are there only if Trino Gateway has added them.
#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "query_history")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub query_id: String,
    pub created: Option<i64>,
    pub query_text: Option<String>,
    pub backend_url: Option<String>,
    pub user_name: Option<String>,
    pub source: Option<String>,
    pub routing_group: Option<String>,
    pub external_url: Option<String>,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

pub struct QueryHistoryTable {
    fleet: Arc<Fleet>,
    has_group: AtomicBool,
    has_external_url: AtomicBool,
}

impl QueryHistoryTable {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, has_group: false.into(), has_external_url: false.into() }
    }

    fn has(&self, column: Column) -> bool {
        match column {
            Column::RoutingGroup => self.has_group.load(Ordering::Relaxed),
            Column::ExternalUrl => self.has_external_url.load(Ordering::Relaxed),
            _ => true,
        }
    }
}

#[async_trait]
impl OldHistory for QueryHistoryTable {
    async fn exists(&self, db: &DatabaseConnection) -> Result<bool, DbErr> {
        let (schema, table) = (SchemaManager::new(db), Entity.table_name());
        let exists = schema.has_table(table).await?;
        for (column, is_there) in
            [(Column::RoutingGroup, &self.has_group), (Column::ExternalUrl, &self.has_external_url)]
        {
            is_there.store(exists && schema.has_column(table, column.as_str()).await?, Ordering::Relaxed);
        }
        Ok(exists)
    }

    async fn copy(&self, db: &DatabaseConnection, rows: Vec<&HistoryRow>) -> Result<(), DbErr> {
        let backend = db.get_database_backend();
        let text = |text: Option<String>| match backend {
            // So that a Latin-1 column takes what it can, with `?` for the rest.
            DbBackend::MySql => Expr::cust_with_values("CONVERT(? USING utf8mb4)", [text]),
            _ => Expr::val(text),
        };
        let mut insert = Query::insert();
        insert.into_table(Entity).columns(Column::iter().filter(|column| self.has(*column)));
        let started: Vec<_> =
            rows.iter().filter(|row| row.backend_url.is_some() && row.query_text.is_some()).collect();
        if started.is_empty() {
            return Ok(());
        }
        for row in started {
            let start = row.query_text.as_ref().map(|sql| match sql.char_indices().nth(TEXT_LENGTH) {
                Some((end, _)) => format!("{}...", &sql[..end]),
                None => sql.clone(),
            });
            let member = row.backend.as_ref().and_then(|name| self.fleet.snapshot().named(name).cloned());
            let external_url =
                member.and_then(|member| member.external_url.clone()).or(row.backend_url.clone());
            let added =
                [row.routing_group.clone(), external_url].map(|text| Some(text?.chars().take(255).collect()));
            let texts = [start, row.backend_url.clone(), row.user_name.clone(), row.source.clone()];
            let values = [Expr::val(&row.query_id), Expr::val(row.created)]
                .into_iter()
                .chain(texts.into_iter().chain(added).map(text));
            let values =
                Column::iter().zip(values).filter(|(column, _)| self.has(*column)).map(|(_, value)| value);
            insert.values(values).map_err(|error| DbErr::Custom(error.to_string()))?;
        }
        if backend != DbBackend::MySql {
            insert.on_conflict(OnConflict::column(Column::QueryId).do_nothing().to_owned());
        }
        let mut statement = backend.build(&insert);
        if backend == DbBackend::MySql {
            statement.sql = statement.sql.replacen("INSERT", "INSERT IGNORE", 1);
        }
        db.execute_raw(statement).await.map(drop)
    }

    async fn search(&self, db: &DatabaseConnection, search: &Search) -> Result<Vec<QueryRecord>, DbErr> {
        let backend = db.get_database_backend();
        let column = |name| match backend {
            // Its columns may be Latin-1, which MySQL refuses to compare with other letters.
            DbBackend::MySql if name != "created" => Expr::cust(format!("CONVERT({name} USING utf8mb4)")),
            _ => Expr::col(name),
        };
        if !search.group.is_empty() && !self.has(Column::RoutingGroup) {
            return Ok(Vec::new());
        }
        let mut select = Entity::find().select_only().column_as(search.statement(), "query_text");
        for column in Column::iter().filter(|column| !matches!(column, Column::QueryText)) {
            select = if self.has(column) {
                select.column(column)
            } else {
                select.column_as(Expr::cust("NULLIF('', '')"), column.as_str())
            };
        }
        let select = select.filter(search.shared_filters(backend, column)).limit(search.limit + 1);
        let rows = select.order_by_desc(Column::Created).order_by_desc(Column::QueryId).all(db).await?;
        Ok(rows.into_iter().map(QueryRecord::from).collect())
    }

    async fn delete(&self, db: &DatabaseConnection, ids: Vec<String>) -> Result<(), DbErr> {
        Entity::delete_many().filter(Column::QueryId.is_in(ids)).exec(db).await.map(drop)
    }

    async fn purge(&self, db: &DatabaseConnection, cutoff: i64, limit: u64) -> Result<bool, DbErr> {
        let old = Entity::find().filter(Column::Created.lt(cutoff)).limit(limit);
        let ids: Vec<String> = old.select_only().column(Column::QueryId).into_tuple().all(db).await?;
        let more = ids.len() as u64 == limit;
        self.delete(db, ids).await.map(|()| more)
    }
}

/// presto-gateway, and Trino Gateway before 16, cut every long statement. Later it does so only if told to, and then
/// says so in a comment.
fn is_cut(sql: &str) -> bool {
    let last_comment = sql.rfind("--").max(sql.rfind("/*")).map_or("", |at| &sql[at..]);
    sql.ends_with("...") || last_comment.to_ascii_lowercase().contains("truncated")
}

impl From<Model> for QueryRecord {
    fn from(row: Model) -> Self {
        Self {
            id: row.query_id,
            created: row.created.unwrap_or(0),
            truncated: row.query_text.as_deref().is_none_or(is_cut),
            sql: row.query_text,
            group: row.routing_group,
            external_url: row.external_url,
            user: row.user_name,
            source: row.source,
            reached_cluster: true,
            is_unchecked: true,
            backend_url: row.backend_url,
            ..Self::default()
        }
    }
}

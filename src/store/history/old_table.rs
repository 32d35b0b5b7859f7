//! The `query_history` of presto-gateway or Trino Gateway. Segue never creates or alters it. Where it
//! exists it gets a copy of each new row, by which the old gateway finds the query's backend.

use sea_orm::sea_query::{Expr, OnConflict, Query};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseConnection, DbBackend, DbErr, EntityTrait, QueryFilter, QuerySelect,
};

use super::QueryRecord;
use super::row::Row;
use super::write::PURGE_STEP;
use crate::store::entities::old_query::{Column, Entity, Model};

/// presto-gateway's own cut, which fits its column.
const TEXT_LENGTH: usize = 200;

pub(super) async fn copy(db: &DatabaseConnection, rows: Vec<&Row>) -> Result<(), DbErr> {
    let backend = db.get_database_backend();
    let text = |text: Option<String>| match backend {
        // So that a Latin-1 column takes what it can, with `?` for the rest.
        DbBackend::MySql => Expr::cust_with_values("CONVERT(? USING utf8mb4)", [text]),
        _ => Expr::val(text),
    };
    let mut insert = Query::insert();
    insert.into_table(Entity).columns([
        "query_id",
        "created",
        "query_text",
        "backend_url",
        "user_name",
        "source",
    ]);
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
        let texts = [start, row.backend_url.clone(), row.user_name.clone(), row.source.clone()].map(text);
        let values = [Expr::val(&row.query_id), Expr::val(row.created)].into_iter().chain(texts);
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

pub(super) async fn delete(db: &DatabaseConnection, ids: Vec<String>) -> Result<(), DbErr> {
    Entity::delete_many().filter(Column::QueryId.is_in(ids)).exec(db).await.map(drop)
}

/// True if more may remain.
pub(super) async fn purge(db: &DatabaseConnection, cutoff: i64) -> Result<bool, DbErr> {
    let old = Entity::find().filter(Column::Created.lt(cutoff)).limit(PURGE_STEP);
    let ids: Vec<String> = old.select_only().column(Column::QueryId).into_tuple().all(db).await?;
    let more = ids.len() as u64 == PURGE_STEP;
    delete(db, ids).await.map(|()| more)
}

impl From<Model> for QueryRecord {
    fn from(row: Model) -> Self {
        Self {
            id: row.query_id,
            created: row.created.unwrap_or(0),
            sql: row.query_text,
            user: row.user_name,
            source: row.source,
            reached_cluster: true,
            is_unchecked: true,
            backend_url: row.backend_url,
            ..Self::default()
        }
    }
}

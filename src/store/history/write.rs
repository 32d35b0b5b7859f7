//! Adding rows and purging them.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use sea_orm::sea_query::{Expr, OnConflict, Query};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, EntityTrait,
    IdenStatic, IntoActiveModel, Iterable, ModelTrait, QueryFilter, QueryOrder, QuerySelect, Statement,
};

use super::messages::Subject;
use super::row::{Batch, Row, WHOLE, parsed, table_digest};
use crate::store::entities::query::{Column, Entity};
use crate::store::entities::{attempt, query_table, shadow};
use crate::store::pool::begin_writing;
use crate::store::{Store, StoreError, usage};

const PURGE_STEP: u64 = 1000;

impl Store {
    /// Safe to repeat, and any instance may write any part of a query's row first.
    pub(super) async fn write_rows(&self, rows: &[Row]) -> Result<(), StoreError> {
        self.with(async |db| {
            check_packet(&db, rows).await?;
            let transaction = begin_writing(&db).await?;
            insert(&transaction, rows).await?;
            // The rows are locked now. Those that usage had counted took no change.
            let reopened = usage::take_back(&transaction, rows.iter().map(|row| &*row.query_id)).await?;
            let again: Vec<_> = rows.iter().filter(|row| reopened.contains(&row.query_id)).cloned().collect();
            insert(&transaction, &again).await?;
            index_tables(&transaction, rows).await?;
            transaction.commit().await?;
            if let Some(old_table) = self.old_history() {
                // A query that waited got its text and its backend at different times.
                let waited = rows.iter().filter(|row| row.step.is_some()).map(|row| row.query_id.clone());
                let whole = Entity::find().filter(Column::QueryId.is_in(waited)).all(&db).await?;
                // Segue's own history must not stall on a table that is not its own.
                if let Err(error) = old_table.copy(&db, whole.iter().chain(rows).collect()).await {
                    tracing::warn!("query_history did not take a copy of new rows: {error}");
                }
            }
            Ok(())
        })
        .await
    }

    /// Gives each of these queries its new end, if history has it as finished.
    pub(super) async fn write_corrections(&self, rows: &[Row]) -> Result<(), StoreError> {
        for row in rows {
            let update = Entity::update_many()
                .col_expr(Column::Outcome, Expr::val(row.outcome.clone()))
                .col_expr(Column::ErrorName, Expr::val(row.error_name.clone()))
                .col_expr(Column::Ended, Expr::val(row.ended))
                .filter(Column::QueryId.eq(&row.query_id))
                .filter(Column::Outcome.eq("finished"));
            let lock = Entity::update_many()
                .col_expr(Column::SeenAt, Expr::col(Column::SeenAt))
                .filter(Column::QueryId.eq(&row.query_id));
            self.with(async |db| {
                let transaction = begin_writing(&db).await?;
                lock.exec(&transaction).await?;
                usage::take_back(&transaction, [&*row.query_id].into_iter()).await?;
                update.exec(&transaction).await?;
                Ok(transaction.commit().await?)
            })
            .await?;
        }
        Ok(())
    }

    /// The statements of those of these queries whose start has been written.
    pub(super) async fn subjects(&self, ids: Vec<String>) -> Result<HashMap<String, Subject>, StoreError> {
        let select =
            Entity::find().filter(Column::QueryId.is_in(ids)).filter(Column::QueryText.is_not_null());
        let columns =
            [Column::QueryId, Column::IsMasked, Column::Kept, Column::CatalogName, Column::SchemaName];
        let select = select.select_only().columns(columns).expr(Expr::cust("SUBSTR(query_text, 1, 16000)"));
        let found: Vec<_> = self.with(async |db| Ok(select.into_tuple().all(&db).await?)).await?;
        let subject = |(query_id, is_masked, kept, catalog_name, schema_name, query_text)| {
            let row = Row { is_masked, kept, catalog_name, schema_name, query_text, ..Row::default() };
            (query_id, row.subject())
        };
        Ok(found.into_iter().map(subject).collect())
    }

    /// Writes the attempts and the shadows. It is safe to repeat.
    pub(super) async fn write_runs(&self, Batch { attempts, shadows, .. }: &Batch) -> Result<(), StoreError> {
        self.with(async |db| {
            if !attempts.is_empty() {
                let failure = format!(
                    "COALESCE(segue_attempt.failure, {})",
                    offered(db.get_database_backend(), "failure")
                );
                let merge = OnConflict::column(attempt::Column::AttemptId)
                    .value(attempt::Column::Failure, Expr::cust(failure))
                    .to_owned();
                let models = attempts.iter().cloned().map(IntoActiveModel::into_active_model);
                attempt::Entity::insert_many(models).on_conflict(merge).exec_without_returning(&db).await?;
            }
            if !shadows.is_empty() {
                let keep = OnConflict::column(shadow::Column::QueryId)
                    .update_column(shadow::Column::QueryId)
                    .to_owned();
                let models = shadows.iter().cloned().map(IntoActiveModel::into_active_model);
                shadow::Entity::insert_many(models).on_conflict(keep).exec_without_returning(&db).await?;
            }
            Ok(())
        })
        .await
    }

    /// Deletes some rows from before `cutoff` that usage has counted, and says whether more may remain.
    pub(super) async fn purge_history(
        &self,
        cutoff: i64,
        old_gateway_cutoff: Option<i64>,
    ) -> Result<bool, StoreError> {
        self.with(async |db| {
            let old = Entity::find()
                .filter(Column::Created.lt(cutoff))
                .filter(Column::IsSummed.is_not_null())
                .order_by_asc(Column::Created)
                .limit(PURGE_STEP);
            let old =
                old.select_only().column(Column::QueryId).column_as(Column::Backend.is_not_null(), "is_own");
            let old: Vec<(String, bool)> = old.into_tuple().all(&db).await?;
            let mut more = old.len() as u64 == PURGE_STEP;
            if let Some(old_table) = self.old_history() {
                // A row with no backend only notes the end of a query that another gateway began.
                let own = old.iter().filter(|(_, is_own)| *is_own).map(|(id, _)| id.clone());
                old_table.delete(&db, own.collect()).await?;
                if let Some(cutoff) = old_gateway_cutoff {
                    more |= old_table.purge(&db, cutoff, PURGE_STEP).await?;
                }
            }
            let ids = || old.iter().map(|(id, _)| id.clone());
            shadow::Entity::delete_many().filter(shadow::Column::QueryId.is_in(ids())).exec(&db).await?;
            attempt::Entity::delete_many().filter(attempt::Column::QueryId.is_in(ids())).exec(&db).await?;
            query_table::Entity::delete_many()
                .filter(query_table::Column::QueryId.is_in(ids()))
                .exec(&db)
                .await?;
            Entity::delete_many().filter(Column::QueryId.is_in(ids())).exec(&db).await?;
            Ok(more)
        })
        .await
    }
}

/// A statement is prepared and kept for each number of rows, at 3 KB a row, so only a few numbers are used.
async fn insert(transaction: &DatabaseTransaction, mut rows: &[Row]) -> Result<(), StoreError> {
    while let Some(count) = [256, 64, 16, 4, 1].into_iter().find(|count| *count <= rows.len()) {
        let some;
        (some, rows) = rows.split_at(count);
        let values = some.iter().flat_map(|row| written_columns().map(|column| row.get(column)));
        let backend = transaction.get_database_backend();
        transaction
            .execute_raw(Statement::from_sql_and_values(backend, insert_sql(backend, some), values))
            .await?;
    }
    Ok(())
}

async fn index_tables(transaction: &DatabaseTransaction, rows: &[Row]) -> Result<(), StoreError> {
    let of_row = |row: &Row| {
        let names: Vec<String> = parsed(row.table_names.as_deref());
        let digests: BTreeSet<_> = names.iter().map(|name| table_digest(name)).collect();
        let entry = |name_digest| query_table::Model {
            query_id: row.query_id.clone(),
            name_digest,
            created: row.created,
        };
        digests.into_iter().map(entry).collect::<Vec<_>>()
    };
    let key = [query_table::Column::QueryId, query_table::Column::NameDigest];
    let keep = OnConflict::columns(key).update_column(query_table::Column::NameDigest).to_owned();
    for some in rows.iter().flat_map(of_row).collect::<Vec<_>>().chunks(1000) {
        let insert =
            query_table::Entity::insert_many(some.iter().cloned().map(IntoActiveModel::into_active_model));
        insert.on_conflict(keep.clone()).exec_without_returning(transaction).await?;
    }
    Ok(())
}

fn written_columns() -> impl Iterator<Item = Column> {
    Column::iter().filter(|column| !matches!(column, Column::Id | Column::IsSummed))
}

impl Row {
    pub(super) fn subject(&self) -> Subject {
        let texts = [&self.query_text, &self.catalog_name, &self.schema_name];
        Subject {
            is_harmless: self.is_masked == Some(false) && self.kept == Some(WHOLE),
            // A row of Segue 0.1.0 may still hold a secret.
            shown: self.kept.map_or_else(String::new, |_| {
                texts.map(|text| text.as_deref().unwrap_or_default()).join(" ")
            }),
        }
    }
}

/// The text depends only on the number of rows, and is costly to build.
fn insert_sql(backend: DbBackend, rows: &[Row]) -> String {
    static BUILT: Mutex<Vec<(DbBackend, usize, String)>> = Mutex::new(Vec::new());
    let mut built = BUILT.lock();
    if let Some((.., sql)) = built.iter().find(|(of, count, _)| (*of, *count) == (backend, rows.len())) {
        return sql.clone();
    }
    let mut insert =
        Query::insert().into_table(Entity).columns(written_columns()).on_conflict(merge(backend)).to_owned();
    for row in rows {
        insert.values_panic(written_columns().map(|column| Expr::val(row.get(column))));
    }
    let sql = backend.build(&insert).sql;
    built.push((backend, rows.len(), sql.clone()));
    sql
}

/// The value of a column in the row that was to be inserted.
fn offered(backend: DbBackend, name: &str) -> String {
    if backend == DbBackend::MySql { format!("VALUES({name})") } else { format!("excluded.{name}") }
}

/// What is known stays, and the earliest end wins: clients cancel queries that have finished.
fn merge(backend: DbBackend) -> OnConflict {
    let new = |name| offered(backend, name);
    let mut merge = OnConflict::column(Column::QueryId);
    // MySQL assigns in order, and the entity lists `ended`, `step`, `kept` and `reported` after the columns that depend on them.
    for column in Column::iter() {
        let (old, fresh) = (format!("segue_query.{}", column.as_str()), new(column.as_str()));
        let takes_new = match column {
            Column::Id | Column::QueryId | Column::IsSummed => continue,
            Column::Created => format!("{fresh} < {old}"),
            Column::SeenAt => format!("{fresh} > {old}"),
            Column::Outcome | Column::ErrorName | Column::Ended => {
                format!("segue_query.ended IS NULL OR {} < segue_query.ended", new("ended"))
            }
            Column::RoutingGroup | Column::Backend | Column::BackendUrl | Column::Reason | Column::Step => {
                format!("{old} IS NULL OR {} > COALESCE(segue_query.step, 0)", new("step"))
            }
            Column::QueryText
            | Column::SessionProperties
            | Column::PreparedStatements
            | Column::ClientTags
            | Column::IsMasked
            | Column::TableNames
            | Column::Kept => {
                format!("{} > COALESCE(segue_query.kept, 0)", new("kept"))
            }
            Column::QueuedMillis
            | Column::RunningMillis
            | Column::CpuMillis
            | Column::ProcessedRows
            | Column::ProcessedBytes
            | Column::PeakMemoryBytes
            | Column::Reported => format!("{} > COALESCE(segue_query.reported, 0)", new("reported")),
            Column::WaitedMillis | Column::DeliveredBytes => format!("{fresh} > COALESCE({old}, -1)"),
            Column::WaitedFor => format!("{fresh} IS NOT NULL"),
            _ => format!("{old} IS NULL"),
        };
        let takes_new = format!("segue_query.is_summed IS NULL AND ({takes_new})");
        merge.value(column, Expr::cust(format!("CASE WHEN {takes_new} THEN {fresh} ELSE {old} END")));
    }
    merge
}

/// MySQL drops the connection on a packet over its limit, which would pass for an endless outage.
async fn check_packet(db: &DatabaseConnection, rows: &[Row]) -> Result<(), StoreError> {
    let size: usize = rows.iter().map(Row::text_size).sum();
    if size > 1 << 19 && db.get_database_backend() == DbBackend::MySql {
        let ask = Statement::from_string(DbBackend::MySql, "SELECT CAST(@@max_allowed_packet AS SIGNED)");
        let packet: Option<i64> =
            db.query_one_raw(ask).await?.map(|row| row.try_get_by_index(0)).transpose()?;
        if packet.is_some_and(|packet| size > packet as usize / 4 * 3) {
            return Err(StoreError::Invalid("it does not fit max_allowed_packet".to_owned()));
        }
    }
    Ok(())
}

//! From rows of history to fresh sums.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use foldhash::HashMap;
use sea_orm::sea_query::Expr;
use sea_orm::{
    ColumnTrait, DatabaseTransaction, EntityTrait, FromQueryResult, QueryFilter, QueryOrder, QuerySelect,
};

use super::filing::{self, FRESH};
use super::packing::pack;
use super::periods::{HOUR, MINUTE, floor};
use super::{Dimension, Figure, Span, Sums, off_thread};
use crate::clock::{self, Millis};
use crate::store::entities::query::{Column, Entity};
use crate::store::history::{is_exactly, label_without_secrets, parsed};
use crate::store::pool::begin_writing;
use crate::store::{Store, StoreError};

pub(super) const BATCH: usize = 2000;
const MAX_OWN_ROWS: usize = 100_000;
/// By then, what other instances know of a query has usually been written too.
const SETTLED_AFTER: Millis = 500;

/// What usage needs of a row.
#[derive(FromQueryResult)]
struct Counted {
    query_id: String,
    created: i64,
    ended: Option<i64>,
    outcome: Option<String>,
    error_name: Option<String>,
    user_name: Option<String>,
    login_name: Option<String>,
    source: Option<String>,
    routing_group: Option<String>,
    backend: Option<String>,
    client_tags: Option<String>,
    table_names: Option<String>,
    rule_names: Option<String>,
    fingerprint: Option<i64>,
    waited_millis: Option<i64>,
    queued_millis: Option<i64>,
    running_millis: Option<i64>,
    cpu_millis: Option<i64>,
    processed_rows: Option<i64>,
    processed_bytes: Option<i64>,
    peak_memory_bytes: Option<i64>,
    delivered_bytes: Option<i64>,
    saved_cpu_millis: Option<i64>,
    /// A row without it notes only the end of a query.
    has_start: bool,
}

impl Store {
    /// Stored sums have one key each, so one user's sums by another key come from the rows.
    pub(super) async fn sum_rows_of(
        &self,
        user: &str,
        by: Dimension,
        span: Span,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        let select = counted().filter(Column::UserName.eq(user)).filter(Column::IsSummed.is_not_null());
        let select = select.filter(Column::Created.gte(span.from)).filter(Column::Created.lt(span.to));
        let rows: Vec<Counted> = self
            .with(async |db| {
                let own = select.filter(is_exactly(db.get_database_backend(), Expr::col("user_name"), user));
                Ok(own.limit(MAX_OWN_ROWS as u64 + 1).into_model().all(&db).await?)
            })
            .await?;
        if rows.len() > MAX_OWN_ROWS {
            return Err(StoreError::Invalid(
                "from: you have over 100,000 queries in this span; give a shorter one".to_owned(),
            ));
        }
        off_thread(move || {
            let mut all = HashMap::<String, Sums>::default();
            for row in rows.iter().filter(|row| row.has_start) {
                row.keys(by).into_iter().for_each(|key| all.entry(key).or_default().add_sums(&row.sums(), 1));
            }
            pack(all)
        })
        .await
    }

    /// Returns how many rows it has counted.
    pub(super) async fn count_some(&self, abandoned_before: Millis) -> Result<usize, StoreError> {
        let uncounted = || Entity::find().select_only().column(Column::Id).filter(Column::IsSummed.is_null());
        let ended =
            uncounted().filter(Column::Ended.lt(clock::now() - SETTLED_AFTER)).order_by_asc(Column::Ended);
        let abandoned =
            uncounted().filter(Column::Ended.is_null()).filter(Column::SeenAt.lt(abandoned_before));
        self.with(async |db| {
            let mut ids: Vec<i64> = ended.limit(BATCH as u64).into_tuple().all(&db).await?;
            ids.extend(abandoned.limit(BATCH as u64).into_tuple::<i64>().all(&db).await?);
            if ids.is_empty() {
                return Ok(0);
            }
            let transaction = begin_writing(&db).await?;
            let mark = Entity::update_many().col_expr(Column::IsSummed, Expr::val(true));
            let mark = mark
                .filter(Column::Id.is_in(ids.clone()))
                .filter(Expr::cust("COALESCE(is_summed, FALSE) = FALSE"));
            // Another instance has just counted some of them.
            if mark.exec(&transaction).await?.rows_affected != ids.len() as u64 {
                return Err(StoreError::Contended);
            }
            append(&transaction, read(&transaction, Column::Id.is_in(ids.clone())).await?, 1).await?;
            transaction.commit().await?;
            Ok(ids.len())
        })
        .await
    }
}

/// Takes those of these queries that usage has counted out of it again, and returns their ids. The transaction must
/// have locked their rows.
pub async fn take_back(
    transaction: &DatabaseTransaction,
    ids: impl Iterator<Item = &str>,
) -> Result<HashSet<String>, StoreError> {
    let rows = read(
        transaction,
        sea_orm::ExprTrait::and(Column::QueryId.is_in(ids), Column::IsSummed.is_not_null()),
    )
    .await?;
    let ids: HashSet<_> = rows.iter().map(|row| row.query_id.clone()).collect();
    if !ids.is_empty() {
        let unmark = Entity::update_many().col_expr(Column::IsSummed, Expr::val(None::<bool>));
        unmark.filter(Column::QueryId.is_in(&ids)).exec(transaction).await?;
        append(transaction, rows, -1).await?;
    }
    Ok(ids)
}

async fn read(transaction: &DatabaseTransaction, which: Expr) -> Result<Vec<Counted>, StoreError> {
    Ok(counted().filter(which).into_model().all(transaction).await?)
}

fn counted() -> sea_orm::Select<Entity> {
    use Column::*;
    let names = [
        QueryId,
        Created,
        Ended,
        Outcome,
        ErrorName,
        UserName,
        LoginName,
        Source,
        RoutingGroup,
        Backend,
        ClientTags,
        TableNames,
        RuleNames,
        Fingerprint,
    ];
    let figures = [
        WaitedMillis,
        QueuedMillis,
        RunningMillis,
        CpuMillis,
        ProcessedRows,
        ProcessedBytes,
        PeakMemoryBytes,
        DeliveredBytes,
        SavedCpuMillis,
    ];
    Entity::find()
        .select_only()
        .columns(names)
        .columns(figures)
        .column_as(QueryText.is_not_null(), "has_start")
}

async fn append(transaction: &DatabaseTransaction, rows: Vec<Counted>, sign: i64) -> Result<(), StoreError> {
    let sum = move || {
        let mut periods = BTreeMap::<_, HashMap<String, Sums>>::new();
        for row in rows.iter().filter(|row| row.has_start) {
            let sums = row.sums();
            for dimension in Dimension::ALL {
                let period = periods.entry((dimension, floor(row.created, HOUR))).or_default();
                for key in row.keys(dimension) {
                    period.entry(key).or_default().add_sums(&sums, sign);
                }
            }
        }
        let run = |((dimension, start), all)| filing::run(dimension, FRESH, start, pack(all));
        periods.into_iter().flat_map(run).collect()
    };
    filing::insert(transaction, off_thread(sum).await?).await
}

impl Counted {
    fn sums(&self) -> Sums {
        let mut sums = Sums::default();
        let is = |outcome| Some((self.outcome.as_deref() == Some(outcome)).into());
        for (figure, value) in [
            (Figure::Queries, Some(1)),
            (Figure::Failed, is("failed")),
            (Figure::Cancelled, is("cancelled")),
            (Figure::WaitedMillis, self.waited_millis),
            (Figure::QueuedMillis, self.queued_millis),
            (Figure::RunningMillis, self.running_millis),
            (Figure::CpuMillis, self.cpu_millis),
            (Figure::ProcessedRows, self.processed_rows),
            (Figure::ProcessedBytes, self.processed_bytes),
            (Figure::PeakMemoryBytes, self.peak_memory_bytes),
            (Figure::DeliveredBytes, self.delivered_bytes),
            (Figure::Cached, self.saved_cpu_millis.map(|_| 1)),
            (Figure::SavedCpuMillis, self.saved_cpu_millis),
        ] {
            sums.set(figure, value.unwrap_or(0));
        }
        if let (Some(ended), Some(1)) = (self.ended, is("finished")) {
            sums.set_finished_in(ended.saturating_sub(self.created).max(0));
        }
        sums
    }

    /// The empty key stands for the queries that have none. Segue 0.1.0 did not mask sources and tags.
    fn keys(&self, dimension: Dimension) -> Vec<String> {
        let listed = |json: &Option<String>| {
            let keys: BTreeSet<_> =
                parsed::<Vec<String>>(json.as_deref()).iter().map(|it| label_without_secrets(it)).collect();
            if keys.is_empty() { vec![String::new()] } else { Vec::from_iter(keys) }
        };
        let key = match dimension {
            Dimension::Tag => return listed(&self.client_tags),
            Dimension::Table => return listed(&self.table_names),
            Dimension::Rule => return listed(&self.rule_names),
            Dimension::Error => return Vec::from_iter(self.error_name.clone()),
            Dimension::Sender if self.cpu_millis.unwrap_or(0) == 0 => return Vec::new(),
            Dimension::Sender => {
                let tags: Vec<String> = parsed(self.client_tags.as_deref());
                Some(
                    serde_json::json!((
                        &self.user_name,
                        &self.login_name,
                        &self.source,
                        tags,
                        &self.routing_group
                    ))
                    .to_string(),
                )
            }
            Dimension::User => self.user_name.clone(),
            Dimension::Source => self.source.as_deref().map(label_without_secrets),
            Dimension::Group => self.routing_group.clone(),
            Dimension::Backend => self.backend.clone(),
            Dimension::Fingerprint => self.fingerprint.map(|fingerprint| format!("{fingerprint:016x}")),
            Dimension::Minute => Some(self.created.div_euclid(MINUTE).to_string()),
        };
        vec![key.unwrap_or_default()]
    }
}

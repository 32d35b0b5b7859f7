//! Reading history, newest first, from both tables.

use std::collections::HashSet;

use sea_orm::sea_query::{Condition, Expr, ExprTrait, Query};
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseConnection, DbBackend, DbErr, EntityTrait, Iterable, QueryFilter,
    QueryOrder, QuerySelect, Statement,
};

use super::{Cursor, QueryRecord};
use crate::store::entities::query::{Column, Entity};
use crate::store::entities::{attempt, shadow};
use crate::store::{Store, StoreError};

/// A text with more candidates than this is common enough to find by reading the newest rows.
const MAX_CANDIDATES: usize = 5000;

/// A page of whole statements ends once they are this large together.
const MAX_PAGE_SIZE: i64 = 32 << 20;
/// SQLite's index has this trigram, given here in quotes, for a statement of which it has only the start.
const LONG_TEXT_MARK: &str = "char(34, 1, 2, 3, 34)";

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct QueryPage {
    pub queries: Vec<QueryRecord>,
    /// Null on the last page.
    pub next: Option<String>,
}

/// Every filter that is set must hold.
#[derive(Default)]
pub struct Search {
    pub id: Option<String>,
    pub user: Option<String>,
    pub source: Option<String>,
    pub group: Option<String>,
    pub backend: Option<String>,
    pub outcome: Option<String>,
    pub error: Option<String>,
    pub fingerprint: Option<u64>,
    /// Part of the statement, in any letter case.
    pub text: Option<String>,
    pub only_shadowed: bool,
    pub from: Option<i64>,
    pub to: Option<i64>,
    pub after: Option<Cursor>,
    pub limit: u64,
    /// Keeps a page small: this many characters of each statement, and no session.
    pub preview: Option<u32>,
    pub abandoned_before: i64,
}

impl Store {
    /// The id that a query's client saw first, by that of any of its runs.
    pub async fn first_id(&self, id: String) -> Result<String, StoreError> {
        let run = self.with(async |db| Ok(attempt::Entity::find_by_id(&id).one(&db).await?)).await?;
        Ok(run.map_or(id, |run| run.query_id))
    }

    pub async fn search_history(&self, search: Search) -> Result<QueryPage, StoreError> {
        let (mut queries, has_more) = self.find_records(&search).await?;
        let next = queries.last().filter(|_| has_more).map(|last| last.cursor().to_string());
        let check = move || {
            let text = search.text.map(|text| text.to_lowercase());
            queries.retain_mut(|record| {
                if !record.is_unchecked {
                    return true;
                }
                record.check(search.preview);
                // Otherwise a search could spell out what is masked.
                let shows =
                    |text: &String| record.sql.as_ref().is_some_and(|sql| sql.to_lowercase().contains(text));
                !record.masked || text.as_ref().is_none_or(shows)
            });
            queries
        };
        let queries = tokio::task::spawn_blocking(check)
            .await
            .map_err(|error| StoreError::Unavailable(error.to_string()))?;
        Ok(QueryPage { queries, next })
    }

    /// Also says whether more follow.
    async fn find_records(&self, search: &Search) -> Result<(Vec<QueryRecord>, bool), StoreError> {
        self.with(async |db| {
            let (mut records, mut has_more) = search.own_rows(&db).await?;
            let page_size = if has_more { records.len() } else { search.limit as usize };
            if let Some(record) = records.first_mut().filter(|_| search.id.is_some()) {
                let attempts = attempt::Entity::find().filter(attempt::Column::QueryId.eq(&record.id));
                let attempts = attempts.order_by_asc(attempt::Column::Began).all(&db).await?;
                record.attempts = attempts.into_iter().map(Into::into).collect();
            }
            let ids = records.iter().map(|record| record.id.clone());
            for found in shadow::Entity::find().filter(shadow::Column::QueryId.is_in(ids)).all(&db).await? {
                if let Some(record) = records.iter_mut().find(|record| record.id == found.query_id) {
                    record.shadow = Some(found);
                }
            }
            // Another gateway's rows have none of these.
            if let Some(old_table) = self.old_history()
                && !search.only_shadowed
                && search.fingerprint.is_none()
                && [&search.backend, &search.outcome, &search.error] == [&None; 3]
            {
                let own: HashSet<_> = records.iter().map(|record| record.id.clone()).collect();
                let old = old_table.search(&db, search).await?;
                records.extend(old.into_iter().filter(|record| !own.contains(&record.id)));
                records.sort_by_cached_key(|record| std::cmp::Reverse(record.cursor()));
                has_more |= records.len() > page_size;
                records.truncate(page_size);
            }
            Ok((records, has_more))
        })
        .await
    }
}

impl Search {
    /// Also says whether more follow.
    async fn own_rows(&self, db: &DatabaseConnection) -> Result<(Vec<QueryRecord>, bool), DbErr> {
        let outcome = self.outcome.as_deref().map(|outcome| match outcome {
            "running" => Column::Outcome.is_null().and(Column::SeenAt.gte(self.abandoned_before)),
            "waiting" => Column::Outcome
                .is_null()
                .and(Column::SeenAt.gte(self.abandoned_before))
                .and(Column::BackendUrl.is_null()),
            "abandoned" => Column::Outcome.is_null().and(Column::SeenAt.lt(self.abandoned_before)),
            ended => Column::Outcome.eq(ended),
        });
        let wanted = self
            .shared_filters(db.get_database_backend(), Expr::col)
            .add(Column::QueryText.is_not_null())
            .add_option(outcome)
            // The index of outcomes narrows it.
            .add_option(self.error.as_ref().map(|name| Column::Outcome.eq("failed").and(Column::ErrorName.eq(name))))
            .add_option(self.fingerprint.map(|fingerprint| Column::Fingerprint.eq(fingerprint.cast_signed())))
            .add_option(self.only_shadowed.then(|| {
                Column::QueryId
                    .in_subquery(Query::select().column(shadow::Column::QueryId).from(shadow::Entity).take())
            }))
            .add_option(self.group.as_ref().map(|group| Column::RoutingGroup.eq(group)))
            .add_option(self.backend.as_ref().map(|backend| Column::Backend.eq(backend)))
            .add_option(self.candidates(db).await?.map(|ids| {
                let found = serde_json::json!(ids);
                Expr::cust(format!("id IN (SELECT value FROM json_each('{found}') UNION SELECT rowid FROM segue_query_text({LONG_TEXT_MARK}))"))
            }));
        let mut select = Entity::find()
            .select_only()
            .filter(wanted)
            .order_by_desc(Column::Created)
            .order_by_desc(Column::QueryId);
        let mut limit = self.limit as usize;
        if self.preview.is_none() && limit > 1 {
            limit = rows_that_fit(db, select.clone().limit(self.limit)).await?.unwrap_or(limit);
        }
        for column in Column::iter() {
            select = match (column, self.preview) {
                (Column::QueryText, _) => select.column_as(self.statement(), "query_text"),
                (Column::SessionProperties | Column::PreparedStatements, Some(_)) => {
                    select.column_as(Expr::val(None::<String>), column)
                }
                _ => select.column(column),
            };
        }
        let rows = select.limit(limit as u64 + 1).all(db).await?;
        let has_more = rows.len() > limit;
        Ok((
            rows.into_iter().take(limit).map(|row| QueryRecord::new(row, self.abandoned_before)).collect(),
            has_more,
        ))
    }

    /// The column of the statement, cut to the preview.
    pub(crate) fn statement(&self) -> Expr {
        self.preview.map_or_else(
            || Expr::col("query_text"),
            |length| Expr::cust(format!("SUBSTR(query_text, 1, {length})")),
        )
    }

    /// On the columns that both tables have.
    pub(crate) fn shared_filters(
        &self,
        backend: DbBackend,
        text_column: impl Fn(&'static str) -> Expr,
    ) -> Condition {
        let created = || Expr::col("created");
        let text = self.text.as_ref().map(|text| {
            let pattern =
                Expr::val(format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_")));
            match backend {
                DbBackend::Postgres => {
                    Expr::cust_with_exprs("$1 ILIKE $2 ESCAPE '!'", [text_column("query_text"), pattern])
                }
                // Its usual collations take any emoji for any other.
                DbBackend::MySql => Expr::cust_with_exprs(
                    "LOWER(?) COLLATE utf8mb4_bin LIKE LOWER(?) ESCAPE '!'",
                    [text_column("query_text"), pattern],
                ),
                _ => Expr::cust_with_exprs("? LIKE ? ESCAPE '!'", [text_column("query_text"), pattern]),
            }
        });
        let after = self.after.as_ref().map(|after| {
            let older = created().lt(after.created).or(Expr::col("query_id").lt(&after.id));
            created().lte(after.created).and(older)
        });
        Condition::all()
            .add_option(self.id.as_ref().map(|id| Expr::col("query_id").eq(id)))
            .add_option(self.user.as_ref().map(|user| text_column("user_name").eq(user)))
            .add_option(self.source.as_ref().map(|source| text_column("source").eq(source)))
            .add_option(self.from.map(|from| created().gte(from)))
            .add_option(self.to.map(|to| created().lt(to)))
            .add_option(after)
            .add_option(text)
    }

    /// On SQLite, the rows whose start has every trigram of a rare text.
    async fn candidates(&self, db: &DatabaseConnection) -> Result<Option<Vec<i64>>, DbErr> {
        let letters: Vec<char> = self.text.iter().flat_map(|text| text.chars()).take(64).collect();
        if letters.len() < 3 || db.get_database_backend() != DbBackend::Sqlite {
            return Ok(None);
        }
        let quoted = |trigram: &[char]| format!("\"{}\"", String::from_iter(trigram).replace('"', "\"\""));
        let trigrams = letters.windows(3).map(quoted).collect::<Vec<_>>().join(" ");
        let sql = format!("SELECT rowid FROM segue_query_text(?) LIMIT {MAX_CANDIDATES}");
        let rows = db
            .query_all_raw(Statement::from_sql_and_values(DbBackend::Sqlite, sql, [trigrams.into()]))
            .await?;
        (rows.len() < MAX_CANDIDATES)
            .then(|| rows.iter().map(|row| row.try_get_by_index(0)).collect())
            .transpose()
    }
}

/// How many whole rows fill a page. `None` if they all fit.
async fn rows_that_fit(
    db: &DatabaseConnection,
    select: sea_orm::Select<Entity>,
) -> Result<Option<usize>, DbErr> {
    let lengths = ["query_text", "session_properties", "prepared_statements"]
        .map(|name| format!("COALESCE(OCTET_LENGTH({name}), 0)"));
    let integer = if db.get_database_backend() == DbBackend::MySql { "SIGNED" } else { "BIGINT" };
    let size = Expr::cust(format!("CAST({} AS {integer})", lengths.join(" + ")));
    let sizes: Vec<i64> = select.column_as(size, "size").into_tuple().all(db).await?;
    let mut total = 0;
    let fills_the_page = |size: &i64| {
        total += size;
        total >= MAX_PAGE_SIZE
    };
    Ok(sizes.iter().position(fills_the_page).map(|last| last + 1))
}

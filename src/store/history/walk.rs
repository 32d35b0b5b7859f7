//! Finds the rows that match a search, newest first, in bounded time.
//!
//! It walks back through history in windows. Each window holds about so many entries of whichever index reaches
//! furthest with them, so its cost is known beforehand.

use std::time::{Duration, Instant};

use sea_orm::sea_query::{Expr, ExprTrait, Order, Query};
use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, DbErr, Statement};

use super::Search;
use super::row::table_digest;
use crate::clock::Millis;

/// No window is begun that would end much after this.
const BUDGET: Duration = Duration::from_millis(300);
const FIRST_WINDOW: u64 = 2000;
/// SQLite's index of text passes over so many rows in the time that it takes to read one.
const TEXT_INDEX_GAIN: u64 = 20;
/// SQLite's index has this trigram for a statement of which it has only the start.
const LONG_TEXT_MARK: &str = "\"\u{1}\u{2}\u{3}\"";
/// The index of tables has each query's time by the clock of the instance that took it, and its row may have another's.
const CLOCK_MARGIN: Millis = 10_000;

pub(super) struct Found {
    /// The id of each row, and the size of its texts. It has one more than the search's limit if there are so many.
    pub rows: Vec<(i64, i64)>,
    /// The search ran out of time, and has not looked at the queries before this.
    pub stopped_at: Option<Millis>,
}

/// The index that leads through a window.
#[derive(Clone)]
enum Lead {
    Time,
    /// With a test for each value that is wanted.
    Column(&'static str, Vec<Expr>),
    Table(i64),
    /// A test that the database can answer without reading other rows.
    Listed(Expr),
}

struct Walk<'a> {
    db: &'a DatabaseConnection,
    search: &'a Search,
    /// The latest time that is still to be searched.
    upper: Millis,
    /// Of the entries in a window.
    size: u64,
}

pub(super) async fn find(db: &DatabaseConnection, search: &Search) -> Result<Found, DbErr> {
    let ends = [search.to, search.after.as_ref().map(|after| after.created)];
    let mut walk = Walk {
        db,
        search,
        upper: ends.into_iter().flatten().min().unwrap_or(Millis::MAX),
        size: FIRST_WINDOW,
    };
    let (began, mut rows) = (Instant::now(), Vec::new());
    loop {
        let window_began = Instant::now();
        let (lead, lower) = walk.widest().await?;
        rows.extend(walk.read(&lead, lower, search.limit + 1 - rows.len() as u64).await?);
        let Some(lower) = lower.filter(|_| rows.len() as u64 <= search.limit) else {
            return Ok(Found { rows, stopped_at: None });
        };
        let growth = BUDGET.saturating_sub(began.elapsed()).div_duration_f64(window_began.elapsed()) * 0.7;
        if growth < 0.2 {
            return Ok(Found { rows, stopped_at: Some(lower) });
        }
        walk.upper = lower - 1;
        walk.size = (walk.size as f64 * growth.min(4.0)).clamp(100.0, 1e9) as u64;
    }
}

impl Walk<'_> {
    /// The lead of the next window, and the time at which that begins. `None` if it has all that is left.
    async fn widest(&self) -> Result<(Lead, Option<Millis>), DbErr> {
        if let Some(listed) = self.listed().await? {
            return Ok((Lead::Listed(listed), None));
        }
        let mut leads = self.leads().into_iter();
        let first = leads.next().unwrap_or(Lead::Time);
        let mut widest = (first.clone(), self.reach(&first, self.size).await?);
        while let (Some(lead), Some(_)) = (leads.next(), widest.1) {
            let lower = self.reach(&lead, self.size).await?;
            if lower < widest.1 {
                widest = (lead, lower);
            }
        }
        if let (Some(trigrams), Some(_)) = (self.trigrams(), widest.1) {
            let lower = self.reach(&Lead::Time, self.size * TEXT_INDEX_GAIN).await?;
            if lower < widest.1
                && let Some(candidates) = self.candidates(trigrams, lower).await?
            {
                return Ok((Lead::Listed(candidates), lower));
            }
        }
        Ok(widest)
    }

    async fn listed(&self) -> Result<Option<Expr>, DbErr> {
        if let Some(id) = &self.search.id {
            return Ok(Some(Expr::col("query_id").eq(id)));
        }
        let shadowed = || Query::select().column("query_id").from("segue_shadow").take();
        let are_few = self.search.only_shadowed
            && self.db.query_one(shadowed().limit(1).offset(FIRST_WINDOW)).await?.is_none();
        Ok(are_few.then(|| Expr::col("query_id").in_subquery(shadowed())))
    }

    fn leads(&self) -> Vec<Lead> {
        let Search { user, source, group, backend, outcome, error, fingerprint, table, .. } = self.search;
        let outcome = outcome.as_deref().map(|outcome| match outcome {
            "running" | "waiting" | "abandoned" => Expr::col("outcome").is_null(),
            ended => Expr::col("outcome").eq(ended),
        });
        let fingerprint = fingerprint.map(|it| Expr::col("fingerprint").eq(it.cast_signed()));
        let named = [
            ("error_name", error.as_slice()),
            ("user_name", user),
            ("source", source),
            ("backend", backend),
            ("routing_group", group),
        ];
        let named =
            named.map(|(name, values)| (name, values.iter().map(|it| Expr::col(name).eq(it)).collect()));
        let others = [("fingerprint", Vec::from_iter(fingerprint)), ("outcome", Vec::from_iter(outcome))];
        let columns = named.into_iter().chain(others).filter(|(_, tests)| !tests.is_empty());
        let table = table.as_deref().map(|name| Lead::Table(table_digest(name)));
        columns.map(|(name, tests)| Lead::Column(name, tests)).chain(table).collect()
    }

    /// The time to which so many entries of an index lead back. `None` if it has no more.
    async fn reach(&self, lead: &Lead, entries: u64) -> Result<Option<Millis>, DbErr> {
        let (table, tests) = match lead {
            Lead::Column(_, tests) => ("segue_query", tests.iter().cloned().map(Some).collect()),
            Lead::Table(digest) => ("segue_query_table", vec![Some(Expr::col("name_digest").eq(*digest))]),
            Lead::Time | Lead::Listed(_) => ("segue_query", vec![None]),
        };
        let (mut lower, span) =
            (None, Expr::col("created").between(self.search.from.unwrap_or(Millis::MIN), self.upper));
        for test in tests {
            let mut select = Query::select().column("created").from(table).and_where(span.clone()).take();
            select.and_where_option(test).order_by("created", Order::Desc).limit(1).offset(entries);
            lower = Ord::max(
                lower,
                self.db.query_one(&select).await?.map(|row| row.try_get_by_index(0)).transpose()?,
            );
        }
        Ok(lower)
    }

    /// What to ask SQLite's index of text, if that can help.
    fn trigrams(&self) -> Option<String> {
        let letters: Vec<char> = self.search.text.as_ref()?.chars().take(64).collect();
        let quoted = |trigram: &[char]| format!("\"{}\"", String::from_iter(trigram).replace('"', "\"\""));
        let all = letters.windows(3).map(quoted).collect::<Vec<_>>().join(" ");
        (self.db.get_database_backend() == DbBackend::Sqlite && !all.is_empty())
            .then(|| format!("({all}) OR {LONG_TEXT_MARK}"))
    }

    /// The rows of a window that may have the text. `None` if there are too many.
    async fn candidates(&self, trigrams: String, lower: Option<Millis>) -> Result<Option<Expr>, DbErr> {
        let ids = |end| format!("(SELECT {end}(id + 0) FROM segue_query WHERE created BETWEEN ?2 AND ?3)");
        let sql = format!(
            "SELECT rowid FROM segue_query_text(?1) WHERE rowid BETWEEN {} AND {} LIMIT ?4",
            ids("MIN"),
            ids("MAX")
        );
        let lower = lower.or(self.search.from).unwrap_or(Millis::MIN);
        let values = [trigrams.into(), lower.into(), self.upper.into(), self.size.cast_signed().into()];
        let rows =
            self.db.query_all_raw(Statement::from_sql_and_values(DbBackend::Sqlite, sql, values)).await?;
        let ids = rows.iter().map(|row| row.try_get_by_index(0)).collect::<Result<Vec<i64>, _>>()?;
        let list = serde_json::json!(ids).to_string();
        Ok(((ids.len() as u64) < self.size)
            .then(|| Expr::cust_with_values("id IN (SELECT value FROM json_each(?))", [list])))
    }

    async fn read(&self, lead: &Lead, lower: Option<Millis>, limit: u64) -> Result<Vec<(i64, i64)>, DbErr> {
        let (backend, lower) = (self.db.get_database_backend(), lower.unwrap_or(Millis::MIN));
        // SQLite has no statistics to choose an index by. It uses none for a column with a sign before it.
        let column = |name: &'static str| match lead {
            Lead::Column(own, _) if name == *own || name == "created" => Expr::col(name),
            Lead::Time if name == "created" => Expr::col(name),
            _ if backend == DbBackend::Sqlite => Expr::cust(format!("+{name}")),
            _ => Expr::col(name),
        };
        let listed = match lead {
            Lead::Time | Lead::Column(..) => None,
            Lead::Listed(test) => Some(test.clone()),
            Lead::Table(digest) => {
                let mut select = Query::select().column("query_id").from("segue_query_table").take();
                select.and_where(Expr::col("name_digest").eq(*digest));
                select
                    .and_where(Expr::col("created").between(lower, self.upper.saturating_add(CLOCK_MARGIN)));
                Some(Expr::col("query_id").in_subquery(select))
            }
        };
        let texts = ["query_text", "session_properties", "prepared_statements"];
        let size = match self.search.preview {
            None => texts.map(|name| format!("COALESCE(OCTET_LENGTH({name}), 0)")).join(" + "),
            Some(_) => "0".to_owned(),
        };
        let integer = if backend == DbBackend::MySql { "SIGNED" } else { "BIGINT" };
        let wanted = self.search.own_filters(backend, column).add_option(listed);
        let mut select =
            Query::select().column("id").expr(Expr::cust(format!("CAST({size} AS {integer})"))).take();
        select.from("segue_query").cond_where(wanted.add(column("created").between(lower, self.upper)));
        select.order_by_expr(column("created"), Order::Desc).order_by("query_id", Order::Desc).limit(limit);
        self.db.query_all(&select).await?.iter().map(|row| row.try_get_many_by_index()).collect()
    }
}

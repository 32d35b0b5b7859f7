//! Reading history, newest first, from both tables.

use std::collections::{HashMap, HashSet};

use sea_orm::sea_query::Expr;
use sea_orm::{
    ColumnTrait, DatabaseConnection, DbErr, EntityTrait, Iterable, QueryFilter, QueryOrder, QuerySelect,
};

use super::{Cursor, QueryRecord, Search, walk};
use crate::clock::Millis;
use crate::config::KeptSql;
use crate::store::entities::query::{Column, Entity};
use crate::store::entities::{attempt, shadow};
use crate::store::{Store, StoreError};

/// A page of whole statements ends once they are this large together.
const MAX_PAGE_SIZE: i64 = 32 << 20;

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct QueryPage {
    pub queries: Vec<QueryRecord>,
    /// Null on the last page. Any other page may hold fewer queries than its limit, or none.
    pub next: Option<String>,
    /// Says that the search stopped early, since it would take long, and how to narrow it.
    pub notice: Option<String>,
}

impl Store {
    /// The id that a query's client saw first, by that of any of its runs.
    pub async fn first_id(&self, id: String) -> Result<String, StoreError> {
        let run = self.with(async |db| Ok(attempt::Entity::find_by_id(&id).one(&db).await?)).await?;
        Ok(run.map_or(id, |run| run.query_id))
    }

    pub async fn search_history(&self, search: Search) -> Result<QueryPage, StoreError> {
        let mut page = self.with(async |db| Ok(self.find_page(&db, &search).await?)).await?;
        let check = move || {
            let text = search.text.map(|text| text.to_lowercase());
            page.queries.retain_mut(|record| {
                if !record.is_unchecked && search.kept == KeptSql::Full {
                    return true;
                }
                record.check(search.preview, search.kept);
                // Otherwise a search could spell out what is masked.
                let shows =
                    |text: &String| record.sql.as_ref().is_some_and(|sql| sql.to_lowercase().contains(text));
                !record.masked || text.as_ref().is_none_or(shows)
            });
            page
        };
        tokio::task::spawn_blocking(check).await.map_err(|error| StoreError::Unavailable(error.to_string()))
    }

    async fn find_page(&self, db: &DatabaseConnection, search: &Search) -> Result<QueryPage, DbErr> {
        let found = Box::pin(walk::find(db, search)).await?;
        let mut total = 0;
        let fits = |(_, size): &&(i64, i64)| {
            total += size;
            total - size < MAX_PAGE_SIZE
        };
        let ids: Vec<_> =
            found.rows.iter().take(search.limit as usize).take_while(fits).map(|(id, _)| *id).collect();
        let mut has_more = found.rows.len() > ids.len();
        let page_size = if has_more { ids.len() } else { search.limit as usize };
        let mut queries = read_records(db, search, ids).await?;
        if let Some(old_table) = self.old_history().filter(|_| search.fits_old_rows()) {
            let own: HashSet<_> = queries.iter().map(|record| record.id.clone()).collect();
            let old = old_table
                .search(db, &Search { from: found.stopped_at.or(search.from), ..search.clone() })
                .await?;
            queries.extend(old.into_iter().filter(|record| !own.contains(&record.id)));
            queries.sort_by_cached_key(|record| std::cmp::Reverse(record.cursor()));
            has_more |= queries.len() > page_size;
            queries.truncate(page_size);
        }
        let stopped_at = found.stopped_at.filter(|_| !has_more);
        let next = queries.last().filter(|_| has_more).map(QueryRecord::cursor);
        let next = next.or(stopped_at.map(|created| Cursor { created, id: String::new() }));
        Ok(QueryPage { queries, next: next.map(|next| next.to_string()), notice: stopped_at.map(notice) })
    }
}

fn notice(stopped_at: Millis) -> String {
    let time = crate::clock::written(stopped_at);
    format!(
        "This search is slow, so it has looked back only to {time}. Narrow it by time, user, table or fingerprint, \
         or go on with the next page."
    )
}

async fn read_records(
    db: &DatabaseConnection,
    search: &Search,
    ids: Vec<i64>,
) -> Result<Vec<QueryRecord>, DbErr> {
    let mut select = Entity::find().select_only().filter(Column::Id.is_in(ids));
    for column in Column::iter() {
        select = match (column, search.preview) {
            (Column::QueryText, _) => select.column_as(search.statement(), "query_text"),
            (Column::SessionProperties | Column::PreparedStatements, Some(_)) => {
                select.column_as(Expr::val(None::<String>), column)
            }
            _ => select.column(column),
        };
    }
    let rows = select.order_by_desc(Column::Created).order_by_desc(Column::QueryId).all(db).await?;
    let mut records: Vec<_> =
        rows.into_iter().map(|row| QueryRecord::new(row, search.abandoned_before)).collect();
    let ids: Vec<_> = records.iter().map(|record| record.id.clone()).collect();
    let mut by_id: HashMap<_, _> = ids.iter().zip(&mut records).collect();
    let attempts = attempt::Entity::find().filter(attempt::Column::QueryId.is_in(&ids));
    for found in attempts.order_by_asc(attempt::Column::Began).all(db).await? {
        if let Some(record) = by_id.get_mut(&found.query_id) {
            record.add_attempt(found);
        }
    }
    for found in shadow::Entity::find().filter(shadow::Column::QueryId.is_in(&ids)).all(db).await? {
        if let Some(record) = by_id.get_mut(&found.query_id) {
            record.shadow = Some(found);
        }
    }
    Ok(records)
}

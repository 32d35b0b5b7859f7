//! History in sums, for plots.

use sea_orm::{ConnectionTrait, DbBackend, Statement};
use serde::Serialize;

use crate::clock::Millis;
use crate::store::{Store, StoreError};

/// The queries that arrived in one stretch of time.
#[derive(Default, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stretch {
    pub at: Millis,
    pub queries: i64,
    pub failed: i64,
    /// Of those that finished.
    pub mean_millis: Option<f64>,
}

impl Store {
    /// `count` stretches of `length` each, that end at `end`.
    pub async fn activity(
        &self,
        end: Millis,
        length: Millis,
        count: i64,
    ) -> Result<Vec<Stretch>, StoreError> {
        let start = end - length * count;
        let mut stretches: Vec<_> =
            (0..count).map(|number| Stretch { at: start + number * length, ..Stretch::default() }).collect();
        self.with(async |db| {
            let backend = db.get_database_backend();
            let (divided_by, float) = match backend {
                DbBackend::MySql => ("DIV", "1e0"),
                DbBackend::Postgres => ("/", "1::float8"),
                _ => ("/", "1.0"),
            };
            let sql = format!(
                "SELECT (created - {start}) {divided_by} {length}, COUNT(*), COUNT(CASE WHEN outcome = 'failed' THEN 1 END), \
                 AVG(CASE WHEN outcome = 'finished' THEN (ended - created) * {float} END) \
                 FROM segue_query WHERE created >= {start} AND created < {end} GROUP BY 1"
            );
            for row in db.query_all_raw(Statement::from_string(backend, sql)).await? {
                let (number, queries, failed, mean_millis): (i64, _, _, _) = row.try_get_many_by_index()?;
                if let Some(stretch) = stretches.get_mut(number as usize) {
                    *stretch = Stretch { at: stretch.at, queries, failed, mean_millis };
                }
            }
            Ok(stretches)
        })
        .await
    }
}

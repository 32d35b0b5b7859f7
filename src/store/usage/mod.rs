//! Sums of history, which outlive its rows.
//!
//! A row of history is counted once: the transaction that marks it also adds its sums. News that comes later takes
//! those sums back, and the row is counted again. Sums are only ever appended or merged, so instances need no lock.
//!
//! A row of `segue_usage` packs the sums of many keys, for one period. Periods have several lengths, so that few of
//! them cover any span.

mod counting;
mod filing;
mod packing;
mod periods;
mod quotas;
mod reading;
mod sums;

use std::sync::Arc;
use std::time::Duration;

pub(super) use counting::take_back;
pub use periods::Span;
pub use reading::Question;
pub use sums::{Figure, Sums};

use super::{Store, StoreError};
use crate::clock::{self, Millis, millis};

const PERIOD: Duration = Duration::from_millis(500);
/// Between two batches of a backlog. It leaves SQLite's one lock to others.
const PAUSE: Duration = Duration::from_millis(20);
const PURGE_EVERY: u32 = 1000;

/// What sums are kept by. The database holds these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dimension {
    User = 1,
    Source = 2,
    Group = 3,
    Backend = 4,
    Tag = 5,
    Table = 6,
    Fingerprint = 7,
    Error = 8,
    /// Its keys are the minutes since 1970.
    Minute = 9,
    Rule = 10,
    /// Its keys are all that a quota can match. It has only the queries that took CPU time.
    Sender = 11,
}

impl Dimension {
    const ALL: [Self; 11] = [
        Self::User,
        Self::Source,
        Self::Group,
        Self::Backend,
        Self::Tag,
        Self::Table,
        Self::Fingerprint,
        Self::Error,
        Self::Minute,
        Self::Rule,
        Self::Sender,
    ];
}

impl Store {
    /// Counts the queries that end or are abandoned. Never returns.
    pub async fn keep_usage(self: Arc<Self>, abandoned_after: Millis, retention: Duration) {
        // An earlier process may have left some sums unfiled.
        let (mut unfiled, mut was_working) = (filing::FILE_EVERY, true);
        for turn in 0_u32.. {
            let work = async {
                let counted = self.count_some(clock::now() - abandoned_after).await?;
                unfiled += u32::from(counted > 0);
                if unfiled >= filing::FILE_EVERY {
                    self.file_usage().await?;
                    unfiled = 0;
                }
                if turn % PURGE_EVERY == 10 {
                    self.purge_usage(clock::now() - millis(retention)).await?;
                }
                Ok(counted)
            };
            let result = Box::pin(work).await;
            let is_working = matches!(result, Ok(_) | Err(StoreError::Contended));
            if let (Err(error), false, true, true) = (&result, is_working, was_working, self.is_open()) {
                tracing::warn!("usage is not up to date: {error}");
            }
            was_working = is_working;
            tokio::time::sleep(if result.is_ok_and(|counted| counted >= counting::BATCH) {
                PAUSE
            } else {
                PERIOD
            })
            .await;
        }
    }
}

/// For work that needs only the CPU.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Unavailable(error.to_string()))
}

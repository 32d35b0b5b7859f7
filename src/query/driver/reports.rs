//! Tells history what runs have cost, and why they failed.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

use super::Driver;
use super::checks::as_client_or_segue;
use crate::clock;
use crate::engine::page::Tail;
use crate::engine::{QueryId, Report};
use crate::fleet::Member;
use crate::link::UrlState;
use crate::query::{Access, Basis, HistoryEvent, Outcome, Query, Reported};

/// A run's cost so far is read after this many seconds, and then ever less often.
const FIRST_PAUSE: u32 = 2;
const LONGEST_PAUSE: u32 = 30;

/// Workers report their cost about once a second, so a run that was stopped has its true cost only after this.
const SETTLES_IN: Duration = Duration::from_millis(2500);
const SETTLING_AT_ONCE: usize = 500;

/// A run that has been cancelled, or has failed.
pub struct Stopped {
    pub id: QueryId,
    pub backend: Arc<Member>,
    pub access: Option<Arc<Access>>,
}

/// Never returns.
pub(super) async fn read_settled_costs(driver: &Driver) {
    let mut stopped = driver.queries.stopped.receiver.lock().await;
    let stopped = futures::stream::poll_fn(|context| stopped.poll_recv(context));
    stopped.for_each_concurrent(SETTLING_AT_ONCE, |run| read_settled_cost(driver, run)).await;
}

async fn read_settled_cost(driver: &Driver, Stopped { id, backend, access }: Stopped) {
    tokio::time::sleep(SETTLES_IN).await;
    let ask = |access| driver.clusters.status(&backend, id, access);
    if !backend.retired
        && let Ok((_, report)) = as_client_or_segue(access.as_deref(), ask).await
    {
        record(driver, id, Basis::Settled, Report { error: None, ..report }, None);
    }
}

#[derive(Clone)]
pub struct LastPage {
    pub report: Report,
    /// The size of all the query's rows, if Segue has followed them.
    pub delivered: Option<u64>,
}

impl LastPage {
    /// `url` is the state of the poll that fetched it.
    pub fn new(tail: Tail, url: &UrlState) -> Self {
        // A position counts a comma after each row.
        let own = Some(tail.row_bytes() as u64).filter(|bytes| *bytes > 0).map_or(0, |bytes| bytes + 1);
        Self {
            delivered: url.delivered.map(|before| before.bytes.saturating_add(own)),
            report: tail.into_report(),
        }
    }
}

/// When a run's cost is next to be read from one of its pages.
#[derive(Default)]
pub struct Schedule {
    /// In seconds since 1970.
    due: u32,
    pause: u8,
}

impl Schedule {
    /// The first page only starts the clock, so a short query is never read.
    fn take_turn(&mut self) -> bool {
        let now = (clock::now() / 1000) as u32;
        if now < self.due {
            return false;
        }
        let pause = (2 * u32::from(self.pause)).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        std::mem::replace(self, Self { due: now + pause, pause: pause as u8 }).pause > 0
    }
}

/// Call it with each whole page but the last. It seldom reads one.
pub fn sample(driver: &Driver, id: QueryId, page: &[u8], url: &UrlState) {
    if driver.queries.table.with_held(id, |held| held.reports.take_turn()) == Some(true) {
        let cost = Tail::of_end(page).report().cost;
        record(driver, id, Basis::SoFar, Report { cost, error: None }, url.delivered.map(|it| it.bytes));
    }
}

/// Call it once the query has been told of the same news. `id` is that of the run.
pub(super) fn record(driver: &Driver, id: QueryId, basis: Basis, mut report: Report, delivered: Option<u64>) {
    // The error of a run that is replaced is not the query's.
    let is_final = |query: &Query| {
        let outcome = query.step(id).and_then(|step| step.outcome());
        (query.id(), outcome == Some(&Outcome::of_error(report.error_name())))
    };
    let (first, is_final) = driver.queries.table.read(id, is_final).unwrap_or((id, true));
    report.error.take_if(|_| !is_final && basis != Basis::LastPage);
    driver
        .queries
        .history
        .record(first, HistoryEvent::Reported(Box::new(Reported { basis, report, delivered })));
}

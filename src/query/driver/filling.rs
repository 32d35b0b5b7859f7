//! Fills the cache from the pages that pass, and tells it of writes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use tokio::time::{sleep, timeout};

use super::polls::{PageFacts, Poll};
use super::{Driver, cached};
use crate::clock::{self, Millis};
use crate::engine::page::Closing;
use crate::engine::{QueryId, Report};
use crate::fleet::Member;
use crate::link::{CacheRole, UrlState};
use crate::query::machine::Event;
use crate::query::{Access, Progress, Query};
use crate::results::cache::{Adoption, Fill, KeptRows, NextPage, Stage};
use crate::sql::Changes;

const AT_ONCE: usize = 16;
const WAIT_FOR_SOURCES: Duration = Duration::from_secs(3);
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// News of a write may come this long before that of its query.
const WAIT_FOR_QUERY: Millis = 3000;

/// A run that has given all its rows.
pub struct Complete {
    fill: Arc<Fill>,
    run: QueryId,
    backend: Arc<Member>,
    access: Access,
    pages: Vec<Bytes>,
    closing: Closing,
    cpu_millis: u64,
}

/// What follows a page's rows.
pub enum After<'a> {
    Next(NextPage<'a>),
    /// It is the last page, which is given whole.
    End(&'a [u8], &'a Report),
}

/// Call it with the rows that go to the client, for every whole page of a link that has a role in the cache.
pub fn take_page(driver: &Driver, poll: &Poll, page: &PageFacts, rows: &Bytes, after: After) {
    let (cache, url) = (&driver.queries.cache, &poll.link.state);
    let Some(fill) = cache.fill_of(url) else { return };
    let (text, report) = match after {
        After::Next(next) => {
            cache.add_page(&fill, page.id, url, rows, Some(next));
            return;
        }
        // The query may yet run again.
        After::End(..) if poll.needs_recovery(page) => return,
        After::End(text, report) => (text, report),
    };
    let Some(closing) = report.error.is_none().then(|| Closing::of(text)).flatten() else {
        return cache.end(&fill, Stage::Failed);
    };
    if cache.add_page(&fill, page.id, url, rows, None)
        && let Some(pages) = cache.complete(&fill)
    {
        let (backend, cpu_millis) = (poll.backend.clone(), report.cost.cpu_millis.unwrap_or(0));
        let complete = Complete {
            fill: fill.clone(),
            run: page.id,
            backend,
            access: poll.access(),
            pages,
            closing,
            cpu_millis,
        };
        if !driver.queries.fills.offer(complete) {
            cache.end(&fill, Stage::Failed);
        }
    }
}

/// A page has gone out in a stream, because it is spooled or very large.
pub fn page_not_held(driver: &Driver, url: &UrlState) {
    if let Some(fill) = driver.queries.cache.fill_of(url) {
        driver.queries.cache.rule_out(&fill);
    }
}

/// Call it once the poll of an adoption has ended, well or not.
pub fn adoption_ended(driver: &Driver, adoption: &Adoption, backend: &Member) {
    if !adoption.has_advanced() {
        return driver.queries.cache.end(&adoption.fill, Stage::Lost);
    }
    // The run's own client has no more rows than before, so it can still be run again.
    let event =
        Event::Answered { step: adoption.run, backend: backend.backend.id, progress: Progress::Polled };
    driver.queries.handle(adoption.run, event);
}

/// Call it before a write's client hears anything of its run. Whichever instance serves that client knows of it so.
pub(super) fn note_write(driver: &Driver, run: QueryId, changes: Changes) {
    let is_over = driver.queries.table.read(run, Query::is_live) == Some(false);
    driver.queries.cache.writes.announce((if is_over { QueryId::NONE } else { run }, changes));
}

/// True if the page's rows must be read even though it is the last.
pub fn is_filling(url: &UrlState) -> bool {
    matches!(url.cache, Some(CacheRole::Fills | CacheRole::Adopts))
}

/// Never returns.
pub(super) async fn run(driver: &Driver) {
    let announce = async {
        loop {
            driver.queries.cache.writes.news.notified().await;
            if driver.fleet.snapshot().groups.values().any(|group| group.settings.cache.is_some()) {
                driver.peers.exchange().await;
            }
        }
    };
    let tidy = async {
        loop {
            sleep(UPKEEP_PERIOD).await;
            upkeep(driver);
        }
    };
    tokio::join!(keep_results(driver), announce, tidy);
}

async fn keep_results(driver: &Driver) {
    let mut fills = driver.queries.fills.receiver.lock().await;
    let fills = futures::stream::poll_fn(|context| fills.poll_recv(context));
    fills.for_each_concurrent(AT_ONCE, |complete| keep(driver, complete)).await;
}

async fn keep(
    driver: &Driver,
    Complete { fill, run, backend, access, pages, closing, cpu_millis }: Complete,
) {
    let sources = async {
        if fill.cacheable.only_describes {
            return None;
        }
        timeout(WAIT_FOR_SOURCES, driver.clusters.sources(&backend, run, &access)).await.ok()?.ok()
    };
    let size: usize = pages.iter().map(|rows| rows.len()).sum();
    let pack = crate::blocking::on_page(size, move || (KeptRows::new(&closing, &pages), closing));
    match tokio::join!(sources, pack) {
        (sources, Some((rows, closing))) => {
            driver.queries.cache.keep(&fill, &sources.unwrap_or_default(), rows, closing, cpu_millis)
        }
        (_, None) => driver.queries.cache.end(&fill, Stage::Failed),
    }
}

fn upkeep(driver: &Driver) {
    let (queries, cache) = (&driver.queries, &driver.queries.cache);
    // A write that is abandoned, or whose end was never heard of, has an unknown outcome.
    for (id, since) in cache.writes.open() {
        if !queries.table.read(id, Query::is_live).unwrap_or(clock::now() - since < WAIT_FOR_QUERY) {
            cache.writes.end(id);
        }
    }
    let upkeep = cache.upkeep(|id| queries.table.read(id, |query| query.has_open_step()) == Some(true));
    upkeep.finished.into_iter().for_each(|id| cached::finish(driver, id));
    for run in upkeep.unwanted {
        let access = queries.table.with_held(run, |held| held.access.clone()).flatten();
        let client = access.map(|access| move || Access::clone(&access));
        queries.handle_with(run, Event::ReadGivenUp(run), client.as_ref().map(|client| client as _), |_| {});
    }
}

//! The rows of a page that is held whole: which of them go to the client, and what its next link says of them.

use bytes::Bytes;

use super::polls::{PageFacts, Poll};
use super::{Answer, Driver};
use crate::engine::{ErrorKind, QueryError};
use crate::link::{Position, Resuming, Token, UrlState};
use crate::query::queries::Discard;
use crate::query::{Outcome, Step};
use crate::results::{NewRun, NotResumed, Passage, SentPage};
use crate::telemetry::METRICS;

/// What goes to the client in place of a page's rows.
pub struct Passed {
    pub rows: Bytes,
    /// The state for its next link.
    pub url: UrlState,
    /// That link must lead to the same page of the cluster's again.
    pub polls_again: bool,
}

/// For a poll of a resumable read. `rows` is what is between the brackets of the page's `data`.
pub async fn pass(
    driver: &Driver,
    poll: &Poll<'_>,
    page: &PageFacts,
    rows: Bytes,
) -> Result<Passed, NotResumed> {
    let (url, results) = (&poll.link.state, &driver.queries.results);
    let (Some(token), Some(delivered)) = (url.token, url.delivered) else {
        return Err(NotResumed::PageNotHeld);
    };
    let Passage { rows, resuming, polls_again } = match url.resuming {
        None => {
            if delivered.bytes > 0 {
                results.end_matching(&token);
            }
            Passage { rows, ..Passage::default() }
        }
        Some(resuming) => Box::pin(catch_up(driver, poll, page, (token, delivered, resuming), rows)).await?,
    };
    let next = url.after_page(page.may_have_rows, page.columns, Some(delivered.after(&rows, &token)));
    Ok(Passed {
        rows,
        url: UrlState { resuming, reader: results.affinity.follow(url.reader), ..next },
        polls_again,
    })
}

async fn catch_up(
    driver: &Driver,
    poll: &Poll<'_>,
    page: &PageFacts,
    (token, delivered, resuming): (Token, Position, Resuming),
    rows: Bytes,
) -> Result<Passage, NotResumed> {
    let queries = &driver.queries;
    let step = queries.table.read(poll.id, |query| query.step(poll.id).cloned()).flatten();
    let has_ended = step.as_ref().is_some_and(|step| !step.is_open());
    match step.as_ref().filter(|_| has_ended).and_then(Step::outcome) {
        Some(Outcome::Failed(name)) if name == ErrorKind::Lost.name() => {
            return Err(NotResumed::AlreadyFailed);
        }
        Some(Outcome::Cancelled) => return Err(NotResumed::Cancelled),
        _ if page.error_name.is_some() || poll.needs_recovery(page) => {
            return Ok(Passage { resuming: Some(resuming), ..Passage::default() });
        }
        _ => {}
    }
    let run = NewRun {
        token,
        id: page.id,
        step: step.as_ref().map_or(0, Step::number),
        is_unordered: step.as_ref().and_then(Step::route).is_some_and(|route| route.is_unordered),
        delivered,
        resuming,
        rows,
        is_last_page: page.next.is_none(),
    };
    let passage = queries.results.catch_up(run).await?;
    let is_news = || {
        !has_ended
            && queries.table.with_held(poll.id, |held| std::mem::replace(&mut held.has_resumed, true))
                != Some(true)
    };
    if passage.resuming.is_none() && is_news() {
        tracing::info!(query = %poll.id, "the read is resumed");
        METRICS.reads_resumed.with_label_values(&[&poll.backend.group]).inc();
    }
    Ok(passage)
}

/// Call it before a page is sent, with the states of the poll's link and of the page's.
pub async fn keep(driver: &Driver, polled: &UrlState, next: &UrlState, page: SentPage) {
    if let (Some(token), Some(from), Some(to)) = (&polled.token, polled.delivered, next.delivered)
        && from != to
        && polled.cache != Some(crate::link::CacheRole::Adopts)
    {
        driver.queries.results.keep(token, page, from, to).await;
    }
}

/// Ends a query whose new run cannot stand in for the one that the client has seen.
pub fn give_up(driver: &Driver, poll: &Poll, why: &NotResumed) -> Answer {
    if *why == NotResumed::Cancelled {
        return Answer::Failed(poll.id, QueryError::cancelled());
    }
    let discard = Discard { step: poll.id, backend: poll.backend.clone(), access: Some(poll.access()) };
    driver.queries.discards.offer(discard);
    let mut message = format!("the query was run again on backend {}, but {why}", poll.backend.name());
    if poll.link.state.resuming.is_some() {
        if let Some(label) = why.label() {
            METRICS.reads_not_resumed.with_label_values(&[&*poll.backend.group, label]).inc();
        }
        message.push_str(". The rows so far are not the whole result");
    }
    tracing::warn!(query = %poll.id, "{message}");
    let error = QueryError::new(ErrorKind::Lost, message);
    driver.queries.fail(poll.id, Some(poll.backend.backend.id), &error);
    Answer::Failed(poll.id, error)
}

/// True if the next page may be fetched before the client asks for it. `next` is the state of the client's new link.
pub fn may_read_ahead(driver: &Driver, next: &UrlState) -> bool {
    let results = &driver.queries.results;
    next.resuming.is_none()
        && results.affinity.allows_reading_ahead(next.reader)
        && results.memory().is_half_free()
}

//! A statement on its way to a cluster.
//!
//! A POST starts nothing on a cluster. So until its reply has gone to the client, the statement may go to another.

use std::sync::Arc;

use super::{Driver, filling, reports};
use crate::admission::Permit;
use crate::clock;
use crate::engine::{Report, Statement, translation};
use crate::fleet::Member;
use crate::identity::Caller;
use crate::link::{BackendId, UrlState};
use crate::query::machine::Event;
use crate::query::{Access, Basis, Details, Ending, FirstPage, Outcome, Posted, Step};
use crate::results::cache::NextPage;
use crate::routing;
use crate::telemetry::METRICS;
use crate::upstream::CallError;

pub(super) struct Dispatch {
    pub statement: Statement,
    pub caller: Arc<Caller>,
    pub details: Details,
    /// For the links that the client gets.
    pub url: UrlState,
    /// For history, until that has been told.
    pub ruling: routing::Ruling,
    /// The backends that have had their chance at it, and how each failed.
    pub tried: Vec<(BackendId, CallError)>,
}

impl Dispatch {
    /// `None` if the backend did not take the statement.
    pub async fn post(&mut self, driver: &Driver, permit: &Permit) -> Option<Posted> {
        match driver.clusters.post(&permit.backend, &self.statement, &self.caller).await {
            // A rollout's new backend may refuse a login that the old one takes. The rollout counts that as a failure.
            Ok(posted) if posted.page.is_none() && permit.backend.share.is_some() => {
                self.tried.push((permit.backend.backend.id, CallError::Status(posted.status)));
                None
            }
            Ok(posted) => Some(posted),
            Err(cause) => {
                self.tried.push((permit.backend.backend.id, cause));
                None
            }
        }
    }

    /// Why the statement went to its group, and then to this backend.
    pub fn reason(&self, driver: &Driver, chosen: &Member) -> String {
        let route = &self.details.route;
        routing::full_reason(&route.reason, &driver.fleet.snapshot(), &route.group, chosen, &self.tried)
    }

    pub fn forbid_retries(&mut self) {
        self.url.retryable = false;
        if self.details.route.need.retryable {
            let route = self.details.route_mut();
            route.need.retryable = false;
            route.resumable = false;
        }
    }

    /// Notes that a cluster has taken the statement, and returns the state for its links. Call it before the reply
    /// reaches the client, which may act on it at once.
    pub fn accept(mut self, driver: &Driver, posted: &Posted, page: &FirstPage) -> UrlState {
        if page.has_rows {
            self.forbid_retries();
        }
        let Self { statement, caller, details, mut url, .. } = self;
        let backend = posted.holder();
        url.translated_from = translation::translated_from(details.route.need.family, posted.from.engine);
        url.waited = (details.number > 0).then(|| (details.began - details.arrived).max(0).unsigned_abs());
        url.delivered = details.route.resumable.then(|| url.delivered.unwrap_or_default());
        // Only resuming can make up for a page that is lost with this instance.
        let reads_ahead = details.route.resumable
            && driver.fleet.snapshot().routing.of_group(&details.route.group).read_ahead;
        url.reader = reads_ahead.then_some(driver.queries.results.affinity.tag);
        url.changes = details.route.changes;
        if let Some(changes) = url.changes {
            filling::note_write(driver, page.id, changes);
        }
        if let Some(fill) = driver.queries.cache.fill_of(&url) {
            let next = page.next.as_ref().map(|(holder, target)| NextPage(target, holder.backend.id, url));
            driver.queries.cache.run_began(&fill, page.id, (&statement, &caller), next);
        }
        driver.logins.accepted(&details.route.group, &statement.headers);
        METRICS.submitted.with_label_values(&[&backend.group, backend.name()]).inc();

        let details = Arc::new(details);
        let step = Step::posted(page.id, backend.backend.id, Some(details.clone()), clock::now());
        let target = page.next.as_ref().map(|(_, target)| target.as_str());
        let access = Arc::new(Access::new(&caller, &statement.headers, target));
        driver.queries.handle_with(page.id, Event::Began(step), None, |held| {
            held.load = Some(backend.backend.count_query());
            held.access = Some(access);
        });
        driver.shadows.offer(&driver.fleet.snapshot(), &details, &statement, backend);
        if let Some(report) = &page.report {
            let ending = Ending::Ended(Outcome::of_error(report.error_name()));
            driver.queries.handle(page.id, Event::Closed { step: page.id, backend: None, ending });
            reports::record(driver, page.id, Basis::LastPage, Report::clone(report), None);
        }
        url
    }
}

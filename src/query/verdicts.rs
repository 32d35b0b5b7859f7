//! Preflight while a client waits, and the memory of its verdicts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, COOKIE};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::vetting::{Nature, Preflight, Route};
use super::waiting::{HOLD_POLL, queued};
use super::{Answer, Clusters, Dispatcher, Entry, Origin, Stage, Submission, Ticket};
use crate::clock::{self, Millis, millis};
use crate::engine::request::waiting_path;
use crate::engine::{Engine, QueryError, QueryId};
use crate::link::{Token, UrlState};
use crate::telemetry::METRICS;

const MAX_VERDICTS: usize = 20_000;
/// How soon a probe is cancelled after its query.
const WATCH_PERIOD: Duration = Duration::from_millis(100);

type Verdict = Option<Result<Route, QueryError>>;

#[derive(Default)]
pub struct Verdicts {
    remembered: Mutex<HashMap<Vec<u8>, (Millis, Route)>>,
    /// One for each query in the line at most.
    under_way: Mutex<HashMap<QueryId, watch::Receiver<Verdict>>>,
}

/// Of all that could change a verdict: the group, the text, the user, the credentials and the session.
fn key(group: &str, ticket: &Ticket) -> Vec<u8> {
    let matters = |name: &http::HeaderName| {
        let suffix = Engine::ALL.iter().find_map(|engine| name.as_str().strip_prefix(engine.header_prefix()));
        name == AUTHORIZATION || name == COOKIE || suffix.is_some_and(|suffix| suffix != "trace-token")
    };
    let mut headers: Vec<_> = ticket.headers.iter().filter(|(name, _)| matters(name)).collect();
    headers.sort_by_key(|(name, _)| name.as_str());
    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    let headers = headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    for part in [group.as_bytes(), &ticket.sql].into_iter().chain(headers) {
        digest.update(&part.len().to_le_bytes());
        digest.update(part);
    }
    digest.finish().as_ref().to_vec()
}

impl Verdicts {
    pub fn forget_all(&self) {
        self.remembered.lock().clear();
    }

    fn remember(&self, key: Vec<u8>, route: &Route, lasts: Duration) {
        let (mut remembered, now) = (self.remembered.lock(), clock::now());
        if remembered.len() >= MAX_VERDICTS {
            remembered.retain(|_, (until, _)| *until > now && fastrand::bool());
        }
        remembered.insert(key, (now + millis(lasts), route.clone()));
    }
}

impl Origin {
    fn take_route(&mut self, route: Route, url: &mut UrlState) {
        route.verdict.iter().for_each(|verdict| METRICS.plan_checks.with_label_values(&[verdict]).inc());
        self.reason.push_str(&route.reason);
        (self.account.group, self.vetting) = (route.group, None);
        self.second_chance = route.second_chance.filter(|_| !url.writes);
        url.has_second_chance = self.second_chance.is_some();
    }
}

impl Dispatcher {
    /// Routes the statement if that needs no probe. Otherwise it is marked as one to vet.
    pub(super) async fn vet_at_once(
        &self,
        submission: &mut Submission,
        nature: Nature,
    ) -> Result<(), QueryError> {
        let Submission { ticket, origin, url, .. } = submission;
        // The statement may be large, so it is hashed before the lock is taken.
        let key = key(&origin.account.group, ticket);
        let remembered = self.verdicts.remembered.lock().get(&key).cloned();
        let route = match remembered.filter(|(until, _)| *until > clock::now()) {
            Some((_, route)) => {
                METRICS.verdicts_reused.inc();
                Some(Route { reason: route.reason + " (remembered)", ..route })
            }
            None => self.vetting(origin, nature, ticket.clone(), Default::default()).route(false).await?,
        };
        match route {
            Some(route) => origin.take_route(route, url),
            None => origin.vetting = Some(nature),
        }
        Ok(())
    }

    fn vetting(
        &self,
        origin: &Origin,
        nature: Nature,
        ticket: Ticket,
        forwarding: http::HeaderMap,
    ) -> Preflight {
        Preflight { fleet: self.fleet.clone(), origin: origin.clone(), nature, ticket, forwarding }
    }

    /// Serves a poll of a query that is being vetted.
    pub(super) async fn await_verdict(
        &self,
        (id, origin, nature): (QueryId, &Origin, Nature),
        (token, mut url): (Token, UrlState),
        poll: &http::HeaderMap,
        clusters: &impl Clusters,
    ) -> Answer {
        let under_way = self.verdicts.under_way.lock().get(&id).cloned();
        let mut verdict = match under_way {
            Some(verdict) => verdict,
            None => match self.ticket(token, poll).await {
                Ok(ticket) => {
                    self.begin_vetting(id, self.vetting(origin, nature, ticket, clusters.forwarding()))
                }
                Err(problem) => return self.wait_for_owner(id, Some(origin), url, &problem).await,
            },
        };
        url.stalled_since = None;
        let _ = tokio::time::timeout(HOLD_POLL, verdict.wait_for(Option::is_some)).await;
        let verdict = verdict.borrow().clone();
        match verdict.filter(|_| self.live.get(id).is_some_and(|entry| entry.is_open())) {
            None => queued(origin.first, id, url, None),
            Some(Err(error)) => {
                METRICS.plan_checks.with_label_values(&["unavailable"]).inc();
                self.fail(id, origin, error)
            }
            Some(Ok(route)) => {
                let (next_id, mut next) =
                    (QueryId::internal('w', origin.proof), origin.next_step(clock::now()));
                next.take_route(route, &mut url);
                next.need.retryable = self.may_move(&next, &url);
                url.retryable = next.need.retryable;
                self.live.note(
                    next_id,
                    Entry { stage: Stage::Waiting, origin: Some(Arc::new(next)), ..Entry::default() },
                );
                self.leave_link(id, token, url.on(&waiting_path(next_id), None));
                self.sharing.round().await;
                queued(origin.first, next_id, url, None)
            }
        }
    }

    fn begin_vetting(&self, id: QueryId, vetting: Preflight) -> watch::Receiver<Verdict> {
        let (verdicts, live) = (self.verdicts.clone(), self.live.clone());
        let begin = || {
            let (sender, verdict) = watch::channel(None);
            tokio::spawn(async move {
                let work = async {
                    let verdict = vetting.route(true).await.transpose();
                    if let Some(Ok(route)) =
                        verdict.as_ref().filter(|route| route.as_ref().is_ok_and(|it| !it.is_makeshift))
                    {
                        let lasts = vetting.fleet.snapshot().routing.remember_verdicts;
                        verdicts.remember(key(&vetting.origin.account.group, &vetting.ticket), route, lasts);
                    }
                    sender.send_replace(verdict);
                    std::future::pending().await
                };
                let until_it_leaves = async {
                    while live.get(id).is_some_and(|entry| entry.is_open()) {
                        tokio::time::sleep(WATCH_PERIOD).await;
                    }
                };
                tokio::select! { () = work => {}, () = until_it_leaves => {} }
                verdicts.under_way.lock().remove(&id);
            });
            verdict
        };
        self.verdicts.under_way.lock().entry(id).or_insert_with(begin).clone()
    }
}

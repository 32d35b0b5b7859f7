//! From a submission to a plan. Real queries, Druid's and `segue route` all take this one way.

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::Method;

use super::catalogs::needed_catalogs;
use super::preflight::{Nature, Preflight, Verdict, has_preflight};
use super::verdicts::Verdicts;
use super::{Ineligible, Need, PushedRules, Route, Router, Ruling, Streaming, Submission, find_group};
use crate::config::Config;
use crate::engine::{ErrorKind, QueryError, QueryId, Statement};
use crate::fleet::{Fleet, Group, Member};
use crate::identity::{Caller, Labels, Principal};
use crate::link::transaction::{self, Transaction};
use crate::sql::Facts;

pub struct Planner {
    fleet: Arc<Fleet>,
    pub pushed_rules: Arc<PushedRules>,
    router: ArcSwap<Router>,
    verdicts: ArcSwap<Verdicts>,
}

pub struct Plan {
    pub facts: Facts,
    pub ruling: Ruling,
    /// What failed on the way, and was passed over.
    pub problems: Vec<String>,
    pub route: Route,
    /// The preflight's verdict, if that needed no probe.
    pub verdict: Option<Verdict>,
    pub destination: Result<Destination, QueryError>,
}

pub enum Destination {
    /// Any backend of the route's group. Only a statement that stands alone may wait, or be run again.
    Group { may_wait: bool },
    /// This backend and no other. `transaction` is a digest of the id of the one that the statement is in.
    Backend { backend: Arc<Member>, transaction: Option<u64> },
    /// The statement kills this query, which no cluster has started. Segue cancels it.
    Cancel(QueryId),
}

/// Where the query that a `kill_query` names is.
pub enum Victim {
    /// With the id that it has there.
    OnBackend(Arc<Member>, QueryId),
    InSegue,
    /// Any backend can say so, in its own words.
    Unknown,
}

impl Planner {
    pub fn new(fleet: Arc<Fleet>, config: &Arc<Config>) -> anyhow::Result<Self> {
        let pushed_rules = Arc::<PushedRules>::default();
        let router = ArcSwap::new(Router::new(config.clone(), pushed_rules.clone())?);
        Ok(Self {
            pushed_rules,
            fleet,
            router,
            verdicts: ArcSwap::from_pointee(Verdicts::new(config.routing.remember_verdicts)),
        })
    }

    /// An error changes nothing.
    pub fn reconfigure(&self, config: &Arc<Config>) -> anyhow::Result<()> {
        self.router.store(Router::new(config.clone(), self.pushed_rules.clone())?);
        self.verdicts.store(Arc::new(Verdicts::new(config.routing.remember_verdicts)));
        Ok(())
    }

    pub fn router(&self) -> Arc<Router> {
        self.router.load_full()
    }

    /// Also makes the submission's statement what its destination must get.
    pub async fn plan<F>(
        &self,
        submission: &mut Submission,
        find_victim: impl FnOnce(QueryId, Principal) -> F,
    ) -> Plan
    where
        F: Future<Output = Result<Victim, QueryError>>,
    {
        let (facts, mut decision) = self.router().decide(submission).await;
        for (name, value) in decision.headers {
            submission.set_header(name, value);
        }
        let route = Route {
            principal: submission.principal.clone(),
            labels: Labels::of(&submission.client()),
            need: Need {
                family: submission.client().family,
                has_login: submission.caller.sends_login(&submission.statement.headers),
                ..Need::default()
            },
            reason: decision.reason,
            writes: !facts.only_reads,
            changes: crate::sql::Changes::of(&facts).filter(|_| submission.streaming.is_none()),
            is_unordered: facts.is_unordered(),
            ..Route::default()
        };
        // A blocked user may still give up a transaction, which would hold its backend.
        if facts.kind.name != "Rollback"
            && let Some(block) = self
                .fleet
                .snapshot()
                .policy
                .block_of(&route.sender(Some(facts.fingerprint)), crate::clock::now())
        {
            decision.refusal = Some(block.refusal());
            decision.ruling = Ruling { is_blocked: true, ..Ruling::default() };
        }
        let mut draft = Draft { planner: self, submission, facts: &facts, route, verdict: None };
        let destination = match (decision.refusal, draft.submission.streaming) {
            (Some(message), _) => Err(QueryError::new(ErrorKind::Rejected, message)),
            (None, Some(streaming)) => draft.choose_tier(decision.group, streaming).await,
            (None, None) => draft.choose(decision.group.as_deref(), find_victim).await,
        };
        let Draft { route, verdict, .. } = draft;
        Plan { facts, ruling: decision.ruling, problems: decision.problems, route, verdict, destination }
    }

    /// Asks clusters about a statement whose route says that it needs a preflight.
    pub async fn preflight(
        &self,
        route: &Route,
        statement: &Statement,
        caller: &Caller,
    ) -> Result<Verdict, QueryError> {
        let nature = route.preflight.unwrap_or(Nature::Opaque);
        let preflight =
            Preflight { fleet: &self.fleet, route, nature, statement, forwarding: caller.forwarding() };
        // A verdict from before a reload must not be remembered after it.
        let verdicts = self.verdicts.load_full();
        let verdict = preflight.verdict(true).await?.unwrap_or_default();
        verdicts.remember(&route.group, statement, &verdict).await;
        Ok(verdict)
    }
}

/// A plan in the making.
struct Draft<'a> {
    planner: &'a Planner,
    submission: &'a mut Submission,
    facts: &'a Facts,
    route: Route,
    verdict: Option<Verdict>,
}

impl Draft<'_> {
    /// `asked` is the group that rules, selectors or the routing header name.
    async fn choose<F>(
        &mut self,
        asked: Option<&str>,
        find_victim: impl FnOnce(QueryId, Principal) -> F,
    ) -> Result<Destination, QueryError>
    where
        F: Future<Output = Result<Victim, QueryError>>,
    {
        let unknown = |message| QueryError::new(ErrorKind::UnknownTransaction, message);
        let transaction = Transaction::of(&self.submission.client())
            .ok_or_else(|| unknown("the transaction id is not valid"))?;
        let mut own_backend = None;
        if let Transaction::Tagged { backend, .. } = transaction {
            let found = self.planner.fleet.by_id(backend).await;
            own_backend = Some(
                found.ok_or_else(|| unknown("the backend of this transaction is no longer in the fleet"))?,
            );
        }
        if let Some(named) = self.facts.kills.as_ref().and_then(|id| id.parse().ok()) {
            const REASON: &str = "the backend of the query that it kills";
            match Box::pin(find_victim(named, self.route.principal.clone())).await? {
                Victim::InSegue => {
                    self.route.reason =
                        "Segue cancels the query that it kills, which no cluster has started".to_owned();
                    return Ok(Destination::Cancel(named));
                }
                Victim::OnBackend(backend, id) => {
                    let sql = &mut self.submission.statement.sql;
                    *sql = String::from_utf8_lossy(sql).replace(named.as_str(), id.as_str()).into();
                    if own_backend.as_ref().is_none_or(|own| own.backend.id != backend.backend.id) {
                        transaction::leave(&mut self.submission.statement.headers);
                        return self.pin(backend, None, REASON);
                    }
                }
                Victim::Unknown => {}
            }
        }
        if let Some(backend) = own_backend {
            transaction.untag(&mut self.submission.statement.headers, backend.engine);
            return self.pin(backend, transaction.digest(), "the backend of its transaction");
        }
        // A statement whose id the client chose comes by PUT, and can only be where that id is.
        let may_wait = transaction == Transaction::Autocommit
            && self.facts.kills.is_none()
            && self.submission.statement.method == Method::POST;
        self.enter_group(asked).await?;
        self.preflight_without_probes(may_wait).await?;
        if may_wait && self.route.preflight.is_none() {
            self.route.allow_retries(&self.planner.fleet.snapshot());
        }
        Ok(Destination::Group { may_wait })
    }

    fn pin(
        &mut self,
        backend: Arc<Member>,
        transaction: Option<u64>,
        reason: &str,
    ) -> Result<Destination, QueryError> {
        if self.route.need.has_login && backend.ignores_passwords() {
            let message = format!("backend {} {}", backend.name(), Ineligible::IgnoresPasswords);
            return Err(QueryError::new(ErrorKind::Rejected, message));
        }
        self.route.group.clone_from(&backend.group);
        self.route.reason = reason.to_owned();
        Ok(Destination::Backend { backend, transaction })
    }

    /// The operator's rules come first, then the engine's tiers, and then its default group.
    async fn choose_tier(
        &mut self,
        asked: Option<String>,
        streaming: Streaming,
    ) -> Result<Destination, QueryError> {
        let routing = self.planner.fleet.snapshot().routing.clone();
        let mut asked = asked.as_deref();
        if let (None, Some(settings)) = (asked, routing.engines.get(&streaming.engine)) {
            asked = settings.default_group.as_deref();
            if let Some((index, why)) = streaming.tier
                && let Some(tier) = settings.tiering.tiers.get(index)
            {
                asked = Some(&tier.group);
                self.route.reason = format!("tier {}, by {why}", tier.name);
            }
        }
        // It never runs again. It counts as retryable so that a broker that has just started is not passed over.
        self.route.need = Need { family: Some(streaming.engine), retryable: true, ..Need::default() };
        self.enter_group(asked).await?;
        Ok(Destination::Group { may_wait: false })
    }

    async fn enter_group(&mut self, asked: Option<&str>) -> Result<(), QueryError> {
        self.planner.fleet.wait_until_ready().await;
        let snapshot = self.planner.fleet.snapshot().clone();
        let group = find_group(&snapshot, asked)?;
        if asked.is_some_and(|name| snapshot.group(name).is_none()) {
            self.route.reason.push_str("; no such group, so the default");
        }
        self.route.group.clone_from(&group.name);
        // It may yet go to another group, which matches catalogs though this one does not.
        if snapshot.matches_catalogs && self.submission.streaming.is_none() {
            Box::pin(self.note_catalogs(group)).await;
        }
        Ok(())
    }

    async fn note_catalogs(&mut self, group: &Group) {
        let needed = needed_catalogs(group, self.facts, &self.submission.client());
        if group.settings.match_catalogs && !needed.is_empty() {
            let has_all = |member: &Arc<Member>| {
                member.catalogs().is_some_and(|has| needed.iter().all(|name| has.contains(name)))
            };
            if !group.members.iter().any(has_all) {
                self.planner.fleet.relearn_catalogs(&group.name).await;
            }
            self.route.reason = format!("{}; it needs the catalogs {}", self.route.reason, needed.join(", "));
        }
        self.route.need.catalogs = needed;
    }

    /// If the verdict needs a probe, this only says so in the route. The query then waits for it.
    async fn preflight_without_probes(&mut self, may_wait: bool) -> Result<(), QueryError> {
        let Planner { fleet, verdicts, .. } = self.planner;
        if !has_preflight(&fleet.snapshot(), &self.route.group) {
            return Ok(());
        }
        let nature = if may_wait { Nature::of(self.facts) } else { Nature::Opaque };
        let (route, statement) = (&self.route, &self.submission.statement);
        self.verdict = Box::pin(verdicts.load_full().get(&route.group, statement)).await;
        if self.verdict.is_none() {
            let preflight = Preflight { fleet, route, nature, statement, forwarding: Default::default() };
            self.verdict = Box::pin(preflight.verdict(false)).await?;
        }
        match &self.verdict {
            Some(verdict) => self.route.follow(verdict),
            None => self.route.preflight = Some(nature),
        }
        Ok(())
    }
}

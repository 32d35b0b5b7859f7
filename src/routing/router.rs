//! From a statement to the name of a group: rules or an external router, then selectors, then the default.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use super::external::ExternalRouter;
use super::{PushedRules, RuleInput, Rules, Submission, WatchedRules};
use crate::config::{Config, SelectorSettings};
use crate::identity::UserInfoService;
use crate::sql::Facts;
use crate::telemetry::METRICS;

#[derive(Default)]
pub struct Decision {
    /// `None` for the default group.
    pub group: Option<String>,
    /// What chose it.
    pub reason: String,
    /// A message for the user.
    pub refusal: Option<String>,
    pub ruling: Ruling,
    /// What failed on the way, and was passed over.
    pub problems: Vec<String>,
    pub failed_rules: u64,
    /// To set on the request to the cluster.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

/// What the operator's rules have done to a statement.
#[derive(Clone, Default)]
pub struct Ruling {
    /// In order.
    pub fired: Vec<String>,
    /// The name of the selector that chose its group.
    pub selector: Option<String>,
    /// The name of the rule that refused it.
    pub refused_by: Option<String>,
    /// A block has refused it.
    pub is_blocked: bool,
}

struct Reading {
    facts: Facts,
    /// What the rules decide.
    decision: Decision,
    /// The first selector that matches.
    selected: Option<usize>,
    has_rules: bool,
    /// For the external router.
    question: Option<Box<reqwest::RequestBuilder>>,
}

pub struct Router {
    config: Arc<Config>,
    pub file_rules: Option<Arc<WatchedRules>>,
    pushed_rules: Arc<PushedRules>,
    external: Option<ExternalRouter>,
    user_info: Option<UserInfoService>,
}

impl Router {
    pub fn new(config: Arc<Config>, pushed_rules: Arc<PushedRules>) -> anyhow::Result<Arc<Self>> {
        let rules = config.routing.rules.as_ref().map(WatchedRules::load).transpose()?;
        let external = config.routing.external.clone();
        let external = external
            .map(|settings| crate::upstream::web_client().map(|client| ExternalRouter { settings, client }));
        let external = external.transpose()?;
        let user_info = config.routing.user_info_url.clone();
        let user_info = user_info
            .map(|url| crate::upstream::web_client().map(|client| UserInfoService::new(url, client)));
        let user_info = user_info.transpose()?;
        METRICS.rules_broken.set(0);
        Ok(Arc::new(Self {
            file_rules: rules.map(WatchedRules::watched),
            pushed_rules,
            external,
            user_info,
            config,
        }))
    }

    /// Those in force. What the file sets wins over the database.
    pub fn rules(&self) -> Option<Arc<Rules>> {
        match &self.file_rules {
            Some(watched) => Some(watched.current.load_full()),
            None => self.pushed_rules.current().filter(|_| self.external.is_none()),
        }
    }

    /// What would be decided under these rules. It asks no other service.
    pub fn try_rules(&self, submission: &Submission, facts: &Facts, rules: Option<&Rules>) -> Decision {
        let (mut decision, selected) = self.apply(submission, facts, rules);
        self.settle(&mut decision, selected, submission, rules.is_some());
        decision
    }

    pub async fn decide(self: &Arc<Self>, submission: &mut Submission) -> (Facts, Decision) {
        let refused = |why| (Facts::default(), Decision { refusal: Some(why), ..Decision::default() });
        if let Some(problem) = submission.client().problem() {
            return refused(problem);
        }
        let mut problem = None;
        // As in Trino Gateway, the provider is asked only if nothing else names the user.
        if let Some(service) = self.user_info.as_ref().filter(|_| submission.claimed_user().is_none()) {
            match Box::pin(service.of(&submission.statement.headers)).await {
                Ok(info) => submission.user_info = info,
                Err(error) => problem = Some(format!("routing.user_info_url failed: {error}")),
            }
        }
        let Some(Reading { facts, mut decision, selected, has_rules, question }) =
            self.read_wherever_it_fits(submission).await
        else {
            return refused("routing failed".to_owned());
        };
        METRICS.rule_errors.inc_by(decision.failed_rules);
        decision.problems.extend(problem.inspect(|problem| tracing::warn!("{problem}")));
        let mut has_policy = has_rules;
        if let Some((external, question)) = self.external.as_ref().zip(question) {
            match Box::pin(external.ask(*question)).await {
                Ok(answer) => {
                    (decision, has_policy) =
                        (Decision { reason: "the external router".to_owned(), ..answer }, true)
                }
                Err(error) => {
                    METRICS.external_router_errors.inc();
                    tracing::warn!("the external router failed: {error:#}");
                    decision.problems.push(format!("the external router failed: {error:#}"));
                }
            }
        }
        self.settle(&mut decision, selected, submission, has_policy);
        (facts, decision)
    }

    /// Goes on to the selectors, the routing header and the default, if the decision has no group yet.
    fn settle(
        &self,
        decision: &mut Decision,
        selected: Option<usize>,
        submission: &Submission,
        has_policy: bool,
    ) {
        let routing = &self.config.routing;
        // Rules, routers and selectors are the operator's policy, which a client's header must not escape.
        let obeys_header = !has_policy && routing.selectors.is_empty();
        decision.group.take_if(|group| group.is_empty());
        if decision.group.is_none() {
            (decision.group, decision.reason) = match (selected, submission.client().routing_group()) {
                (Some(index), _) => {
                    let name = decision.ruling.selector.insert(SelectorSettings::name(index));
                    (Some(routing.selectors[index].group.clone()), name.clone())
                }
                (None, Some(asked)) if obeys_header => (Some(asked.into()), "the routing header".to_owned()),
                _ => (None, "the default group".to_owned()),
            };
        }
        if !obeys_header && submission.client().routing_group().is_some() {
            decision.reason.push_str(
                "; the routing header is ignored, as there are selectors, rules or an external router",
            );
        }
    }

    async fn read_wherever_it_fits(self: &Arc<Self>, submission: &Submission) -> Option<Reading> {
        let size = submission.statement.sql.len()
            + submission.statement.headers.values().map(HeaderValue::len).sum::<usize>();
        if size <= crate::blocking::SMALL && !submission.client().has_packed_statements() {
            return Some(self.read(submission));
        }
        let (router, submission) = (self.clone(), submission.clone());
        crate::blocking::run(size, move || router.read(&submission)).await
    }

    /// Does all the work whose cost grows with the request.
    fn read(&self, submission: &Submission) -> Reading {
        let (facts, rules) = (submission.facts(), self.rules());
        let (decision, selected) = self.apply(submission, &facts, rules.as_deref());
        let question = self.external.as_ref().map(|external| Box::new(external.question(submission, &facts)));
        Reading { facts, decision, selected, has_rules: rules.is_some(), question }
    }

    /// Also returns the first selector that matches, if the rules choose no group.
    fn apply(
        &self,
        submission: &Submission,
        facts: &Facts,
        rules: Option<&Rules>,
    ) -> (Decision, Option<usize>) {
        let mut decision = Decision::default();
        if let Some(rules) = rules {
            decision = rules.decide(&RuleInput::new(submission, facts));
            decision.reason = format!("rules: {}", decision.ruling.fired.join(", "));
        }
        let selected = match decision.group.as_deref() {
            None | Some("") => {
                self.config.routing.selectors.iter().position(|selector| selects(selector, submission))
            }
            Some(_) => None,
        };
        (decision, selected)
    }
}

fn selects(selector: &SelectorSettings, submission: &Submission) -> bool {
    let client = submission.client();
    let user = Some((*submission.principal.user).into());
    let texts = [(&selector.user, user), (&selector.source, client.text(&client.names().source))];
    let mut tests =
        texts.iter().filter_map(|(regex, text)| Some((regex.as_ref()?, text.as_deref().unwrap_or_default())));
    tests.all(|(regex, text)| regex.is_match(text).unwrap_or(false))
        && selector.client_tags.iter().all(|tag| client.has_client_tag(tag))
}

//! From a statement to the name of a group: rules or an external router, then selectors, then the default.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use super::external::ExternalRouter;
use super::{RuleInput, Submission, WatchedRules};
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
}

struct Reading {
    facts: Facts,
    /// What the rules decide.
    decision: Decision,
    /// The first selector that matches.
    selected: Option<usize>,
    /// For the external router.
    question: Option<Box<reqwest::RequestBuilder>>,
}

pub struct Router {
    config: Arc<Config>,
    pub rules: Option<Arc<WatchedRules>>,
    external: Option<ExternalRouter>,
    user_info: Option<UserInfoService>,
}

impl Router {
    pub fn new(config: Arc<Config>) -> anyhow::Result<Arc<Self>> {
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
        Ok(Arc::new(Self { rules: rules.map(WatchedRules::watched), external, user_info, config }))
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
        let Some(Reading { facts, mut decision, selected, question }) =
            self.read_wherever_it_fits(submission).await
        else {
            return refused("routing failed".to_owned());
        };
        decision.problems.extend(problem.inspect(|problem| tracing::warn!("{problem}")));
        let routing = &self.config.routing;
        // Rules, routers and selectors are the operator's policy, which a client's header must not escape.
        let mut obeys_header = self.rules.is_none() && routing.selectors.is_empty();
        if let Some((external, question)) = self.external.as_ref().zip(question) {
            match Box::pin(external.ask(*question)).await {
                Ok(answer) => {
                    (decision, obeys_header) =
                        (Decision { reason: "the external router".to_owned(), ..answer }, false)
                }
                Err(error) => {
                    METRICS.external_router_errors.inc();
                    tracing::warn!("the external router failed: {error:#}");
                    decision.problems.push(format!("the external router failed: {error:#}"));
                }
            }
        }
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
        (facts, decision)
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
        let (facts, routing) = (submission.facts(), &self.config.routing);
        let mut decision = Decision::default();
        if let Some(rules) = &self.rules {
            decision = rules.current.load().decide(&RuleInput::new(submission, &facts));
            decision.reason = format!("rules: {}", decision.ruling.fired.join(", "));
        }
        let selected = match decision.group.as_deref() {
            None | Some("") => routing.selectors.iter().position(|selector| selects(selector, submission)),
            Some(_) => None,
        };
        let question = self.external.as_ref().map(|external| Box::new(external.question(submission, &facts)));
        Reading { facts, decision, selected, question }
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

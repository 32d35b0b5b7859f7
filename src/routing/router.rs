//! From a statement to the name of a group: rules or an external router, then selectors, then the default.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use super::external::ExternalRouter;
use super::{Incoming, Statement, WatchedRules};
use crate::config::{Config, SelectorSettings};
use crate::sql::Facts;
use crate::telemetry::METRICS;

/// A larger statement is read off the threads that serve queries.
const READ_IN_PLACE: usize = 64 * 1024;

#[derive(Default)]
pub struct Decision {
    /// `None` for the default group.
    pub group: Option<String>,
    /// What chose it.
    pub reason: String,
    /// A message for the user.
    pub refusal: Option<String>,
    pub fired: Vec<String>,
    /// What failed on the way, and was passed over.
    pub problems: Vec<String>,
    /// To set on the request to the cluster.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

pub struct Router {
    config: Arc<Config>,
    pub rules: Option<Arc<WatchedRules>>,
    external: Option<ExternalRouter>,
}

impl Router {
    pub fn new(config: Arc<Config>) -> anyhow::Result<Arc<Self>> {
        let rules = config.routing.rules.as_ref().map(WatchedRules::load).transpose()?;
        let external = config.routing.external.clone();
        let external = external
            .map(|settings| crate::client::web_client().map(|client| ExternalRouter { settings, client }));
        let external = external.transpose()?;
        METRICS.rules_broken.set(0);
        Ok(Arc::new(Self { rules: rules.map(WatchedRules::watched), external, config }))
    }

    pub async fn decide(self: &Arc<Self>, incoming: &Incoming) -> (Facts, Decision) {
        // A few bytes of a prepared statement can unpack to megabytes.
        let prepared =
            incoming.headers.get_all(&incoming.client().names().prepared_statement).iter().next().is_some();
        let (facts, mut decision) = if incoming.sql.len() > READ_IN_PLACE || prepared {
            let (router, incoming) = (self.clone(), incoming.clone());
            let failed = |_| {
                (
                    Facts::default(),
                    Decision { refusal: Some("routing failed".to_owned()), ..Decision::default() },
                )
            };
            tokio::task::spawn_blocking(move || router.apply_rules(&incoming)).await.unwrap_or_else(failed)
        } else {
            self.apply_rules(incoming)
        };
        let routing = &self.config.routing;
        // Rules, routers and selectors are the operator's policy, which a client's header must not escape.
        let mut obeys_header = self.rules.is_none() && routing.selectors.is_empty();
        if let Some(external) = &self.external {
            match external.ask(incoming, &facts, &self.config).await {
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
            let selected =
                routing.selectors.iter().enumerate().find(|(_, selector)| selects(selector, incoming));
            (decision.group, decision.reason) = match (selected, incoming.client().routing_group()) {
                (Some((index, selector)), _) => {
                    (Some(selector.group.clone()), format!("routing.selectors[{index}]"))
                }
                (None, Some(asked)) if obeys_header => (Some(asked.into()), "the routing header".to_owned()),
                _ => (None, "the default group".to_owned()),
            };
        }
        (facts, decision)
    }

    fn apply_rules(&self, incoming: &Incoming) -> (Facts, Decision) {
        let facts = incoming.facts();
        let Some(rules) = &self.rules else { return (facts, Decision::default()) };
        let mut decision = rules.current.load().decide(&Statement::new(
            incoming,
            &facts,
            &self.config.routing.token_user_field,
        ));
        decision.reason = format!("rules: {}", decision.fired.join(", "));
        (facts, decision)
    }
}

fn selects(selector: &SelectorSettings, incoming: &Incoming) -> bool {
    let client = incoming.client();
    let texts = [(&selector.user, client.user()), (&selector.source, client.text(&client.names().source))];
    let mut tests =
        texts.iter().filter_map(|(regex, text)| Some((regex.as_ref()?, text.as_deref().unwrap_or_default())));
    tests.all(|(regex, text)| regex.is_match(text).unwrap_or(false))
        && selector.client_tags.iter().all(|tag| client.client_tags().contains(tag))
}

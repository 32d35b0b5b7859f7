//! Follows the rules in the database.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::Rules;
use crate::config::Dialect;
use crate::fleet::{Settings, StoredRules};
use crate::telemetry::METRICS;

#[derive(Default)]
pub struct PushedRules {
    current: ArcSwapOption<Rules>,
    latest: Mutex<Option<Latest>>,
}

struct Latest {
    stored: serde_json::Value,
    /// Why they are not in force. Only a later release could have pushed such rules.
    problem: Option<String>,
}

impl PushedRules {
    /// `None` also if they are only a comment, so that the routing header counts again.
    pub fn current(&self) -> Option<Arc<Rules>> {
        self.current.load_full()
    }

    pub fn problem(&self) -> Option<String> {
        self.latest.lock().as_ref()?.problem.clone()
    }

    /// It may take long.
    pub fn follow(&self, settings: &Settings) {
        let Some((item, stored)) = settings.all::<StoredRules>().next() else {
            *self.latest.lock() = None;
            return self.current.store(None);
        };
        if self.latest.lock().as_ref().is_some_and(|latest| latest.stored == item.value) {
            return;
        }
        let parse = |dialect| {
            Rules::parse(&stored.text, Path::new("rules"), Some(dialect)).map_err(|it| it.to_string())
        };
        let problem = match Dialect::named(&stored.dialect).and_then(parse) {
            Ok(rules) => {
                tracing::info!("version {} of the database's rules is loaded", stored.version);
                self.current.store((!rules.rules.is_empty()).then(|| Arc::new(rules)));
                None
            }
            Err(problem) => {
                tracing::error!("the old rules stay in force, and not version {}: {problem}", stored.version);
                Some(problem)
            }
        };
        let was_broken = self.problem().is_some();
        if was_broken || problem.is_some() {
            METRICS.rules_broken.set(problem.is_some().into());
        }
        *self.latest.lock() = Some(Latest { stored: item.value.clone(), problem });
    }
}

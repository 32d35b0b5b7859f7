//! Follows edits to the rule file.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};

use super::Rules;
use crate::config::{Problems, RuleSettings, read_text};
use crate::telemetry::METRICS;

const PERIOD: Duration = Duration::from_millis(400);

pub struct WatchedRules {
    pub settings: RuleSettings,
    pub current: ArcSwap<Rules>,
    /// Why the file as it stands is not the one in force.
    pub problem: ArcSwapOption<String>,
    first_text: String,
}

impl WatchedRules {
    pub fn load(settings: &RuleSettings) -> Result<Self, Problems> {
        let first_text = read_text(&settings.file)?;
        let current = ArcSwap::from_pointee(Rules::parse(&first_text, &settings.file, settings.dialect)?);
        Ok(Self { settings: settings.clone(), current, problem: ArcSwapOption::empty(), first_text })
    }

    /// Follows the file for as long as the result is kept.
    pub fn watched(self) -> Arc<Self> {
        let rules = Arc::new(self);
        let watched = rules.clone();
        std::thread::spawn(move || watched.watch());
        rules
    }

    /// It compares the text, since a file's time survives some ways of replacing it.
    fn watch(self: Arc<Self>) {
        let RuleSettings { file, dialect } = &self.settings;
        self.current.load().warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let mut applied = Ok(self.first_text.clone());
        let mut previous = applied.clone();
        while Arc::strong_count(&self) > 1 {
            let read = read_text(file).map_err(|problems| problems.to_string());
            // Half of a file can be valid, so it must read the same twice.
            if read == previous && read != applied {
                self.apply(read.clone().and_then(|text| {
                    Rules::parse(&text, file, *dialect).map_err(|problems| problems.to_string())
                }));
                applied = read.clone();
            }
            previous = read;
            std::thread::sleep(PERIOD);
        }
    }

    fn apply(&self, loaded: Result<Rules, String>) {
        let problem = match loaded {
            Ok(rules) => {
                tracing::info!("{} rules are in force", rules.rules.len());
                rules.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                self.current.store(Arc::new(rules));
                None
            }
            Err(problem) => {
                tracing::error!("the old rules stay in force: {problem}");
                Some(Arc::new(problem))
            }
        };
        METRICS.rules_broken.set(problem.is_some().into());
        self.problem.store(problem);
    }
}

//! Remembers the verdicts of preflight checks, so that a repeated statement needs no probe.

use std::time::Duration;

use moka::sync::Cache;

use super::preflight::Verdict;
use crate::engine::{Engine, Statement};
use crate::identity::credentials::LOGIN_HEADERS;

const MAX_VERDICTS: u64 = 20_000;

pub(super) struct Verdicts(Cache<Vec<u8>, Verdict>);

impl Verdicts {
    pub fn new(lasts: Duration) -> Self {
        // moka panics at a time of over 1,000 years.
        let lasts = lasts.min(Duration::from_secs(365 * 86_400));
        Self(Cache::builder().max_capacity(MAX_VERDICTS).time_to_live(lasts).build())
    }

    pub async fn get(&self, group: &str, statement: &Statement) -> Option<Verdict> {
        let verdict = self.0.get(&key(group, statement).await?)?;
        Some(Verdict { reason: verdict.reason + " (remembered)", is_remembered: true, ..verdict })
    }

    pub async fn remember(&self, group: &str, statement: &Statement, verdict: &Verdict) {
        if !verdict.is_makeshift
            && let Some(key) = key(group, statement).await
        {
            self.0.insert(key, verdict.clone());
        }
    }
}

async fn key(group: &str, statement: &Statement) -> Option<Vec<u8>> {
    if statement.size() <= crate::blocking::SMALL {
        return Some(digest(group, statement));
    }
    let (group, statement) = (group.to_owned(), statement.clone());
    crate::blocking::run(statement.size(), move || digest(&group, &statement)).await
}

/// Covers all that could change a verdict: the group, the text, the user, the credentials and the session.
fn digest(group: &str, statement: &Statement) -> Vec<u8> {
    let matters = |name: &http::HeaderName| {
        let suffix = Engine::ALL.iter().find_map(|engine| name.as_str().strip_prefix(engine.header_prefix()));
        LOGIN_HEADERS.contains(name) || suffix.is_some_and(|suffix| suffix != "trace-token")
    };
    let mut headers: Vec<_> = statement.headers.iter().filter(|(name, _)| matters(name)).collect();
    headers.sort_by_key(|(name, _)| name.as_str());
    let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
    let headers = headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    for part in [group.as_bytes(), &statement.sql].into_iter().chain(headers) {
        digest.update(&part.len().to_le_bytes());
        digest.update(part);
    }
    digest.finish().as_ref().to_vec()
}

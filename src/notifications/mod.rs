//! Tells operators when a backend changes for the worse or recovers: once for each change.

mod send;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::config::Config;
use crate::fleet::{Fleet, Health, Member};
use crate::store::Store;

const PERIOD: Duration = Duration::from_millis(250);
const HEALTHY: &str = "healthy";
const SHORT_QUEUE: &str = "queue_cleared";
const LONG_QUEUE: &str = "long_queue";

#[derive(Clone, Serialize)]
struct Notice {
    event: &'static str,
    backend: String,
    group: String,
    url: String,
    /// The field that chat services show.
    text: String,
}

pub struct Notifier(Vec<send::Outbox>);

impl Notifier {
    /// It delivers on the current runtime.
    pub fn start(config: &Config) -> Arc<Self> {
        Arc::new(Self(send::outboxes(&config.notices)))
    }

    /// `what` follows the backend's name in a sentence.
    pub fn post(&self, member: &Member, event: &'static str, what: &str) {
        self.0.iter().for_each(|outbox| outbox.post(Notice::new(member, event, what)));
    }
}

/// Returns only if notices have nowhere to go.
pub async fn watch(notifier: Arc<Notifier>, config: Arc<Config>, fleet: Arc<Fleet>, store: Arc<Store>) {
    let mut known: HashMap<String, &str> = HashMap::new();
    while !notifier.0.is_empty() {
        tokio::time::sleep(PERIOD).await;
        let members = fleet.snapshot().members.clone();
        let mut current = HashMap::new();
        for member in &members {
            let states = [
                ("health", HEALTHY, health(member)),
                ("queue", SHORT_QUEUE, queue(member, config.notices.long_queue)),
            ];
            for (topic, normal, state) in states {
                let subject = format!("{}:{topic}", member.backend.id.as_str());
                let seen_here = known.get(&subject).copied();
                // A backend that was deactivated is being worked on.
                let Some((event, text)) = state.filter(|_| member.active) else {
                    current.extend(seen_here.map(|event| (subject, event)));
                    continue;
                };
                if seen_here != Some(event) {
                    // Without the database, a notice from each instance is better than none.
                    let before =
                        store.swap_notice(&subject, event).await.unwrap_or(seen_here.map(str::to_owned));
                    if before.as_deref().unwrap_or(normal) != event {
                        notifier.post(member, event, &text);
                    }
                }
                current.insert(subject, event);
            }
        }
        known = current;
    }
}

impl Notice {
    fn new(member: &Member, event: &'static str, what: &str) -> Self {
        let (backend, group) = (member.name().to_owned(), member.group.clone());
        let text = format!("Segue: backend {backend} of group {group} {what}");
        Self { event, backend, group, url: member.backend.url().to_string(), text }
    }
}

fn health(member: &Member) -> Option<(&'static str, String)> {
    match &member.health {
        Health::Healthy => Some((HEALTHY, "is back".to_owned())),
        Health::NoWorkers => Some(("no_workers", "has no workers".to_owned())),
        bad @ (Health::Down(_) | Health::NotACoordinator | Health::Inactive) => {
            Some(("down", format!("is {bad}")))
        }
        Health::NotProbedYet | Health::Starting | Health::ShuttingDown | Health::Asleep | Health::Waking => {
            None
        }
    }
}

/// Nothing between half the limit and the limit, or a queue that hovers there would send a stream.
fn queue(member: &Member, limit: u32) -> Option<(&'static str, String)> {
    match member.backend.reported_load()?.queued {
        queued if queued > limit => Some((LONG_QUEUE, format!("has {queued} queued queries"))),
        queued if queued <= limit / 2 => Some((SHORT_QUEUE, format!("is down to {queued} queued queries"))),
        _ => None,
    }
}

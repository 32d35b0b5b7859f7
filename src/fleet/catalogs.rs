//! Learns which catalogs each backend has.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::{Fleet, Health, Member};
use crate::clock::{self, Millis};
use crate::upstream::Role;

pub(super) const REGULARLY: Millis = 30_000;
/// Anyone can name a catalog that does not exist.
const ON_DEMAND: Millis = 1000;
const TIMEOUT: Duration = Duration::from_secs(10);

impl Fleet {
    /// For a statement that names a catalog which no backend of the group is known to have.
    pub async fn relearn_catalogs(&self, group: &str) {
        let members = self.snapshot().group(group).map(|group| group.members.clone()).unwrap_or_default();
        join_all(members.iter().map(async |member| {
            self.learn_catalogs(member, &mut *member.backend.catalog_probe.lock().await, ON_DEMAND).await;
        }))
        .await;
    }

    /// Unless it was last asked, at `asked`, more recently than `max_age`.
    pub(super) async fn learn_catalogs(&self, member: &Member, asked: &mut Millis, max_age: Millis) {
        let snapshot = self.snapshot().clone();
        let Some(member) = snapshot.by_id(member.backend.id) else { return };
        let is_matched = snapshot.group(&member.group).is_some_and(|group| group.settings.match_catalogs);
        if member.health != Health::Healthy {
            // It may come back with others.
            *asked = 0;
        } else if is_matched
            && !member.is_streaming()
            && member.takes_queries()
            && member.declared_catalogs.is_none()
            && clock::now() - *asked >= max_age
        {
            let runner = self.runner(
                member,
                Role::Segue,
                self.prober(member).headers(),
                self.prober(member).forwarding(),
            );
            let problem = match tokio::time::timeout(TIMEOUT, runner.run(b"SHOW CATALOGS")).await {
                Ok(Ok(Ok(names))) => {
                    member
                        .backend
                        .catalogs
                        .store(Some(Arc::new(names.iter().map(|name| name.to_lowercase()).collect())));
                    *asked = clock::now();
                    return;
                }
                Ok(Ok(Err(failure))) => failure.error_name,
                Ok(Err(cause)) => cause.to_string(),
                Err(_) => "it took too long".to_owned(),
            };
            tracing::warn!(backend = member.name(), "SHOW CATALOGS failed: {problem}");
            // One that has just started is soon able to answer.
            *asked = clock::now() - if max_age == REGULARLY { REGULARLY * 5 / 6 } else { 0 };
        }
    }
}

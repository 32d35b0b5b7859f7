//! Tells admission how much CPU time each quota's accounts have used.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::packing::entries;
use super::{Dimension, Figure, Span, off_thread};
use crate::admission::{Admission, CpuSpent};
use crate::clock::{self, Millis};
use crate::fleet::Fleet;
use crate::fleet::policy::{Policy, Sender};
use crate::identity::{Labels, Principal};
use crate::store::{Store, StoreError};

const PERIOD: Duration = Duration::from_millis(500);
/// With very many senders it reads less often, so as to take no more than one part in this many of a core.
const REST: u32 = 20;

/// A user, a login, a source, tags and a group.
type Key = (Option<Arc<str>>, Option<Arc<str>>, Option<Arc<str>>, Box<[Arc<str>]>, Option<String>);

impl Store {
    /// While the database is down, the last figures stand. Never returns.
    pub async fn follow_cpu_quotas(self: Arc<Self>, fleet: Arc<Fleet>, admission: Arc<Admission>) {
        loop {
            let (began, policy) = (Instant::now(), fleet.snapshot().policy.clone());
            let mut pause = PERIOD;
            if let Ok(spent) = Box::pin(self.cpu_spent(policy)).await {
                admission.accounts().cpu.store(Arc::new(spent));
                pause = pause.max(began.elapsed() * REST).min(PERIOD * 60);
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn cpu_spent(&self, policy: Arc<Policy>) -> Result<HashMap<u64, CpuSpent>, StoreError> {
        let (mut all, now) = (HashMap::new(), clock::now());
        let periods: BTreeSet<_> =
            policy.quotas().filter_map(|it| Some(it.quota.cpu.as_ref()?.period)).collect();
        for period in periods {
            let start = now - now % period;
            let parts = self.parts(Dimension::Sender, Span { from: start, to: start + period }).await?;
            let policy = policy.clone();
            all.extend(off_thread(move || by_account(&parts, &policy, start, period)).await?);
        }
        Ok(all)
    }
}

fn by_account(
    parts: &[Vec<u8>],
    policy: &Policy,
    period_start: Millis,
    period: Millis,
) -> HashMap<u64, CpuSpent> {
    let mut accounts = HashMap::new();
    for entry in entries(parts) {
        let Ok((user, login, source, tags, group)) = serde_json::from_slice::<Key>(entry.key) else {
            continue;
        };
        let (principal, labels) =
            (Principal { user: user.unwrap_or_default(), login }, Labels { source, tags });
        let sender = Sender {
            principal: &principal,
            labels: &labels,
            group: &group.unwrap_or_default(),
            fingerprint: None,
        };
        let millis = entry.figures().nth(Figure::CpuMillis as usize).unwrap_or(0);
        for claim in policy.claims(&sender) {
            if claim.of.quota.cpu.as_ref().is_some_and(|cpu| cpu.period == period) {
                let spent = accounts.entry(claim.account).or_insert(CpuSpent {
                    quota: claim.of,
                    period_start,
                    millis: 0,
                });
                spent.millis = spent.millis.saturating_add(millis);
            }
        }
    }
    accounts
}

//! Picks one of a group's eligible backends. Every balancer honours weights.

use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fastrand::Rng;

use super::Wanted;
use crate::config::Balancer;
use crate::fleet::{Group, Member};

/// A larger group is sampled, so that the cost of a choice does not grow with it.
const WHOLE_GROUP: usize = 16;
const SAMPLE: usize = 8;
const MAX_FIRST_CHOICES: usize = 20_000;

/// A few backends to try before the whole group.
pub fn shortlist<'s>(group: &'s Group, wanted: &Wanted, rng: &mut Rng) -> Option<Vec<&'s Arc<Member>>> {
    let total = *group.slot_ends.last().filter(|total| **total > 0)?;
    let holder = |slot| &group.members[group.slot_ends.partition_point(|end| *end <= slot)];
    match group.settings.balancer {
        _ if group.members.len() <= WHOLE_GROUP || wanted.by_hash => None,
        Balancer::UserHash => Some(vec![first_choice(group, wanted.user)?]),
        Balancer::RoundRobin => Some(vec![holder(next_slot(group, total, wanted.dry_run))]),
        Balancer::Random => Some(vec![holder(rng.u64(..total))]),
        Balancer::LeastLoaded => {
            let mut drawn: Vec<_> = (0..SAMPLE).map(|_| holder(rng.u64(..total))).collect();
            // Among idle ones, `pick` would go by weight a second time.
            if drawn.iter().all(|member| member.backend.load() == 0) {
                drawn.truncate(1);
            }
            Some(drawn)
        }
    }
}

/// The backend that `user_hash` gives this user while all that may take queries are eligible.
fn first_choice<'s>(group: &'s Group, user: &str) -> Option<&'s Arc<Member>> {
    let key = crate::digest::short_digest(user.as_bytes());
    if let Some(place) = group.first_choices.lock().get(&key) {
        return group.members.get(*place);
    }
    let candidates = Vec::from_iter(group.members.iter().filter(|member| member.weight > 0 && member.active));
    let chosen = by_user(&candidates, user)?;
    let place = group.members.iter().position(|member| Arc::ptr_eq(member, chosen))?;
    let mut known = group.first_choices.lock();
    if known.len() >= MAX_FIRST_CHOICES {
        known.clear();
    }
    known.insert(key, place);
    Some(chosen)
}

/// Weighted rendezvous hashing: a user moves only if their own backend leaves, or to a new one.
fn by_user<'s>(eligible: &[&'s Arc<Member>], user: &str) -> Option<&'s Arc<Member>> {
    lowest(eligible, |member| -affinity(user, member.name()).ln())
}

/// `eligible` holds no backend of weight 0. A `dry_run` takes nobody's turn.
pub fn pick<'s>(
    group: &Group,
    eligible: &[&'s Arc<Member>],
    &Wanted { user, dry_run, by_hash, .. }: &Wanted,
    rng: &mut Rng,
) -> Option<&'s Arc<Member>> {
    let total: u64 = eligible.iter().map(|member| u64::from(member.weight)).sum();
    if eligible.len() < 2 {
        return eligible.first().copied();
    }
    match if by_hash { Balancer::UserHash } else { group.settings.balancer } {
        Balancer::LeastLoaded if eligible.iter().any(|member| member.backend.load() > 0) => {
            // The fraction breaks ties, and keeps an idle canary from drawing every query.
            lowest(eligible, |member| f64::from(member.backend.load()) + rng.f64())
        }
        Balancer::LeastLoaded | Balancer::Random => holder_of(eligible, rng.u64(..total)),
        Balancer::RoundRobin => holder_of(eligible, next_slot(group, total, dry_run)),
        Balancer::UserHash => by_user(eligible, user),
    }
}

/// Those that `pick` chooses among by chance. `None` if the balancer leaves nothing to chance.
pub fn could_pick<'s>(group: &Group, mut eligible: Vec<&'s Arc<Member>>) -> Option<Vec<&'s Arc<Member>>> {
    match group.settings.balancer {
        Balancer::RoundRobin | Balancer::UserHash => return None,
        Balancer::LeastLoaded if group.members.len() <= WHOLE_GROUP => {
            let cost = |member: &Member, fraction| {
                (f64::from(member.backend.load()) + fraction) / f64::from(member.weight)
            };
            let best_at_worst = eligible.iter().map(|member| cost(member, 1.0)).fold(f64::MAX, f64::min);
            eligible.retain(|member| cost(member, 0.0) < best_at_worst);
        }
        Balancer::LeastLoaded | Balancer::Random => {}
    }
    Some(eligible)
}

fn lowest<'s>(eligible: &[&'s Arc<Member>], mut cost: impl FnMut(&Member) -> f64) -> Option<&'s Arc<Member>> {
    let scored = eligible.iter().map(|member| (cost(member) / f64::from(member.weight), *member));
    scored.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, member)| member)
}

/// Each backend holds as many consecutive slots as its weight.
fn holder_of<'s>(eligible: &[&'s Arc<Member>], slot: u64) -> Option<&'s Arc<Member>> {
    let mut end = 0;
    eligible.iter().copied().find(|member| {
        end += u64::from(member.weight);
        slot < end
    })
}

fn next_slot(group: &Group, total: u64, dry_run: bool) -> u64 {
    group.turn.fetch_add(u64::from(!dry_run), Ordering::Relaxed) % total * stride(total) % total
}

/// A step that visits every slot once in a cycle. Near the golden ratio, it spreads a heavy
/// backend's turns instead of bunching them.
fn stride(total: u64) -> u64 {
    let coprime = |step: &u64| {
        let (mut a, mut b) = (*step, total);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a == 1
    };
    ((total as f64 * 0.618) as u64..total).find(coprime).unwrap_or(1)
}

/// A number in (0, 1) that is the same on every instance.
fn affinity(user: &str, backend: &str) -> f64 {
    let mut hasher = siphasher::sip::SipHasher13::new();
    for part in [user.as_bytes(), b"\0", backend.as_bytes()] {
        hasher.write(part);
    }
    ((hasher.finish() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

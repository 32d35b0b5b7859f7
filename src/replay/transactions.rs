//! Finds the writes whose transaction was not committed. Replayed by itself, each would commit.

use std::collections::{BTreeMap, BTreeSet};

use crate::clock::Millis;

/// What a recording says of a statement's transaction.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Membership {
    /// Only the user's other statements can tell.
    #[default]
    Unknown,
    Outside,
    /// In one of the user's transactions.
    Inside,
    Of(String),
}

#[derive(Clone, Copy)]
pub enum Step {
    Begin,
    Commit,
    /// Or a commit that failed.
    Rollback,
    /// With its place in the workload.
    Write(u64),
}

/// The steps of each transaction whose id is known, and of each user for the rest.
#[derive(Default)]
pub struct Transactions(BTreeMap<(bool, String), Vec<Noted>>);

/// With whether it is known to be inside a transaction.
type Noted = (Millis, Step, bool);

impl Transactions {
    pub fn note(&mut self, user: &str, membership: Membership, at: Millis, step: Step) {
        let is_inside = membership != Membership::Unknown;
        let owner = match (membership, step) {
            (Membership::Of(id), _) => (true, id),
            (Membership::Outside, Step::Write(_)) => return,
            _ => (false, user.to_owned()),
        };
        self.0.entry(owner).or_default().push((at, step, is_inside));
    }

    /// Where one user's transactions overlap, their writes count as committed only if all of them were.
    pub fn uncommitted(self) -> BTreeSet<u64> {
        let mut uncommitted = BTreeSet::new();
        for mut steps in self.0.into_values() {
            steps.sort_by_key(|(at, ..)| *at);
            // The recording may have begun in the middle of a transaction.
            let first_bound = steps.iter().find(|(_, step, _)| !matches!(step, Step::Write(_)));
            let mut open = usize::from(matches!(first_bound, Some((_, Step::Commit | Step::Rollback, _))));
            let (mut held, mut is_spoiled) = (Vec::new(), false);
            for (_, step, is_inside) in steps {
                match step {
                    Step::Begin => open += 1,
                    Step::Write(place) => held.extend((open > 0 || is_inside).then_some(place)),
                    Step::Commit | Step::Rollback => {
                        open = open.saturating_sub(1);
                        is_spoiled = is_spoiled || matches!(step, Step::Rollback);
                        if open == 0 {
                            uncommitted.extend(held.drain(..).filter(|_| is_spoiled));
                            is_spoiled = false;
                        }
                    }
                }
            }
            uncommitted.extend(held);
        }
        uncommitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_kept_only_outside_a_transaction_or_in_one_that_committed() {
        for (steps, expected) in
            [("wBwCwBwRw", vec![6]), ("wRwBw", vec![0, 4]), ("wCw", vec![]), ("BwBwCRw", vec![1, 3])]
        {
            let mut transactions = Transactions::default();
            for (at, letter) in (0..).zip(steps.chars()) {
                let step = match letter {
                    'B' => Step::Begin,
                    'C' => Step::Commit,
                    'R' => Step::Rollback,
                    _ => Step::Write(at),
                };
                transactions.note("ann", Membership::Unknown, at as Millis, step);
            }
            transactions.note("bob", Membership::Unknown, 1, Step::Write(99));
            assert_eq!(Vec::from_iter(transactions.uncommitted()), expected, "{steps}");
        }
    }
}

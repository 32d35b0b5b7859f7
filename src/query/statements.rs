//! The statements that this instance may have to send later, within `limits.kept_statements`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::clock::{self, Millis};
use crate::engine::Statement;
use crate::link::Token;

/// A statement is kept just before its query is in the table.
const GRACE: Millis = 2000;

/// How many quarters of the budget may be in use for a statement to be kept. The last is left to those who need
/// it most.
#[derive(Clone, Copy)]
pub enum Claim {
    Running = 2,
    Unverified = 3,
    Waiting = 4,
}

/// Each is known by the proof of its query's token.
pub struct Statements {
    budget: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    kept: HashMap<u64, Kept>,
    /// Those that are still to be stored in the database.
    unstored: BTreeSet<u64>,
    bytes: usize,
}

#[derive(Clone)]
pub struct Kept {
    pub statement: Arc<Statement>,
    pub token: Token,
    since: Millis,
}

impl Statements {
    pub(super) fn new(budget: usize) -> Self {
        Self { budget, state: Mutex::default() }
    }

    /// False if there is no room.
    pub fn keep(&self, token: Token, proof: u64, statement: &Statement, claim: Claim) -> bool {
        // A clone of a header would keep the whole request's buffer alive.
        let headers = statement.headers.iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?)));
        let statement = Arc::new(Statement {
            method: statement.method.clone(),
            target: statement.target.clone(),
            headers: headers.collect(),
            sql: statement.sql.clone(),
            set_by_router: statement.set_by_router.clone(),
        });
        let size = statement.size();
        let mut state = self.state.lock();
        let fits = state.bytes + size <= self.budget / 4 * claim as usize;
        if fits && !state.kept.contains_key(&proof) {
            state.bytes += size;
            state.kept.insert(proof, Kept { statement, token, since: clock::now() });
            state.unstored.insert(proof);
        }
        fits
    }

    pub(super) fn get(&self, proof: u64) -> Option<Arc<Statement>> {
        self.state.lock().kept.get(&proof).map(|kept| kept.statement.clone())
    }

    pub fn kept_since(&self, since: Millis) -> Vec<Kept> {
        self.state.lock().kept.values().filter(|kept| kept.since >= since).cloned().collect()
    }

    pub(super) fn discard(&self, proof: u64) {
        let mut state = self.state.lock();
        state.unstored.remove(&proof);
        if let Some(kept) = state.kept.remove(&proof) {
            state.bytes -= kept.statement.size();
        }
    }

    pub(super) fn keep_only(&self, needed: &HashSet<u64>, now: Millis) {
        let is_spent = |(proof, kept): &(&u64, &Kept)| !needed.contains(proof) && now - kept.since > GRACE;
        let spent: Vec<u64> =
            self.state.lock().kept.iter().filter(is_spent).map(|(proof, _)| *proof).collect();
        for proof in spent {
            self.discard(proof);
        }
    }

    pub(super) fn is_unstored(&self, proof: u64) -> bool {
        self.state.lock().unstored.contains(&proof)
    }

    /// Up to about `bytes` of those that are still to be stored, with their proofs.
    pub fn unstored(&self, bytes: usize) -> Vec<(u64, Kept)> {
        let state = self.state.lock();
        let (mut unstored, mut size) = (Vec::new(), 0);
        for (proof, kept) in state.unstored.iter().filter_map(|proof| state.kept.get_key_value(proof)) {
            if size >= bytes {
                break;
            }
            size += kept.statement.size();
            unstored.push((*proof, kept.clone()));
        }
        unstored
    }

    /// It has been stored, or is too large to store.
    pub fn stop_storing(&self, proof: u64) {
        self.state.lock().unstored.remove(&proof);
    }
}

//! Memory for requests that are arriving, shared so that no client can hold up another.
//!
//! A request is charged as it arrives, and never for a length that it only declares. When memory is short, the smallest
//! request goes first, and one whose client has stalled gives its memory up.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Refusal;

/// Up to this size a request costs less than its connection does, so it is not charged.
pub const FREE: usize = 16 * 1024;
const WAIT_FOR_MEMORY: Duration = Duration::from_secs(20);
/// While memory is short, a client may fall this far behind `LEAST_BYTES_A_SECOND`.
const MAX_CREDIT: Duration = Duration::from_secs(1);
const LEAST_BYTES_A_SECOND: f64 = 256.0 * 1024.0;
/// While memory is short, a request with large headers may take this long to be served.
const SERVING_TIME: Duration = Duration::from_secs(5);
/// The engines take statements up to about this size. While only larger requests wait, a client that has fallen
/// behind gets `PATIENCE` to go on, since it may only have paused.
const ORDINARY: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(8);
const CHECK_PERIOD: Duration = Duration::from_millis(100);

/// The expected size, and then the newest first: an old request that is still unfinished has probably stalled.
type Rank = (usize, Reverse<u64>);

pub struct Budget {
    /// The setting or limit that a refusal names.
    name: &'static str,
    state: Mutex<State>,
}

struct State {
    free: usize,
    /// One request at a time may grow beyond `free`. Otherwise requests that each hold a part could wait on
    /// one another for ever.
    is_overdrawn: bool,
    waiting: BTreeMap<Rank, Arc<Notify>>,
    shares_made: u64,
    /// When a request that cannot wait last found no room.
    refused_at: Option<Instant>,
}

/// One request's memory, which goes back when this is dropped.
pub struct Share {
    budget: Arc<Budget>,
    rank: Rank,
    granted: usize,
    /// The part of `granted` that came from `free`.
    charged: usize,
    has_overdraft: bool,
    credit: Duration,
}

impl Budget {
    /// No request may be larger than `largest`.
    pub fn new(name: &'static str, total: usize, largest: usize) -> Arc<Self> {
        let state = State {
            free: total.saturating_sub(largest),
            is_overdrawn: false,
            waiting: BTreeMap::new(),
            shares_made: 0,
            refused_at: None,
        };
        Arc::new(Self { name, state: Mutex::new(state) })
    }

    /// For a request that will not grow beyond `expected`.
    pub fn share(self: &Arc<Self>, expected: usize) -> Share {
        let mut state = self.state.lock();
        state.shares_made += 1;
        Share {
            budget: self.clone(),
            rank: (expected, Reverse(state.shares_made)),
            granted: 0,
            charged: 0,
            has_overdraft: false,
            credit: MAX_CREDIT,
        }
    }

    async fn until_short(&self, not_before: Duration) {
        sleep(not_before).await;
        let behind_since = Instant::now();
        while !self.state.lock().is_short(behind_since.elapsed()) {
            sleep(CHECK_PERIOD).await;
        }
    }
}

impl State {
    /// Whether a request that has been behind for this long must give up its memory.
    fn is_short(&self, behind_for: Duration) -> bool {
        let smallest_waiting = self.waiting.keys().next().map(|(expected, _)| *expected);
        smallest_waiting.is_some_and(|size| size <= ORDINARY || behind_for >= PATIENCE)
            || self.refused_at.is_some_and(|at| at.elapsed() < MAX_CREDIT)
    }

    fn wake_first(&self) {
        if let Some(first) = self.waiting.values().next() {
            first.notify_one();
        }
    }
}

impl Share {
    /// Waits until the request may hold `size` bytes, and returns how many it may hold now.
    pub async fn make_room(&mut self, size: usize) -> Result<usize, Refusal> {
        if size > self.granted {
            let wanted = (self.granted * 2).min(self.rank.0).max(size);
            let (turn, refusal) = (Arc::new(Notify::new()), self.refusal());
            let waiting = async {
                while !self.take(wanted, Some(&turn)) {
                    turn.notified().await;
                }
            };
            timeout(WAIT_FOR_MEMORY, waiting).await.map_err(|_| refusal)?;
        }
        Ok(self.granted)
    }

    /// For bytes that have arrived already, and so would take up memory while they waited.
    pub fn take_at_once(mut self, size: usize) -> Result<Self, Refusal> {
        if self.take(size, None) { Ok(self) } else { Err(self.refusal()) }
    }

    /// If there is no room, the request joins the queue, and `turn` rings when it should try again.
    fn take(&mut self, wanted: usize, turn: Option<&Arc<Notify>>) -> bool {
        let mut state = self.budget.state.lock();
        if !self.has_overdraft {
            let is_first = state.waiting.keys().next().is_none_or(|first| *first >= self.rank);
            let more = wanted - self.charged;
            if is_first && more <= state.free {
                state.free -= more;
                self.charged = wanted;
            } else if is_first && !state.is_overdrawn {
                state.is_overdrawn = true;
                self.has_overdraft = true;
            } else {
                match turn {
                    Some(turn) => _ = state.waiting.insert(self.rank, turn.clone()),
                    None => state.refused_at = Some(Instant::now()),
                }
                return false;
            }
        }
        self.granted = wanted;
        if state.waiting.remove(&self.rank).is_some() {
            state.wake_first();
        }
        true
    }

    /// Waits for the client to send more, unless it falls behind while others wait for memory.
    pub async fn receive<T>(&mut self, reading: impl Future<Output = T>) -> Result<T, Refusal> {
        let began = Instant::now();
        let received = self.unless_short(self.credit, reading).await;
        self.credit = self.credit.saturating_sub(began.elapsed());
        received
    }

    pub fn note_received(&mut self, bytes: usize) {
        let earned = Duration::from_secs_f64(bytes as f64 / LEAST_BYTES_A_SECOND);
        self.credit = (self.credit + earned).min(MAX_CREDIT);
    }

    /// Serves a request whose headers hold this memory, unless that takes long while others wait for it.
    pub async fn serve<T>(&self, serving: impl Future<Output = T>) -> Result<T, Refusal> {
        self.unless_short(SERVING_TIME, serving).await
    }

    async fn unless_short<T>(&self, grace: Duration, work: impl Future<Output = T>) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.budget.until_short(grace) => Err(self.refusal()),
        }
    }

    fn refusal(&self) -> Refusal {
        Refusal::NoMemory(self.budget.name)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.free += self.charged;
        state.is_overdrawn &= !self.has_overdraft;
        state.waiting.remove(&self.rank);
        state.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures::future::join_all;

    use super::*;

    const PIECE: usize = 64 << 10;
    const LARGEST: usize = 64 * PIECE;

    /// Declares one size, and stalls if it has sent less than that.
    async fn upload(budget: &Arc<Budget>, declared: usize, sent: usize) -> Result<Share, Refusal> {
        let mut share = budget.share(declared);
        for size in (PIECE..=sent).step_by(PIECE) {
            share.receive(sleep(Duration::from_millis(1))).await?;
            share.note_received(PIECE);
            share.make_room(size).await?;
        }
        if sent < declared {
            share.receive(std::future::pending::<()>()).await?;
        }
        Ok(share)
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_takes_turns_within_the_budget_and_none_is_refused() {
        let (budget, held) = (Budget::new("b", 4 * LARGEST, LARGEST), AtomicUsize::new(0));
        join_all((0..100).map(async |_| {
            let _share = upload(&budget, LARGEST, LARGEST).await.unwrap();
            assert!(held.fetch_add(1, Ordering::Relaxed) < 4);
            sleep(Duration::from_millis(50)).await;
            held.fetch_sub(1, Ordering::Relaxed);
        }))
        .await;
        let state = budget.state.lock();
        assert_eq!((state.free, state.is_overdrawn, state.waiting.len()), (3 * LARGEST, false, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn clients_that_stall_do_not_hold_up_another() {
        for (stallers, sent, size, longest_wait) in [
            (16, PIECE, LARGEST, 100),
            (500, LARGEST - PIECE, ORDINARY, 1300),
            (500, LARGEST - PIECE, LARGEST, 9300),
        ] {
            let budget = Budget::new("b", 4 * LARGEST, LARGEST);
            for _ in 0..stallers {
                let budget = budget.clone();
                tokio::spawn(async move { upload(&budget, LARGEST, sent).await.map(drop) });
            }
            sleep(Duration::from_millis(500)).await;
            let began = Instant::now();
            upload(&budget, size, size).await.unwrap();
            assert!(began.elapsed().as_millis() < longest_wait, "{:?}", began.elapsed());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_pauses_is_not_refused_for_another_huge_request() {
        let budget = Budget::new("b", LARGEST, LARGEST);
        let mut share = budget.share(LARGEST).take_at_once(LARGEST).unwrap();
        let pausing = async move { share.receive(sleep(Duration::from_secs(5))).await };
        let (paused, waited) = tokio::join!(pausing, upload(&budget, LARGEST, LARGEST));
        assert!(paused.is_ok() && waited.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_keeps_its_memory_while_nobody_needs_it() {
        let budget = Budget::new("b", LARGEST, LARGEST);
        let mut share = budget.share(LARGEST).take_at_once(PIECE).unwrap();
        assert_eq!(share.receive(sleep(Duration::from_secs(50))).await, Ok(()));
        assert!(budget.share(LARGEST).take_at_once(PIECE).is_err());
        assert_eq!(share.receive(sleep(Duration::from_secs(1))).await, Err(Refusal::NoMemory("b")));
    }
}

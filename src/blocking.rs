//! Work on a large request, done off the threads that serve queries.

use tokio::sync::Semaphore;

/// So few run at once that they leave time for polls, and that what they unpack stays small. Requests that
/// an engine could accept have their own turns, so they never queue behind much larger ones.
static ORDINARY: Semaphore = Semaphore::const_new(4);
static HUGE: Semaphore = Semaphore::const_new(2);
/// Work on a request up to this size is quicker done in place.
pub const SMALL: usize = 64 << 10;
const LARGEST_ORDINARY: usize = 1 << 20;

/// `size` is that of the request. `None` if the work panicked.
pub async fn run<T: Send + 'static>(size: usize, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let turn = if size <= LARGEST_ORDINARY { &ORDINARY } else { &HUGE }.acquire().await.ok()?;
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    done.await.ok()
}

//! Work on a large request or page, done off the threads that serve queries.

use std::sync::LazyLock;

use tokio::sync::Semaphore;

/// So few run at once that they leave time for polls, and that what they unpack stays small. Requests that
/// an engine could accept have their own turns, so they never queue behind much larger ones.
static ORDINARY: Semaphore = Semaphore::const_new(4);
static HUGE: Semaphore = Semaphore::const_new(2);
static PAGES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
/// Work on a request up to this size is quicker done in place.
pub const SMALL: usize = 64 << 10;
const LARGEST_ORDINARY: usize = 1 << 20;

/// `size` is that of the request. `None` if the work panicked.
pub async fn run<T: Send + 'static>(size: usize, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    in_turn(if size <= LARGEST_ORDINARY { &ORDINARY } else { &HUGE }, work).await
}

/// For work on a page of this size that needs only the CPU. It is done in place if the page is small.
pub async fn on_page<T: Send + 'static>(size: usize, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    if size <= SMALL { Some(work()) } else { in_turn(&PAGES, work).await }
}

pub async fn in_turn<T: Send + 'static>(
    turns: &'static Semaphore,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let turn = turns.acquire().await.ok()?;
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    done.await.ok()
}

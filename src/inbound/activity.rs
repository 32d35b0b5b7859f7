//! What this process is serving. It stops, or leaves the rest to its successor, once that is nothing.

use std::sync::atomic::{AtomicUsize, Ordering};

pub static ACTIVITY: Activity = Activity { requests: AtomicUsize::new(0), connections: AtomicUsize::new(0) };

pub struct Activity {
    requests: AtomicUsize,
    connections: AtomicUsize,
}

/// A request or a connection counts until this is dropped.
pub struct Counted(&'static AtomicUsize);

impl Activity {
    pub fn begin_request(&'static self) -> Counted {
        Counted::new(&self.requests)
    }

    pub fn open_connection(&'static self) -> Counted {
        Counted::new(&self.connections)
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Acquire)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Acquire)
    }
}

impl Counted {
    fn new(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

//! Work that takes longer than the lease lasts, and so goes on beside the decisions.

use std::collections::HashMap;
use std::sync::Arc;

use futures::channel::mpsc;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use crate::clock::Millis;
use crate::link::BackendId;

const QUEUE: usize = 1000;

/// A backend, the kind of work, and when the phase that needs it began.
pub type Key = (BackendId, &'static str, Millis);

struct Job {
    result: Option<Result<(), String>>,
    is_asked_for: bool,
}

pub struct Jobs<'a> {
    known: Arc<Mutex<HashMap<Key, Job>>>,
    queue: Mutex<mpsc::Sender<BoxFuture<'a, ()>>>,
}

impl<'a> Jobs<'a> {
    /// The future does the work.
    pub fn new() -> (Self, impl Future<Output = ()> + Send + 'a) {
        let (queue, queued) = mpsc::channel::<BoxFuture<'a, ()>>(QUEUE);
        (
            Self { known: Arc::default(), queue: Mutex::new(queue) },
            queued.for_each_concurrent(QUEUE, std::convert::identity).boxed(),
        )
    }

    /// Begins the work, unless it has begun under this key. `None` until it has ended.
    pub fn result(
        &self,
        key: Key,
        work: impl Future<Output = Result<(), String>> + Send + 'a,
    ) -> Option<Result<(), String>> {
        if let Some(job) = self.known.lock().get_mut(&key) {
            job.is_asked_for = true;
            return job.result.clone();
        }
        let known = self.known.clone();
        let work = work.map(move |result| {
            known.lock().entry(key).and_modify(|job| job.result = Some(result));
        });
        self.queue.lock().try_send(work.boxed()).ok()?;
        self.known.lock().insert(key, Job { result: None, is_asked_for: true });
        None
    }

    pub fn forget(&self, key: Key) {
        self.known.lock().remove(&key);
    }

    /// Drops the results that nobody has asked for since the last call.
    pub fn forget_unasked(&self) {
        self.known.lock().retain(|_, job| std::mem::take(&mut job.is_asked_for) || job.result.is_none());
    }
}

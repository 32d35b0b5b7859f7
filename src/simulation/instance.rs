//! A process of Segue: the production driver and replicator, on a clock of its own.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinHandle};

use super::database::Database;
use super::relay::ReadyPage;
use super::world::{World, pause};
use crate::clock::{self, Millis, SKEW};
use crate::config::tests::config;
use crate::fleet::{Fleet, Override, Stored};
use crate::identity::Caller;
use crate::query::{Driver, Queries};
use crate::replication::Replicator;
use crate::results::ReadAhead;
use crate::routing::Planner;

/// The docs let the clocks of two instances differ by up to a second.
const MAX_SKEW: Millis = 490;

pub struct Instance {
    pub driver: Driver,
    pub replicator: Arc<Replicator>,
    pub caller: Arc<Caller>,
    pub world: Arc<World>,
    pub read_ahead: ReadAhead<Arc<ReadyPage>>,
    pub number: usize,
    skew: Millis,
    /// While it is suspended, this holds the tasks that are to go on afterwards.
    suspended: Mutex<Option<Vec<Waker>>>,
    tasks: Mutex<Vec<AbortHandle>>,
}

impl Instance {
    pub async fn boot(world: &Arc<World>, number: usize) -> Arc<Self> {
        let config = Arc::new(config(&world.file));
        let fleet = Arc::new(Fleet::new(&config));
        let queries = Arc::new(Queries::new(&config, fleet.clone(), world.clone()));
        let database = Arc::new(Database { world: world.clone(), instance: number });
        let replicator = Arc::new(Replicator::new(queries.clone(), database, format!("host{number}"), None));
        let instance = Arc::new(Self {
            driver: Driver::new(
                queries,
                Planner::new(fleet, &config).unwrap(),
                replicator.clone(),
                world.clone(),
            ),
            replicator,
            caller: Arc::new(
                Caller::direct("http://segue".to_owned(), [10, 0, 0, 1].into(), &config).unwrap(),
            ),
            world: world.clone(),
            read_ahead: ReadAhead::default(),
            number,
            skew: fastrand::i64(-MAX_SKEW..=MAX_SKEW),
            suspended: Mutex::default(),
            tasks: Mutex::default(),
        });
        let catch_up = instance.spawn(|instance| async move {
            instance.read_fleet(true);
            instance.replicator.round().await
        });
        let _ = catch_up.await.unwrap();
        instance.spawn(|instance| async move { instance.driver.run().await });
        instance.spawn(|instance| async move { instance.replicator.run().await });
        instance.spawn(|instance| async move { crate::steward::run(&instance.driver, &*instance).await });
        instance.spawn(|instance| async move {
            loop {
                pause(500..1000).await;
                instance.read_fleet(false);
            }
        });
        instance
    }

    /// Runs work in this process: on its clock, not while it is suspended, and only until it is killed.
    pub fn spawn<F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (instance, work) = (self.clone(), work(self.clone()));
        let task = tokio::spawn(async move {
            let mut work = pin!(work);
            std::future::poll_fn(|context| {
                if let Some(wakers) = &mut *instance.suspended.lock() {
                    wakers.push(context.waker().clone());
                    return Poll::Pending;
                }
                SKEW.set(instance.skew);
                let polled = work.as_mut().poll(context);
                SKEW.set(0);
                polled
            })
            .await
        });
        let mut tasks = self.tasks.lock();
        tasks.retain(|task| !task.is_finished());
        tasks.push(task.abort_handle());
        task
    }

    /// The same, and waits for the result. `None` if the process is killed first.
    pub async fn run<F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        match self.spawn(work).await {
            Ok(result) => Some(result),
            Err(error) if error.is_cancelled() => None,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }

    pub fn set_suspended(&self, is_suspended: bool) {
        let wakers = std::mem::replace(&mut *self.suspended.lock(), is_suspended.then(Vec::new));
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    pub fn kill(&self) {
        self.tasks.lock().drain(..).for_each(|task| task.abort());
    }

    /// Does the work of probes, and of reading the database or else the fleet's copy on disk.
    pub fn read_fleet(&self, is_starting: bool) {
        let (state, fleet) = (self.world.state.lock(), &self.driver.fleet);
        state.coordinators.iter().for_each(|(name, coordinator)| fleet.observe(name, !coordinator.is_down));
        let is_in_touch = !state.is_cut_off[self.number];
        if is_starting || is_in_touch {
            let inactive = |name: &String| Override { name: name.clone(), active: Some(false), weight: None };
            fleet.set_stored(Stored {
                overrides: state.inactive.iter().map(inactive).collect(),
                settings: state.settings.clone(),
                ..Stored::default()
            });
        }
        if is_in_touch {
            fleet.read_at.store(clock::now(), Ordering::Release);
        }
    }
}

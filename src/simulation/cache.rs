//! Readers and writers of one table, under faults. Every result is checked against the cache's contract.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;

use super::client::Page;
use super::world::{World, pause, wait};
use crate::clock::{self, Millis};

const MAX_AGE: Millis = 20_000;
const CACHE: &str = "cache: {max_age: 20s, catalogs: [c]}";

struct Scene {
    world: Arc<World>,
    /// For each write whose client saw it end: when, and through which instance all its requests went.
    ended: Mutex<Vec<(Millis, Option<usize>)>>,
    tally: Mutex<BTreeMap<&'static str, u32>>,
}

/// A client that keeps to one instance, unless `instance` is `None` or that one does not answer.
struct Client<'s> {
    scene: &'s Scene,
    user: &'static str,
    instance: Option<usize>,
}

impl Client<'_> {
    async fn request(&mut self, sql: &str, url: Option<&str>) -> Page {
        loop {
            let instance = self.scene.world.instance(self.instance.unwrap_or_else(|| fastrand::usize(..2)));
            let request = async {
                match url {
                    Some(url) => instance.get(url).await,
                    None => instance.post(self.user, sql).await,
                }
            };
            match tokio::time::timeout(Duration::from_secs(8), request).await {
                Ok(Some(page)) if url.is_none() || fastrand::u32(..40) > 0 => return page,
                Ok(Some(_)) => {}
                _ => self.instance = None,
            }
        }
    }

    async fn write(&mut self, number: u32) {
        let table = if fastrand::bool() { "t" } else { "other" };
        let mut page = self.request(&format!("INSERT INTO c.s.{table} VALUES {number}"), None).await;
        while let Some(url) = page.next {
            page = self.request("", Some(&url)).await;
        }
        if page.error.is_none() && table == "t" {
            self.scene.ended.lock().push((clock::now(), self.instance));
        }
    }

    async fn read(&mut self) {
        let (sql, began) = (format!("SELECT {} FROM c.s.v", fastrand::u8(..2)), clock::now());
        let (mut page, mut rows, mut asked) = (self.request(&sql, None).await, Vec::new(), began);
        let (leaves, first) = (fastrand::u8(..8), page.id);
        while let Some(url) = page.next {
            if leaves < 2 && fastrand::u8(..3) == 0 {
                if leaves == 0 {
                    let instance = self.scene.world.instance(self.instance.unwrap_or(0));
                    let _ = tokio::time::timeout(Duration::from_secs(8), instance.delete(&url)).await;
                }
                return self.scene.count("left");
            }
            // A slow client must not fail because others have taken its run further.
            if leaves == 2 && fastrand::u8(..3) == 0 {
                pause(2000..6000).await;
            }
            asked = if rows.is_empty() { clock::now() } else { asked };
            page = self.request(&sql, Some(&url)).await;
            rows.extend(&page.rows);
        }
        let state = self.scene.world.state.lock();
        if let Some(error) = page.error {
            assert!(state.crashes + state.kills + state.gaps > 0, "{first} failed after {rows:?}: {error}");
            return self.scene.count("failed");
        }
        let [count, run]: [u32; 2] = rows[..].try_into().expect("it has each row once");
        let (run, user, statement) = &state.askers[run as usize];
        assert_eq!((&**user, statement), (self.user, &sql));
        let is_due = |(at, through): &&(Millis, Option<usize>)| {
            *at <= began - 2000 || (*at <= began && through.is_some() && *through == self.instance)
        };
        let due = self.scene.ended.lock().iter().filter(is_due).count();
        assert!(count as usize >= due, "{first} counted {count} of {due} rows");
        // The clocks differ by up to half a second, and a reply takes time.
        assert!(*run == page.id || asked - state.last_fetched[run] <= MAX_AGE + 1500, "{first} is too old");
        self.scene.count(if *run == page.id { "ran" } else { "cached" });
    }
}

impl Scene {
    fn count(&self, what: &'static str) {
        *self.tally.lock().entry(what).or_default() += 1;
    }

    async fn trouble(&self) {
        loop {
            pause(2000..25_000).await;
            let (world, number, lasts) = (&self.world, fastrand::usize(..2), pause(100..12_000));
            match fastrand::u8(..5) {
                0 => world.restart_instance(number).await,
                1 => world.cut_off(&[0, 1], lasts).await,
                2 => world.cut_off(&[number], lasts).await,
                3 => world.suspend(number, lasts).await,
                _ => {
                    world.state.lock().crashes += 1;
                    world.coordinator("a", |it| it.is_down = true);
                    lasts.await;
                    world.coordinator("a", |it| (it.is_down, it.runs) = Default::default());
                }
            }
        }
    }

    async fn play(&self, has_faults: bool) {
        let until = clock::now() + 180_000;
        let client = async |number: u32| {
            for turn in 0.. {
                let instance = [Some(0), Some(1), Some(0), Some(1), None][number as usize % 5];
                let mut client =
                    Client { scene: self, user: if number < 8 { "ann" } else { "bob" }, instance };
                if fastrand::u8(..40) == 0 {
                    client.write(number * 10_000 + turn).await;
                }
                client.read().await;
                pause(0..4000).await;
                if clock::now() > until {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            _ = join_all((0..10).map(client)) => {}
            () = self.trouble(), if has_faults => {}
            () = wait(1_000_000) => panic!("the clients never finished"),
        }
        self.world.state.lock().is_cut_off = [false; 2];
        (0..2).for_each(|number| self.world.instance(number).set_suspended(false));
        wait(400_000).await;
        for queries in (0..2).map(|number| self.world.instance(number).driver.queries.clone()) {
            assert_eq!(
                (
                    queries.cache.contents(),
                    queries.cache.writes.open().len(),
                    queries.results.memory().used()
                ),
                ((0, 0), 0, 0)
            );
        }
    }
}

#[test]
fn every_result_keeps_the_contract_under_any_fault() {
    let mut total = BTreeMap::new();
    for seed in 1..=std::env::var("SIMULATION_SEEDS").map_or(24, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            fastrand::seed(seed);
            let world = World::start_with(&["a", "b"], CACHE, "timeouts: {abandoned_query: 1m}").await;
            world.state.lock().slowest_page = 900;
            let scene = Scene { world, ended: Mutex::default(), tally: Mutex::default() };
            scene.play(seed % 3 > 0).await;
            let adopted = scene.world.state.lock().pages_adopted;
            for (what, count) in scene.tally.into_inner().into_iter().chain([("pages adopted", adopted)]) {
                *total.entry(what).or_insert(0) += count;
            }
        });
    }
    println!("simulated: {total:?}");
    assert!(total["cached"] > total["ran"] / 4 && total["pages adopted"] > 0 && total["left"] > 0);
}

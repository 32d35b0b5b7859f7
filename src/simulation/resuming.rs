//! Reads that lose their coordinator after they have delivered rows.

use std::sync::Arc;

use super::client::Page;
use super::scenes::{get, post};
use super::world::{World, wait};
use crate::link::Link;

/// Rule of every read: the client's rows are among the result's, each once, and its start if it is ordered.
pub fn is_part_of(rows: &[u32], result: &[u32], is_ordered: bool) -> bool {
    let count = |list: &[u32], row| list.iter().filter(|other| *other == row).count();
    if is_ordered {
        result.starts_with(rows)
    } else {
        rows.iter().all(|row| count(rows, row) <= count(result, row))
    }
}

struct Reader {
    world: Arc<World>,
    page: Page,
    rows: Vec<u32>,
}

impl Reader {
    /// It has some of its rows, from the first instance.
    async fn halfway(sql: &str, file: &str) -> Self {
        fastrand::seed(1);
        let world = World::start_with(&["a", "b"], "", file).await;
        let url = post(&world, "ann", sql).await;
        let page = get(&world, 0, &url).await;
        let mut reader = Self { world, page, rows: Vec::new() };
        reader.poll_until(0, |reader| reader.rows.len() >= 3).await;
        wait(500).await;
        reader
    }

    async fn poll_until(&mut self, instance: usize, is_done: impl Fn(&Self) -> bool) {
        while let Some(url) = self.page.next.as_ref().filter(|_| !is_done(self)) {
            self.page = get(&self.world, instance, url).await;
            self.rows.extend(&self.page.rows);
        }
    }

    fn lose_run(&self) {
        self.world.state.lock().coordinators.values_mut().for_each(|it| it.runs.clear());
    }

    fn is_catching_up(&self) -> bool {
        self.page
            .next
            .as_deref()
            .is_some_and(|next| Link::parse(next).state.resuming.is_some() && next.contains("/executing/"))
    }

    /// The sorted rows, or the error.
    async fn finish(mut self, instance: usize) -> Result<Vec<u32>, String> {
        self.poll_until(instance, |_| false).await;
        self.rows.sort_unstable();
        self.page.error.map_or(Ok(self.rows), Err)
    }
}

const ALL: [u32; 10] = [1, 1, 2, 3, 3, 3, 4, 5, 6, 7];

#[tokio::test(start_paused = true)]
async fn any_instance_resumes_the_same_order_and_only_the_first_resumes_another() {
    for (sql, instance, is_resumed) in [
        ("SELECT large", 1, true),
        ("SELECT large + shuffled", 0, true),
        ("SELECT large + shuffled", 1, false),
    ] {
        let reader = Reader::halfway(sql, "").await;
        reader.lose_run();
        match reader.finish(instance).await {
            Ok(rows) => assert!(is_resumed && rows == ALL, "{sql}: {rows:?}"),
            Err(error) => assert!(!is_resumed && error.contains("another instance served"), "{sql}: {error}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_outlives_a_second_failure_while_it_catches_up_and_not_a_third() {
    for (failures, expected) in [(2, Ok(ALL.to_vec())), (3, Err(true))] {
        let mut reader = Reader::halfway("SELECT large + shuffled", "").await;
        for _ in 0..failures {
            reader.lose_run();
            reader.poll_until(0, |reader| !reader.is_catching_up()).await;
            reader.poll_until(0, Reader::is_catching_up).await;
        }
        assert_eq!(reader.finish(0).await.map_err(|error| error.contains("the third crash")), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn no_row_of_a_changed_result_goes_out() {
    for sql in ["SELECT large + changing", "SELECT large + changing ORDER BY 1"] {
        let mut reader = Reader::halfway(sql, "").await;
        reader.lose_run();
        reader.world.state.lock().table_version = 1;
        reader.poll_until(0, Reader::is_catching_up).await;
        let before = reader.rows.clone();
        reader.poll_until(0, |_| false).await;
        assert_eq!(reader.rows, before);
        assert!(reader.page.error.unwrap().contains("its result has changed"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_was_lost_with_the_instance_that_read_ahead_of_it_is_made_up_for() {
    let mut reader = Reader::halfway("SELECT large", "").await;
    let lost = get(&reader.world, 0, reader.page.next.as_ref().unwrap()).await;
    wait(500).await;
    assert_eq!(get(&reader.world, 0, reader.page.next.as_ref().unwrap()).await.rows, lost.rows);
    reader.world.restart_instance(0).await;
    reader.poll_until(1, Reader::is_catching_up).await;
    assert!(reader.is_catching_up());
    assert_eq!(reader.finish(1).await, Ok(ALL.to_vec()));
}

#[tokio::test(start_paused = true)]
async fn with_no_memory_only_the_same_order_is_resumed() {
    for (sql, is_resumed) in [("SELECT large", true), ("SELECT large + shuffled", false)] {
        let reader = Reader::halfway(sql, "limits: {result_memory: 0}").await;
        reader.lose_run();
        assert_eq!(reader.finish(0).await.ok(), is_resumed.then(|| ALL.to_vec()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_can_be_cancelled_while_it_catches_up() {
    let mut reader = Reader::halfway("SELECT large", "").await;
    reader.lose_run();
    reader.poll_until(0, Reader::is_catching_up).await;
    let instance = reader.world.instance(0);
    assert_eq!(instance.delete(reader.page.next.as_ref().unwrap()).await, Some(true));
    wait(3000).await;
    assert_eq!(instance.driver.queries.results.memory().used(), 0);
    assert_eq!(reader.finish(0).await, Err("the query was cancelled".to_owned()));
}

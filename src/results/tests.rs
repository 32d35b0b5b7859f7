//! Matching, on results that are large enough for the disk. Whole stories are in the simulation.

use bytes::Bytes;
use proptest::prelude::*;

use super::spool::NotKept;
use super::*;
use crate::config::tests::config;
use crate::engine::page::each_row;
use crate::link::{Position, Resuming, Token};

/// A client, with the instance that serves all its polls.
struct Client {
    results: Results,
    token: Token,
    position: Position,
    rows: Vec<String>,
    runs: u64,
    late: Option<NewRun>,
    _folder: tempfile::TempDir,
}

impl Client {
    fn new(limits: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let results = Results::new(&config(&format!("limits: {{{limits}}}")).limits, folder.path());
        Self {
            results,
            token: Token::generate(),
            position: Position::default(),
            rows: Vec::new(),
            runs: 0,
            late: None,
            _folder: folder,
        }
    }

    async fn receive(&mut self, rows: &[u8]) {
        let encoding = [None, Some(Encoding::Gzip), Some(Encoding::Zstd)][self.rows.len() % 3];
        let body = encoding.map_or_else(|| rows.to_vec(), |encoding| encoding.pack(rows).unwrap());
        let (page, to) = (
            SentPage { body: body.into(), encoding, rows: 0..rows.len() },
            self.position.after(rows, &self.token),
        );
        if to != self.position {
            self.results.keep(&self.token, page, self.position, to).await;
        }
        self.position = to;
        self.rows.extend(each_row(rows).map(|row| String::from_utf8(row.to_vec()).unwrap()));
    }

    /// Follows a new run, and makes every poll twice. It stops early once it has `enough` rows.
    async fn resume(
        &mut self,
        result: &[String],
        page_size: usize,
        is_unordered: bool,
        enough: usize,
    ) -> Result<(), NotResumed> {
        self.runs += 1;
        let mut resuming = Some(Resuming::CatchingUp(Position::default()));
        let pages: Vec<_> = result.chunks(page_size).map(|rows| Bytes::from(rows.join(","))).collect();
        let mut number = 0;
        while number < pages.len().max(1) && self.rows.len() < enough {
            let mut passage =
                Passage { rows: pages.get(number).cloned().unwrap_or_default(), ..Passage::default() };
            if let Some(resuming) = resuming {
                let run = NewRun {
                    token: self.token,
                    id: crate::engine::QueryId::internal('q', self.runs),
                    step: self.runs as u32,
                    is_unordered,
                    delivered: self.position,
                    resuming,
                    rows: passage.rows,
                    is_last_page: number + 1 >= pages.len(),
                };
                let _ = self.results.catch_up(run.clone()).await;
                passage = self.results.catch_up(run.clone()).await?;
                // An earlier poll may be served late, even one of an earlier run.
                if let Some(late) = self.late.replace(run) {
                    let _ = self.results.catch_up(late).await;
                }
            }
            self.receive(&passage.rows).await;
            resuming = passage.resuming;
            number += usize::from(!passage.polls_again);
        }
        Ok(())
    }
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort_unstable();
    rows
}

/// 4 MB, in which each row is there twice.
fn large_result(seed: u64) -> Vec<String> {
    let mut rows: Vec<_> = (0..4000).map(|n| format!(r#"[{},"{}"]"#, n / 2, "],[".repeat(333))).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut rows);
    rows
}

async fn with_half_of_a_large_result(limits: &str) -> Client {
    let mut client = Client::new(limits);
    for page in large_result(1)[..2000].chunks(301) {
        client.receive(page.join(",").as_bytes()).await;
    }
    client
}

#[tokio::test]
async fn held_rows_are_released_in_batches_and_a_second_failure_among_them_loses_none() {
    let mut client = with_half_of_a_large_result("").await;
    client.resume(&large_result(2), 700, true, 2001).await.unwrap();
    assert!((2001..3500).contains(&client.rows.len()) && client.results.disk().used() > 1 << 20);
    client.resume(&large_result(3), 450, true, usize::MAX).await.unwrap();
    assert!(sorted(client.rows) == sorted(large_result(1)));
    client.results.end_matching(&client.token);
    client.results.discard(client.token.proof());
    assert_eq!(client.results.memory().used(), 0);
}

#[tokio::test]
async fn past_a_budget_only_the_same_order_is_resumed() {
    for (limits, why) in [
        ("result_disk: 0", NotKept::Disk),
        ("result_disk: 1MiB", NotKept::Disk),
        ("result_memory: 32KiB", NotKept::Memory),
    ] {
        let mut client = with_half_of_a_large_result(limits).await;
        assert_eq!(
            client.resume(&large_result(2), 700, true, usize::MAX).await,
            Err(NotResumed::NotKept(why)),
            "{limits}"
        );
        assert_eq!(client.rows.len(), 2000);
        client.resume(&large_result(1), 700, true, usize::MAX).await.unwrap();
        assert!(client.rows == large_result(1));
    }
}

#[test]
fn bytes_that_cannot_be_packed_come_back_whole() {
    let mut random = fastrand::Rng::with_seed(1);
    for size in [0, 1, 65_535, 65_536, 3_000_000] {
        let page: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(size).collect();
        for encoding in [Encoding::Gzip, Encoding::Zstd] {
            assert!(encoding.unpack(&encoding.pack(&page).unwrap()).unwrap() == page);
        }
    }
}

fn rows(size: std::ops::Range<usize>) -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec(
        prop::sample::select(vec!["[1]", "[11]", r#"["1],[1"]"#]).prop_map(String::from),
        size,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, ..crate::seeded_properties() })]

    #[test]
    fn a_client_gets_the_rest_just_if_the_new_result_has_its_rows(
        delivered in rows(1..5),
        result in rows(0..9),
        page_size in 1..4_usize,
        is_unordered: bool,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut client = Client::new("");
        let outcome = runtime.block_on(async {
            for page in delivered.chunks(2) {
                client.receive(page.join(",").as_bytes()).await;
            }
            client.resume(&result, page_size, is_unordered, usize::MAX).await
        });
        let searched = if is_unordered { &result[..] } else { &result[..delivered.len().min(result.len())] };
        let count = |rows: &[String], row| rows.iter().filter(|other| *other == row).count();
        let has_them = delivered.iter().all(|row| count(&delivered, row) <= count(searched, row));
        prop_assert_eq!(outcome.is_ok(), has_them);
        if has_them && !is_unordered {
            prop_assert_eq!(&client.rows[delivered.len()..], &result[delivered.len()..]);
        }
        prop_assert_eq!(sorted(client.rows), sorted(if has_them { result } else { delivered }));
    }
}

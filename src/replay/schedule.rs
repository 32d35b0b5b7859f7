//! Starts each query at its time, and shows progress.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::judge::{Judged, Trial};
use super::workload::Workload;

const PLAIN_LINE_PERIOD: Duration = Duration::from_secs(5);

pub struct Pace {
    pub speed: f64,
    /// In the recording's time.
    pub max_gap: Option<Duration>,
    pub max_concurrency: usize,
    pub sequential: bool,
}

pub struct Replayed {
    /// In the workload.
    pub number: usize,
    /// Like the next, in milliseconds.
    pub started: f64,
    pub late: f64,
    pub judged: Judged,
}

impl Pace {
    /// When each query is due, from the start.
    pub fn offsets(&self, workload: &Workload) -> impl Iterator<Item = Duration> {
        workload.times().scan((None, Duration::ZERO), |(previous, total), at| {
            let gap = Duration::from_millis(at.abs_diff(previous.replace(at).unwrap_or(at)));
            *total += if self.sequential { Duration::ZERO } else { gap.min(self.max_gap.unwrap_or(gap)) };
            Some(total.div_f64(self.speed))
        })
    }
}

struct Progress {
    started: ProgressBar,
    ended: ProgressBar,
    bad: usize,
}

impl Progress {
    /// The bars draw only on a terminal.
    fn new(total: usize) -> Result<Self> {
        let (bars, style) = (
            MultiProgress::new(),
            ProgressStyle::with_template("{prefix:>8} {wide_bar} {pos}/{len} {elapsed:>4} {msg:24}")?,
        );
        let [started, ended] = ["started", "ended"]
            .map(|name| bars.add(ProgressBar::new(total as u64).with_style(style.clone()).with_prefix(name)));
        Ok(Self { started, ended, bad: 0 })
    }

    fn end(&mut self, Judged { verdict, .. }: &Judged) {
        if verdict.is_problem() {
            self.bad += 1;
            self.ended.set_message(format!("{} failed or differ", self.bad));
        }
        self.ended.inc(1);
    }

    fn line(&self) {
        if !std::io::stderr().is_terminal() {
            let (started, ended, total) =
                (self.started.position(), self.ended.position(), self.ended.length().unwrap_or(0));
            eprintln!(
                "{:.0?}: {started} of {total} started, {ended} ended, {} failed or differ",
                self.ended.elapsed(),
                self.bad
            );
        }
    }
}

/// In the workload's order. After an interruption it returns once the queries in flight are cancelled.
pub async fn replay(
    workload: &Workload,
    pace: &Pace,
    trial: Arc<Trial>,
    interrupted: watch::Receiver<bool>,
) -> Result<Vec<Replayed>> {
    let (mut progress, mut running, mut results) =
        (Progress::new(workload.times().len())?, JoinSet::<Replayed>::new(), Vec::new());
    let (began, limit) = (Instant::now(), if pace.sequential { 1 } else { pace.max_concurrency });
    let (mut queue, mut signal) = (pace.offsets(workload).enumerate().peekable(), interrupted.clone());
    let mut lines = tokio::time::interval_at(began + PLAIN_LINE_PERIOD, PLAIN_LINE_PERIOD);
    while let next = queue.peek().copied().filter(|_| !*interrupted.borrow())
        && (next.is_some() || !running.is_empty())
    {
        let (number, due) = next.unwrap_or_default();
        tokio::select! {
            () = sleep_until(began + due), if next.is_some() && running.len() < limit => {
                let (query, trial, is_paced) = (workload.get(number)?, trial.clone(), !pace.sequential);
                running.spawn(async move {
                    let started = began.elapsed().as_secs_f64() * 1000.0;
                    let late = if is_paced { started - due.as_secs_f64() * 1000.0 } else { 0.0 };
                    Replayed { number, started, late, judged: trial.judge(&query).await }
                });
                progress.started.inc(1);
                queue.next();
            }
            Some(result) = running.join_next() => progress.end(&results.push_mut(result?).judged),
            _ = lines.tick() => progress.line(),
            _ = signal.changed() => {}
        }
    }
    results.sort_by_key(|result| result.number);
    Ok(results)
}

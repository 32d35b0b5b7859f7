//! Runs one shadow beside a run on its control, and compares the two. The live query cannot stand in for the
//! control, since it has another user and its client sets its pace.

use futures::future::{BoxFuture, Shared};
use http::HeaderMap;
use serde_json::value::RawValue;

use crate::clock::{self, Millis};
use crate::compare::{Answer, Comparer, Comparison, Control, Ruling, Tolerance, Verdict};
use crate::engine::translation;
use crate::fleet::{Fleet, Member};
use crate::query::{Compared, Outcome};
use crate::upstream::Role;
use crate::upstream::statement::{End, Page};

/// Rows wait on disk until they are compared. Those past this size are only counted.
const MAX_COMPARED: usize = 64 << 20;

pub(super) struct Pair<'a> {
    pub fleet: &'a Fleet,
    pub session: &'a HeaderMap,
    pub sql: &'a [u8],
    pub control: &'a Member,
    pub test: &'a Member,
    pub stop: Shared<BoxFuture<'a, ()>>,
}

pub(super) struct Ran {
    pub outcome: Outcome,
    pub millis: Millis,
    pub cpu_millis: Option<u64>,
    pub answer: Answer,
    error_type: String,
    is_whole: bool,
}

impl Ran {
    fn error(&self) -> Option<(&str, &str)> {
        if let Outcome::Failed(name) = &self.outcome { Some((name, &self.error_type)) } else { None }
    }
}

impl Pair<'_> {
    /// Returns the shadow's own run, and how it compares.
    pub async fn run(&self) -> (Ran, Compared) {
        let (control, test) =
            tokio::join!(self.run_on(self.control, self.sql), self.run_on(self.test, self.sql));
        let Ruling { mut verdict, mut detail, .. } = self.rule(&control, &test).await;
        // A rerun that was cancelled proves nothing.
        if self.stop.peek().is_some() && verdict.is_problem() {
            verdict = Verdict::Interrupted;
            detail = None;
        }
        let control_millis = (control.outcome == Outcome::Finished).then_some(control.millis);
        (test, Compared { verdict, detail, control_millis, control_cpu_millis: control.cpu_millis })
    }

    async fn rule(&self, control: &Ran, test: &Ran) -> Ruling {
        let unknown =
            |why: &str| Ruling { detail: Some(why.to_owned()), ..Ruling::bare(Verdict::Inconclusive) };
        if [control, test].iter().any(|ran| ran.outcome == Outcome::Cancelled) {
            return Ruling::bare(Verdict::Interrupted);
        } else if self.control.credentials.user != self.test.credentials.user {
            return unknown("the two backends' credentials name different users");
        } else if let Some(verdict) = Verdict::of_errors([control.error(), test.error()]) {
            return Ruling::bare(verdict);
        } else if !control.is_whole || !test.is_whole {
            return unknown("its result is larger than 64 MiB");
        }
        let comparison = Comparison {
            comparer: Comparer { tolerance: Tolerance::DEFAULT, shows_values: false },
            text: str::from_utf8(self.sql).ok(),
            rerun: self,
            control: &control.answer,
            test: &test.answer,
        };
        comparison.rule().await
    }

    async fn run_on(&self, backend: &Member, sql: &[u8]) -> Ran {
        let (began, _load, prober) =
            (clock::now(), backend.backend.count_query(), self.fleet.prober(backend));
        let mut headers = prober.headers();
        headers.extend(translation::for_engine(self.session.clone(), backend.engine));
        let runner = self.fleet.runner(backend, Role::Segue, headers, prober.forwarding());
        let (mut answer, mut cpu_millis, mut size) = (Answer::default(), None, 0);
        let read = |page: Page<Box<RawValue>>| {
            let rows = page.data.unwrap_or_default();
            size += rows.iter().map(|row| row.get().len()).sum::<usize>();
            if size <= MAX_COMPARED {
                answer.add(&rows)
            } else {
                answer.rows += rows.len() as u64
            }
            if answer.columns.is_empty() {
                answer.columns = page.columns.unwrap_or_default();
            }
            cpu_millis = page.stats.map(|stats| stats.cpu_time_millis);
            Ok(())
        };
        let (outcome, error_type) = match runner.follow(sql, read, self.stop.clone()).await {
            Ok(End::Finished) => (Outcome::Finished, None),
            Ok(End::Failed(failure)) => (Outcome::Failed(failure.error_name), failure.error_type),
            Ok(End::Stopped(())) => (Outcome::Cancelled, None),
            Err(cause) => (Outcome::Failed(cause.to_string()), None),
        };
        Ran {
            cpu_millis: cpu_millis.filter(|_| outcome == Outcome::Finished),
            outcome,
            millis: clock::now() - began,
            answer,
            error_type: error_type.unwrap_or_default(),
            is_whole: size <= MAX_COMPARED,
        }
    }
}

impl Control for Pair<'_> {
    async fn answer(&self, text: &str) -> Option<Answer> {
        let ran = self.run_on(self.control, text.as_bytes()).await;
        (ran.outcome == Outcome::Finished && ran.is_whole).then_some(ran.answer)
    }
}

//! What a replay found: as text, JSON, JUnit and a page.

mod page;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;
use askama::Template;
use serde::Serialize;
use serde_json::json;

use super::schedule::Replayed;
use super::target::Run;
use super::workload::Workload;
use crate::compare::Verdict;

const PREVIEW: usize = 300;
const WORST: usize = 10;

pub struct Report<'a> {
    workload: &'a Workload,
    results: &'a [Replayed],
    pub summary: Summary,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub replayed: usize,
    pub not_started: usize,
    pub skipped: BTreeMap<&'static str, u64>,
    pub verdicts: BTreeMap<Verdict, usize>,
    pub failures: usize,
    pub mismatches: usize,
    pub inconclusive: usize,
    /// Queries that both sides answered, and those of them whose answers could not be judged in full.
    pub compared: usize,
    pub unjudged: usize,
    /// Mismatches first, and then by how many queries have each.
    pub problems: Vec<Problem>,
    pub seconds: f64,
    pub peak_concurrency: usize,
    pub late_millis: Percentiles,
    /// The control, and then any test.
    pub sides: Vec<Side>,
    /// The median, over queries, of the test's time divided by the control's.
    pub slowdown: Option<f64>,
    pub regressions: Vec<Regression>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Side {
    pub name: &'static str,
    pub url: String,
    /// Like the next two, of the queries that succeeded.
    pub millis: Percentiles,
    pub queued_millis: Percentiles,
    pub cpu_millis: Percentiles,
    pub errors: BTreeMap<String, usize>,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

/// Queries that differ only in their literals.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Regression {
    pub fingerprint: String,
    pub sql: String,
    pub queries: usize,
    /// Means.
    pub control_millis: f64,
    pub test_millis: f64,
}

/// A query in a list for people.
#[derive(Serialize)]
struct Finding {
    name: String,
    verdict: Verdict,
    detail: String,
    sql: String,
    #[serde(skip)]
    seconds: f64,
}

/// Queries with one fingerprint and one verdict.
#[derive(Serialize)]
pub struct Problem {
    fingerprint: String,
    queries: usize,
    first: Finding,
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

/// By nearest rank.
fn percentile(sorted: &[f64], share: f64) -> f64 {
    sorted.get(((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied().unwrap_or(0.0)
}

impl Percentiles {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let values = sorted(values);
        let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0].map(|share| percentile(&values, share));
        Self { p50, p90, p99, max }
    }
}

/// On one line, with nothing that a terminal or XML would take for a command.
fn preview(text: &str) -> String {
    let words = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    let line: String = words
        .take(PREVIEW)
        .map(|it| if it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}') { '\u{fffd}' } else { it })
        .collect();
    line.trim_end().to_owned()
}

impl Replayed {
    fn side(&self, number: usize) -> Option<&Run> {
        if number == 0 { Some(&self.judged.control) } else { self.judged.test.as_ref() }
    }

    fn success(&self, side: usize) -> Option<&Run> {
        self.side(side).filter(|run| run.error.is_none() && self.judged.verdict != Verdict::Interrupted)
    }

    fn both_times(&self) -> Option<(f64, f64)> {
        Some((self.success(0)?.millis, self.success(1)?.millis))
    }

    fn ended(&self) -> f64 {
        self.started + self.judged.control.millis.max(self.side(1).map_or(0.0, |run| run.millis))
    }
}

/// The number of queries in flight after each start and end.
fn concurrency(results: &[Replayed]) -> impl Iterator<Item = (f64, usize)> {
    let mut changes: Vec<_> =
        results.iter().flat_map(|result| [(result.started, 1), (result.ended(), -1)]).collect();
    changes.sort_by(|one, other| one.0.total_cmp(&other.0));
    changes.into_iter().scan(0_usize, |count, (at, change)| {
        *count = count.saturating_add_signed(change);
        Some((at, *count))
    })
}

fn regressions(workload: &Workload, results: &[Replayed]) -> Result<Vec<Regression>> {
    let mut by_fingerprint = HashMap::new();
    for (result, (control, test)) in results.iter().filter_map(|result| Some((result, result.both_times()?)))
    {
        let sums = by_fingerprint.entry(workload.get(result.number)?.facts().fingerprint).or_insert((
            result.number,
            0,
            0.0,
            0.0,
        ));
        *sums = (sums.0, sums.1 + 1, sums.2 + control, sums.3 + test);
    }
    let mut slower: Vec<_> =
        by_fingerprint.into_iter().filter(|(_, (.., control, test))| test > control).collect();
    slower.sort_by(|(_, one), (_, other)| (other.3 - other.2).total_cmp(&(one.3 - one.2)));
    let describe = |(fingerprint, (number, queries, control, test)): (u64, (usize, usize, f64, f64))| {
        let (fingerprint, sql) = (format!("{fingerprint:016x}"), preview(&workload.get(number)?.sql));
        Ok(Regression {
            fingerprint,
            sql,
            queries,
            control_millis: control / queries as f64,
            test_millis: test / queries as f64,
        })
    };
    slower.into_iter().take(WORST).map(describe).collect()
}

fn finding(workload: &Workload, result: &Replayed) -> Result<Finding> {
    let query = workload.get(result.number)?;
    let errors = [0, 1].into_iter().filter_map(|side| result.side(side)?.error.as_ref());
    let mut errors: Vec<_> = errors.map(|error| format!("{}: {}", error.name, error.message)).collect();
    errors.dedup();
    let detail = result.judged.detail.clone().unwrap_or_else(|| errors.join(" | "));
    Ok(Finding {
        name: preview(&query.name),
        verdict: result.judged.verdict,
        detail: preview(&detail),
        sql: preview(&query.text()),
        seconds: (result.ended() - result.started) / 1000.0,
    })
}

fn problems(workload: &Workload, results: &[Replayed]) -> Result<Vec<Problem>> {
    let mut groups = HashMap::new();
    for result in results.iter().filter(|result| result.judged.verdict.is_problem()) {
        let fingerprint = workload.get(result.number)?.facts().fingerprint;
        groups.entry((fingerprint, result.judged.verdict)).or_insert((result, 0)).1 += 1;
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|((_, verdict), (first, queries))| {
        (!verdict.is_mismatch(), Reverse(*queries), first.number)
    });
    let described = groups.into_iter().map(|((fingerprint, _), (first, queries))| {
        Ok(Problem { fingerprint: format!("{fingerprint:016x}"), queries, first: finding(workload, first)? })
    });
    described.collect()
}

#[derive(Template)]
#[template(path = "junit.xml")]
struct Junit<'a> {
    summary: &'a Summary,
    /// Queries that an interruption cancelled, or kept from starting.
    unfinished: usize,
    cases: Vec<Finding>,
}

impl<'a> Report<'a> {
    pub fn new(workload: &'a Workload, results: &'a [Replayed], urls: Vec<String>) -> Result<Self> {
        let mut verdicts = BTreeMap::new();
        for result in results {
            *verdicts.entry(result.judged.verdict).or_default() += 1;
        }
        let names = if urls.len() == 1 { ["target", ""] } else { ["control", "test"] };
        let sides = urls.into_iter().enumerate().map(|(number, url)| {
            let (runs, mut errors) =
                (|| results.iter().filter_map(|result| result.success(number)), BTreeMap::new());
            for error in results.iter().filter_map(|result| result.side(number)?.error.as_ref()) {
                *errors.entry(preview(&error.name)).or_default() += 1;
            }
            Side {
                name: names[number],
                url,
                millis: Percentiles::of(runs().map(|run| run.millis)),
                queued_millis: Percentiles::of(runs().map(|run| run.queued_millis as f64)),
                cpu_millis: Percentiles::of(runs().map(|run| run.cpu_millis as f64)),
                errors,
            }
        });
        let ratios =
            sorted(results.iter().filter_map(Replayed::both_times).map(|(control, test)| test / control));
        let count =
            |is: fn(Verdict) -> bool| results.iter().filter(|result| is(result.judged.verdict)).count();
        let summary = Summary {
            replayed: results.len(),
            not_started: workload.times().len() - results.len(),
            skipped: workload.skipped.clone(),
            failures: count(Verdict::is_failure),
            mismatches: count(Verdict::is_mismatch),
            inconclusive: count(|verdict| verdict == Verdict::Inconclusive),
            compared: count(Verdict::is_compared),
            unjudged: count(|verdict| matches!(verdict, Verdict::Inconclusive | Verdict::NonDeterministic)),
            problems: problems(workload, results)?,
            verdicts,
            seconds: results.iter().map(Replayed::ended).fold(0.0, f64::max) / 1000.0,
            peak_concurrency: concurrency(results).map(|(_, count)| count).max().unwrap_or(0),
            late_millis: Percentiles::of(results.iter().map(|result| result.late)),
            sides: sides.collect(),
            slowdown: (!ratios.is_empty()).then(|| percentile(&ratios, 0.5)),
            regressions: regressions(workload, results)?,
        };
        Ok(Self { workload, results, summary })
    }

    pub fn text(&self) -> Result<String> {
        let (summary, mut out) = (&self.summary, String::new());
        let Summary { replayed, seconds, peak_concurrency, late_millis, .. } = summary;
        writeln!(
            out,
            "{replayed} queries in {seconds:.1} s, up to {peak_concurrency} at once; 99% started within {:.0} ms of their time",
            late_millis.p99
        )?;
        summary
            .verdicts
            .iter()
            .try_for_each(|(verdict, count)| writeln!(out, "{count:>9}  {}", verdict.name()))?;
        summary
            .skipped
            .iter()
            .try_for_each(|(reason, count)| writeln!(out, "{count:>9}  skipped: {reason}"))?;
        if summary.unjudged > 0 {
            writeln!(
                out,
                "{} of the {} answers could not be judged in full.",
                summary.unjudged, summary.compared
            )?;
        }
        if summary.not_started > 0 {
            writeln!(out, "{:>9}  not started", summary.not_started)?;
        }
        for Side { name, url, millis: Percentiles { p50, p90, p99, max }, errors, .. } in &summary.sides {
            writeln!(
                out,
                "\n{name} {url}: median {p50:.0} ms, 90% {p90:.0}, 99% {p99:.0}, longest {max:.0}"
            )?;
            errors.iter().try_for_each(|(name, count)| writeln!(out, "{count:>9}  {name}"))?;
        }
        summary.slowdown.iter().try_for_each(|ratio| {
            writeln!(out, "\nThe median query takes {ratio:.2} times as long on the test.")
        })?;
        for Problem { queries, first: Finding { name, verdict, detail, sql, .. }, .. } in
            summary.problems.iter().take(WORST)
        {
            let others =
                if *queries > 1 { format!(" and {} more like it", queries - 1) } else { String::new() };
            writeln!(out, "\n{name}{others}: {}: {detail}\n  {sql}", verdict.name())?;
        }
        if let Some(rest) = summary.problems.len().checked_sub(WORST).filter(|rest| *rest > 0) {
            writeln!(out, "\n{rest} more kinds of query failed or differ; --json lists them all.")?;
        }
        Ok(out)
    }

    /// One query on each line.
    pub fn write_json(&self, out: &mut dyn Write) -> Result<()> {
        write!(out, "{{\"summary\":{},\"queries\":[", json!(self.summary))?;
        for (index, Replayed { number, started, late, judged }) in self.results.iter().enumerate() {
            let (query, mut line) = (self.workload.get(*number)?, json!(judged));
            let fingerprint = format!("{:016x}", query.facts().fingerprint);
            for (key, value) in [
                ("name", json!(query.name)),
                ("user", json!(query.user)),
                ("executes", json!(Some(query.text()).filter(|text| *text != query.sql))),
                ("sql", json!(query.sql)),
                ("fingerprint", json!(fingerprint)),
                ("startedMillis", json!(started)),
                ("lateMillis", json!(late)),
            ] {
                line[key] = value;
            }
            write!(out, "{}\n{line}", if index == 0 { "" } else { "," })?;
        }
        Ok(writeln!(out, "\n]}}")?)
    }

    pub fn write_junit(&self, out: &mut dyn Write) -> Result<()> {
        let cases =
            self.results.iter().map(|result| finding(self.workload, result)).collect::<Result<_>>()?;
        let unfinished =
            self.summary.not_started + self.summary.verdicts.get(&Verdict::Interrupted).unwrap_or(&0);
        Ok(Junit { summary: &self.summary, unfinished, cases }.write_into(out)?)
    }
}

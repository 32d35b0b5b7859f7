//! The HTML report. It has no script, and loads nothing.

use std::io::Write;

use anyhow::Result;
use askama::Template;

use super::{Problem, Regression, Report, Side, Summary, concurrency, percentile, sorted};

const MAX_PROBLEMS: usize = 200;
const POINTS: usize = 200;
/// Of a plot's own area.
const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 160.0;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    summary: &'a Summary,
    plots: [Plot; 2],
    problems: &'a [Problem],
    longest_regression: f64,
    most_errors: usize,
}

struct Plot {
    title: &'static str,
    /// The points of each line, for SVG.
    lines: Vec<String>,
    /// Labels from the bottom up, and from the left.
    heights: [String; 3],
    widths: [String; 3],
}

impl Plot {
    /// Each series has evenly spaced values.
    fn new(title: &'static str, series: &[Vec<f64>], y_unit: &str, (x_end, x_unit): (f64, &str)) -> Self {
        let highest = series.iter().flatten().copied().fold(2.0, f64::max);
        let step = 10_f64.powf(highest.log10().floor());
        let top = ((highest / step).ceil() * step / 2.0).ceil() * 2.0;
        let line = |values: &Vec<f64>| {
            let point = |(at, value): (usize, &f64)| {
                format!("{:.1},{:.1} ", WIDTH * at as f64 / POINTS as f64, HEIGHT * (1.0 - value / top))
            };
            values.iter().enumerate().map(point).collect()
        };
        let labels = |end: f64, unit: &str| {
            [0.0, 0.5, 1.0].map(|share| format!("{}{unit}", (end * share * 10.0).round() / 10.0))
        };
        Self {
            title,
            lines: series.iter().map(line).collect(),
            heights: labels(top, y_unit),
            widths: labels(x_end, x_unit),
        }
    }
}

impl Side {
    fn times(&self) -> [f64; 6] {
        [
            self.millis.p50,
            self.millis.p90,
            self.millis.p99,
            self.millis.max,
            self.queued_millis.p50,
            self.cpu_millis.p50,
        ]
    }
}

impl Regression {
    fn bars(&self, longest: f64) -> [u32; 2] {
        [self.control_millis, self.test_millis].map(|time| (100.0 * time / longest) as u32)
    }
}

impl Report<'_> {
    pub fn write_html(&self, out: &mut dyn Write) -> Result<()> {
        let summary = &self.summary;
        let latencies: Vec<Vec<f64>> = (0..summary.sides.len())
            .map(|side| sorted(self.results.iter().filter_map(|result| Some(result.success(side)?.millis))))
            .map(|times| (0..=POINTS).map(|at| percentile(&times, at as f64 / POINTS as f64)).collect())
            .collect();
        // The peak of each stretch of time.
        let (mut in_flight, mut before) = (vec![0.0_f64; POINTS + 1], (0, 0.0));
        for (at, count) in concurrency(self.results) {
            let stretch = ((at / 1000.0 / summary.seconds * POINTS as f64) as usize).min(POINTS);
            in_flight[before.0..=stretch].iter_mut().for_each(|peak| *peak = peak.max(before.1));
            before = (stretch, count as f64);
        }
        let page = Page {
            summary,
            plots: [
                Plot::new("Latency by percentile", &latencies, " ms", (100.0, "%")),
                Plot::new("Queries in flight", &[in_flight], "", (summary.seconds, " s")),
            ],
            problems: &summary.problems[..summary.problems.len().min(MAX_PROBLEMS)],
            longest_regression: summary.regressions.iter().map(|one| one.test_millis).fold(1.0, f64::max),
            most_errors: summary
                .sides
                .iter()
                .flat_map(|side| side.errors.values().copied())
                .max()
                .unwrap_or(1),
        };
        Ok(page.write_into(out)?)
    }
}

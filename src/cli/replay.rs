use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{HeaderName, HeaderValue, Method};
use regex::Regex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::admin_api::AdminApi;
use crate::engine::{BaseUrl, Engine};
use crate::private_file;
use crate::replay::properties::{Properties, Source};
use crate::replay::report::{Report, Summary};
use crate::replay::{
    self, Comparer, Filter, Pace, Target, TargetSettings, Tolerance, Trial, Workload, parse_time,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Args {
    /// A CSV, TSV or pipe-separated file with the columns query and create_time
    #[arg(group = "source")]
    history: Option<PathBuf>,
    /// Take the queries from the history of the Segue with this admin listener
    #[arg(long, value_name = "URL", group = "source")]
    admin: Option<BaseUrl>,
    /// Query Replay's config.properties
    #[arg(long, value_name = "FILE", group = "source")]
    properties: Option<PathBuf>,
    /// Check the queries and say what would run, without sending any
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    pacing: Pacing,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clusters")]
struct Clusters {
    /// The cluster or gateway; with --compare, the control
    #[arg(long, value_name = "URL", required_unless_present_any = ["properties", "dry_run"])]
    target: Option<BaseUrl>,
    /// Run each query here too, and compare the answers
    #[arg(long, value_name = "URL")]
    compare: Option<BaseUrl>,
    /// Run as this user, with any password in SEGUE_REPLAY_PASSWORD [default: each query's own]
    #[arg(long)]
    user: Option<String>,
    /// Log in as --user, and run each query as its own user
    #[arg(long, requires = "user")]
    impersonate: bool,
    /// For the target, such as 'X-Trino-Routing-Group: etl'; may be repeated
    #[arg(long, value_name = "K: V", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The same for --compare
    #[arg(long, value_name = "K: V", value_parser = header, requires = "compare")]
    compare_header: Vec<(HeaderName, HeaderValue)>,
    /// presto or trino [default: detected]
    #[arg(long)]
    engine: Option<Engine>,
    /// Accept any certificate
    #[arg(long)]
    insecure: bool,
    /// Write results into this blackhole catalog, so that no row is fetched
    #[arg(long, value_name = "CATALOG")]
    blackhole: Option<String>,
    /// Cancel a query that takes longer
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// The relative difference allowed between floats
    #[arg(long, default_value_t = Tolerance::DEFAULT.relative, value_parser = positive)]
    tolerance: f64,
    /// Floats that differ by no more than this also agree, such as 1e-12 for sums near zero
    #[arg(long, value_name = "X", value_parser = positive, requires = "compare")]
    absolute_tolerance: Option<f64>,
    /// Put the values that differ into the reports
    #[arg(long, requires = "compare")]
    show_values: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which queries")]
struct Selection {
    /// Also replay statements that may write
    #[arg(long)]
    writes: bool,
    /// Such as 2026-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<i64>,
    /// Like --from, and not included
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<i64>,
    /// May be repeated
    #[arg(long, value_name = "USER")]
    only_user: Vec<String>,
    /// The session's catalog; may be repeated
    #[arg(long, value_name = "CATALOG")]
    only_catalog: Vec<String>,
    /// Only statements in which this is found
    #[arg(long, value_name = "REGEX")]
    include: Option<Regex>,
    /// No statement in which this is found
    #[arg(long, value_name = "REGEX")]
    exclude: Option<Regex>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Pace")]
struct Pacing {
    /// 2 is twice as fast
    #[arg(long, value_name = "X", default_value = "1", value_parser = positive)]
    speed: f64,
    /// Shorten longer pauses in the recording to this
    #[arg(long, value_parser = humantime::parse_duration)]
    max_gap: Option<Duration>,
    /// Further queries start late
    #[arg(long, default_value = "10000", value_name = "N")]
    max_concurrency: std::num::NonZeroUsize,
    /// One query after another, in the order of the file
    #[arg(long)]
    sequential: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reports and exit status")]
struct Outputs {
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Fail if more queries fail
    #[arg(long, value_name = "N", default_value = "0")]
    max_failures: usize,
    /// Fail if more answers differ
    #[arg(long, value_name = "N", default_value = "0")]
    max_mismatches: usize,
    /// Fail if more answers differ where both might be right
    #[arg(long, value_name = "N", default_value = "0")]
    max_inconclusive: usize,
    /// Fail if the median query takes over this many times as long on --compare
    #[arg(long, value_name = "X", value_parser = positive, requires = "compare")]
    max_slowdown: Option<f64>,
    /// Fail if the 99th percentile of --compare, or else of the target, is longer
    #[arg(long, value_parser = humantime::parse_duration)]
    max_p99: Option<Duration>,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
    parsed.ok_or("expected 'Name: value'")
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or("expected a number above 0")
}

pub fn run(
    Args { history, admin, properties, dry_run, mut clusters, selection, pacing, outputs }: Args,
) -> Result<()> {
    ensure!(pacing.speed >= 1e-3, "--speed: expected at least 0.001");
    let runtime = tokio::runtime::Runtime::new()?;
    let (mut source, mut target, mut sequential) =
        (history.map(Source::File), clusters.target.clone().map(TargetSettings::new), pacing.sequential);
    if let Some(file) = properties.as_deref().map(Properties::read).transpose()? {
        source = Some(file.source);
        sequential = sequential || file.sequential;
        // The file's password is for the file's cluster.
        target = target.or(Some(file.target));
        clusters.blackhole = clusters.blackhole.or(file.blackhole);
    }
    ensure!(
        clusters.blackhole.is_none() || clusters.compare.is_none(),
        "a blackhole catalog leaves no rows for --compare"
    );

    let Selection { writes, from, to, only_user: users, only_catalog: catalogs, include, exclude } =
        selection;
    let mut workload = Workload::new(Filter { writes, from, to, users, catalogs, include, exclude })?;
    match &source {
        Some(Source::File(path)) => replay::read_file(path, &mut workload)?,
        Some(Source::Table(table)) => runtime.block_on(table.read(writes, &mut workload))?,
        None => {
            let api = AdminApi::at(admin.context("no source of queries")?);
            replay::from_history(
                |path| api.call(Method::GET, path, String::new()),
                [from, to],
                &mut workload,
            )?;
        }
    }
    workload.finish(!sequential || source.is_none())?;
    let pace = Pace {
        speed: pacing.speed,
        max_gap: pacing.max_gap,
        max_concurrency: pacing.max_concurrency.get(),
        sequential,
    };
    let Some(target) = target.filter(|_| !dry_run && workload.times().len() > 0) else {
        describe(&workload, &pace)?;
        ensure!(dry_run, "there is no query to replay");
        return Ok(());
    };
    // Before the run, which a bad path would otherwise waste.
    let mut files = Vec::new();
    private_file::create_all_private();
    for (path, write) in [
        (&outputs.json, Report::write_json as fn(&_, &mut dyn Write) -> _),
        (&outputs.junit, Report::write_junit),
        (&outputs.html, Report::write_html),
    ] {
        let Some(path) = path else { continue };
        let is_input = matches!(&source, Some(Source::File(input)) if input.canonicalize().ok() == path.canonicalize().ok());
        ensure!(!is_input, "{} is the history, and cannot take a report", path.display());
        let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        // A file that was there keeps its mode, and another user's cannot be changed.
        let _ = private_file::hide_from_others(&file);
        files.push((BufWriter::new(file), write));
    }
    super::descriptors::make_room()?;

    let interrupted = watch::Sender::new(false);
    let trial = Arc::new(runtime.block_on(clusters.connect(target, &interrupted))?);
    let urls =
        [&trial.control].into_iter().chain(&trial.test).map(|side| side.settings.url.to_string()).collect();
    let results = runtime.block_on(async {
        let (mut signals, flag) =
            ([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?], interrupted.clone());
        tokio::spawn(async move {
            futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
            flag.send_replace(true);
        });
        replay::replay(&workload, &pace, trial, interrupted.subscribe()).await
    })?;
    let report = Report::new(&workload, &results, urls)?;
    for (mut file, write) in files {
        write(&report, &mut file)?;
        file.flush()?;
    }
    write!(std::io::stdout(), "{}", report.text()?)?;
    ensure!(!*interrupted.borrow(), "interrupted; the queries in flight were cancelled");
    outputs.check(&report.summary)
}

fn describe(workload: &Workload, pace: &Pace) -> Result<()> {
    let (mut out, lasts) = (std::io::stdout(), pace.offsets(workload).last().unwrap_or_default());
    writeln!(out, "{} queries would start over {:.1} s", workload.times().len(), lasts.as_secs_f64())?;
    Ok(workload
        .skipped
        .iter()
        .try_for_each(|(reason, count)| writeln!(out, "{count:>9}  skipped: {reason}"))?)
}

impl Clusters {
    async fn connect(self, mut target: TargetSettings, interrupted: &watch::Sender<bool>) -> Result<Trial> {
        let password = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if self.user.is_some() {
            target.user = self.user;
            target.password = password("SEGUE_REPLAY_PASSWORD");
            target.impersonate = self.impersonate;
        }
        target.engine = self.engine;
        target.timeout = self.timeout;
        target.insecure = target.insecure || self.insecure;
        let test = match self.compare {
            Some(url) => {
                let (password, headers) = (
                    password("SEGUE_COMPARE_PASSWORD").or(target.password.clone()),
                    self.compare_header.into_iter().collect(),
                );
                Some(
                    Target::connect(
                        TargetSettings { url, password, headers, ..target.clone() },
                        interrupted.clone(),
                    )
                    .await?,
                )
            }
            None => None,
        };
        target.headers = self.header.into_iter().collect();
        let control = Target::connect(target, interrupted.clone()).await?;
        let tolerance =
            Tolerance { relative: self.tolerance, absolute: self.absolute_tolerance.unwrap_or(0.0) };
        let comparer = Comparer { tolerance, shows_values: self.show_values };
        let trial = Trial { control, test, blackhole: self.blackhole, comparer };
        trial.check_blackhole().await.map(|()| trial)
    }
}

impl Outputs {
    fn check(&self, summary: &Summary) -> Result<()> {
        let Summary { failures, mismatches, inconclusive, compared, slowdown, sides, .. } = summary;
        ensure!(*mismatches <= self.max_mismatches, "answers that differ: {mismatches} (--max-mismatches)");
        ensure!(*failures <= self.max_failures, "queries that failed: {failures} (--max-failures)");
        ensure!(
            *inconclusive <= self.max_inconclusive,
            "answers that differ and could not be judged: {inconclusive} (--max-inconclusive)"
        );
        ensure!(
            sides.len() == 1 || *compared > 0,
            "nothing was compared, since no query succeeded on both sides"
        );
        if let Some((slowdown, limit)) = slowdown.zip(self.max_slowdown) {
            ensure!(slowdown <= limit, "the median query takes {slowdown:.2} times as long (--max-slowdown)");
        }
        if let Some((side, limit)) = sides.last().zip(self.max_p99) {
            ensure!(
                side.millis.p99 <= limit.as_secs_f64() * 1000.0,
                "the 99th percentile is {:.0} ms (--max-p99)",
                side.millis.p99
            );
        }
        Ok(())
    }
}

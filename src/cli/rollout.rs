//! `segue rollout`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use serde::Serialize;

use super::admin_api::{AdminApi, encoded, printable};
use crate::admin::RolloutStatus;
use crate::clock;
use crate::fleet::rollout::{RolloutEvent, Stage};

const PATH: &str = "/api/v1/rollouts";
/// Segue itself may be restarting.
const TRIES: usize = 120;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Show progress until the rollout ends; `start` and `status` then fail if it is undone
    #[arg(long, global = true)]
    wait: bool,
    #[command(flatten)]
    api: AdminApi,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a backend, and have it take an old one's place
    Start(Box<Fields>),
    /// Show the latest rollout of each group
    Status { group: Option<String> },
    /// Undo a rollout; name its group if several are under way
    Abort { group: Option<String> },
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    name: String,
    /// The new coordinator's URL
    url: String,
    #[arg(long, value_name = "OLD")]
    replace: String,
    /// [default: shadow,5,25,100]
    #[arg(long)]
    steps: Option<String>,
    /// The least time at each step [default: 10m]
    #[arg(long, value_name = "TIME")]
    hold: Option<String>,
    /// How many queries must pass at each step [default: 20]
    #[arg(long, value_name = "N")]
    min_queries: Option<String>,
    /// By how much the share of failed queries may exceed the group's [default: 0.02]
    #[arg(long, value_name = "SHARE")]
    max_error_rise: Option<String>,
    /// How many times as long most queries may take [default: 1.5]
    #[arg(long, value_name = "TIMES")]
    max_slowdown: Option<String>,
}

pub fn run(Args { action, wait, api }: Args) -> Result<()> {
    let (status, wanted) = match action {
        Action::Start(fields) => (api.send(Method::POST, PATH, &fields)?, Stage::Done),
        Action::Status { group } if wait => (only_one(&api, group.as_deref())?, Stage::Done),
        Action::Status { group } => {
            let all = list(&api, group.as_deref())?;
            let text = Vec::from_iter(all.iter().map(describe)).join("\n\n");
            return api
                .print(&all, || if all.is_empty() { "There are no rollouts.".to_owned() } else { text });
        }
        Action::Abort { group } => {
            let group = only_one(&api, group.as_deref())?.rollout.group;
            api.send::<()>(Method::POST, &format!("{PATH}/{}/abort", encoded(&group)), &())?;
            (only_one(&api, Some(&group))?, Stage::Undone)
        }
    };
    let status = if wait { follow(&api, status)? } else { status };
    api.print(&status, || describe(&status))?;
    ensure!(!wait || status.rollout.stage == wanted, "the rollout was undone");
    Ok(())
}

fn list(api: &AdminApi, group: Option<&str>) -> Result<Vec<RolloutStatus>> {
    let mut all: Vec<RolloutStatus> = api.get(PATH)?;
    all.retain(|status| group.is_none_or(|group| status.rollout.group.eq_ignore_ascii_case(group)));
    Ok(all)
}

/// The one that is under way, or else the latest.
fn only_one(api: &AdminApi, group: Option<&str>) -> Result<RolloutStatus> {
    let (open, ended): (Vec<_>, Vec<_>) =
        list(api, group)?.into_iter().partition(|status| !status.rollout.has_ended());
    if open.len() > 1 {
        bail!("several groups have a rollout under way; name one");
    }
    open.into_iter().chain(ended).next().context("there is no such rollout")
}

fn follow(api: &AdminApi, mut status: RolloutStatus) -> Result<RolloutStatus> {
    let (began, mut events_shown, mut wait_shown, mut failures) = (status.rollout.began(), 0, None, 0);
    while !status.rollout.has_ended() {
        status.rollout.events.iter().skip(events_shown).for_each(|event| eprintln!("{}", line(event)));
        if let Some(text) = status.waiting_for.as_ref().filter(|_| status.waiting_for != wait_shown) {
            eprintln!("    waiting for {}", printable(text));
        }
        events_shown = status.rollout.events.len();
        wait_shown = status.waiting_for.clone();
        std::thread::sleep(Duration::from_secs(1));
        match only_one(api, Some(&status.rollout.group)) {
            Ok(latest) => (status, failures) = (latest, 0),
            Err(error) if failures < TRIES => {
                if failures == 0 {
                    eprintln!("    trying again: {error:#}");
                }
                failures += 1;
            }
            Err(error) => return Err(error.context("the rollout goes on, but cannot be followed")),
        }
        ensure!(status.rollout.began() == began, "another rollout has begun in that group");
    }
    Ok(status)
}

fn line(event: &RolloutEvent) -> String {
    format!("{}  {}", clock::written(event.at), printable(&event.text))
}

fn describe(RolloutStatus { rollout, waiting_for }: &RolloutStatus) -> String {
    let stage = format!("{:?}", rollout.stage).to_lowercase();
    let mut lines = vec![printable(&format!(
        "Group {}, from {} to {}: {stage}",
        rollout.group, rollout.old, rollout.new
    ))];
    lines.extend(rollout.events.iter().map(line));
    lines.extend(waiting_for.iter().map(|text| format!("Waiting for {}", printable(text))));
    lines.extend(rollout.findings.iter().map(|it| printable(&format!("Query {}: {}", it.id, it.text))));
    lines.join("\n")
}

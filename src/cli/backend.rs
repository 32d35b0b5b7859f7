use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::json;

use super::admin_api::{AdminApi, WithApi, encoded, printable, table};
use crate::admin::BackendStatus;
use crate::query::driver::drain::Drain;

pub type Args = WithApi<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show every backend with its health and load
    List,
    /// Add a backend
    Add {
        name: String,
        /// The coordinator's URL
        url: String,
        /// [default: routing.default_group]
        #[arg(long)]
        group: Option<String>,
        /// From 0 to 1000 [default: 1]
        #[arg(long)]
        weight: Option<u32>,
        /// The URL for links
        #[arg(long, value_name = "URL")]
        external_url: Option<String>,
    },
    /// Change some of a backend's fields, and leave the rest
    #[command(group = clap::ArgGroup::new("field").required(true).multiple(true))]
    Set {
        name: String,
        /// From 0 to 1000; this works on a backend in the file too
        #[arg(long, group = "field")]
        weight: Option<u32>,
        #[arg(long, group = "field")]
        group: Option<String>,
        /// The coordinator's URL
        #[arg(long, group = "field")]
        url: Option<String>,
        /// The URL for links
        #[arg(long, value_name = "URL", group = "field")]
        external_url: Option<String>,
    },
    /// Delete a backend; it still serves the queries that it has
    Remove { name: String },
    /// Let a backend take new queries
    Activate { name: String },
    /// Start an on-demand backend now
    Wake { name: String },
    /// Stop new queries going to a backend
    Drain {
        name: String,
        /// Show progress, and succeed only once the coordinator can be stopped with nothing lost
        #[arg(long)]
        wait: bool,
        /// Fail if it is not drained by then; it stays deactivated
        #[arg(long, requires = "wait", default_value = "30m", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    let list = || api.get::<Vec<BackendStatus>>("/api/v1/backends");
    let show = |name: &String| {
        let status =
            list()?.into_iter().find(|status| status.name == *name).context("it is not in the fleet")?;
        api.print(&status, || describe(std::slice::from_ref(&status)))
    };
    let (name, path, body) = match &action {
        Action::List => return list().and_then(|all| api.print(&all, || describe(&all))),
        Action::Add { name, url, group, weight, external_url } => {
            let body = json!({"name": name, "proxyTo": url, "routingGroup": group, "weight": weight, "externalUrl": external_url});
            (name, "modify/add".to_owned(), body.to_string())
        }
        Action::Set { name, weight, group, url, external_url } => {
            let fields = json!({"weight": weight, "group": group, "url": url, "externalUrl": external_url});
            api.send::<()>(Method::PATCH, &format!("/api/v1/backends/{}", encoded(name)), &fields)?;
            return show(name);
        }
        Action::Wake { name } => {
            api.call(Method::POST, &format!("/api/v1/backends/{}/wake", encoded(name)), String::new())?;
            return show(name);
        }
        Action::Remove { name } => {
            // The route itself says nothing of a name that is not there.
            api.call(Method::GET, &format!("/api/public/backends/{}", encoded(name)), String::new())?;
            api.call(Method::POST, "/gateway/backend/modify/delete", name.clone())?;
            return api.print(&json!({"removed": name}), || format!("Removed {name}."));
        }
        Action::Activate { name } => (name, format!("activate/{}", encoded(name)), String::new()),
        Action::Drain { name, wait: true, timeout } => {
            return drain(&api, name, &format!("/api/v1/backends/{}/drain", encoded(name)), *timeout);
        }
        Action::Drain { name, .. } => (name, format!("deactivate/{}", encoded(name)), String::new()),
    };
    api.call(Method::POST, &format!("/gateway/backend/{path}"), body)?;
    show(name)
}

fn drain(api: &AdminApi, name: &str, path: &str, timeout: Duration) -> anyhow::Result<()> {
    let ask = |method| anyhow::Ok(serde_json::from_value::<Drain>(api.call(method, path, String::new())?)?);
    let (began, mut latest, mut shown) = (Instant::now(), Ok(ask(Method::POST)?), String::new());
    loop {
        let obstacles = match &latest {
            Ok(drain) if drain.drained => {
                return api.print(drain, || format!("{name} is drained, and can be stopped."));
            }
            Ok(drain) => {
                ensure!(!drain.active, "{name} was activated again");
                printable(&drain.waiting_for.join("; "))
            }
            // Segue itself may be restarting.
            Err(error) => format!("{error:#}"),
        };
        let waited = humantime::format_duration(timeout);
        ensure!(
            began.elapsed() < timeout,
            "{name} is deactivated, but not drained after {waited}. Waiting for {obstacles}"
        );
        if obstacles != shown {
            eprintln!("{:>4}s  waiting for {obstacles}", began.elapsed().as_secs());
            shown = obstacles;
        }
        std::thread::sleep(Duration::from_millis(500));
        latest = ask(Method::GET);
    }
}

fn describe(backends: &[BackendStatus]) -> String {
    let count = |count: Option<u32>| count.map_or("-".to_owned(), |count| count.to_string());
    let rows = backends.iter().map(|status| {
        let engine = status.engine.map_or("-".to_owned(), |engine| engine.to_string());
        [
            status.name.clone(),
            status.group.clone(),
            if status.active { "yes" } else { "no" }.to_owned(),
            status.health_detail.clone() + if status.ejected { ", but ejected" } else { "" },
            format!("{engine} {}", status.version.as_deref().unwrap_or_default()),
            status.weight.to_string(),
            count(status.running),
            count(status.queued),
            status.url.clone(),
        ]
    });
    table(["NAME", "GROUP", "ACTIVE", "HEALTH", "ENGINE", "WEIGHT", "RUNNING", "QUEUED", "URL"], rows)
}

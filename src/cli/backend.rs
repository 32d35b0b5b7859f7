use std::time::Duration;

use anyhow::Context;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::json;

use super::admin_api::{AdminApi, table};
use crate::admin::BackendStatus;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    api: AdminApi,
}

#[derive(clap::Subcommand)]
enum Action {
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
    /// Delete a backend; it still serves the queries that it has
    Remove { name: String },
    /// Let a backend take new queries
    Activate { name: String },
    /// Stop new queries going to a backend
    Drain {
        name: String,
        /// Return only once the cluster reports no running or queued query
        #[arg(long)]
        wait: bool,
    },
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    let list = || -> anyhow::Result<Vec<BackendStatus>> {
        Ok(serde_json::from_value(api.call(Method::GET, "/api/v1/backends", String::new())?)?)
    };
    let encoded = |name| utf8_percent_encode(name, NON_ALPHANUMERIC);
    let (name, path, body) = match &action {
        Action::List => return list().and_then(|all| api.print(&all, || describe(&all))),
        Action::Add { name, url, group, weight, external_url } => {
            let body = json!({"name": name, "proxyTo": url, "routingGroup": group, "weight": weight, "externalUrl": external_url});
            (name, "modify/add".to_owned(), body.to_string())
        }
        Action::Remove { name } => {
            // The route itself says nothing of a name that is not there.
            api.call(Method::GET, &format!("/api/public/backends/{}", encoded(name)), String::new())?;
            api.call(Method::POST, "/gateway/backend/modify/delete", name.clone())?;
            return api.print(&json!({"removed": name}), || format!("Removed {name}."));
        }
        Action::Activate { name } => (name, format!("activate/{}", encoded(name)), String::new()),
        Action::Drain { name, .. } => (name, format!("deactivate/{}", encoded(name)), String::new()),
    };
    api.call(Method::POST, &format!("/gateway/backend/{path}"), body)?;
    let current =
        || list()?.into_iter().find(|status| status.name == *name).context("it is not in the fleet");
    let mut status = current()?;
    let mut idle_checks = 0;
    // Other instances take up to 2 s to learn of the change, and the counts are a probe old.
    while matches!(action, Action::Drain { wait: true, .. }) && idle_checks < 4 {
        std::thread::sleep(Duration::from_secs(1));
        status = current()?;
        anyhow::ensure!(!status.active, "{name} was activated again");
        let counts = status.running.zip(status.queued);
        let counts = counts.with_context(|| {
            format!("{name} is deactivated, but reports no counts to wait on; it is {}", status.health_detail)
        })?;
        idle_checks = if counts == (0, 0) { idle_checks + 1 } else { 0 };
    }
    api.print(&status, || describe(std::slice::from_ref(&status)))
}

fn describe(backends: &[BackendStatus]) -> String {
    let count = |count: Option<u32>| count.map_or("-".to_owned(), |count| count.to_string());
    let rows = backends.iter().map(|status| {
        let engine = status.engine.map_or("-".to_owned(), |engine| engine.to_string());
        [
            status.name.clone(),
            status.group.clone(),
            if status.active { "yes" } else { "no" }.to_owned(),
            status.health_detail.clone(),
            format!("{engine} {}", status.version.as_deref().unwrap_or_default()),
            status.weight.to_string(),
            count(status.running),
            count(status.queued),
            status.url.clone(),
        ]
    });
    table(["NAME", "GROUP", "ACTIVE", "HEALTH", "ENGINE", "WEIGHT", "RUNNING", "QUEUED", "URL"], rows)
}

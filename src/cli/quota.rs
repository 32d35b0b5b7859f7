//! `segue quota`.

use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::admin_api::{WithApi, encoded, table};
use crate::admin::QuotaStatus;
use crate::figures::duration;

pub type Args = WithApi<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show every quota, with what it has in use
    List,
    /// Add a quota, or change some of its fields; with no user, source or tag, a new one is for everybody
    Set {
        name: String,
        #[command(flatten)]
        fields: Box<Fields>,
    },
    /// Delete a quota
    Remove { name: String },
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fields {
    #[arg(long)]
    user: Option<String>,
    #[arg(long)]
    source: Option<String>,
    /// A client tag
    #[arg(long)]
    tag: Option<String>,
    /// Count only the queries of this group
    #[arg(long)]
    group: Option<String>,
    /// Give each user these limits, and not all of them together
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    each_user: Option<bool>,
    /// How many queries may run at once; none clears this, or any other limit
    #[arg(long, value_name = "N")]
    max_running: Option<String>,
    /// How many may start in each s, m, h or d, such as 10/m
    #[arg(long)]
    rate: Option<String>,
    /// How many may start at once within the rate [default: those of one period]
    #[arg(long, value_name = "N")]
    burst: Option<String>,
    /// CPU time in each hour or day of UTC, such as 10h/d
    #[arg(long, value_name = "TIME")]
    cpu: Option<String>,
    /// From -1000 to 1000; a higher one goes further ahead in a queue [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<String>,
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    let path = |name: &str| format!("/api/v1/quotas/{}", encoded(name));
    match action {
        Action::List => {
            let quotas: Vec<QuotaStatus> = api.get("/api/v1/quotas")?;
            api.print(&quotas, || {
                if quotas.is_empty() { "There are no quotas.".to_owned() } else { describe(&quotas) }
            })
        }
        Action::Set { name, fields } => {
            let quota: Option<QuotaStatus> = api.send(Method::PATCH, &path(&name), &fields)?;
            api.print(&quota, || describe(quota.as_slice()))
        }
        Action::Remove { name } => {
            api.send::<()>(Method::DELETE, &path(&name), &())?;
            api.print(&json!({"removed": name}), || format!("Removed {name}."))
        }
    }
}

fn describe(quotas: &[QuotaStatus]) -> String {
    let rows = quotas.iter().map(|QuotaStatus { name, quota, running, waiting, cpu_millis, .. }| {
        let named =
            [("user", &quota.user), ("source", &quota.source), ("tag", &quota.tag), ("group", &quota.group)];
        let named = Vec::from_iter(
            named.into_iter().filter_map(|(what, name)| Some(format!("{what} {}", name.as_ref()?))),
        );
        let whose = match (named.join(", "), quota.each_user) {
            (all, true) if all.is_empty() => "each user".to_owned(),
            (all, false) if all.is_empty() => "everybody together".to_owned(),
            (some, each_user) => some + if each_user { ", each user" } else { "" },
        };
        let or_none = |text: Option<String>| text.unwrap_or("-".to_owned());
        let burst = quota.burst.map(|burst| format!(", burst {burst}")).unwrap_or_default();
        [
            name.clone(),
            whose,
            or_none(quota.max_running.map(|limit| limit.to_string())),
            or_none(quota.rate.as_ref().map(|rate| rate.written.clone() + &burst)),
            or_none(
                quota
                    .cpu
                    .as_ref()
                    .map(|cpu| format!("{} of {}", duration(cpu_millis.unwrap_or(0)), cpu.written)),
            ),
            or_none(quota.priority.map(|priority| priority.to_string())),
            running.to_string(),
            waiting.to_string(),
        ]
    });
    table(["NAME", "FOR", "MAX RUNNING", "RATE", "CPU", "PRIORITY", "RUNNING", "WAITING"], rows)
}

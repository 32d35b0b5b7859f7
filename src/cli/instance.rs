//! `segue instance`.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::admin_api::{WithApi, encoded, table};
use crate::replication::Instance;

pub type Args = WithApi<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show every instance that a drain waits for
    List,
    /// Stop drains from waiting for an instance that is gone for good
    Forget {
        /// As `segue instance list` shows it
        name: String,
        /// Forget it even if something accepts connections at its address
        #[arg(long)]
        force: bool,
    },
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    match action {
        Action::List => {
            let instances: Vec<Instance> = api.get("/api/v1/instances")?;
            api.print(&instances, || describe(&instances))
        }
        Action::Forget { name, force } => {
            let path = format!("/api/v1/instances/{}?force={force}", encoded(&name));
            api.call(Method::DELETE, &path, String::new())?;
            api.print(&json!({"forgotten": name}), || format!("Forgot {name}."))
        }
    }
}

fn describe(instances: &[Instance]) -> String {
    let rows = instances.iter().map(|instance| {
        let seconds = (crate::clock::now() - instance.last_seen).max(0).unsigned_abs() / 1000;
        [
            instance.name.clone(),
            instance.state.clone() + if instance.is_answering { " (this one)" } else { "" },
            format!("{} ago", humantime::format_duration(Duration::from_secs(seconds))),
            instance.version.clone().unwrap_or_else(|| "0.1.0".to_owned()),
            instance.files.clone().unwrap_or_else(|| "-".to_owned())
                + if instance.files_differ { " (differs)" } else { "" },
        ]
    });
    table(["NAME", "STATE", "LAST SEEN", "VERSION", "FILES"], rows)
}

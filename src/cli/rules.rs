//! `segue rules`.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::admin_api::{WithApi, printable, table};
use crate::admin::{Pushed, Trial};
use crate::clock;
use crate::inbound::MAX_ADMIN_BODY;
use crate::store::RuleVersion;

pub type Args = WithApi<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print the rules in force, or an earlier version
    Show { version: Option<u32> },
    /// List the versions that have been pushed
    Versions,
    /// Put a file's rules in force on every instance
    Push {
        file: PathBuf,
        /// lyft or trino_gateway [default: that of the rules in force]
        #[arg(long)]
        dialect: Option<String>,
        /// Change nothing, and show which recent queries would go elsewhere or be refused
        #[arg(long)]
        dry_run: bool,
        /// Fail unless this version is still in force
        #[arg(long, value_name = "VERSION")]
        replace: Option<u32>,
    },
    /// Put back the rules from before the last push, or a given version
    Rollback { version: Option<u32> },
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    match action {
        Action::Show { version } => {
            let rules: Value = api.get(
                &version.map_or("/api/v1/rules".to_owned(), |it| format!("/api/v1/rules/versions/{it}")),
            )?;
            // Only the text goes to standard output, so that it can be edited and pushed again.
            if !api.json && !rules.is_null() {
                let place =
                    rules["file"].as_str().map_or_else(|| format!("version {}", rules["version"]), printable);
                eprintln!(
                    "# {place}, in the dialect {}",
                    printable(rules["dialect"].as_str().unwrap_or_default())
                );
            }
            let lines = rules["text"].as_str().unwrap_or("# There are no rules.").lines();
            api.print(&rules, || {
                Vec::from_iter(lines.map(|line| Vec::from_iter(line.split('\t').map(printable)).join("\t")))
                    .join("\n")
            })
        }
        Action::Versions => {
            let (versions, in_force): (Vec<RuleVersion>, Value) =
                (api.get("/api/v1/rules/versions")?, api.get("/api/v1/rules")?);
            let row = |it: &RuleVersion| {
                let mark = if in_force["version"] == it.version { " (in force)" } else { "" };
                [format!("{}{mark}", it.version), clock::written(it.created), it.author.clone()]
            };
            api.print(&versions, || table(["VERSION", "PUSHED", "BY"], versions.iter().map(row)))
        }
        Action::Push { file, dialect, dry_run, replace } => {
            let text = crate::config::read_text(&file)?;
            let fields = json!({"text": text, "dialect": dialect, "dryRun": dry_run, "version": replace});
            ensure!(
                fields.to_string().len() <= MAX_ADMIN_BODY,
                "{}: rules that are pushed may have 1 MiB at most",
                file.display()
            );
            let in_file = |error: anyhow::Error| match error.to_string().split_once("Request: text: ") {
                Some((_, problem)) => anyhow!(
                    "{}:{}",
                    file.display(),
                    problem.strip_prefix("line ").unwrap_or(&format!(" {problem}"))
                ),
                None => error,
            };
            let pushed: Pushed = api.send(Method::PUT, "/api/v1/rules", &fields).map_err(in_file)?;
            pushed.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
            api.print(&pushed, || match &pushed.trial {
                Some(trial) => describe(trial),
                None => format!("Version {} is in force. Rules: {}.", pushed.version, pushed.rules),
            })
        }
        Action::Rollback { version } => {
            let result: Value = api.send(Method::POST, "/api/v1/rules/rollback", &json!({"to": version}))?;
            api.print(&result, || match result["version"].as_i64() {
                Some(0) => "No rules are in force.".to_owned(),
                _ => format!("Version {} is in force.", result["version"]),
            })
        }
    }
}

fn describe(trial: &Trial) -> String {
    let Some(since) = trial.since.map(clock::written) else {
        return "The rules are valid. History has no recent query to try them on. Nothing has changed."
            .to_owned();
    };
    let summary = format!(
        "Of {} queries since {since}, {} would fare otherwise. Nothing has changed.",
        trial.queries, trial.changed
    );
    let rows = trial.differences.iter().map(|it| {
        [
            it.user.clone().unwrap_or("-".to_owned()),
            it.queries.to_string(),
            it.before.clone(),
            it.after.clone(),
            it.example.clone(),
        ]
    });
    if trial.changed == 0 {
        summary
    } else {
        table(["USER", "QUERIES", "NOW", "WOULD BE", "LATEST"], rows) + "\n" + &summary
    }
}

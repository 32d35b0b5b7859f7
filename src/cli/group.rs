//! `segue group`.

use reqwest::Method;
use serde_json::json;

use super::admin_api::{WithApi, encoded, table};
use crate::admin::GroupStatus;

pub type Args = WithApi<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show every group, with the settings that are not the defaults
    List,
    /// Show all of a group's settings, and where each comes from
    Show { name: String },
    /// Change settings on every instance, such as max_running=50; KEY= gives one its default again
    Set {
        name: String,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = pair)]
        settings: Vec<(String, String)>,
    },
    /// Have a group's queries wait; they do not fall back, and those that run go on
    Pause {
        name: String,
        /// Refuse them with this message instead
        #[arg(long, value_name = "MESSAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        refuse: Option<String>,
    },
    /// End a pause
    Resume { name: String },
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as max_running=50")?;
    Ok((key.trim().replace('-', "_"), value.to_owned()))
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    let path = |name: &str, verb| format!("/api/v1/groups/{}{verb}", encoded(name));
    let all = || api.get::<Vec<GroupStatus>>("/api/v1/groups");
    let group: Option<GroupStatus> = match action {
        Action::List => return all().and_then(|groups| api.print(&groups, || describe(&groups))),
        Action::Show { name } => {
            let group = all()?.into_iter().find(|group| group.name.eq_ignore_ascii_case(&name));
            let group = anyhow::Context::context(group, format!("there is no group named '{name}'"))?;
            let rows = group
                .settings
                .iter()
                .map(|it| [it.key.clone(), it.value.clone().unwrap_or("-".to_owned()), it.from.clone()]);
            return api.print(&group, || table(["SETTING", "VALUE", "FROM"], rows));
        }
        Action::Set { name, settings } => {
            api.send(Method::PATCH, &path(&name, ""), &serde_json::Value::from_iter(settings))?
        }
        Action::Pause { name, refuse } => {
            api.send(Method::POST, &path(&name, "/pause"), &json!({"refuse": refuse}))?
        }
        Action::Resume { name } => api.send(Method::POST, &path(&name, "/resume"), &())?,
    };
    api.print(&group, || describe(group.as_slice()))
}

fn describe(groups: &[GroupStatus]) -> String {
    let rows = groups.iter().map(|group| {
        let state = match group.pause.as_ref().map(|pause| &pause.refuse) {
            None => "open".to_owned(),
            Some(None) => "paused".to_owned(),
            Some(Some(message)) => format!("paused, refusing: {message}"),
        };
        let set = group.settings.iter().filter(|it| it.from != "default");
        let set = set.filter_map(|it| Some(format!("{}={}", it.key, it.value.as_ref()?.replace(", ", ","))));
        let name = group.name.clone() + if group.is_default { " (default)" } else { "" };
        [
            name,
            state,
            group.backends.to_string(),
            group.running.to_string(),
            group.waiting.to_string(),
            Vec::from_iter(set).join(" "),
        ]
    });
    table(["NAME", "STATE", "BACKENDS", "RUNNING", "WAITING", "SETTINGS"], rows)
}

//! Calls a running Segue's admin API.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::Method;
use serde_json::Value;

use crate::admin::ApiError;

#[derive(clap::Args)]
pub struct AdminApi {
    /// The admin listener. Credentials come from SEGUE_TOKEN, or SEGUE_USER and SEGUE_PASSWORD
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "SEGUE_ADMIN",
        default_value = "http://127.0.0.1:8090"
    )]
    admin: crate::engine::BaseUrl,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

// The arguments of a subcommand that has actions of its own. A doc comment here would become its help.
#[derive(clap::Args)]
pub struct WithApi<A: clap::Subcommand> {
    #[command(subcommand)]
    pub action: A,
    #[command(flatten)]
    pub api: AdminApi,
}

impl AdminApi {
    pub fn at(admin: crate::engine::BaseUrl) -> Self {
        Self { admin, json: false }
    }

    /// Null for an empty reply.
    pub fn call(&self, method: Method, path: &str, body: String) -> anyhow::Result<Value> {
        let mut request = crate::upstream::web_client()?.request(method, format!("{}{path}", self.admin));
        // Another instance behind this address may have taken the last edit.
        request = request.header(http::header::CACHE_CONTROL, "no-cache");
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if let Some(token) = variable("SEGUE_TOKEN") {
            request = request.bearer_auth(token);
        } else if let Some(user) = variable("SEGUE_USER") {
            request = request.basic_auth(user, variable("SEGUE_PASSWORD"));
        }
        let exchange = async {
            let reply = request.body(body).timeout(Duration::from_secs(40)).send().await?;
            reqwest::Result::Ok((reply.status(), reply.bytes().await?))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let hint =
            if self.admin.tls { "SSL_CERT_FILE names a private CA" } else { "with admin.tls, use https" };
        let (status, body) = runtime
            .block_on(exchange)
            .with_context(|| format!("no answer from Segue at {} ({hint})", self.admin))?;
        if !status.is_success() {
            let cause = serde_json::from_slice(&body).map(|error: ApiError| error.message);
            bail!("{status}: {}", cause.unwrap_or_else(|_| format!("is {} an admin listener?", self.admin)));
        }
        if body.is_empty() {
            Ok(Value::Null)
        } else {
            serde_json::from_slice(&body).context("the reply is not Segue's")
        }
    }

    /// Sends those of the fields that are set, and reads the answer.
    pub fn send<T: serde::de::DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        fields: &impl serde::Serialize,
    ) -> anyhow::Result<T> {
        let mut body = serde_json::json!(fields);
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let body = if body.is_null() { String::new() } else { body.to_string() };
        serde_json::from_value(self.call(method, path, body)?)
            .context("the reply is not one that this release knows")
    }

    pub fn get<T: serde::de::DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.send(Method::GET, path, &())
    }

    /// Gets a path, with a parameter for each field that is set.
    pub fn search(&self, path: &str, fields: &impl serde::Serialize) -> anyhow::Result<Value> {
        let mut search = url::form_urlencoded::Serializer::new(String::new());
        for (name, value) in
            serde_json::json!(fields).as_object().into_iter().flatten().filter(|(_, it)| !it.is_null())
        {
            search.append_pair(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        self.call(Method::GET, &format!("{path}?{}", search.finish()), String::new())
    }

    pub fn print(
        &self,
        value: &impl serde::Serialize,
        for_people: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(value)? } else { for_people() };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}

/// A client or another gateway may have chosen a name that would command the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.trim_fmt()
}

/// For a name in a path.
pub fn encoded(name: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC)
}

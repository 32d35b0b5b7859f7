//! Asks a service of the operator's for the group, by Trino Gateway's contract.

use std::collections::BTreeMap;

use anyhow::Context;
use http::{HeaderMap, HeaderName};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Decision, Submission};
use crate::config::ExternalSettings;
use crate::sql::{self, Facts};

const MAX_REPLY: usize = 1 << 20;
/// Trino Gateway's own limit on what it analyses.
const MAX_BODY: usize = 1_000_000;
/// These describe one hop or one body, so they pass in neither direction.
const FRAMING: &[&str] = &[
    "host",
    "connection",
    "keep-alive",
    "content-length",
    "content-type",
    "content-encoding",
    "transfer-encoding",
    "te",
    "trailer",
    "upgrade",
    "expect",
    "accept-encoding",
    "proxy-authorization",
    "http2-settings",
];

pub struct ExternalRouter {
    pub settings: ExternalSettings,
    pub client: reqwest::Client,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    routing_group: Option<String>,
    errors: Option<Vec<String>>,
    external_headers: Option<BTreeMap<String, Option<String>>>,
}

impl ExternalRouter {
    pub fn question(&self, submission: &Submission, facts: &Facts) -> reqwest::RequestBuilder {
        let client = submission.client();
        let is_masked =
            |text: &String| *sql::without_secrets(text.as_bytes(), &sql::Context::NONE) != *text.as_bytes();
        let prepares_secret = client.prepared_statements().values().any(is_masked);
        let sets_secret = client
            .session_properties()
            .iter()
            .any(|(name, value)| sql::property_without_secrets(name, value) != *value);
        let mut headers = HeaderMap::new();
        for (name, value) in submission.headers() {
            let is_credential = ["authorization", "cookie"].contains(&name.as_str())
                || name.as_str().ends_with("-extra-credential")
                || (prepares_secret && name.as_str().ends_with("-prepared-statement"))
                || (sets_secret && name.as_str().ends_with("-session"));
            let is_withheld = FRAMING.contains(&name.as_str())
                || self.settings.exclude_headers.contains(name)
                || (is_credential && (!self.settings.send_credentials || name == "cookie"));
            if !is_withheld {
                headers.append(name, value.clone());
            }
        }
        let body = describe(submission, facts);
        self.client.post(&self.settings.url.0).headers(headers).json(&body).timeout(self.settings.timeout)
    }

    pub async fn ask(&self, question: reqwest::RequestBuilder) -> anyhow::Result<Decision> {
        let reply = question.send().await.map_err(reqwest::Error::without_url)?;
        let text = crate::upstream::web_answer(reply, MAX_REPLY).await?;
        let answer: Answer =
            serde_json::from_slice(&text).ok().context("its answer is not the JSON expected")?;

        let errors = answer.errors.filter(|errors| self.settings.propagate_errors && !errors.is_empty());
        let set =
            answer.external_headers.into_iter().flatten().filter_map(|(name, value)| Some((name, value?)));
        let set =
            set.map(|(name, value)| Ok((name.parse::<HeaderName>()?, crate::engine::header_value(&value)?)));
        let mut headers = set.collect::<anyhow::Result<Vec<_>>>()?;
        headers.retain(|(name, _)| {
            !FRAMING.contains(&name.as_str()) && !self.settings.exclude_headers.contains(name)
        });
        Ok(Decision {
            group: answer.routing_group,
            refusal: errors.map(|errors| errors.join("; ")),
            headers,
            ..Decision::default()
        })
    }
}

fn describe(submission: &Submission, facts: &Facts) -> Value {
    let client = submission.client();
    let mut parameters: BTreeMap<_, Vec<_>> = BTreeMap::new();
    submission.parameters().for_each(|(name, value)| parameters.entry(name).or_default().push(value));
    // It lets its holder read the query's results.
    let has_slug = parameters.remove("slug").is_some();
    let sql = facts.inner_text.as_ref().map_or(&submission.statement.sql[..], String::as_bytes);
    let sql = if sql.len() < MAX_BODY { sql } else { b"" };
    let masked = client.with_context(|context| sql::without_secrets(sql, context));
    json!({
        "contentType": "application/json",
        "remoteUser": null,
        "method": submission.statement.method.as_str(),
        "requestURI": submission.statement.path(),
        "queryString": submission.statement.query_string().filter(|_| !has_slug),
        "session": null,
        "remoteAddr": submission.caller.address,
        "remoteHost": submission.caller.address,
        "parameters": parameters,
        "trinoRequestUser": {"user": submission.claimed_user(), "userInfo": submission.user_info},
        "trinoQueryProperties": {
            "body": String::from_utf8_lossy(&masked),
            "queryType": facts.kind.name,
            "resourceGroupQueryType": facts.kind.category.name(),
            "tables": facts.table_names(),
            "defaultCatalog": client.text(&client.names().catalog),
            "defaultSchema": client.text(&client.names().schema),
            "catalogs": facts.catalogs,
            "schemas": facts.schema_names(),
            "catalogSchemas": facts.schemas.iter().map(|parts| parts.join(".")).collect::<Vec<_>>(),
            "isNewQuerySubmission": submission.statement.method == http::Method::POST,
            "isQueryParsingSuccessful": facts.problem.is_none(),
            "errorMessage": facts.problem,
        },
    })
}

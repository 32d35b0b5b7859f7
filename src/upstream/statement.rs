//! Runs a statement to its end, for Segue's own use.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::{CallError, Endpoint, Forwarding, Role, Transport};
use crate::engine::BaseUrl;

const MAX_RESULT: usize = 8 << 20;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Runner {
    pub transport: Arc<Transport>,
    pub endpoint: Arc<Endpoint>,
    pub role: Role,
    pub headers: HeaderMap,
    /// For a backend that takes them.
    pub forwarding: HeaderMap,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<Row> {
    next_uri: Option<String>,
    data: Option<Vec<Row>>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub error_name: String,
}

/// Cancels the query if it is dropped before the end.
struct Progress<'r> {
    runner: &'r Runner,
    next: Option<String>,
}

impl Runner {
    /// The first column as text, or the query's own error.
    pub async fn run(&self, sql: &[u8]) -> Result<Result<Vec<String>, Failure>, CallError> {
        let (mut room, mut texts) = (MAX_RESULT, Vec::new());
        let keep = |rows: Vec<Vec<Value>>| {
            for text in rows.iter().filter_map(|row| row.first()?.as_str()) {
                room =
                    room.checked_sub(text.len() + 24).ok_or(CallError::Invalid("its answer is too large"))?;
                texts.push(text.to_owned());
            }
            Ok(())
        };
        Ok(self.follow(sql, keep).await?.map(|()| texts))
    }

    pub async fn count_rows(&self, sql: &[u8]) -> Result<Result<u64, Failure>, CallError> {
        let mut count = 0;
        let add = |rows: Vec<IgnoredAny>| {
            count += rows.len() as u64;
            Ok(())
        };
        Ok(self.follow(sql, add).await?.map(|()| count))
    }

    async fn follow<Row: DeserializeOwned>(
        &self,
        sql: &[u8],
        mut read: impl FnMut(Vec<Row>) -> Result<(), CallError>,
    ) -> Result<Result<(), Failure>, CallError> {
        let mut progress = Progress { runner: self, next: None };
        let mut body = self.call(&Method::POST, "/v1/statement", sql).await?;
        loop {
            let page: Page<Row> = serde_json::from_slice(&body)
                .map_err(|_| CallError::Invalid("its answer is not a page of results"))?;
            // Whatever host it names, since credentials go to no other.
            let target = |uri: &str| {
                BaseUrl::split(uri).map(|(_, target)| self.endpoint.url.without_prefix(target).to_owned())
            };
            progress.next = page.next_uri.as_deref().and_then(target);
            read(page.data.unwrap_or_default())?;
            match &progress.next {
                Some(next) => body = self.call(&Method::GET, next, b"").await?,
                None => return Ok(page.error.map_or(Ok(()), Err)),
            }
        }
    }

    async fn call(&self, method: &Method, target: &str, body: &[u8]) -> Result<Vec<u8>, CallError> {
        let headers = |forwarding| {
            let mut headers = self.headers.clone();
            headers.extend(if forwarding == Forwarding::Include {
                self.forwarding.clone()
            } else {
                HeaderMap::new()
            });
            headers
        };
        let reply = self.transport.send((&self.endpoint, self.role), method, target, headers, body).await?;
        match reply.status {
            StatusCode::OK => reply.read_to_end(MAX_RESULT).await,
            status => Err(CallError::Status(status)),
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if let (Some(next), Ok(runtime)) = (self.next.take(), tokio::runtime::Handle::try_current()) {
            let runner = self.runner.clone();
            runtime.spawn(async move {
                tokio::time::timeout(CANCEL_TIMEOUT, runner.call(&Method::DELETE, &next, b"")).await
            });
        }
    }
}

//! Asks an identity provider who holds a token that Segue cannot read, for rules.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use moka::future::Cache;
use ring::digest::{SHA256, digest};
use tokio::sync::Semaphore;

use crate::config::Secret;

const REMEMBER_FOR: Duration = Duration::from_secs(600);
const MAX_REMEMBERED: u64 = 5000;
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 16 << 10;
/// Anybody can send a new token with each statement.
const MAX_CALLS: usize = 16;

/// The claims of OpenID Connect's UserInfo.
pub type UserInfo = serde_json::Map<String, serde_json::Value>;

pub struct UserInfoService {
    url: Secret,
    client: reqwest::Client,
    /// By a digest of the header. A token that the provider refused has no claims.
    known: Cache<Vec<u8>, Option<Arc<UserInfo>>>,
    calls: Semaphore,
}

impl UserInfoService {
    pub fn new(url: Secret, client: reqwest::Client) -> Self {
        let known = Cache::builder().max_capacity(MAX_REMEMBERED).time_to_live(REMEMBER_FOR).build();
        Self { url, client, known, calls: Semaphore::new(MAX_CALLS) }
    }

    /// `None` if the request has no bearer token, or the provider does not accept it. The error is for the log.
    pub async fn of(&self, headers: &HeaderMap) -> Result<Option<Arc<UserInfo>>, String> {
        let is_bearer = |value: &&http::HeaderValue| {
            value.as_bytes().get(..7).is_some_and(|it| it.eq_ignore_ascii_case(b"bearer "))
        };
        let Some(token) = headers.get(AUTHORIZATION).filter(is_bearer) else { return Ok(None) };
        let ask = async {
            let _turn = self.calls.acquire().await?;
            let reply = self.client.get(&self.url.0).header(AUTHORIZATION, token).send().await;
            let reply = reply.map_err(reqwest::Error::without_url)?;
            if matches!(reply.status().as_u16(), 400 | 401 | 403) {
                return Ok(None);
            }
            let body = crate::upstream::web_answer(reply, MAX_ANSWER).await?;
            anyhow::Ok(Some(Arc::new(
                serde_json::from_slice(&body).map_err(|_| anyhow::anyhow!("its answer is not JSON"))?,
            )))
        };
        let key = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        match tokio::time::timeout(TIMEOUT, self.known.try_get_with(key, ask)).await {
            Ok(answer) => answer.map_err(|error| format!("{error:#}")),
            Err(_) => Err("it did not answer in time".to_owned()),
        }
    }
}

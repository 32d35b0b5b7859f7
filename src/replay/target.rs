//! A client of one cluster, or of Segue. Every query carries its own session.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::workload::Recorded;
use crate::engine::probe::{INFO_PATH, Info};
use crate::engine::{BaseUrl, Engine};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
const TRIES: u32 = 5;
const MAX_MESSAGE: usize = 300;

#[derive(Clone)]
pub struct TargetSettings {
    pub url: BaseUrl,
    pub engine: Option<Engine>,
    pub user: Option<String>,
    pub password: Option<String>,
    /// Queries run as their own users even though `user` is set.
    pub impersonate: bool,
    pub insecure: bool,
    pub headers: HeaderMap,
    pub timeout: Option<Duration>,
}

impl TargetSettings {
    pub fn new(url: BaseUrl) -> Self {
        Self {
            url,
            engine: None,
            user: None,
            password: None,
            impersonate: false,
            insecure: false,
            headers: HeaderMap::new(),
            timeout: None,
        }
    }
}

pub struct Target {
    pub settings: TargetSettings,
    engine: Engine,
    http: reqwest::Client,
    interrupted: watch::Sender<bool>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
pub struct Column {
    pub name: String,
    pub r#type: String,
}

type Reader<'a> = &'a mut (dyn FnMut(Vec<Box<RawValue>>) + Send);

pub enum Rows<'a> {
    Counted,
    Read(Reader<'a>),
}

/// One query on one side.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: Option<String>,
    pub millis: f64,
    pub queued_millis: u64,
    pub cpu_millis: u64,
    pub rows: u64,
    pub error: Option<Box<Failure>>,
    #[serde(skip)]
    pub columns: Vec<Column>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    #[serde(rename(deserialize = "errorName"))]
    pub name: String,
    #[serde(default)]
    pub message: String,
    #[serde(default, rename(deserialize = "errorType"), skip_serializing)]
    pub kind: String,
}

pub const INTERRUPTED: &str = "REPLAY_INTERRUPTED";

fn failure(name: &str, message: impl ToString) -> Box<Failure> {
    Box::new(Failure { name: name.to_owned(), message: message.to_string(), kind: String::new() })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<Row> {
    id: String,
    next_uri: Option<String>,
    columns: Option<Vec<Column>>,
    data: Option<Vec<Row>>,
    stats: Option<Stats>,
    error: Option<Box<Failure>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Stats {
    queued_time_millis: u64,
    cpu_time_millis: u64,
}

impl Target {
    /// Sending true on `interrupted` cancels its queries.
    pub async fn connect(settings: TargetSettings, interrupted: watch::Sender<bool>) -> Result<Self> {
        pingora::tls::install_default_crypto_provider();
        let http = reqwest::Client::builder()
            .no_proxy()
            .timeout(REQUEST_TIMEOUT)
            .tls_danger_accept_invalid_certs(settings.insecure)
            .build()?;
        let target = Self { engine: Engine::Trino, http, settings, interrupted };
        let engine = match target.settings.engine {
            Some(engine) => engine,
            None => target
                .detect()
                .await
                .with_context(|| format!("{} does not answer as Presto or Trino", target.settings.url))?,
        };
        Ok(Self { engine, ..target })
    }

    pub fn is_interrupted(&self) -> bool {
        *self.interrupted.borrow()
    }

    async fn detect(&self) -> Result<Engine> {
        let TargetSettings { url, headers, .. } = &self.settings;
        let info = self
            .request(Method::GET, &format!("{url}{INFO_PATH}"), headers)
            .send()
            .await?
            .error_for_status()?;
        Info::parse(&info.bytes().await?, b"")
            .and_then(|info| info.engine())
            .context("its engine is not known; set --engine")
    }

    fn request(&self, method: Method, url: &str, headers: &HeaderMap) -> reqwest::RequestBuilder {
        let request = self.http.request(method, url).headers(headers.clone());
        match (&self.settings.user, &self.settings.password) {
            (Some(user), Some(password)) => request.basic_auth(user, Some(password)),
            _ => request,
        }
    }

    fn headers(&self, query: &Recorded) -> HeaderMap {
        let TargetSettings { user, impersonate, .. } = &self.settings;
        let is_own = !query.user.is_empty() && (*impersonate || user.is_none());
        let user = if is_own { &query.user } else { user.as_deref().unwrap_or("segue-replay") };
        let encoded = |pairs: &std::collections::BTreeMap<String, String>| {
            let pair =
                |pair| url::form_urlencoded::Serializer::new(String::new()).extend_pairs([pair]).finish();
            pairs.iter().map(pair).collect::<Vec<_>>().join(",")
        };
        let names = self.engine.headers();
        let session: [(&HeaderName, &str); 8] = [
            (&names.user, user),
            (&names.source, if query.source.is_empty() { "segue-replay" } else { &query.source }),
            (&names.catalog, &query.catalog),
            // The engines refuse a schema without its catalog.
            (&names.schema, if query.catalog.is_empty() { "" } else { &query.schema }),
            (&names.time_zone, &query.time_zone),
            (&names.client_tags, &query.client_tags.join(",")),
            (&names.session, &encoded(&query.session)),
            (&names.prepared_statement, &encoded(&query.prepared)),
        ];
        let session = session.into_iter().filter(|(_, value)| !value.is_empty());
        let mut headers: HeaderMap = session
            .filter_map(|(name, value)| Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?)))
            .collect();
        if self.engine == Engine::Trino {
            // Without it, Trino rounds every time to milliseconds, and a difference below that is lost.
            headers
                .insert("x-trino-client-capabilities", HeaderValue::from_static("PATH,PARAMETRIC_DATETIME"));
        }
        headers.extend(self.settings.headers.clone());
        headers
    }

    /// Runs `sql` in the session of `query`. Rows pass a page at a time.
    pub async fn run(&self, query: &Recorded, sql: &str, rows: Rows<'_>) -> Run {
        let (headers, began, mut interrupted) =
            (self.headers(query), Instant::now(), self.interrupted.subscribe());
        let (mut run, mut next) = (Run::default(), None);
        let follow = async {
            match rows {
                Rows::Counted => {
                    self.follow(&headers, sql, (&mut run, &mut next), |_: Vec<IgnoredAny>| {}).await
                }
                Rows::Read(read) => self.follow(&headers, sql, (&mut run, &mut next), read).await,
            }
        };
        run.error = tokio::select! {
            biased;
            _ = async { drop(interrupted.wait_for(|is| *is).await) } => Some(failure(INTERRUPTED, "")),
            () = tokio::time::sleep(self.settings.timeout.unwrap_or(Duration::MAX)) => Some(failure("REPLAY_TIMEOUT", "it took over --timeout")),
            result = follow => result.err(),
        };
        run.millis = began.elapsed().as_micros() as f64 / 1000.0;
        run.error
            .iter_mut()
            .for_each(|error| error.message = error.message.chars().take(MAX_MESSAGE).collect());
        if let Some(next) = next {
            let _ = self.request(Method::DELETE, &next, &headers).timeout(CANCEL_TIMEOUT).send().await;
        }
        run
    }

    async fn follow<Row: DeserializeOwned>(
        &self,
        headers: &HeaderMap,
        sql: &str,
        (run, next): (&mut Run, &mut Option<String>),
        mut read: impl FnMut(Vec<Row>),
    ) -> Result<(), Box<Failure>> {
        let mut request = self
            .request(Method::POST, &format!("{}/v1/statement", self.settings.url), headers)
            .body(sql.to_owned());
        loop {
            let page: Page<Row> = serde_json::from_slice(&fetch(request).await?)
                .map_err(|_| failure("REPLAY_PROTOCOL", "the answer is not a page of results"))?;
            (*next, run.id) = (page.next_uri, run.id.take().or(Some(page.id)));
            if let Some(stats) = page.stats {
                (run.queued_millis, run.cpu_millis) = (stats.queued_time_millis, stats.cpu_time_millis);
            }
            if run.columns.is_empty() {
                run.columns = page.columns.unwrap_or_default();
            }
            if let Some(rows) = page.data {
                run.rows += rows.len() as u64;
                read(rows);
            }
            match next {
                Some(next) => request = self.request(Method::GET, next, headers),
                None => return page.error.map_or(Ok(()), Err),
            }
        }
    }
}

/// Every request of the protocol is safe to repeat.
async fn fetch(request: reqwest::RequestBuilder) -> Result<bytes::Bytes, Box<Failure>> {
    let mut problem = failure("REPLAY_PROTOCOL", "the next page's URL is not valid");
    for tries in 0..TRIES {
        let Some(request) = request.try_clone() else { break };
        let exchange = async { request.send().await.map(|reply| (reply.status(), reply.bytes())) };
        problem = match async {
            let (status, body) = exchange.await?;
            reqwest::Result::Ok((status, body.await?))
        }
        .await
        {
            Ok((http::StatusCode::OK, body)) => return Ok(body),
            Ok((status, _)) if matches!(status.as_u16(), 429 | 502..=504) => {
                failure(&format!("HTTP_{}", status.as_u16()), status)
            }
            Ok((status, body)) => {
                return Err(failure(&format!("HTTP_{}", status.as_u16()), String::from_utf8_lossy(&body)));
            }
            // The URL holds the query's slug.
            Err(error) => {
                failure("REPLAY_CONNECTION", format!("{:#}", anyhow::Error::from(error.without_url())))
            }
        };
        tokio::time::sleep(Duration::from_millis(50 << tries)).await;
    }
    Err(problem)
}

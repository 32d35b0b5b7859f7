//! A client of one cluster, or of Segue. Every query carries its own session.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::workload::Recorded;
use crate::engine::probe::{INFO_PATH, Info};
use crate::engine::{BaseUrl, Engine};
use crate::upstream::statement::{Column, End, Exchange, Execution, Page, Request, STATEMENT_PATH};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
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

impl Run {
    /// Notes what a page says, and gives its rows.
    fn note<Row>(&mut self, page: Page<Row>) -> Result<Option<Vec<Row>>, Box<Failure>> {
        let id = page.id.ok_or_else(Session::not_a_page)?;
        self.id.get_or_insert(id);
        if let Some(stats) = page.stats {
            self.queued_millis = stats.queued_time_millis;
            self.cpu_millis = stats.cpu_time_millis;
        }
        if self.columns.is_empty() {
            self.columns = page.columns.unwrap_or_default();
        }
        self.rows += page.data.as_ref().map_or(0, |rows| rows.len() as u64);
        Ok(page.data)
    }
}

#[derive(Serialize)]
pub struct Failure {
    pub name: String,
    pub message: String,
    #[serde(skip)]
    pub kind: String,
}

pub const INTERRUPTED: &str = "REPLAY_INTERRUPTED";

fn failure(name: &str, message: impl ToString) -> Box<Failure> {
    let message = message.to_string().chars().take(MAX_MESSAGE).collect();
    Box::new(Failure { name: name.to_owned(), message, kind: String::new() })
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
            .filter_map(|(name, value)| Some((name.clone(), crate::engine::header_value(value).ok()?)))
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
        match rows {
            Rows::Counted => self.run_with(query, sql, |_: Vec<IgnoredAny>| {}).await,
            Rows::Read(read) => self.run_with(query, sql, read).await,
        }
    }

    async fn run_with<Row: DeserializeOwned>(
        &self,
        query: &Recorded,
        sql: &str,
        mut read: impl FnMut(Vec<Row>),
    ) -> Run {
        let session = Session { target: self, headers: self.headers(query) };
        let (mut execution, mut run, began) = (Execution::new(&session), Run::default(), Instant::now());
        let read_page = |page| {
            if let Some(rows) = run.note(page)? {
                read(rows);
            }
            Ok(())
        };
        let stop = async { (self.reason_to_stop().await, began.elapsed()) };
        let (error, took) = match execution.follow(sql.as_bytes(), read_page, stop).await {
            Ok(End::Finished) => (None, began.elapsed()),
            Ok(End::Failed(own)) => {
                let mut error = failure(&own.error_name, own.message.unwrap_or_default());
                error.kind = own.error_type.unwrap_or_default();
                (Some(error), began.elapsed())
            }
            Ok(End::Stopped((reason, took))) => (Some(reason), took),
            Err(error) => (Some(error), began.elapsed()),
        };
        execution.cancel().await;
        Run { error, millis: took.as_micros() as f64 / 1000.0, ..run }
    }

    async fn reason_to_stop(&self) -> Box<Failure> {
        let mut interrupted = self.interrupted.subscribe();
        tokio::select! {
            biased;
            _ = async { drop(interrupted.wait_for(|is| *is).await) } => failure(INTERRUPTED, ""),
            () = tokio::time::sleep(self.settings.timeout.unwrap_or(Duration::MAX)) => failure("REPLAY_TIMEOUT", "it took over --timeout"),
        }
    }
}

/// A target, with the headers of one query.
struct Session<'t> {
    target: &'t Target,
    headers: HeaderMap,
}

impl Exchange for Session<'_> {
    type Error = Box<Failure>;

    async fn send(&self, request: Request<'_>) -> Result<Bytes, Box<Failure>> {
        let Self { target, headers } = self;
        match request {
            Request::Submit(sql) => {
                let url = format!("{}{STATEMENT_PATH}", target.settings.url);
                fetch(target.request(Method::POST, &url, headers).body(sql.to_vec())).await
            }
            Request::Poll(uri) => fetch(target.request(Method::GET, uri, headers)).await,
            // It is sent once, so that a cluster that is down does not hold up the replay.
            Request::Cancel(uri) => match target.request(Method::DELETE, uri, headers).send().await {
                Ok(_) => Ok(Bytes::new()),
                Err(error) => Err(connection_failure(error)),
            },
        }
    }

    fn not_a_page() -> Box<Failure> {
        failure("REPLAY_PROTOCOL", "the answer is not a page of results")
    }
}

/// Leaves out the URL, which holds the query's slug.
fn connection_failure(error: reqwest::Error) -> Box<Failure> {
    failure("REPLAY_CONNECTION", format!("{:#}", anyhow::Error::from(error.without_url())))
}

/// Every request of the protocol is safe to repeat.
async fn fetch(request: reqwest::RequestBuilder) -> Result<Bytes, Box<Failure>> {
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
            Err(error) => connection_failure(error),
        };
        tokio::time::sleep(Duration::from_millis(50 << tries)).await;
    }
    Err(problem)
}

//! The client's side of the statement protocol: post, follow `nextUri`, cancel.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::{CallError, Endpoint, Forwarding, Role, Transport};
use crate::engine::BaseUrl;

pub const STATEMENT_PATH: &str = "/v1/statement";
const MAX_RESULT: usize = 8 << 20;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Request<'a> {
    /// A POST of this statement.
    Submit(&'a [u8]),
    /// A GET of this URI.
    Poll(&'a str),
    /// A DELETE of this URI.
    Cancel(&'a str),
}

/// One HTTP exchange with a cluster.
pub trait Exchange {
    type Error;

    /// Gives the body of a reply whose status is 200.
    fn send(&self, request: Request<'_>) -> impl Future<Output = Result<Bytes, Self::Error>> + Send;

    /// The error for a body that is not a page of results.
    fn not_a_page() -> Self::Error;
}

/// What one reply says about its query, short of how that ended.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<Row> {
    pub id: Option<String>,
    pub columns: Option<Vec<Column>>,
    pub data: Option<Vec<Row>>,
    pub stats: Option<Stats>,
    next_uri: Option<String>,
    error: Option<Failure>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
pub struct Column {
    pub name: String,
    pub r#type: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stats {
    pub queued_time_millis: u64,
    pub cpu_time_millis: u64,
}

/// A query's own error.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub error_name: String,
    pub error_type: Option<String>,
    pub message: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum End<Why> {
    Finished,
    Failed(Failure),
    Stopped(Why),
}

/// One run of one statement. Unless it has finished or failed, its owner must cancel it.
pub struct Execution<'e, E> {
    exchange: &'e E,
    next_uri: Option<String>,
}

impl<'e, E: Exchange> Execution<'e, E> {
    pub fn new(exchange: &'e E) -> Self {
        Self { exchange, next_uri: None }
    }

    /// Gives each page to `read`, until the query ends or `stop` completes.
    pub async fn follow<Row: DeserializeOwned, Why>(
        &mut self,
        sql: &[u8],
        mut read: impl FnMut(Page<Row>) -> Result<(), E::Error>,
        stop: impl Future<Output = Why>,
    ) -> Result<End<Why>, E::Error> {
        let mut stop = pin!(stop);
        let mut is_posted = false;
        let mut post = pin!(self.exchange.send(Request::Submit(sql)));
        let first_reply = async {
            is_posted = true;
            post.as_mut().await
        };
        let mut body = match unless_stopped(first_reply, &mut stop).await {
            Ok(reply) => reply?,
            Err(why) => {
                // Only the reply says how to cancel the query. If none comes, the query is never
                // polled, and the engines start none before its first poll.
                if is_posted && let Ok(Ok(body)) = timeout(CANCEL_TIMEOUT, post).await {
                    let _ = self.take_page(&body, &mut read);
                }
                return Ok(End::Stopped(why));
            }
        };
        loop {
            let failure = self.take_page(&body, &mut read)?;
            let Some(next_uri) = &self.next_uri else {
                return Ok(failure.map_or(End::Finished, End::Failed));
            };
            body = match unless_stopped(self.exchange.send(Request::Poll(next_uri)), &mut stop).await {
                Ok(reply) => reply?,
                Err(why) => return Ok(End::Stopped(why)),
            };
        }
    }

    /// Notes the next URI before `read` can fail, so that the query can still be cancelled.
    fn take_page<Row: DeserializeOwned>(
        &mut self,
        body: &[u8],
        read: &mut impl FnMut(Page<Row>) -> Result<(), E::Error>,
    ) -> Result<Option<Failure>, E::Error> {
        let mut page: Page<Row> = serde_json::from_slice(body).map_err(|_| E::not_a_page())?;
        self.next_uri = page.next_uri.take();
        let failure = page.error.take();
        read(page)?;
        Ok(failure)
    }

    /// Does nothing if the query has ended. A cluster that misses this abandons the query by itself.
    pub async fn cancel(&mut self) {
        if let Some(next_uri) = &self.next_uri {
            let _ = timeout(CANCEL_TIMEOUT, self.exchange.send(Request::Cancel(next_uri))).await;
            self.next_uri = None;
        }
    }
}

/// Does not begin `work` if `stop` is complete already.
async fn unless_stopped<T, Why>(
    work: impl Future<Output = T>,
    stop: impl Future<Output = Why>,
) -> Result<T, Why> {
    tokio::select! {
        biased;
        why = stop => Err(why),
        done = work => Ok(done),
    }
}

/// Runs statements on one backend, for Segue's own use.
#[derive(Clone)]
pub struct Runner {
    pub transport: Arc<Transport>,
    pub endpoint: Arc<Endpoint>,
    pub role: Role,
    pub headers: HeaderMap,
    /// For a backend that takes them.
    pub forwarding: HeaderMap,
}

impl Runner {
    /// The first column as text, or the query's own error.
    pub async fn run(&self, sql: &[u8]) -> Result<Result<Vec<String>, Failure>, CallError> {
        let (mut room, mut texts) = (MAX_RESULT, Vec::new());
        let keep = |page: Page<Vec<Value>>| {
            for text in page.data.iter().flatten().filter_map(|row| row.first()?.as_str()) {
                room =
                    room.checked_sub(text.len() + 24).ok_or(CallError::Invalid("its answer is too large"))?;
                texts.push(text.to_owned());
            }
            Ok(())
        };
        match self.follow(sql, keep, pending::<Infallible>()).await? {
            End::Finished => Ok(Ok(texts)),
            End::Failed(failure) => Ok(Err(failure)),
        }
    }

    /// If `stop` completes first, this returns once the query is cancelled. The reply to the DELETE may take
    /// 5 s, and so may the reply to a POST that was in flight.
    pub async fn follow<Row: DeserializeOwned, Why>(
        &self,
        sql: &[u8],
        read: impl FnMut(Page<Row>) -> Result<(), CallError>,
        stop: impl Future<Output = Why>,
    ) -> Result<End<Why>, CallError> {
        let mut guard = CancelOnDrop(Execution::new(self));
        let end = guard.0.follow(sql, read, stop).await?;
        guard.0.cancel().await;
        Ok(end)
    }

    /// Ignores the host that the URI names, since credentials go to no other than the backend's.
    fn target<'u>(&self, uri: &'u str) -> Result<&'u str, CallError> {
        let (_, target) = BaseUrl::split(uri).ok_or_else(Self::not_a_page)?;
        Ok(self.endpoint.url.without_prefix(target))
    }
}

impl Exchange for Runner {
    type Error = CallError;

    async fn send(&self, request: Request<'_>) -> Result<Bytes, CallError> {
        let (method, target, body): (_, _, &[u8]) = match request {
            Request::Submit(sql) => (Method::POST, STATEMENT_PATH, sql),
            Request::Poll(uri) => (Method::GET, self.target(uri)?, b""),
            Request::Cancel(uri) => (Method::DELETE, self.target(uri)?, b""),
        };
        let headers = |forwarding| {
            let mut headers = self.headers.clone();
            if forwarding == Forwarding::Include {
                headers.extend(self.forwarding.clone());
            }
            headers
        };
        let reply = self.transport.send((&self.endpoint, self.role), &method, target, headers, body).await?;
        match reply.status {
            StatusCode::OK => Ok(reply.read_to_end(MAX_RESULT).await?.into()),
            status => Err(CallError::Status(status)),
        }
    }

    fn not_a_page() -> CallError {
        CallError::Invalid("its answer is not a page of results")
    }
}

/// Cancels the query in the background if it is dropped before the end.
struct CancelOnDrop<'r>(Execution<'r, Runner>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let (Some(next_uri), Ok(runtime)) = (self.0.next_uri.take(), tokio::runtime::Handle::try_current())
        {
            let runner = self.0.exchange.clone();
            runtime.spawn(
                async move { Execution { exchange: &runner, next_uri: Some(next_uri) }.cancel().await },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
    use tokio::sync::oneshot;
    use tokio::time::{Instant, sleep};

    use serde::de::IgnoredAny;

    use super::*;
    use crate::config::Config;

    const FIRST: &str = r#"{"id":"q","nextUri":"http://127.0.0.1:1/next/1","data":[["a"]]}"#;

    /// A request's method and path, and the means to answer it.
    type Call = (String, oneshot::Sender<&'static str>);

    /// A runner, and the requests that its backend gets.
    async fn backend() -> (Runner, UnboundedReceiver<Call>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (calls, received) = unbounded_channel();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut lines = BufReader::new(stream).lines();
                let line = lines.next_line().await.unwrap().unwrap().replace(" HTTP/1.1", "");
                while !lines.next_line().await.unwrap().unwrap().is_empty() {}
                let (reply, body) = oneshot::channel::<&str>();
                calls.send((line, reply)).unwrap();
                if let Ok(body) = body.await {
                    let reply = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}");
                    lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
                }
            }
        });
        let runner = Runner {
            transport: Arc::new(Transport::new(&Config::load(None).unwrap().timeouts)),
            endpoint: Arc::new(Endpoint::new(url.parse().unwrap())),
            role: Role::Segue,
            headers: HeaderMap::new(),
            forwarding: HeaderMap::new(),
        };
        (runner, received)
    }

    async fn expect(calls: &mut UnboundedReceiver<Call>, request: &str) -> oneshot::Sender<&'static str> {
        let (line, reply) = timeout(Duration::from_secs(20), calls.recv()).await.unwrap().unwrap();
        assert_eq!(line, request);
        reply
    }

    async fn count_rows(runner: &Runner) -> Result<Result<u64, Failure>, CallError> {
        let mut rows = 0;
        let add = |page: Page<IgnoredAny>| {
            rows += page.data.map_or(0, |rows| rows.len() as u64);
            Ok(())
        };
        match runner.follow(b"", add, pending::<Infallible>()).await? {
            End::Finished => Ok(Ok(rows)),
            End::Failed(failure) => Ok(Err(failure)),
        }
    }

    #[tokio::test]
    async fn a_query_that_ends_gives_its_count_or_its_error() {
        let failure = Failure { error_name: "X".into(), error_type: None, message: None };
        for (last, expected) in [
            (r#"{"id":"q","data":[["b"],["c"]]}"#, Ok(Ok(3))),
            (r#"{"id":"q","error":{"errorName":"X","message":null}}"#, Ok(Err(failure))),
            (r#"{"id":"q","nextUri":"nowhere"}"#, Err(Runner::not_a_page())),
        ] {
            let (runner, mut calls) = backend().await;
            let cluster = async {
                expect(&mut calls, "POST /v1/statement").await.send(FIRST).unwrap();
                expect(&mut calls, "GET /next/1").await.send(last).unwrap();
            };
            assert_eq!(tokio::join!(count_rows(&runner), cluster).0, expected);
            assert!(calls.is_empty());
        }
    }

    #[tokio::test]
    async fn a_stop_during_the_post_cancels_the_query_before_it_returns() {
        let (runner, mut calls) = backend().await;
        let (stop, stopped) = oneshot::channel::<()>();
        let mut counting = tokio::spawn(async move {
            runner.follow(b"", |_: Page<IgnoredAny>| Ok(()), async { stopped.await.unwrap() }).await
        });
        let post = expect(&mut calls, "POST /v1/statement").await;
        stop.send(()).unwrap();
        tokio::task::yield_now().await;
        post.send(FIRST).unwrap();
        let delete = expect(&mut calls, "DELETE /next/1").await;
        assert!(timeout(Duration::from_millis(50), &mut counting).await.is_err());
        delete.send("").unwrap();
        assert_eq!(counting.await.unwrap(), Ok(End::Stopped(())));
    }

    #[tokio::test]
    async fn a_run_that_is_dropped_cancels_its_query() {
        let (runner, mut calls) = backend().await;
        let running = tokio::spawn(async move { runner.run(b"").await });
        expect(&mut calls, "POST /v1/statement").await.send(FIRST).unwrap();
        let poll = expect(&mut calls, "GET /next/1").await;
        running.abort();
        assert!(running.await.unwrap_err().is_cancelled());
        drop(poll);
        expect(&mut calls, "DELETE /next/1").await;
    }

    /// Answers a POST after a delay, and nothing else at all.
    struct Stalling {
        delay: Duration,
        seen: Mutex<Vec<&'static str>>,
    }

    impl Exchange for Stalling {
        type Error = ();

        async fn send(&self, request: Request<'_>) -> Result<Bytes, ()> {
            let (method, delay) = match request {
                Request::Submit(_) => ("POST", self.delay),
                Request::Poll(_) => ("GET", Duration::MAX),
                Request::Cancel(_) => ("DELETE", Duration::MAX),
            };
            self.seen.lock().push(method);
            sleep(delay).await;
            Ok(FIRST.into())
        }

        fn not_a_page() {}
    }

    #[tokio::test(start_paused = true)]
    async fn a_stop_waits_only_so_long_for_a_cluster_that_stalls() {
        for (post_takes, stop_at, requests, seconds) in [
            (1, 0, &[][..], 0),
            (1, 2, &["POST", "GET", "DELETE"], 7),
            (3, 2, &["POST", "DELETE"], 8),
            (60, 2, &["POST"], 7),
        ] {
            let cluster = Stalling { delay: Duration::from_secs(post_takes), seen: Mutex::default() };
            let (mut execution, began) = (Execution::new(&cluster), Instant::now());
            let stop = async {
                if stop_at > 0 {
                    sleep(Duration::from_secs(stop_at)).await;
                }
            };
            let end = execution.follow(b"", |_: Page<IgnoredAny>| Ok(()), stop).await;
            execution.cancel().await;
            assert_eq!(end, Ok(End::Stopped(())));
            assert_eq!((&cluster.seen.lock()[..], began.elapsed().as_secs()), (requests, seconds));
        }
    }
}

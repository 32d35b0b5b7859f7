//! A client of the statement protocol that never retries, and that a test can move one poll at a time.

use std::io::Read;
use std::net::SocketAddr;

use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Method, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Engine, Segue, Value};

pub fn http() -> reqwest::Client {
    thread_local! {
        static CLIENT: reqwest::Client = {
            pingora::tls::install_default_crypto_provider();
            let builder = reqwest::Client::builder().no_proxy().tls_certs_only([reqwest::Certificate::from_der(super::pki::CA.der()).unwrap()]).redirect(reqwest::redirect::Policy::none());
            // No connection is kept, so that a server that was killed fails only the requests meant for it.
            builder.pool_max_idle_per_host(0).http1_max_headers(300).build().unwrap()
        };
    }
    CLIENT.with(Clone::clone)
}

/// Sends bytes as they are, and reads until the server closes the connection.
pub async fn raw_exchange(address: SocketAddr, request: impl AsRef<[u8]>) -> String {
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    let mut reply = Vec::new();
    // A server that refuses early may reset the connection at either step.
    let _ = stream.write_all(request.as_ref()).await;
    let _ = stream.read_to_end(&mut reply).await;
    String::from_utf8_lossy(&reply).into_owned()
}

async fn decoded(reply: Response) -> Vec<u8> {
    let encoding = reply.headers().get("content-encoding").cloned();
    let body = reply.bytes().await.unwrap();
    match encoding.as_ref().map(|encoding| encoding.to_str().unwrap()) {
        None => body.into(),
        Some("zstd") => zstd::decode_all(&body[..]).unwrap(),
        Some(other) => {
            assert_eq!(other, "gzip");
            let mut plain = Vec::new();
            flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).unwrap();
            plain
        }
    }
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub engine: Engine,
    pub headers: HeaderMap,
    /// In place of the one that keeps no connection.
    pub http: Option<reqwest::Client>,
}

impl Client {
    pub fn new(url: &str, engine: Engine) -> Self {
        Self { url: url.to_owned(), engine, headers: HeaderMap::new(), http: None }.with("user", "ann")
    }

    /// Sets a header of the client's family, such as `source`.
    pub fn with(self, suffix: &str, value: &str) -> Self {
        let name = format!("x-{}-{suffix}", self.engine);
        self.header(&name, value)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub async fn post(&self, sql: &str) -> Response {
        let request = self
            .http
            .clone()
            .unwrap_or_else(http)
            .post(format!("{}/v1/statement", self.url))
            .headers(self.headers.clone());
        request.body(sql.to_owned()).send().await.unwrap()
    }

    pub async fn submit(&self, sql: &str) -> Query {
        let mut query = Query { client: self.clone(), ..Query::default() };
        query.take(self.post(sql).await).await;
        query.first_id = query.id.clone();
        query
    }

    pub async fn run(&self, sql: &str) -> Query {
        self.submit(sql).await.finish().await
    }

    /// What a plain read is told as it joins the queue, which it then leaves.
    pub async fn why_it_waits(&self) -> String {
        let query = self.submit("SELECT 1").await;
        query.send(Method::DELETE).await;
        query.page["warnings"][0]["message"].as_str().unwrap_or_default().to_owned()
    }

    /// The name of the simulator that runs a plain read.
    pub async fn backend(&self) -> String {
        self.run("SELECT 1").await.backend()
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new("", Engine::Trino)
    }
}

#[derive(Clone, Default)]
pub struct Query {
    pub client: Client,
    pub id: String,
    pub first_id: String,
    pub next: Option<String>,
    /// The latest page, without its rows.
    pub page: Value,
    pub rows: Vec<Value>,
    pub segments: Vec<Value>,
    /// Of all replies so far.
    pub headers: HeaderMap,
}

impl Query {
    async fn take(&mut self, reply: Response) {
        let status = reply.status();
        self.headers.extend(reply.headers().clone());
        let body = decoded(reply).await;
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
        self.page = serde_json::from_slice(&body).unwrap();
        self.id = self.page["id"].as_str().unwrap().to_owned();
        self.next = self.page["nextUri"].as_str().map(str::to_owned);
        match self.page["data"].take() {
            Value::Array(rows) => self.rows.extend(rows),
            data => self.segments.extend(data["segments"].as_array().into_iter().flatten().cloned()),
        }
    }

    pub async fn send(&self, method: Method) -> Response {
        // As the Java clients do, it sends little more than the user and credentials.
        let mut headers = self.client.headers.clone();
        headers.remove(format!("x-{}-transaction-id", self.client.engine));
        headers.remove(format!("x-{}-routing-group", self.client.engine));
        self.client
            .http
            .clone()
            .unwrap_or_else(http)
            .request(method, self.next.as_ref().unwrap())
            .headers(headers)
            .send()
            .await
            .unwrap()
    }

    pub async fn poll(&mut self) {
        self.take(self.send(Method::GET).await).await;
    }

    /// Sends what follows to another instance, as a load balancer might.
    pub fn move_to(&mut self, segue: &Segue) {
        if let Some(next) = &mut self.next {
            *next = format!("{}{}", segue.url, &next[next.find("/v1/").unwrap()..]);
        }
    }

    pub async fn poll_until_rows(&mut self) {
        while self.rows.is_empty() {
            self.poll().await;
        }
    }

    pub async fn finish(mut self) -> Self {
        while self.next.is_some() {
            self.poll().await;
        }
        self
    }

    pub async fn finish_by_turns(mut self, instances: &[&Segue]) -> Self {
        for segue in instances.iter().cycle() {
            if self.next.is_none() {
                break;
            }
            self.move_to(segue);
            self.poll().await;
        }
        self
    }

    /// `NAME: message`, or nothing.
    pub fn error(&self) -> String {
        let error = &self.page["error"];
        error["errorName"]
            .as_str()
            .map_or_else(String::new, |name| format!("{name}: {}", error["message"].as_str().unwrap()))
    }

    pub fn reply_header(&self, suffix: &str) -> String {
        self.headers[format!("x-{}-{suffix}", self.client.engine)].to_str().unwrap().to_owned()
    }

    /// The name of the simulator that gave the rows, having checked that none is lost or repeated.
    pub fn backend(&self) -> String {
        assert_eq!(self.error(), "");
        for (index, row) in self.rows.iter().enumerate() {
            assert_eq!((&row[0], &row[1]), (&self.rows[0][0], &index.into()));
        }
        self.rows[0][0].as_str().unwrap().to_owned()
    }
}

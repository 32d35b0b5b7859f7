//! The questions that Segue asks a cluster on its own account.

use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::{CallError, Endpoint, Forwarding, Reply, Role, Transport};
use crate::config::Credentials;
use crate::engine::probe::{self, Info, Load};
use crate::engine::{Engine, QueryId};
use crate::link::{BackendId, SENT_TO};

const MAX_ANSWER: usize = 4 << 20;

pub struct Prober<'a> {
    pub transport: &'a Transport,
    pub endpoint: &'a Endpoint,
    /// `None` for a service that is no backend.
    pub backend_id: Option<BackendId>,
    pub credentials: &'a Credentials,
    pub engine: Option<Engine>,
}

impl<'a> Prober<'a> {
    pub async fn info(&self, timeout: Duration) -> Result<Info, CallError> {
        let detect = async {
            if let Some(engine @ Engine::Streaming(_)) = self.engine {
                return self.readiness(engine).await;
            }
            let info = self.coordinator_info().await;
            let is_unsure = matches!(&info, Err(CallError::Status(_)) | Ok(Info { version: None, .. }));
            for (engine, _) in Engine::all_streaming().filter(|_| is_unsure && self.engine.is_none()) {
                // Anything may say 503, so only a 200 identifies it.
                if let Ok(info @ Info { starting: false, .. }) = self.readiness(engine).await {
                    return Ok(info);
                }
            }
            info
        };
        tokio::time::timeout(timeout, detect).await.unwrap_or(Err(CallError::TimedOut))
    }

    async fn readiness(&self, engine: Engine) -> Result<Info, CallError> {
        let starting = match self.get(engine.streaming().map_or("/", |it| it.readiness_path()), None).await {
            Err(CallError::Status(StatusCode::SERVICE_UNAVAILABLE)) => true,
            answer => answer.map(|_| false)?,
        };
        Ok(Info { starting, streaming: Some(engine), ..Info::default() })
    }

    async fn coordinator_info(&self) -> Result<Info, CallError> {
        match tokio::join!(self.get(probe::INFO_PATH, None), self.get(probe::STATE_PATH, None)) {
            (Ok(info), state) => Info::parse(&info, &state.unwrap_or_default())
                .ok_or(CallError::Invalid("its /v1/info is not Presto's or Trino's")),
            // A secured Presto wants a login even for this. It is there, and clients bring their own.
            (Err(CallError::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)), _) => {
                Ok(Info { refuses_probes: true, ..Info::default() })
            }
            (Err(CallError::Status(StatusCode::LOOP_DETECTED)), _) => {
                Err(CallError::Invalid("its address is Segue's own"))
            }
            (Err(error), _) => Err(error),
        }
    }

    /// `None` if the cluster won't say. The engine is the one whose statistics answered.
    /// `ui_login` keeps a cookie from one call to the next.
    pub async fn load(&self, ui_login: &mut Option<HeaderValue>) -> Option<(Engine, Load)> {
        if let Some(Engine::Streaming(_)) = self.engine {
            return None;
        }
        if self.engine != Some(Engine::Trino)
            && let Ok(body) = self.get(probe::PRESTO_LOAD_PATH, None).await
        {
            return Some((Engine::Presto, Load::from_json(&body)?));
        }
        if self.engine == Some(Engine::Presto) {
            return None;
        }
        let metrics = self.get(probe::TRINO_METRICS_PATH, None).await.ok();
        let load = metrics.and_then(|body| Load::from_trino_metrics(&body));
        // Only the web UI tells a coordinator without workers from one that does the work itself.
        let from_ui = match load {
            Some(Load { workers: None, .. }) => self.trino_ui_load(ui_login).await,
            _ => None,
        };
        Some((Engine::Trino, from_ui.or(load)?))
    }

    async fn trino_ui_load(&self, login: &mut Option<HeaderValue>) -> Option<Load> {
        if login.is_none() {
            *login = self.log_in_to_trino_ui().await;
        }
        let body = self.get(probe::TRINO_UI_LOAD_PATH, Some(login.as_ref()?)).await;
        body.inspect_err(|_| *login = None).ok().and_then(|body| Load::from_json(&body))
    }

    async fn log_in_to_trino_ui(&self) -> Option<HeaderValue> {
        let (user, password) =
            (&self.credentials.user, self.credentials.password.as_ref().map_or("", |it| &it.0));
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("username", user)
            .append_pair("password", password)
            .finish();
        let json = serde_json::json!({"username": user, "password": password}).to_string();
        match self.log_in(probe::TRINO_FORM_LOGIN_PATH, "application/x-www-form-urlencoded", &form).await {
            None => self.log_in(probe::TRINO_JSON_LOGIN_PATH, "application/json", &json).await,
            cookie => cookie,
        }
    }

    async fn log_in(&self, path: &str, content_type: &'static str, body: &str) -> Option<HeaderValue> {
        let headers = |forwarding| {
            let mut headers = self.all_headers(forwarding);
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
            headers
        };
        let sending =
            self.transport.send((self.endpoint, Role::Segue), &Method::POST, path, headers, body.as_bytes());
        let reply = sending.await.ok()?;
        let cookie = cookie::Cookie::parse(reply.headers().get(SET_COOKIE)?.to_str().ok()?).ok()?;
        cookie.stripped().to_string().parse().ok()
    }

    pub async fn has_query(&self, id: QueryId) -> Result<bool, CallError> {
        // The status says it all, and the body can run to megabytes.
        match self.send(&Method::GET, &format!("/v1/query/{id}"), None).await?.status {
            StatusCode::OK => Ok(true),
            StatusCode::GONE | StatusCode::NOT_FOUND => Ok(false),
            status => Err(CallError::Status(status)),
        }
    }

    pub async fn get(&self, target: &str, cookie: Option<&HeaderValue>) -> Result<Vec<u8>, CallError> {
        let reply = self.send(&Method::GET, target, cookie).await?;
        let status = reply.status;
        let body = reply.read_to_end(MAX_ANSWER).await?;
        if status == StatusCode::OK { Ok(body) } else { Err(CallError::Status(status)) }
    }

    pub async fn send(
        &self,
        method: &Method,
        target: &str,
        cookie: Option<&HeaderValue>,
    ) -> Result<Reply<'a>, CallError> {
        let headers = |forwarding| {
            let mut headers = self.all_headers(forwarding);
            headers.extend(cookie.map(|cookie| (COOKIE, cookie.clone())));
            headers
        };
        self.transport.send((self.endpoint, Role::Segue), method, target, headers, b"").await
    }

    fn all_headers(&self, forwarding: Forwarding) -> HeaderMap {
        let mut headers = self.headers();
        headers.extend(self.backend_id.map(|backend_id| (SENT_TO.clone(), backend_id.header_value())));
        headers.extend(if forwarding == Forwarding::Include { self.forwarding() } else { HeaderMap::new() });
        headers
    }

    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Ok(user) = crate::engine::header_value(&self.credentials.user) {
            headers.insert(&self.engine.unwrap_or(Engine::Trino).headers().user, user);
        }
        headers.extend(self.credentials.authorization.clone().map(|value| (AUTHORIZATION, value)));
        headers
    }

    /// Behind TLS termination, Trino checks a password only on a request marked as secure.
    pub fn forwarding(&self) -> HeaderMap {
        let secure = self.endpoint.url.tls || self.credentials.authorization.is_some();
        let scheme = HeaderValue::from_static(if secure { "https" } else { "http" });
        HeaderMap::from_iter([(HeaderName::from_static("x-forwarded-proto"), scheme)])
    }
}

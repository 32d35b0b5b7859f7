//! A new statement, and who sent it. Routing, limits, history and the cluster all see this one request.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use crate::engine::{BaseUrl, ClientHeaders, Engine, Statement, header_text};
use crate::identity::{self, Caller, Principal, UserInfo};
use crate::sql::Facts;

#[derive(Clone)]
pub struct Submission {
    pub statement: Statement,
    pub principal: Principal,
    pub caller: Arc<Caller>,
    /// `None` for a client of Presto or Trino.
    pub streaming: Option<Streaming>,
    /// What the identity provider says of the holder of its token, if it was asked.
    pub(super) user_info: Option<Arc<UserInfo>>,
    /// Rules see these as well as the statement's headers.
    hop_headers: Vec<(HeaderName, HeaderValue)>,
}

/// What a streaming engine's request says of its way.
#[derive(Clone, Copy)]
pub struct Streaming {
    pub engine: Engine,
    /// The index of the tier that the engine's own router would choose, and why.
    pub tier: Option<(usize, &'static str)>,
}

impl Submission {
    pub fn new(request: &Parts, sql: Bytes, caller: &Arc<Caller>) -> Self {
        let statement = Statement {
            method: request.method.clone(),
            target: request.uri.path_and_query().map_or("", |target| target.as_str()).to_owned(),
            headers: caller.for_cluster(&request.headers),
            sql,
            set_by_router: Vec::new(),
        };
        Self {
            principal: Principal::of(&statement.client()),
            statement,
            caller: caller.clone(),
            streaming: None,
            user_info: None,
            hop_headers: caller.hop_headers(&request.headers),
        }
    }

    /// Sets a header for the external router, which may name another user.
    pub(super) fn set_header(&mut self, name: HeaderName, value: HeaderValue) {
        self.statement.set_by_router.push(name.clone());
        self.statement.headers.insert(name, value);
        self.principal = Principal::of(&self.client());
    }

    pub fn client(&self) -> ClientHeaders<'_> {
        self.statement.client()
    }

    /// The user as Trino Gateway gives it to rules and the external router.
    pub(super) fn claimed_user(&self) -> Option<String> {
        let subject = || Some(self.user_info.as_ref()?.get("sub")?.as_str()?.to_owned());
        identity::claimed_user(&self.client(), &self.caller.config.routing.token_user_field).or_else(subject)
    }

    pub fn facts(&self) -> Facts {
        self.client().with_context(|context| crate::sql::analyze(&self.statement.sql, context))
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        self.statement.headers.iter().chain(self.hop_headers.iter().map(|(name, value)| (name, value)))
    }

    pub(super) fn header<N>(&self, name: N) -> Option<Cow<'_, str>>
    where
        N: http::header::AsHeaderName + AsRef<str> + Copy,
    {
        let of_hop = || self.hop_headers.iter().find(|(hop, _)| hop == name.as_ref()).map(|(_, value)| value);
        let value = self.statement.headers.get(name).or_else(of_hop)?;
        Some(header_text(value.as_bytes()))
    }

    pub(super) fn parameters(&self) -> url::form_urlencoded::Parse<'_> {
        url::form_urlencoded::parse(self.statement.query_string().unwrap_or_default().as_bytes())
    }

    pub(super) fn server(&self) -> Option<BaseUrl> {
        self.caller.origin.parse().ok()
    }
}

/// A submission as rules see it. It keeps what many rules may ask for.
pub struct RuleInput<'a> {
    pub submission: &'a Submission,
    pub facts: &'a Facts,
    user: OnceCell<Option<String>>,
    text: OnceCell<String>,
}

impl<'a> RuleInput<'a> {
    pub fn new(submission: &'a Submission, facts: &'a Facts) -> Self {
        Self { submission, facts, user: OnceCell::new(), text: OnceCell::new() }
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.user.get_or_init(|| self.submission.claimed_user()).as_deref()
    }

    pub(super) fn text(&self) -> &str {
        let whole =
            || self.text.get_or_init(|| String::from_utf8_lossy(&self.submission.statement.sql).into_owned());
        self.facts.inner_text.as_ref().unwrap_or_else(whole)
    }
}

/// For tests, benchmarks and fuzzers: a POST from 10.0.0.1 to `https://presto.example`, under default settings.
#[doc(hidden)]
pub fn example_submission(target: &str, headers: &[(&str, &str)], sql: &str) -> anyhow::Result<Submission> {
    let mut request = http::Request::post(target);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let config = Arc::new(crate::config::Config::load(None)?);
    let caller = Caller::direct("https://presto.example".to_owned(), [10, 0, 0, 1].into(), &config);
    let caller = Arc::new(anyhow::Context::context(caller, "the origin is not a URL")?);
    Ok(Submission::new(&request.body(())?.into_parts().0, sql.to_owned().into(), &caller))
}

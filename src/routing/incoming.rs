//! A new statement, as routing sees it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use bytes::Bytes;
use http::{HeaderMap, Method, Uri};

use crate::engine::{BaseUrl, ClientHeaders};
use crate::sql::Facts;

#[derive(Clone)]
pub struct Incoming {
    pub method: Method,
    pub uri: Uri,
    /// Those that go to the cluster, with the client's `Host`.
    pub headers: HeaderMap,
    pub sql: Bytes,
    pub address: IpAddr,
    /// How the client knows Segue, such as `https://presto.example.com`.
    pub origin: String,
}

impl Incoming {
    pub fn client(&self) -> ClientHeaders<'_> {
        ClientHeaders::new(&self.headers)
    }

    /// True if the client sent credentials over TLS, and so counts on their being checked.
    pub fn has_login(&self) -> bool {
        self.origin.starts_with("https:") && self.headers.contains_key(http::header::AUTHORIZATION)
    }

    pub fn facts(&self) -> Facts {
        self.client().with_context(|context| crate::sql::analyze(&self.sql, context))
    }

    pub fn header(&self, name: impl http::header::AsHeaderName) -> Option<Cow<'_, str>> {
        let value = self.headers.get(name)?;
        Some(value.to_str().map_or_else(|_| String::from_utf8_lossy(value.as_bytes()), Cow::Borrowed))
    }

    pub fn parameters(&self) -> url::form_urlencoded::Parse<'_> {
        url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes())
    }

    pub fn server(&self) -> Option<BaseUrl> {
        self.origin.parse().ok()
    }

    /// As the client claims: by header, by Basic login, or in this field of a JWT, which is not verified.
    pub fn user(&self, token_field: &str) -> Option<String> {
        self.client().user().map(Cow::into_owned).or_else(|| {
            let (authorization, cookies) =
                (self.header("authorization"), self.header("cookie").unwrap_or_default());
            let bearer = authorization.as_deref().and_then(|value| Some(value.split_once(' ')?.1));
            let cookies = cookies.split(';').filter_map(|cookie| cookie.trim().split_once('='));
            let cookies =
                cookies.filter(|(name, _)| ["Trino-UI-Token", "__Secure-Trino-ID-Token"].contains(name));
            bearer
                .into_iter()
                .chain(cookies.map(|(_, token)| token))
                .find_map(|token| crate::engine::jwt_claim(token, token_field))
        })
    }
}

/// Keeps what many rules may ask for.
pub struct Statement<'a> {
    pub incoming: &'a Incoming,
    pub facts: &'a Facts,
    token_field: &'a str,
    user: OnceCell<Option<String>>,
    text: OnceCell<String>,
}

impl<'a> Statement<'a> {
    pub fn new(incoming: &'a Incoming, facts: &'a Facts, token_field: &'a str) -> Self {
        Self { incoming, facts, token_field, user: OnceCell::new(), text: OnceCell::new() }
    }

    pub fn user(&self) -> Option<&str> {
        self.user.get_or_init(|| self.incoming.user(self.token_field)).as_deref()
    }

    pub fn text(&self) -> &str {
        self.text.get_or_init(|| String::from_utf8_lossy(&self.incoming.sql).into_owned())
    }
}

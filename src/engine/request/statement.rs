//! A statement as it goes to a cluster.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method};

use crate::engine::ClientHeaders;

#[derive(Clone)]
pub struct Statement {
    pub method: Method,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub sql: Bytes,
    /// The names of the headers that the external router set. No header of a poll ever replaces them.
    pub set_by_router: Vec<HeaderName>,
}

impl Statement {
    /// An ordinary `POST /v1/statement`.
    pub fn post(headers: HeaderMap, sql: Bytes) -> Self {
        Self {
            method: Method::POST,
            target: "/v1/statement".to_owned(),
            headers,
            sql,
            set_by_router: Vec::new(),
        }
    }

    pub fn client(&self) -> ClientHeaders<'_> {
        ClientHeaders::new(&self.headers)
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    pub fn query_string(&self) -> Option<&str> {
        self.target.split_once('?').map(|(_, query)| query)
    }

    /// Takes the values of these headers from a poll, if it has them.
    pub fn take_headers(&mut self, names: impl IntoIterator<Item = HeaderName>, poll: &HeaderMap) {
        for name in names {
            if poll.contains_key(&name) && !self.set_by_router.contains(&name) {
                self.headers.remove(&name);
                self.headers.extend(poll.get_all(&name).iter().map(|value| (name.clone(), value.clone())));
            }
        }
    }

    /// About the memory that it holds.
    pub fn size(&self) -> usize {
        let headers: usize = self.headers.values().map(|value| 128 + value.len()).sum();
        512 + self.target.len() + self.sql.len() + headers
    }
}

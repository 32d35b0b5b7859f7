//! Engines whose query is one request and one streamed reply. docs/engines.md says how to add one.

use std::ops::RangeInclusive;

use http::{HeaderMap, Method, StatusCode};
use serde_json::Value;

use super::Engine;
use crate::clock::Millis;

const REGISTERED: &[&dyn StreamingEngine] = &[&super::druid::Druid];

/// No method does any I/O.
pub trait StreamingEngine: Sync {
    /// For `engine:` and under `engines:`.
    fn name(&self) -> &'static str;
    /// A backend answers 200 there when it can take queries, and 503 while it starts.
    fn readiness_path(&self) -> &'static str;
    /// `None` for a request that is not this engine's.
    fn classify<'p>(&self, method: &Method, path: &'p str) -> Option<Request<'p>>;
    /// For a `Request::Query`. The error is for its client.
    fn read(
        &self,
        path: &str,
        headers: &HeaderMap,
        body: &[u8],
        tiers: &Tiers,
    ) -> Result<Reading, &'static str>;
    /// The JSON with which its clients expect a refusal.
    fn error(&self, status: StatusCode, message: &str) -> Value;

    /// The names of its other processes, each with the path at which only their leader answers 200.
    fn services(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// A service, and the path of a document that Segue fetches from it for `Tiers`.
    fn reference(&self) -> Option<(&'static str, &'static str)> {
        None
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Request<'p> {
    /// It runs at once, and so is never sent twice.
    Query,
    /// Every backend gets it.
    Cancel,
    /// One backend of each group is asked, until one knows.
    Lookup,
    /// For the leader of this service, with the path that it gets.
    Management(&'static str, &'p str),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// For rules and history, with no secret in it.
    pub text: Option<String>,
    pub connection: Option<Connection>,
    /// An index into `TierSettings::tiers`, and why.
    pub tier: Option<(usize, &'static str)>,
}

/// All its requests must reach one backend.
#[derive(Debug, PartialEq, Eq)]
pub struct Connection {
    pub id: String,
    pub closes: bool,
}

#[derive(Clone, Debug)]
pub struct Tier {
    pub name: String,
    pub group: String,
    /// The name by which a query asks for its brokers, if that is neither of the others.
    pub service: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    TimeBoundary,
    Priority,
    Manual,
}

/// The defaults are those of Druid's Router.
#[derive(Clone, Debug)]
pub struct TierSettings {
    /// The highest first.
    pub tiers: Vec<Tier>,
    /// The first that answers decides.
    pub strategies: Vec<Strategy>,
    pub priorities: RangeInclusive<i64>,
    pub default_manual_service: Option<String>,
    pub routes_sql: bool,
}

impl Default for TierSettings {
    fn default() -> Self {
        Self {
            tiers: Vec::new(),
            strategies: vec![Strategy::TimeBoundary, Strategy::Priority],
            priorities: 0..=1,
            default_manual_service: None,
            routes_sql: false,
        }
    }
}

pub struct Tiers<'a> {
    pub settings: &'a TierSettings,
    /// Null until it has been fetched.
    pub reference: &'a Value,
    pub now: Millis,
}

impl Engine {
    pub fn all_streaming() -> impl Iterator<Item = (Self, &'static dyn StreamingEngine)> {
        (0..).map(Self::Streaming).zip(REGISTERED.iter().copied())
    }

    pub fn streaming(self) -> Option<&'static dyn StreamingEngine> {
        let Self::Streaming(index) = self else { return None };
        REGISTERED.get(usize::from(index)).copied()
    }
}

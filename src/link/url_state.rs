//! What Segue adds to a query's URIs, so that any instance can serve the next poll.

use std::borrow::Cow;
use std::io::Write;

use super::{BackendId, Position, Token};
use crate::clock::Millis;
use crate::engine::Engine;
use crate::engine::request::RESUMING;
use crate::sql::Changes;

const PARAMETER: &str = "segue=";

/// What a URI says of its query. A client can edit it, so it may take a permission away but never grants one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct UrlState {
    pub token: Option<Token>,
    /// The query may be run again: it only reads, and no row has gone out.
    pub retryable: bool,
    pub writes: bool,
    /// The query has been in a queue, where Segue may have acknowledged a cancel of it.
    pub has_waited: bool,
    /// Another group takes it after any error, and not only after its cluster's fault.
    pub has_second_chance: bool,
    /// The client's engine, if it is not the backend's.
    pub translated_from: Option<Engine>,
    /// Its pages may link to segments.
    pub spools: bool,
    /// A digest of the columns that the client has seen, while the query may be run again.
    pub columns: Option<u64>,
    /// A digest of its transaction's id, which some clients leave out of their polls.
    pub transaction: Option<u64>,
    /// Since when its polls have not been served.
    pub stalled_since: Option<Millis>,
    /// How many milliseconds the query spent in Segue before this run.
    pub waited: Option<u64>,
    /// The rows that the client has, while the read can be resumed.
    pub delivered: Option<Position>,
    pub resuming: Option<Resuming>,
    /// The tag of the instance that may read ahead, while it has served every poll of the run.
    pub reader: Option<u32>,
    pub cache: Option<CacheRole>,
    /// What a write changes, for the cache of whichever instance serves its polls.
    pub changes: Option<Changes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheRole {
    /// The run's rows are collected as they pass.
    Fills,
    /// The same, in a link that Segue polls for those who share the run.
    Adopts,
    /// The client has all the rows of a cached result.
    HasRows,
}

impl CacheRole {
    const ALL: [Self; 3] = [Self::Fills, Self::Adopts, Self::HasRows];
}

/// How far a new run has come with the rows that the client already has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resuming {
    /// It has produced this much, and not yet all of them.
    CatchingUp(Position),
    /// It has produced them all. The client is to get the batch with this number, of the other rows that came meanwhile.
    Releasing(u32),
}

impl UrlState {
    /// The state for the `nextUri` of a page that a poll with this state has fetched. `columns` is a digest of
    /// the page's, if it has any. `delivered` is `None` if the page has rows that Segue has not followed.
    pub fn after_page(self, may_have_rows: bool, columns: Option<u64>, delivered: Option<Position>) -> Self {
        let retryable = self.retryable && !may_have_rows;
        let columns = if retryable || delivered.is_some() { self.columns.or(columns) } else { None };
        Self {
            retryable,
            columns,
            delivered,
            reader: delivered.and(self.reader),
            stalled_since: None,
            ..self
        }
    }

    /// True if the rows of each page must be looked at before any goes out.
    pub fn follows_rows(&self) -> bool {
        self.delivered.is_some() || self.resuming.is_some()
    }

    /// What the client has, if it has rows and can be given the rest of another run.
    pub fn resumes_from(&self) -> Option<Position> {
        self.delivered.filter(|position| position.bytes > 0)
    }

    /// True if Segue may have fetched pages that the client has not asked for, so that the cluster has dropped the client's.
    pub fn may_be_overtaken(&self) -> bool {
        self.reader.is_some() || self.cache.is_some()
    }

    /// True if the page's columns must be read, because the client has no rows yet or they are another run's.
    pub fn checks_columns(&self) -> bool {
        self.retryable || self.resuming.is_some()
    }

    /// Appends `target` with the backend's id and this state as its last parameter. The path stays the engine's own,
    /// so a gateway that Segue is replacing can still serve the URI. That is not so while a run catches up, or after
    /// cached rows, since any other gateway would then repeat rows.
    pub fn append_to(&self, target: &str, backend_id: Option<BackendId>, out: &mut Vec<u8>) {
        if self.resuming.is_some() || self.cache == Some(CacheRole::HasRows) {
            out.extend_from_slice(RESUMING.as_bytes());
        }
        let separator = if target.contains('?') { "&" } else { "?" };
        for part in [target, separator, PARAMETER, backend_id.as_ref().map_or("", BackendId::as_str)] {
            out.extend_from_slice(part.as_bytes());
        }
        if let Some(token) = &self.token {
            out.extend_from_slice(b".k");
            out.extend_from_slice(token.digits());
        }
        for (field, is_set) in [
            (b".m", self.retryable),
            (b".w", self.writes),
            (b".q", self.has_waited),
            (b".j", self.has_second_chance),
            (b".d", self.spools),
            (b".p", self.translated_from == Some(Engine::Presto)),
            (b".r", self.translated_from == Some(Engine::Trino)),
        ] {
            out.extend_from_slice(if is_set { field } else { b"" });
        }
        let stalled_since = self.stalled_since.map(Millis::cast_unsigned);
        let reader = self.reader.map(u64::from);
        for (letter, number) in [
            ('c', self.columns),
            ('t', self.transaction),
            ('s', stalled_since),
            ('a', reader),
            ('e', self.waited),
            ('x', self.changes.map(|changes| changes.0.into())),
            ('z', self.cache.map(|role| role as u64)),
        ] {
            if let Some(number) = number {
                let _ = write!(out, ".{letter}{number:x}");
            }
        }
        if let Some(delivered) = self.delivered {
            let _ = write!(out, ".n{delivered}");
        }
        let _ = match self.resuming {
            None => Ok(()),
            Some(Resuming::CatchingUp(produced)) => write!(out, ".u{produced}"),
            Some(Resuming::Releasing(batch)) => write!(out, ".h{batch:x}"),
        };
    }

    pub fn on(&self, target: &str, backend_id: Option<BackendId>) -> String {
        let mut out = Vec::new();
        self.append_to(target, backend_id, &mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    fn read_field(&mut self, field: &str) {
        let (letter, value) = field.split_at_checked(1).unwrap_or_default();
        let number = || u64::from_str_radix(value, 16).ok();
        match letter {
            "k" => self.token = Token::parse(value),
            "m" => self.retryable = true,
            "w" => self.writes = true,
            "q" => self.has_waited = true,
            "j" => self.has_second_chance = true,
            "d" => self.spools = true,
            "p" => self.translated_from = Some(Engine::Presto),
            "r" => self.translated_from = Some(Engine::Trino),
            "c" => self.columns = number(),
            "e" => self.waited = number(),
            "x" => self.changes = u32::from_str_radix(value, 16).ok().map(Changes),
            "z" => self.cache = value.parse().ok().and_then(|role: usize| CacheRole::ALL.get(role).copied()),
            "t" => self.transaction = number(),
            "s" => self.stalled_since = number().and_then(|since| since.try_into().ok()),
            "a" => self.reader = u32::from_str_radix(value, 16).ok(),
            "n" => self.delivered = Position::parse(value),
            "u" => self.resuming = Position::parse(value).map(Resuming::CatchingUp),
            "h" => self.resuming = u32::from_str_radix(value, 16).ok().map(Resuming::Releasing),
            // A newer instance wrote it.
            _ => {}
        }
    }
}

/// A request target, split into what Segue added and what the cluster issued.
pub struct Link<'a> {
    pub backend_id: Option<BackendId>,
    pub state: UrlState,
    pub issued: &'a str,
    /// `issued`, with any parameters that the client added.
    pub for_cluster: Cow<'a, str>,
}

impl<'a> Link<'a> {
    pub fn of(uri: &'a http::Uri) -> Self {
        Self::parse(uri.path_and_query().map_or("", |target| target.as_str()))
    }

    pub fn parse(target: &'a str) -> Self {
        let mut state = UrlState::default();
        let target = target.strip_prefix(RESUMING).unwrap_or(target);
        let found = memchr::memchr2_iter(b'?', b'&', target.as_bytes())
            .find_map(|at| Some((&target[..at], target[at + 1..].strip_prefix(PARAMETER)?)));
        let Some((issued, rest)) = found else {
            return Self { backend_id: None, state, issued: target, for_cluster: target.into() };
        };
        // A client may add a parameter with either separator, expecting none of ours.
        let (own, added) = rest.split_at(memchr::memchr2(b'?', b'&', rest.as_bytes()).unwrap_or(rest.len()));
        // A list is matched letter by letter, which suits short fields better than a search does.
        let mut fields = own.split(['.']);
        let backend_id = fields.next().and_then(BackendId::parse);
        fields.for_each(|field| state.read_field(field));
        let for_cluster = match added.get(1..) {
            None => issued.into(),
            Some(added) => [issued, if issued.contains('?') { "&" } else { "?" }, added].concat().into(),
        };
        Self { backend_id, state, issued, for_cluster }
    }

    /// The parameters that the client added, with a separator before them.
    pub fn added(&self) -> &str {
        &self.for_cluster[self.issued.len()..]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_state_comes_off_with_the_clients_own_parameters_kept() {
        let backend_id = BackendId::parse("0123456789ab");
        for (issued, added, expected) in [
            ("/q/1", "", "/q/1"),
            ("/q/1?slug=x", "", "/q/1?slug=x"),
            ("/q/1?slug=x", "&maxWait=1s", "/q/1?slug=x&maxWait=1s"),
            ("/q/1", "&maxWait=1s", "/q/1?maxWait=1s"),
            ("/q/1", "?maxWait=1s", "/q/1?maxWait=1s"),
        ] {
            let target = UrlState { writes: true, ..UrlState::default() }.on(issued, backend_id) + added;
            let link = Link::parse(&target);
            assert_eq!((link.backend_id, link.issued, &*link.for_cluster), (backend_id, issued, expected));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn every_state_reads_back(retryable: bool, writes: bool, columns: Option<u64>, transaction: Option<u64>, since: Option<u32>, rows in "[a-z]{0,2}") {
            let (token, stalled_since) = (Some(Token::generate()), since.map(Into::into));
            let position = Position::default().after(rows.as_bytes(), &Token::generate());
            let resuming = since.map(|batch| if writes { Resuming::Releasing(batch) } else { Resuming::CatchingUp(position) });
            let state = UrlState { changes: since.map(Changes), cache: since.map(|role| CacheRole::ALL[role as usize % 3]), delivered: retryable.then_some(position), resuming, reader: since, waited: columns, token, retryable, writes, has_waited: !retryable, has_second_chance: writes != retryable, spools: !writes, translated_from: Engine::ALL.get(usize::from(writes) + usize::from(retryable)).copied(), columns, transaction, stalled_since };
            let target = state.on("/q/1", None);
            let link = Link::parse(&target);
            prop_assert!(link.state == state && link.issued == "/q/1");
            prop_assert_eq!(target.starts_with("/q/1"), resuming.is_none());
        }

        #[test]
        fn a_token_is_exactly_32_hexadecimal_digits(digits in "[0-9a-f]{30,33}", odd in "[gé ]?") {
            let target = format!("/q?segue=.k{digits}{odd}.m");
            prop_assert_eq!(Link::parse(&target).state.token.is_some(), digits.len() == 32 && odd.is_empty());
        }
    }
}

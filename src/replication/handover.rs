//! What a process tells its successor in an upgrade. It goes down a pipe. So unlike the database it may hold
//! credentials, and it works during an outage.

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::sealed::{self, Headers};
use crate::clock::Millis;
use crate::engine::QueryId;
use crate::link::Token;
use crate::query::{Claim, Queries};

/// One line. Every release reads the one before's, so these names never change.
#[derive(Serialize, Deserialize)]
enum Handover {
    #[serde(rename = "Entry")]
    Record(QueryId, Box<Record>),
    #[serde(rename = "Ticket")]
    Statement {
        token: Token,
        target: String,
        headers: Headers,
        sql: Vec<u8>,
        #[serde(default)]
        set_by_router: Vec<String>,
    },
}

/// One line for each thing that has changed since that time.
pub fn lines(queries: &Queries, since: Millis) -> impl Iterator<Item = Vec<u8>> + use<> {
    let mut records = Vec::new();
    queries.table.for_each(|query| {
        if query.seen() >= since || query.is_cancel_requested() {
            records.extend(Record::of_query(query));
        }
    });
    queries.holds.for_each(|digest, hold| {
        if hold.seen >= since {
            records.push(Record::of_hold(digest, hold));
        }
    });
    let statements = queries.statements.kept_since(since).into_iter().map(|kept| Handover::Statement {
        token: kept.token,
        target: kept.statement.target.clone(),
        headers: sealed::headers_of(&kept.statement, |_| true),
        sql: kept.statement.sql.to_vec(),
        set_by_router: sealed::set_by_router(&kept.statement),
    });
    let items =
        records.into_iter().map(|(id, record)| Handover::Record(id, Box::new(record))).chain(statements);
    items.filter_map(|item| Some([serde_json::to_vec(&item).ok()?, b"\n".to_vec()].concat()))
}

pub fn inherit(queries: &Queries, line: &str) -> serde_json::Result<()> {
    match serde_json::from_str(line)? {
        Handover::Record(id, record) => record.merge_into(id, queries),
        Handover::Statement { token, target, headers, sql, set_by_router } => {
            let statement = sealed::from_parts(target, &headers, &set_by_router, sql.into());
            queries.statements.keep(token, token.proof(), &statement, Claim::Waiting);
        }
    }
    Ok(())
}

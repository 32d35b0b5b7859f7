//! What a process leaves to its successor in an upgrade. It goes down a pipe, so unlike the database it
//! may hold credentials, and it works during an outage.

use serde::{Deserialize, Serialize};

use super::table::Source;
use super::ticket::Claim;
use super::{Entry, LiveQueries, Ticket};
use crate::clock::Millis;
use crate::engine::QueryId;
use crate::link::Token;

#[derive(Serialize, Deserialize)]
enum Item {
    Entry(QueryId, Entry),
    Ticket {
        token: Token,
        target: String,
        headers: Vec<(String, Vec<u8>)>,
        sql: Vec<u8>,
        #[serde(default)]
        set_by_router: Vec<String>,
    },
}

impl LiveQueries {
    /// One line for each thing that has changed since that time.
    pub fn bequest(&self, since: Millis) -> impl Iterator<Item = Vec<u8>> + use<> {
        let mut entries = Vec::new();
        self.for_each(|id, entry| {
            entries.extend((entry.seen >= since).then(|| Item::Entry(id, entry.clone())))
        });
        let tickets = self.tickets.kept_since(since).into_iter().map(|(token, ticket)| Item::Ticket {
            token,
            target: ticket.target.clone(),
            headers: ticket
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), value.as_bytes().to_vec()))
                .collect(),
            sql: ticket.sql.to_vec(),
            set_by_router: ticket.names_set_by_router(),
        });
        let items = entries.into_iter().chain(tickets);
        items.filter_map(|item| Some([serde_json::to_vec(&item).ok()?, b"\n".to_vec()].concat()))
    }

    pub fn inherit(&self, line: &str) -> serde_json::Result<()> {
        match serde_json::from_str(line)? {
            Item::Entry(id, entry) => drop(self.learn(id, entry, Source::Elsewhere)),
            Item::Ticket { token, target, headers, sql, set_by_router } => {
                self.tickets.keep(
                    token,
                    token.proof(),
                    &Ticket::from_parts(target, &headers, &set_by_router, sql.into()),
                    Claim::Waiting,
                );
            }
        }
        Ok(())
    }
}

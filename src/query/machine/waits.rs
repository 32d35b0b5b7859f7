//! How a wait ends for its client.

use super::events::Reply;
use super::{Details, Ending, Outcome};
use crate::admission::Blocked;
use crate::clock::{Millis, millis};
use crate::config::GroupSettings;
use crate::engine::{ErrorKind, QueryError};

/// The answer to a poll of a wait in `group` that has ended so. `outcome` is that of the whole query.
pub(super) fn reply_after(ending: &Ending, group: &str, outcome: Option<&Outcome>) -> Reply {
    let fail =
        |kind, what| Reply::Fail(QueryError::new(kind, format!("the query {what}, in group '{group}'")));
    match ending {
        Ending::Withdrawn | Ending::Ended(Outcome::Cancelled) => Reply::Fail(QueryError::cancelled()),
        // The run that it was to replace was cancelled first.
        Ending::Superseded if outcome == Some(&Outcome::Cancelled) => Reply::Fail(QueryError::cancelled()),
        Ending::HandedOver(link) => Reply::Repeat(link.clone()),
        Ending::Ended(Outcome::Failed(name)) => fail(ErrorKind::named(name), "failed while it waited"),
        Ending::Ended(Outcome::Finished) | Ending::Superseded => {
            fail(ErrorKind::Lost, "has moved on from this URL")
        }
    }
}

/// `None` if the query may go on waiting. `blocked` is `None` if only other queries are in its way.
pub(super) fn refusal(
    details: &Details,
    blocked: Option<Blocked>,
    settings: &GroupSettings,
    now: Millis,
) -> Option<QueryError> {
    let error = match blocked {
        Some(blocked) if !blocked.is_transient || settings.max_waiting == 0 => blocked.error,
        _ if now - details.began < millis(settings.queue_timeout) => return None,
        blocked => {
            let why = blocked.map_or("other queries were ahead of it".to_owned(), |it| it.error.message);
            let limit = humantime::format_duration(settings.queue_timeout);
            let group = &details.route.group;
            let message = format!("the query waited for {limit} in group '{group}' (queue_timeout): {why}");
            QueryError::new(ErrorKind::QueueTimeout, message)
        }
    };
    Some(error)
}

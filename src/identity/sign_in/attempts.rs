//! Slows guesses at passwords, without locking anybody out.
//!
//! Attempts queue by their address and name, and then by their address alone. A wrong one keeps its turn for a while,
//! so it delays only the attempts behind it. Nothing is counted against a name alone, or a stranger could bar its owner.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use tokio::sync::{Mutex, Semaphore};

use super::{Login, NotSignedIn};
use crate::digest::short_digest;

const QUEUE_LENGTH: usize = 32;
const MAX_QUEUES: u64 = 50_000;
const REMEMBER_FOR: Duration = Duration::from_secs(15 * 60);
const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_millis(3200);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Queued {
    ForName(u64),
    /// Local users have a queue of their own, so a directory that hangs does not keep them out.
    ForCheck {
        in_directory: bool,
    },
}

struct Queue {
    places: Semaphore,
    /// Holds the delay after the next wrong password.
    front: Mutex<Duration>,
}

pub(super) struct Attempts(Cache<(IpAddr, Queued), Arc<Queue>>);

impl Default for Attempts {
    fn default() -> Self {
        Self(Cache::builder().max_capacity(MAX_QUEUES).time_to_idle(REMEMBER_FOR).build())
    }
}

impl Attempts {
    fn queue(&self, address: IpAddr, queued: Queued) -> Arc<Queue> {
        // One host has a whole /64 to choose from.
        let address = ipnet::IpNet::new(address, 64).map_or(address, |network| network.network());
        let new = || Arc::new(Queue { places: Semaphore::new(QUEUE_LENGTH), front: Mutex::new(FIRST_DELAY) });
        self.0.get_with((address, queued), new)
    }

    /// `known` gives the login if this very password was accepted lately.
    pub async fn make(
        &self,
        (address, name): (IpAddr, &str),
        in_directory: bool,
        known: impl Fn() -> Option<Login>,
        check: impl Future<Output = Result<Login, NotSignedIn>>,
    ) -> Result<Login, NotSignedIn> {
        // A directory ignores letter case and spaces.
        let name: String = name.to_lowercase().split_whitespace().collect();
        let own = self.queue(address, Queued::ForName(short_digest(name.as_bytes())));
        let _place = own.places.try_acquire().map_err(|_| NotSignedIn::TooMany)?;
        // Looking before its turn would let a caller guess at full speed, taking each wait for a wrong password.
        let mut delay = own.front.lock().await;
        if let Some(login) = known() {
            return Ok(login);
        }
        let shared = self.queue(address, Queued::ForCheck { in_directory });
        let result = match shared.places.try_acquire() {
            Err(_) => Err(NotSignedIn::TooMany),
            Ok(_place) => {
                let _turn = shared.front.lock().await;
                let result = check.await;
                if in_directory && matches!(result, Err(NotSignedIn::WrongPassword)) {
                    tokio::time::sleep(FIRST_DELAY).await;
                }
                result
            }
        };
        match result {
            Ok(_) => *delay = FIRST_DELAY,
            Err(NotSignedIn::WrongPassword | NotSignedIn::TooMany) => {
                let now = *delay;
                *delay = (now * 2).min(LONGEST_DELAY);
                tokio::time::sleep(now).await;
            }
            Err(_) => {}
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::config::{Grant, Role};

    #[tokio::test(start_paused = true)]
    async fn guesses_slow_only_their_own_address_and_name() {
        let attempts = Attempts::default();
        let attempt = async |host: u8, name, is_right: bool| {
            let grant = Grant { name: String::new(), role: Role::Viewer, see_sql: false };
            let check =
                async { is_right.then_some(Login { grant, basis: 0 }).ok_or(NotSignedIn::WrongPassword) };
            let began = Instant::now();
            let result = attempts.make(([10, 0, 0, host].into(), name), false, || None, check).await;
            assert_eq!(result.is_ok(), is_right);
            began.elapsed()
        };
        let guesses = futures::future::join_all(
            ["ann", " ANN"].repeat(10).into_iter().map(|name| attempt(1, name, false)),
        );
        let (guesses, elsewhere, neighbour) =
            tokio::join!(guesses, attempt(2, "ann", true), attempt(1, "bob", true));
        assert_eq!(guesses.into_iter().max().map(|slowest| slowest.as_secs()), Some(47));
        assert_eq!([elsewhere, neighbour, attempt(1, "ann", true).await], [Duration::ZERO; 3]);
    }
}

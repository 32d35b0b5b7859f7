//! Makes a backend of each address behind a name. Its own name ends with that address, so every instance gives it
//! the same id, and can reach it after it has left DNS.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::Fleet;
use crate::config::BackendSettings;
use crate::engine::BaseUrl;
use crate::upstream::{Addresses, RESOLVE_EVERY};

const WAIT_FOR_NAME_SERVER: Duration = Duration::from_secs(3);

/// The addresses of each URL's host.
pub(super) type Found = BTreeMap<String, Vec<IpAddr>>;

/// The backends that one entry of the file stands for.
pub(super) fn expand(settings: &BackendSettings, found: &Found) -> Vec<BackendSettings> {
    if !settings.discover {
        return vec![settings.clone()];
    }
    let at = |address| BackendSettings { name: format!("{}@{address}", settings.name), ..settings.clone() };
    found.get(settings.url.as_str()).into_iter().flatten().map(at).collect()
}

pub(super) fn address_in(name: &str, url: &BaseUrl) -> Option<IpAddr> {
    name.rsplit_once('@')?.1.parse().ok().filter(|_| url.host.parse::<IpAddr>().is_err())
}

impl Fleet {
    /// Looks every name up once, and then goes on in the background.
    pub(super) async fn start_discovery(self: Arc<Self>) {
        let mut names = HashMap::new();
        self.discover(&mut names).await;
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(RESOLVE_EVERY).await;
                self.discover(&mut names).await;
            }
        });
    }

    async fn discover(&self, names: &mut HashMap<String, Addresses>) {
        let urls = self.writer.lock().urls_to_discover();
        names.retain(|known, _| urls.iter().any(|url| url.as_str() == known));
        for url in &urls {
            names.entry(url.to_string()).or_insert_with(|| Addresses::of(url));
        }
        join_all(names.values().map(|name| tokio::time::timeout(WAIT_FOR_NAME_SERVER, name.refresh()))).await;
        let found = names.iter().map(|(url, name)| (url.clone(), name.known())).collect();
        self.update(|registry| registry.set_found(found));
    }
}

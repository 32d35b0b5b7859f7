//! A streaming engine's other processes, such as Druid's Coordinators.

use std::sync::Arc;
use std::time::Duration;

use futures::future::select_ok;
use serde_json::Value;

use super::Fleet;
use crate::clock;
use crate::engine::Engine;
use crate::upstream::{CallError, Endpoint, Prober};

const TIMEOUT: Duration = Duration::from_secs(5);
const REFETCH_AFTER: i64 = 60_000;
const RETRY_AFTER: i64 = 5000;

impl Fleet {
    async fn ask_service(&self, endpoint: &Endpoint, path: &str) -> Result<Vec<u8>, CallError> {
        let probes = self.probes.load_full();
        let prober = Prober {
            transport: &self.transport,
            endpoint,
            backend_id: None,
            credentials: &probes.credentials,
            engine: None,
        };
        tokio::time::timeout(TIMEOUT, prober.get(path, None)).await.unwrap_or(Err(CallError::TimedOut))
    }

    /// A standby would redirect, often to a name that only the cluster knows.
    pub async fn leader(&self, engine: Engine, service: &str) -> Option<Endpoint> {
        let urls = self
            .snapshot()
            .routing
            .engines
            .get(&engine)?
            .services
            .get(service)
            .filter(|urls| !urls.is_empty())?
            .clone();
        let (_, path) = engine.streaming()?.services().iter().find(|(name, _)| *name == service)?;
        let asked = urls.into_iter().map(|url| {
            Box::pin(async move {
                let endpoint = Endpoint::new(url);
                endpoint.set_tls(self.writer.lock().default_tls());
                self.ask_service(&endpoint, path).await.map(|_| endpoint)
            })
        });
        select_ok(asked).await.ok().map(|(leader, _)| leader)
    }

    /// The engine's document for choosing tiers, as last fetched.
    pub fn reference(&self, engine: Engine) -> Arc<Value> {
        self.references.lock().get(&engine).map(|(_, document)| document.clone()).unwrap_or_default()
    }

    pub(super) async fn refresh_references(self: Arc<Self>) {
        for (engine, protocol) in Engine::all_streaming() {
            let Some((service, path)) = protocol.reference() else { continue };
            {
                let mut references = self.references.lock();
                let (due, _) = references.entry(engine).or_default();
                if clock::now() < *due {
                    continue;
                }
                *due = clock::now() + RETRY_AFTER;
            }
            let Some(leader) = self.leader(engine, service).await else { continue };
            match self.ask_service(&leader, path).await.map(|body| serde_json::from_slice(&body)) {
                Ok(Ok(document)) => drop(
                    self.references.lock().insert(engine, (clock::now() + REFETCH_AFTER, Arc::new(document))),
                ),
                Ok(Err(_)) => tracing::warn!("the {service}'s {path} is not JSON"),
                Err(cause) => tracing::warn!("the {service}'s {path} cannot be read: {cause}"),
            }
        }
    }
}

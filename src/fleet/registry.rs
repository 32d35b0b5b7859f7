//! The one writer: joins the file, the database and the probes into a snapshot.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::discovery::{self, Found};
use super::health::Observations;
use super::policy::Policy;
use super::power::{Phase, Power};
use super::rollout::{Rollout, WHOLE};
use super::stored::USE_RESOLUTION;
use super::{Backend, Health, KnownBackend, Member, RETIRED_FOR, Snapshot, Stored};
use crate::clock;
use crate::config::{BackendDefaults, BackendSettings, Config, Credentials, ProbeSettings, RoutingSettings};
use crate::engine::{BaseUrl, Engine};
use crate::link::BackendId;

pub(super) struct Registry {
    declared: Vec<BackendSettings>,
    found: Found,
    in_file: RoutingSettings,
    /// With what the database sets.
    routing: Arc<RoutingSettings>,
    policy: Arc<Policy>,
    probes: ProbeSettings,
    defaults: BackendDefaults,
    stored: Stored,
    entries: HashMap<BackendId, Entry>,
}

pub(super) struct Entry {
    pub backend: Arc<Backend>,
    pub seen: Observations,
    pub engine: Option<Engine>,
    in_fleet: bool,
    /// It is on demand, and not meant to be running.
    is_resting: bool,
    last_used: i64,
}

impl Registry {
    pub fn new(config: &Config) -> Self {
        Self {
            declared: config.backends.clone(),
            found: Found::new(),
            in_file: config.routing.clone(),
            routing: Arc::new(config.routing.clone()),
            policy: Arc::new(Policy::new(&Default::default())),
            probes: config.probes.clone(),
            defaults: config.backend_defaults.clone(),
            stored: Stored::default(),
            entries: HashMap::new(),
        }
    }

    pub fn reconfigure(&mut self, config: &Config) {
        *self = Self {
            stored: std::mem::take(&mut self.stored),
            entries: std::mem::take(&mut self.entries),
            found: std::mem::take(&mut self.found),
            ..Self::new(config)
        };
        self.apply_settings();
    }

    fn apply_settings(&mut self) {
        self.routing = Arc::new(self.stored.settings.applied_to(&self.in_file));
        self.policy = Arc::new(Policy::new(&self.stored.settings));
    }

    /// As probes have found, which the snapshot may not show yet.
    pub fn engine_of(&self, backend_id: BackendId) -> Option<Engine> {
        self.entries.get(&backend_id)?.engine
    }

    pub fn urls_to_discover(&self) -> Vec<BaseUrl> {
        self.declared
            .iter()
            .filter(|settings| settings.discover)
            .map(|settings| settings.url.clone())
            .collect()
    }

    pub fn set_found(&mut self, found: Found) -> bool {
        for (url, _) in
            found.iter().filter(|(url, addresses)| addresses.is_empty() && !self.found.contains_key(*url))
        {
            tracing::warn!("{url} has no address yet, so it gives no backend");
        }
        std::mem::replace(&mut self.found, found) != self.found
    }

    pub fn default_tls(&self) -> Arc<crate::config::BackendTls> {
        self.defaults.tls.clone()
    }

    pub fn set_stored(&mut self, stored: Stored) -> bool {
        if stored == self.stored {
            return false;
        }
        let before: HashMap<_, _> = self.stored.backends.iter().map(|row| (&row.name, row)).collect();
        let declared: HashSet<_> = self.declared.iter().map(|settings| &settings.name).collect();
        for row in stored.backends.iter().filter(|row| before.get(&row.name) != Some(row)) {
            if declared.contains(&row.name) {
                tracing::warn!(backend = row.name, "the database's row is ignored: the file has that name");
            } else if let Err(error) = row.url.as_deref().unwrap_or_default().parse::<BaseUrl>() {
                tracing::warn!(backend = row.name, "the database's row is ignored: backend_url: {error}");
            }
        }
        if std::mem::replace(&mut self.stored, stored).settings != self.stored.settings {
            self.apply_settings();
        }
        true
    }

    pub fn stored(&self) -> Stored {
        let known = self.entries.values().map(|entry| KnownBackend {
            name: entry.backend.name.clone(),
            url: entry.backend.url().clone(),
            last_used: entry.last_used,
        });
        let mut known: Vec<_> = known.collect();
        known.sort_by(|one, other| (&one.name, one.url.as_str()).cmp(&(&other.name, other.url.as_str())));
        let Stored { backends, overrides, settings, .. } = &self.stored;
        Stored { backends: backends.clone(), overrides: overrides.clone(), known, settings: settings.clone() }
    }

    /// Applies a probe's result. True if the snapshot is out of date afterwards.
    pub fn observe(&mut self, backend_id: BackendId, record: impl FnOnce(&mut Entry)) -> bool {
        let Some(entry) = self.entries.get_mut(&backend_id) else { return false };
        let before = (entry.seen.health(), entry.engine, entry.version(), entry.environment());
        record(entry);
        let health = entry.seen.health();
        if health == Health::Starting {
            entry.backend.outliers.lock().is_starting(clock::now());
        } else if health == Health::Healthy && !matches!(before.0, Health::Healthy | Health::NotProbedYet) {
            entry.backend.outliers.lock().returned(clock::now());
        }
        if health.code() != before.0.code() {
            let backend = &entry.backend.name;
            match health {
                Health::Healthy if entry.refuses_probes() => {
                    tracing::warn!(backend, "backend is {}", Health::UNCHECKED)
                }
                Health::Healthy => tracing::info!(backend, "backend is healthy"),
                _ if entry.is_resting => {}
                _ => tracing::warn!(backend, "backend is {health}"),
            }
        }
        before != (health, entry.engine, entry.version(), entry.environment())
    }

    /// Notes which backends are in use. True if one is due to be forgotten.
    pub fn note_use(&mut self, now: i64) -> bool {
        for entry in self.entries.values_mut() {
            if (entry.in_fleet || entry.backend.take_used()) && now - entry.last_used >= USE_RESOLUTION {
                entry.last_used = now;
            }
        }
        self.entries.values().any(|entry| now - entry.last_used > RETIRED_FOR)
    }

    pub fn snapshot(&mut self, now: i64) -> Snapshot {
        self.entries.values_mut().for_each(|entry| entry.in_fleet = false);
        for known in &self.stored.known {
            let entry = entry(&mut self.entries, &known.name, &known.url);
            if entry.last_used == 0 {
                entry.backend.endpoint.set_tls(self.defaults.tls.clone());
            }
            entry.last_used = entry.last_used.max(known.last_used);
        }
        let powers: HashMap<_, _> =
            self.stored.settings.all::<Power>().map(|(item, power)| (&item.name, power)).collect();
        let rollouts = self.stored.settings.rollouts();
        let mut members: Vec<Member> = Vec::new();
        for (settings, active) in self.current() {
            let entry = entry(&mut self.entries, &settings.name, &settings.url);
            entry.in_fleet = true;
            entry.backend.endpoint.set_tls(settings.tls.unwrap_or_else(|| self.defaults.tls.clone()));
            let power =
                settings.on_demand.as_ref().map(|_| powers.get(&settings.name).cloned().unwrap_or_default());
            entry.is_resting = power.as_ref().is_some_and(|power| power.phase != Phase::Awake);
            let probed = if self.probes.enabled { entry.seen.health() } else { Health::Healthy };
            let member = Member {
                health: power.iter().fold(probed, |probed, power| power.explain(probed)),
                power,
                hooks: settings.on_demand,
                share: rollouts.iter().filter(|it| it.new == settings.name).find_map(Rollout::share),
                is_replaced: rollouts.iter().any(|it| it.old == settings.name && it.share() == Some(WHOLE)),
                engine: settings.engine.or(entry.engine),
                group: settings.group,
                weight: settings.weight,
                active,
                retired: false,
                external_url: settings.external_url.map(String::from),
                declared_in: Some(settings.declared_in).filter(|source| !source.is_empty()),
                gzip: settings.gzip,
                credentials: settings.credentials.unwrap_or_else(|| self.probes.credentials.clone()),
                unchecked_passwords: settings
                    .unchecked_passwords
                    .unwrap_or(self.defaults.unchecked_passwords),
                declared_catalogs: settings.catalogs,
                ..entry.retired(&self.defaults)
            };
            entry.backend.note_active(member.takes_queries());
            // No client's query could end its ejection, so a second rollout to it would never begin.
            if member.is_hidden() {
                *entry.backend.outliers.lock() = Default::default();
            }
            members.push(member);
        }
        self.note_use(now);
        self.entries.retain(|_, entry| now - entry.last_used <= RETIRED_FOR);
        members.extend(
            self.entries.values().filter(|entry| !entry.in_fleet).map(|entry| entry.retired(&self.defaults)),
        );
        Snapshot::new(members, self.routing.clone(), self.policy.clone(), self.stored.settings.clone())
    }

    /// The backends of the table and the file by name, each with whether it is active. The file wins.
    fn current(&self) -> Vec<(BackendSettings, bool)> {
        let overrides: HashMap<_, _> = self.stored.overrides.iter().map(|row| (&row.name, row)).collect();
        let from_table = self.stored.backends.iter().filter_map(|row| {
            let group = row.group.clone().unwrap_or_else(|| self.routing.default_group.clone());
            let url = row.url.as_ref()?.parse().ok()?;
            let settings = BackendSettings {
                weight: overrides.get(&row.name).and_then(|set| set.weight).unwrap_or(1),
                external_url: row.external_url.as_ref().and_then(|url| url.parse().ok()),
                ..BackendSettings::new(row.name.clone(), url, group, String::new())
            };
            Some((settings, row.active))
        });
        let from_file =
            self.declared.iter().flat_map(|settings| discovery::expand(settings, &self.found)).map(
                |settings| {
                    let set = overrides.get(&settings.name);
                    let weight = set.and_then(|set| set.weight).unwrap_or(settings.weight);
                    (BackendSettings { weight, ..settings }, set.and_then(|set| set.active).unwrap_or(true))
                },
            );
        let by_name: BTreeMap<_, _> =
            from_table.chain(from_file).map(|both| (both.0.name.clone(), both)).collect();
        by_name.into_values().collect()
    }
}

fn entry<'a>(entries: &'a mut HashMap<BackendId, Entry>, name: &str, url: &BaseUrl) -> &'a mut Entry {
    entries.entry(BackendId::new(name, url)).or_insert_with(|| Entry {
        backend: Arc::new(Backend::new(name.to_owned(), url.clone())),
        seen: Observations::default(),
        engine: None,
        in_fleet: false,
        is_resting: false,
        last_used: 0,
    })
}

impl Entry {
    fn version(&self) -> Option<String> {
        self.seen.info.as_ref()?.version.clone()
    }

    fn refuses_probes(&self) -> bool {
        self.seen.info.as_ref().is_some_and(|info| info.refuses_probes)
    }

    fn environment(&self) -> Option<String> {
        self.seen.info.as_ref()?.environment.clone()
    }

    fn retired(&self, defaults: &BackendDefaults) -> Member {
        Member {
            backend: self.backend.clone(),
            group: String::new(),
            weight: 0,
            active: false,
            health: Health::NotProbedYet,
            retired: true,
            engine: self.engine,
            version: self.version(),
            environment: self.environment(),
            refuses_probes: self.refuses_probes(),
            external_url: None,
            declared_in: None,
            gzip: false,
            // Its address may be somebody else's by now.
            credentials: Credentials::without_login(),
            unchecked_passwords: defaults.unchecked_passwords,
            declared_catalogs: None,
            hooks: None,
            power: None,
            share: None,
            is_replaced: false,
        }
    }
}

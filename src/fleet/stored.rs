//! The part of the fleet that lives in the database, and its copy on disk.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Settings;
use crate::config::DatabaseUrl;
use crate::engine::BaseUrl;

/// How often a backend's last use is noted, in seconds.
pub(super) const USE_RESOLUTION: i64 = 3600;
/// How long after its last noted use a changed or deleted backend is forgotten, in seconds.
pub const RETIRED_FOR: i64 = 86_400 + USE_RESOLUTION;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub backends: Vec<StoredBackend>,
    pub overrides: Vec<Override>,
    pub known: Vec<KnownBackend>,
    /// Segue 0.1.0 has none.
    #[serde(default)]
    pub settings: Arc<Settings>,
}

/// A row as any gateway may have written it, so its URL is not yet checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredBackend {
    pub name: String,
    pub url: Option<String>,
    pub external_url: Option<String>,
    pub group: Option<String>,
    pub active: bool,
}

/// What the API has set that the backend's own source has no place for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub name: String,
    /// For a backend in the file.
    pub active: Option<bool>,
    pub weight: Option<u32>,
}

/// A name and URL whose id has been handed out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownBackend {
    pub name: String,
    pub url: BaseUrl,
    /// In Unix seconds.
    pub last_used: i64,
}

/// Lets Segue restart while its database is down.
#[derive(Clone)]
pub struct SavedCopy(pub PathBuf);

impl SavedCopy {
    /// The name depends on the database, so that one's backends never stand in for another's.
    pub fn new(state_dir: &Path, database: &DatabaseUrl) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, database.to_string().as_bytes());
        let suffix = hex::encode(&digest.as_ref()[..4]);
        Self(state_dir.join(format!("segue-fleet-{suffix}.json")))
    }

    pub fn load(&self) -> io::Result<Stored> {
        match std::fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Stored::default()),
            read => Ok(serde_json::from_slice(&read?)?),
        }
    }

    pub fn save(&self, stored: &Stored) -> io::Result<()> {
        crate::private_file::replace(&self.0, &serde_json::to_vec_pretty(stored)?)
    }
}

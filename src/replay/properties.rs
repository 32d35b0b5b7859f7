//! Query Replay's `config.properties`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::{HistoryTable, TargetSettings};
use crate::config::read_properties;

pub enum Source {
    File(PathBuf),
    Table(Box<HistoryTable>),
}

pub struct Properties {
    pub source: Source,
    pub target: TargetSettings,
    pub blackhole: Option<String>,
    pub sequential: bool,
}

/// What has not been taken yet.
struct Keys(BTreeMap<String, String>);

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::of(Keys(read_properties(path)?), path.parent().unwrap_or(Path::new("")));
        read().with_context(|| path.display().to_string())
    }

    fn of(mut keys: Keys, folder: &Path) -> Result<Self> {
        let source = match &*keys.require("queries-src.type")?.to_lowercase() {
            "sep" => Source::Table(Box::new(HistoryTable {
                cluster: keys.cluster("queries-src")?,
                table: keys.require("queries-src.insights-queries-table")?,
                times: [keys.require("queries.startTime")?, keys.require("queries.endTime")?],
            })),
            "csv-file" | "tsv-file" | "pipe-delimited-file" => {
                Source::File(folder.join(keys.require("queries-src.filename")?))
            }
            _ => bail!("queries-src.type: expected sep, csv-file, tsv-file or pipe-delimited-file"),
        };
        let impersonate = keys.flag("queries-dst.impersonate-query-user", false)?;
        let properties = Self {
            source,
            target: TargetSettings { impersonate, ..keys.cluster("queries-dst")? },
            blackhole: keys.take("queries-dst.blackhole-catalog"),
            sequential: keys.flag("queries.run-sequentially", false)?,
        };
        // Some belong to another kind of source, and the last two have no meaning here.
        const UNUSED: &str = "queries-src.filename queries-src.host queries-src.port queries-src.ssl queries-src.ssl-validate-cert \
            queries-src.username queries-src.password queries-src.insights-queries-table queries.startTime queries.endTime \
            queries-dst.unique-connection-per-query logging.level";
        match keys.0.keys().find(|key| !UNUSED.split(' ').any(|known| known == *key)) {
            Some(key) => bail!("{key}: there is no such key"),
            None => Ok(properties),
        }
    }
}

impl Keys {
    fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    fn require(&mut self, key: &str) -> Result<String> {
        self.take(key).with_context(|| format!("{key} is missing"))
    }

    fn flag(&mut self, key: &str, default: bool) -> Result<bool> {
        match self.take(key).map(|value| value.to_lowercase()).as_deref() {
            None => Ok(default),
            Some("true" | "1") => Ok(true),
            Some("false" | "0") => Ok(false),
            Some(_) => bail!("{key}: expected true or false"),
        }
    }

    /// As in Query Replay, a value that is base64 of some text stands for that text.
    fn login(&mut self, key: &str) -> Option<String> {
        let value = self.take(key)?;
        let decoded = BASE64_STANDARD.decode(&value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        Some(decoded.map_or(value, |text| text.replace('\n', "")))
    }

    fn cluster(&mut self, side: &str) -> Result<TargetSettings> {
        let key = |name| format!("{side}.{name}");
        let (host, is_secure) = (self.require(&key("host"))?, self.flag(&key("ssl"), false)?);
        let port: u16 = self
            .take(&key("port"))
            .map_or(Ok(8080), |port| port.parse())
            .with_context(|| format!("{side}.port: expected a port"))?;
        let url = format!("http{}://{host}:{port}", if is_secure { "s" } else { "" }).parse().ok();
        let url = url
            .filter(|_| !host.contains('/'))
            .with_context(|| format!("{side}.host: expected a host's name, with no scheme or port"))?;
        let (user, password) = (self.login(&key("username")), self.login(&key("password")));
        ensure!(user.is_some() || password.is_none(), "{side}.username is missing");
        Ok(TargetSettings {
            user,
            password,
            insecure: !self.flag(&key("ssl-validate-cert"), true)?,
            ..TargetSettings::new(url)
        })
    }
}

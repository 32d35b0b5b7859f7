//! What a running process can take from a changed file.

use super::Config;

/// Puts the running value of a setting back, and says whether the file had changed it.
type Keep = fn(&mut Config, &Config) -> bool;

/// The keys that are read only at start. A section stands for all its keys.
pub(super) const FIXED: [(&str, Keep); 14] = [
    ("listen", |new, old| keep(&mut new.listen, &old.listen)),
    ("admin.listen", |new, old| keep(&mut new.admin.listen, &old.admin.listen)),
    ("threads", |new, old| keep(&mut new.threads, &old.threads)),
    ("database", |new, old| keep(&mut new.database, &old.database)),
    ("state_dir", |new, old| keep(&mut new.state_dir, &old.state_dir)),
    ("timeouts.connect", |new, old| keep(&mut new.timeouts.connect, &old.timeouts.connect)),
    ("timeouts.backend", |new, old| keep(&mut new.timeouts.backend, &old.timeouts.backend)),
    ("timeouts.abandoned_query", |new, old| {
        keep(&mut new.timeouts.abandoned_query, &old.timeouts.abandoned_query)
    }),
    ("limits", |new, old| keep(&mut new.limits, &old.limits)),
    ("history", |new, old| keep(&mut new.history, &old.history)),
    ("notices", |new, old| keep(&mut new.notices, &old.notices)),
    ("log.level", |new, old| keep(&mut new.log.level, &old.log.level)),
    ("log.format", |new, old| keep(&mut new.log.is_json, &old.log.is_json)),
    ("traces", |new, old| keep(&mut new.traces, &old.traces)),
];

fn keep<T: Clone + PartialEq>(new: &mut T, old: &T) -> bool {
    std::mem::replace(new, old.clone()) != *old
}

impl Config {
    /// Puts back the settings that are fixed at start, and names those that had changed.
    pub fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        for (key, keep) in FIXED {
            if keep(self, running) {
                changed.push(key);
            }
        }
        // A certificate can be replaced, but TLS cannot be turned on or off.
        for (key, new, old) in
            [("tls", &mut self.tls, &running.tls), ("admin.tls", &mut self.admin.tls, &running.admin.tls)]
        {
            if new.is_some() != old.is_some() {
                new.clone_from(old);
                changed.push(key);
            }
        }
        changed
    }
}

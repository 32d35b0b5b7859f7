//! What a running process can take from a changed file.

use super::Config;

impl Config {
    /// Puts back the settings that are fixed at start, and names those that had changed.
    pub fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        macro_rules! keep {
            ($($key:literal: $($field:ident).+,)*) => {$(
                if self.$($field).+ != running.$($field).+ {
                    self.$($field).+.clone_from(&running.$($field).+);
                    changed.push($key);
                }
            )*};
        }
        keep! {
            "listen": listen,
            "admin.listen": admin.listen,
            "threads": threads,
            "database": database,
            "state_dir": state_dir,
            "timeouts.connect": timeouts.connect,
            "timeouts.backend": timeouts.backend,
            "timeouts.abandoned_query": timeouts.abandoned_query,
            "limits": limits,
            "history": history,
            "notices": notices,
            "log.level": log.level,
            "log.format": log.is_json,
            "traces": traces,
        }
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

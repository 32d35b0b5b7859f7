//! presto-router's `router-config.json` and `config.properties`.

use anyhow::Context;
use serde_json::json;

use super::Import;

impl Import {
    pub(super) fn presto_router(&mut self) -> anyhow::Result<()> {
        let scheduler = self.take("/scheduler").unwrap_or("RANDOM_CHOICE".to_owned());
        let balancer = match scheduler.trim_start_matches("WEIGHTED_") {
            "RANDOM_CHOICE" => "random",
            "ROUND_ROBIN" => "round_robin",
            "USER_HASH" => "user_hash",
            _ => {
                self.note(format!("Not carried over: the scheduler {scheduler}. For the plan checker, name its router-scheduler.properties too."));
                "least_loaded"
            }
        };
        self.set("routing.group_defaults.balancer", balancer);
        for index in 0..self.count("/groups") {
            let group = self
                .take(&format!("/groups/{index}/name"))
                .with_context(|| format!("groups[{index}] has no name"))?;
            for at in 0..self.count(&format!("/groups/{index}/members")) {
                let Some(url) = self.take(&format!("/groups/{index}/members/{at}")) else { continue };
                // The other schedulers ignore weights, so those stay behind and are listed.
                let weight = scheduler
                    .starts_with("WEIGHTED_")
                    .then(|| self.take(&format!("/groups/{index}/weights/{at}")));
                self.last_taken = format!("/groups/{index}");
                self.push("backends", json!({"name": format!("{group}-{}", at + 1), "url": url, "group": group, "weight": weight}));
            }
            self.place("groups")[&group] = json!({});
        }
        for index in 0..self.count("/selectors") {
            let at = |key| format!("/selectors/{index}/{key}");
            let tags = Some(self.take_list(&at("clientTags"))).filter(|tags| !tags.is_empty());
            if tags.is_some() {
                self.note(format!("selectors[{index}] takes queries that have all its clientTags. Some presto-router releases do the reverse."));
            }
            let [user, source, group] = ["user", "source", "targetGroup"].map(|key| self.take(&at(key)));
            self.last_taken = format!("/selectors/{index}");
            self.push(
                "routing.selectors",
                json!({"user": user, "source": source, "client_tags": tags, "group": group}),
            );
        }
        self.note("A query that no selector takes goes to routing.default_group, and is refused if that has no backends.");
        self.note("The router's port, TLS and authentication are in its config.properties. Unless you import that file too, Segue listens on loopback.");
        Ok(())
    }

    /// Its `config.properties`.
    pub(super) fn presto_router_server(&mut self) {
        self.take("/router.config-file");
        let is_secured = self.take_flag("/http-server.https.enabled")
            || self.theirs.get("http-server.authentication.type").is_some();
        if is_secured {
            self.note("TLS and authentication are NOT carried over, so Segue listens on loopback only. Set tls and listen.");
        }
        let port = self.take("/http-server.http.port").unwrap_or("8080".to_owned());
        self.set("listen", format!("{}:{port}", if is_secured { "127.0.0.1" } else { "0.0.0.0" }));
        self.carry_duration("/router.remote-state.polling-interval", "probes.interval");
        self.carry_duration("/query-tracker.http-client.request-timeout", "probes.timeout");
    }
}

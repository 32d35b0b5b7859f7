//! The gateways' settings for probes, timeouts, logs and traces.

use super::Import;

/// Their keys for a duration, and Segue's. Where two have the same one, the first counts.
const DURATIONS: [(&str, &str); 7] = [
    ("/monitor/taskDelay", "probes.interval"),
    ("/serverConfig/monitor.http-client.request-timeout", "probes.timeout"),
    ("/monitor/queryTimeout", "probes.timeout"),
    ("/routing/asyncTimeout", "timeouts.backend"),
    ("/serverConfig/proxy.http-client.request-timeout", "timeouts.backend"),
    ("/serverConfig/proxy.http-client.connect-timeout", "timeouts.connect"),
    ("/serverConfig/http-server.network.max-idle-time", "timeouts.idle"),
];
/// The same for their bare numbers, with the unit.
const COUNTS: [(&str, &str, &str); 4] = [
    ("/monitor/taskDelaySeconds", "probes.interval", "s"),
    ("/monitor/taskDelayMin", "probes.interval", "m"),
    ("/monitor/requestTimeoutSeconds", "probes.timeout", "s"),
    ("/monitor/connectionTimeout", "probes.timeout", "s"),
];

impl Import {
    pub(super) fn operation(&mut self) {
        for (pointer, key) in DURATIONS {
            self.carry_duration(pointer, key);
        }
        for (pointer, key, unit) in COUNTS {
            let count = self.take(pointer);
            self.set(key, count.map(|count| count + unit));
        }
        if self.sources.contains_key("probes.interval") {
            self.note("probes.interval is as yours was. Without it, Segue finds a dead cluster within 5 s.");
        }
        if self
            .take("/clusterStatsConfiguration/monitorType")
            .is_some_and(|kind| kind.eq_ignore_ascii_case("NOOP"))
        {
            self.set("probes.enabled", false);
        }
        // Airlift's megabyte is a mebibyte.
        let size = self.take("/proxyRequestConfiguration/requestSize");
        self.set(
            "limits.statement_size",
            size.map(|size| size.replace("kB", "KiB").replace("MB", "MiB").replace("GB", "GiB")),
        );
        let compresses = self.take_switch("/serverConfig/http-server.compression.enabled");
        self.set("compression", compresses);
        self.balancer();
        self.logs();
        self.traces();
    }

    /// An Airlift duration, such as `1.50m`.
    pub(super) fn carry_duration(&mut self, pointer: &str, key: &str) {
        if !self.sources.contains_key(key) {
            let duration = self.take(pointer);
            self.set(key, duration.map(|text| text.replace(' ', "")));
        }
    }

    fn balancer(&mut self) {
        for index in 0..self.count("/modules") {
            let pointer = format!("/modules/{index}");
            let name = self.theirs.pointer(&pointer).and_then(super::text).unwrap_or_default();
            let balancer = match name.rsplit('.').next() {
                Some("QueryCountBasedRouterProvider") => "least_loaded",
                Some("StochasticRoutingManagerProvider") => "random",
                _ => continue,
            };
            self.take(&pointer);
            self.set("routing.group_defaults.balancer", balancer);
        }
    }

    fn logs(&mut self) {
        let has_access_log = self.take_switch("/serverConfig/http-server.log.enabled");
        self.set("log.access", has_access_log);
        let level = self.take("/logging/level").map(|level| match level.to_lowercase().as_str() {
            "all" | "trace" => "debug".to_owned(),
            "off" => "error".to_owned(),
            level => level.to_owned(),
        });
        self.set("log.level", level);
        let format =
            self.take("/serverConfig/log.console-format").or_else(|| self.take("/serverConfig/log.format"));
        self.set("log.format", format.map(|format| format.to_lowercase()));
    }

    fn traces(&mut self) {
        if self.take_switch("/serverConfig/tracing.enabled") == Some(false) {
            return;
        }
        let mut take = |name| {
            ["otel", "tracing"]
                .into_iter()
                .find_map(|prefix| self.take(&format!("/serverConfig/{prefix}.{name}")))
        };
        let is_http = take("exporter.protocol").is_some_and(|protocol| protocol.starts_with("http"));
        let (sample, Some(endpoint)) = (take("tracing.sampling-ratio"), take("exporter.endpoint")) else {
            return;
        };
        let mut url = endpoint.trim_end_matches('/').trim_end_matches("/v1/traces").to_owned();
        if !is_http {
            url = url.strip_suffix(":4317").map(|host| format!("{host}:4318")).unwrap_or(url);
            self.note("Segue sends traces over HTTP, and not gRPC. Check that your collector listens at traces.url.");
        }
        self.set("traces.url", url + "/v1/traces");
        self.set("traces.sample", sample);
    }
}

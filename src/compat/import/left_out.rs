//! Why each of the other gateways' keys is not carried over.

const NO_NEED: &str = "Segue needs no such setting.";
const TLS: &str = "Segue reads certificates from PEM files: set tls.";
const ALLOW_LIST: &str = "Segue proxies a fixed list of paths.";
const PROBES: &str = "Segue finds out by itself how to probe each engine, and what counts as healthy.";
const LOGS: &str = "Segue logs to standard error, which journald keeps.";
const FORWARDING: &str = "Segue sends forwarding headers unless a cluster refuses them.";
const STREAMS: &str = "Segue has no limit on a reply.";
const COOKIES: &str = "Segue keeps a browser and an OAuth 2 login on one cluster, with no setting.";
const CERTIFICATES: &str = "It is not in use without a signing key.";
const PREDICTOR: &str = "Segue asks the cluster for its estimate: see groups.NAME.cost.";

/// The first whose start matches counts.
const REASONS: &[(&str, &str)] = &[
    ("additionalStatementPaths", ALLOW_LIST),
    ("extraWhitelistPaths", ALLOW_LIST),
    ("authentication.form.selfSignKeyPair", "Segue makes its own keys for sessions."),
    ("authentication.oauth.redirect", "Segue returns to the address at which the console was opened."),
    ("authentication.oauth", "admin.oidc is not set."),
    ("authentication", "The console offers every way to sign in that is set."),
    ("authorization", "Segue reads groups from the provider that signs the user in."),
    ("ldap.ldapTrustStore", "Export the truststore as PEM, and name it in admin.ldap.ca."),
    ("ldap.pool", "Segue connects to the directory for each check."),
    ("presetUsers", "That user has no role."),
    ("pagePermissions", "A role decides which pages of the console somebody sees."),
    ("uiConfiguration", "The console has no settings, and links to each release's own pages."),
    ("backendState.ssl", "The scheme of each backend's URL decides."),
    ("backendState.xForwardedProtoHeader", FORWARDING),
    ("backendState", "Probes need a user name for a password."),
    (
        "clientCertificateJwtAuthentication.jwtAudiences",
        "A token has one audience, so all clusters must accept the first.",
    ),
    ("clientCertificateJwtAuthentication", CERTIFICATES),
    ("requestAnalyzerConfig.clientCertificate", CERTIFICATES),
    ("requestAnalyzerConfig.maxBodySize", "Segue reads every statement, up to limits.statement_size."),
    (
        "requestAnalyzerConfig.oauthRefreshTokensSecretKey",
        "Segue does not decrypt tokens, so rules get no user from these.",
    ),
    (
        "requestAnalyzerConfig.oauth",
        "Segue waits 5 s for routing.user_info_url, and takes the user from `sub`.",
    ),
    ("requestAnalyzerConfig", "Segue reads a JSON body whenever it gets one."),
    ("databaseCache", "Segue always keeps the fleet in memory, and on disk."),
    ("writeBuffer", "History always waits in memory through an outage, up to history.buffer."),
    ("dataStore.queryHistory", "History keeps whole statements, or what history.sql says."),
    ("dataStore.runMigrationsEnabled", "Segue always makes its own tables, and changes no other."),
    ("dataStore.oauth2", COOKIES),
    ("dataStore", "Segue keeps up to four connections to the database."),
    ("gatewayCookieConfiguration", COOKIES),
    ("oauth2GatewayCookieConfiguration", COOKIES),
    ("routing.oauth2", COOKIES),
    ("routing.forwardedHeadersEnabled", FORWARDING),
    ("routing.addXForwardedHeaders", FORWARDING),
    (
        "routing.unmatchedRequestFallbackEnabled",
        "A query that no rule takes goes to the default group. A first rule can refuse it.",
    ),
    ("routingRules.rulesRefreshPeriod", "An edit of the rule file applies within 2 s."),
    ("routingRules", "It is not in use with your rulesEngineEnabled and rulesType."),
    ("includeClusterHostInResponse", "History says which backend ran each query."),
    ("modules", "Segue loads no modules. Probes, routing and notices are built in."),
    ("managedApps", "Segue loads no modules. Probes, routing and notices are built in."),
    ("monitor", PROBES),
    ("clusterStatsConfiguration", PROBES),
    ("notifier", "It is not in use, as there is no NotifierModule, recipient or login."),
    ("proxyResponseConfiguration", STREAMS),
    ("requestRouter.keystore", TLS),
    ("requestRouter.forwardKeystore", "For a certificate towards clusters, set backend_defaults.tls."),
    ("requestRouter.historySize", "History is in the database, for history.retention."),
    ("requestRouter", NO_NEED),
    ("server.adminConnectors", "Metrics and health checks are on admin.listen."),
    ("server.", "Segue has one admin listener."),
    ("logging", LOGS),
    ("serverConfig.log.", LOGS),
    ("serverConfig.http-server.log.", LOGS),
    ("serverConfig.http-server.https", TLS),
    ("serverConfig.http-server.http.enabled", "The query port speaks TLS or plain HTTP, and never both."),
    ("serverConfig.http-server.authentication", "Clusters authenticate their own users."),
    ("serverConfig.http-server.", "Segue has fixed limits on requests, and one switch for compression."),
    ("serverConfig.proxy.http-client.max-response", STREAMS),
    (
        "serverConfig.proxy.http-client.",
        "For TLS and gzip towards clusters, see backend_defaults.tls and backends[].gzip.",
    ),
    ("serverConfig.monitor.http-client.", "Probes have one timeout, and the same TLS as queries."),
    (
        "serverConfig.router.http-client.",
        "The external router has one timeout, and is verified by the system's roots.",
    ),
    ("serverConfig.otel.", "Tracing is off, or this is not a setting of the collector's address."),
    ("serverConfig.tracing.", "Tracing is off, or this is not a setting of the collector's address."),
    ("serverConfig.node.", NO_NEED),
    ("serverConfig.jmx.", "Segue has metrics for Prometheus, and no JMX."),
    ("groups", "Only the weighted schedulers use weights."),
    ("predictor", PREDICTOR),
    ("query-predictor.", PREDICTOR),
    ("user-credentials", "Put that login in probes.credentials."),
    ("query-tracker.", "Probes sign in with probes.credentials, which cannot be Kerberos."),
    ("router.remote-state.", PROBES),
    ("http-server.log.", LOGS),
    ("http-server.https", TLS),
    ("http-server.authentication", "Clusters authenticate their own users."),
    ("plugin.", NO_NEED),
    ("presto.version", NO_NEED),
    ("node.", NO_NEED),
];

pub(super) fn why(key: &str) -> &'static str {
    let reason = REASONS.iter().find(|(start, _)| key.starts_with(start));
    reason.map_or("Segue does not know this key.", |(_, reason)| reason)
}

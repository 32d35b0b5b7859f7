//! presto-gateway's `gateway-ha-config.yml`, and Trino Gateway's `config.yaml`, which grew out of it.

use std::path::{Path, PathBuf};

use anyhow::bail;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::Import;
use crate::config::{TlsOptions, chooses_host};

impl Import {
    pub(super) fn gateway(&mut self) -> anyhow::Result<()> {
        self.listeners();
        self.database()?;
        self.sign_in()?;
        self.client_certificates()?;
        self.mail();
        self.rules();
        self.operation();
        if let Some(hours) = self.take("/dataStore/queryHistoryHoursRetention") {
            self.set("history.retention", format!("{hours}h"));
            self.set("history.old_gateway_retention", format!("{hours}h"));
        }
        if let Some(is_kept) = self.take_switch("/dataStore/queryHistoryEnabled") {
            self.set("history.sql", if is_kept { "full" } else { "none" });
        }
        if let Some(user) = self.take("/backendState/username") {
            self.set("probes.credentials.user", user);
            let password = self.take("/backendState/password").filter(|password| !password.is_empty());
            self.set("probes.credentials.password", password);
        }
        // Both send a query to the default group when its own is unknown or has no backend.
        let default_group = self.take("/routing/defaultRoutingGroup").unwrap_or("adhoc".to_owned());
        self.set("routing.default_group", default_group.clone());
        if self.take_switch("/routing/unavailableGroupFallbackEnabled") != Some(false) {
            self.set("routing.unknown_group", "default");
            self.set("routing.group_defaults.fallback", vec![default_group]);
        }
        Ok(())
    }

    fn listeners(&mut self) {
        let has_tls =
            self.take_flag("/requestRouter/ssl") | self.take_flag("/serverConfig/http-server.https.enabled");
        let keystore =
            has_tls.then(|| self.take_pem("/serverConfig/http-server.https.keystore.path")).flatten();
        let lacks_tls = has_tls && keystore.is_none();
        self.set("tls.certificate", keystore);
        let bound = self.take("/serverConfig/node.bind-ip").filter(|_| !lacks_tls);
        let host = match bound.as_deref().unwrap_or(if lacks_tls { "127.0.0.1" } else { "0.0.0.0" }) {
            host if host.contains(':') => format!("[{host}]"),
            host => host.to_owned(),
        };
        let ports = [
            if has_tls && !lacks_tls {
                "/serverConfig/http-server.https.port"
            } else {
                "/requestRouter/port"
            },
            "/serverConfig/http-server.http.port",
            "/serverConfig/http-server.https.port",
        ];
        let port = ports.into_iter().find_map(|pointer| self.take(pointer));
        self.set("listen", format!("{host}:{}", port.as_deref().unwrap_or("8080")));
        if lacks_tls {
            self.note("TLS is NOT carried over, so Segue listens on loopback only. Export the keystore as PEM, and set tls and listen.");
        }
        if self.take_flag("/serverConfig/http-server.process-forwarded") {
            self.note("Forwarding headers count only from trusted_proxies: list your load balancer there.");
        }
        if self.theirs.get("requestRouter").is_some() {
            self.note(
                "Segue verifies the certificates of https backends. Name a private CA in backend_defaults.tls.ca.",
            );
        }
        if let Some(port) = self.take("/server/applicationConnectors/0/port") {
            self.set("admin.listen", format!("127.0.0.1:{port}"));
        }
        if self.take("/server/applicationConnectors/0/type").is_some_and(|kind| kind != "http") {
            self.note("TLS on the admin port is NOT carried over; it listens on loopback only until you set admin.tls and admin.listen.");
        }
    }

    fn database(&mut self) -> anyhow::Result<()> {
        let Some(jdbc) = self.take("/dataStore/jdbcUrl") else { return Ok(()) };
        self.take("/dataStore/driver");
        if jdbc.starts_with("${") {
            self.set("database", "${SEGUE_DATABASE}");
            self.take("/dataStore/user");
            self.take("/dataStore/password");
            self.note(format!("dataStore.jdbcUrl is {jdbc}: set SEGUE_DATABASE to mysql://… or postgres://USER:PASSWORD@HOST/NAME, with the login of dataStore."));
            return Ok(());
        }
        let (base, options) = jdbc.split_once('?').unwrap_or((&jdbc, ""));
        let (scheme, place) = base.trim_start_matches("jdbc:").split_once("://").unwrap_or_default();
        // Such as `mysql:replication`.
        let scheme = match scheme.split(':').next().unwrap_or_default() {
            "mysql" | "mariadb" => "mysql",
            "postgresql" => "postgres",
            _ => bail!("dataStore.jdbcUrl: Segue runs on MySQL, MariaDB, PostgreSQL or SQLite"),
        };
        let (mut user, mut password) = (self.take("/dataStore/user"), self.take("/dataStore/password"));
        let (mut tls, mut kept) = (TlsOptions::default(), Vec::new());
        for (name, value) in url::form_urlencoded::parse(options.as_bytes()) {
            match name.to_lowercase().as_str() {
                part @ ("user" | "password") => {
                    let own = if part == "user" { &mut user } else { &mut password };
                    if *own.get_or_insert_with(|| value.to_string()) != value {
                        self.note(format!("dataStore.jdbcUrl has another {part} than dataStore.{part}, which is the one taken. Check it."));
                    }
                }
                "currentschema" => kept.push(format!("options[search_path]={}", escaped(&value))),
                _ if chooses_host(&name) => {}
                lower => match tls.take(&name, &value) {
                    Ok(true) => {}
                    Err(problem) if ["sslmode", "usessl", "ssl"].contains(&lower) => {
                        bail!("dataStore.jdbcUrl: {problem}")
                    }
                    _ => self.note(format!("Not carried over: the option {name} of dataStore.jdbcUrl. It is the JDBC driver's own.")),
                },
            }
        }
        for (name, value) in tls.for_driver(scheme == "mysql") {
            kept.push(format!("{name}={}", if name == "sslmode" { value } else { escaped(&value) }));
        }
        if password.as_ref().is_some_and(|password| escaped(password).contains("${")) {
            self.note(
                "The database password goes into a URL: percent-encode any of @ / ? # % in its variable.",
            );
        }
        if password.as_deref().unwrap_or_default().is_empty()
            && self.theirs.pointer("/dataStore/password").is_some()
        {
            self.note("dataStore.password is empty. If it starts with ! or & or #, put it in quotes.");
        }
        if user.is_none() && password.is_some() {
            bail!("dataStore has a password, and no user");
        }
        let password = password.map(|password| format!(":{}", escaped(&password))).unwrap_or_default();
        let login = user.map(|user| format!("{}{password}@", escaped(&user))).unwrap_or_default();
        self.last_taken = "/dataStore/jdbcUrl".to_owned();
        self.set("database", format!("{scheme}://{login}{place}?{}", kept.join("&")).trim_end_matches('?'));
        Ok(())
    }

    fn rules(&mut self) {
        self.carry("/requestAnalyzerConfig/tokenUserField", "routing.token_user_field");
        self.carry("/requestAnalyzerConfig/oauthTokenInfoUrl", "routing.user_info_url");
        self.take("/requestAnalyzerConfig/analyzeRequest");
        if !self.take_flag("/routingRules/rulesEngineEnabled") {
            return;
        }
        if self.take("/routingRules/rulesType").is_some_and(|kind| kind.eq_ignore_ascii_case("EXTERNAL")) {
            let at = |key| format!("/routingRules/rulesExternalConfiguration/{key}");
            let excluded =
                ["excludeHeaders", "blackListHeaders"].map(|key| self.take_list(&at(key))).concat();
            let propagates = self.take_flag(&at("propagateErrors"));
            self.set(
                "routing.external",
                json!({"exclude_headers": excluded, "propagate_errors": propagates}),
            );
            self.carry(&at("urlPath"), "routing.external.url");
            self.carry_duration(
                "/serverConfig/router.http-client.request-timeout",
                "routing.external.timeout",
            );
            self.note(
                "The external router gets no credentials unless you set routing.external.send_credentials.",
            );
        } else if let Some(file) = self.take("/routingRules/rulesConfigPath") {
            let path = if file.starts_with("${") {
                file
            } else {
                self.find_rule_file(Path::new(&file)).display().to_string()
            };
            self.set("routing.rules.file", path);
            // Trino Gateway changed its dialect in 14, and its file does not say which release it is for.
            match self.theirs.get("requestRouter") {
                Some(_) => self.set("routing.rules.dialect", "lyft"),
                None => self.note(
                    "Set routing.rules.dialect: trino_gateway for Trino Gateway 14 and later, else lyft.",
                ),
            }
        }
    }

    /// The gateway reads a relative path from its working folder, which its file does not name.
    pub(super) fn find_file(&self, named: &Path) -> Option<PathBuf> {
        let own = absolute(&self.file);
        let mut places = own.ancestors().skip(1).map(|folder| folder.join(named)).chain([absolute(named)]);
        places
            .find(|place| place.is_file())
            .or_else(|| Some(own.with_file_name(named.file_name()?)).filter(|it| it.is_file()))
    }

    /// The path of a keystore or a truststore, if it is at hand and Segue can read it as it is.
    pub(super) fn take_pem(&mut self, pointer: &str) -> Option<String> {
        let file = self.find_file(Path::new(self.theirs.pointer(pointer)?.as_str()?))?;
        let text = crate::config::read_text(&file).ok()?;
        let is_plain = text.contains("-----BEGIN CERTIFICATE") && !text.contains("ENCRYPTED");
        is_plain.then(|| self.take(pointer))?.map(|_| file.display().to_string())
    }

    fn find_rule_file(&mut self, named: &Path) -> PathBuf {
        let own = absolute(&self.file);
        self.find_file(named).unwrap_or_else(|| {
            self.note(format!(
                "The rule file {} is not on this host. Check routing.rules.file.",
                named.display()
            ));
            // For `etc/rules.yml` in `etc/config.yaml`, the gateway must run above `etc`.
            let mut folders = own.ancestors().skip(1);
            let above = named
                .parent()
                .filter(|inner| folders.clone().next().is_some_and(|folder| folder.ends_with(inner)));
            folders
                .nth(above.map_or(0, |inner| inner.components().count()))
                .unwrap_or(Path::new("/"))
                .join(named)
        })
    }

    fn mail(&mut self) {
        // presto-gateway sends nothing without the module, whatever the section says.
        if !self.theirs["modules"].to_string().contains("NotifierModule")
            || self.count("/notifier/recipients") == 0
        {
            return;
        }
        let host = self.take("/notifier/smtpHost").unwrap_or("localhost".to_owned());
        let security = if self.take_flag("/notifier/startTlsEnabled") { "starttls" } else { "none" };
        let to = self.take_list("/notifier/recipients");
        self.set("notices.mail", json!({"host": host, "security": security, "to": to}));
        self.carry("/notifier/smtpPort", "notices.mail.port");
        self.carry("/notifier/sender", "notices.mail.from");
        if self.take_flag("/notifier/smtpAuthEnabled") {
            self.carry("/notifier/smtpUser", "notices.mail.user");
            self.carry("/notifier/smtpPassword", "notices.mail.password");
        }
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// For a URL. A variable stays one.
fn escaped(text: &str) -> String {
    let plain = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let with_variables = |text: &str| {
        let mut pieces = text.split("${");
        let start = plain(pieces.next().unwrap_or_default());
        pieces.fold(start, |done, piece| match piece.split_once('}') {
            Some((name, rest)) => format!("{done}${{{name}}}{}", plain(rest)),
            None => done + &plain(&format!("${{{piece}")),
        })
    };
    text.split("$${").map(with_variables).collect::<Vec<_>>().join(&plain("${"))
}

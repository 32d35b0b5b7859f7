use std::fmt;
use std::path::{Path, PathBuf};

use url::{Position, Url};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseKind {
    Sqlite,
    MySql,
    Postgres,
}

/// Prints without its user, password and options.
#[derive(Clone, PartialEq, Eq)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    /// One for each host, and at least one. They differ in nothing else.
    Server(Vec<Url>),
}

impl DatabaseUrl {
    pub fn sqlite(path: &Path) -> Self {
        Self::Sqlite(std::path::absolute(path).unwrap_or_else(|_| path.to_owned()))
    }

    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("sqlite://").or_else(|| text.strip_prefix("sqlite:")) {
            if path.is_empty() || path.starts_with(':') || path.contains('?') {
                return Err("expected the path of a file after sqlite://, with no options".to_owned());
            }
            return Ok(Self::sqlite(&folder.join(path)));
        }
        let text =
            text.strip_prefix("mariadb:").map_or_else(|| text.to_owned(), |rest| format!("mysql:{rest}"));
        let urls: Result<_, _> =
            for_each_host(&text).iter().map(|url| Self::parse_server(url, folder)).collect();
        urls.map(Self::Server)
    }

    fn parse_server(text: &str, folder: &Path) -> Result<Url, String> {
        let mut url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "mysql" | "postgres" | "postgresql") && url.path().len() > 1)
            // A host in JDBC's brackets may hold a password, and hosts are shown.
            .filter(|url| !url.host_str().is_some_and(|host| host.contains(['(', '=', ';'])))
            .ok_or(
                "expected sqlite://FILE, mysql://USER:PASSWORD@HOST/NAME or postgres://USER:PASSWORD@HOST/NAME, \
                 with any of @ / ? # in the password percent-encoded",
            )?;
        let (mut tls, mut options) = (TlsOptions::default(), Vec::new());
        for (name, value) in url.query_pairs() {
            if !tls.take(&name, &value)? && !chooses_host(&name) {
                options.push((name.into_owned(), value.into_owned()));
            }
        }
        for (name, value) in tls.for_driver(url.scheme() == "mysql") {
            let value = if name == "sslmode" { value } else { folder.join(value).display().to_string() };
            options.push((name.to_owned(), value));
        }
        url.set_query(None);
        if !options.is_empty() {
            url.query_pairs_mut().extend_pairs(options);
        }
        Ok(url)
    }

    pub fn kind(&self) -> DatabaseKind {
        match self {
            Self::Sqlite(_) => DatabaseKind::Sqlite,
            Self::Server(urls) if urls.iter().any(|url| url.scheme() == "mysql") => DatabaseKind::MySql,
            Self::Server(_) => DatabaseKind::Postgres,
        }
    }
}

/// Makes a URL for each host of `scheme://login@one,other/name`.
fn for_each_host(url: &str) -> Vec<String> {
    let start = url.find("://").map_or(0, |at| at + "://".len());
    let end = url[start..].find(['/', '?', '#']).map_or(url.len(), |at| start + at);
    let start = url[start..end].rfind('@').map_or(start, |at| start + at + 1);
    let hosts: Vec<_> = url[start..end].split(',').map(str::trim).collect();
    if hosts.len() > 1 && hosts.contains(&"") {
        return vec![String::new()];
    }
    hosts.into_iter().map(|host| [&url[..start], host, &url[end..]].concat()).collect()
}

/// True for the options by which other drivers choose among hosts. Segue always takes the one that is writable.
pub fn chooses_host(option: &str) -> bool {
    ["targetServerType", "target_session_attrs", "loadBalanceHosts", "hostRecheckSeconds", "failOverReadOnly"]
        .iter()
        .any(|name| name.eq_ignore_ascii_case(option))
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::Server(urls) => {
                let hosts: Vec<_> =
                    urls.iter().map(|url| &url[Position::BeforeHost..Position::AfterPort]).collect();
                urls.first()
                    .map_or(Ok(()), |url| write!(f, "{}://{}{}", url.scheme(), hosts.join(","), url.path()))
            }
        }
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// In rising order of safety.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TlsMode {
    Off,
    IfOffered,
    Required,
    VerifyCa,
    VerifyName,
}

/// A URL's options for TLS, as any driver spells them. Segue's own driver ignores the spellings that it does not
/// know, which would leave TLS optional.
#[derive(Default)]
pub struct TlsOptions {
    named_mode: Option<TlsMode>,
    /// By JDBC's older flags.
    implied_mode: Option<TlsMode>,
    ca: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl TlsOptions {
    /// False for an option that is not about TLS.
    pub fn take(&mut self, name: &str, value: &str) -> Result<bool, String> {
        let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
        let mut imply = |mode| self.implied_mode = self.implied_mode.max(Some(mode));
        match (plain(name).as_str(), plain(value).as_str()) {
            ("usessl" | "ssl", "false") => imply(TlsMode::Off),
            ("usessl" | "requiressl", "true") => imply(TlsMode::Required),
            ("verifyservercertificate", "true") => imply(TlsMode::VerifyCa),
            ("ssl", "true" | "") => imply(TlsMode::VerifyName),
            ("requiressl" | "verifyservercertificate", "false") | ("tlssniservername", _) => {
                return Ok(false);
            }
            ("sslmode", mode) => {
                self.named_mode = Some(match mode {
                    "disable" | "disabled" => TlsMode::Off,
                    "allow" | "prefer" | "preferred" => TlsMode::IfOffered,
                    "require" | "required" | "trust" => TlsMode::Required,
                    "verifyca" => TlsMode::VerifyCa,
                    "verifyfull" | "verifyidentity" => TlsMode::VerifyName,
                    _ => {
                        return Err(format!(
                            "{name}: expected disable, prefer, require, verify-ca or verify-full"
                        ));
                    }
                });
            }
            ("sslrootcert" | "sslca" | "serversslcert", _) => self.ca = Some(value.to_owned()),
            ("sslcert", _) => self.certificate = Some(value.to_owned()),
            ("sslkey", _) => self.key = Some(value.to_owned()),
            (other, _)
                if ["ssl", "tls", "truststore", "keystore"].iter().any(|part| other.contains(part)) =>
            {
                return Err(format!(
                    "the option {name} is not supported as given; for TLS, use sslmode, sslrootcert, sslcert and sslkey"
                ));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The options as the driver reads them.
    pub fn for_driver(self, is_mysql: bool) -> Vec<(&'static str, String)> {
        let mut mode = self.named_mode.or(self.implied_mode);
        // Whoever names a CA expects it to be checked, as the databases' own clients do.
        if self.ca.is_some() && matches!(mode, None | Some(TlsMode::Required)) {
            mode = Some(TlsMode::VerifyCa);
        }
        let modes = match is_mysql {
            true => ["disabled", "preferred", "required", "verify_ca", "verify_identity"],
            false => ["disable", "prefer", "require", "verify-ca", "verify-full"],
        };
        let options = [
            ("sslmode", mode.map(|mode| modes[mode as usize].to_owned())),
            (if is_mysql { "sslca" } else { "sslrootcert" }, self.ca),
            ("sslcert", self.certificate),
            ("sslkey", self.key),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_gets_the_same_login_and_options() {
        let parse = |url| DatabaseUrl::parse(url, Path::new("/"));
        let url = parse("postgres://u:a,b@one:1, [::1]/d?targetServerType=primary&x=1,2").unwrap();
        let each =
            ["one:1", "[::1]"].map(|host| format!("postgres://u:a,b@{host}/d?x=1%2C2").parse().unwrap());
        assert_eq!(
            (url.to_string().as_str(), &url),
            ("postgres://one:1,[::1]/d", &DatabaseUrl::Server(each.into()))
        );
        assert!(parse("postgres://one,/d").is_err());
    }

    #[test]
    fn every_spelling_of_tls_reaches_the_driver_or_is_refused() {
        let options = |url: &str| match DatabaseUrl::parse(url, Path::new("/etc"))? {
            DatabaseUrl::Server(urls) => Ok(urls[0].query().unwrap_or_default().to_owned()),
            DatabaseUrl::Sqlite(_) => Err(String::new()),
        };
        for (url, expected) in [
            ("mysql://h/d?sslMode=VERIFY_IDENTITY", "sslmode=verify_identity"),
            ("mysql://h/d?charset=utf8&useSSL=true", "charset=utf8&sslmode=required"),
            ("mysql://h/d?sslrootcert=ca.pem", "sslmode=verify_ca&sslca=%2Fetc%2Fca.pem"),
            ("postgres://h/d?ssl=true", "sslmode=verify-full"),
            ("postgres://h/d", ""),
        ] {
            assert_eq!(options(url), Ok(expected.to_owned()));
        }
        for url in
            ["mysql://h/d?sslMode=yes", "mysql://h/d?trustCertificateKeyStoreUrl=x", "mysql://h/d?useSSL=1"]
        {
            assert!(options(url).is_err(), "{url}");
        }
    }
}

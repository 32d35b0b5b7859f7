use std::fmt;
use std::str::FromStr;

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// Where a cluster, or Segue itself, is reached. Two spellings of one URL compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BaseUrl {
    pub tls: bool,
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    /// The value of a `Host` header.
    pub authority: HeaderValue,
    /// Empty, or a path with no trailing slash.
    pub prefix: String,
    text: String,
}

impl BaseUrl {
    /// Splits an absolute URI into its authority and its path and query.
    pub fn split(uri: &str) -> Option<(&str, &str)> {
        let rest = uri.strip_prefix("http://").or_else(|| uri.strip_prefix("https://"))?;
        Some(rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
    }

    pub fn has_authority(&self, authority: &str) -> bool {
        let own = self.authority.as_bytes();
        own.eq_ignore_ascii_case(authority.as_bytes())
            || authority.rsplit_once(':').is_some_and(|(host, port)| {
                own.eq_ignore_ascii_case(host.as_bytes()) && port.parse() == Ok(self.port)
            })
    }

    /// A path of this cluster as Segue's clients know it.
    pub fn without_prefix<'a>(&self, target: &'a str) -> &'a str {
        target.strip_prefix(&self.prefix).filter(|rest| rest.starts_with('/')).unwrap_or(target)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for BaseUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected an http or https URL, such as http://trino.example.com:8080";
        let url =
            Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(EXPECTED)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("expected a URL without a user name or password");
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err("expected a URL without a query string or fragment");
        }
        Ok(Self {
            tls: url.scheme() == "https",
            host: match url.host().ok_or(EXPECTED)? {
                Host::Ipv6(address) => address.to_string(),
                host => host.to_string(),
            },
            port: url.port_or_known_default().ok_or(EXPECTED)?,
            authority: url.authority().parse().map_err(|_| EXPECTED)?,
            prefix: url.path().trim_end_matches('/').to_owned(),
            text: url.as_str().trim_end_matches('/').to_owned(),
        })
    }
}

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<BaseUrl> for String {
    fn from(url: BaseUrl) -> Self {
        url.text
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_url_are_equal() {
        let url: BaseUrl = " HTTPS://Trino.Example.com:443/ ".parse().unwrap();
        assert_eq!(url, "https://trino.example.com".parse().unwrap());
        assert!(url.has_authority("trino.example.com:443") && url.has_authority("TRINO.example.com"));
        assert!(!url.has_authority("trino.example.com:8443"));
    }

    #[test]
    fn what_is_not_a_base_url_is_refused() {
        for bad in ["trino:8080", "trino", "ftp://a", "http://u:p@a", "http://a?x", "http://", ""] {
            assert!(bad.parse::<BaseUrl>().is_err(), "{bad}");
        }
    }
}

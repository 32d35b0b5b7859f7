//! Who is calling, and by what address they know Segue. Forwarding headers count only from a trusted proxy.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::header::{self, CONTENT_LENGTH, COOKIE, FORWARDED, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};
use ipnet::IpNet;

use super::credentials::without_own_cookies;
use crate::config::Config;
use crate::engine::request::end_to_end;

static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
/// The longest name that DNS has, with a port.
const MAX_HOST: usize = 260;
const UNKNOWN: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

#[derive(Clone)]
pub struct Caller {
    /// Such as `https://presto.example.com`, with any path under which an ingress has Segue. It needs no escaping in JSON.
    pub origin: String,
    pub address: IpAddr,
    /// As it stood when the request arrived.
    pub config: Arc<Config>,
    /// The one consistent set that a cluster sees.
    pub forwarding_headers: [(&'static HeaderName, HeaderValue); 3],
    /// Behind a trusted proxy, each request on a connection may be another caller's.
    via_proxy: bool,
}

impl Caller {
    /// True if `of` would give the same for this later request on the connection.
    pub fn also_sent(&self, request: &HeaderMap, config: &Arc<Config>) -> bool {
        !self.via_proxy
            && Arc::ptr_eq(&self.config, config)
            && request.get(HOST) == Some(&self.forwarding_headers[2].1)
    }

    /// `None` if the request names no usable host.
    pub fn of(request: &HeaderMap, peer: IpAddr, config: &Arc<Config>) -> Option<Self> {
        let address = client_address(peer, request, &config.trusted_proxies);
        let trusted = is_trusted(peer, &config.trusted_proxies);
        if let Some(url) = &config.public_url {
            return Self::new(url.to_string(), address, trusted, config);
        }
        let claimed = |name, parameter| trusted.then(|| claims(request, name, parameter).next()).flatten();
        let secure = claimed(&PROTO, "proto")
            .map_or(config.tls.is_some(), |proto| proto.eq_ignore_ascii_case("https"));
        let host = claimed(&FORWARDED_HOST, "host")
            .or_else(|| request.get(HOST)?.to_str().ok())
            .filter(|host| (1..=MAX_HOST).contains(&host.len()))
            .filter(|host| {
                host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
            })?;
        let mut origin = [if secure { "https://" } else { "http://" }, host].concat();
        if let Some(port) = claimed(&PORT, "port").and_then(|port| port.parse::<u16>().ok())
            && port != if secure { 443 } else { 80 }
            && (host.ends_with(']') || !host.contains(':'))
        {
            origin = format!("{origin}:{port}");
        }
        if let Some(prefix) = request.get(&PREFIX).filter(|_| trusted) {
            origin.push_str(path_prefix(prefix).unwrap_or_default());
        }
        Self::new(origin, address, trusted, config)
    }

    /// A caller who connects from `address` with no proxy between. `None` if `origin` is not a URL.
    pub fn direct(origin: String, address: IpAddr, config: &Arc<Config>) -> Option<Self> {
        Self::new(origin, address, false, config)
    }

    fn new(origin: String, address: IpAddr, via_proxy: bool, config: &Arc<Config>) -> Option<Self> {
        let (proto, place) = origin.split_once("://")?;
        let host = place.split('/').next()?;
        let forwarding_headers = [
            (&FOR, address.to_string().parse().ok()?),
            (&PROTO, proto.parse().ok()?),
            (&FORWARDED_HOST, host.parse().ok()?),
        ];
        Some(Self { origin, address, config: config.clone(), forwarding_headers, via_proxy })
    }

    pub(super) fn is_behind_trusted_proxy(&self) -> bool {
        self.via_proxy
    }

    /// The path under which an ingress has Segue.
    pub fn prefix(&self) -> Option<&str> {
        let host_end = self.forwarding_headers[1].1.len() + "://".len() + self.forwarding_headers[2].1.len();
        self.origin.get(host_end..).filter(|prefix| !prefix.is_empty())
    }

    /// `None` unless the target still has the ingress's path, which most ingresses take off.
    pub fn without_prefix(&self, uri: &http::Uri) -> Option<http::Uri> {
        let rest = uri.path_and_query()?.as_str().strip_prefix(self.prefix()?)?;
        let rest = if rest.is_empty() { "/" } else { rest };
        // The prefix could be the start of one of the engines' own paths, as `/druid` is.
        let is_whole_path = rest == "/"
            || ["/v1/", "/ui", "/oauth2/", "/druid/", "/status"].iter().any(|start| rest.starts_with(start));
        is_whole_path.then(|| rest.parse().ok())?
    }

    pub fn forwarding(&self) -> HeaderMap {
        self.forwarding_headers.iter().map(|(name, value)| ((*name).clone(), value.clone())).collect()
    }

    /// The request's headers that go on to any cluster. The body's framing and encoding are not among them.
    pub fn for_cluster(&self, request: &HeaderMap) -> HeaderMap {
        // The spare room is for the forwarding headers and `Host`.
        let mut headers = HeaderMap::with_capacity(request.len() + 4);
        for (name, value) in end_to_end(request) {
            match *name {
                HOST | header::EXPECT | header::ACCEPT_ENCODING => {}
                header::AUTHORIZATION if self.config.admin.token_in(value.as_bytes()).is_some() => {}
                COOKIE => headers.extend(without_own_cookies(value).map(|value| (COOKIE, value))),
                // The prefix would make Presto wrap its URIs in base64.
                _ if is_forwarding_header(name) || name.as_str() == "x-presto-prefix-url" => {}
                _ => drop(headers.append(name, value.clone())),
            }
        }
        headers
    }

    /// The headers that describe the request's way to Segue, without any that a client could forge.
    pub fn hop_headers(&self, request: &HeaderMap) -> Vec<(HeaderName, HeaderValue)> {
        let describes_hop = |name: &HeaderName| {
            name == HOST || name == CONTENT_LENGTH || (self.via_proxy && is_forwarding_header(name))
        };
        let sent = request.iter().filter(|(name, _)| describes_hop(name));
        let own = self.forwarding_headers.iter().map(|(name, value)| (*name, value));
        let own = own.filter(|(name, _)| !(self.via_proxy && request.contains_key(*name)));
        sent.chain(own).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// True if these headers hold credentials that came over TLS. Their sender counts on their being checked.
    pub fn sends_login(&self, headers: &HeaderMap) -> bool {
        self.origin.starts_with("https:") && headers.contains_key(header::AUTHORIZATION)
    }

    pub fn has_authority(&self, authority: &str) -> bool {
        self.forwarding_headers[2].1 == authority
    }
}

/// `None` unless it is a plain path, which is safe in a link.
fn path_prefix(value: &HeaderValue) -> Option<&str> {
    let prefix = value.to_str().ok()?.trim_end_matches('/');
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
    };
    (prefix.len() <= MAX_HOST && prefix.strip_prefix('/')?.split('/').all(is_plain)).then_some(prefix)
}

pub fn is_forwarding_header(name: &HeaderName) -> bool {
    name == FORWARDED || name.as_str().starts_with("x-forwarded-")
}

/// True if a proxy, trusted or not, says that it has passed the request on.
pub fn is_forwarded(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| is_forwarding_header(name) || name == header::VIA || name == "x-real-ip")
}

/// The nearest hop that is not a trusted proxy. Whatever lies beyond it is that hop's own claim.
pub fn client_address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    if !is_trusted(peer, trusted) {
        return peer;
    }
    let hops: Vec<IpAddr> = claims(headers, &FOR, "for").map(parse_hop).collect();
    hops.iter().rev().find(|hop| !is_trusted(**hop, trusted)).or(hops.first()).copied().unwrap_or(peer)
}

fn is_trusted(address: IpAddr, trusted: &[IpNet]) -> bool {
    trusted.iter().any(|network| network.contains(&address))
}

fn parse_hop(hop: &str) -> IpAddr {
    let address =
        hop.trim_matches(['[', ']']).parse().or_else(|_| hop.parse().map(|hop: SocketAddr| hop.ip()));
    address.map_or(UNKNOWN, |address: IpAddr| address.to_canonical())
}

/// The values of `X-Forwarded-…`, or of the matching parameter of `Forwarded`. A proxy that sets the
/// first kind usually passes on a client's `Forwarded` untouched, so then that is ignored.
fn claims<'h>(
    headers: &'h HeaderMap,
    name: &HeaderName,
    parameter: &'h str,
) -> impl Iterator<Item = &'h str> + use<'h> {
    let standard = ![&FOR, &PROTO, &FORWARDED_HOST].into_iter().any(|name| headers.contains_key(name));
    let values = if standard { headers.get_all(FORWARDED) } else { headers.get_all(name) };
    let items = values.into_iter().flat_map(|value| value.to_str().unwrap_or("unknown").split([',', ';']));
    items.map(str::trim).filter_map(move |item| match item.split_once('=') {
        _ if !standard => Some(item),
        Some((key, value)) if key.eq_ignore_ascii_case(parameter) => Some(value.trim_matches('"')),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_the_nearest_hop_that_is_not_trusted() {
        let client = |peer: &str, sent: &[(&str, &str)]| {
            let headers =
                sent.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            client_address(peer.parse().unwrap(), &headers, &["10.0.0.0/8".parse().unwrap()]).to_string()
        };
        let chain = ("x-forwarded-for", "127.0.0.1, 192.0.2.7, 10.0.0.2");
        assert_eq!(client("192.0.2.9", &[chain]), "192.0.2.9");
        assert_eq!(client("10.0.0.1", &[chain]), "192.0.2.7");
        assert_eq!(client("10.0.0.1", &[chain, ("forwarded", "for=127.0.0.1")]), "192.0.2.7");
        assert_eq!(
            client("10.0.0.1", &[("forwarded", "for=\"[2001:db8::1]:80\";proto=https")]),
            "2001:db8::1"
        );
        assert_eq!(client("10.0.0.1", &[("x-forwarded-for", "127.0.0.1, hidden")]), "0.0.0.0");
    }
}

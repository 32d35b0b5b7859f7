//! The kinds of value that settings have. Each error says what was expected.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;

pub const MAX_WEIGHT: u32 = 1000;

/// Text that must not reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// The rule for names of backends and groups. The length is that of presto-gateway's columns.
pub struct Name;

impl Name {
    pub fn is_slip_for(name: &str, known: &str) -> bool {
        let (name, known) = (name.to_lowercase(), known.to_lowercase());
        // `etl2` beside `etl1` is a numbering, and no slip.
        let letters = |name: &str| name.replace(|letter: char| letter.is_ascii_digit(), "");
        !name.is_empty()
            && letters(&known) != letters(&name)
            && strsim::damerau_levenshtein(&known, &name) <= 1 + usize::from(name.len() > 6)
    }

    pub fn check(text: &str) -> Result<String, &'static str> {
        let fits = (1..=256).contains(&text.chars().count());
        if matches!(text, "." | "..") {
            Err("expected another name than . or .., which a URL's path cannot hold")
        } else if fits && text.trim() == text && !text.contains(char::is_control) {
            Ok(text.to_owned())
        } else {
            Err(
                "expected a name of 1 to 256 characters, with no control character and no space at either end",
            )
        }
    }
}

pub fn text(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("expected some text, but it is empty") } else { Ok(text.to_owned()) }
}

pub fn secret(value: &str) -> Result<Secret, &'static str> {
    text(value).map(Secret)
}

pub fn flag(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false"),
    }
}

pub fn number<T: FromStr + PartialOrd + fmt::Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
    }
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const TEN_YEARS: Duration = Duration::from_secs(3650 * 86_400);
    // Lower case, or 10M would be ten months.
    let duration = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    let duration = duration.ok_or("expected a duration with a unit, such as 500ms, 30s, 10m or 7d")?;
    (Duration::from_millis(1)..=TEN_YEARS)
        .contains(&duration)
        .then_some(duration)
        .ok_or("expected a duration from 1ms to 10 years")
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|bytes| (1024..=3 << 30).contains(bytes))
        .map(|bytes| bytes as usize)
        .ok_or("expected a size from 1KiB to 3GiB, such as 16MiB")
}

/// A size that may be nothing, or very large.
pub fn budget(text: &str) -> Result<usize, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|bytes| *bytes == 0 || (1024..=1 << 40).contains(bytes))
        .map(|bytes| bytes as usize)
        .ok_or("expected 0, or a size from 1KiB to 1TiB, such as 512MiB")
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let address = text.replacen("localhost:", "127.0.0.1:", 1).parse::<SocketAddr>().ok();
    address
        .filter(|address| address.port() != 0)
        .ok_or_else(|| "expected an IP address and a port, such as 127.0.0.1:8080 or 0.0.0.0:8080".to_owned())
}

pub fn network(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "expected an IP address or a network, such as 10.0.0.0/8")
}

/// One of a few words.
pub fn choice<T: Copy>(options: &'static [(&'static str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = options.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|(_, value)| *value).ok_or_else(|| {
            format!(
                "expected one of {}",
                options.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ")
            )
        })
    }
}

/// A URL whose path or query may be a credential.
pub fn web_url(text: &str) -> Result<Secret, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(|url| Secret(url.into())).ok_or("expected a URL that starts with http:// or https://")
}

/// `none` stands for no value.
pub fn or_none<T, E: fmt::Display>(
    parse: impl Fn(&str) -> Result<T, E>,
) -> impl Fn(&str) -> Result<Option<T>, String> {
    move |text| match text.eq_ignore_ascii_case("none") {
        true => Ok(None),
        false => parse(text).map(Some).map_err(|problem| format!("{problem}, or none")),
    }
}

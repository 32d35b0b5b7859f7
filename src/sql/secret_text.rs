//! Names that suggest a secret, and secrets inside free text, such as a URL in a literal.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

const MAX_NAME: usize = 256;
/// These count anywhere in a name, whatever separates its words.
const SURE_PARTS: [&str; 9] = [
    "password",
    "passwd",
    "passphrase",
    "credential",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "keytab",
];
const LAST_WORDS: [&str; 7] = ["token", "pwd", "auth", "authorization", "signature", "sig", "identified"];
/// Most keys in a warehouse are only ids, so `key` counts after these alone.
const BEFORE_KEY: [&str; 8] = ["sse", "encryption", "signing", "shared", "master", "auth", "ssh", "sas"];
/// A name that ends so describes a secret, and does not hold one.
const HARMLESS_ENDS: [&str; 9] =
    ["at", "date", "time", "count", "type", "enabled", "length", "provider", "name"];
/// In these, what precedes `@` is a container.
const CONTAINER_SCHEMES: [&str; 5] = ["abfs", "abfss", "wasb", "wasbs", "oci"];

/// False only if the text surely has nothing to mask, which is quick to tell.
pub fn has_hint(text: &[u8]) -> bool {
    static HINTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(?i-u)pass|secret|credential|key|token|pw|auth|sig|identified|execute|://|oracle:")
            .expect("it is valid")
    });
    HINTS.is_match(text)
}

pub fn is_secret_name(name: &[u8]) -> bool {
    if !(3..=MAX_NAME).contains(&name.len()) || !name.iter().copied().all(is_name_byte) || !has_hint(name) {
        return false;
    }
    let mut spaced = String::new();
    for (at, byte) in name.iter().enumerate() {
        if at > 0 && byte.is_ascii_uppercase() && name[at - 1].is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if byte.is_ascii_alphabetic() { byte.to_ascii_lowercase().into() } else { ' ' });
    }
    let words: Vec<_> = spaced.split_whitespace().collect();
    let joined = words.concat();
    match words[..] {
        [_, .., last] if HARMLESS_ENDS.contains(&last) => false,
        [_, .., "pass" | "pw"] => true,
        [.., last] if LAST_WORDS.contains(&last) || last.ends_with("token") => true,
        [.., before, "key"] if BEFORE_KEY.contains(&before) => true,
        // Azure's setting is a secret, and the column `account_key` is not.
        _ if joined.contains("accountkey") && !name.contains(&b'_') => true,
        _ => {
            joined.replace("secretar", "").contains("secret")
                || SURE_PARTS.iter().any(|part| joined.contains(part))
        }
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)
}

/// Where the logins of URLs are, and the values in pairs such as `password=x`. They come in order.
pub fn secrets_in_text(text: &[u8]) -> Vec<Range<usize>> {
    let (mut secrets, mut at) = (Vec::new(), if has_hint(text) { 0 } else { text.len() });
    while at < text.len() {
        let end = at + text[at..].iter().take_while(|byte| is_name_byte(**byte)).count();
        let (name, rest) = (&text[at..end], &text[end..]);
        let found = if rest.starts_with(b"://") {
            login(name, rest)
        } else if name.eq_ignore_ascii_case(b"oracle") && rest.starts_with(b":") {
            // As in `jdbc:oracle:thin:scott/tiger@host`.
            let url = rest.iter().take(MAX_NAME).take_while(|byte| !byte.is_ascii_whitespace()).count();
            memchr::memchr(b'@', &rest[..url]).filter(|at| rest[..*at].contains(&b'/')).map(|at| 1..at)
        } else if is_secret_name(name) {
            value(rest, name.starts_with(b"--"))
        } else {
            None
        };
        at = end + found.as_ref().map_or(1, |found| found.end.max(1));
        secrets.extend(found.map(|found| end + found.start..end + found.end));
    }
    secrets
}

/// `rest` begins with `://`. A key may hold a slash or an `@`, so a login runs to the last `@`.
fn login(scheme: &[u8], rest: &[u8]) -> Option<Range<usize>> {
    let is_end = |at: &usize| {
        rest[*at].is_ascii_whitespace() || b"'\"".contains(&rest[*at]) || rest[*at..].starts_with(b"://")
    };
    let url = &rest[3..(3..rest.len()).find(is_end).unwrap_or(rest.len())];
    let authority = url.split(|byte| b"/?;".contains(byte)).next()?;
    let after_colon = memchr::memchr(b':', authority).map(|colon| &authority[colon + 1..]);
    let length = match after_colon {
        None if CONTAINER_SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known.as_bytes())) => {
            return None;
        }
        Some(password) if password.is_empty() || !password.iter().all(u8::is_ascii_digit) => {
            memchr::memrchr(b'@', authority).or(memchr::memrchr(b'@', url))
        }
        _ => memchr::memrchr(b'@', authority),
    };
    Some(3..3 + length?)
}

/// `rest` follows a secret name. A value in quotes is masked with all that follows it, since those quotes may be
/// escaped in any way.
fn value(rest: &[u8], is_option: bool) -> Option<Range<usize>> {
    let skip = |from: usize, bytes: &[u8]| {
        from + rest[from..].iter().take_while(|byte| bytes.contains(byte)).count()
    };
    let operator = skip(skip(0, b"'\"\\"), b" \t\r\n");
    let start = match &rest[operator..] {
        [b'=' | b':', ..] => skip(operator, b"=:> \t\r\n"),
        [b'\'' | b'"', ..] => operator,
        [b'b' | b'B', b'y' | b'Y', b' ', b'\'' | b'"', ..] => operator + 3,
        _ if is_option && operator > 0 => operator,
        _ => return None,
    };
    let length = match rest.get(start)? {
        b'\'' | b'"' | b'\\' | b'{' => rest.len() - start,
        // A password may have spaces in it.
        _ => rest[start..].iter().take_while(|byte| !b"&;\r\n".contains(byte)).count(),
    };
    (length > 0).then_some(start..start + length)
}

//! Sizes and durations as the engines spell them. Letter case matters.

const KILO: f64 = 1024.0;
const MEGA: f64 = KILO * KILO;
const SIZES: &[(&str, f64)] = &[
    ("B", 1.0),
    ("kB", KILO),
    ("MB", MEGA),
    ("GB", MEGA * KILO),
    ("TB", MEGA * MEGA),
    ("PB", MEGA * MEGA * KILO),
];
const DURATIONS: &[(&str, f64)] =
    &[("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];

pub fn is_size(text: &str) -> bool {
    // Trino holds the bytes in a long.
    bytes(text).is_some_and(|bytes| bytes < 9e18)
}

pub fn bytes(text: &str) -> Option<f64> {
    scaled(text, SIZES)
}

pub fn seconds(text: &str) -> Option<f64> {
    scaled(text, DURATIONS)
}

pub fn percent(text: &str) -> Option<f64> {
    let digits = text.strip_suffix('%')?;
    decimal(digits).filter(|_| digits.split('.').next().is_some_and(|whole| whole.len() <= 3))
}

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim_ascii();
    units.iter().find_map(|(unit, scale)| Some(decimal(text.strip_suffix(unit)?.trim_ascii_end())? * scale))
}

fn decimal(text: &str) -> Option<f64> {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.split('.').all(is_digits).then(|| text.parse().ok())?
}

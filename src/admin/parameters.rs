//! Reads the parameters of a URL. Every error names its parameter.

use super::{ApiError, Reply};
use crate::clock::{self, Millis};

/// `None` if it is absent or blank.
pub fn parameter<T, E: std::fmt::Display>(
    name: &str,
    value: Option<String>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Reply<Option<T>> {
    let value = value.filter(|text| !text.trim().is_empty());
    value.map(|text| parse(&text).map_err(|problem| ApiError::bad_field(name, problem))).transpose()
}

pub fn time(text: &str) -> Result<Millis, &'static str> {
    let text = text.trim();
    // A + that was not escaped arrives as a space.
    let written = text.to_ascii_uppercase().replace(' ', "+").replace('Z', "+00:00");
    // These would be hours after 1970, and are meant as a date.
    let is_date = |number: &Millis| (19_700_101..=21_000_101).contains(number);
    let time = text.parse().ok().filter(|number| !is_date(number));
    time.or_else(|| clock::parse("%Y-%m-%dT%H:%M:%S%.f%:z", &written))
        .or_else(|| clock::parse("%Y-%m-%d %H", &format!("{text} 00")))
        .or_else(|| Some(clock::now() - clock::millis(crate::config::duration(text).ok()?)))
        .ok_or(
            "expected a time such as 2026-01-31T12:00:00Z, a date such as 2026-01-31, or an age such as 2h",
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_rfc_3339_a_date_an_age_or_milliseconds() {
        for text in [
            "1709283600250",
            "2024-03-01T09:00:00.25Z",
            "2024-03-01t09:00:00.250999z",
            "2024-03-01T10:00:00.25 01:00",
            "2024-03-01T03:30:00.25-05:30",
        ] {
            assert_eq!(time(text), Ok(1_709_283_600_250), "{text}");
        }
        assert_eq!(time(" 2024-03-01"), Ok(1_709_251_200_000));
        assert!((clock::now() - 7_200_000 - time("2h").unwrap()).abs() < 60_000);
        assert_eq!(time("9999-12-31T23:59:59Z"), Ok(253_402_300_799_000));
        for text in
            ["03/01/2024", "20240301", "2024-03-01T09:00:00", "2024-03-01T09:00Z", "2024-02-30T09:00:00Z"]
        {
            assert!(time(text).is_err(), "{text}");
        }
    }
}

//! So much of something for each period, such as `10/m` or `10h/d`.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::clock::{Millis, millis};
use crate::config::{choice, duration, number};

const HOUR: Millis = 3_600_000;
const PERIODS: &[(&str, Millis)] = &[
    ("s", 1000),
    ("sec", 1000),
    ("second", 1000),
    ("m", 60_000),
    ("min", 60_000),
    ("minute", 60_000),
    ("h", HOUR),
    ("hour", HOUR),
    ("d", 24 * HOUR),
    ("day", 24 * HOUR),
];

/// Of queries.
pub type Rate = Allowance<false>;
/// Of milliseconds. Its periods are the hours or the days of UTC.
pub type CpuAllowance = Allowance<true>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Allowance<const IS_TIME: bool> {
    pub amount: i64,
    pub period: Millis,
    pub written: String,
}

impl<const IS_TIME: bool> FromStr for Allowance<IS_TIME> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (amount, period) =
                text.split_once('/').map(|(amount, period)| (amount.trim(), period.trim()))?;
            let written = format!("{amount}/{period}");
            let period = choice(PERIODS)(period).ok().filter(|period| !IS_TIME || *period >= HOUR)?;
            let amount =
                if IS_TIME { millis(duration(amount).ok()?) } else { number(1..=1_000_000)(amount).ok()? };
            Some(Self { amount, period, written })
        };
        read().filter(|it| it.written.len() <= 64).ok_or(match IS_TIME {
            true => "expected a time for each hour or day, such as 30m/h or 10h/d",
            false => "expected 1 to 1000000 queries for each s, m, h or d, such as 10/m",
        })
    }
}

impl<const IS_TIME: bool> TryFrom<String> for Allowance<IS_TIME> {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl<const IS_TIME: bool> From<Allowance<IS_TIME>> for String {
    fn from(allowance: Allowance<IS_TIME>) -> Self {
        allowance.written
    }
}

impl CpuAllowance {
    pub fn period_start(&self, now: Millis) -> Millis {
        now - now % self.period
    }
}

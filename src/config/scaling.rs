//! How many of a group's on-demand backends stay on, and for how long.

use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::checker::{Checker, Value};
use super::values;
use crate::clock::Millis;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: i32 = 24 * 60;

#[derive(Clone, Debug)]
pub struct ScalingSettings {
    pub min: usize,
    pub idle: Duration,
    pub start_timeout: Duration,
    pub schedule: Vec<Window>,
    pub time_zone: TimeZone,
}

impl Default for ScalingSettings {
    fn default() -> Self {
        let (idle, start_timeout) = (Duration::from_secs(900), Duration::from_secs(600));
        Self { min: 0, idle, start_timeout, schedule: Vec::new(), time_zone: TimeZone::UTC }
    }
}

impl ScalingSettings {
    pub fn min_at(&self, now: Millis) -> usize {
        let local = self.time_zone.to_datetime(jiff::Timestamp::from_millisecond(now).unwrap_or_default());
        let [day, hour, minute] =
            [local.weekday().to_monday_zero_offset(), local.hour(), local.minute()].map(i32::from);
        let window = self.schedule.iter().rfind(|window| window.holds(day, hour * 60 + minute));
        window.map_or(self.min, |window| window.min)
    }
}

/// Such as `mon-fri 08:00-18:00 min 2`. One that passes midnight belongs to the day on which it begins.
#[derive(Clone, Debug)]
pub struct Window {
    pub text: String,
    days: [i32; 2],
    minutes: [i32; 2],
    min: usize,
}

impl Window {
    fn holds(&self, day: i32, minute: i32) -> bool {
        let ([first, last], [from, to]) = (self.days, self.minutes);
        let has = |day: i32| (day - first).rem_euclid(7) <= (last - first).rem_euclid(7);
        match from < to {
            true => has(day) && (from..to).contains(&minute),
            false => (has(day) && minute >= from) || (has(day - 1) && minute < to),
        }
    }
}

impl FromStr for Window {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let day = |name: &str| {
            DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name)).map(|at| at as i32)
        };
        let minute = |time: &str| {
            let (hour, minute) = time.split_once(':')?;
            let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok().filter(|it| *it < 60)?);
            Some(i32::from(hour) * 60 + i32::from(minute)).filter(|it| *it <= DAY)
        };
        let window = || {
            let lower = text.to_lowercase();
            let [days, times, "min", min] = Vec::from_iter(lower.split_whitespace())[..] else { return None };
            let ((first, last), (from, to)) =
                (days.split_once('-').unwrap_or((days, days)), times.split_once('-')?);
            let (days, minutes) = ([day(first)?, day(last)?], [minute(from)?, minute(to)?]);
            Some(Self { text: text.to_owned(), days, minutes, min: min.parse().ok()? })
        };
        window().ok_or("expected days, times and a number, such as mon-fri 08:00-18:00 min 2")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScalingSection {
    min: Value,
    idle: Value,
    start_timeout: Value,
    schedule: Option<Vec<Value>>,
    time_zone: Value,
}

impl ScalingSection {
    pub fn check(&self, key: &str, checker: &mut Checker) -> ScalingSettings {
        let (of, defaults) = (|name| format!("{key}.{name}"), ScalingSettings::default());
        let zone =
            |name: &str| TimeZone::get(name).map_err(|_| "expected a time zone, such as Europe/Berlin");
        ScalingSettings {
            min: checker.get(&of("min"), &self.min, values::number(0..=1000)).unwrap_or(defaults.min),
            idle: checker.get(&of("idle"), &self.idle, values::duration).unwrap_or(defaults.idle),
            start_timeout: checker
                .get(&of("start_timeout"), &self.start_timeout, values::duration)
                .unwrap_or(defaults.start_timeout),
            schedule: checker.list(&of("schedule"), &self.schedule, str::parse),
            time_zone: checker.get(&of("time_zone"), &self.time_zone, zone).unwrap_or(defaults.time_zone),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_schedule_follows_local_time_through_midnight_and_summer_time() {
        let schedule = "[Mon-Fri 08:00-18:00 min 3, friday 22:00-06:00 min 2, sun-mon 12:00-13:00 min 0]";
        let file =
            format!("groups: {{a: {{scaling: {{min: 1, time_zone: Europe/Berlin, schedule: {schedule}}}}}}}");
        let scaling = crate::config::tests::config(&file).routing.of_group("a").scaling.clone();
        for (time, min) in [
            ("2027-01-04T06:59:00Z", 1),
            ("2027-01-04T07:00:00Z", 3),
            ("2027-07-05T06:00:00Z", 3),
            ("2027-01-04T11:30:00Z", 0),
            ("2027-01-04T17:00:00Z", 1),
            ("2027-01-09T04:59:00Z", 2),
            ("2027-01-08T04:59:00Z", 1),
        ] {
            assert_eq!(
                scaling.min_at(time.parse::<jiff::Timestamp>().unwrap().as_millisecond()),
                min,
                "{time}"
            );
        }
    }
}

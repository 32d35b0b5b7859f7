//! Chooses a tier of brokers for a query.

use chrono::{DateTime, NaiveDateTime};
use serde_json::Value;

use crate::clock::Millis;
use crate::engine::streaming::Tiers;

const DAY: Millis = 86_400_000;

type Choice = Option<(usize, &'static str)>;

pub fn by_context(context: &Value, Tiers { tiers, .. }: &Tiers) -> Choice {
    let service = context["brokerService"].as_str();
    if let Some(named) =
        tiers.iter().position(|tier| service == Some(&tier.name) || service == Some(&tier.group))
    {
        return Some((named, "its brokerService"));
    }
    let (lowest, priority) = (tiers.len().checked_sub(1)?, &context["priority"]);
    match priority.as_i64().or_else(|| priority.as_str()?.parse().ok())? {
        1.. => Some((0, "its high priority")),
        0 => None,
        _ => Some((lowest, "its low priority")),
    }
}

pub fn of_native(query: &Value, tiers: &Tiers) -> Choice {
    let by_type = || {
        (query["queryType"] == "timeBoundary" && !tiers.tiers.is_empty())
            .then_some((0, "it asks for a time boundary"))
    };
    let by_context = by_context(&query["context"], tiers);
    by_context
        .filter(|(_, why)| why.contains("brokerService"))
        .or_else(by_type)
        .or(by_context)
        .or_else(|| by_load_rules(query, tiers))
}

fn by_load_rules(query: &Value, Tiers { tiers, reference, now }: &Tiers) -> Choice {
    let rules = [table(&query["dataSource"])?, "_default"]
        .into_iter()
        .filter_map(|name| reference[name].as_array())
        .flatten();
    let applies = |rule: &Value, (start, end): (Millis, Millis)| match rule["type"].as_str() {
        Some("loadForever") => true,
        Some("loadByInterval") => {
            rule["interval"].as_str().and_then(interval).is_some_and(|(from, to)| from < end && start < to)
        }
        Some("loadByPeriod") => rule["period"]
            .as_str()
            .and_then(period)
            .is_some_and(|length| now - length < end && (rule["includeFuture"] != false || start < *now)),
        _ => false,
    };
    let intervals = query["intervals"].get("intervals").unwrap_or(&query["intervals"]);
    let intervals = intervals.as_array().map_or(std::slice::from_ref(intervals), Vec::as_slice);
    let first_for_each = intervals
        .iter()
        .filter_map(|text| interval(text.as_str()?))
        .filter_map(|asked| rules.clone().enumerate().find(|(_, rule)| applies(rule, asked)));
    let (_, rule) = first_for_each.max_by_key(|(at, _)| *at)?;
    let has = |tier: &str| {
        rule.get("tieredReplicants")
            .map_or(tier == "_default_tier", |counts| counts[tier].as_u64().is_some_and(|count| count > 0))
    };
    Some((tiers.iter().position(|tier| has(&tier.name))?, "the load rules of its data"))
}

fn table(source: &Value) -> Option<&str> {
    source.as_str().or(source["name"].as_str()).or_else(|| {
        [&source["query"]["dataSource"], &source["dataSources"][0], &source["left"], &source["base"]]
            .into_iter()
            .find(|inner| !inner.is_null())
            .and_then(table)
    })
}

fn interval(text: &str) -> Option<(Millis, Millis)> {
    let (start, end) = text.split_once('/')?;
    match (instant(start), instant(end)) {
        (Some(start), None) => Some((start, start + period(end)?)),
        (None, Some(end)) => Some((end - period(start)?, end)),
        (start, end) => start.zip(end),
    }
}

/// Any part may be left off its end.
fn instant(text: &str) -> Option<Millis> {
    let in_utc = || {
        let text = text.trim_end_matches('Z');
        let padded = [text, "0000-01-01T00:00:00".get(text.len()..).unwrap_or_default()].concat();
        NaiveDateTime::parse_from_str(&padded, "%Y-%m-%dT%H:%M:%S%.f")
            .ok()
            .map(|time| time.and_utc().timestamp_millis())
    };
    DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_millis()).or_else(in_utc)
}

/// A month is 30 days, which is near enough to choose a broker.
fn period(text: &str) -> Option<Millis> {
    let (date, time) = text.strip_prefix('P').map(|rest| rest.split_once('T').unwrap_or((rest, "")))?;
    let sum = |text: &str, units: &[(char, Millis)]| {
        let lengths = text.split_inclusive(char::is_alphabetic).take(4).map(|part| {
            units.iter().find_map(|(letter, length)| {
                Some(Millis::from(part.strip_suffix(*letter)?.parse::<u16>().ok()?) * length)
            })
        });
        lengths.sum::<Option<Millis>>()
    };
    Some(
        sum(date, &[('Y', 365 * DAY), ('M', 30 * DAY), ('W', 7 * DAY), ('D', DAY)])?
            + sum(time, &[('H', 3_600_000), ('M', 60_000), ('S', 1000)])?,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::streaming::Tier;

    #[test]
    fn the_first_strategy_that_answers_decides() {
        let tiers = [("hot", "fast"), ("_default_tier", "cold")]
            .map(|(name, group)| Tier { name: name.into(), group: group.into() });
        let reference = json!({"clicks": [{"type": "loadByPeriod", "period": "P1M", "tieredReplicants": {"hot": 1}}], "_default": [{"type": "loadForever"}]});
        let tiers = Tiers { tiers: &tiers, reference: &reference, now: instant("2026-06").unwrap() };
        for (query, expected) in [
            (json!({"queryType": "timeBoundary", "context": {"brokerService": "cold"}}), Some(1)),
            (json!({"queryType": "timeBoundary", "context": {"priority": -1}}), Some(0)),
            (json!({"context": {"brokerService": "other", "priority": "5"}}), Some(0)),
            (
                json!({"dataSource": "clicks", "intervals": "2026-05-20/P1D", "context": {"priority": -1}}),
                Some(1),
            ),
            (
                json!({"dataSource": {"query": {"dataSource": "clicks"}}, "intervals": {"intervals": ["PT6H/2026-05-20T01:00:00+01:00"]}}),
                Some(0),
            ),
            (json!({"dataSource": "clicks", "intervals": ["2026-05-20/2026-06", "2020/2021"]}), Some(1)),
            (json!({"dataSource": "other", "intervals": "2026-05-20T10/2026-06"}), Some(1)),
            (json!({"dataSource": "clicks", "intervals": "soon"}), None),
        ] {
            assert_eq!(of_native(&query, &tiers).map(|(tier, _)| tier), expected, "{query}");
        }
    }
}

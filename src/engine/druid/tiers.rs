//! Chooses a tier of brokers for a query.

use jiff::fmt::temporal::{Pieces, SpanParser};
use serde_json::Value;

use crate::clock::{Millis, millis_at};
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
    let read = |text: &str| {
        let pieces = Pieces::parse(text).ok()?;
        let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        Some(millis_at(time, pieces.to_numeric_offset()))
    };
    read(text).or_else(|| {
        let date = text.trim_end_matches('Z');
        read(&[date, "0000-01-01T00".get(date.len()..)?].concat())
    })
}

/// A month is 30 days, which is near enough to choose a broker.
fn period(text: &str) -> Option<Millis> {
    let span = SpanParser::new().parse_span(text).ok().filter(|span| !span.is_negative())?;
    let days = Millis::from(span.get_years()) * 365
        + Millis::from(span.get_months()) * 30
        + Millis::from(span.get_weeks()) * 7
        + Millis::from(span.get_days());
    let seconds = Millis::from(span.get_hours()) * 3600 + span.get_minutes() * 60 + span.get_seconds();
    Some(days * DAY + seconds * 1000 + span.get_milliseconds())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::streaming::Tier;

    #[test]
    fn a_time_may_leave_off_any_of_its_end() {
        const NEW_YEAR: Millis = 1_767_225_600_000;
        for text in [
            "2026",
            "2026-01",
            "2026-01-01",
            "2026-01-01Z",
            "2026-01-01T",
            "2026-01-01T00Z",
            "2026-01-01T00:00",
            "2026-01-01T01:00:00.000+01:00",
        ] {
            assert_eq!(instant(text), Some(NEW_YEAR), "{text}");
        }
        assert_eq!(instant("9999-12-31T23:59:59.999Z"), Some(253_402_300_799_999));
        assert_eq!(instant("0000"), Some(-62_167_219_200_000));
        assert_eq!(["soon", "2026-13", "P1D", "é"].map(instant), [None; 4]);
    }

    #[test]
    fn a_period_is_the_sum_of_its_parts() {
        assert_eq!(period("P1Y2M3W4DT5H6M7.5S"), Some(450 * DAY + 18_367_500));
        assert_eq!(period("PT86400S"), Some(DAY));
        assert_eq!(["-P1D", "1 day", "P1X", "P99999999999999999999D"].map(period), [None; 4]);
    }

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

//! Chooses a tier of brokers for a query, as Druid's Router does. `None` is the default group.

use jiff::fmt::temporal::{Pieces, SpanParser};
use serde_json::Value;

use crate::clock::{Millis, millis_at};
use crate::engine::streaming::{Strategy, TierSettings, Tiers};

const DAY: Millis = 86_400_000;

type Choice = Option<(usize, &'static str)>;

/// Only the manual strategy reads SQL.
pub fn of_sql(context: &Value, Tiers { settings, .. }: &Tiers) -> Choice {
    (settings.routes_sql && settings.strategies.contains(&Strategy::Manual))
        .then(|| by_service(context, settings))?
}

pub fn of_native(query: &Value, tiers: &Tiers) -> Choice {
    let (context, settings) = (&query["context"], tiers.settings);
    let answer = |strategy: &Strategy| match strategy {
        Strategy::Manual => by_service(context, settings).map(Some),
        Strategy::TimeBoundary => (query["queryType"] == "timeBoundary")
            .then(|| settings.tiers.first().map(|_| (0, "it asks for a time boundary"))),
        Strategy::Priority => {
            let priority = &context["priority"];
            let priority =
                priority.as_f64().map(|number| number as i64).or_else(|| priority.as_str()?.parse().ok());
            (!settings.priorities.contains(&priority.unwrap_or(0))).then_some(None)
        }
    };
    settings.strategies.iter().find_map(answer).unwrap_or_else(|| by_load_rules(query, tiers))
}

fn by_service(context: &Value, TierSettings { tiers, default_manual_service, .. }: &TierSettings) -> Choice {
    let named = |service: &str| {
        tiers.iter().position(|tier| {
            tier.service.as_ref().map_or(service == tier.name || service == tier.group, |own| own == service)
        })
    };
    let asked = context["brokerService"].as_str().and_then(named).map(|tier| (tier, "its brokerService"));
    asked.or_else(|| Some((named(default_manual_service.as_ref()?)?, "default_manual_service")))
}

fn by_load_rules(query: &Value, Tiers { settings, reference, now }: &Tiers) -> Choice {
    let sources = table(&query["dataSource"]).into_iter().chain(["_default"]);
    let mut rules = sources.filter_map(|name| reference[name].as_array()).flatten();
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
    // Each interval takes the first rule that applies to it, after the rule of the interval before.
    let mut chosen = None;
    for asked in intervals.iter().filter_map(|text| interval(text.as_str()?)) {
        let mut later = rules.clone();
        if let Some(rule) = later.find(|rule| applies(rule, asked)) {
            chosen = Some(rule);
            rules = later;
        }
    }
    let replicants = chosen?.get("tieredReplicants");
    let names = |tier: &str| replicants.map_or(tier == "_default_tier", |counts| counts.get(tier).is_some());
    Some((settings.tiers.iter().position(|tier| names(&tier.name))?, "the load rules of its data"))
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
    // Druid's "eternity" runs from the year -146136543 to 146140482.
    let year_digits = text.trim_start_matches(['-', '+']).bytes().take_while(u8::is_ascii_digit).count();
    if year_digits > 4 && text.contains('T') && text.contains(':') {
        return Some(if text.starts_with('-') { Millis::MIN / 2 } else { Millis::MAX / 2 });
    }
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

    fn settings() -> TierSettings {
        let tier =
            |(name, group): (&str, &str)| Tier { name: name.into(), group: group.into(), service: None };
        TierSettings {
            tiers: [("hot", "fast"), ("_default_tier", "cold")].map(tier).into(),
            ..TierSettings::default()
        }
    }

    fn choose(settings: &TierSettings, choose: fn(&Value, &Tiers) -> Choice, query: &Value) -> Option<usize> {
        let reference = json!({
            "clicks": [{"type": "loadByPeriod", "period": "P1M", "tieredReplicants": {"hot": 0}}],
            "_default": [{"type": "loadForever"}],
        });
        choose(query, &Tiers { settings, reference: &reference, now: instant("2026-06").unwrap() })
            .map(|(tier, _)| tier)
    }

    #[test]
    fn by_default_the_type_and_the_priority_come_before_the_load_rules() {
        let recent =
            |context| json!({"dataSource": "clicks", "intervals": "2026-05-20/P1D", "context": context});
        let eternity = "-146136543-09-08T08:23:32.096Z/146140482-04-24T15:36:27.903Z";
        for (query, expected) in [
            (
                json!({"queryType": "timeBoundary", "context": {"brokerService": "cold", "priority": -1}}),
                Some(0),
            ),
            (recent(json!({"brokerService": "cold", "priority": 1})), Some(0)),
            (recent(json!({"priority": "5"})), None),
            (recent(json!({"priority": -1})), None),
            (
                json!({"dataSource": {"query": {"dataSource": "clicks"}}, "intervals": {"intervals": ["PT6H/2026-05-20T01:00:00+01:00"]}}),
                Some(0),
            ),
            (json!({"dataSource": "clicks", "intervals": [eternity]}), Some(0)),
            (json!({"dataSource": "clicks", "intervals": ["2020/2021", "2026-05-20/2026-06"]}), Some(1)),
            (json!({"dataSource": "clicks", "intervals": ["2026-05-20/P1D", "2026-05-25/P1D"]}), Some(1)),
            (json!({"dataSource": "other", "intervals": "2026-05-20T10/2026-06"}), Some(1)),
            (json!({"dataSource": "clicks", "intervals": "soon"}), None),
        ] {
            assert_eq!(choose(&settings(), of_native, &query), expected, "{query}");
        }
    }

    #[test]
    fn a_broker_service_counts_only_with_the_manual_strategy_and_for_sql_only_if_that_is_routed() {
        let (mut settings, context) = (settings(), json!({"brokerService": "druid:cold"}));
        settings.tiers[1].service = Some("druid:cold".to_owned());
        settings.strategies.insert(0, Strategy::Manual);
        assert_eq!(
            choose(&settings, of_native, &json!({"queryType": "timeBoundary", "context": context})),
            Some(1)
        );
        assert_eq!(choose(&settings, of_sql, &context), None);
        settings.routes_sql = true;
        assert_eq!(
            (choose(&settings, of_sql, &context), choose(&settings, of_sql, &json!({"priority": 1}))),
            (Some(1), None)
        );
        settings.default_manual_service = Some("fast".to_owned());
        assert_eq!(choose(&settings, of_sql, &json!({"brokerService": "unknown"})), Some(0));
    }
}

//! The parsers under libFuzzer. `FUZZ_TARGET` names one; load-tests/fuzzing.py builds and runs this.

#![no_main]

use std::hint::black_box;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use pingora::http::RequestHeader;
use segue::config::{Config, Dialect};
use segue::engine::page::{Conversion, Data, Head, HeadError, Opening, Tail, each_row};
use segue::engine::request::{Class, classify};
use segue::engine::streaming::{Tier, TierSettings, Tiers};
use segue::engine::{BaseUrl, ClientHeaders, Engine, QueryError};
use segue::identity::Caller;
use segue::inbound::{FrameScanner, HeadScanner, check_head};
use segue::link::Link;
use segue::link::transaction::Transaction;
use segue::replay::{Filter, Workload, read_file};
use segue::routing::{RuleInput, Rules, example_submission};
use segue::sql;
use serde_json::{Value, json};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("paths") => paths,
    Ok("headers") => headers,
    Ok("pages") => pages,
    Ok("sql") => statements,
    Ok("rules") => rules,
    Ok("avatica") => avatica,
    Ok("histories") => histories,
    other => panic!("FUZZ_TARGET: {other:?}"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

fn paths(input: &[u8]) {
    let target = String::from_utf8_lossy(input);
    let (path, query) = target.split_once('?').map_or((&*target, None), |(path, query)| (path, Some(query)));
    for method in [Method::GET, Method::POST, Method::PUT, Method::DELETE] {
        let class = classify(&method, path, query);
        assert!(class == Class::NotProxied || !(path.contains("/../") || path.contains(['%', ';', '\\'])));
        if let Class::Refused(id, error) = class
            && let Some(error) = QueryError::decode(error)
        {
            serde_json::from_str::<Value>(&segue::engine::page::failed_page(id, "http://segue", 0, &error))
                .unwrap();
        }
        Engine::all_streaming().for_each(|(_, engine)| _ = black_box(engine.classify(&method, path)));
    }
    let link = Link::parse(&target);
    let written = link.state.on(link.issued, link.backend_id);
    let again = Link::parse(&written);
    assert!((again.backend_id, again.state, again.issued) == (link.backend_id, link.state, link.issued));
    black_box((BaseUrl::split(&target), target.parse::<BaseUrl>().is_ok()));
}

/// As the bytes of a connection, and as a header on each line.
fn headers(input: &[u8]) {
    static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
        let text = "trusted_proxies: [10.0.0.0/8]\nadmin: {tokens: [{name: a, token: an-admins-own-token}]}";
        Config::parse(text, Path::new(""), &|_| None).unwrap().into()
    });
    let Some((&size, input)) = input.split_first() else { return };
    let scan = |size: usize| {
        let (mut head, mut frames) = (HeadScanner::default(), FrameScanner::default());
        input.chunks(size).for_each(|piece| frames.feed(piece));
        let ends = (0..input.len()).step_by(size).map(|start| input.len().min(start + size));
        (
            ends.map(|end| head.is_whole(&input[..end])).find(|verdict| *verdict != Ok(false)),
            frames.unfinished,
        )
    };
    assert_eq!(scan(usize::from(size) + 1), scan(1 << 30));

    let mut request = RequestHeader::build("POST", b"/v1/statement", None).unwrap();
    for line in input.split(|byte| *byte == b'\n').take(300) {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':').unwrap_or(0));
        let value = HeaderValue::from_bytes(value.get(1..).unwrap_or_default().trim_ascii());
        if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), value) {
            request.append_header(name, value).unwrap();
        }
    }
    let peer = [if size % 2 == 0 { 10 } else { 192 }, 0, 2, 1].into();
    let Some(caller) =
        Caller::of(&request.headers, peer, &CONFIG).filter(|_| check_head(&request.headers).is_ok())
    else {
        return;
    };
    assert!(size % 2 == 0 || caller.address == peer);
    assert_eq!(json!(caller.origin).to_string().len(), caller.origin.len() + 2);
    let (sent, routed) = (
        caller.for_cluster(&request.headers),
        segue::routing::Submission::new(&request, "".into(), &caller.clone().into()).statement.headers,
    );
    assert!(!sent.contains_key("connection") && !sent.contains_key("transfer-encoding"));
    assert!(sent.get_all("authorization").iter().all(|value| value != "Bearer an-admins-own-token"));
    let client = ClientHeaders::new(&sent);
    assert_eq!(client.user(), ClientHeaders::new(&routed).user());
    if client.problem().is_none() {
        black_box((
            Transaction::of(&client),
            client.login(),
            client.session_properties(),
            client.prepared_statements(),
        ));
        assert!(!client.without_credentials().contains_key("authorization"));
    }
}

/// However a page is split, every reader must find the same, and what a JSON parser does.
fn pages(input: &[u8]) {
    let Some((&size, page)) = input.split_first() else { return };
    let read = |size: usize| {
        let (mut opening, mut tail, mut end) = (Opening::default(), Tail::default(), 0);
        for piece in page.chunks(size) {
            end += piece.len();
            opening.finds_rows(&page[..end]);
            tail.feed(piece);
        }
        let converted = Engine::ALL.map(|client| {
            let mut conversion = Conversion::new(Some(client));
            let pieces = page.chunks(size).map(|piece| conversion.feed(piece, &mut |_, _| Some("/s".into())));
            pieces.collect::<Result<Vec<_>, _>>().map(|pieces| pieces.concat())
        });
        let error = tail.report().error_name().map(str::to_owned);
        (opening.finds_rows(page), opening.columns(page), tail.is_whole(), error, converted)
    };
    let whole = read(usize::MAX);
    assert_eq!(read(usize::from(size) + 1), whole);
    let rewritten = |bytes| Head::parse(bytes).map(|head| head.rewrite(bytes, |_, _, out| out.push(b'u')));
    let (start, rest) = page.split_at(page.len().min(usize::from(size) * 2));
    match rewritten(start) {
        Err(HeadError::Incomplete) => {}
        head => assert_eq!(head.map(|head| [&head, rest].concat()), rewritten(page)),
    }

    let mut opening = Opening::default();
    if opening.finds_rows(page) {
        Data::find_from_end(page, &opening);
        let rows = Data::find(page, &opening).map(|data| &page[data.rows]).unwrap_or_default();
        if let Ok(parsed) = serde_json::from_slice::<Vec<serde::de::IgnoredAny>>(&[b"[", rows, b"]"].concat())
        {
            assert_eq!(each_row(rows).count(), parsed.len());
        }
    }

    let (has_rows, _, is_whole, _, converted) = whole;
    // The engines escape no field's name.
    let is_plain = |_: &Value| !page.windows(2).any(|pair| pair == b"\\u");
    let Some(parsed) = serde_json::from_slice(page).ok().filter(Value::is_object).filter(is_plain) else {
        return;
    };
    let rows = |page: &Value| page["data"].as_array().map_or(0, Vec::len);
    assert!(is_whole && (has_rows || rows(&parsed) == 0));
    for converted in converted.into_iter().flatten() {
        serde_json::from_slice::<serde::de::IgnoredAny>(&converted).unwrap();
        assert!(serde_json::from_slice(&converted).ok().is_none_or(|page| rows(&page) == rows(&parsed)));
    }
}

fn statements(input: &[u8]) {
    let prepared = |_: &str| Some(String::from_utf8_lossy(input).into_owned());
    let context = sql::Context { catalog: Some("c"), schema: Some("s"), prepared: &prepared };
    let facts = sql::analyze(input, &context);
    assert!(!(facts.only_reads && facts.kills.is_some()));
    black_box((sql::choice(input), sql::mask_literals(input), sql::without_literals(input)));
    let is_kept = sql::Reusable::of(input, &facts, |_| true).is_some();
    assert!(!(is_kept && sql::Changes::of(&facts).is_some()), "the cache would keep a write");
    let text = sql::restore_line_breaks(&String::from_utf8_lossy(input));
    let ordering = sql::Ordering::of(&text);
    black_box(ordering.widened(&ordering.key_columns(&["a", "b"]), ordering.limit()));

    let text = String::from_utf8_lossy(input);
    let literal = format!("'{}'", text.replace('\'', "''"));
    assert_eq!(sql::mask_literals(format!("CALL p({literal})").as_bytes()), b"CALL p('***')");
    assert!(sql::analyze(format!("SELECT {literal}").as_bytes(), &context).only_reads);
    assert!(!sql::analyze(format!("INSERT INTO t {text}").as_bytes(), &context).only_reads);
}

/// As a file, and as a script in one.
fn rules(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let submission =
        example_submission("/v1/statement", &[("x-trino-user", "ann")], "SELECT * FROM hive.web.clicks")
            .unwrap();
    let facts = submission.facts();
    for file in [json!({"name": "r", "condition": "true", "actions": [text]}).to_string(), text.to_string()] {
        if let Ok(rules) = Rules::parse(&file, Path::new(""), Some(Dialect::TrinoGateway)) {
            black_box(rules.decide(&RuleInput::new(&submission, &facts)));
        }
    }
}

/// The input is also the load rules.
fn avatica(input: &[u8]) {
    let listed = ["hot", "cold"].map(|name| Tier { name: name.into(), group: name.into(), service: None });
    let settings = TierSettings { tiers: listed.to_vec(), ..TierSettings::default() };
    let reference = serde_json::from_slice(input).unwrap_or_default();
    let tiers = Tiers { settings: &settings, reference: &reference, now: 1_800_000_000_000 };
    for (_, engine) in Engine::all_streaming() {
        for path in ["/druid/v2", "/druid/v2/sql", "/druid/v2/sql/avatica", "/druid/v2/sql/avatica-protobuf"]
        {
            let Ok(reading) = engine.read(path, &HeaderMap::new(), input, &tiers) else { continue };
            assert!(reading.tier.is_none_or(|(tier, _)| tier < listed.len()));
            assert_eq!(reading.connection.is_some(), path.contains("avatica"));
        }
    }
}

fn histories(input: &[u8]) {
    static FILE: LazyLock<tempfile::NamedTempFile> =
        LazyLock::new(|| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(FILE.path(), input).unwrap();
    let mut workload = Workload::new(Filter::default()).unwrap();
    if let Err(error) = read_file(FILE.path(), &mut workload) {
        let line = error.to_string().split(':').nth(1).unwrap().parse::<usize>().unwrap();
        assert!((1..=input.len() + 1).contains(&line), "{error}");
        return;
    }
    workload.finish(true).unwrap();
    assert!(workload.times().is_sorted());
    (0..workload.times().len()).for_each(|number| assert!(workload.get(number).unwrap().facts().only_reads));
}

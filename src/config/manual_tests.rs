//! Keeps the tables of docs/configuration.md in step with the file's keys.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Config;
use super::reload::FIXED;

/// The keys that may stand at a path such as `backends[].tls`, as the error for an unknown one lists them.
fn keys_at(path: &str) -> Vec<String> {
    let wrap = |inner: String, part: &str| match part.strip_suffix("[]") {
        Some(list) => format!("{{{list}: [{inner}]}}"),
        None => format!("{{{part}: {inner}}}"),
    };
    let text = path.rsplit('.').filter(|part| !part.is_empty()).fold("{zzz: {zzz: 1}}".to_owned(), wrap);
    let error = Config::parse(&text, Path::new(""), &|_| None).err().map(|error| error.to_string());
    let error = error.unwrap_or_default();
    match error.split_once("unknown field `zzz`, expected") {
        // The first name was the operator's own, as a group's is.
        Some((place, _)) if place.contains("zzz.zzz") => vec!["NAME".to_owned()],
        Some((_, names)) => names.split('`').skip(1).step_by(2).map(str::to_owned).collect(),
        None => Vec::new(),
    }
}

/// Every key that takes a value, at this path or below it.
fn leaves(path: &str) -> Vec<String> {
    for path in [path.to_owned(), format!("{path}[]")] {
        let below = |key: &String| leaves(format!("{path}.{key}").trim_start_matches('.'));
        let found: Vec<_> = keys_at(&path).iter().flat_map(below).collect();
        if !found.is_empty() {
            return found;
        }
    }
    vec![path.to_owned()]
}

/// Each key with its row's word on a restart. In `a.b`, `.c` the second is `a.c`.
fn documented() -> BTreeMap<String, &'static str> {
    let mut keys = BTreeMap::new();
    for row in include_str!("../../docs/configuration.md").lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let mut section = "";
        for key in cells[1].split('`').skip(1).step_by(2) {
            let key = match key.strip_prefix('.') {
                Some(sibling) => format!("{section}.{sibling}"),
                None => {
                    section = key.rsplit_once('.').map_or("", |(section, _)| section);
                    key.to_owned()
                }
            };
            keys.insert(key, cells[3]);
        }
    }
    keys
}

#[test]
fn the_manual_has_every_key_and_no_other() {
    // These take the keys of another section, and the manual says so in one row.
    let repeats = [
        "routing.group_defaults",
        "backends[].credentials",
        "backend_defaults.tls",
        "backends[].on_demand.stop",
    ];
    let shortened =
        |key: String| repeats.iter().find(|it| key.starts_with(**it)).map_or(key, |it| (*it).to_owned());
    // The admin listener knows these only to explain why it refuses them.
    let usable = leaves("").into_iter().filter(|key| !key.starts_with("admin.tls.client_"));
    let keys: BTreeSet<_> = usable.map(shortened).collect();
    let documented: BTreeSet<_> = documented().into_keys().collect();
    let (missing, unknown) =
        (Vec::from_iter(keys.difference(&documented)), Vec::from_iter(documented.difference(&keys)));
    assert!(missing.is_empty() && unknown.is_empty(), "missing: {missing:?}\nunknown: {unknown:?}");
}

#[test]
fn the_manual_says_which_keys_need_a_restart() {
    for (key, said) in documented() {
        let expected =
            if FIXED.iter().any(|(fixed, _)| key == *fixed || key.starts_with(&format!("{fixed}."))) {
                "Yes"
            } else if key.ends_with("tls.certificate") && !key.starts_with("backends") {
                "To add or remove"
            } else {
                "No"
            };
        assert_eq!(said, expected, "{key}");
    }
}

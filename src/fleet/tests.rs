use super::registry::Registry;
use super::*;
use crate::config::tests::config;
use crate::engine::probe::Info;
use crate::upstream::CallError;

/// A snapshot of `file` in which every backend is healthy but those named.
pub(crate) fn snapshot(file: &str, down: &[&str]) -> Snapshot {
    let mut registry = Registry::new(&config(file));
    for member in registry.snapshot(0).members {
        let result =
            if down.contains(&member.name()) { Err(CallError::Refused) } else { Ok(Info::default()) };
        registry.observe(member.backend.id, |entry| entry.seen.record_info(result, true));
    }
    registry.snapshot(0)
}

impl Fleet {
    /// Stands in for the monitor.
    pub(crate) fn observe(&self, name: &str, is_up: bool) {
        let backend_id = self.snapshot().named(name).unwrap().backend.id;
        let result = if is_up { Ok(Info::default()) } else { Err(CallError::Refused) };
        self.update(|registry| registry.observe(backend_id, |entry| entry.seen.record_info(result, false)));
        self.ready.send_replace(true);
    }
}

fn table(rows: &[(&str, &str)]) -> Stored {
    let row = |&(name, url): &(&str, &str)| StoredBackend {
        name: name.to_owned(),
        url: Some(url.to_owned()),
        external_url: None,
        group: None,
        active: true,
    };
    Stored { backends: rows.iter().map(row).collect(), ..Stored::default() }
}

#[test]
fn a_changed_backend_keeps_its_tag_until_unused_for_a_day() {
    const HOUR: i64 = 3600;
    let start = 1_800_000_000;
    let mut registry = Registry::new(&config(""));
    registry.set_stored(table(&[("a", "http://old")]));
    let old = registry.snapshot(start).members[0].backend.id;

    registry.set_stored(table(&[("a", "http://new")]));
    let snapshot = registry.snapshot(start + HOUR);
    assert_eq!(snapshot.group("adhoc").unwrap().members.len(), 1);
    assert_eq!(snapshot.by_id(old).unwrap().backend.url().as_str(), "http://old");

    snapshot.by_id(old).unwrap().mark_used();
    registry.note_use(start + 20 * HOUR);
    assert!(!registry.note_use(start + 44 * HOUR));
    assert!(registry.snapshot(start + 44 * HOUR).by_id(old).is_some());
    assert!(registry.note_use(start + 46 * HOUR));
    assert!(registry.snapshot(start + 46 * HOUR).by_id(old).is_none());
}

#[test]
fn the_file_wins_over_the_table_and_a_bad_row_harms_no_other() {
    let mut registry = Registry::new(&config("backends: [{name: a, url: 'http://file'}]"));
    registry.set_stored(table(&[("a", "http://table"), ("b", "not a url"), ("c", "http://c/")]));
    let snapshot = registry.snapshot(0);
    let urls: Vec<_> = snapshot.members.iter().map(|member| member.backend.url().as_str()).collect();
    assert_eq!(urls, ["http://file", "http://c"]);
}

#[test]
fn a_group_named_in_another_letter_case_is_the_same_group() {
    let file = "groups: {etl: }\nbackends: [{name: a, url: 'http://a', group: ETL}, {name: b, url: 'http://b', group: Etl}]";
    let snapshot = snapshot(file, &[]);
    assert_eq!((snapshot.groups.len(), snapshot.group("etl").unwrap().members.len()), (2, 2));
}

#[test]
fn each_address_of_a_name_is_a_backend_that_is_kept_after_it_leaves() {
    let mut registry =
        Registry::new(&config("backends: [{name: a, url: 'http://pods:8080', discover: true}]"));
    let found = |addresses: &[[u8; 4]]| {
        [("http://pods:8080".to_owned(), addresses.iter().map(|it| (*it).into()).collect())].into()
    };
    registry.set_found(found(&[[10, 0, 0, 1], [10, 0, 0, 2]]));
    let both = registry.snapshot(1_800_000_000).members;
    assert_eq!(Vec::from_iter(both.iter().map(|member| member.name())), ["a@10.0.0.1", "a@10.0.0.2"]);

    registry.set_found(found(&[[10, 0, 0, 2]]));
    let mut restarted = Registry::new(&config(""));
    restarted.set_stored(registry.stored());
    assert_eq!(registry.snapshot(1_800_000_001).members.len(), 1);
    for mut registry in [registry, restarted] {
        let left = registry.snapshot(1_800_000_001).by_id(both[0].backend.id).unwrap().clone();
        let address = futures::FutureExt::now_or_never(left.backend.endpoint.address()).unwrap();
        assert_eq!((left.retired, address.unwrap().to_string()), (true, "10.0.0.1:8080".to_owned()));
    }
}

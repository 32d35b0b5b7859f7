use serde_json::json;

use super::*;
use crate::fleet::Setting;

fn policy(kind: &str, values: serde_json::Value) -> Policy {
    let item = |(name, value): (&String, &serde_json::Value)| Setting {
        kind: kind.to_owned(),
        name: name.clone(),
        version: 1,
        value: value.clone(),
    };
    Policy::new(&Settings { stamp: 1, items: values.as_object().unwrap().iter().map(item).collect() })
}

fn with_sender<T>(user: &str, login: Option<&str>, ask: impl FnOnce(&Sender) -> T) -> T {
    let principal = Principal { user: user.into(), login: login.map(Into::into) };
    let labels = Labels { source: Some("DBT".into()), tags: ["big".into(), "Big".into()].into() };
    ask(&Sender { principal: &principal, labels: &labels, group: "etl", fingerprint: Some(0xab) })
}

#[test]
fn a_query_meets_each_quota_that_it_matches_once() {
    let quotas = json!({
        "all": {}, "group": {"group": "ETL"}, "other group": {"user": "zoë", "group": "adhoc"}, "other user": {"user": "bob"},
        "source": {"source": "dbt", "tag": "big"}, "tag": {"tag": "big"}, "unreadable": {"rate": "often"}, "user": {"user": "ZOË"},
    });
    let claims = with_sender("Zoë", None, |sender| policy("quota", quotas).claims(sender));
    assert_eq!(
        Vec::from_iter(claims.iter().map(|claim| &*claim.of.name)),
        ["all", "group", "source", "tag", "user"]
    );
}

#[test]
fn another_login_neither_spends_a_users_quota_nor_escapes_its_own() {
    for (quota, is_escaped) in [(json!({"user": "ann"}), false), (json!({"eachUser": true}), true)] {
        let policy = policy("quota", json!({"q": quota}));
        let account = |user, login| with_sender(user, login, |sender| policy.claims(sender)[0].account);
        assert_eq!(account("ann", None), account("ANN", None));
        assert_ne!(account("ann", None), account("ann", Some("mallory")));
        assert_eq!(account("ann", None) != account("alias", Some("ann")), is_escaped);
    }
}

#[test]
fn a_block_holds_until_it_expires() {
    let blocks = json!({"1": {"id": 1, "user": "ann", "expires": 10}, "2": {"id": 2, "source": "dbt", "fingerprint": "00000000000000ac"}, "3": {}});
    let policy = policy("block", blocks);
    let found = |user, login, now| {
        with_sender(user, login, |sender| policy.block_of(sender, now).map(|block| block.id))
    };
    assert_eq!(
        [found("Ann", None, 9), found("x", Some("ann"), 9), found("ann", None, 10), found("bob", None, 0)],
        [Some(1), Some(1), None, None]
    );
}

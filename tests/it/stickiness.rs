//! Requests find their query's backend, on any instance and with nothing shared.

use std::time::Duration;

use futures::future::join_all;
use reqwest::Method;

use crate::support::*;

async fn call(method: Method, url: &str) -> (u16, String) {
    let reply = http().request(method, url).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

/// Two instances with the same file and a database each. Queries of group `second` go to `b`.
async fn two_of_each(engine: Engine) -> ([Sim; 2], [Segue; 2]) {
    in_front_of([Sim::start("a", engine), Sim::start("b", engine)]).await
}

async fn in_front_of(sims: [Sim; 2]) -> ([Sim; 2], [Segue; 2]) {
    let config = backends(&[(&sims[0], ""), (&sims[1], "group: second")]);
    (sims, [Segue::start(&config).await, Segue::start(&config).await])
}

#[tokio::test]
async fn two_instances_take_turns_on_a_query_that_they_may_not_ask_the_cluster_about() {
    let (sims, [one, other]) = two_of_each(Trino).await;
    sims[1].state().login = Some("Basic right".to_owned());
    let client = one.client(Trino).with("routing-group", "second").header("authorization", "Basic right");
    let query = client.submit("SELECT pages=5").await.finish_by_turns(&[&other, &one]).await;
    assert_eq!((query.backend(), query.rows.len()), ("b".to_owned(), 10));
}

#[tokio::test]
async fn two_instances_take_turns_on_a_transaction() {
    for engine in [Trino, Presto] {
        let (sims, instances) = two_of_each(engine).await;
        let begin =
            instances[0].client(engine).with("routing-group", "second").with("transaction-id", "NONE");
        let transaction = begin.run("START TRANSACTION").await.reply_header("started-transaction-id");
        instances[0].post_ok("/gateway/backend/deactivate/b", "").await;
        for (turn, sql) in ["SELECT 1"; 20].into_iter().chain(["COMMIT"]).enumerate() {
            assert_eq!(
                instances[turn % 2]
                    .client(engine)
                    .with("transaction-id", &transaction)
                    .run(sql)
                    .await
                    .backend(),
                "b"
            );
        }

        let client = |id: &str| instances[1].client(engine).with("transaction-id", id);
        assert_eq!(client("NONE").backend().await, "a");
        let forged = format!("{}.NONE", transaction.split_once('.').unwrap().0);
        assert!(client(&forged).run("SELECT 1").await.error().starts_with("UNKNOWN_TRANSACTION: Segue"));
        sims[1].stop().await;
        assert_contains(
            &client(&transaction).run("SELECT 1").await.error(),
            "backend b of group 'second', which is the backend of its transaction",
        );
        assert_eq!(sims[0].state().started.len(), 1);
    }
}

#[tokio::test]
async fn a_query_outlives_kill_9_of_segue_and_the_deletion_of_its_backend() {
    let sim = Sim::start("a", Presto);
    let mut segue = Segue::start("").await;
    segue.add(&sim).await;
    let mut query = segue.client(Presto).submit("SELECT pages=4").await;
    query.poll_until_rows().await;
    segue.post_ok("/gateway/backend/modify/delete", "a").await;
    segue.kill();
    segue.launch().await;
    let query = query.finish().await;
    assert_eq!((query.backend(), query.rows.len()), ("a".to_owned(), 8));
    assert_contains(&segue.client(Presto).run("SELECT 1").await.error(), "it has no backends");
}

#[tokio::test]
async fn a_query_stays_on_the_old_url_when_its_backend_is_changed_or_deactivated() {
    let (old, new) = (Sim::start("old", Trino), Sim::start("new", Trino));
    let segue = Segue::start("").await;
    let point_at = async |sim: &Sim| {
        segue.post_ok("/gateway/backend/modify/update", json!({"name": "x", "proxyTo": sim.url})).await
    };
    point_at(&old).await;
    let on_old = segue.client(Trino).submit("SELECT pages=3").await;
    point_at(&new).await;
    let on_new = segue.client(Trino).submit("SELECT pages=3").await;
    segue.post_ok("/gateway/backend/deactivate/x", "").await;
    assert_eq!([on_old.finish().await.backend(), on_new.finish().await.backend()], ["old", "new"]);
    assert_contains(&segue.client(Trino).why_it_waits().await, "x is deactivated");
}

#[tokio::test]
async fn heartbeats_and_every_kind_of_cancel_reach_the_query() {
    for engine in [Trino, Presto] {
        let (sims, [one, other]) = two_of_each(engine).await;
        let start = async || {
            let mut query = one.client(engine).with("routing-group", "second").submit("SELECT pages=9").await;
            query.poll_until_rows().await;
            query.move_to(&other);
            query
        };
        let query = start().await;
        assert_eq!(query.send(Method::HEAD).await.status(), 200);
        let partial_cancel = query.page["partialCancelUri"].as_str().unwrap().replace(&one.url, &other.url);
        assert_eq!(call(Method::DELETE, &partial_cancel).await.0, 204);
        assert_eq!((sims[1].requests("HEAD").len(), sims[1].requests("DELETE").len()), (1, 1));
        assert_eq!(query.send(Method::DELETE).await.status(), 204);
        assert!(query.finish().await.error().starts_with("USER_CANCELED"));

        for (method, suffix, error) in
            [(Method::DELETE, "", "USER_CANCELED"), (Method::PUT, "/killed", "ADMINISTRATIVELY_KILLED")]
        {
            let query = start().await;
            assert!(call(method, &format!("{}/v1/query/{}{suffix}", other.url, query.id)).await.0 < 300);
            assert!(query.finish().await.error().starts_with(error));
        }
        assert!(sims[0].requests("DELETE").is_empty() && sims[0].requests("PUT").is_empty());
    }
}

#[tokio::test]
async fn an_unknown_id_is_searched_for_once_and_never_guessed() {
    // Later releases tell probes how their ids end.
    let (sims, [segue, _]) = in_front_of([Sim::trino("a", 434), Sim::trino("b", 434)]).await;
    let mut direct = Client::new(&sims[1].url, Trino).submit("SELECT pages=3").await;
    direct.poll().await;
    sims[1].fault("GET /v1/query", Fault::Delay(Duration::from_millis(300)), 1);
    let status_url = format!("{}/v1/query/{}", segue.url, direct.id);
    for (status, body) in join_all((0..10).map(|_| call(Method::GET, &status_url))).await {
        assert_eq!((status, serde_json::from_str::<Value>(&body).unwrap()["on"].as_str()), (200, Some("b")));
    }
    // Its URIs have no tag, like those of a gateway that is being replaced.
    direct.move_to(&segue);
    assert_eq!(direct.finish().await.backend(), "b");
    assert_eq!(sims[0].requests("GET /v1/query").len(), 1);

    let invented = format!("{}/v1/query/20261231_100953_00000_zzzzz", segue.url);
    assert_eq!(call(Method::DELETE, &invented).await.0, 404);
    assert!(sims.iter().all(|sim| sim.requests("DELETE").is_empty()));
    sims[0].fault("GET /v1/query", Fault::Status(500), 1);
    assert_eq!(call(Method::GET, &invented).await.0, 503);
}

#[tokio::test]
async fn a_querys_page_and_what_it_loads_reach_its_cluster() {
    let (sims, [one, other]) = in_front_of([Sim::trino("a", 434), Sim::trino("b", 434)]).await;
    let id = one.client(Trino).with("routing-group", "second").run("SELECT 1").await.id;
    for target in ["api/query/", "api/query?query_id=", "query.html?"] {
        assert_eq!(call(Method::GET, &format!("{}/ui/{target}{id}", other.url)).await.1, "b");
    }
    let page = http().get(format!("{}/ui/query.html?{id}", one.url)).send().await.unwrap();
    let pin = page.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let login = http()
        .post(format!("{}/ui/login", other.url))
        .header("cookie", format!("x=1; {pin}"))
        .body("username=ann");
    assert_eq!(login.send().await.unwrap().headers()["location"], format!("{}/ui/", other.url));
    let seen = sims[1].requests("POST /ui/login").pop().unwrap();
    assert_eq!((seen.header("cookie"), &seen.body[..]), ("x=1", &b"username=ann"[..]));
}

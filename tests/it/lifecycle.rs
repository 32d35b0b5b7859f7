//! Reloads, upgrades and stops, as systemd sees them.

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use tokio::net::UnixDatagram;

use crate::support::*;

struct Unit {
    segue: Segue,
    notices: UnixDatagram,
    pid: Cell<u32>,
    _stopper: std::process::Child,
}

impl Unit {
    /// It runs by way of a link, which stands for the installed binary.
    async fn start(config: &str) -> Self {
        let mut segue = Segue::prepare(config);
        let notices = UnixDatagram::bind(segue.file("notify")).unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_segue"), segue.file("segue")).unwrap();
        let (link, socket) = (segue.file("segue"), segue.file("notify"));
        segue
            .command
            .arg0(link)
            .env("NOTIFY_SOCKET", socket)
            .env("WATCHDOG_USEC", "30000000")
            .process_group(0);
        segue.launch().await;
        let _stopper = on_exit(&format!("kill -9 -{}", segue.pid()), &[]);
        let unit = Self { pid: segue.pid().into(), segue, notices, _stopper };
        unit.notice("READY=1").await;
        unit
    }

    async fn notice(&self, part: &str) -> String {
        let mut buffer = [0; 4096];
        loop {
            let size = tokio::time::timeout(Duration::from_secs(90), self.notices.recv(&mut buffer))
                .await
                .expect(part)
                .unwrap();
            let notice = String::from_utf8_lossy(&buffer[..size]);
            if notice.contains(part) {
                return notice.into_owned();
            }
        }
    }

    fn signal(&self, name: &str) {
        assert!(
            std::process::Command::new("kill")
                .args([format!("-{name}"), self.pid.get().to_string()])
                .status()
                .unwrap()
                .success()
        );
    }

    fn edit(&self, old: &str, new: &str) {
        let text = std::fs::read_to_string(self.segue.file("segue.yml")).unwrap();
        assert_contains(&text, old);
        std::fs::write(self.segue.file("segue.yml"), text.replace(old, new)).unwrap();
    }

    async fn reload(&self) -> String {
        self.signal("HUP");
        assert_contains(&self.notice("RELOADING=1").await, "MONOTONIC_USEC=");
        self.notice("STATUS=the file").await
    }

    async fn upgrade(&self) {
        self.signal("USR2");
        let pid = self.notice("MAINPID=").await.trim()["MAINPID=".len()..].parse().unwrap();
        assert_ne!(self.pid.replace(pid), pid);
    }
}

#[tokio::test]
async fn a_reload_applies_what_it_can_and_a_bad_file_changes_nothing() {
    let (a, b) = (Sim::start("a", Trino), Sim::start("b", Trino));
    let unit = Unit::start(&format!("routing: {{default_group: adhoc}}\n{}", backends(&[(&a, "")]))).await;
    unit.notice("WATCHDOG=1").await;
    let (segue, client) = (&unit.segue, unit.segue.client(Trino));
    let running = client.submit("SELECT pages=3").await;

    let whole = std::fs::read(segue.file("segue.yml")).unwrap();
    std::fs::write(segue.file("segue.yml"), "").unwrap();
    assert_contains(&unit.reload().await, "nothing has changed");
    std::fs::write(segue.file("segue.yml"), whole).unwrap();

    unit.edit(&a.url, &b.url);
    unit.edit("threads: 2", "threads: 3\ncompression: maybe");
    assert_contains(
        &unit.reload().await,
        "nothing has changed: segue.yml:2: compression: expected true or false",
    );
    assert_eq!((client.backend().await, segue.metric("segue_configuration_broken").await), ("a".into(), 1.0));

    std::fs::write(segue.file("rules.yml"), "name: no\ncondition: 'request.getHeader(\"X-Trino-User\") == \"bob\"'\nactions: ['result.put(\"routingGroup\", \"nowhere\")']").unwrap();
    unit.edit("compression: maybe", "public_url: http://elsewhere.example");
    unit.edit("default_group: adhoc", "rules: {file: rules.yml}");
    assert!(unit.reload().await.trim().ends_with("these need a restart or an upgrade: threads"));
    assert!(client.submit("SELECT 1").await.next.unwrap().starts_with("http://elsewhere.example/"));
    assert_eq!(client.submit("SELECT 1").await.finish_by_turns(&[segue]).await.backend(), "b");
    assert_contains(
        &client.with("user", "bob").submit("SELECT 1").await.finish_by_turns(&[segue]).await.error(),
        "'nowhere'",
    );
    assert_eq!(running.finish_by_turns(&[segue]).await.backend(), "a");
}

#[tokio::test]
async fn the_old_process_stays_if_the_new_one_does_not_come_up() {
    let sim = Sim::start("a", Trino);
    let unit = Unit::start(&backends(&[(&sim, "")])).await;
    unit.edit("threads: 2", "threads: none");
    unit.signal("USR2");
    eventually("the upgrade fails", async || unit.segue.metric("segue_upgrades_failed_total").await == 1.0)
        .await;
    std::fs::remove_file(unit.segue.file("segue")).unwrap();
    unit.signal("USR2");
    eventually("the upgrade fails", async || unit.segue.metric("segue_upgrades_failed_total").await == 2.0)
        .await;
    assert_eq!(unit.segue.client(Trino).backend().await, "a");
}

#[tokio::test]
async fn ten_reloads_and_ten_upgrades_under_load_fail_no_query() {
    let sim = Sim::start("a", Trino);
    let mut unit = Unit::start(&format!(
        "groups: {{adhoc: {{max_running_per_backend: 2}}}}\n{}",
        backends(&[(&sim, "")])
    ))
    .await;
    let (is_over, finished) = (Cell::new(false), Cell::new(0));
    let load = (0..6).map(async |number| {
        let mut client = unit.segue.client(Trino).with("extra-credential", "key=hunter2");
        // Half of them keep their connections.
        client.http = (number % 2 == 0)
            .then(|| reqwest::Client::builder().no_proxy().retry(reqwest::retry::never()).build().unwrap());
        while !is_over.get() {
            let mut query =
                client.submit(["SELECT wait=1 pages=3", "INSERT INTO t pages=3"][number / 3]).await;
            // As with the Java clients, only the POST has this secret.
            query.client.headers.remove("x-trino-extra-credential");
            while query.next.is_some() {
                tokio::time::sleep(Duration::from_millis(20)).await;
                query.poll().await;
            }
            assert_eq!((query.backend(), query.rows.len()), ("a".into(), 6));
            finished.set(finished.get() + 1);
        }
    });
    let operate = async {
        for round in 0..20 {
            let before = finished.get();
            if round < 10 {
                assert_contains(&unit.reload().await, "reloaded")
            } else {
                unit.upgrade().await
            }
            eventually("queries go on", async || finished.get() > before + 2).await;
            assert_eq!(unit.segue.status("a").await["health"], "healthy");
        }
        is_over.set(true);
    };
    tokio::join!(futures::future::join_all(load), operate);
    assert_eq!(sim.state().started.len(), finished.get());
    let posts = sim.requests("POST /v1/statement");
    assert!(posts.iter().all(|seen| seen.header("x-trino-extra-credential") == "key=hunter2"));
    assert!(posts.iter().any(|seen| seen.body.is_empty()), "no query waited");
    unit.segue.exited().await;
    unit.segue.history("outcome=finished&limit=1000", finished.get()).await;
}

#[tokio::test]
async fn stopping_fails_readiness_and_finishes_the_requests_in_flight() {
    let sim = Sim::start("a", Trino);
    let mut unit = Unit::start(&backends(&[(&sim, "")])).await;
    let mut query = unit.segue.client(Trino).submit("SELECT 1").await;
    sim.fault("GET /v1/statement", Fault::Delay(Duration::from_secs(5)), 1);
    let stop = async {
        eventually("the poll is in flight", async || sim.faults_left() == 0).await;
        unit.signal("TERM");
        unit.notice("STOPPING=1").await;
        http().get(format!("{}/readyz", unit.segue.admin)).send().await.unwrap().status()
    };
    assert_eq!(tokio::join!(query.poll(), stop).1, 503);
    unit.segue.exited().await;
}

#[tokio::test]
async fn behind_a_balancer_a_stop_answers_once_more_on_each_open_connection() {
    let sim = Sim::start("a", Trino);
    let mut unit = Unit::start(&format!("timeouts: {{stop_delay: 1ms}}\n{}", backends(&[(&sim, "")]))).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let ask = || client.get(format!("{}/v1/info", unit.segue.url)).send();
    ask().await.unwrap().bytes().await.unwrap();
    unit.signal("TERM");
    unit.notice("STOPPING=1").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(ask().await.unwrap().headers()["connection"], "close");
    unit.segue.exited().await;
}

#[tokio::test]
async fn the_unit_is_exposed_to_at_most_2() {
    let Some(analyze) = installed("/usr/bin/systemd-analyze".into()) else { return };
    let mut command = std::process::Command::new(analyze);
    command.args(["security", "--offline=true", "--threshold=20"]).arg(project_file("systemd/segue.service"));
    assert_contains(&output_of(command).await, "Overall exposure level");
}

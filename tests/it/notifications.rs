//! Mail and webhook notices.

use std::process::Stdio;
use std::sync::Arc;

use axum::Json;
use parking_lot::Mutex;

use crate::support::database::{Database, Kind};
use crate::support::*;

#[tokio::test]
async fn two_instances_send_each_change_once() {
    let Some(python) = installed(cache_file("python/bin/python")) else { return };
    let (folder, smtp) = (tempfile::TempDir::new().unwrap(), free_address());
    let mut mail_server = tokio::process::Command::new(python);
    mail_server.args(["-m", "aiosmtpd", "-n", "-l", &smtp.to_string(), "-c", "aiosmtpd.handlers.Mailbox"]);
    let _mail_server =
        mail_server.arg(folder.path().join("mail")).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually("the mail server listens", async || tokio::net::TcpStream::connect(smtp).await.is_ok()).await;

    let events = Arc::new(Mutex::new(Vec::new()));
    let received = events.clone();
    let webhook =
        serve(async move |Json(notice): Json<Value>| received.lock().push(notice["event"].clone())).await;
    let (sim, database) = (Sim::start("a", Presto), Database::start(Kind::Sqlite).await.unwrap());
    let mail = format!(
        "{{host: 127.0.0.1, port: {}, security: none, from: segue@example.com, to: [ops@example.com]}}",
        smtp.port()
    );
    let config = format!(
        "{}{}notices: {{webhooks: ['{webhook}/hunter2'], mail: {mail}}}",
        database.create("n").await,
        backends(&[(&sim, "")])
    );
    let instances = [Segue::on(&config).await, Segue::on(&config).await];

    let settled = async |health, count| {
        for segue in &instances {
            segue.until_health("a", health).await;
        }
        eventually("the notice", async || events.lock().len() >= count).await;
    };
    sim.stop().await;
    settled("down", 1).await;
    sim.boot();
    settled("healthy", 2).await;
    sim.state().queued = 101;
    settled("healthy", 3).await;
    sim.state().no_workers = true;
    settled("no_workers", 4).await;
    assert_eq!(*events.lock(), ["down", "healthy", "long_queue", "no_workers"]);

    let mails = || -> Vec<_> {
        let files = std::fs::read_dir(folder.path().join("mail/new")).unwrap();
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    };
    eventually("four mails", async || mails().len() == 4).await;
    assert_contains(&mails().concat(), "Subject: Segue: backend a of group adhoc has no workers");
}

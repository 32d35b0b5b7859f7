//! Delivers notices by mail and webhook. Each destination has its own queue, so none delays another.

use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use tokio::sync::mpsc;

use super::Notice;
use crate::config::{MailSecurity, MailSettings, NoticeSettings, Secret};
use crate::telemetry::METRICS;

const QUEUE: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(15);
const PAUSES_IN_SECONDS: [u64; 4] = [0, 1, 10, 60];

pub struct Outbox(mpsc::Sender<Notice>);

enum Destination {
    Mail(MailSettings),
    Webhook(Secret),
}

pub fn outboxes(settings: &NoticeSettings) -> Vec<Outbox> {
    let mail = settings.mail.clone().map(Destination::Mail);
    let destinations = settings.webhooks.iter().cloned().map(Destination::Webhook).chain(mail);
    let open = |destination: Destination| {
        let (sender, mut receiver) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            while let Some(notice) = receiver.recv().await {
                destination.deliver(&notice).await;
            }
        });
        Outbox(sender)
    };
    destinations.map(open).collect()
}

impl Outbox {
    pub(super) fn post(&self, notice: Notice) {
        if self.0.try_send(notice).is_err() {
            METRICS.notices_lost.inc();
        }
    }
}

impl Destination {
    async fn deliver(&self, notice: &Notice) {
        for pause in PAUSES_IN_SECONDS {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            let (kind, result) = match self {
                Self::Mail(settings) => ("mail", tokio::time::timeout(TIMEOUT, mail(settings, notice)).await),
                Self::Webhook(url) => ("webhook", tokio::time::timeout(TIMEOUT, webhook(url, notice)).await),
            };
            match result.map_err(anyhow::Error::from).flatten() {
                Ok(()) => return,
                Err(error) => tracing::warn!("a notice by {kind} failed: {error:#}"),
            }
        }
        METRICS.notices_lost.inc();
    }
}

async fn webhook(url: &Secret, notice: &Notice) -> anyhow::Result<()> {
    let sent = crate::upstream::web_client()?.post(&url.0).json(notice).send().await;
    let status = sent.map_err(reqwest::Error::without_url)?.status();
    anyhow::ensure!(status.is_success(), "it answered {status}");
    Ok(())
}

async fn mail(settings: &MailSettings, notice: &Notice) -> anyhow::Result<()> {
    type Smtp = AsyncSmtpTransport<Tokio1Executor>;
    let mut server = match settings.security {
        MailSecurity::StartTls => Smtp::starttls_relay(&settings.host)?,
        MailSecurity::Tls => Smtp::relay(&settings.host)?,
        MailSecurity::None => Smtp::builder_dangerous(&settings.host),
    };
    if let Some((user, Secret(password))) = &settings.login {
        server = server.credentials(Credentials::new(user.clone(), password.clone()));
    }
    let message =
        Message::builder().from(settings.from.clone()).subject(&notice.text).header(ContentType::TEXT_PLAIN);
    let message = settings.to.iter().fold(message, |message, to| message.to(to.clone()));
    let message = message.body(format!("{}.\n\n{}\n", notice.text, notice.url))?;
    server.port(settings.port).build::<Tokio1Executor>().send(message).await?;
    Ok(())
}

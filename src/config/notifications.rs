//! Where notices about backends go.

use lettre::message::Mailbox;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::checker::{Checker, Value};
use super::values::{self, Secret};

#[derive(Clone, Debug, PartialEq)]
pub struct NoticeSettings {
    pub mail: Option<MailSettings>,
    /// A webhook's URL is its credential.
    pub webhooks: Vec<Secret>,
    pub long_queue: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MailSettings {
    pub host: String,
    pub port: u16,
    pub security: MailSecurity,
    pub login: Option<(String, Secret)>,
    pub from: Mailbox,
    pub to: Vec<Mailbox>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MailSecurity {
    StartTls,
    Tls,
    None,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoticesSection {
    mail: Option<Spanned<MailSection>>,
    webhooks: Option<Vec<Value>>,
    long_queue: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MailSection {
    host: Value,
    port: Value,
    security: Value,
    user: Value,
    password: Value,
    from: Value,
    to: Option<Vec<Value>>,
}

impl NoticesSection {
    pub fn check(self, checker: &mut Checker) -> NoticeSettings {
        let long_queue = checker.get("notices.long_queue", &self.long_queue, values::number(1..=1_000_000));
        NoticeSettings {
            mail: self.mail.and_then(|section| check_mail(&section, checker)),
            webhooks: checker.list("notices.webhooks", &self.webhooks, values::web_url),
            long_queue: long_queue.unwrap_or(100),
        }
    }
}

fn check_mail(section: &Spanned<MailSection>, checker: &mut Checker) -> Option<MailSettings> {
    const SECURITY: &[(&str, MailSecurity)] =
        &[("starttls", MailSecurity::StartTls), ("tls", MailSecurity::Tls), ("none", MailSecurity::None)];
    let mailbox = |text: &str| text.parse::<Mailbox>().map_err(|_| "expected a mail address");
    let fields = &section.value;
    let host = checker.require(section, "notices.mail.host", &fields.host, values::text);
    let port = checker.get("notices.mail.port", &fields.port, values::number(1..=u16::MAX));
    let security = checker.get("notices.mail.security", &fields.security, values::choice(SECURITY));
    let login = if fields.user.is_some() || fields.password.is_some() {
        let user = checker.require(section, "notices.mail.user", &fields.user, values::text);
        user.zip(checker.require(section, "notices.mail.password", &fields.password, values::secret))
    } else {
        None
    };
    let from = checker.require(section, "notices.mail.from", &fields.from, mailbox);
    let to = checker.list("notices.mail.to", &fields.to, mailbox);
    if to.is_empty() {
        checker.report("notices.mail.to", section, "expected a list of at least one address");
    }
    let security = security.unwrap_or(MailSecurity::StartTls);
    let port = port.unwrap_or(if security == MailSecurity::Tls { 465 } else { 587 });
    Some(MailSettings { host: host?, port, security, login, from: from?, to })
}

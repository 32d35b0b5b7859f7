use std::io::{IsTerminal, Write};

use crate::identity::sign_in::hash_password;

pub fn run() -> anyhow::Result<()> {
    let password = if std::io::stdin().is_terminal() {
        rpassword::prompt_password("Password: ")?
    } else {
        std::io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    anyhow::ensure!(!password.is_empty(), "the password is empty");
    Ok(writeln!(std::io::stdout(), "{}", hash_password(&password)?)?)
}

use std::io::{IsTerminal, Write};

use argon2::{Argon2, PasswordHasher};

pub fn run() -> anyhow::Result<()> {
    let password = if std::io::stdin().is_terminal() {
        rpassword::prompt_password("Password: ")?
    } else {
        std::io::stdin().lines().next().transpose()?.unwrap_or_default()
    };
    anyhow::ensure!(!password.is_empty(), "the password is empty");
    Ok(writeln!(std::io::stdout(), "{}", hash(&password)?)?)
}

pub fn hash(password: &str) -> anyhow::Result<String> {
    Ok(Argon2::default().hash_password(password.as_bytes()).map_err(anyhow::Error::msg)?.to_string())
}

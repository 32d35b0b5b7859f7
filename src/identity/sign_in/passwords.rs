//! The passwords of `admin.users`.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use crate::config::Secret;

/// A check takes a core and 19 MiB, so only one runs at a time.
static CHECKING: Semaphore = Semaphore::const_new(1);

pub(super) async fn matches(hash: Secret, password: String) -> bool {
    let turn = CHECKING.acquire().await;
    let check = move || {
        let _turn = turn;
        Argon2::default().verify_password(password.as_bytes(), hash.0.as_str()).is_ok()
    };
    tokio::task::spawn_blocking(check).await.unwrap_or(false)
}

/// The value for `password_hash` in `admin.users`.
pub fn hash_password(password: &str) -> anyhow::Result<String> {
    Ok(Argon2::default().hash_password(password.as_bytes()).map_err(anyhow::Error::msg)?.to_string())
}

//! Whose query it is.

use std::borrow::Cow;
use std::sync::Arc;

use http::header::AUTHORIZATION;

use super::credentials::cookies;
use crate::engine::{ClientHeaders, jwt_claim};

/// Instances share each query's user, and a header may be long.
const MAX_NAME: usize = 256;
const TOKEN_COOKIES: [&str; 2] = ["Trino-UI-Token", "__Secure-Trino-ID-Token"];

/// A user as the request claims. Only the cluster checks the claim.
///
/// A limit counts the user name and the login together, so nobody can use up another user's limit by sending
/// their name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Principal {
    /// Empty if the request names nobody.
    pub user: Arc<str>,
    /// Whom the credentials name, if that is somebody else.
    pub login: Option<Arc<str>>,
}

impl Principal {
    pub fn of(client: &ClientHeaders) -> Self {
        let login = client.login();
        let user = shortened(client.user().as_deref().or(login.as_deref()).unwrap_or_default());
        let login = login.as_deref().map(shortened).filter(|login| *login != user);
        Self { user, login }
    }
}

pub(super) fn shortened(name: &str) -> Arc<str> {
    let end = name.char_indices().nth(MAX_NAME).map_or(name.len(), |(end, _)| end);
    name[..end].into()
}

/// The user as Trino Gateway gives it to rules. If the request names none, it is this field of a JWT.
pub fn claimed_user(client: &ClientHeaders, token_field: &str) -> Option<String> {
    let from_bearer = || {
        let (_, token) = client.all.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        jwt_claim(token, token_field)
    };
    let from_cookie = || {
        let mut tokens = cookies(client.all).filter(|cookie| TOKEN_COOKIES.contains(&cookie.name()));
        tokens.find_map(|cookie| jwt_claim(cookie.value(), token_field))
    };
    client.user().map(Cow::into_owned).or_else(from_bearer).or_else(from_cookie)
}

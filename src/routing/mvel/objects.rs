//! The methods of `request`, `trinoRequestUser` and `trinoQueryProperties`.

use std::collections::BTreeSet;

use super::Thrown;
use super::methods::{Method, Risk, methods};
use super::value::{Type, Value, WRONG_TYPE};
use crate::engine::header_text;

pub static METHODS: &[Method] = methods! { |scope, this|
    Request "getHeader"(name: Text) -> Text GivesNull scope.submission.header(name.text()?);
    Request "getHeaders"(name: Text) -> Collection Safe {
        let name = name.text()?;
        let values = scope.submission.headers().filter(|(own, _)| own.as_str().eq_ignore_ascii_case(name));
        Value::collection(false, values.map(|(_, value)| header_text(value.as_bytes())))
    };
    Request "getHeaderNames"() -> Collection Safe
        Value::collection(false, scope.submission.headers().map(|(name, _)| name.as_str()).collect::<BTreeSet<_>>());
    // No gateway signs a client of a cluster in, so this is null in the others too.
    Request "getRemoteUser"() -> Text GivesNull Value::Null;
    Request "getRequestURL"() -> Text Safe [&scope.submission.caller.origin, scope.submission.statement.path()].concat();
    Request "isSecure"() -> Boolean Safe scope.submission.caller.origin.starts_with("https:");
    Request "getMethod"() -> Text Safe scope.submission.statement.method.as_str();
    Request "getRequestURI"() -> Text Safe scope.submission.statement.path();
    Request "getQueryString"() -> Text GivesNull scope.submission.statement.query_string();
    Request "getParameter"(name: Text) -> Text GivesNull
        scope.submission.parameters().find(|(key, _)| name.text() == Ok(key)).map(|(_, value)| value);
    Request "getRemoteAddr"() -> Text Safe scope.submission.caller.address.to_string();
    Request "getRemoteHost"() -> Text Safe scope.submission.caller.address.to_string();
    Request "getContentType"() -> Text GivesNull scope.submission.header("content-type");
    Request "getContentLength"() -> Number Safe scope.submission.statement.sql.len();
    Request "getScheme"() -> Text Safe scope.submission.caller.origin.split(':').next();
    Request "getServerName"() -> Text Safe scope.submission.server().map(|url| url.host);
    Request "getServerPort"() -> Number Safe scope.submission.server().map(|url| i64::from(url.port));

    User "getUser"() -> Optional Safe Value::optional(scope.user());
    User "userExistsAndEquals"(name: Any) -> Boolean Safe scope.user().is_some_and(|user| name.text() == Ok(user));
    User "getUserInfo"() -> Optional Safe Value::optional(scope.submission.user_info.as_deref().map(Value::UserInfo));

    UserInfo "getClaim"(name: Text) -> Any GivesNull claim(this, name.text()?)?;
    UserInfo "getStringClaim"(name: Text) -> Any GivesNull claim(this, name.text()?)?;
    UserInfo "getStringListClaim"(name: Text) -> Any GivesNull claim(this, name.text()?)?;
    UserInfo "getSubject"() -> Any GivesNull claim(this, "sub")?;
    UserInfo "getName"() -> Any GivesNull claim(this, "name")?;
    UserInfo "getPreferredUsername"() -> Any GivesNull claim(this, "preferred_username")?;
    UserInfo "getEmailAddress"() -> Any GivesNull claim(this, "email")?;

    Query "getBody"() -> Text Safe scope.body();
    Query "getQueryType"() -> Text Safe scope.facts.kind.name;
    Query "getResourceGroupQueryType"() -> Text Safe scope.facts.kind.category.name();
    Query "getDefaultCatalog"() -> Optional Safe Value::optional(scope.client.text(&scope.client.names().catalog));
    Query "getDefaultSchema"() -> Optional Safe Value::optional(scope.client.text(&scope.client.names().schema));
    Query "getCatalogs"() -> Collection Safe Value::collection(true, scope.facts.catalogs.iter().map(String::as_str));
    Query "getSchemas"() -> Collection Safe Value::collection(true, scope.facts.schema_names());
    Query "getCatalogSchemas"() -> Collection Safe Value::collection(true, scope.facts.schemas.iter().map(|parts| parts.join(".")));
    Query "getTables"() -> Collection Safe Value::collection(true, scope.facts.tables.iter().map(Value::Table));
    Query "tablesContains"(name: Text) -> Boolean Safe {
        let name = name.text()?;
        scope.facts.tables.iter().any(|table| is_named(table, name))
    };
    Query "isNewQuerySubmission"() -> Boolean Safe scope.submission.statement.method == http::Method::POST;
    Query "isQueryParsingSuccessful"() -> Boolean Safe scope.facts.problem.is_none();
    Query "getErrorMessage"() -> Optional Safe Value::optional(scope.facts.problem);
    Query "errorMessage"() -> Optional Safe Value::optional(scope.facts.problem);
    Query "isReadOnly"() -> Boolean Safe scope.facts.only_reads;
    Query "getFingerprint"() -> Text Safe format!("{:016x}", scope.facts.fingerprint);

    Table "getSuffix"() -> Text Safe parts(this)?[2].as_str();
    Table "getParts"() -> Collection Safe Value::collection(false, parts(this)?.iter().map(String::as_str));
};

fn claim<'a>(info: &Value<'a>, name: &str) -> Result<Option<Value<'a>>, Thrown> {
    if let Value::UserInfo(claims) = info {
        Ok(claims.get(name).map(Value::of_json))
    } else {
        Err(WRONG_TYPE)
    }
}

fn parts<'a>(table: &Value<'a>) -> Result<&'a [String; 3], Thrown> {
    if let Value::Table(parts) = table { Ok(parts) } else { Err(WRONG_TYPE) }
}

/// A part of `name` may be in double quotes. A quote after a backslash does not end it.
fn is_named(table: &[String; 3], name: &str) -> bool {
    // Most names end differently, and that is quick to see.
    let last = |text: &str| {
        text.bytes().last().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    };
    if last(name).is_some_and(|letter| last(&table[2]) != Some(letter)) {
        return false;
    }
    let (mut in_quotes, mut is_escaped) = (false, false);
    let mut parts = name.split(|letter| {
        in_quotes ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\';
        letter == '.' && !in_quotes
    });
    let is_same = |own: &str, part: &str| {
        let part = part.strip_prefix('"').and_then(|part| part.strip_suffix('"')).unwrap_or(part);
        own.eq_ignore_ascii_case(part) || (!part.is_ascii() && own == part.to_lowercase())
    };
    table.iter().all(|own| parts.next().is_some_and(|part| is_same(own, part))) && parts.next().is_none()
}

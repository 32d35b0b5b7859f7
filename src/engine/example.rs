//! The least that a streaming engine needs, for docs/engines.md. It is compiled and tested, and not registered.

use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};

use super::streaming::{Reading, Request, StreamingEngine, Tiers};

struct Example;

impl StreamingEngine for Example {
    fn name(&self) -> &'static str {
        "example"
    }

    fn readiness_path(&self) -> &'static str {
        "/example/ready"
    }

    fn classify<'p>(&self, method: &Method, path: &'p str) -> Option<Request<'p>> {
        (method == Method::POST && path == "/example/sql").then_some(Request::Query)
    }

    fn read(&self, _: &str, _: &HeaderMap, body: &[u8], _: &Tiers) -> Result<Reading, &'static str> {
        let sql = std::str::from_utf8(body).map_err(|_| "the query is not UTF-8")?;
        Ok(Reading { text: Some(sql.to_owned()), ..Reading::default() })
    }

    fn error(&self, _: StatusCode, message: &str) -> Value {
        json!({"error": message})
    }
}

#[test]
fn it_takes_only_its_own_requests() {
    assert_eq!(
        ["/example/sql", "/v1/statement"].map(|path| Example.classify(&Method::POST, path)),
        [Some(Request::Query), None]
    );
}

//! Finds the connection and the SQL in a request of Druid's JDBC driver. Brokers share no JDBC state.

use bytes::Bytes;
use prost::{DecodeError, Message};
use serde_json::Value;

use crate::engine::streaming::{Connection, Reading};

const NO_CONNECTION: &str = "the Avatica request names no connection";

fn reading(id: Option<&str>, closes: bool, sql: Option<&str>) -> Result<Reading, &'static str> {
    let connection =
        Connection { id: id.filter(|id| !id.is_empty()).ok_or(NO_CONNECTION)?.to_owned(), closes };
    Ok(Reading { text: sql.map(Into::into), connection: Some(connection), tier: None })
}

pub fn read_json(request: &Value) -> Result<Reading, &'static str> {
    let id = request["connectionId"].as_str().or(request["statementHandle"]["connectionId"].as_str());
    reading(id, request["request"] == "closeConnection", request["sql"].as_str())
}

pub fn read_protobuf(body: &[u8]) -> Result<Reading, &'static str> {
    let message = WireMessage::decode(body).map_err(|_| NO_CONNECTION)?;
    let name = text(&message.name).and_then(|name| name.rsplit('$').next()).ok_or(NO_CONNECTION)?;
    let (id, sql) = connection_and_sql(name, message.request).map_err(|_| NO_CONNECTION)?;
    reading(text(&id), name == "CloseConnectionRequest", sql.as_deref().and_then(text))
}

fn connection_and_sql(name: &str, request: Bytes) -> Result<(Bytes, Option<Bytes>), DecodeError> {
    Ok(match name {
        "PrepareRequest" | "PrepareAndExecuteRequest" => {
            let request = PrepareRequest::decode(request)?;
            (request.connection_id, request.sql)
        }
        "SchemasRequest" => (SchemasRequest::decode(request)?.connection_id, None),
        "ColumnsRequest" => (ColumnsRequest::decode(request)?.connection_id, None),
        "TablesRequest" => (TablesRequest::decode(request)?.connection_id, None),
        "ExecuteRequest" => (ExecuteRequest::decode(request)?.handle.unwrap_or_default().connection_id, None),
        _ => (OfConnection::decode(request)?.connection_id, None),
    })
}

fn text(bytes: &[u8]) -> Option<&str> {
    std::str::from_utf8(bytes).ok()
}

// These list only the fields that Segue reads. None is repeated, and texts are `Bytes` that share one copy
// of the request, so decoding takes little more memory than the body does.

#[derive(Message)]
struct WireMessage {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    request: Bytes,
}

/// A statement's handle, and any request that is not named below.
#[derive(Message)]
struct OfConnection {
    #[prost(bytes = "bytes", tag = "1")]
    connection_id: Bytes,
}

#[derive(Message)]
struct PrepareRequest {
    #[prost(bytes = "bytes", tag = "1")]
    connection_id: Bytes,
    #[prost(bytes = "bytes", optional, tag = "2")]
    sql: Option<Bytes>,
}

#[derive(Message)]
struct SchemasRequest {
    #[prost(bytes = "bytes", tag = "3")]
    connection_id: Bytes,
}

#[derive(Message)]
struct ColumnsRequest {
    #[prost(bytes = "bytes", tag = "5")]
    connection_id: Bytes,
}

#[derive(Message)]
struct TablesRequest {
    #[prost(bytes = "bytes", tag = "7")]
    connection_id: Bytes,
}

#[derive(Message)]
struct ExecuteRequest {
    #[prost(message, optional, tag = "1")]
    handle: Option<OfConnection>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn wire(name: &str, request: &[u8]) -> Vec<u8> {
        let name = format!("org.apache.calcite.avatica.proto.Requests${name}");
        [&[0x0a, name.len() as u8], name.as_bytes(), &[0x12, request.len() as u8], request].concat()
    }

    #[test]
    fn the_connection_is_found_wherever_its_request_keeps_it() {
        for (name, request) in [
            ("FetchRequest", &b"\x10\xff\x01\x0a\x01c"[..]),
            ("SchemasRequest", b"\x0a\x01x\x1a\x01c"),
            ("ColumnsRequest", b"\x0a\x01x\x2a\x01c"),
            // The last of a field wins, as it does on the broker.
            ("FetchRequest", b"\x0a\x01x\x0a\x01c"),
            ("TablesRequest", b"\x0a\x01x\x3a\x01c"),
            ("ExecuteRequest", b"\x0a\x03\x0a\x01c"),
        ] {
            assert_eq!(read_protobuf(&wire(name, request)), reading(Some("c"), false, None), "{name}");
        }
    }

    #[test]
    fn a_statement_and_a_close_are_told_from_other_requests() {
        let read = |name| read_protobuf(&wire(name, b"\x0a\x01c\x12\x01s"));
        assert_eq!(read("PrepareRequest"), reading(Some("c"), false, Some("s")));
        assert_eq!(read("PrepareAndExecuteRequest"), reading(Some("c"), false, Some("s")));
        assert_eq!(read("CloseConnectionRequest"), reading(Some("c"), true, None));
    }

    #[test]
    fn lengths_and_nesting_that_the_body_cannot_back_are_refused() {
        let (huge_length, nested_groups) = (b"\x12\xff\xff\xff\xff\xff\x7f", vec![0x1b; 16 << 20]);
        assert_eq!(read_protobuf(huge_length), Err(NO_CONNECTION));
        assert_eq!(read_protobuf(&nested_groups), Err(NO_CONNECTION));
    }

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn the_id_is_found_among_any_other_fields(id in "[ -~]{1,20}", before in "[ -~]{0,20}", number in 0..0x80_u8) {
            let field = |tag, text: &str| [&[tag, text.len() as u8], text.as_bytes()].concat();
            let request = [vec![0x10, number], field(0x2a, &before), field(0x0a, &id), field(0x32, &before)].concat();
            prop_assert_eq!(read_protobuf(&wire("FetchRequest", &request)), reading(Some(&id), false, None));
            let cut_short = &request[..2 + 2 + before.len() + 1 + id.len()];
            prop_assert!(read_protobuf(&wire("FetchRequest", cut_short)).is_err());
        }
    }
}

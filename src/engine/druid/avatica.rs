//! Finds the connection and the SQL in a request of Druid's JDBC driver. Brokers share no JDBC state.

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

pub fn read_protobuf(message: &[u8]) -> Result<Reading, &'static str> {
    let (name, request) = text(message, 1).zip(field(message, 2)).ok_or(NO_CONNECTION)?;
    let name = name.rsplit('$').next().unwrap_or_default();
    let id = match name {
        "SchemasRequest" => text(request, 3),
        "ColumnsRequest" => text(request, 5),
        "TablesRequest" => text(request, 7),
        "ExecuteRequest" => field(request, 1).and_then(|handle| text(handle, 1)),
        _ => text(request, 1),
    };
    let sql =
        matches!(name, "PrepareRequest" | "PrepareAndExecuteRequest").then(|| text(request, 2)).flatten();
    reading(id, name == "CloseConnectionRequest", sql)
}

fn text(message: &[u8], number: u64) -> Option<&str> {
    std::str::from_utf8(field(message, number)?).ok()
}

/// The first field of this number that has a length.
fn field(mut message: &[u8], number: u64) -> Option<&[u8]> {
    loop {
        let key = varint(&mut message)?;
        let length = match key & 7 {
            0 => varint(&mut message).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut message)?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        let value = message.split_off(..length)?;
        if key == number << 3 | 2 {
            return Some(value);
        }
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().take(10).position(|byte| *byte < 0x80)?)?;
    Some(digits.iter().rev().fold(0, |number, digit| number << 7 | u64::from(digit & 0x7f)))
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
            ("TablesRequest", b"\x0a\x01x\x3a\x01c"),
            ("ExecuteRequest", b"\x0a\x03\x0a\x01c"),
        ] {
            assert_eq!(read_protobuf(&wire(name, request)), reading(Some("c"), false, None), "{name}");
        }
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

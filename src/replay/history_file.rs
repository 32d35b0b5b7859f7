//! Query Replay's and pbench's history files, as spreadsheets and SQL tools also save them.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;

use super::workload::{Recorded, Workload};
use crate::clock::{self, Millis};
use crate::sql;

const SEPARATORS: [u8; 4] = *b",\t|;";
const MAX_HEADER: u64 = 64 << 10;
const MAX_TITLE_LINES: u64 = 50;
/// Follows the last row. If it is not read as a row of its own, a quote was left open.
const END: &str = "\0end\0";

/// Epoch seconds, milliseconds or microseconds, or a date and time, in UTC unless it has an offset.
pub fn parse_time(text: &str) -> Result<Millis, &'static str> {
    let text = text.trim().replace(',', ".");
    let from_epoch = |number: f64| {
        let millis = [1e3, 1.0, 1e-3]
            .map(|scale| number * scale)
            .into_iter()
            .find(|millis| (1e11..1e13).contains(millis));
        millis.map(|millis| millis.round() as Millis)
    };
    let written = || {
        let text = text.trim_end_matches("UTC").trim_end_matches('Z').trim_end().replacen('T', " ", 1);
        let offsets = [" %:::z", " %z", ""];
        offsets.into_iter().find_map(|offset| clock::parse(&format!("%Y-%m-%d %H:%M:%S%.f{offset}"), &text))
    };
    let time = text.parse().map_or_else(|_| written(), from_epoch);
    time.ok_or("expected seconds since 1970, or a time such as 2026-01-31 12:00:00.250 UTC or 2026-01-31T13:00:00+01:00")
}

struct Columns {
    names: Vec<String>,
    separator: u8,
}

impl Columns {
    fn of(header: &str) -> Option<Self> {
        let split = |separator| {
            let names = header.split(char::from(separator)).map(|name| name.trim().trim_matches('"').trim());
            Self {
                names: names.map(|name| name.to_lowercase().replace([' ', '-'], "_")).collect(),
                separator,
            }
        };
        SEPARATORS.map(split).into_iter().find(|columns| columns.names.iter().any(|name| name == "query"))
    }

    fn check(&self) -> Result<()> {
        for name in ["query", "create_time", "usr", "user", "catalog", "schema"] {
            let count = self.names.iter().filter(|other| *other == name).count();
            ensure!(count < 2, "the header has the column {name} twice");
            ensure!(count > 0 || name != "create_time", "the header has no column create_time");
        }
        Ok(())
    }

    fn query(&self, row: &csv::ByteRecord, line: u64) -> Result<Recorded> {
        let width = self.names.len();
        let has_extra = row.iter().skip(width).any(|field| !field.trim_ascii().is_empty());
        ensure!(
            row.len() >= width && !has_extra,
            "it has {} fields and the header has {width}; quote a field that holds a {:?} or a line break",
            row.len(),
            char::from(self.separator)
        );
        let field = |name: &str| {
            let bytes = self
                .names
                .iter()
                .position(|other| other == name)
                .and_then(|at| row.get(at))
                .unwrap_or_default();
            std::str::from_utf8(bytes)
                .map(str::trim)
                .map_err(|_| anyhow!("{name} is not UTF-8; save the file as UTF-8"))
        };
        let name = |name| {
            field(name).map(|text| if matches!(text, "NULL" | "null" | "\\N") { "" } else { text }.to_owned())
        };
        let is_pbench = self.names.iter().any(|name| name == "wall_time_millis");
        let sql = match field("query")? {
            sql if is_pbench => sql.replace("<<>>", "\n"),
            sql => sql::restore_line_breaks(sql),
        };
        Ok(Recorded {
            name: Some(name("query_id")?)
                .filter(|id| !id.is_empty())
                .unwrap_or_else(|| format!("line {line}")),
            at: parse_time(field("create_time")?).map_err(|problem| anyhow!("create_time: {problem}"))?,
            sql,
            user: name(if self.names.iter().any(|name| name == "usr") { "usr" } else { "user" })?,
            source: name("source")?,
            catalog: name("catalog")?,
            schema: name("schema")?,
            session: session_properties(&name("session_properties")?)?,
            is_unfinished: Recorded::is_unfinished_state(&name("query_state")?),
            ..Recorded::default()
        })
    }
}

/// From a JSON object, `{a=1, b=x, y}` or `a=1,b=2`. A comma ends a value only if a property's name follows it.
fn session_properties(text: &str) -> Result<BTreeMap<String, String>> {
    // In braces, as Java prints a map, a space follows each comma between properties.
    static NAMES: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        ["+", "*"]
            .map(|spaces| Regex::new(&format!(r"(?:^\s*|,\s{spaces})([\w.-]+)\s*=")).expect("it is valid"))
    });
    if let Ok(object) = serde_json::from_str::<BTreeMap<String, serde_json::Value>>(text) {
        let plain =
            |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        return Ok(object.into_iter().map(|(name, value)| (name, plain(value))).collect());
    }
    let (text, name) = match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(inner) => (inner, &NAMES[0]),
        None => (text, &NAMES[1]),
    };
    let mut values = name.split(text);
    ensure!(
        values.next().is_none_or(|before| before.trim().is_empty()),
        "session_properties: expected a=1,b=2 or a JSON object"
    );
    Ok(name.captures_iter(text).map(|found| found[1].to_owned()).zip(values.map(str::to_owned)).collect())
}

pub fn read_file(path: &Path, workload: &mut Workload) -> Result<()> {
    let file = std::fs::File::open(path).with_context(|| format!("{}: cannot be read", path.display()))?;
    read(file, workload).map_err(|error| anyhow!("{}:{error:#}", path.display()))
}

/// An error begins with its line.
fn read(file: impl Read, workload: &mut Workload) -> Result<()> {
    let text =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut file = BufReader::new(text);
    let (lines_before, columns) = find_header(&mut file)?;
    let end = format!("\n{END}");
    let mut rows = csv::ReaderBuilder::new()
        .delimiter(columns.separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(Lines::new(file.chain(end.as_bytes())));
    let mut row = csv::ByteRecord::new();
    while rows.read_byte_record(&mut row).context(lines_before)? && &row[0] != END.as_bytes() {
        let start = row.position().map_or(0, csv::Position::byte);
        let line = lines_before + rows.get_mut().line_from(start);
        ensure!(!row.as_slice().ends_with(END.as_bytes()), "{line}: a quote is never closed");
        if !row.as_slice().trim_ascii().is_empty() {
            columns.query(&row, line).and_then(|query| workload.add(query)).context(line)?;
        }
    }
    Ok(())
}

/// With its line. A title, or Excel's `sep=`, may come before it.
fn find_header(file: &mut impl BufRead) -> Result<(u64, Columns)> {
    for number in 1..=MAX_TITLE_LINES {
        let line = read_line(&mut file.take(MAX_HEADER)).context(number)?;
        if let Some(columns) = Columns::of(&String::from_utf8_lossy(&line)) {
            return columns.check().map(|()| (number, columns)).context(number);
        }
    }
    bail!("1: expected a header with the columns query and create_time")
}

/// A line ends with a line feed, a carriage return, or both.
fn read_line(file: &mut impl BufRead) -> std::io::Result<Vec<u8>> {
    let mut line = Vec::new();
    while let Some(&byte) = file.fill_buf()?.first() {
        file.consume(1);
        if byte == b'\r' && file.fill_buf()?.starts_with(b"\n") {
            file.consume(1);
        }
        if matches!(byte, b'\r' | b'\n') {
            break;
        }
        line.push(byte);
    }
    Ok(line)
}

/// Counts the lines that pass through it, whatever they end with. The csv crate reads all three ends, but its
/// own count sees only line feeds, and is taken before the blank lines that precede a row.
struct Lines<R> {
    text: R,
    offset: u64,
    line: u64,
    last: u8,
    /// The offset and number of each line with text that has been read ahead.
    starts: VecDeque<(u64, u64)>,
}

impl<R> Lines<R> {
    fn new(text: R) -> Self {
        Self { text, offset: 0, line: 1, last: b'\n', starts: VecDeque::new() }
    }

    /// The number of the first line with text from this offset on. Offsets may only grow.
    fn line_from(&mut self, offset: u64) -> u64 {
        while self.starts.pop_front_if(|(start, _)| *start < offset).is_some() {}
        self.starts.front().map_or(self.line, |(_, line)| *line)
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let size = self.text.read(buffer)?;
        for &byte in &buffer[..size] {
            match (self.last, byte) {
                (b'\r', b'\n') => {}
                (_, b'\r' | b'\n') => self.line += 1,
                (b'\r' | b'\n', _) => self.starts.push_back((self.offset, self.line)),
                _ => {}
            }
            self.offset += 1;
            self.last = byte;
        }
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::Filter;

    fn queries(file: &[u8]) -> Result<Vec<(Millis, String, String)>, String> {
        let mut workload = Workload::new(Filter::default()).unwrap();
        read(file, &mut workload).map_err(|error| format!("{error:#}"))?;
        workload.finish(true).unwrap();
        Ok((0..workload.times().len())
            .map(|number| workload.get(number).unwrap())
            .map(|it| (it.at, it.catalog, it.sql))
            .collect())
    }

    #[test]
    fn every_way_of_saving_a_history_gives_the_same_queries() {
        let expected = [
            (1_709_283_600_250, String::new(), "select 1\nfrom \"é\"".to_owned()),
            (1_709_283_601_000, "hive".into(), "select 2".into()),
        ];
        let excel = "sep=;\r\n Create Time ;QUERY;Catalog\r\n2024-03-01T10:00:01+01:00;select 2;hive\r\n1709283600,25;\"select 1\r\nfrom \"\"é\"\";\";NULL\r\n;;\r\n";
        let utf16: Vec<u8> =
            [0xfeff].into_iter().chain(excel.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        for file in [
            "\"catalog\",\"query\",\"create_time\"\r\n,\"select 1\\nfrom \"\"é\"\"\",\"1.709283600250E9\"\r\n\"hive\",\"select 2\",\"1.709283601E9\"\r\n".as_bytes(),
            "\u{feff}catalog|query|create_time\n|select 1\\nfrom \"é\"|1709283600250\n\nhive|select 2|2024-03-01 09:00:01".as_bytes(),
            "create_time\twall_time_millis\tcatalog\tquery\n2024-03-01 09:00:00.250 UTC\t1\t\tselect 1<<>>from \"é\"\n2024-03-01T09:00:01Z\t1\thive\tselect 2".as_bytes(),
            &utf16,
            "Queries of 1 March\r\rcatalog,query,create_time\r,\"select 1\rfrom \"\"é\"\"\",1709283600250\rhive,select 2,1709283601\r".as_bytes(),
        ] {
            assert_eq!(queries(file).unwrap(), expected);
        }
    }

    #[test]
    fn no_value_changes_on_its_way_in() {
        let file = b"create_time,query\r\n1709283600,SELECT 'C:\\new'\\nFROM t\r\n1709283601,\"SELECT 'a\r\nb'\"\r\n";
        let found: Vec<_> = queries(file).unwrap().into_iter().map(|(.., sql)| sql).collect();
        assert_eq!(found, ["SELECT 'C:\\new'\nFROM t", "SELECT 'a\r\nb'"]);
        for written in [
            "{hive.names=a, b, format={x}}",
            "hive.names=a, b,format={x}",
            r#"{"hive.names": "a, b", "format": "{x}"}"#,
        ] {
            let properties = serde_json::json!(session_properties(written).unwrap());
            assert_eq!(properties, serde_json::json!({"hive.names": "a, b", "format": "{x}"}));
        }
        assert!(session_properties("garbage").is_err() && session_properties("").unwrap().is_empty());
    }

    #[test]
    fn a_time_may_write_its_offset_in_any_usual_way() {
        for text in [
            "2024-03-01 09:00:00.25",
            "2024-3-1 9:00:00,250 UTC",
            "2024-03-01T10:00:00.25+01",
            "2024-03-01 10:00:00.25 +0100",
            "2024-03-01 03:30:00.250000 -05:30",
        ] {
            assert_eq!(parse_time(text), Ok(1_709_283_600_250), "{text}");
        }
        for text in ["2024-03-01", "2024-02-30 09:00:00", "2024-03-01 09:00:00 Europe/Paris"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn lines_are_numbered_alike_whatever_they_end_with() {
        for end in ["\n", "\r\n", "\r"] {
            let file = ["create_time,query", "1709283600,\"select", "1\"", "", "soon,select 2"].join(end);
            let error = queries(file.as_bytes()).unwrap_err();
            assert!(error.starts_with("5: create_time"), "{end:?}: {error}");
        }
    }

    #[test]
    fn an_error_names_its_line_and_cause() {
        for (file, error) in [
            (&b"usr,sql\n"[..], "1: expected a header with"),
            (b"create_time,query\n1709283600,\"select\n1\"\n\nsoon,select 2\n", "5: create_time: expected"),
            (
                b"create_time|query\r\n1709283600|select 1\r\n1709283600|select 'a' || 'b'\r\n",
                "3: it has 4 fields and the header has 2",
            ),
            (
                b"create_time,query\n1709283600,\"select 1\n1709283601,select 2\n",
                "2: a quote is never closed",
            ),
            (b"Title\rcreate_time,query\r\rsoon,select 2", "4: create_time: expected"),
            (b"create_time,query\n1709283600,select '\xe9'", "2: query is not UTF-8"),
        ] {
            let found = queries(file).unwrap_err();
            assert!(found.starts_with(error), "{found}");
        }
    }
}

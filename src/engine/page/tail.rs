//! Follows a page's brackets as it streams past, to learn whether it is whole, and what it reports of its run.
//! It keeps nothing of the rows.

use memchr::memmem;

use super::rows::closes_page;
use super::scanner::{Scanner, Token};
use crate::engine::report::MAX_ERROR_MESSAGE;
use crate::engine::{Report, RunError};

const MAX_NAME: usize = 128;

#[derive(Default)]
pub struct Tail {
    scanner: Scanner,
    closed: bool,
    fed: usize,
    /// The start of the latest string at a depth of interest.
    string: Vec<u8>,
    section: Section,
    field: Option<Field>,
    rows_began: usize,
    row_bytes: usize,
    report: Report,
}

/// A field of the page itself.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Section {
    #[default]
    Other,
    Data,
    Stats,
    Error,
    /// It is inside `Error`.
    Location,
}

/// A field whose value is kept.
#[derive(Clone, Copy)]
enum Field {
    Number(fn(&mut Report) -> &mut Option<u64>),
    ErrorName,
    Message,
}

impl Tail {
    pub fn of(page: &[u8]) -> Self {
        let mut tail = Self::default();
        tail.feed(page);
        tail
    }

    /// Reads a whole page from its `stats` on, which saves a walk over its rows.
    pub fn of_end(page: &[u8]) -> Self {
        let mut tail = Self::of(b"{");
        tail.feed(stats_of(page).map_or(b"", |at| &page[at..]));
        tail
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        self.fed += bytes.len();
        while let Some(token) = self.scanner.next(&mut bytes) {
            let depth = self.scanner.depth();
            if depth <= 1
                || matches!(
                    (self.section, depth),
                    (Section::Data | Section::Stats | Section::Error, 2) | (Section::Location, _)
                )
            {
                self.step(token, depth, self.fed - bytes.len());
            }
        }
    }

    /// `after` is the token's end in the page.
    fn step(&mut self, token: Token, depth: u32, after: usize) {
        match (token, depth, self.section) {
            (Token::String(text), ..) => {
                let is_message = matches!(self.field, Some(Field::Message));
                text.keep_start(&mut self.string, if is_message { MAX_ERROR_MESSAGE } else { MAX_NAME });
                match (self.field.filter(|_| text.is_last), &mut self.report.error) {
                    (Some(Field::ErrorName), Some(error)) => error.name = unescaped(&self.string),
                    (Some(Field::Message), Some(error)) => error.message = unescaped(&self.string),
                    _ => {}
                }
            }
            (Token::Bare(digit @ b'0'..=b'9'), ..) => {
                if let Some(Field::Number(place)) = self.field {
                    let number = place(&mut self.report).get_or_insert(0);
                    *number = number.saturating_mul(10).saturating_add((digit - b'0').into());
                }
            }
            (Token::Colon, 1, _) => {
                self.section = match &self.string[..] {
                    b"data" => Section::Data,
                    b"stats" => Section::Stats,
                    b"error" => Section::Error,
                    _ => Section::Other,
                }
            }
            (Token::Colon, 2, Section::Error) if self.string == b"errorLocation" => {
                self.section = Section::Location
            }
            (Token::Colon, _, section) => self.field = Field::named(section, &self.string),
            (Token::Open(_), 2, Section::Error) => {
                self.report = Report { cost: self.report.cost, ..Report::of_error(Some("UNKNOWN")) }
            }
            (Token::Open(b'['), 2, Section::Data) => self.rows_began = after,
            (Token::Close(b']'), 1, Section::Data) => self.row_bytes = after - 1 - self.rows_began,
            (Token::Comma, 2, Section::Location) => (self.section, self.field) = (Section::Error, None),
            (Token::Close(_), ..) => (self.closed, self.field) = (depth == 0, None),
            _ => self.field = None,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.closed
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    pub fn into_report(self) -> Report {
        self.report
    }

    /// The length of what is between the brackets of `data`.
    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }
}

impl Field {
    fn named(section: Section, name: &[u8]) -> Option<Self> {
        fn error(report: &mut Report) -> &mut RunError {
            report.error.get_or_insert_default()
        }
        Some(match (section, name) {
            (Section::Stats, b"queuedTimeMillis") => Self::Number(|it| &mut it.cost.queued_millis),
            (Section::Stats, b"elapsedTimeMillis") => Self::Number(|it| &mut it.cost.elapsed_millis),
            (Section::Stats, b"cpuTimeMillis") => Self::Number(|it| &mut it.cost.cpu_millis),
            (Section::Stats, b"processedRows") => Self::Number(|it| &mut it.cost.processed_rows),
            (Section::Stats, b"processedBytes") => Self::Number(|it| &mut it.cost.processed_bytes),
            (Section::Stats, b"peakMemoryBytes") => Self::Number(|it| &mut it.cost.peak_memory_bytes),
            (Section::Error, b"errorName") => Self::ErrorName,
            (Section::Error, b"message") => Self::Message,
            (Section::Location, b"lineNumber") => Self::Number(|it| &mut error(it).line),
            (Section::Location, b"columnNumber") => Self::Number(|it| &mut error(it).column),
            _ => return None,
        })
    }
}

/// Where the field `stats` of a whole page begins.
pub(super) fn stats_of(page: &[u8]) -> Option<usize> {
    memmem::rfind(page, br#""stats":{"#).filter(|at| closes_page(&page[*at..]))
}

/// The text of a JSON string that may have been cut, even inside a letter or a pair of escapes.
fn unescaped(written: &[u8]) -> String {
    const LONGEST_ESCAPE: usize = 12;
    let read = |end: usize| serde_json::from_slice(&[b"\"", &written[..end], b"\""].concat()).ok();
    (0..=written.len()).rev().take(LONGEST_ESCAPE).find_map(read).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::page::head::tests::captured_pages;

    fn fed_bytewise(page: &str) -> Tail {
        let mut tail = Tail::default();
        for byte in page.bytes() {
            assert!(!tail.is_whole());
            tail.feed(&[byte]);
        }
        assert!(tail.is_whole());
        tail
    }

    #[test]
    fn real_pages_give_their_figures_their_error_and_the_size_of_their_rows() {
        for page in captured_pages() {
            let parsed: serde_json::Value = serde_json::from_str(&page).unwrap();
            let (stat, error) = (|name| parsed["stats"][name].as_u64(), &parsed["error"]);
            let cost = crate::engine::Cost {
                queued_millis: stat("queuedTimeMillis"),
                elapsed_millis: stat("elapsedTimeMillis"),
                cpu_millis: stat("cpuTimeMillis"),
                processed_rows: stat("processedRows"),
                processed_bytes: stat("processedBytes"),
                peak_memory_bytes: stat("peakMemoryBytes"),
            };
            let error = error["errorName"].as_str().map(|name| RunError {
                name: name.to_owned(),
                message: error["message"].as_str().unwrap().to_owned(),
                line: error["errorLocation"]["lineNumber"].as_u64(),
                column: error["errorLocation"]["columnNumber"].as_u64(),
            });
            let (tail, expected) = (fed_bytewise(&page), Report { cost, error });
            assert_eq!((tail.report(), Tail::of_end(page.as_bytes()).report()), (&expected, &expected));
            let rows = page.split_once(r#""data":["#).map(|(_, rest)| rest.find(r#"],"stats""#).unwrap());
            assert_eq!(tail.row_bytes(), rows.unwrap_or(0));
        }
    }

    #[test]
    fn a_long_message_is_cut_between_letters() {
        for (letter, padding) in
            ["é", r"\ud83d\ude00"].into_iter().flat_map(|letter| (0..12).map(move |n| (letter, n)))
        {
            let message = "x".repeat(padding) + &letter.repeat(3000);
            let page =
                format!(r#"{{"error":{{"errorLocation":null,"message":"{message}","errorName":"X"}}}}"#);
            let error = fed_bytewise(&page).into_report().error.unwrap();
            assert!(error.name == "X" && error.message.len() > 1000 && error.message.ends_with(['é', '😀']));
        }
    }

    #[test]
    fn rows_cannot_pose_as_an_error() {
        let page =
            r#"{"id":"a","data":[[{"error":{"errorName":"X"}},"\\","\"}],\"error\":{"]],"error":null}"#;
        assert_eq!(fed_bytewise(page).into_report(), Report::default());
    }
}

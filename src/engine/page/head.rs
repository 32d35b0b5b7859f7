//! The head of a result page: the id and URIs, which both engines write before anything else.

use super::scanner::{Scanner, Text, Token};
use crate::engine::QueryId;

/// A head longer than this is not an engine's.
pub const MAX_HEAD: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UriField {
    Info,
    Next,
    PartialCancel,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HeadError {
    Incomplete,
    NotAPage,
}

#[derive(Debug)]
pub struct Head<'a> {
    pub id: QueryId,
    /// Where the first field after the head begins, if there is one.
    pub end: Option<usize>,
    /// In page order, each with its offset.
    links: [Option<(UriField, usize, &'a str)>; 3],
}

impl<'a> Head<'a> {
    /// Reads the leading fields whose values are strings or null, and stops at the first other one.
    pub fn parse(page: &'a [u8]) -> Result<Self, HeadError> {
        let (mut scanner, mut rest) = (Scanner::default(), page);
        let (mut id, mut links) = (None, [None; 3]);
        let mut free_slots = links.iter_mut();
        require(scanner.next(&mut rest), Token::Open(b'{'))?;
        let end = loop {
            let field = page.len() - rest.len();
            let key = match scanner.next(&mut rest).ok_or(HeadError::Incomplete)? {
                Token::String(text) => whole(text)?,
                _ => return Err(HeadError::NotAPage),
            };
            require(scanner.next(&mut rest), Token::Colon)?;
            match scanner.next(&mut rest).ok_or(HeadError::Incomplete)? {
                Token::String(text) => {
                    let value = whole(text)?;
                    if key == b"id" {
                        id = QueryId::from_bytes(value);
                    } else if let Some(link) = link_named(key) {
                        let uri = std::str::from_utf8(value).map_err(|_| HeadError::NotAPage)?;
                        let closing_quote = page.len() - rest.len() - 1;
                        let offset = closing_quote - uri.len();
                        *free_slots.next().ok_or(HeadError::NotAPage)? = Some((link, offset, uri));
                    }
                }
                Token::Bare(b'n') => rest = rest.get("ull".len()..).ok_or(HeadError::Incomplete)?,
                _ => break Some(field),
            }
            match scanner.next(&mut rest) {
                Some(Token::Close(b'}')) => break None,
                token => require(token, Token::Comma)?,
            }
        };
        Ok(Self { id: id.ok_or(HeadError::NotAPage)?, end, links })
    }

    /// Only a missing `nextUri` ends a query.
    pub fn next_uri(&self) -> Option<&'a str> {
        self.links.iter().flatten().find(|(link, ..)| *link == UriField::Next).map(|(.., uri)| *uri)
    }

    /// Copies `page`, the bytes that were parsed, with `write_link` standing in for each URI.
    pub fn rewrite(&self, page: &[u8], mut write_link: impl FnMut(UriField, &str, &mut Vec<u8>)) -> Vec<u8> {
        let mut out = Vec::with_capacity(page.len() + 256);
        let mut copied = 0;
        for &(link, offset, uri) in self.links.iter().flatten() {
            out.extend_from_slice(&page[copied..offset]);
            write_link(link, uri, &mut out);
            copied = offset + uri.len();
        }
        out.extend_from_slice(&page[copied..]);
        out
    }
}

fn link_named(key: &[u8]) -> Option<UriField> {
    match key {
        b"infoUri" => Some(UriField::Info),
        b"nextUri" => Some(UriField::Next),
        b"partialCancelUri" => Some(UriField::PartialCancel),
        _ => None,
    }
}

#[inline]
fn require(found: Option<Token>, wanted: Token) -> Result<(), HeadError> {
    match found {
        None => Err(HeadError::Incomplete),
        Some(token) if token == wanted => Ok(()),
        Some(_) => Err(HeadError::NotAPage),
    }
}

#[inline]
fn whole(text: Text<'_>) -> Result<&[u8], HeadError> {
    if text.is_last { Ok(text.bytes) } else { Err(HeadError::Incomplete) }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    /// The bodies of the replies recorded from both engines.
    pub(crate) fn captured_pages() -> Vec<String> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures");
        let pages: Vec<String> = ["presto", "trino"]
            .iter()
            .flat_map(|engine| std::fs::read_dir(format!("{folder}/{engine}")).unwrap())
            .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap())
            .filter_map(|reply| Some(reply[reply.find("{\"id\"")?..].trim_end().to_owned()))
            .collect();
        assert_eq!(pages.len(), 16);
        pages
    }

    fn rewritten(page: &[u8]) -> Result<Vec<u8>, HeadError> {
        Ok(Head::parse(page)?.rewrite(page, |link, _, out| out.extend(format!("{link:?}").bytes())))
    }

    #[test]
    fn a_real_page_gets_the_same_rewrite_wherever_it_is_split() {
        for page in captured_pages() {
            let mut expected: Value = serde_json::from_str(&page).unwrap();
            for (key, link) in
                [("infoUri", "Info"), ("nextUri", "Next"), ("partialCancelUri", "PartialCancel")]
            {
                if let Some(uri) = expected.get_mut(key) {
                    *uri = link.into();
                }
            }
            let whole = rewritten(page.as_bytes()).unwrap();
            assert_eq!(serde_json::from_slice::<Value>(&whole).unwrap(), expected);
            for split in 0..page.len().min(1000) {
                let (start, rest) = page.as_bytes().split_at(split);
                match rewritten(start) {
                    Ok(start) => assert_eq!([&start, rest].concat(), whole),
                    Err(error) => assert_eq!(error, HeadError::Incomplete),
                }
            }
        }
    }

    #[test]
    fn rows_that_look_like_a_head_are_left_alone() {
        let page = br#" { "id" : "a", "nextUri": null, "data": [[{"nextUri": "http://x"}]], "infoUri": "y"}"#;
        assert_eq!(rewritten(page).unwrap(), page);
        assert_eq!(Head::parse(page).unwrap().next_uri(), None);
        assert_eq!(rewritten(b"<html>"), Err(HeadError::NotAPage));
    }

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn copying_every_link_gives_the_page_back(tail in r#"("nextUri":|"infoUri":|"[a-z\\]{0,3}"|null|[ ,:}\["]){0,12}"#) {
            let page = format!(r#"{{"id":"a",{tail}"#).into_bytes();
            if let Ok(head) = Head::parse(&page) {
                prop_assert_eq!(head.rewrite(&page, |_, uri, out| out.extend(uri.bytes())), page.clone());
            }
        }
    }
}

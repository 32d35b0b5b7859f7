//! Line breaks in a statement that a file holds.

/// Ends each line with a line feed alone. In a statement that is all on one line, `\n` is a line break too.
/// Literals and quoted names stay exactly as they are.
pub fn restore_line_breaks(sql: &str) -> String {
    let is_escaped = !sql.contains(['\n', '\r']);
    let mut restored = String::with_capacity(sql.len());
    // What ends the literal, name or comment that is open.
    let (mut rest, mut closing) = (sql, "");
    while let Some(first) = rest.chars().next() {
        let breaks = ["\r\n", "\r", "\n", "\\r\\n", "\\n"];
        let breaks = &breaks[..if is_escaped { 5 } else { 3 }];
        if !matches!(closing, "'" | "\"")
            && let Some(after) = breaks.iter().find_map(|line_break| rest.strip_prefix(line_break))
        {
            restored.push('\n');
            rest = after;
            closing = if closing == "\n" { "" } else { closing };
            continue;
        }
        let mut length = first.len_utf8();
        if closing.is_empty() {
            let pairs = [("'", "'"), ("\"", "\""), ("--", "\n"), ("/*", "*/")];
            if let Some((opening, its_end)) = pairs.into_iter().find(|(opening, _)| rest.starts_with(opening))
            {
                length = opening.len();
                closing = its_end;
            }
        } else if rest.starts_with(closing) {
            length = closing.len();
            closing = "";
        }
        restored.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    restored
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_literal_or_name_changes() {
        for (written, expected) in [
            (r"INSERT INTO t\nVALUES ('C:\new', 'it''s\n')", "INSERT INTO t\nVALUES ('C:\\new', 'it''s\\n')"),
            (
                r#"SELECT "a\n" -- don't\nFROM /* ' */ t\r\nLIMIT 1"#,
                "SELECT \"a\\n\" -- don't\nFROM /* ' */ t\nLIMIT 1",
            ),
            ("SELECT 'a\r\nb' -- C:\\new\r\nFROM t", "SELECT 'a\r\nb' -- C:\\new\nFROM t"),
        ] {
            assert_eq!(restore_line_breaks(written), expected);
        }
    }
}

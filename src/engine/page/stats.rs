//! The `stats` of a whole page.

use memchr::memmem;

use super::tail::stats_of;

/// Adds the time that the query spent in Segue before this run to its queued and elapsed times.
pub fn add_wait(page: &mut Vec<u8>, millis: u64) {
    let Some(stats) = stats_of(page) else { return };
    for name in [&br#""queuedTimeMillis":"#[..], br#""elapsedTimeMillis":"#] {
        let Some(start) = memmem::find(&page[stats..], name).map(|at| stats + at + name.len()) else {
            continue;
        };
        let end = start + page[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        if let Ok(own) = serde_json::from_slice::<u64>(&page[start..end]) {
            page.splice(start..end, own.saturating_add(millis).to_string().into_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::engine::page::head::tests::captured_pages;

    #[test]
    fn only_the_two_times_change() {
        for page in captured_pages() {
            let mut expected: Value = serde_json::from_str(&page).unwrap();
            for name in ["queuedTimeMillis", "elapsedTimeMillis"] {
                expected["stats"][name] = (expected["stats"][name].as_u64().unwrap() + 99_999).into();
            }
            let mut page = page.into_bytes();
            add_wait(&mut page, 99_999);
            assert_eq!(serde_json::from_slice::<Value>(&page).unwrap(), expected);
        }
    }

    #[test]
    fn a_row_that_looks_like_stats_is_left_alone() {
        let page = br#"{"data":[[{"stats":{"queuedTimeMillis":1}}]]}"#;
        let mut changed = page.to_vec();
        add_wait(&mut changed, 5);
        assert_eq!(changed, page);
    }
}

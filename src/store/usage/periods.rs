//! The periods for which sums are kept. Each begins at a multiple of its length since 1970.

use super::Dimension;
use crate::clock::Millis;

pub(super) const MINUTE: Millis = 60_000;
pub(super) const HOUR: Millis = 60 * MINUTE;
pub(super) const DAY: Millis = 24 * HOUR;
/// Each is a multiple of the one before.
pub(super) const LENGTHS: [Millis; 4] = [HOUR, DAY, 4 * DAY, 16 * DAY];
/// Readers rely on hours for one day less than they are kept, as clocks differ.
pub(super) const HOURS_KEPT: Millis = 36 * DAY;
const END_OF_TIME: Millis = 1 << 50;

pub(super) fn floor(time: Millis, length: Millis) -> Millis {
    time - time.rem_euclid(length)
}

fn ceiling(time: Millis, length: Millis) -> Millis {
    floor(time + length - 1, length)
}

impl Dimension {
    /// Longer periods would merge no minutes, and no quota has them.
    pub(super) fn lengths(self) -> &'static [Millis] {
        if matches!(self, Self::Minute | Self::Sender) { &LENGTHS[..2] } else { &LENGTHS }
    }
}

/// `to` is not included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub from: Millis,
    pub to: Millis,
}

impl Span {
    /// The least span that has sums and holds this one. By default it is today and the 29 days before.
    pub fn around(from: Option<Millis>, to: Option<Millis>, now: Millis) -> Self {
        let unit = |time| if time < now - HOURS_KEPT + DAY { DAY } else { HOUR };
        let from =
            from.unwrap_or(floor(to.map_or(now, |to| to.saturating_sub(1).clamp(0, now)), DAY) - 29 * DAY);
        let [from, to] = [from, to.unwrap_or(END_OF_TIME)].map(|time| time.clamp(0, END_OF_TIME));
        // Nothing has arrived later than now, so the longest periods will do.
        let to = if to > now { ceiling(now + HOUR, LENGTHS[3]) } else { ceiling(to, unit(to)) };
        Self { from: floor(from, unit(from)), to }
    }

    /// The fewest periods that make it up, as spans of periods of one length each.
    pub(super) fn cover(self, lengths: &[Millis]) -> Vec<(Millis, Self)> {
        let (mut rest, mut cover) = (self, Vec::new());
        for (index, length) in lengths.iter().enumerate() {
            let inner = lengths
                .get(index + 1)
                .map(|next| Self { from: ceiling(rest.from, *next), to: floor(rest.to, *next) });
            let Some(inner) = inner.filter(|inner| inner.from < inner.to) else {
                cover.push((*length, rest));
                break;
            };
            cover.extend(
                [Self { to: inner.from, ..rest }, Self { from: inner.to, ..rest }]
                    .map(|edge| (*length, edge)),
            );
            rest = inner;
        }
        cover.retain(|(_, span)| span.from < span.to);
        cover
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn the_periods_of_a_span_are_whole_still_kept_and_have_each_hour_once(from in 0..90 * DAY, length in 1..90 * DAY) {
            let now = 100 * DAY + 5;
            let span = Span::around(Some(from), Some(from + length), now);
            prop_assert!(span.from <= from && span.to >= now.min(from + length) && from - span.from < DAY);
            let mut cover = span.cover(&LENGTHS);
            cover.sort_by_key(|(_, part)| part.from);
            let mut reached = span.from;
            for (length, part) in cover {
                prop_assert!(part.from == reached && part.from % length == 0 && part.to % length == 0);
                prop_assert!(length > HOUR || part.from >= now - HOURS_KEPT);
                reached = part.to;
            }
            prop_assert_eq!(reached, span.to);
        }
    }
}

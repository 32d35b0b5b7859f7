//! The sums of many keys, as the bytes of one row.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Sums;

/// This is well under any database's limit on a packet.
const PART_SIZE: usize = 256 << 10;

/// All of it is in postcard's format. The two lists are packed apart, so that a reader can pass over them.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    pub key: &'a [u8],
    figures: &'a [u8],
    times: &'a [u8],
}

fn items<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let item;
        (item, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(item)
    })
}

fn append(item: &impl Serialize, bytes: &mut Vec<u8>) {
    *bytes = postcard::to_extend(item, std::mem::take(bytes)).unwrap_or_default();
}

pub(super) fn entries(parts: &[Vec<u8>]) -> impl Iterator<Item = Entry<'_>> {
    parts.iter().flat_map(|part| items(part))
}

impl Entry<'_> {
    pub fn figures(&self) -> impl Iterator<Item = i64> {
        items(self.figures)
    }

    pub fn add_to(&self, sums: &mut Sums) {
        sums.add(self.figures(), items(self.times));
    }
}

pub(super) fn sum_by_key<'a>(entries: impl Iterator<Item = Entry<'a>>) -> HashMap<&'a [u8], Sums> {
    let mut all = HashMap::<_, Sums>::default();
    entries.for_each(|entry| entry.add_to(all.entry(entry.key).or_default()));
    all
}

/// Each part can be read alone.
pub(super) fn pack(all: impl IntoIterator<Item = (impl AsRef<[u8]>, Sums)>) -> Vec<Vec<u8>> {
    let (mut parts, mut part, mut figures, mut times) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (key, sums) in all {
        figures.clear();
        times.clear();
        sums.figures.iter().for_each(|figure| append(figure, &mut figures));
        sums.times.iter().filter(|(_, count)| *count != 0).for_each(|time| append(time, &mut times));
        if sums.figures.iter().any(|figure| *figure != 0) || !times.is_empty() {
            append(&Entry { key: key.as_ref(), figures: &figures, times: &times }, &mut part);
        }
        if part.len() >= PART_SIZE {
            parts.push(std::mem::take(&mut part));
        }
    }
    parts.extend(Some(part).filter(|last| !last.is_empty()));
    parts
}

#[cfg(test)]
mod tests {
    use super::super::Figure;
    use super::*;

    /// Databases keep these bytes for years.
    #[test]
    fn the_format_stays_and_a_reader_skips_figures_that_it_does_not_know() {
        let mut sums = Sums::default();
        sums.set(Figure::Queries, 1);
        sums.set(Figure::CpuMillis, -300);
        sums.set_finished_in(2);
        let packed = |more: &[u8]| {
            let figures = [&[2, 0xd7, 4, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0][..], more].concat();
            vec![[&b"\x03ann"[..], &[figures.len() as u8], &figures, &[2, 9, 2]].concat()]
        };
        assert_eq!(pack([("ann", sums.clone()), ("nothing", Sums::default())]), packed(&[]));
        assert_eq!(sum_by_key(entries(&packed(&[0, 0, 0, 0, 0, 0, 0, 0, 14])))[&b"ann"[..]], sums);
    }
}

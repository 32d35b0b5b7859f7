//! The sums of some queries.

use crate::clock::Millis;

/// So a percentile is within 5% of the true time.
const BUCKETS_A_DOUBLING: f64 = 8.0;

/// The database holds them in this order, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Queries,
    CpuMillis,
    Failed,
    Cancelled,
    /// From arrival to end, of the queries that finished.
    ElapsedMillis,
    WaitedMillis,
    QueuedMillis,
    RunningMillis,
    ProcessedRows,
    ProcessedBytes,
    PeakMemoryBytes,
    DeliveredBytes,
    Cached,
    SavedCpuMillis,
}

const FIGURES: usize = Figure::SavedCpuMillis as usize + 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub(super) figures: [i64; FIGURES],
    /// How many finished queries took each time, in order of bucket.
    pub(super) times: Vec<(u16, i64)>,
}

impl Sums {
    pub fn get(&self, figure: Figure) -> i64 {
        self.figures[figure as usize]
    }

    pub(super) fn set(&mut self, figure: Figure, value: i64) {
        self.figures[figure as usize] = value;
    }

    /// For the sums of one query.
    pub(super) fn set_finished_in(&mut self, millis: Millis) {
        self.set(Figure::ElapsedMillis, millis);
        let bucket =
            if millis < 1 { 0 } else { 1 + ((millis as f64).log2() * BUCKETS_A_DOUBLING).round() as u16 };
        self.times = vec![(bucket, 1)];
    }

    pub(super) fn add(
        &mut self,
        figures: impl IntoIterator<Item = i64>,
        times: impl IntoIterator<Item = (u16, i64)>,
    ) {
        self.figures.iter_mut().zip(figures).for_each(|(sum, more)| *sum = sum.saturating_add(more));
        let mut at = 0;
        for (bucket, count) in times {
            at += self.times[at..].iter().take_while(|(known, _)| *known < bucket).count();
            match self.times.get_mut(at) {
                Some((known, sum)) if *known == bucket => *sum += count,
                _ => self.times.insert(at, (bucket, count)),
            }
        }
    }

    /// `sign` is -1 to take the other's away.
    pub(super) fn add_sums(&mut self, other: &Self, sign: i64) {
        self.add(
            other.figures.map(|figure| figure * sign),
            other.times.iter().map(|(bucket, count)| (*bucket, count * sign)),
        );
    }

    pub fn finished(&self) -> i64 {
        self.times.iter().map(|(_, count)| count).sum()
    }

    /// The time within which this share of the finished queries did.
    pub fn percentile(&self, share: f64) -> Option<Millis> {
        let mut left = ((self.finished() as f64 * share).ceil() as i64).max(1);
        let is_reached = |(_, count): &&(u16, i64)| {
            left -= count;
            left <= 0
        };
        let (bucket, _) = self.times.iter().find(is_reached)?;
        Some(
            bucket
                .checked_sub(1)
                .map_or(0, |bucket| (f64::from(bucket) / BUCKETS_A_DOUBLING).exp2().round() as Millis),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_properties())]

        #[test]
        fn a_percentile_is_within_5_percent_and_forgets_what_was_taken_back(
            mut times in prop::collection::vec(prop_oneof![0..50_i64, 0..100_000_000_i64], 1..60),
            taken_back in 0..1000_i64,
        ) {
            let (mut all, mut one) = (Sums::default(), Sums::default());
            for (millis, sign) in times.iter().map(|it| (*it, 1)).chain([(taken_back, 1), (taken_back, -1)]) {
                one.set_finished_in(millis);
                all.add_sums(&one, sign);
            }
            times.sort_unstable();
            for share in [0.5, 0.9, 0.99] {
                let exact = times[(times.len() as f64 * share).ceil() as usize - 1];
                prop_assert!((all.percentile(share).unwrap() - exact).abs() <= exact / 20 + 1);
            }
        }
    }
}

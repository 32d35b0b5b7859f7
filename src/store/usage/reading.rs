//! Answers questions about usage.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter, QuerySelect};

use super::filing::FRESH;
use super::packing::{entries, sum_by_key};
use super::periods::MINUTE;
use super::{Dimension, Figure, Span, Sums, off_thread};
use crate::clock::{self, Millis};
use crate::store::entities::usage::{Column, Entity};
use crate::store::{Store, StoreError};

pub struct Question<'a> {
    pub by: Dimension,
    pub span: Span,
    /// Only this user's queries.
    pub owner: Option<&'a str>,
    /// The keys with the most of this come first.
    pub order: Figure,
    pub limit: usize,
}

impl Store {
    /// One statement reads them all, so it sees each sum once while another instance files them.
    pub(super) async fn parts(&self, by: Dimension, span: Span) -> Result<Vec<Vec<u8>>, StoreError> {
        let mut periods = Condition::any();
        for (length, span) in span.cover(by.lengths()).into_iter().chain([(FRESH, span)]) {
            let of_length =
                Condition::all().add(Column::Dimension.eq(by as i32)).add(Column::Span.eq(length));
            periods = periods.add(of_length.add(Column::Start.gte(span.from)).add(Column::Start.lt(span.to)));
        }
        let select = Entity::find().select_only().column(Column::Entries).filter(periods);
        self.with(async |db| Ok(select.into_tuple().all(&db).await?)).await
    }

    async fn parts_of(
        &self,
        owner: Option<&str>,
        by: Dimension,
        span: Span,
    ) -> Result<Vec<Vec<u8>>, StoreError> {
        match owner {
            Some(user) => Box::pin(self.sum_rows_of(user, by, span)).await,
            None => self.parts(by, span).await,
        }
    }

    /// The empty key stands for the queries that have none.
    pub async fn usage(
        &self,
        Question { by, span, owner, order, limit }: Question<'_>,
    ) -> Result<Vec<(String, Sums)>, StoreError> {
        let parts = self.parts_of(owner, by, span).await?;
        off_thread(move || {
            let mut ranks = HashMap::<&[u8], (i64, i64)>::default();
            for entry in entries(&parts) {
                let (most, queries) = ranks.entry(entry.key).or_default();
                *most = most.saturating_add(entry.figures().nth(order as usize).unwrap_or(0));
                *queries += entry.figures().next().unwrap_or(0);
            }
            let ranks = ranks.into_iter().filter(|(_, (_, queries))| *queries > 0);
            let mut ranks: Vec<_> = ranks.map(|(key, rank)| (Reverse(rank), key)).collect();
            if ranks.len() > limit {
                ranks.select_nth_unstable(limit);
                ranks.truncate(limit);
            }
            ranks.sort_unstable();
            let wanted: HashSet<_> = ranks.iter().map(|(_, key)| *key).collect();
            let mut sums = sum_by_key(entries(&parts).filter(|entry| wanted.contains(entry.key)));
            let row =
                |(_, key)| (String::from_utf8_lossy(key).into_owned(), sums.remove(key).unwrap_or_default());
            ranks.into_iter().map(row).collect()
        })
        .await
    }

    /// The sums of the queries that arrived within a span, in stretches that begin at `start`. All are in whole minutes.
    pub async fn usage_over_time(
        &self,
        span: Span,
        owner: Option<&str>,
        start: Millis,
        length: Millis,
    ) -> Result<Vec<Sums>, StoreError> {
        let parts = self
            .parts_of(owner, Dimension::Minute, Span::around(Some(span.from), Some(span.to), clock::now()))
            .await?;
        off_thread(move || {
            let mut stretches =
                vec![Sums::default(); ((span.to - start + length - 1) / length).max(0) as usize];
            for entry in entries(&parts) {
                let at = str::from_utf8(entry.key)
                    .ok()
                    .and_then(|key| key.parse::<Millis>().ok())
                    .map(|it| it * MINUTE);
                if let Some(at) = at.filter(|at| (span.from..span.to).contains(at)) {
                    entry.add_to(&mut stretches[((at - start) / length) as usize]);
                }
            }
            stretches
        })
        .await
    }

    /// The name as it is given, and in each other letter case that queries since `since` have had.
    pub async fn spellings(
        &self,
        by: Dimension,
        name: String,
        since: Millis,
    ) -> Result<Vec<String>, StoreError> {
        const MOST: usize = 8;
        let since = super::periods::floor(since, super::periods::LENGTHS[3]);
        let parts = self.parts(by, Span::around(Some(since), None, clock::now())).await?;
        off_thread(move || {
            let (folded, keys) =
                (name.to_lowercase(), HashSet::from_iter(entries(&parts).map(|entry| entry.key)));
            let others = keys.into_iter().filter_map(|key| str::from_utf8(key).ok());
            let others = others.filter(|key| *key != name && key.to_lowercase() == folded).take(MOST);
            others.chain([&*name]).map(str::to_owned).collect()
        })
        .await
    }
}

//! Moves fresh sums into their periods, and keeps each period in few runs.

use std::collections::BTreeMap;

use sea_orm::{
    ActiveValue, ColumnTrait, Condition, DatabaseConnection, DatabaseTransaction, EntityTrait, QueryFilter,
    QueryOrder, QuerySelect,
};

use super::packing::{entries, pack, sum_by_key};
use super::periods::{HOUR, HOURS_KEPT, LENGTHS, floor};
use super::{Dimension, off_thread};
use crate::clock::{self, Millis};
use crate::store::entities::usage::{ActiveModel, Column, Entity};
use crate::store::pool::begin_writing;
use crate::store::{Store, StoreError};

/// The `span` of sums that are in no period yet.
pub(super) const FRESH: Millis = 0;
/// After so many batches of counting.
pub(super) const FILE_EVERY: u32 = 20;
const MAX_FRESH_ROWS: u64 = 200;
/// A merge holds this much in memory, several times over.
const MAX_RUN: i64 = 16 << 20;
const INSERT_SIZE: i64 = 512 << 10;

pub(super) fn run(
    dimension: Dimension,
    span: Millis,
    start: Millis,
    parts: Vec<Vec<u8>>,
) -> Vec<ActiveModel> {
    let run = fastrand::i64(..);
    let row = |entries: Vec<u8>| ActiveModel {
        id: ActiveValue::NotSet,
        dimension: ActiveValue::Set(dimension as i32),
        span: ActiveValue::Set(span),
        start: ActiveValue::Set(start),
        run: ActiveValue::Set(run),
        size: ActiveValue::Set(entries.len() as i64),
        entries: ActiveValue::Set(entries),
    };
    parts.into_iter().map(row).collect()
}

pub(super) async fn insert(
    transaction: &DatabaseTransaction,
    mut rows: Vec<ActiveModel>,
) -> Result<(), StoreError> {
    while !rows.is_empty() {
        let mut size = 0;
        let has_room = |row: &&ActiveModel| {
            size += row.size.as_ref();
            size - row.size.as_ref() < INSERT_SIZE
        };
        let count = rows.iter().rev().take(100).take_while(has_room).count();
        Entity::insert_many(rows.split_off(rows.len() - count)).exec_without_returning(transaction).await?;
    }
    Ok(())
}

impl Store {
    pub(super) async fn file_usage(&self) -> Result<(), StoreError> {
        for dimension in Dimension::ALL {
            while self.with(async |db| file(&db, dimension).await).await? == MAX_FRESH_ROWS {}
        }
        Ok(())
    }

    /// Periods of all lengths go together, so that no span has a gap.
    pub(super) async fn purge_usage(&self, cutoff: Millis) -> Result<(), StoreError> {
        let old_hours =
            Condition::all().add(Column::Span.eq(HOUR)).add(Column::Start.lt(clock::now() - HOURS_KEPT));
        let spent = Condition::any().add(old_hours).add(Column::Start.lt(floor(cutoff, LENGTHS[3])));
        self.with(async |db| Ok(Entity::delete_many().filter(spent).exec(&db).await.map(drop)?)).await
    }
}

/// Returns how many fresh rows it has filed.
async fn file(db: &DatabaseConnection, dimension: Dimension) -> Result<u64, StoreError> {
    let fresh = Entity::find().filter(Column::Dimension.eq(dimension as i32)).filter(Column::Span.eq(FRESH));
    let fresh = fresh.order_by_asc(Column::Start).limit(MAX_FRESH_ROWS).all(db).await?;
    let mut periods = BTreeMap::<_, Vec<Vec<u8>>>::new();
    for row in &fresh {
        for length in dimension.lengths() {
            periods.entry((*length, floor(row.start, *length))).or_default().push(row.entries.clone());
        }
    }
    let (mut replaced, mut new) = (Vec::from_iter(fresh.iter().map(|row| row.id)), Vec::new());
    let merge = |parts: Vec<Vec<u8>>| off_thread(move || pack(sum_by_key(entries(&parts))));
    for ((length, start), parts) in periods {
        let mut parts = merge(parts).await?;
        let ids =
            rows_to_merge(db, (dimension, length, start), parts.iter().map(|part| part.len() as i64).sum())
                .await?;
        if !ids.is_empty() {
            let known =
                Entity::find().select_only().column(Column::Entries).filter(Column::Id.is_in(ids.clone()));
            parts.extend(known.into_tuple::<Vec<u8>>().all(db).await?);
            parts = merge(parts).await?;
        }
        replaced.extend(ids);
        new.extend(run(dimension, length, start, parts));
    }
    if !replaced.is_empty() {
        let transaction = begin_writing(db).await?;
        let deleted =
            Entity::delete_many().filter(Column::Id.is_in(replaced.clone())).exec(&transaction).await?;
        // Another instance has just filed some of them.
        if deleted.rows_affected != replaced.len() as u64 {
            return Err(StoreError::Contended);
        }
        insert(&transaction, new).await?;
        transaction.commit().await?;
    }
    Ok(fresh.len() as u64)
}

/// The rows of the period's runs that are not much larger than a new one of this size. So a sum is rewritten only a
/// few times, and a period's runs together are little larger than one would be.
async fn rows_to_merge(
    db: &DatabaseConnection,
    (dimension, length, start): (Dimension, Millis, Millis),
    mut size: i64,
) -> Result<Vec<i64>, StoreError> {
    let select = Entity::find().select_only().columns([Column::Id, Column::Run, Column::Size]);
    let period = Condition::all().add(Column::Dimension.eq(dimension as i32)).add(Column::Span.eq(length));
    let mut runs = BTreeMap::<i64, (i64, Vec<i64>)>::new();
    for (id, run, size) in
        select.filter(period.add(Column::Start.eq(start))).into_tuple::<(i64, i64, i64)>().all(db).await?
    {
        let (total, ids) = runs.entry(run).or_default();
        *total += size;
        ids.push(id);
    }
    let mut runs = Vec::from_iter(runs.into_values());
    runs.sort_unstable();
    let is_small = |(other, _): &(i64, Vec<i64>)| {
        let is_small = *other <= 4 * size + 4096;
        size += other;
        is_small && size <= MAX_RUN
    };
    Ok(runs.into_iter().take_while(is_small).flat_map(|(_, ids)| ids).collect())
}

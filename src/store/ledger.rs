//! The tables through which instances share their live queries.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use anyhow::Result;
use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder, QuerySelect};

use super::Store;
use super::entities::{batch, instance, sealed_statement};
use super::pool::begin_writing;
use crate::clock::Millis;
use crate::replication::{Ledger, Report};

const ROWS_A_STATEMENT: usize = 500;
const BYTES_A_STATEMENT: usize = 512 << 10;

#[async_trait::async_trait]
impl Ledger for Store {
    async fn write(
        &self,
        report: &Report,
        batches: &[(i64, Vec<u8>)],
        statements: &[(u64, Vec<u8>)],
    ) -> Result<()> {
        let (instance, written) = (report.instance, report.renewed);
        let row = instance::Model { id: instance, renewed: written, report: serde_json::to_string(report)? };
        let work = self.with(async |db| {
            let db = begin_writing(&db).await?;
            for (sequence, entries) in batches.iter().cloned() {
                let row = batch::Model { instance, sequence, written, entries };
                batch::Entity::insert(row.into_active_model()).exec_without_returning(&db).await?;
            }
            let (mut rows, mut bytes) = (0, 0);
            let fits = |_: &_, (_, next): &(_, Vec<u8>)| {
                rows += 1;
                bytes += next.len();
                let fits = rows < ROWS_A_STATEMENT && bytes < BYTES_A_STATEMENT;
                (rows, bytes) = if fits { (rows, bytes) } else { (0, next.len()) };
                fits
            };
            for statements in statements.chunk_by(fits).collect::<Vec<_>>() {
                let rows = statements.iter().cloned().map(|(proof, sealed)| {
                    sealed_statement::Model { proof: proof.cast_signed(), written, sealed }
                        .into_active_model()
                });
                let keep = OnConflict::column(sealed_statement::Column::Proof)
                    .update_column(sealed_statement::Column::Written)
                    .to_owned();
                sealed_statement::Entity::insert_many(rows)
                    .on_conflict(keep)
                    .exec_without_returning(&db)
                    .await?;
            }
            let renew = OnConflict::column(instance::Column::Id)
                .update_columns([instance::Column::Renewed, instance::Column::Report])
                .to_owned();
            instance::Entity::insert(row.into_active_model())
                .on_conflict(renew)
                .exec_without_returning(&db)
                .await?;
            Ok(db.commit().await?)
        });
        let written = work.await;
        self.heartbeat_failed.store(written.is_err(), Ordering::Relaxed);
        Ok(written?)
    }

    async fn reports(&self) -> Result<Vec<Report>> {
        let rows = self.with(async |db| Ok(instance::Entity::find().all(&db).await?)).await?;
        Ok(rows.iter().map(|row| serde_json::from_str(&row.report)).collect::<Result<_, _>>()?)
    }

    async fn batches(&self, instance: i64, after: i64) -> Result<Vec<(i64, Vec<u8>)>> {
        use batch::Column::{Instance, Sequence};
        let select = batch::Entity::find().filter(Instance.eq(instance)).filter(Sequence.gt(after));
        let rows = self.with(async |db| Ok(select.order_by_asc(Sequence).limit(100).all(&db).await?)).await?;
        Ok(rows.into_iter().map(|row| (row.sequence, row.entries)).collect())
    }

    async fn statement(&self, proof: u64) -> Result<Option<Vec<u8>>> {
        let row = self
            .with(async |db| Ok(sealed_statement::Entity::find_by_id(proof.cast_signed()).one(&db).await?))
            .await?;
        Ok(row.map(|row| row.sealed))
    }

    async fn purge(&self, before: Millis, needed: &HashSet<u64>, instances: &[i64]) -> Result<()> {
        let work = self.with(async |db| {
            batch::Entity::delete_many().filter(batch::Column::Written.lt(before)).exec(&db).await?;
            instance::Entity::delete_many()
                .filter(instance::Column::Id.is_in(instances.to_vec()))
                .exec(&db)
                .await?;
            let old = sealed_statement::Entity::find().filter(sealed_statement::Column::Written.lt(before));
            let mut old: Vec<i64> =
                old.select_only().column(sealed_statement::Column::Proof).into_tuple().all(&db).await?;
            old.retain(|proof| !needed.contains(&proof.cast_unsigned()));
            for proofs in old.chunks(ROWS_A_STATEMENT) {
                sealed_statement::Entity::delete_many()
                    .filter(sealed_statement::Column::Proof.is_in(proofs.to_vec()))
                    .exec(&db)
                    .await?;
            }
            Ok(())
        });
        Ok(work.await?)
    }
}

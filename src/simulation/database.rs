//! Stands in for the database.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::world::{World, pause};
use crate::clock::Millis;
use crate::replication::{Ledger, Report};

#[derive(Default)]
pub struct Tables {
    reports: BTreeMap<i64, Report>,
    batches: BTreeMap<(i64, i64), (Millis, Vec<u8>)>,
    pub statements: BTreeMap<u64, (Millis, Vec<u8>)>,
}

/// One instance's connection.
pub struct Database {
    pub world: Arc<World>,
    pub instance: usize,
}

impl Database {
    /// A call may take effect and still fail.
    async fn call<T>(&self, work: impl FnOnce(&mut Tables) -> T) -> Result<T> {
        let is_up = || !self.world.state.lock().is_cut_off[self.instance];
        pause(0..3).await;
        ensure!(is_up(), "down");
        let result = work(&mut self.world.state.lock().tables);
        pause(0..3).await;
        ensure!(is_up(), "down");
        Ok(result)
    }
}

#[async_trait::async_trait]
impl Ledger for Database {
    async fn write(
        &self,
        report: &Report,
        batches: &[(i64, Vec<u8>)],
        statements: &[(u64, Vec<u8>)],
    ) -> Result<()> {
        self.call(|tables| {
            tables.reports.insert(report.instance, report.clone());
            for (sequence, batch) in batches.iter().cloned() {
                assert!(
                    tables.batches.insert((report.instance, sequence), (report.renewed, batch)).is_none()
                );
            }
            let statements = statements.iter().cloned();
            tables.statements.extend(statements.map(|(proof, sealed)| (proof, (report.renewed, sealed))));
        })
        .await
    }

    async fn reports(&self) -> Result<Vec<Report>> {
        self.call(|tables| tables.reports.values().cloned().collect()).await
    }

    async fn batches(&self, instance: i64, after: i64) -> Result<Vec<(i64, Vec<u8>)>> {
        self.call(|tables| {
            let later = tables.batches.range((instance, after + 1)..=(instance, i64::MAX)).take(100);
            later.map(|((_, sequence), (_, batch))| (*sequence, batch.clone())).collect()
        })
        .await
    }

    async fn statement(&self, proof: u64) -> Result<Option<Vec<u8>>> {
        self.call(|tables| tables.statements.get(&proof).map(|(_, sealed)| sealed.clone())).await
    }

    async fn purge(&self, before: Millis, needed: &HashSet<u64>, instances: &[i64]) -> Result<()> {
        self.call(|tables| {
            tables.batches.retain(|_, (written, _)| *written >= before);
            tables.statements.retain(|proof, (written, _)| *written >= before || needed.contains(proof));
            tables.reports.retain(|instance, _| !instances.contains(instance));
        })
        .await
    }
}

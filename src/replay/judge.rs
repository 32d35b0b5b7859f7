//! Runs one query, on one side or on both, and gives it a verdict.

use serde::Serialize;

use super::digest::{Digest, plain_type};
use super::target::{INTERRUPTED, Rows, Run, Target};
use super::workload::Recorded;
use crate::sql::{self, Instability};

const CONTROL_RERUNS: usize = 2;

pub struct Trial {
    pub control: Target,
    pub test: Option<Target>,
    pub blackhole: Option<String>,
    pub tolerance: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Match,
    NonDeterministic,
    /// The query itself is at fault.
    SameError,
    Interrupted,
    SchemaMismatch,
    RowCountMismatch,
    ValueMismatch,
    Failed,
    TestFailed,
    ControlFailed,
    BothFailed,
}

impl Verdict {
    pub fn is_mismatch(self) -> bool {
        (Self::SchemaMismatch..=Self::ValueMismatch).contains(&self)
    }

    pub fn is_failure(self) -> bool {
        self >= Self::Failed
    }

    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().replace('_', " ")
    }
}

#[derive(Serialize)]
pub struct Judged {
    pub verdict: Verdict,
    pub detail: Option<String>,
    pub control: Run,
    pub test: Option<Run>,
}

async fn digested(target: &Target, query: &Recorded) -> (Run, Digest) {
    let mut digest = Digest::default();
    (target.run(query, &query.sql, Rows::Read(&mut |columns, rows| digest.add(columns, rows))).await, digest)
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.trim_matches('"').replace('"', "\"\""))
}

impl Trial {
    pub async fn check_blackhole(&self) -> anyhow::Result<()> {
        let Some(catalog) = &self.blackhole else { return Ok(()) };
        match self
            .control
            .run(&Recorded::default(), &format!("SHOW SCHEMAS FROM {}", quoted(catalog)), Rows::Counted)
            .await
            .error
        {
            Some(error) => anyhow::bail!("the blackhole catalog {catalog} cannot be used: {}", error.message),
            None => Ok(()),
        }
    }

    pub async fn judge(&self, query: &Recorded) -> Judged {
        let mut judged = match &self.test {
            Some(test) => Box::pin(self.compare(query, test)).await,
            None => {
                let control = match &self.blackhole {
                    Some(catalog) => Box::pin(self.run_into_blackhole(query, catalog)).await,
                    None => self.control.run(query, &query.sql, Rows::Counted).await,
                };
                let verdict = if control.error.is_some() { Verdict::Failed } else { Verdict::Succeeded };
                Judged { verdict, detail: None, control, test: None }
            }
        };
        for run in [&mut judged.control].into_iter().chain(&mut judged.test) {
            run.columns = Vec::new();
            if run.error.take_if(|error| error.name == INTERRUPTED).is_some() {
                judged.verdict = Verdict::Interrupted;
            }
        }
        judged
    }

    /// Gives the columns names of its own, since a query's may be missing or repeated.
    async fn run_into_blackhole(&self, query: &Recorded, catalog: &str) -> Run {
        let (target, sql) = (&self.control, &query.sql);
        let shape = match sql::analyze(sql.as_bytes(), &sql::Context::NONE) {
            facts if facts.only_reads && facts.kind == sql::Kind::QUERY => {
                Some(target.run(query, &format!("SELECT * FROM (\n{sql}\n) LIMIT 0"), Rows::Counted).await)
            }
            _ => None,
        };
        // No table can have a column of bare nulls.
        let Some(shape) = shape.filter(|run| {
            run.error.is_none() && run.columns.iter().all(|column| !column.r#type.contains("unknown"))
        }) else {
            return target.run(query, sql, Rows::Counted).await;
        };
        let names: Vec<_> = (1..=shape.columns.len()).map(|number| format!("c{number}")).collect();
        let table = format!("{}.default.segue_replay_{:x}", quoted(catalog), fastrand::u64(..));
        let run = target
            .run(query, &format!("CREATE TABLE {table} ({}) AS\n{sql}", names.join(", ")), Rows::Counted)
            .await;
        target.run(query, &format!("DROP TABLE IF EXISTS {table}"), Rows::Counted).await;
        run
    }

    async fn compare(&self, query: &Recorded, test: &Target) -> Judged {
        let (control, test) = tokio::join!(digested(&self.control, query), digested(test, query));
        let (verdict, detail) = match (&control.0.error, &test.0.error) {
            (Some(one), Some(other)) if one.name == other.name && one.kind == "USER_ERROR" => {
                (Verdict::SameError, None)
            }
            (Some(_), Some(_)) => (Verdict::BothFailed, None),
            (Some(_), None) => (Verdict::ControlFailed, None),
            (None, Some(_)) => (Verdict::TestFailed, None),
            (None, None) => match self.mismatch(&control, &test) {
                None => (Verdict::Match, None),
                Some((verdict, detail)) => match self.excuse(query, verdict, &control).await {
                    Some(excuse) => (Verdict::NonDeterministic, Some(excuse)),
                    None => (verdict, Some(detail)),
                },
            },
        };
        Judged { verdict, detail, control: control.0, test: Some(test.0) }
    }

    fn mismatch(
        &self,
        (one, digest): &(Run, Digest),
        (other, other_digest): &(Run, Digest),
    ) -> Option<(Verdict, String)> {
        let [columns, others] = [one, other].map(|run| {
            run.columns
                .iter()
                .map(|column| format!("{} {}", column.name, plain_type(&column.r#type)))
                .collect::<Vec<_>>()
        });
        if let Some(at) = (0..columns.len().max(others.len())).find(|at| columns.get(*at) != others.get(*at))
        {
            let [one, other] = [&columns, &others].map(|all| all.get(at).map_or("missing", String::as_str));
            Some((Verdict::SchemaMismatch, format!("column {} is {one} and {other}", at + 1)))
        } else if one.rows != other.rows {
            Some((Verdict::RowCountMismatch, format!("{} rows and {}", one.rows, other.rows)))
        } else {
            digest
                .difference(other_digest, &one.columns, self.tolerance)
                .map(|detail| (Verdict::ValueMismatch, detail))
        }
    }

    /// Why the query could give another answer even on the same cluster.
    async fn excuse(&self, query: &Recorded, verdict: Verdict, control: &(Run, Digest)) -> Option<String> {
        if verdict == Verdict::SchemaMismatch || !query.facts().only_reads {
            return None;
        }
        for _ in 0..CONTROL_RERUNS {
            let again = digested(&self.control, query).await;
            if again.0.error.is_none() && self.mismatch(control, &again).is_some() {
                return Some("the control gave another answer when it ran again".to_owned());
            }
        }
        // These tend to repeat themselves on one cluster, and not on another.
        let texts = [&query.sql]
            .into_iter()
            .chain(query.prepared.values().filter(|_| query.sql.to_uppercase().starts_with("EXECUTE")));
        let found = texts.filter_map(|text| sql::instability(text.as_bytes())).max()?;
        match found {
            Instability::Choice(what) if verdict == Verdict::ValueMismatch => Some(format!("it uses {what}")),
            Instability::Chance(what) => Some(format!("it uses {what}")),
            Instability::Choice(_) => None,
        }
    }
}

//! Runs one query, on one side or on both, and gives it a verdict.

use serde::Serialize;

use super::target::{INTERRUPTED, Rows, Run, Target};
use crate::compare::{Answer, Comparer, Comparison, Control, Difference, Ruling, Verdict};

use super::workload::Recorded;
use crate::sql;

pub struct Trial {
    pub control: Target,
    pub test: Option<Target>,
    pub blackhole: Option<String>,
    pub comparer: Comparer,
}

#[derive(Serialize)]
pub struct Judged {
    pub verdict: Verdict,
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<Box<Difference>>,
    pub control: Run,
    pub test: Option<Run>,
}

async fn answered(target: &Target, query: &Recorded) -> (Run, Answer) {
    let mut answer = Answer::default();
    let mut run = target.run(query, &query.sql, Rows::Read(&mut |rows| answer.add(&rows))).await;
    answer.columns = std::mem::take(&mut run.columns);
    (run, answer)
}

struct Rerun<'a> {
    control: &'a Target,
    query: &'a Recorded,
}

impl Control for Rerun<'_> {
    async fn answer(&self, text: &str) -> Option<Answer> {
        let (run, answer) = answered(self.control, &self.query.with_text(text)).await;
        run.error.is_none().then_some(answer)
    }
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
                Judged { verdict, detail: None, difference: None, control, test: None }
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
        let (control, test) = tokio::join!(answered(&self.control, query), answered(test, query));
        let errors =
            [&control.0, &test.0].map(|run| run.error.as_ref().map(|error| (&*error.name, &*error.kind)));
        let Ruling { verdict, detail, difference } = match Verdict::of_errors(errors) {
            Some(verdict) => Ruling::bare(verdict),
            None => {
                let text = query.facts().only_reads.then(|| query.text());
                let comparison = Comparison {
                    comparer: self.comparer,
                    text: text.as_deref(),
                    rerun: &Rerun { control: &self.control, query },
                    control: &control.1,
                    test: &test.1,
                };
                comparison.rule().await
            }
        };
        // A rerun that was cancelled proves nothing.
        let is_cut_short = self.control.is_interrupted() && verdict.is_compared() && verdict.is_problem();
        let verdict = if is_cut_short { Verdict::Interrupted } else { verdict };
        Judged {
            verdict,
            detail,
            difference: difference.map(Box::new),
            control: control.0,
            test: Some(test.0),
        }
    }
}

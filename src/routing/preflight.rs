//! Routes a statement by what clusters say of it: its cost, and whether a native cluster can run it.

use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::{Route, Wanted};
use crate::clock;
use crate::config::{CostSettings, PlanCheckerSettings};
use crate::engine::Statement;
use crate::engine::{Engine, ErrorKind, Estimate, Fault, QueryError, translation};
use crate::fleet::{Fleet, Snapshot};
use crate::sql::{Category, Facts};
use crate::upstream::{CallError, Role};

/// What may be asked about a statement. A probe must never write. Instances share it by these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Nature {
    /// A sure read, which alone may be planned: on some connectors, planning a write does part of it.
    Query,
    /// It moves data, and may only be validated.
    Heavy,
    Light,
    /// Its session is all that it touches.
    Session,
    /// Nothing may be asked, and it could lead to anything.
    Opaque,
}

impl Nature {
    pub fn of(facts: &Facts) -> Self {
        match (facts.kind.name, facts.kind.category) {
            // Validating an EXPLAIN plans what it explains.
            ("Explain" | "ExplainAnalyze", _) if !facts.only_reads => Self::Opaque,
            ("StartTransaction", _) | (_, Category::Unknown) => Self::Opaque,
            ("Query", _) if facts.only_reads => Self::Query,
            (
                "Use" | "Prepare" | "Deallocate" | "Commit" | "Rollback" | "DescribeInput" | "DescribeOutput",
                _,
            ) => Self::Session,
            (name, _) if name.starts_with("Set") || name.starts_with("Reset") => Self::Session,
            (_, Category::Describe | Category::Explain | Category::DataDefinition) => Self::Light,
            _ => Self::Heavy,
        }
    }
}

#[derive(Clone, Default)]
pub struct Verdict {
    pub group: String,
    /// To add to the reason so far.
    pub reason: String,
    /// The plan checker's, as a metric's label.
    pub label: Option<&'static str>,
    /// The group that gets it if it fails there.
    pub second_chance: Option<String>,
    /// Some probe went unanswered, so the next may end otherwise.
    pub is_makeshift: bool,
    /// It was reached for an earlier, identical statement.
    pub is_remembered: bool,
}

pub(super) struct Preflight<'a> {
    pub fleet: &'a Fleet,
    pub route: &'a Route,
    pub nature: Nature,
    pub statement: &'a Statement,
    /// What a cluster is told of the caller.
    pub forwarding: HeaderMap,
}

enum Probed {
    Plan(String),
    /// With the name of the error.
    Refused(String),
    Unanswered(String),
}

/// True if a statement for this group may be sent to another.
pub(super) fn has_preflight(snapshot: &Snapshot, group: &str) -> bool {
    snapshot.routing.of_group(group).cost.is_some() || checker_of(snapshot, group).is_some()
}

fn checker_of<'s>(snapshot: &'s Snapshot, group: &str) -> Option<&'s PlanCheckerSettings> {
    snapshot.routing.plan_checker.as_ref().filter(|checker| checker.native.eq_ignore_ascii_case(group))
}

impl Verdict {
    fn go(&mut self, snapshot: &Snapshot, group: &str, why: &str) -> Result<(), QueryError> {
        self.group.clone_from(&super::find_group(snapshot, Some(group))?.name);
        self.reason = format!("{}; {why}, so {}", self.reason, self.group);
        Ok(())
    }
}

impl Preflight<'_> {
    /// `None` if that needs a probe, and there may be none.
    pub async fn verdict(&self, may_probe: bool) -> Result<Option<Verdict>, QueryError> {
        let snapshot = self.fleet.snapshot().clone();
        let mut verdict = Verdict { group: self.route.group.clone(), ..Verdict::default() };
        let (mut visited, mut estimate) = (Vec::new(), Err("it is not a plain read".to_owned()));
        while let Some(cost) = snapshot.routing.of_group(&verdict.group).cost.as_ref()
            && !visited.contains(&verdict.group)
            && !matches!(self.nature, Nature::Light | Nature::Session)
        {
            if self.nature == Nature::Query && visited.is_empty() {
                if !may_probe {
                    return Ok(None);
                }
                estimate = match self.probe(&snapshot, &verdict.group, "LOGICAL", cost.timeout).await {
                    Probed::Plan(plan) => Ok(Estimate::of_plan(&plan)),
                    Probed::Refused(name) => Err(format!("EXPLAIN failed with {name}")),
                    Probed::Unanswered(why) => {
                        verdict.is_makeshift = true;
                        Err(why)
                    }
                };
            }
            visited.push(verdict.group.clone());
            let (group, why) = by_cost(cost, &estimate);
            verdict.go(&snapshot, &group.unwrap_or(&verdict.group).clone(), &why)?;
        }
        if let Some(checker) = checker_of(&snapshot, &verdict.group) {
            if matches!(self.nature, Nature::Session | Nature::Opaque) {
                verdict.go(
                    &snapshot,
                    &checker.java,
                    "the plan checker is not asked about such a statement",
                )?;
            } else if may_probe {
                self.check_plan(&snapshot, checker, &mut verdict).await?;
            } else {
                return Ok(None);
            }
        }
        Ok(Some(verdict))
    }

    async fn check_plan(
        &self,
        snapshot: &Snapshot,
        checker: &PlanCheckerSettings,
        verdict: &mut Verdict,
    ) -> Result<(), QueryError> {
        let kind =
            if checker.is_distributed && self.nature == Nature::Query { "DISTRIBUTED" } else { "VALIDATE" };
        let (label, group, why) = match self.probe(snapshot, &checker.checkers, kind, checker.timeout).await {
            Probed::Plan(_) => {
                let java =
                    super::find_group(snapshot, Some(&checker.java)).ok().filter(|_| checker.retry_on_java);
                verdict.second_chance = java.map(|java| java.name.clone());
                ("native", &checker.native, "the plan checker passed it".to_owned())
            }
            Probed::Refused(name) => {
                ("java", &checker.java, format!("the plan checker refused it with {name}"))
            }
            Probed::Unanswered(why) if checker.fallback_to_java => {
                verdict.is_makeshift = true;
                ("fallback", &checker.java, format!("its plan could not be checked ({why})"))
            }
            Probed::Unanswered(why) => {
                let message =
                    format!("the plan of a query for group '{}' could not be checked: {why}", checker.native);
                return Err(QueryError::new(ErrorKind::NoNodes, message));
            }
        };
        verdict.label = Some(label);
        verdict.go(snapshot, group, &why)
    }

    /// Tries one backend of the group after another, under one deadline.
    async fn probe(
        &self,
        snapshot: &Snapshot,
        group: &str,
        kind: &str,
        timeout: std::time::Duration,
    ) -> Probed {
        // With the options in parentheses, no statement can add an ANALYZE to them.
        let sql = [b"EXPLAIN (TYPE ", kind.as_bytes(), b") ", &self.statement.sql].concat();
        let mut headers = self.statement.headers.clone();
        for engine in Engine::ALL {
            drop(headers.remove(&engine.headers().data_encoding));
        }
        let ask_each = async {
            let (group, mut tried) = (super::find_group(snapshot, Some(group))?, Vec::new());
            loop {
                let wanted = Wanted {
                    tried: &tried,
                    retryable: true,
                    is_probe: true,
                    ..self.route.wanted(clock::now())
                };
                let member = super::choose(snapshot, group, &wanted, &mut fastrand::Rng::new())?;
                let runner = self.fleet.runner(
                    member,
                    Role::Client,
                    translation::for_engine(headers.clone(), member.engine),
                    self.forwarding.clone(),
                );
                let answer = tokio::select! {
                    answer = runner.run(&sql) => answer,
                    () = member.backend.went_down.notified() => Err(CallError::TimedOut),
                };
                match answer {
                    Ok(Ok(lines)) => return Ok(Probed::Plan(lines.join("\n"))),
                    Ok(Err(failure)) if is_no_verdict(&failure.error_name) => {
                        tried.push((member.backend.id, CallError::Failed(failure.error_name)));
                    }
                    Ok(Err(failure)) => return Ok(Probed::Refused(failure.error_name)),
                    Err(cause) => tried.push((member.backend.id, cause)),
                }
            }
        };
        match tokio::time::timeout(timeout, ask_each).await {
            Ok(probed) => probed.unwrap_or_else(|error: QueryError| Probed::Unanswered(error.message)),
            Err(_) => Probed::Unanswered(format!(
                "group '{group}' did not answer in {}",
                humantime::format_duration(timeout)
            )),
        }
    }
}

/// The error speaks of the cluster, and not of the statement.
fn is_no_verdict(name: &str) -> bool {
    Fault::of_error(name).is_some()
        || Fault::is_deliberate(name)
        || name.starts_with("NATIVEPLANCHECKER_")
        || matches!(name, "QUERY_REJECTED" | "MISSING_RESOURCE_GROUP_SELECTOR")
}

/// The group to go to, if not this one, and why.
fn by_cost<'c>(cost: &'c CostSettings, estimate: &Result<Estimate, String>) -> (Option<&'c String>, String) {
    let estimate = match estimate {
        Ok(estimate) => estimate,
        Err(why) => return (cost.unknown.as_ref(), format!("it has no estimate ({why})")),
    };
    let figures = [
        (estimate.rows, cost.max_rows, "rows"),
        (estimate.bytes, cost.max_bytes, "bytes"),
        (estimate.cpu, cost.max_cpu, "cpu"),
    ];
    match figures.iter().find(|(figure, limit, _)| limit.is_some_and(|limit| *figure > limit)) {
        Some((figure, _, name)) => {
            (Some(&cost.larger), format!("its estimate of {figure:.0} is over max_{name}"))
        }
        None if estimate.is_complete => {
            (None, format!("its estimate of {:.0} rows is within the limits", estimate.rows))
        }
        None => (cost.unknown.as_ref(), "it has no estimate (the size of a table is not known)".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{Context, analyze};

    #[test]
    fn only_a_sure_read_is_planned_and_an_explained_write_is_not_even_validated() {
        for (sql, nature) in [
            ("WITH t AS (SELECT 1) SELECT * FROM t", Nature::Query),
            ("SELECT * FROM TABLE(mysql.system.query('DELETE FROM t'))", Nature::Heavy),
            ("CREATE TABLE t AS SELECT 1", Nature::Heavy),
            ("ANALYZE INSERT INTO t VALUES 1", Nature::Heavy),
            ("EXPLAIN CREATE TABLE t AS SELECT 1", Nature::Opaque),
            ("EXPLAIN ANALYZE INSERT INTO t VALUES 1", Nature::Opaque),
            ("EXPLAIN ANALYZE SELECT 1", Nature::Heavy),
            ("START TRANSACTION", Nature::Opaque),
            ("EXECUTE missing", Nature::Opaque),
            ("SHOW TABLES", Nature::Light),
            ("SET SESSION a = 1", Nature::Session),
            ("PREPARE p FROM INSERT INTO t VALUES 1", Nature::Session),
        ] {
            assert_eq!(Nature::of(&analyze(sql.as_bytes(), &Context::NONE)), nature, "{sql}");
        }
    }
}

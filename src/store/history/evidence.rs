//! Reads what history has on a rollout's step, from all instances.

use sea_orm::{ColumnTrait, DatabaseConnection, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use crate::clock::Millis;
use crate::compare::Verdict;
use crate::engine::Fault;
use crate::fleet::evidence::{Evidence, Sample, Sampled};
use crate::fleet::rollout::{Rollout, Stage};
use crate::store::entities::{attempt, query, shadow};
use crate::store::{Store, StoreError};

/// A step is judged by so many of its latest queries.
const MAX_SAMPLES: u64 = 2000;

impl Store {
    pub async fn evidence(
        &self,
        rollout: &Rollout,
        fleet: &crate::fleet::Snapshot,
    ) -> Result<Evidence, StoreError> {
        let members = fleet.group(&rollout.group).into_iter().flat_map(|group| &group.members);
        let others = &Vec::from_iter(members.map(|member| member.name()).filter(|name| *name != rollout.new));
        self.with(async |db| match rollout.stage {
            Stage::Running if rollout.is_shadowing() => shadows(&db, rollout).await,
            Stage::Running => {
                let mut new = runs(&db, &[&rollout.new], rollout.since()).await?;
                new.extend(not_taken(&db, rollout, others).await?);
                // At the last step, the old backend gets no more queries.
                Ok(Evidence { new, others: runs(&db, others, rollout.began()).await? })
            }
            _ => Ok(Evidence::default()),
        })
        .await
    }
}

async fn shadows(db: &DatabaseConnection, rollout: &Rollout) -> Result<Evidence, StoreError> {
    use shadow::Column::{Backend, Began};
    let select = shadow::Entity::find().filter(Began.gte(rollout.since())).filter(Backend.eq(&rollout.new));
    let mut evidence = Evidence::default();
    for (like, row) in (0..).zip(select.order_by_desc(Began).limit(MAX_SAMPLES).all(db).await?) {
        let sample = |result| Sample { id: row.query_id.clone(), like: Some(like), result };
        let control = Sampled::Passed(row.control_millis);
        let (new, other) = match serde_json::from_value(row.verdict.clone().into()) {
            Ok(Verdict::Match | Verdict::NonDeterministic) => (Sampled::Passed(Some(row.millis)), control),
            Ok(Verdict::TestFailed) => (Sampled::Failed(row.error_name.clone().unwrap_or_default()), control),
            Ok(verdict) if Verdict::is_mismatch(verdict) => (Sampled::Mismatched(verdict.name()), control),
            _ => continue,
        };
        evidence.new.push(sample(new));
        evidence.others.push(sample(other));
    }
    Ok(evidence)
}

/// A run that Segue replaced with another counts as failed, though its client saw no error.
async fn runs(db: &DatabaseConnection, backends: &[&str], since: Millis) -> Result<Vec<Sample>, StoreError> {
    use query::Column::{Backend, Created, ErrorName, Fingerprint, Outcome, QueryId, RunningMillis};
    let ended = query::Entity::find()
        .select_only()
        .columns([QueryId, Created, Fingerprint, ErrorName, RunningMillis])
        .filter(Created.gte(since))
        .filter(Backend.is_in(backends.iter().copied()))
        .filter(Outcome.is_in(["finished", "failed"]));
    type Ended = (String, Millis, Option<i64>, Option<String>, Option<Millis>);
    let ended: Vec<Ended> = ended.order_by_desc(Created).limit(MAX_SAMPLES).into_tuple().all(db).await?;
    let since = ended.get(MAX_SAMPLES as usize - 1).map_or(since, |oldest| oldest.1);
    let replaced = attempt::Entity::find()
        .filter(attempt::Column::Began.gte(since))
        .filter(attempt::Column::Backend.is_in(backends.iter().copied()))
        .filter(attempt::Column::Failure.is_not_null());
    let replaced = replaced.limit(MAX_SAMPLES).all(db).await?.into_iter().map(|row| Sample {
        id: row.query_id,
        like: None,
        result: Sampled::Failed(row.failure.unwrap_or_default()),
    });
    let ended =
        ended.into_iter().filter(|(.., error, _)| !error.as_deref().is_some_and(Fault::is_deliberate));
    let ended = ended.map(|(id, _, like, error, millis)| Sample {
        id,
        like,
        result: error.map_or(Sampled::Passed(millis), Sampled::Failed),
    });
    Ok(replaced.chain(ended).collect())
}

/// The statements that the new backend did not take, and another did. Only their reason says so.
async fn not_taken(
    db: &DatabaseConnection,
    rollout: &Rollout,
    others: &[&str],
) -> Result<Vec<Sample>, StoreError> {
    use query::Column::{Backend, Created, QueryId, Reason};
    let select = query::Entity::find()
        .select_only()
        .columns([QueryId, Reason])
        .filter(Created.gte(rollout.since()))
        .filter(Backend.is_in(others.iter().copied()));
    let latest: Vec<(String, Option<String>)> =
        select.order_by_desc(Created).limit(MAX_SAMPLES).into_tuple().all(db).await?;
    let sample = |(id, reason): (String, Option<String>)| {
        let cause = crate::routing::failure_in(&reason?, &rollout.new)?.to_owned();
        Some(Sample { id, like: None, result: Sampled::Failed(cause) })
    };
    Ok(latest.into_iter().filter_map(sample).collect())
}

//! Starting, showing and aborting rollouts.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

use super::fields::Fields;
use super::{Admin, ApiError, Reply, Routes, State, backends};
use crate::clock::{self, millis};
use crate::config::{Name, duration, number};
use crate::fleet::rollout::{Rollout, SHADOW, Stage, WHOLE, parse_steps};
use crate::fleet::{Health, Member, StoredBackend};
use crate::query::driver::drain;
use crate::store::{Author, BackendEdit, Described, StoreError};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(rollouts, start_rollout)).routes(routes!(abort_rollout))
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    #[serde(flatten)]
    pub rollout: Rollout,
    /// What it needs before it goes on, for people.
    pub waiting_for: Option<String>,
}

async fn status(admin: &Admin, rollout: Rollout) -> RolloutStatus {
    let (snapshot, Rollout { new, old, min_queries, .. }) = (admin.fleet.snapshot().clone(), &rollout);
    let waiting_for = match rollout.stage {
        Stage::Waiting => {
            let unhealthy = snapshot.named(new).filter(|it| it.health != Health::Healthy);
            Some(unhealthy.map_or("its first step".to_owned(), |it| format!("{new}, which is {}", it.health)))
        }
        Stage::Draining => Some(match snapshot.named(old) {
            Some(old) => drain::progress(&admin.driver, old, admin.fleet.count_on(old).await)
                .await
                .waiting_for
                .join("; "),
            None => String::new(),
        })
        .filter(|obstacles| !obstacles.is_empty()),
        Stage::Running => Some(match admin.store.evidence(&rollout, &snapshot).await {
            Ok(evidence) if evidence.suffices(&rollout) => {
                format!("the hold, until {}", clock::written(rollout.since() + rollout.hold_millis))
            }
            Ok(evidence) => {
                let hint = if rollout.is_shadowing() && evidence.new.is_empty() {
                    " (a read counts only if the backends' credentials can run it; see the Shadows page)"
                } else {
                    ""
                };
                format!(
                    "queries: {} of {min_queries} have passed, and {} failed{hint}",
                    evidence.passed(),
                    evidence.failed()
                )
            }
            Err(error) => error.to_string(),
        }),
        Stage::Undoing | Stage::Done | Stage::Undone => None,
    };
    RolloutStatus { rollout, waiting_for }
}

/// The latest rollout of each group, newest first.
#[utoipa::path(get, path = "/api/v1/rollouts", tag = "backends", responses((status = 200, body = [RolloutStatus])))]
async fn rollouts(admin: State) -> Json<Vec<RolloutStatus>> {
    let mut all = admin.fleet.snapshot().settings.rollouts();
    all.sort_by_key(|rollout| -rollout.began());
    Json(futures::future::join_all(all.into_iter().map(|rollout| status(&admin, rollout))).await)
}

fn read_rollout(fields: &mut Fields) -> Reply<(Rollout, String)> {
    let between = |least: f64, most: f64| {
        move |text: &str| {
            text.parse()
                .ok()
                .filter(|it| (least..=most).contains(it))
                .ok_or(format!("expected a number from {least} to {most}"))
        }
    };
    let rollout = Rollout {
        new: fields.require("name", Name::check)?,
        old: fields.require("replace", Name::check)?,
        steps: fields.get("steps", parse_steps)?.unwrap_or(vec![SHADOW, 5, 25, WHOLE]),
        hold_millis: millis(fields.get("hold", duration)?.unwrap_or(Duration::from_secs(600))),
        min_queries: fields.get("minQueries", number(1..=1000))?.unwrap_or(20),
        max_error_rise: fields.get("maxErrorRise", between(0.0, 1.0))?.unwrap_or(0.02),
        max_slowdown: fields.get("maxSlowdown", between(1.0, 1000.0))?.unwrap_or(1.5),
        ..Rollout::default()
    };
    Ok((rollout, fields.require("url", backends::url)?))
}

fn under_way(open: &Rollout) -> StoreError {
    StoreError::Conflict(format!("group '{}' has a rollout to {} already", open.group, open.new))
}

/// Refuses a rollout that could never end. `existing` is the backend that has the new one's name.
fn check(admin: &Admin, rollout: &Rollout, url: &str, old: &Member, existing: Option<&Member>) -> Reply<()> {
    let (config, snapshot) = (admin.config.load(), admin.fleet.snapshot());
    let is_at_url = |member: &Member| {
        url.parse::<crate::engine::BaseUrl>().is_ok_and(|url| url.as_str() == member.backend.url().as_str())
    };
    let user = &existing.map_or(&config.probes.credentials, |new| &new.credentials).user;
    let (field, problem) = match existing {
        _ if let Some(open) =
            snapshot.settings.rollouts().iter().find(|it| it.group == rollout.group && !it.has_ended()) =>
        {
            return Err(under_way(open).into());
        }
        _ if old.is_streaming() => ("replace", "expected a Presto or Trino backend".to_owned()),
        _ if !old.active => ("replace", format!("{} is deactivated", old.name())),
        Some(new) if new.active => ("name", "that backend exists, and is active".to_owned()),
        Some(new) if !is_at_url(new) => ("url", format!("that backend exists, at {}", new.backend.url())),
        Some(new) if !new.group.eq_ignore_ascii_case(&old.group) => {
            ("name", format!("that backend exists, in group {}", new.group))
        }
        Some(new) if new.weight == 0 => ("name", "that backend exists, and has weight 0".to_owned()),
        _ if is_at_url(old) => ("url", format!("that is the URL of {}", old.name())),
        _ if rollout.steps[0] == SHADOW && *user != old.credentials.user => (
            "steps",
            format!(
                "shadows need one user on both backends, but their credentials name {user} and {}",
                old.credentials.user
            ),
        ),
        _ if snapshot.routing.of_group(&rollout.group).max_retries == 0
            && rollout.steps.iter().any(|step| (1..WHOLE).contains(step)) =>
        {
            (
                "steps",
                "a share has only reads that can be run again, and the group has max_retries: 0".to_owned(),
            )
        }
        _ => return Ok(()),
    };
    Err(ApiError::bad_field(field, problem))
}

/// Adds the backend `name` at `url`, and has it take the place of `replace`. The body may also have `steps`, `hold`, `minQueries`, `maxErrorRise` and `maxSlowdown`.
#[utoipa::path(post, path = "/api/v1/rollouts", tag = "backends", request_body = Object, responses((status = 200, body = RolloutStatus)))]
async fn start_rollout(admin: State, author: Author, body: Bytes) -> Reply<Json<RolloutStatus>> {
    let (mut rollout, url) = Fields::parse(&body, read_rollout)?;
    admin.sync.refresh().await?;
    let (old, existing) =
        (backends::member(&admin, &rollout.old)?, backends::member(&admin, &rollout.new).ok());
    rollout.group = admin.fleet.snapshot().group(&old.group).map_or(&old.group, |group| &group.name).clone();
    check(&admin, &rollout, &url, &old, existing.as_deref())?;
    let text = format!("User {} began to replace {} with {}", author.name, rollout.old, rollout.new);
    let rollout = rollout.entering(Stage::Waiting, text, clock::now());

    // The rollout is stored first, so that no instance sees the backend without it.
    let begin = |last: Option<Rollout>| match last.filter(|last| !last.has_ended()) {
        Some(open) => Err(under_way(&open)),
        None => Ok((
            Some(rollout.clone()),
            Described::new(format!("Began a rollout from {} to {}", rollout.old, rollout.new)),
        )),
    };
    admin.store.edit_setting(&author, (&rollout.group, None), begin).await?;
    let name = rollout.new.clone();
    let added = match existing {
        Some(_) => backends::set_active(&admin, &author, name, true).await,
        None => {
            let backend = StoredBackend {
                name,
                url: Some(url),
                external_url: None,
                group: Some(old.group.clone()),
                active: true,
            };
            let edit = BackendEdit::Save {
                backend,
                weight: Some(old.weight.max(1)),
                may_replace: false,
                current: None,
            };
            backends::apply(&admin, &author, edit).await
        }
    };
    if added.is_err() {
        let _ = undo(&admin, &author, &rollout.group, "its backend could not be added").await;
    }
    added?;
    Ok(Json(status(&admin, rollout).await))
}

async fn undo(admin: &Admin, author: &Author, group: &str, why: &str) -> Reply<()> {
    let change = |last: Option<Rollout>| {
        let open = last.filter(|last| !last.has_ended());
        let open =
            open.ok_or_else(|| StoreError::NotFound(format!("group '{group}' has no rollout under way")))?;
        let described = Described::new(format!("Aborted the rollout to {}", open.new));
        Ok((
            Some(if open.stage == Stage::Undoing { open } else { open.undoing(why, clock::now()) }),
            described,
        ))
    };
    admin.store.edit_setting(author, (group, None), change).await?;
    Ok(admin.sync.refresh().await?)
}

/// Undoes a group's rollout.
#[utoipa::path(post, path = "/api/v1/rollouts/{group}/abort", tag = "backends", responses((status = 200)))]
async fn abort_rollout(admin: State, author: Author, Path(group): Path<String>) -> Reply<()> {
    undo(&admin, &author, &group, &format!("user {} aborted it", author.name)).await
}

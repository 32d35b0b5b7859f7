//! The rules and the selectors in force, and pushing rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::fields::{self, Fields};
use super::rule_trial::{self, Trial};
use super::{Admin, ApiError, Reply, Routes, State};
use crate::config::{Dialect, Problems, SelectorSettings};
use crate::fleet::StoredRules;
use crate::inbound::MAX_ADMIN_BODY;
use crate::routing::{Rules, WrittenRule};
use crate::store::{Author, RuleVersion, RulesEdit};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(rules, push))
        .routes(routes!(roll_back))
        .routes(routes!(versions))
        .routes(routes!(version))
        .routes(routes!(selectors))
}

#[derive(Serialize, ToSchema)]
struct RulesInForce {
    /// Null for rules in the database.
    file: Option<String>,
    /// Null for a file.
    version: Option<i64>,
    dialect: String,
    text: String,
    /// In the order of firing.
    rules: Vec<String>,
    /// The same, with their conditions, actions and members.
    written: Vec<WrittenRule>,
    warnings: Vec<String>,
    /// Why the file or the version as it stands is not in force.
    problem: Option<String>,
}

fn stored(admin: &Admin) -> Option<StoredRules> {
    admin.fleet.snapshot().settings.all::<StoredRules>().next().map(|(_, rules)| rules)
}

/// The rules in force; null if there is no rule file, and none have been pushed.
#[utoipa::path(get, path = "/api/v1/rules", tag = "routing", responses((status = 200, body = Option<RulesInForce>)))]
async fn rules(admin: State) -> Json<Option<RulesInForce>> {
    let (router, stored) =
        (admin.driver.planner.router(), stored(&admin).filter(|_| check_not_in_file(&admin).is_ok()));
    let rules = router.rules();
    let (file, version, dialect, text, problem) = match (&router.file_rules, &rules, stored) {
        (Some(watched), Some(rules), _) => {
            let (file, problem) =
                (watched.settings.file.display().to_string(), watched.problem.load().as_deref().cloned());
            (Some(file), None, rules.dialect.name().to_owned(), rules.text.clone(), problem)
        }
        (.., Some(it)) => {
            (None, Some(it.version), it.dialect, it.text, admin.driver.planner.pushed_rules.problem())
        }
        _ => return Json(None),
    };
    Json(Some(RulesInForce {
        rules: rules.iter().flat_map(|rules| rules.names()).map(Into::into).collect(),
        written: rules.iter().flat_map(|rules| rules.written()).collect(),
        warnings: rules.iter().flat_map(|rules| warnings(&admin, rules)).collect(),
        file,
        version,
        dialect,
        text,
        problem,
    }))
}

fn warnings(admin: &Admin, rules: &Rules) -> Vec<String> {
    let snapshot = admin.fleet.snapshot();
    let unknown =
        rules.groups().into_iter().filter(|(group, _)| !group.is_empty() && snapshot.group(group).is_none());
    let unknown =
        unknown.map(|(group, rule)| format!("rule '{rule}' names the group '{group}', which does not exist"));
    rules.warnings.iter().cloned().chain(unknown).collect()
}

/// A group that does not exist may be about to, unless its name is nearly that of one that does.
fn check_groups(admin: &Admin, rules: &Rules) -> Reply<()> {
    let snapshot = admin.fleet.snapshot();
    for (group, rule) in rules.groups().into_iter().filter(|(group, _)| snapshot.group(group).is_none()) {
        if let Some(near) =
            snapshot.groups.values().find(|known| crate::config::Name::is_slip_for(group, &known.name))
        {
            let problem = format!(
                "rule '{rule}' names the group '{group}'. If that is not a slip for '{}', give it a backend first",
                near.name
            );
            return Err(ApiError::bad_field("text", problem));
        }
    }
    Ok(())
}

fn check_not_in_file(admin: &Admin) -> Reply<()> {
    let config = admin.config.load();
    let key = match (&config.routing.rules, &config.routing.external) {
        (None, None) => return Ok(()),
        (Some(_), _) => "routing.rules",
        (None, Some(_)) => "routing.external",
    };
    let message = format!("{key} is set in {}, so the API cannot change the rules", config.file.display());
    Err(ApiError::new(StatusCode::CONFLICT, message))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Pushed {
    /// The version that is now in force. A dry run leaves it as it was.
    pub version: i64,
    pub rules: usize,
    pub warnings: Vec<String>,
    /// Only for a dry run.
    pub trial: Option<Trial>,
}

/// Puts the rules in `text` in force on every instance. The body may have their `dialect`, the `version` that they are to replace, and `dryRun` to try them on recent history and change nothing.
#[utoipa::path(put, path = "/api/v1/rules", tag = "routing", request_body = Object, responses((status = 200, body = Pushed)))]
async fn push(admin: State, author: Author, body: Bytes) -> Reply<Json<Pushed>> {
    let (text, dialect, seen, is_dry_run) = Fields::parse(&body, |fields| {
        Ok((
            fields.require("text", fields::text(MAX_ADMIN_BODY))?,
            fields.change("dialect", Dialect::named)?.flatten(),
            fields.get("version", fields::integer)?,
            fields.get("dryRun", fields::flag)?.unwrap_or(false),
        ))
    })?;
    if !is_dry_run {
        check_not_in_file(&admin)?;
    }
    admin.sync.refresh().await?;
    let in_force = admin.driver.planner.router().rules().map(|rules| rules.dialect);
    let parsed = crate::blocking::run(text.len(), move || parse(&text, dialect, in_force)).await;
    let rules = Arc::new(parsed.ok_or_else(|| ApiError::bad_field("text", "it cannot be read"))??);
    check_groups(&admin, &rules)?;
    let (count, mut warnings) = (rules.names().count(), warnings(&admin, &rules));
    if is_dry_run {
        if admin.config.load().history.sql != crate::config::KeptSql::Full {
            warnings.push(
                "history.sql is not full, so this cannot judge a rule that reads a statement's text"
                    .to_owned(),
            );
        }
        let (version, trial) =
            (stored(&admin).map_or(0, |it| it.version), rule_trial::run(&admin, rules).await?);
        return Ok(Json(Pushed { version, rules: count, warnings, trial: Some(trial) }));
    }
    let edit = RulesEdit::Push { text: rules.text.clone(), dialect: rules.dialect.name() };
    let version = admin.store.edit_rules(&author, &edit, seen).await?;
    admin.sync.refresh().await?;
    Ok(Json(Pushed { version, rules: count, warnings, trial: None }))
}

/// With no dialect, that of the rules in force settles a text that the two would read differently.
fn parse(text: &str, dialect: Option<Dialect>, in_force: Option<Dialect>) -> Reply<Rules> {
    let parse = |dialect| Rules::parse(text.trim_start_matches('\u{feff}'), "".as_ref(), dialect);
    let refusal = |problems: Problems| {
        let problem = &problems.list[0];
        let place = [
            problem.line.map(|line| format!("line {line}")),
            Some(problem.key.clone()).filter(|it| !it.is_empty()),
        ];
        let message = problem.message.replace("routing.rules.dialect", "the dialect");
        ApiError::bad_field("text", Vec::from_iter(place.into_iter().flatten().chain([message])).join(": "))
    };
    let unsettled = in_force.filter(|_| dialect.is_none());
    parse(dialect.or(in_force))
        .or_else(|problems| unsettled.and_then(|_| parse(None).ok()).ok_or_else(|| refusal(problems)))
}

#[derive(Serialize, ToSchema)]
struct RolledBack {
    /// The one now in force. Version 0 has no rules.
    version: i64,
}

/// Puts back the version that the rules in force replaced, or the one in `to`. The body may have the `version` that is to be replaced.
#[utoipa::path(post, path = "/api/v1/rules/rollback", tag = "routing", request_body = Option<Object>, responses((status = 200, body = RolledBack)))]
async fn roll_back(admin: State, author: Author, body: Bytes) -> Reply<Json<RolledBack>> {
    let read = |fields: &mut Fields| {
        Ok((fields.get("to", fields::integer)?, fields.get("version", fields::integer)?))
    };
    let (to, seen) = Fields::parse_optional(&body, read)?;
    check_not_in_file(&admin)?;
    let version = admin.store.edit_rules(&author, &RulesEdit::RollBack { to }, seen).await?;
    admin.sync.refresh().await?;
    Ok(Json(RolledBack { version }))
}

/// The latest 100 versions that were pushed, newest first.
#[utoipa::path(get, path = "/api/v1/rules/versions", tag = "routing", responses((status = 200, body = [RuleVersion])))]
async fn versions(admin: State) -> Reply<Json<Vec<RuleVersion>>> {
    Ok(Json(admin.store.rule_versions().await?))
}

/// One version's `text` and `dialect`.
#[utoipa::path(get, path = "/api/v1/rules/versions/{version}", tag = "routing", responses((status = 200, body = Object)))]
async fn version(admin: State, Path(version): Path<String>) -> Reply<Json<StoredRules>> {
    let version = fields::integer(&version).map_err(|problem| ApiError::bad_field("version", problem))?;
    Ok(Json(admin.store.rule_version(version).await?))
}

#[derive(Serialize, ToSchema)]
#[schema(as = RoutingSelector)]
struct Selector {
    name: String,
    /// All must hold.
    tests: BTreeMap<&'static str, String>,
    group: String,
}

/// The file's `routing.selectors`. The first that matches counts.
#[utoipa::path(get, path = "/api/v1/selectors", tag = "routing", responses((status = 200, body = [Selector])))]
async fn selectors(admin: State) -> Json<Vec<Selector>> {
    let describe = |(index, selector): (usize, &SelectorSettings)| Selector {
        name: SelectorSettings::name(index),
        tests: selector.written.clone(),
        group: selector.group.clone(),
    };
    Json(admin.config.load().routing.selectors.iter().enumerate().map(describe).collect())
}

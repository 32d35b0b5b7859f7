//! The rules and the selectors in force.

use std::collections::BTreeMap;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, State};
use crate::config::SelectorSettings;
use crate::routing::WrittenRule;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(rules)).routes(routes!(selectors))
}

#[derive(Serialize, ToSchema)]
struct RulesInForce {
    file: String,
    dialect: &'static str,
    /// In the order of firing.
    rules: Vec<String>,
    /// The same, with their conditions, actions and members.
    written: Vec<WrittenRule>,
    warnings: Vec<String>,
    /// Why the file as it stands is not in force.
    problem: Option<String>,
}

/// The rules in force; null if there is no rule file.
#[utoipa::path(get, path = "/api/v1/rules", tag = "routing", responses((status = 200, body = Option<RulesInForce>)))]
async fn rules(admin: State) -> Json<Option<RulesInForce>> {
    Json(admin.driver.planner.router().rules.as_ref().map(|watched| {
        let rules = watched.current.load();
        RulesInForce {
            file: watched.settings.file.display().to_string(),
            dialect: rules.dialect.name(),
            rules: rules.names().map(Into::into).collect(),
            written: rules.written(),
            warnings: rules.warnings.clone(),
            problem: watched.problem.load().as_deref().cloned(),
        }
    }))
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

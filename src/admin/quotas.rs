//! Quotas.

use std::collections::HashMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::fields::{self, Fields};
use super::groups::known_group;
use super::{Admin, ApiError, Reply, Routes, State};
use crate::config::{Name, number, or_none};
use crate::fleet::policy::{CpuAllowance, NamedQuota, Quota, Rate};
use crate::store::{Author, Described, StoreError};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(quotas)).routes(routes!(set_quota, remove_quota))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaStatus {
    pub name: String,
    pub version: i64,
    #[serde(flatten)]
    pub quota: Quota,
    /// Like `waiting`, of all who match it, on all instances.
    pub running: u32,
    pub waiting: u32,
    /// What has been used in this period of `cpu`. With `eachUser`, it is the most of any user.
    pub cpu_millis: Option<i64>,
}

fn statuses(admin: &Admin) -> Vec<QuotaStatus> {
    let (policy, queries) = (admin.fleet.snapshot().policy.clone(), &admin.driver.queries);
    let status = |NamedQuota { name, version, quota }: &NamedQuota| {
        let cpu_millis = quota.cpu.as_ref().map(|_| 0);
        QuotaStatus {
            name: name.clone(),
            version: *version,
            quota: quota.clone(),
            running: 0,
            waiting: 0,
            cpu_millis,
        }
    };
    let mut all: Vec<_> = policy.quotas().map(status).collect();
    let mut by_name: HashMap<_, _> = policy.quotas().map(|it| &it.name).zip(&mut all).collect();
    queries.table.for_each_open(|query| {
        let Some((step, route)) =
            query.current().filter(|_| query.is_live()).and_then(|it| Some((it, it.route()?)))
        else {
            return;
        };
        for claim in policy.claims(&route.sender(None)) {
            if let Some(status) = by_name.get_mut(&claim.of.name) {
                *if step.is_wait() { &mut status.waiting } else { &mut status.running } += 1;
            }
        }
    });
    for spent in queries.admission.accounts().cpu.load().values() {
        if let Some(most) = by_name.get_mut(&spent.quota.name).and_then(|status| status.cpu_millis.as_mut()) {
            *most = spent.millis.max(*most);
        }
    }
    all
}

/// Every quota, with what it has in use.
#[utoipa::path(get, path = "/api/v1/quotas", tag = "limits", responses((status = 200, body = [QuotaStatus])))]
async fn quotas(admin: State) -> Json<Vec<QuotaStatus>> {
    Json(statuses(&admin))
}

/// Adds a quota, or changes the fields of it that the body has. Null clears one. With `version`, it gets 409 if the quota has changed since that; a new one's is 0.
#[utoipa::path(patch, path = "/api/v1/quotas/{name}", tag = "limits", request_body = Quota, responses((status = 200, body = QuotaStatus)))]
async fn set_quota(
    admin: State,
    author: Author,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<Option<QuotaStatus>>> {
    let name = Name::check(&name).map_err(|problem| ApiError::bad_field("name", problem))?;
    let (mut changes, seen) =
        Fields::parse(&body, |fields| Ok((read_changes(fields)?, fields.get("version", fields::integer)?)))?;
    if let Some(group) = changes.get_mut("group").filter(|group| group.is_string()) {
        let known = known_group(&admin, group.as_str().unwrap_or_default()).await?;
        *group = known
            .ok_or_else(|| ApiError::bad_field("group", format!("there is no group named {group}")))?
            .into();
    }
    let change = |old: Option<Quota>| {
        let mut new = json!(old.clone().unwrap_or_default());
        changes.iter().for_each(|(field, value)| new[field] = value.clone());
        let new: Quota =
            serde_json::from_value(new).map_err(|error| StoreError::Invalid(error.to_string()))?;
        if !new.has_limit() && new.priority.is_none() {
            return Err(StoreError::Invalid(
                "a quota needs at least one limit: on running queries, their rate or their CPU time; or a priority".to_owned(),
            ));
        } else if new.burst.is_some() && new.rate.is_none() {
            return Err(StoreError::Invalid("burst: it needs a rate".to_owned()));
        }
        let described = Described::edit(&format!("quota {name}"), &json!(old), &json!(new));
        Ok((Some(new), described))
    };
    admin.store.edit_setting(&author, (&name, seen), change).await?;
    admin.sync.refresh().await?;
    Ok(Json(statuses(&admin).into_iter().find(|status| status.name.to_lowercase() == name.to_lowercase())))
}

/// The fields that the body has, checked.
fn read_changes(fields: &mut Fields) -> Reply<serde_json::Map<String, serde_json::Value>> {
    let mut changes = serde_json::Map::new();
    macro_rules! read {
        ($($name:literal: $parse:expr,)*) => {$(
            changes.extend(fields.change($name, $parse)?.map(|value| ($name.to_owned(), json!(value))));
        )*};
    }
    // A script's empty variable must not turn one user's quota into everybody's.
    for name in ["user", "source", "tag", "group"] {
        if fields.has(name) {
            changes.insert(name.to_owned(), json!(fields.get(name, |text| Name::check(text.trim()))?));
        }
    }
    read! {
        "maxRunning": or_none(number(1..=1_000_000)),
        "rate": or_none(str::parse::<Rate>),
        "burst": or_none(number(1..=1_000_000)),
        "cpu": or_none(str::parse::<CpuAllowance>),
        "priority": or_none(number(-1000..=1000)),
    }
    changes.extend(
        fields
            .change("eachUser", fields::flag)?
            .map(|it| ("eachUser".to_owned(), it.unwrap_or(false).into())),
    );
    Ok(changes)
}

/// Deletes a quota.
#[utoipa::path(delete, path = "/api/v1/quotas/{name}", tag = "limits", responses((status = 200)))]
async fn remove_quota(admin: State, author: Author, Path(name): Path<String>) -> Reply<()> {
    let remove = |old: Option<Quota>| {
        let old = old.ok_or_else(|| StoreError::NotFound(format!("there is no quota named '{name}'")))?;
        Ok((None, Described::edit(&format!("quota {name}"), &json!(old), &json!(null))))
    };
    admin.store.edit_setting(&author, (&name, None), remove).await?;
    Ok(admin.sync.refresh().await?)
}

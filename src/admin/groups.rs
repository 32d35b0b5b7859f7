//! Groups: their settings, and pausing them.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::fields::{self, Fields};
use super::{Admin, ApiError, Reply, Routes, State};
use crate::config::Pause;
use crate::fleet::{Group, Snapshot, StoredGroup};
use crate::store::{Author, Described, StoreError};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(groups))
        .routes(routes!(change_group))
        .routes(routes!(pause))
        .routes(routes!(resume))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    pub name: String,
    pub is_default: bool,
    pub balancer: String,
    pub backends: usize,
    /// Like `waiting`, on all instances.
    pub running: u32,
    /// In its queue.
    pub waiting: usize,
    /// Null unless it is paused.
    pub pause: Option<Pause>,
    /// Every setting that a group has.
    pub settings: Vec<GroupSetting>,
    /// Of what the database sets for it; 0 if that is nothing.
    pub version: i64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupSetting {
    pub key: String,
    pub value: Option<String>,
    /// `file`, `database` or `default`.
    pub from: String,
}

fn status(admin: &Admin, snapshot: &Snapshot, group: &Group) -> GroupStatus {
    let stored =
        snapshot.settings.all::<StoredGroup>().find(|(item, _)| item.name.eq_ignore_ascii_case(&group.name));
    let setting = |(key, value): (&str, _)| {
        let from = match stored.as_ref().is_some_and(|(_, stored)| stored.keys.contains_key(key)) {
            _ if group.settings.file_sets(key) => "file",
            true => "database",
            false => "default",
        };
        GroupSetting { key: key.to_owned(), value, from: from.to_owned() }
    };
    let admission = &admin.driver.queries.admission;
    GroupStatus {
        name: group.name.clone(),
        is_default: group.name == snapshot.routing.default_group,
        balancer: group.settings.balancer.to_string(),
        backends: group.members.len(),
        running: admission.running_in(&group.name),
        waiting: admission.waiting_in(&group.name),
        pause: group.settings.pause.clone(),
        settings: group.settings.keys().into_iter().map(setting).collect(),
        version: stored.as_ref().map_or(0, |(item, _)| item.version),
    }
}

/// Every group.
#[utoipa::path(get, path = "/api/v1/groups", tag = "groups", responses((status = 200, body = [GroupStatus])))]
async fn groups(admin: State) -> Json<Vec<GroupStatus>> {
    let snapshot = admin.fleet.snapshot();
    Json(snapshot.groups.values().map(|group| status(&admin, &snapshot, group)).collect())
}

/// A group's own name. A misspelt one must not make a new group.
pub(super) async fn known_group(admin: &Admin, name: &str) -> Reply<Option<String>> {
    // Another instance may just have given it its first backend.
    if admin.fleet.snapshot().group(name).is_none() {
        admin.sync.refresh().await?;
    }
    Ok(admin.fleet.snapshot().group(name).map(|group| group.name.clone()))
}

async fn named(admin: &Admin, name: &str) -> Reply<String> {
    let problem = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            format!("there is no group named '{name}'; a group begins with its first backend"),
        )
    };
    known_group(admin, name).await?.ok_or_else(problem)
}

/// Returns with the edit in force. `verb` is for the record of changes.
async fn edit(
    admin: &Admin,
    author: &Author,
    (name, seen): (&str, Option<i64>),
    verb: &str,
    change: impl Fn(&mut StoredGroup) -> Result<(), StoreError> + Sync,
) -> Reply<Json<Option<GroupStatus>>> {
    let shown = |stored: &StoredGroup| {
        let mut shown = json!(stored.keys);
        shown["paused"] = stored.pause.is_some().into();
        shown["refusal"] = stored.pause.as_ref().map_or(Value::Null, |pause| json!(pause.refuse));
        shown
    };
    let change = |old: Option<StoredGroup>| {
        let mut new = old.clone().unwrap_or_default();
        change(&mut new)?;
        let described = Described::edit("", &shown(&old.unwrap_or_default()), &shown(&new));
        let is_empty = new.keys.is_empty() && new.pause.is_none();
        Ok((Some(new).filter(|_| !is_empty), described.saying(format!("{verb} group {name}"))))
    };
    admin.store.edit_setting(author, (name, seen), change).await?;
    admin.sync.refresh().await?;
    let snapshot = admin.fleet.snapshot();
    Ok(Json(snapshot.group(name).map(|group| status(admin, &snapshot, group))))
}

/// Changes the settings that the body names, such as `{"max_running": 50, "shadow.sample": 0.1}`. Null gives one its default again. With `version`, it gets 409 if the group has changed since that.
#[utoipa::path(patch, path = "/api/v1/groups/{name}", tag = "groups", request_body = Object, responses((status = 200, body = GroupStatus)))]
async fn change_group(
    admin: State,
    author: Author,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<Option<GroupStatus>>> {
    let (name, config) = (named(&admin, &name).await?, admin.config.load_full());
    let (_, in_file) = config.routing.spelled(&name);
    let known: Vec<_> = in_file.keys().into_iter().map(|(key, _)| key).collect();
    let (changes, seen) =
        Fields::parse(&body, |fields| {
            let (mut changes, seen) = (BTreeMap::new(), fields.get("version", fields::integer)?);
            for key in &known {
                changes.extend(fields.change(key, fields::text(2000))?.map(|value| (*key, value)));
            }
            match fields.names().first() {
                Some(other) => Err(fields
                    .error(other, format!("there is no such setting; a group has {}", known.join(", ")))),
                None => Ok((changes, seen)),
            }
        })?;
    if let Some((key, _)) = changes.iter().find(|(key, value)| value.is_some() && in_file.file_sets(key)) {
        let message = format!("{key}: it is set in {}, so the API cannot change it", config.file.display());
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    admin.sync.refresh().await?;
    let snapshot = admin.fleet.snapshot().clone();
    edit(&admin, &author, (&name, seen), "Changed", |stored| {
        for (key, value) in &changes {
            match value {
                Some(value) => stored.keys.insert((*key).to_owned(), value.clone()),
                None => stored.keys.remove(*key),
            };
        }
        let settings = in_file.with_keys(&stored.keys).map_err(StoreError::Invalid)?;
        let is_unknown =
            |(key, group): &(&str, &str)| changes.contains_key(key) && snapshot.group(group).is_none();
        match settings.named_groups().find(is_unknown) {
            Some((key, group)) => {
                Err(StoreError::Invalid(format!("{key}: there is no group named '{group}'")))
            }
            None => Ok(()),
        }
    })
    .await
}

/// Pauses a group. Its queries wait, or are refused if the body has a message in `refuse`. They do not fall back.
#[utoipa::path(post, path = "/api/v1/groups/{name}/pause", tag = "groups", request_body = Option<Pause>, responses((status = 200, body = GroupStatus)))]
async fn pause(
    admin: State,
    author: Author,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<Option<GroupStatus>>> {
    let refuse =
        Fields::parse_optional(&body, |fields| fields.change("refuse", fields::text(1000)))?.flatten();
    edit(&admin, &author, (&named(&admin, &name).await?, None), "Paused", |stored| {
        stored.pause = Some(Pause { refuse: refuse.clone() });
        Ok(())
    })
    .await
}

/// Ends a group's pause.
#[utoipa::path(post, path = "/api/v1/groups/{name}/resume", tag = "groups", responses((status = 200, body = GroupStatus)))]
async fn resume(admin: State, author: Author, Path(name): Path<String>) -> Reply<Json<Option<GroupStatus>>> {
    edit(&admin, &author, (&named(&admin, &name).await?, None), "Resumed", |stored| {
        stored.pause = None;
        Ok(())
    })
    .await
}

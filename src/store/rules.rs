//! Every version of the rules that has been pushed. The one in force is a setting.

use sea_orm::{EntityTrait, IntoActiveModel, QueryOrder, QuerySelect};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::entities::rule_version::{Column, Entity, Model};
use super::pool::retrying;
use super::settings::Edit;
use super::{Author, Described, Store, StoreError};
use crate::clock::{self, Millis};
use crate::fleet::StoredRules;

const LISTED: u64 = 100;
/// The record of changes shows so much of the lines that differ.
const SHOWN_LINES: usize = 40;

pub enum RulesEdit {
    Push {
        text: String,
        dialect: &'static str,
    },
    /// By default, to the version that the one in force replaced. Version 0 has no rules.
    RollBack {
        to: Option<i64>,
    },
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct RuleVersion {
    pub version: i64,
    pub created: Millis,
    pub author: String,
}

impl Store {
    /// The latest, newest first.
    pub async fn rule_versions(&self) -> Result<Vec<RuleVersion>, StoreError> {
        let select = Entity::find().select_only().columns([Column::Version, Column::Created, Column::Author]);
        let select = select.order_by_desc(Column::Version).limit(LISTED);
        let rows: Vec<_> = self.with(async |db| Ok(select.into_tuple().all(&db).await?)).await?;
        Ok(rows
            .into_iter()
            .map(|(version, created, author)| RuleVersion { version, created, author })
            .collect())
    }

    pub async fn rule_version(&self, version: i64) -> Result<StoredRules, StoreError> {
        let row = self.with(async |db| Ok(Entity::find_by_id(version).one(&db).await?)).await?;
        row.map(stored).ok_or_else(|| missing(version))
    }

    /// `seen` is the version that the author took to be in force. Returns the one that is now.
    pub async fn edit_rules(
        &self,
        author: &Author,
        wanted: &RulesEdit,
        seen: Option<i64>,
    ) -> Result<i64, StoreError> {
        retrying(|| {
            self.with(async |db| {
                let edit = Edit::begin(&db).await?;
                let (old, _) = edit.read::<StoredRules>("").await?;
                let current = old.as_ref().map_or(0, |old| old.version);
                if seen.is_some_and(|seen| seen != current) {
                    return Err(StoreError::stale(&format!(
                        "version {current} of the rules has been put in force"
                    )));
                }
                let new = wanted.apply(&edit, author, current).await?;
                edit.write("", new.as_ref()).await?;
                let version = new.as_ref().map_or(0, |new| new.version);
                let summary = match wanted {
                    RulesEdit::Push { .. } => format!("Pushed version {version} of the rules"),
                    RulesEdit::RollBack { .. } => format!("Rolled the rules back to version {version}"),
                };
                let described = Described::edit("", &state(&old, &new), &state(&new, &old)).saying(summary);
                edit.commit(author, &json!({"kind": "rules", "version": version}), &described).await?;
                Ok(version)
            })
        })
        .await
    }
}

impl RulesEdit {
    async fn apply(
        &self,
        edit: &Edit,
        author: &Author,
        current: i64,
    ) -> Result<Option<StoredRules>, StoreError> {
        let find =
            async |version| Entity::find_by_id(version).one(&edit.db).await?.ok_or_else(|| missing(version));
        match self {
            Self::Push { text, dialect } => {
                let latest =
                    Entity::find().select_only().column(Column::Version).order_by_desc(Column::Version);
                let latest: Option<i64> = latest.into_tuple().one(&edit.db).await?;
                let row = Model {
                    version: latest.unwrap_or(0).max(current) + 1,
                    previous: current,
                    created: clock::now(),
                    author: author.name.clone(),
                    dialect: (*dialect).to_owned(),
                    text: text.clone(),
                };
                Entity::insert(row.clone().into_active_model()).exec_without_returning(&edit.db).await?;
                Ok(Some(stored(row)))
            }
            Self::RollBack { to: None } if current == 0 => Err(StoreError::Conflict(
                "no pushed rules are in force, so there is nothing to roll back".to_owned(),
            )),
            Self::RollBack { to } => {
                let to = if let Some(to) = to { *to } else { find(current).await?.previous };
                Ok(if to == 0 { None } else { Some(stored(find(to).await?)) })
            }
        }
    }
}

fn stored(row: Model) -> StoredRules {
    StoredRules { version: row.version, dialect: row.dialect, text: row.text }
}

fn missing(version: i64) -> StoreError {
    StoreError::NotFound(format!("the rules have no version {version}"))
}

/// For the record of changes: the version, and those of its lines that the other lacks.
fn state(rules: &Option<StoredRules>, other: &Option<StoredRules>) -> serde_json::Value {
    let others: std::collections::HashSet<_> = other.iter().flat_map(|it| it.text.lines()).collect();
    let lines = rules.iter().flat_map(|it| it.text.lines()).filter(|line| !others.contains(line));
    let lines =
        Vec::from_iter(lines.take(SHOWN_LINES).map(|line| &line[..line.floor_char_boundary(200)])).join("\n");
    json!({
        "version": rules.as_ref().map_or(0, |it| it.version),
        "dialect": rules.as_ref().map(|it| &it.dialect),
        "lines": Some(lines).filter(|lines| !lines.is_empty()),
    })
}

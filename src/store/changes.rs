//! The record of who changed what, and of the notices that have been sent.

use std::collections::BTreeSet;

use sea_orm::sea_query::{Condition, Expr, OnConflict};
use sea_orm::{
    ActiveValue, ColumnTrait, ConnectionTrait, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder,
    QuerySelect, QueryTrait,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entities::{change, notice};
use super::history::{contains, parsed};
use super::pool::{begin_alone, retrying};
use super::{Store, StoreError};

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub id: i64,
    /// Milliseconds since 1970.
    pub changed_at: i64,
    pub author: String,
    pub address: String,
    pub request: String,
    /// The edit, as JSON.
    pub detail: String,
    /// What was done, and to what. Null for a change that Segue 0.1.0 recorded.
    pub summary: Option<String>,
    pub fields: Vec<ChangedField>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct ChangedField {
    pub name: String,
    pub old: Value,
    pub new: Value,
}

/// A change in words.
pub struct Described {
    summary: String,
    fields: Vec<ChangedField>,
}

impl Described {
    pub fn new(summary: String) -> Self {
        Self { summary, fields: Vec::new() }
    }

    /// `subject` is such as `backend a`. Each state is an object, or null if the subject did not exist.
    pub fn edit(subject: &str, before: &Value, after: &Value) -> Self {
        let names = [before, after].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        let changed = BTreeSet::from_iter(names).into_iter().filter(|name| before[name] != after[name]);
        let field = |name: &String| ChangedField {
            name: name.clone(),
            old: before[name].clone(),
            new: after[name].clone(),
        };
        let fields: Vec<_> = changed.map(field).collect();
        let summary = match (before, after) {
            _ if fields.is_empty() => format!("Left {subject} as it was"),
            (Value::Null, _) => format!("Added {subject}"),
            (_, Value::Null) => format!("Deleted {subject}"),
            _ => format!("Changed {subject}"),
        };
        Self { summary, fields }
    }

    pub fn saying(self, summary: String) -> Self {
        Self { summary, ..self }
    }
}

#[derive(Default)]
pub struct ChangeSearch {
    /// Only those with a lower id.
    pub before: Option<i64>,
    /// Part of the author, the summary or the values, in any letter case.
    pub text: Option<String>,
    pub limit: u64,
}

pub struct Author {
    pub name: String,
    pub address: std::net::IpAddr,
    /// The path and query that they called.
    pub request: String,
}

impl Author {
    /// For what Segue does by itself.
    pub fn segue(why: &str) -> Self {
        Self {
            name: "segue".to_owned(),
            address: std::net::Ipv4Addr::LOCALHOST.into(),
            request: why.to_owned(),
        }
    }

    pub(super) async fn record(
        &self,
        db: &impl ConnectionTrait,
        edit: &impl Serialize,
        described: &Described,
    ) -> Result<(), StoreError> {
        let row = change::ActiveModel {
            id: ActiveValue::NotSet,
            changed_at: ActiveValue::Set(crate::clock::now()),
            author: ActiveValue::Set(self.name.clone()),
            address: ActiveValue::Set(self.address.to_string()),
            request: ActiveValue::Set(self.request.chars().take(2000).collect()),
            detail: ActiveValue::Set(serde_json::json!(edit).to_string()),
            summary: ActiveValue::Set(Some(described.summary.replace('\0', "\u{fffd}"))),
            fields: ActiveValue::Set(Some(serde_json::json!(described.fields).to_string())),
        };
        change::Entity::insert(row).exec_without_returning(db).await?;
        Ok(())
    }
}

impl Store {
    /// For a change that is not made in the database.
    pub async fn record_change(
        &self,
        author: &Author,
        change: &(impl Serialize + Sync),
        described: &Described,
    ) -> Result<(), StoreError> {
        self.with(async |db| author.record(&db, change, described).await).await
    }

    /// Newest first.
    pub async fn changes(&self, search: ChangeSearch) -> Result<Vec<Change>, StoreError> {
        let rows = self.with(async |db| {
            let has_text = |text: String| {
                let has = |name| contains(db.get_database_backend(), Expr::col(name), &text);
                ["author", "summary", "fields", "request", "detail"]
                    .map(has)
                    .into_iter()
                    .fold(Condition::any(), Condition::add)
            };
            let select = change::Entity::find()
                .apply_if(search.before, |select, id| select.filter(change::Column::Id.lt(id)))
                .apply_if(search.text, |select, text| select.filter(has_text(text)));
            Ok(select.order_by_desc(change::Column::Id).limit(search.limit).all(&db).await?)
        });
        let change =
            |change::Model { id, changed_at, author, address, request, detail, summary, fields }| Change {
                id,
                changed_at,
                author,
                address,
                request,
                detail,
                summary,
                fields: parsed(fields.as_deref()),
            };
        Ok(rows.await?.into_iter().map(change).collect())
    }

    /// Returns the state before. Of the instances that see one change, only the first finds it different.
    pub async fn swap_notice(&self, subject: &str, state: &str) -> Result<Option<String>, StoreError> {
        use notice::{Column, Entity, Model};
        retrying(|| {
            self.with(async |db| {
                let transaction = begin_alone(&db).await?;
                let before = Entity::find_by_id(subject).one(&transaction).await?;
                let row = Model { subject: subject.to_owned(), state: state.to_owned() }.into_active_model();
                let replace = OnConflict::column(Column::Subject).update_column(Column::State).to_owned();
                Entity::insert(row).on_conflict(replace).exec_without_returning(&transaction).await?;
                transaction.commit().await?;
                Ok(before.map(|row| row.state))
            })
        })
        .await
    }
}

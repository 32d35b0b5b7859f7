//! The edits. Each changes only the fields that it names.

use sea_orm::sea_query::{Condition, Expr, ExprTrait, OnConflict, Query};
use sea_orm::{
    ConnectionTrait, DatabaseTransaction, DbBackend, EntityTrait, IntoActiveModel, Iterable, ModelTrait,
};
use serde_json::Value;

use super::table::{Fields, Row};
use super::tables::{Layout, from_row, to_row};
use super::{Exact, Group, Property, Selector, Tables};
use crate::store::StoreError;
use crate::store::entities::{exact, property};

const ID: &str = "resourceGroupId";

/// Where an edit has `current`, that is the row as its editor last saw it.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Edit {
    /// With no id, or an id of 0, the database chooses one.
    SaveGroup {
        group: Fields,
        may_replace: bool,
        #[serde(skip)]
        current: Option<Fields>,
    },
    DeleteGroup(i64),
    AddSelector(Fields),
    UpdateSelector {
        current: Fields,
        update: Fields,
        must_exist: bool,
    },
    /// Changes the one selector of its group, or adds it.
    SetSelector(Fields),
    DeleteSelector(Fields),
    SaveProperty {
        property: Property,
        may_replace: bool,
        #[serde(skip)]
        current: Option<Property>,
    },
    DeleteProperty(String),
    AddExact(Exact),
}

impl Edit {
    pub(super) fn finds_its_table(&self, layout: &Layout) -> bool {
        match self {
            Self::SaveGroup { .. } | Self::DeleteGroup(_) => layout.groups.exists(),
            Self::AddSelector(_)
            | Self::UpdateSelector { .. }
            | Self::SetSelector(_)
            | Self::DeleteSelector(_) => layout.selectors.exists(),
            Self::SaveProperty { .. } | Self::DeleteProperty(_) => layout.has_properties,
            Self::AddExact(_) => layout.has_exact,
        }
    }

    pub(super) fn is_delete(&self) -> bool {
        matches!(self, Self::DeleteGroup(_) | Self::DeleteSelector(_) | Self::DeleteProperty(_))
    }

    /// Returns what it has saved, as the API shows it.
    pub(super) async fn apply(&self, db: &DatabaseTransaction, before: &Tables) -> Result<Value, StoreError> {
        let Layout { groups, selectors, .. } = &before.layout;
        let editor = Editor { db, before };
        Ok(match self {
            Self::SaveGroup { group, may_replace, current } => {
                let current =
                    current.as_ref().map(|current| groups.typed(current, "current.")).transpose()?;
                to_row(&editor.save_group(groups.typed(group, "")?, *may_replace, current).await?).into()
            }
            Self::DeleteGroup(id) => editor.delete_group(*id).await?.into(),
            Self::AddSelector(fields) => {
                to_row(&editor.save_selector(None, selectors.typed(fields, "")?).await?).into()
            }
            Self::UpdateSelector { current, update, must_exist } => {
                let current = from_row(selectors.typed(current, "current.")?)?;
                to_row(
                    &editor
                        .update_selector(current, selectors.typed(update, "update.")?, *must_exist)
                        .await?,
                )
                .into()
            }
            Self::SetSelector(fields) => {
                to_row(&editor.set_selector(selectors.typed(fields, "")?).await?).into()
            }
            Self::DeleteSelector(fields) => {
                editor.delete_selector(from_row(selectors.typed(fields, "")?)?).await?.into()
            }
            Self::SaveProperty { property, may_replace, current } => {
                editor.save_property(property, *may_replace, current.as_ref()).await?;
                to_row(property).into()
            }
            Self::DeleteProperty(name) => {
                property::Entity::delete_by_id(name).exec(db).await?;
                Value::Null
            }
            Self::AddExact(row) => {
                editor.add_exact(row).await?;
                to_row(row).into()
            }
        })
    }
}

struct Editor<'a> {
    db: &'a DatabaseTransaction,
    before: &'a Tables,
}

fn with_ids(ids: impl IntoIterator<Item = i64>) -> Condition {
    Condition::all().add(Expr::col("resource_group_id").is_in(ids))
}

impl Editor<'_> {
    async fn save_group(
        &self,
        mut row: Row,
        may_replace: bool,
        current: Option<Row>,
    ) -> Result<Group, StoreError> {
        let id = row.remove(ID).and_then(|id| id.as_i64()).unwrap_or(0);
        let old = self.before.group(id).filter(|_| id != 0 || may_replace);
        if let Some(current) = current {
            check_unchanged(old, &current, &row)?;
        }
        if let Some(parent) = row.get("parent").and_then(Value::as_i64)
            && self.before.group(parent).is_none()
            && old.and_then(|old| old.parent) != Some(parent)
        {
            return Err(StoreError::Invalid(format!("parent: there is no resource group {parent}")));
        }
        let saved = match old {
            Some(_) if !may_replace => {
                return Err(StoreError::Conflict(format!("{ID}: there is a group {id} already")));
            }
            Some(old) => self.update_group(old, row).await,
            None => self.add_group(id, row).await,
        };
        // presto-gateway's table allows a name only once, whatever the parent.
        saved.map_err(|error| match error {
            StoreError::Conflict(cause) => StoreError::Conflict(format!("name: {cause}")),
            other => other,
        })
    }

    async fn add_group(&self, id: i64, mut row: Row) -> Result<Group, StoreError> {
        // The table refuses these nulls by name. A default of 0 would make a group that runs nothing.
        for field in ["name", "softMemoryLimit", "maxQueued", "hardConcurrencyLimit"] {
            row.entry(field).or_insert(Value::Null);
        }
        if let Some(parent) =
            row.get("parent").and_then(Value::as_i64).and_then(|parent| self.before.group(parent))
        {
            row.entry("environment").or_insert(parent.environment.clone().into());
        }
        if id != 0 {
            row.insert(ID.to_owned(), id.into());
        } else if self.db.get_database_backend() == DbBackend::Postgres {
            // Its sequence knows nothing of the ids that callers chose.
            let catch_up = "SELECT setval(pg_get_serial_sequence('resource_groups', 'resource_group_id'), max(resource_group_id))
                FROM resource_groups HAVING max(resource_group_id) > 0";
            self.db.execute_unprepared(catch_up).await?;
        }
        let table = &self.before.layout.groups;
        table.insert(self.db, &row).await?;
        let is_new = |row: &Row| row[ID].as_i64().is_some_and(|id| self.before.group(id).is_none());
        Ok(from_row(table.read(self.db).await?.into_iter().find(is_new).unwrap_or(row))?)
    }

    async fn update_group(&self, old: &Group, changes: Row) -> Result<Group, StoreError> {
        let table = &self.before.layout.groups;
        table.update(self.db, &changes, with_ids([old.resource_group_id])).await?;
        let new: Group = from_row(to_row(old).into_iter().chain(changes).collect())?;
        if new.environment != old.environment {
            // A tree is in one environment, so it could not be moved a row at a time.
            let is_below =
                |group: &&Group| self.before.ancestry(group).is_some_and(|all| all[1..].contains(&old));
            let below = self.before.groups.iter().filter(is_below).map(|group| group.resource_group_id);
            let change = Row::from_iter([("environment".to_owned(), new.environment.clone().into())]);
            table.update(self.db, &change, with_ids(below)).await?;
        }
        Ok(new)
    }

    async fn delete_group(&self, id: i64) -> Result<(), StoreError> {
        let Tables { groups, selectors, layout, .. } = self.before;
        // Trino's tables would cascade, and take them all without a word.
        if groups.iter().any(|group| group.parent == Some(id) && group.resource_group_id != id)
            || selectors.iter().any(|selector| selector.resource_group_id == id)
        {
            return Err(StoreError::Conflict(format!("{ID}: group {id} still has subgroups or selectors")));
        }
        // It may be its own parent.
        layout
            .groups
            .update(self.db, &Row::from_iter([("parent".to_owned(), Value::Null)]), with_ids([id]))
            .await?;
        layout.groups.delete(self.db, with_ids([id])).await
    }

    /// Changes `old`, or else adds a selector.
    async fn save_selector(&self, old: Option<&Selector>, changes: Row) -> Result<Selector, StoreError> {
        let start = old.map(to_row).unwrap_or_default();
        let new: Selector = from_row(start.clone().into_iter().chain(changes.clone()).collect())?;
        if self.before.group(new.resource_group_id).is_none() {
            return Err(StoreError::Invalid(format!(
                "{ID}: there is no resource group {}",
                new.resource_group_id
            )));
        }
        if old != Some(&new) && self.before.selectors.contains(&new) {
            return Err(StoreError::Conflict("the group has this very selector already".to_owned()));
        }
        let table = &self.before.layout.selectors;
        match old {
            Some(_) => {
                table
                    .update(self.db, &changes, table.equal_to(&start, self.db.get_database_backend()))
                    .await?
            }
            None => table.insert(self.db, &to_row(&new)).await?,
        }
        Ok(new)
    }

    async fn update_selector(
        &self,
        current: Selector,
        changes: Row,
        must_exist: bool,
    ) -> Result<Selector, StoreError> {
        if self.before.selectors.contains(&current) {
            return self.save_selector(Some(&current), changes).await;
        }
        // presto-gateway adds the update then. That is safe only where it cannot stand beside a selector that
        // `current` has become.
        let wanted: Selector = from_row(changes.clone())?;
        if !must_exist && self.before.selectors.contains(&wanted) {
            Ok(wanted)
        } else if !must_exist
            && (wanted == current || self.selectors_of(current.resource_group_id).next().is_none())
        {
            self.refuse_lookalike(&current)?;
            self.save_selector(None, changes).await
        } else {
            self.refuse_lookalike(&current)?;
            Err(StoreError::stale("no selector equals current: it has been changed or deleted"))
        }
    }

    async fn set_selector(&self, changes: Row) -> Result<Selector, StoreError> {
        let mut of_group = self.selectors_of(changes.get(ID).and_then(Value::as_i64).unwrap_or(0));
        let (old, None) = (of_group.next(), of_group.next()) else {
            return Err(StoreError::Conflict(format!(
                "{ID}: the group has several selectors; name one with selector/update"
            )));
        };
        self.save_selector(old, changes).await
    }

    async fn delete_selector(&self, selector: Selector) -> Result<(), StoreError> {
        if !self.before.selectors.contains(&selector) {
            return self.refuse_lookalike(&selector);
        }
        let table = &self.before.layout.selectors;
        table.delete(self.db, table.equal_to(&to_row(&selector), self.db.get_database_backend())).await
    }

    fn selectors_of(&self, group: i64) -> impl Iterator<Item = &Selector> {
        self.before.selectors.iter().filter(move |selector| selector.resource_group_id == group)
    }

    /// A caller that knows only presto-gateway's fields may mean a selector that has more.
    fn refuse_lookalike(&self, named: &Selector) -> Result<(), StoreError> {
        let looks_alike =
            |other: &&Selector| Selector { more: named.more.clone(), ..Selector::clone(other) } == *named;
        let mut fields = self.before.selectors.iter().filter(looks_alike).flat_map(|other| other.more.keys());
        match fields.find(|field| !named.more.contains_key(*field)) {
            Some(field) => Err(StoreError::Conflict(format!(
                "{field}: no selector equals this one, but one has this field as well; name it too"
            ))),
            None => Ok(()),
        }
    }

    async fn save_property(
        &self,
        row: &Property,
        may_replace: bool,
        current: Option<&Property>,
    ) -> Result<(), StoreError> {
        let old = self.before.properties.iter().find(|other| other.name == row.name);
        if current.is_some() && current != old {
            return Err(StoreError::stale("the property has been changed or deleted"));
        } else if old.is_some() && !may_replace {
            return Err(StoreError::Conflict(format!("name: {} is set already", row.name)));
        }
        let replace =
            OnConflict::column(property::Column::Name).update_column(property::Column::Value).to_owned();
        property::Entity::insert(row.clone().into_active_model())
            .on_conflict(replace)
            .exec_without_returning(self.db)
            .await?;
        Ok(())
    }

    async fn add_exact(&self, row: &Exact) -> Result<(), StoreError> {
        let (db, before) = (self.db, self.before);
        let key = |row: &Exact| (row.source.clone(), row.environment.clone(), row.query_type.clone());
        if before.exact.iter().any(|other| key(other) == key(row)) {
            let problem = "source: it has a selector for this environment and query type already";
            return Err(StoreError::Conflict(problem.to_owned()));
        }
        let mut insert = Query::insert();
        insert.into_table(exact::Entity).columns(exact::Column::iter());
        let values = exact::Column::iter().map(|column| match (column, db.get_database_backend()) {
            (exact::Column::UpdateTime, DbBackend::Postgres) => {
                Expr::val(&row.update_time).cast_as("timestamp")
            }
            _ => Expr::val(row.get(column)),
        });
        db.execute(insert.values_panic(values)).await?;
        Ok(())
    }
}

/// A read leaves out the table's further columns where they are null, so `current` does too.
fn check_unchanged(group: Option<&Group>, current: &Row, changes: &Row) -> Result<(), StoreError> {
    let group = group.ok_or_else(|| StoreError::stale("the group has been deleted"))?;
    let row = to_row(group);
    let changed = current
        .iter()
        .find(|(field, seen)| row.get(*field).unwrap_or(&Value::Null) != *seen)
        .map(|(field, _)| field);
    let newly_set =
        || group.more.keys().find(|field| changes.contains_key(*field) && !current.contains_key(*field));
    match changed.or_else(newly_set) {
        Some(field) => Err(StoreError::stale(&format!("the group's {field} has changed"))),
        None => Ok(()),
    }
}

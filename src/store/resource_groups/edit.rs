//! The edits. Each sets only the columns that Segue knows, so the others keep their values.

use sea_orm::sea_query::{Condition, Expr, ExprTrait, OnConflict, Query};
use sea_orm::{
    ActiveModelTrait, ActiveValue, ColumnTrait, ConnectionTrait, DatabaseTransaction, DbBackend, EntityTrait,
    IdenStatic, IntoActiveModel, Iterable, ModelTrait, QueryFilter, Value,
};

use super::{Exact, Group, Property, Selector, Tables};
use crate::store::StoreError;
use crate::store::entities::{exact, group, property, selector};

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Edit {
    /// An id of 0 lets the database choose.
    SaveGroup {
        group: Group,
        may_replace: bool,
    },
    DeleteGroup(i64),
    /// Adds it unless something equals `current`.
    SaveSelector {
        current: Option<Selector>,
        update: Selector,
    },
    /// Replaces the one selector of its group, or adds it.
    SetSelector(Selector),
    DeleteSelector(Selector),
    SaveProperty {
        property: Property,
        may_replace: bool,
    },
    DeleteProperty(String),
    AddExact(Exact),
}

impl Edit {
    /// Its index in `TABLES`.
    pub(super) fn table(&self) -> usize {
        match self {
            Self::SaveGroup { .. } | Self::DeleteGroup(_) => 0,
            Self::SaveSelector { .. } | Self::SetSelector(_) | Self::DeleteSelector(_) => 1,
            Self::SaveProperty { .. } | Self::DeleteProperty(_) => 2,
            Self::AddExact(_) => 3,
        }
    }

    pub(super) fn is_delete(&self) -> bool {
        matches!(self, Self::DeleteGroup(_) | Self::DeleteSelector(_) | Self::DeleteProperty(_))
    }

    pub(super) async fn apply(&self, db: &DatabaseTransaction, before: &Tables) -> Result<(), StoreError> {
        match self {
            Self::SaveGroup { group, may_replace } => save_group(db, before, group, *may_replace).await?,
            Self::DeleteGroup(id) => {
                // Trino's tables would cascade, and take them all without a word.
                if before
                    .groups
                    .iter()
                    .any(|group| group.parent == Some(*id) && group.resource_group_id != *id)
                    || before.selectors.iter().any(|selector| selector.resource_group_id == *id)
                {
                    return Err(StoreError::Conflict(format!(
                        "resourceGroupId: group {id} still has subgroups or selectors"
                    )));
                }
                let orphan =
                    group::Entity::update_many().col_expr(group::Column::Parent, Expr::val(None::<i64>));
                orphan.filter(group::Column::ResourceGroupId.eq(*id)).exec(db).await?;
                group::Entity::delete_by_id(*id).exec(db).await?;
            }
            Self::SaveSelector { current, update } => {
                save_selector(db, before, current.as_ref(), update).await?
            }
            Self::SetSelector(update) => {
                let mut of_group =
                    before.selectors.iter().filter(|row| row.resource_group_id == update.resource_group_id);
                let (current, None) = (of_group.next(), of_group.next()) else {
                    let problem =
                        "resourceGroupId: the group has several selectors; name one with selector/update";
                    return Err(StoreError::Conflict(problem.to_owned()));
                };
                save_selector(db, before, current, update).await?;
            }
            Self::DeleteSelector(row) if before.selectors.contains(row) => {
                selector::Entity::delete_many().filter(equal_to(row, db)).exec(db).await?;
            }
            Self::DeleteSelector(_) => {}
            Self::SaveProperty { property: row, may_replace } => {
                if !may_replace && before.properties.iter().any(|other| other.name == row.name) {
                    return Err(StoreError::Conflict(format!("name: {} is set already", row.name)));
                }
                let replace = OnConflict::column(property::Column::Name)
                    .update_column(property::Column::Value)
                    .to_owned();
                property::Entity::insert(row.clone().into_active_model())
                    .on_conflict(replace)
                    .exec_without_returning(db)
                    .await?;
            }
            Self::DeleteProperty(name) => {
                property::Entity::delete_by_id(name).exec(db).await?;
            }
            Self::AddExact(row) => add_exact(db, before, row).await?,
        }
        Ok(())
    }
}

async fn save_group(
    db: &DatabaseTransaction,
    before: &Tables,
    row: &Group,
    may_replace: bool,
) -> Result<(), StoreError> {
    let id = row.resource_group_id;
    let old = before.group(id).filter(|_| id != 0 || may_replace);
    if let Some(parent) = row
        .parent
        .filter(|&parent| before.group(parent).is_none() && old.and_then(|old| old.parent) != Some(parent))
    {
        return Err(StoreError::Invalid(format!("parent: there is no resource group {parent}")));
    }
    let mut model = row.clone().into_active_model().reset_all();
    if old.is_none() || !may_replace {
        if old.is_some() {
            return Err(StoreError::Conflict(format!("resourceGroupId: there is a group {id} already")));
        }
        if id == 0 {
            model.resource_group_id = ActiveValue::NotSet;
        }
        if id == 0 && db.get_database_backend() == DbBackend::Postgres {
            // Its sequence knows nothing of the ids that callers chose.
            db.execute_unprepared(
                "SELECT setval(pg_get_serial_sequence('resource_groups', 'resource_group_id'), max(resource_group_id))
                 FROM resource_groups HAVING max(resource_group_id) > 0",
            )
            .await?;
        }
        group::Entity::insert(model).exec_without_returning(db).await.map_err(name_is_taken)?;
    } else {
        model.resource_group_id = ActiveValue::NotSet;
        let update = group::Entity::update_many().set(model).filter(group::Column::ResourceGroupId.eq(id));
        update.exec(db).await.map_err(name_is_taken)?;
    }
    Ok(())
}

/// presto-gateway's table allows a name only once, whatever the parent.
fn name_is_taken(error: sea_orm::DbErr) -> StoreError {
    match error.into() {
        StoreError::Conflict(cause) => StoreError::Conflict(format!("name: {cause}")),
        other => other,
    }
}

async fn save_selector(
    db: &DatabaseTransaction,
    before: &Tables,
    current: Option<&Selector>,
    update: &Selector,
) -> Result<(), StoreError> {
    if before.group(update.resource_group_id).is_none() {
        return Err(StoreError::Invalid(format!(
            "resourceGroupId: there is no resource group {}",
            update.resource_group_id
        )));
    }
    let model = update.clone().into_active_model().reset_all();
    match current.filter(|current| before.selectors.contains(current)) {
        Some(current) => {
            selector::Entity::update_many().set(model).filter(equal_to(current, db)).exec(db).await?;
        }
        None => {
            selector::Entity::insert(model).exec_without_returning(db).await?;
        }
    }
    Ok(())
}

fn equal_to(row: &Selector, db: &DatabaseTransaction) -> Condition {
    selector::Column::iter().fold(Condition::all(), |all, column| {
        all.add(match row.get(column) {
            Value::String(None) => column.is_null(),
            // MySQL would take `\d` for `\D`.
            text @ Value::String(_) if db.get_database_backend() == DbBackend::MySql => {
                let name = column.as_str();
                Expr::cust_with_values(
                    format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY) = CAST(? AS BINARY)"),
                    [text],
                )
            }
            value => column.eq(value),
        })
    })
}

async fn add_exact(db: &DatabaseTransaction, before: &Tables, row: &Exact) -> Result<(), StoreError> {
    let key = |row: &Exact| (row.source.clone(), row.environment.clone(), row.query_type.clone());
    if before.exact.iter().any(|other| key(other) == key(row)) {
        let problem = "source: it has a selector for this environment and query type already";
        return Err(StoreError::Conflict(problem.to_owned()));
    }
    let mut insert = Query::insert();
    insert.into_table(exact::Entity).columns(exact::Column::iter());
    let values = exact::Column::iter().map(|column| match (column, db.get_database_backend()) {
        (exact::Column::UpdateTime, DbBackend::Postgres) => Expr::val(&row.update_time).cast_as("timestamp"),
        _ => Expr::val(row.get(column)),
    });
    db.execute(insert.values_panic(values)).await?;
    Ok(())
}

//! The fleet's tables.

use sea_orm::sea_query::OnConflict;
use sea_orm::{ColumnTrait, DatabaseTransaction, EntityTrait, IntoActiveModel, QueryFilter, QueryOrder};
use serde_json::{Value, json};

use super::entities::{backend, backend_override, change, known_backend};
use super::pool::{begin_alone, retrying};
use super::{Author, Described, Store, StoreError};
use crate::engine::BaseUrl;
use crate::fleet::{KnownBackend, RETIRED_FOR, Stored, StoredBackend};
use crate::link::BackendId;

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum BackendEdit {
    /// A `weight` of `None` leaves it as it is.
    Save {
        backend: StoredBackend,
        weight: Option<u32>,
        may_replace: bool,
        #[serde(skip)]
        current: Option<Box<BackendFields>>,
    },
    /// Changes only the fields that are set. Of a backend in the file, only the weight can be.
    Change {
        name: String,
        fields: BackendFields,
        /// For a backend in the file, its weight there.
        #[serde(skip)]
        declared_weight: Option<u32>,
        #[serde(skip)]
        current: Option<Box<BackendFields>>,
    },
    Delete {
        name: String,
    },
    SetActive {
        name: String,
        active: bool,
        in_file: bool,
    },
}

/// As `current`, it is the backend as its editor last saw it, and the edit is refused if one of these has changed since.
#[derive(Clone, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendFields {
    pub url: Option<String>,
    pub external_url: Option<String>,
    pub group: Option<String>,
    pub active: Option<bool>,
    pub weight: Option<u32>,
}

impl BackendFields {
    /// The API's name for the first field that differs.
    fn changed_field(&self, row: &backend::Model, weight: u32) -> Option<&'static str> {
        let url = |text: &Option<String>| {
            text.as_ref().map(|text| text.parse::<BaseUrl>().map_or(text.clone(), String::from))
        };
        let differs = |seen: Option<String>, stored: Option<String>| seen.is_some() && seen != stored;
        let fields = [
            ("proxyTo", differs(url(&self.url), url(&row.backend_url))),
            (
                "externalUrl",
                differs(url(&self.external_url), url(&row.external_url).or(url(&row.backend_url))),
            ),
            (
                "routingGroup",
                row.routing_group.is_some() && differs(self.group.clone(), row.routing_group.clone()),
            ),
            ("active", self.active.is_some_and(|active| active != row.active.unwrap_or(false))),
            ("weight", self.weight.is_some_and(|seen| seen != weight)),
        ];
        fields.into_iter().find_map(|(name, has_changed)| has_changed.then_some(name))
    }

    async fn check(&self, db: &DatabaseTransaction, row: Option<&backend::Model>) -> Result<(), StoreError> {
        let row = row.ok_or_else(|| StoreError::stale("the backend has been deleted"))?;
        let weight =
            backend_override::Entity::find_by_id(&row.name).one(db).await?.and_then(|set| set.weight);
        match self.changed_field(row, weight.map_or(1, i32::cast_unsigned)) {
            Some(field) => Err(StoreError::stale(&format!("the backend's {field} has changed"))),
            None => Ok(()),
        }
    }
}

impl Store {
    pub(super) async fn read_fleet(&self) -> Result<Stored, StoreError> {
        self.with(async |db| {
            let backends = backend::Entity::find().order_by_asc(backend::Column::Name).all(&db).await?;
            let overrides = backend_override::Entity::find()
                .order_by_asc(backend_override::Column::Name)
                .all(&db)
                .await?;
            let known =
                known_backend::Entity::find().order_by_asc(known_backend::Column::Tag).all(&db).await?;
            let backends = backends.into_iter().map(|row| StoredBackend {
                name: row.name,
                url: row.backend_url,
                external_url: row.external_url,
                group: row.routing_group,
                active: row.active.unwrap_or(false),
            });
            let overrides = overrides.into_iter().map(|row| crate::fleet::Override {
                name: row.name,
                active: row.active,
                weight: row.weight.and_then(|weight| weight.try_into().ok()),
            });
            let known = known.into_iter().filter_map(|row| {
                Some(KnownBackend { url: row.url.parse().ok()?, name: row.name, last_used: row.last_used })
            });
            Ok(Stored {
                backends: backends.collect(),
                overrides: overrides.collect(),
                known: known.collect(),
                settings: Default::default(),
            })
        })
        .await
    }

    /// Notes that these are in use, and forgets those that have long been out of it.
    pub(super) async fn record_known(&self, used: &[&KnownBackend]) -> Result<(), StoreError> {
        use known_backend::{Column, Entity, Model};
        self.with(async |db| {
            for some in used.chunks(1000) {
                let rows = some.iter().map(|known| {
                    let tag = BackendId::new(&known.name, &known.url).as_str().to_owned();
                    Model {
                        tag,
                        name: known.name.clone(),
                        url: known.url.to_string(),
                        last_used: known.last_used,
                    }
                    .into_active_model()
                });
                let on_conflict = OnConflict::column(Column::Tag).update_column(Column::LastUsed).to_owned();
                Entity::insert_many(rows).on_conflict(on_conflict).exec_without_returning(&db).await?;
            }
            let expired = Column::LastUsed.lt(jiff::Timestamp::now().as_second() - RETIRED_FOR);
            Entity::delete_many().filter(expired).exec(&db).await?;
            Ok(())
        })
        .await
    }

    /// False if somebody has changed the database, which then is empty on purpose.
    pub(super) async fn restore_fleet(&self, fleet: &Stored) -> Result<bool, StoreError> {
        let author = Author::segue("restored from the fleet's copy");
        self.with(async |db| {
            let db = begin_alone(&db).await?;
            if change::Entity::find().one(&db).await?.is_some() {
                return Ok(false);
            }
            for backend in &fleet.backends {
                BackendEdit::Save {
                    backend: backend.clone(),
                    weight: None,
                    may_replace: true,
                    current: None,
                }
                .apply(&db)
                .await?;
            }
            for set in &fleet.overrides {
                set_override(&db, &set.name, Override::Active(set.active)).await?;
                set_override(&db, &set.name, Override::Weight(set.weight)).await?;
            }
            let described = Described::new(format!(
                "Restored the backends ({}) to an empty database",
                fleet.backends.len()
            ));
            author.record(&db, &json!({"backends": fleet.backends.len()}), &described).await?;
            db.commit().await?;
            Ok(true)
        })
        .await
    }

    pub async fn edit_backend(&self, edit: &BackendEdit, author: &Author) -> Result<(), StoreError> {
        retrying(|| {
            self.with(async |db| {
                let transaction = begin_alone(&db).await?;
                let before = edit.state(&transaction).await?;
                edit.apply(&transaction).await?;
                author
                    .record(&transaction, edit, &edit.described(&before, &edit.state(&transaction).await?))
                    .await?;
                Ok(transaction.commit().await?)
            })
        })
        .await
    }
}

impl BackendEdit {
    pub fn name(&self) -> &str {
        match self {
            Self::Save { backend: StoredBackend { name, .. }, .. }
            | Self::Change { name, .. }
            | Self::Delete { name }
            | Self::SetActive { name, .. } => name,
        }
    }

    /// The backend as the record of changes shows it.
    async fn state(&self, db: &DatabaseTransaction) -> Result<Value, StoreError> {
        let set = backend_override::Entity::find_by_id(self.name()).one(db).await?;
        if let Self::SetActive { in_file: true, .. } = self {
            return Ok(json!({"active": set.and_then(|set| set.active).unwrap_or(true)}));
        }
        if let Self::Change { declared_weight: Some(declared), .. } = self {
            return Ok(json!({"weight": set.and_then(|set| set.weight).unwrap_or(declared.cast_signed())}));
        }
        let url =
            |url: Option<String>| url.map(|url| crate::sql::property_without_secrets("", &url).into_owned());
        Ok(backend::Entity::find_by_id(self.name()).one(db).await?.map_or(Value::Null, |row| {
            json!({
                "url": url(row.backend_url), "externalUrl": url(row.external_url), "group": row.routing_group,
                "active": row.active.unwrap_or(false), "weight": set.and_then(|set| set.weight).unwrap_or(1),
            })
        }))
    }

    fn described(&self, before: &Value, after: &Value) -> Described {
        let subject = format!("backend {}", self.name());
        let described = Described::edit(&subject, before, after);
        match self {
            Self::SetActive { active, .. } if before != after => {
                described.saying(format!("{} {subject}", if *active { "Activated" } else { "Deactivated" }))
            }
            _ => described,
        }
    }

    async fn apply(&self, db: &DatabaseTransaction) -> Result<(), StoreError> {
        use backend::{Column, Entity, Model};
        let name = self.name();
        let existing = Entity::find_by_id(name).one(db).await?;
        if let Self::Change { fields, declared_weight: Some(declared), current, .. } = self {
            if let Some(seen) = current.as_ref().and_then(|seen| seen.weight)
                && self.state(db).await?["weight"] != seen
            {
                return Err(StoreError::stale("the backend's weight has changed"));
            }
            // The file counts again once the weight is as it says.
            return set_override(
                db,
                name,
                Override::Weight(fields.weight.filter(|weight| weight != declared)),
            )
            .await;
        }
        if let Self::Save { current: Some(seen), .. } | Self::Change { current: Some(seen), .. } = self {
            seen.check(db, existing.as_ref()).await?;
        }
        let row = match (self, existing) {
            (Self::Delete { .. }, _) => {
                Entity::delete_by_id(name).exec(db).await?;
                backend_override::Entity::delete_by_id(name).exec(db).await?;
                return Ok(());
            }
            (Self::SetActive { active, in_file: true, .. }, _) => {
                return set_override(db, name, Override::Active(Some(*active))).await;
            }
            (Self::SetActive { .. } | Self::Change { .. }, None) => {
                return Err(StoreError::NotFound(format!("there is no backend named '{name}'")));
            }
            (Self::SetActive { active, .. }, Some(row)) => Model { active: Some(*active), ..row },
            (Self::Change { fields, .. }, Some(row)) => {
                if fields.weight.is_some() {
                    set_override(db, &row.name, Override::Weight(fields.weight)).await?;
                }
                let BackendFields { url, external_url, group, .. } = fields.clone();
                // A link that was only the coordinator's own URL follows it.
                let link = if row.external_url == row.backend_url { url.clone() } else { None };
                Model {
                    external_url: external_url.or(link).or(row.external_url),
                    backend_url: url.or(row.backend_url),
                    routing_group: group.or(row.routing_group),
                    ..row
                }
            }
            (Self::Save { may_replace: false, .. }, Some(row)) => {
                return Err(StoreError::Conflict(format!(
                    "name: there is a backend named '{}' already",
                    row.name
                )));
            }
            (Self::Save { backend, weight, .. }, existing) => {
                // MySQL may have matched it in another letter case.
                let name = existing.map_or_else(|| name.to_owned(), |row| row.name);
                if weight.is_some() {
                    set_override(db, &name, Override::Weight(*weight)).await?;
                }
                let StoredBackend { url, external_url, group, active, .. } = backend.clone();
                Model { name, routing_group: group, backend_url: url, external_url, active: Some(active) }
            }
        };
        let columns = [Column::RoutingGroup, Column::BackendUrl, Column::ExternalUrl, Column::Active];
        let on_conflict = OnConflict::column(Column::Name).update_columns(columns).to_owned();
        Entity::insert(row.into_active_model()).on_conflict(on_conflict).exec_without_returning(db).await?;
        Ok(())
    }
}

enum Override {
    Active(Option<bool>),
    Weight(Option<u32>),
}

async fn set_override(db: &DatabaseTransaction, name: &str, value: Override) -> Result<(), StoreError> {
    use backend_override::{Column, Entity, Model};
    let (column, active, weight) = match value {
        Override::Active(active) => (Column::Active, active, None),
        Override::Weight(weight) => (Column::Weight, None, weight.map(u32::cast_signed)),
    };
    let row = Model { name: name.to_owned(), active, weight };
    let on_conflict = OnConflict::column(Column::Name).update_column(column).to_owned();
    Entity::insert(row.into_active_model()).on_conflict(on_conflict).exec_without_returning(db).await?;
    Ok(())
}

//! The table of settings. One more row, its head, changes with every edit, so a reader of it knows whether to read the rest.

use std::sync::Arc;

use sea_orm::sea_query::OnConflict;
use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseTransaction, EntityTrait, IntoActiveModel, PaginatorTrait,
    QueryFilter,
};
use serde_json::{Value, json};

use super::entities::setting::{Column, Entity, Model};
use super::pool::{begin_alone, retrying};
use super::{Author, Described, Store, StoreError};
use crate::clock;
use crate::fleet::policy::Block;
use crate::fleet::{Setting, SettingKind, Settings};

const HEAD: &str = "head";
const MAX_OF_A_KIND: u64 = 10_000;

fn digest(kind: &str, name: &str) -> i64 {
    crate::digest::short_digest(format!("{kind}:{}", name.to_lowercase()).as_bytes()).cast_signed()
}

fn setting(row: Model) -> Setting {
    Setting {
        kind: row.kind,
        name: row.name,
        version: row.version,
        value: serde_json::from_str(&row.value).unwrap_or_default(),
    }
}

async fn find(db: &impl ConnectionTrait, kind: &str, name: &str) -> Result<Option<Setting>, StoreError> {
    Ok(Entity::find_by_id(digest(kind, name)).one(db).await?.map(setting))
}

async fn save(
    db: &DatabaseTransaction,
    Setting { kind, name, version, value }: Setting,
) -> Result<(), StoreError> {
    let row = Model { digest: digest(&kind, &name), kind, name, version, value: value.to_string() };
    let replace =
        OnConflict::column(Column::Digest).update_columns([Column::Version, Column::Value]).to_owned();
    Entity::insert(row.into_active_model()).on_conflict(replace).exec_without_returning(db).await?;
    Ok(())
}

fn head(version: i64, stamp: i64) -> Setting {
    Setting { kind: HEAD.to_owned(), name: String::new(), version, value: stamp.into() }
}

/// An edit that is under way.
pub(super) struct Edit {
    pub db: DatabaseTransaction,
    /// It is the version of all that the edit saves.
    pub number: i64,
}

impl Edit {
    pub async fn begin(db: &sea_orm::DatabaseConnection) -> Result<Self, StoreError> {
        let db = begin_alone(db).await?;
        let number = find(&db, HEAD, "").await?.map_or(0, |head| head.version) + 1;
        save(&db, head(number, fastrand::i64(1..))).await?;
        Ok(Self { db, number })
    }

    /// With its version, which is 0 if it is not there.
    pub async fn read<T: SettingKind>(&self, name: &str) -> Result<(Option<T>, i64), StoreError> {
        let found = find(&self.db, T::KIND, name).await?;
        Ok(found.map_or((None, 0), |found| (serde_json::from_value(found.value).ok(), found.version)))
    }

    /// `None` deletes it.
    pub async fn write<T: SettingKind>(&self, name: &str, value: Option<&T>) -> Result<(), StoreError> {
        let Some(value) = value else {
            return Ok(Entity::delete_by_id(digest(T::KIND, name)).exec(&self.db).await.map(drop)?);
        };
        save(
            &self.db,
            Setting {
                kind: T::KIND.to_owned(),
                name: name.to_owned(),
                version: self.number,
                value: json!(value),
            },
        )
        .await?;
        if Entity::find().filter(Column::Kind.eq(T::KIND)).count(&self.db).await? > MAX_OF_A_KIND {
            return Err(StoreError::Invalid(format!("there can be no more than 10,000 {}s", T::KIND)));
        }
        Ok(())
    }

    pub async fn commit(
        self,
        author: &Author,
        detail: &Value,
        described: &Described,
    ) -> Result<(), StoreError> {
        author.record(&self.db, detail, described).await?;
        Ok(self.db.commit().await?)
    }
}

impl Store {
    /// Returns `known` itself if nothing has changed, and `None` if no edit has ever been made.
    pub(super) async fn read_settings(
        &self,
        known: Arc<Settings>,
    ) -> Result<Option<Arc<Settings>>, StoreError> {
        self.with(async |db| {
            let Some(stamp) = find(&db, HEAD, "").await?.and_then(|head| head.value.as_i64()) else {
                return Ok(None);
            };
            if stamp == known.stamp {
                return Ok(Some(known));
            }
            let mut items: Vec<_> = Entity::find().all(&db).await?.into_iter().map(setting).collect();
            let stamp = items
                .iter()
                .find(|item| item.kind == HEAD)
                .and_then(|head| head.value.as_i64())
                .unwrap_or(stamp);
            items.sort_by_cached_key(|item| (item.kind.clone(), item.name.to_lowercase()));
            Ok(Some(Arc::new(Settings { stamp, items })))
        })
        .await
    }

    /// Puts the settings back into a database that has lost them.
    pub(super) async fn restore_settings(&self, settings: &Settings) -> Result<(), StoreError> {
        self.with(async |db| {
            let db = begin_alone(&db).await?;
            if find(&db, HEAD, "").await?.is_none() {
                for item in &settings.items {
                    save(&db, item.clone()).await?;
                }
            }
            Ok(db.commit().await?)
        })
        .await
    }

    /// `change` makes the new value from the old, and says what that does. `seen` is the version that its author
    /// last read. Returns the new version.
    pub async fn edit_setting<T: SettingKind + Send + Sync>(
        &self,
        author: &Author,
        (name, seen): (&str, Option<i64>),
        change: impl Fn(Option<T>) -> Result<(Option<T>, Described), StoreError> + Sync,
    ) -> Result<i64, StoreError> {
        retrying(|| {
            self.with(async |db| {
                let edit = Edit::begin(&db).await?;
                let (old, version) = edit.read::<T>(name).await?;
                if seen == Some(0) && version != 0 {
                    return Err(StoreError::Conflict(format!(
                        "{} {name} has been made already; edit that one",
                        T::KIND
                    )));
                } else if seen.is_some_and(|seen| seen != version) {
                    return Err(StoreError::stale(&format!("{} {name} has changed", T::KIND)));
                }
                let ((new, described), number) = (change(old)?, edit.number);
                edit.write(name, new.as_ref()).await?;
                edit.commit(author, &json!({"kind": T::KIND, "name": name, "value": new}), &described)
                    .await?;
                Ok(number)
            })
        })
        .await
    }

    /// Gives the block its id. It also deletes the blocks that have expired.
    pub async fn add_block(&self, author: &Author, block: &Block) -> Result<Block, StoreError> {
        retrying(|| {
            self.with(async |db| {
                let edit = Edit::begin(&db).await?;
                let has_expired = |row: &Model| {
                    serde_json::from_str(&row.value).is_ok_and(|it: Block| it.has_expired(clock::now()))
                };
                let blocks = Entity::find().filter(Column::Kind.eq(Block::KIND)).all(&edit.db).await?;
                let expired = blocks.into_iter().filter(has_expired).map(|row| row.digest);
                Entity::delete_many().filter(Column::Digest.is_in(expired)).exec(&edit.db).await?;
                let block = Block { id: edit.number, ..block.clone() };
                edit.write(&block.id.to_string(), Some(&block)).await?;
                let described = Described::edit("", &Value::Null, &block.terms())
                    .saying(format!("Blocked {}", block.subject()));
                edit.commit(author, &json!({"kind": Block::KIND, "value": block}), &described).await?;
                Ok(block)
            })
        })
        .await
    }
}

//! The table of groups or of selectors, with whatever columns it has. Each engine and release adds its own, and a
//! selector means something else without one of them.

use std::collections::BTreeMap;

use sea_orm::sea_query::{Condition, Expr, ExprTrait, Query};
use sea_orm::{ConnectionTrait, DbBackend, DbErr, Statement};
use serde_json::{Map, Value};

use crate::store::StoreError;

/// A row by the API's names for its columns.
pub type Row = Map<String, Value>;
/// The fields that a request names, as text. `None` is null.
pub type Fields = BTreeMap<String, Option<String>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text { length: usize },
    Integer { bits: u32 },
    Flag,
}

#[derive(Clone)]
struct Column {
    name: String,
    field: String,
    kind: Kind,
    is_nullable: bool,
}

/// It has no columns if it does not exist.
#[derive(Clone)]
pub struct Table {
    name: &'static str,
    columns: Vec<Column>,
}

impl Column {
    /// `None` for a column that no engine could read as a setting, such as a key or a time. It keeps its values.
    fn new(name: String, declared: &str, is_nullable: bool) -> Option<Self> {
        let declared = declared.to_lowercase();
        let kind = if name == "id" {
            return None;
        } else if declared.contains("char") || declared.contains("text") {
            let length = declared.split(['(', ')']).nth(1).and_then(|length| length.parse().ok());
            Kind::Text { length: length.unwrap_or(65_535) }
        } else if declared.starts_with("bool") || declared == "tinyint(1)" || name == "jmx_export" {
            Kind::Flag
        } else if declared.contains("int") && !declared.contains("interval") {
            Kind::Integer {
                bits: if declared.starts_with("bigint") || name == "resource_group_id" { 64 } else { 32 },
            }
        } else {
            return None;
        };
        let mut words = name.split('_');
        let mut field = words.next()?.to_owned();
        for mut letters in words.map(str::chars) {
            field.extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters));
        }
        Some(Self { name, field, kind, is_nullable })
    }

    fn parse(&self, text: &str) -> Result<Value, String> {
        match self.kind {
            Kind::Text { length } if text.chars().count() <= length && !text.contains('\0') => {
                Ok(text.into())
            }
            Kind::Text { length } => Err(format!("expected at most {length} characters, none of them NUL")),
            Kind::Integer { bits } => {
                let number =
                    text.parse::<i64>().ok().filter(|number| bits == 64 || i32::try_from(*number).is_ok());
                number.map(Into::into).ok_or(format!("expected a whole number of at most {bits} bits"))
            }
            Kind::Flag => match text.to_ascii_lowercase().as_str() {
                "true" | "1" => Ok(true.into()),
                "false" | "0" => Ok(false.into()),
                _ => Err("expected true or false".to_owned()),
            },
        }
    }

    fn bound(&self, value: &Value) -> Expr {
        match self.kind {
            Kind::Text { .. } => Expr::val(value.as_str().map(str::to_owned)),
            Kind::Integer { .. } => Expr::val(value.as_i64()),
            Kind::Flag => Expr::val(value.as_bool()),
        }
    }

    fn expression(&self) -> Expr {
        Expr::col(self.name.clone())
    }
}

impl Table {
    pub async fn describe(db: &impl ConnectionTrait, name: &'static str) -> Result<Self, DbErr> {
        let backend = db.get_database_backend();
        let sql = match backend {
            DbBackend::MySql => {
                "SELECT CAST(column_name AS CHAR), CAST(column_type AS CHAR), CAST(is_nullable AS CHAR)
                FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position"
            }
            DbBackend::Postgres => {
                "SELECT attname::text, format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NO' ELSE 'YES' END
                FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            }
            _ => "SELECT name, type, iif(\"notnull\", 'NO', 'YES') FROM pragma_table_info(?)",
        };
        let mut columns = Vec::new();
        for row in db.query_all_raw(Statement::from_sql_and_values(backend, sql, [name.into()])).await? {
            let (name, declared, is_nullable): (String, String, String) = row.try_get_many_by_index()?;
            columns.extend(Column::new(name, &declared, is_nullable == "YES"));
        }
        Ok(Self { name, columns })
    }

    pub fn exists(&self) -> bool {
        !self.columns.is_empty()
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.field.as_str())
    }

    /// Gives each field the type of its column. `prefix` goes before a field's name in an error.
    pub fn typed(&self, fields: &Fields, prefix: &str) -> Result<Row, StoreError> {
        let mut row = Row::new();
        for (field, text) in fields {
            let column = self.columns.iter().find(|column| column.field == *field);
            let value = match (column, text) {
                (None, _) => {
                    Err(format!("there is no such field; the table {} has no column for it", self.name))
                }
                (Some(column), Some(text)) => column.parse(text),
                (Some(_), None) => Ok(Value::Null),
            };
            row.insert(
                field.clone(),
                value.map_err(|problem| StoreError::Invalid(format!("{prefix}{field}: {problem}")))?,
            );
        }
        Ok(row)
    }

    /// A row leaves out the fields that are null.
    pub async fn read(&self, db: &impl ConnectionTrait) -> Result<Vec<Row>, DbErr> {
        if !self.exists() {
            return Ok(Vec::new());
        }
        let integer = if db.get_database_backend() == DbBackend::MySql { "SIGNED" } else { "BIGINT" };
        let mut select = Query::select();
        for column in &self.columns {
            select.expr(match column.kind {
                Kind::Text { .. } => column.expression(),
                Kind::Integer { .. } => column.expression().cast_as(integer),
                Kind::Flag => {
                    let flag = Expr::case(column.expression(), 1).case(column.expression().not(), 0);
                    Expr::Case(Box::new(flag)).cast_as(integer)
                }
            });
        }
        let mut rows = Vec::new();
        for found in db.query_all(select.from(self.name)).await? {
            let mut row = Row::new();
            for (at, column) in self.columns.iter().enumerate() {
                let value = match column.kind {
                    Kind::Text { .. } => found.try_get_by_index::<Option<String>>(at)?.map(Value::from),
                    Kind::Integer { .. } => found.try_get_by_index::<Option<i64>>(at)?.map(Value::from),
                    Kind::Flag => found.try_get_by_index::<Option<i64>>(at)?.map(|flag| (flag != 0).into()),
                };
                row.extend(value.map(|value| (column.field.clone(), value)));
            }
            rows.push(row);
        }
        Ok(rows)
    }

    /// The columns that the row names, with their values.
    fn assignments(&self, row: &Row) -> Result<Vec<(String, Expr)>, StoreError> {
        let named = self.columns.iter().filter_map(|column| Some((column, row.get(&column.field)?)));
        let assign = |(column, value): (&Column, &Value)| match value.is_null() && !column.is_nullable {
            true => Err(StoreError::Invalid(format!("{}: is required", column.field))),
            false => Ok((column.name.clone(), column.bound(value))),
        };
        named.map(assign).collect()
    }

    pub async fn insert(&self, db: &impl ConnectionTrait, row: &Row) -> Result<(), StoreError> {
        let (columns, values): (Vec<_>, Vec<_>) = self.assignments(row)?.into_iter().unzip();
        db.execute(Query::insert().into_table(self.name).columns(columns).values_panic(values)).await?;
        Ok(())
    }

    pub async fn update(
        &self,
        db: &impl ConnectionTrait,
        changes: &Row,
        which: Condition,
    ) -> Result<(), StoreError> {
        if !changes.is_empty() {
            db.execute(Query::update().table(self.name).values(self.assignments(changes)?).cond_where(which))
                .await?;
        }
        Ok(())
    }

    pub async fn delete(&self, db: &impl ConnectionTrait, which: Condition) -> Result<(), StoreError> {
        db.execute(Query::delete().from_table(self.name).cond_where(which)).await?;
        Ok(())
    }

    /// Holds for the rows that equal this one in every column.
    pub fn equal_to(&self, row: &Row, backend: DbBackend) -> Condition {
        self.columns.iter().fold(Condition::all(), |all, column| {
            all.add(match row.get(&column.field) {
                None | Some(Value::Null) => column.expression().is_null(),
                // MySQL would take `\d` for `\D`.
                Some(text @ Value::String(_)) if backend == DbBackend::MySql => Expr::cust_with_exprs(
                    "CAST(CONVERT(? USING utf8mb4) AS BINARY) = CAST(? AS BINARY)",
                    [column.expression(), column.bound(text)],
                ),
                Some(value) => column.expression().eq(column.bound(value)),
            })
        })
    }
}

//! Workloads that are fetched: from a `completed_queries` table, or from Segue's own history.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::target::{Column, Rows, Target, TargetSettings};
use super::workload::{Recorded, Workload};

pub struct HistoryTable {
    pub cluster: TargetSettings,
    /// As it is written in SQL.
    pub table: String,
    /// Both are included.
    pub times: [String; 2],
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl HistoryTable {
    pub async fn read(&self, with_writes: bool, workload: &mut Workload) -> Result<()> {
        let [from, to] = self.times.each_ref().map(|time| time.replace('\'', "''"));
        let sql = format!(
            "SELECT query_id, catalog, schema, usr, query, to_unixtime(create_time) FROM {} \
             WHERE create_time BETWEEN TIMESTAMP '{from}' AND TIMESTAMP '{to}' {} ORDER BY create_time",
            self.table,
            if with_writes { "" } else { "AND query_type = 'SELECT'" }
        );
        let mut added = Ok(());
        let mut add = |_: &[Column], rows: Vec<Vec<Value>>| {
            for row in rows {
                let [name, catalog, schema, user, sql] =
                    std::array::from_fn(|at| row.get(at).map(text).unwrap_or_default());
                let at = (row.get(5).and_then(Value::as_f64).unwrap_or(0.0) * 1000.0).round() as i64;
                if added.is_ok() {
                    let query = Recorded {
                        name: name.clone(),
                        at,
                        sql,
                        user,
                        catalog,
                        schema,
                        ..Recorded::default()
                    };
                    added = workload.add(query).context(name);
                }
            }
        };
        let cluster = Target::connect(self.cluster.clone(), Default::default()).await?;
        if let Some(error) = cluster.run(&Recorded::default(), &sql, Rows::Read(&mut add)).await.error {
            bail!("{} cannot be read: {}: {}", self.table, error.name, error.message);
        }
        added
    }
}

/// `page` fetches a path of the admin API.
pub fn from_history(
    page: impl Fn(&str) -> Result<Value>,
    times: [Option<i64>; 2],
    workload: &mut Workload,
) -> Result<()> {
    let [from, to] = times.map(|time| time.map_or(String::new(), |time| time.to_string()));
    let mut after = Some(String::new());
    while let Some(cursor) = after {
        let cursor: String = url::form_urlencoded::byte_serialize(cursor.as_bytes()).collect();
        let mut found = page(&format!("/api/v1/queries?whole=true&from={from}&to={to}&after={cursor}"))?;
        after = found["next"].as_str().map(Into::into);
        for record in found["queries"].as_array_mut().into_iter().flatten() {
            // Another gateway kept only the start of each statement.
            if record["outcome"].is_null() || record["sql"] == "" {
                *workload.skipped.entry("history does not have all of its text").or_default() += 1;
                continue;
            }
            let [name, user, source, catalog, schema, time_zone] =
                ["id", "user", "source", "catalog", "schema", "timeZone"].map(|key| text(&record[key]));
            let query = Recorded {
                sql: record["sql"]
                    .as_str()
                    .context("these credentials may not see SQL (see_sql)")?
                    .to_owned(),
                at: record["created"].as_i64().unwrap_or(0),
                client_tags: serde_json::from_value(record["clientTags"].take())?,
                session: serde_json::from_value(record["sessionProperties"].take())?,
                prepared: serde_json::from_value(record["preparedStatements"].take())?,
                may_be_masked: true,
                name,
                user,
                source,
                catalog,
                schema,
                time_zone,
            };
            // Any client can put a statement there that no cluster would take.
            if workload.add(query).is_err_and(|error| error.downcast_ref::<std::io::Error>().is_none()) {
                *workload.skipped.entry("it is not a valid request").or_default() += 1;
            }
        }
    }
    Ok(())
}

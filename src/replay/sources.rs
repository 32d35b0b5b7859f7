//! Workloads that are fetched: from a `completed_queries` table, or from Segue's own history.

use anyhow::{Context, Result, bail};
use serde_json::Value;
use serde_json::value::RawValue;

use super::target::{Rows, Target, TargetSettings};
use super::transactions::Membership;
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
            "SELECT query_id, catalog, schema, usr, query, to_unixtime(create_time), {} FROM {} \
             WHERE create_time BETWEEN TIMESTAMP '{from}' AND TIMESTAMP '{to}' {} ORDER BY create_time",
            if with_writes { "query_state" } else { "''" },
            self.table,
            if with_writes { "" } else { "AND query_type = 'SELECT'" }
        );
        let mut added = Ok(());
        let mut add = |rows: Vec<Box<RawValue>>| {
            for row in rows {
                let row: Vec<Value> = serde_json::from_str(row.get()).unwrap_or_default();
                let [name, catalog, schema, user, sql, _, state] =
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
                        is_unfinished: Recorded::is_unfinished_state(&state),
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

fn reason_to_skip(record: &Value) -> Option<&'static str> {
    let was_refused = record["errorName"] == "PERMISSION_DENIED";
    let reasons = [
        (record["sql"] == "", "history does not have all of its text"),
        // Nobody checked its user, and it would now run with the rights of the replay.
        (record["backendUrl"].is_null(), "it never reached a cluster"),
        (was_refused, "the cluster denied it"),
        (record["truncated"] == true, "history does not have all of its text"),
        (
            text(&record["user"]).contains(char::REPLACEMENT_CHARACTER),
            "history does not have its user's exact name",
        ),
        (record["masked"] == true, "history masks its literals"),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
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
            if let Some(reason) = reason_to_skip(record) {
                workload.skip(reason);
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
                is_unfinished: record["outcome"] != "finished",
                transaction: match record["transaction"].as_str() {
                    Some(id) => Membership::Of(id.to_owned()),
                    // Segue 0.1.0 kept no id.
                    None if record["reason"] == "the backend of its transaction" => Membership::Inside,
                    None => Membership::Outside,
                },
                name,
                user,
                source,
                catalog,
                schema,
                time_zone,
            };
            // Any client can put a statement there that no cluster would take.
            if workload.add(query).is_err_and(|error| error.downcast_ref::<std::io::Error>().is_none()) {
                workload.skip("it is not a valid request");
            }
        }
    }
    Ok(())
}

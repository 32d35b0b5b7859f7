//! The tables. Each lists only the columns that Segue uses, so any others keep their values.

macro_rules! entity {
    ($module:ident, $table:literal, $(#[$more:meta])* { $($fields:tt)* }) => {
        pub mod $module {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
            $(#[$more])*
            #[sea_orm(table_name = $table)]
            pub struct Model { $($fields)* }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

entity!(backend, "gateway_backend", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub routing_group: Option<String>,
    pub backend_url: Option<String>,
    pub external_url: Option<String>,
    pub active: Option<bool>,
});

entity!(backend_override, "segue_backend_override", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub active: Option<bool>,
    pub weight: Option<i32>,
});

entity!(known_backend, "segue_known_backend", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub tag: String,
    pub name: String,
    pub url: String,
    pub last_used: i64,
});

entity!(query, "segue_query", #[derive(Default)] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub query_id: String,
    pub created: i64,
    pub seen_at: i64,
    pub outcome: Option<String>,
    pub error_name: Option<String>,
    pub ended: Option<i64>,
    pub user_name: Option<String>,
    pub login_name: Option<String>,
    pub source: Option<String>,
    pub routing_group: Option<String>,
    pub backend: Option<String>,
    pub catalog_name: Option<String>,
    pub schema_name: Option<String>,
    pub time_zone: Option<String>,
    pub engine: Option<String>,
    pub backend_url: Option<String>,
    pub reason: Option<String>,
    pub client_tags: Option<String>,
    pub session_properties: Option<String>,
    pub prepared_statements: Option<String>,
    pub query_text: Option<String>,
    /// The columns on its backend are those of its latest step.
    pub step: Option<i32>,
    pub fingerprint: Option<i64>,
    pub transaction_digest: Option<i64>,
    pub is_masked: Option<bool>,
    /// A JSON list.
    pub table_names: Option<String>,
    /// How much of the statement the row has: `PART` or `WHOLE`. Segue 0.1.0 leaves it null.
    pub kept: Option<i32>,
    pub error_message: Option<String>,
    pub error_line: Option<i64>,
    pub error_column: Option<i64>,
    pub refused_by: Option<String>,
    /// A JSON list of the rules and the selector that fired.
    pub rule_names: Option<String>,
    pub waited_millis: Option<i64>,
    pub waited_for: Option<String>,
    pub queued_millis: Option<i64>,
    pub running_millis: Option<i64>,
    pub cpu_millis: Option<i64>,
    pub processed_rows: Option<i64>,
    pub processed_bytes: Option<i64>,
    pub peak_memory_bytes: Option<i64>,
    /// The rank of the report that the six columns above are from.
    pub reported: Option<i64>,
    pub delivered_bytes: Option<i64>,
    pub cached_from: Option<String>,
    pub saved_cpu_millis: Option<i64>,
    /// True while usage counts the row as it stands, and otherwise null.
    pub is_summed: Option<bool>,
});

entity!(query_table, "segue_query_table", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub query_id: String,
    /// Of the last part of the table's name.
    #[sea_orm(primary_key, auto_increment = false)]
    pub name_digest: i64,
    pub created: i64,
});

entity!(usage, "segue_usage", {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub dimension: i32,
    /// The length of its period, or 0 for an hour's sums that are yet to be added to the periods.
    pub span: i64,
    pub start: i64,
    /// The same for rows that were packed together. No key is in two of them.
    pub run: i64,
    pub size: i64,
    pub entries: Vec<u8>,
});

entity!(attempt, "segue_attempt", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub attempt_id: String,
    pub query_id: String,
    pub began: i64,
    pub routing_group: String,
    pub backend: String,
    pub failure: Option<String>,
    /// How long the query had waited in Segue by then, in all.
    pub waited_millis: Option<i64>,
});

entity!(instance, "segue_instance", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub renewed: i64,
    pub report: String,
});

entity!(batch, "segue_live_batch", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub instance: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub sequence: i64,
    pub written: i64,
    pub entries: Vec<u8>,
});

entity!(sealed_statement, "segue_live_statement", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub proof: i64,
    pub written: i64,
    pub sealed: Vec<u8>,
});

entity!(session_key, "segue_session_key", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub public_key: String,
    pub expiry: i64,
});

entity!(sign_out, "segue_sign_out", #[derive(Copy, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)] {
    /// The digest of a user's or a token's name, or of the settings that sessions rest on.
    #[sea_orm(primary_key, auto_increment = false)]
    pub login: i64,
    /// It ends that login's sessions which would expire from this time to the next, both included.
    #[sea_orm(primary_key, auto_increment = false)]
    pub first_expiry: i64,
    #[sea_orm(primary_key, auto_increment = false)]
    pub last_expiry: i64,
});

entity!(setting, "segue_setting", {
    /// Of its kind, and of its name in lower case.
    #[sea_orm(primary_key, auto_increment = false)]
    pub digest: i64,
    pub kind: String,
    pub name: String,
    pub version: i64,
    /// JSON.
    pub value: String,
});

entity!(rule_version, "segue_rule_version", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub version: i64,
    /// The version that it replaced, or 0.
    pub previous: i64,
    pub created: i64,
    pub author: String,
    pub dialect: String,
    pub text: String,
});

entity!(notice, "segue_notice", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub subject: String,
    pub state: String,
});

/// An entity whose rows the API shows as they are.
macro_rules! shown_entity {
    ($module:ident, $table:literal, $name:ident, { $($fields:tt)* }) => {
        entity!($module, $table,
            #[derive(Default, serde::Serialize, utoipa::ToSchema)]
            #[serde(rename_all = "camelCase")]
            #[schema(as = $name)]
            { $($fields)* });
    };
}

entity!(change, "segue_change", {
    #[sea_orm(primary_key)]
    pub id: i64,
    /// Milliseconds since 1970.
    pub changed_at: i64,
    pub author: String,
    pub address: String,
    pub request: String,
    /// The edit, as JSON.
    pub detail: String,
    /// Segue 0.1.0 leaves these two null.
    pub summary: Option<String>,
    pub fields: Option<String>,
});

shown_entity!(shadow, "segue_shadow", Shadow, {
    #[sea_orm(primary_key, auto_increment = false)]
    #[serde(skip)]
    pub query_id: String,
    pub began: i64,
    pub millis: i64,
    #[serde(rename = "group")]
    pub routing_group: String,
    /// Empty if no backend of the group could take it.
    pub backend: String,
    /// `finished`, `failed`, or `cancelled` if it timed out.
    pub outcome: String,
    pub error_name: Option<String>,
    #[serde(rename = "rows")]
    pub row_count: Option<i64>,
    pub cpu_millis: Option<i64>,
    /// As `segue replay --compare` gives it, such as `match` or `value_mismatch`.
    pub verdict: Option<String>,
    /// Null for a caller who may not see SQL.
    pub detail: Option<String>,
    /// Of the run beside it, on the backend that had the live query.
    pub control_millis: Option<i64>,
    pub control_cpu_millis: Option<i64>,
});

entity!(former_parent, "segue_former_parent", {
    /// Of a resource group's database, environment and path.
    #[sea_orm(primary_key, auto_increment = false)]
    pub digest: i64,
});

shown_entity!(property, "resource_groups_global_properties", Property, {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub value: Option<String>,
});

shown_entity!(exact, "exact_match_source_selectors", ExactSelector, {
    #[sea_orm(primary_key, auto_increment = false)]
    pub resource_group_id: String,
    pub update_time: String,
    pub source: String,
    pub environment: Option<String>,
    pub query_type: Option<String>,
});

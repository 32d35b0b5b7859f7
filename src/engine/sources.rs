//! What a run really read, by its status at `/v1/query/{id}`.

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    /// Catalog, schema and name, in lower case.
    pub tables: Vec<[String; 3]>,
    /// Trino lists every table and view. Presto lists only the tables that its final plan scans.
    pub is_complete: bool,
    /// Also those in views, row filters and masks. Only Trino lists them.
    pub functions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    referenced_tables: Option<Vec<Table>>,
    #[serde(default)]
    inputs: Vec<Table>,
    #[serde(default)]
    routines: Vec<Routine>,
}

#[derive(Deserialize)]
struct Table {
    #[serde(alias = "catalogName", alias = "connectorId")]
    catalog: String,
    schema: String,
    table: String,
}

#[derive(Deserialize)]
struct Routine {
    routine: String,
}

impl Sources {
    pub fn parse(status: &[u8]) -> Option<Self> {
        let Info { referenced_tables, inputs, routines } = serde_json::from_slice(status).ok()?;
        let referenced = referenced_tables.filter(|tables| !tables.is_empty());
        let name = |table: Table| [table.catalog, table.schema, table.table].map(|part| part.to_lowercase());
        Some(Self {
            is_complete: referenced.is_some(),
            tables: referenced.unwrap_or(inputs).into_iter().map(name).collect(),
            functions: routines.into_iter().map(|it| it.routine.to_lowercase()).collect(),
        })
    }
}

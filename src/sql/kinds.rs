//! The kinds of statement, under the names that Trino and its resource groups give them.

use Category::{AlterTableExecute, Analyze, DataDefinition as Ddl, Delete, Describe, Insert, Merge, Update};
use Target::{Branch, Catalog, Column, Indexed, Nothing, Privileges, Procedure, Schema, Table};

use super::lexer::Tokens;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// The name of Trino's class for it, such as `CreateTableAsSelect`.
    pub name: &'static str,
    pub category: Category,
}

impl Kind {
    pub const UNKNOWN: Self = Self { name: "Unknown", category: Category::Unknown };
    pub const QUERY: Self = Self { name: "Query", category: Category::Select };
}

impl Default for Kind {
    fn default() -> Self {
        Self::UNKNOWN
    }
}

/// A resource group's query type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Select,
    Explain,
    Describe,
    Insert,
    Update,
    Delete,
    Merge,
    Analyze,
    DataDefinition,
    AlterTableExecute,
    Unknown,
}

impl Category {
    pub fn name(self) -> &'static str {
        match self {
            Self::Select => "SELECT",
            Self::Explain => "EXPLAIN",
            Self::Describe => "DESCRIBE",
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Merge => "MERGE",
            Self::Analyze => "ANALYZE",
            Self::DataDefinition => "DATA_DEFINITION",
            Self::AlterTableExecute => "ALTER_TABLE_EXECUTE",
            Self::Unknown => "UNKNOWN",
        }
    }
}

/// What the name after a statement's first words is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Nothing,
    Table,
    /// A table, perhaps with `@` and a branch.
    Branch,
    Column,
    /// An index, and after `ON` its table.
    Indexed,
    /// Roles, or privileges and after `ON` their object.
    Privileges,
    Schema,
    Catalog,
    Procedure,
}

/// The first match wins.
const OPENINGS: &[(&str, &str, Category, Target)] = &[
    ("INSERT INTO", "Insert", Insert, Branch),
    ("UPDATE", "Update", Update, Branch),
    ("DELETE FROM", "Delete", Delete, Branch),
    ("MERGE INTO", "Merge", Merge, Branch),
    ("TRUNCATE TABLE", "TruncateTable", Ddl, Table),
    ("ANALYZE", "Analyze", Analyze, Table),
    ("CALL", "Call", Ddl, Procedure),
    ("REFRESH MATERIALIZED VIEW", "RefreshMaterializedView", Insert, Table),
    ("DROP TABLE", "DropTable", Ddl, Table),
    ("DROP VIEW", "DropView", Ddl, Table),
    ("DROP MATERIALIZED VIEW", "DropMaterializedView", Ddl, Table),
    ("DROP SCHEMA", "DropSchema", Ddl, Schema),
    ("DROP CATALOG", "DropCatalog", Ddl, Catalog),
    ("DROP ROLE", "DropRole", Ddl, Nothing),
    ("DROP FUNCTION", "DropFunction", Ddl, Nothing),
    ("DROP TEMPORARY FUNCTION", "DropFunction", Ddl, Nothing),
    // The walk finds the table of a branch, by the word TABLE before it.
    ("DROP BRANCH", "DropBranch", Ddl, Nothing),
    ("ALTER BRANCH", "FastForwardBranch", Ddl, Nothing),
    ("SHOW BRANCHES", "ShowBranches", Describe, Nothing),
    ("ALTER FUNCTION", "AlterFunction", Ddl, Nothing),
    ("ALTER TABLE", "AlterTable", Ddl, Table),
    ("ALTER VIEW", "AlterView", Ddl, Table),
    ("ALTER MATERIALIZED VIEW", "AlterMaterializedView", Ddl, Table),
    ("ALTER SCHEMA", "AlterSchema", Ddl, Schema),
    ("ALTER CATALOG", "AlterCatalog", Ddl, Catalog),
    ("COMMENT ON TABLE", "Comment", Ddl, Table),
    ("COMMENT ON VIEW", "Comment", Ddl, Table),
    ("COMMENT ON MATERIALIZED VIEW", "Comment", Ddl, Table),
    ("COMMENT ON COLUMN", "Comment", Ddl, Column),
    ("GRANT", "Grant", Ddl, Privileges),
    ("DENY", "Deny", Ddl, Privileges),
    ("REVOKE", "Revoke", Ddl, Privileges),
    ("USE", "Use", Ddl, Schema),
    ("SET SESSION AUTHORIZATION", "SetSessionAuthorization", Ddl, Nothing),
    ("SET SESSION", "SetSession", Ddl, Nothing),
    ("SET ROLE", "SetRole", Ddl, Nothing),
    ("SET PATH", "SetPath", Ddl, Nothing),
    ("SET TIME ZONE", "SetTimeZone", Ddl, Nothing),
    ("RESET SESSION AUTHORIZATION", "ResetSessionAuthorization", Ddl, Nothing),
    ("RESET SESSION", "ResetSession", Ddl, Nothing),
    ("START TRANSACTION", "StartTransaction", Ddl, Nothing),
    ("COMMIT", "Commit", Ddl, Nothing),
    ("ROLLBACK", "Rollback", Ddl, Nothing),
    ("DEALLOCATE", "Deallocate", Ddl, Nothing),
    ("DESCRIBE INPUT", "DescribeInput", Describe, Nothing),
    ("DESCRIBE OUTPUT", "DescribeOutput", Describe, Nothing),
    ("DESCRIBE", "ShowColumns", Describe, Table),
    ("DESC", "ShowColumns", Describe, Table),
    ("SHOW COLUMNS", "ShowColumns", Describe, Table),
    ("SHOW CREATE TABLE", "ShowCreate", Describe, Table),
    ("SHOW CREATE VIEW", "ShowCreate", Describe, Table),
    ("SHOW CREATE MATERIALIZED VIEW", "ShowCreate", Describe, Table),
    ("SHOW CREATE SCHEMA", "ShowCreate", Describe, Schema),
    ("SHOW CREATE FUNCTION", "ShowCreate", Describe, Nothing),
    ("SHOW STATS FOR", "ShowStats", Describe, Table),
    ("SHOW TABLES", "ShowTables", Describe, Schema),
    ("SHOW SCHEMAS", "ShowSchemas", Describe, Catalog),
    ("SHOW CATALOGS", "ShowCatalogs", Describe, Nothing),
    ("SHOW FUNCTIONS", "ShowFunctions", Describe, Nothing),
    ("SHOW SESSION", "ShowSession", Describe, Nothing),
    ("SHOW GRANTS", "ShowGrants", Describe, Privileges),
    ("SHOW ROLE GRANTS", "ShowRoleGrants", Describe, Nothing),
    ("SHOW ROLES", "ShowRoles", Describe, Nothing),
    ("SHOW CURRENT ROLES", "ShowRoles", Describe, Nothing),
];

const AFTER_CREATE: &[(&str, &str, Category, Target)] = &[
    ("TABLE", "CreateTable", Ddl, Table),
    ("VIEW", "CreateView", Ddl, Table),
    ("MATERIALIZED VIEW", "CreateMaterializedView", Ddl, Table),
    ("SCHEMA", "CreateSchema", Ddl, Schema),
    ("CATALOG", "CreateCatalog", Ddl, Catalog),
    ("ROLE", "CreateRole", Ddl, Nothing),
    ("FUNCTION", "CreateFunction", Ddl, Nothing),
    ("TEMPORARY FUNCTION", "CreateFunction", Ddl, Nothing),
    ("BRANCH", "CreateBranch", Ddl, Nothing),
    ("TYPE", "CreateType", Ddl, Nothing),
    ("VECTOR INDEX", "CreateVectorIndex", Ddl, Indexed),
];

/// What follows the name in an `ALTER`.
const ALTERATIONS: &[(&str, &str, &str, Category)] = &[
    ("AlterTable", "RENAME TO", "RenameTable", Ddl),
    ("AlterTable", "RENAME COLUMN", "RenameColumn", Ddl),
    ("AlterTable", "ADD COLUMN", "AddColumn", Ddl),
    ("AlterTable", "DROP COLUMN", "DropColumn", Ddl),
    ("AlterTable", "ADD", "AddConstraint", Ddl),
    ("AlterTable", "DROP CONSTRAINT", "DropConstraint", Ddl),
    ("AlterTable", "CREATE BRANCH", "CreateBranch", Ddl),
    ("AlterTable", "CREATE OR REPLACE BRANCH", "CreateBranch", Ddl),
    ("AlterTable", "CREATE TAG", "CreateTag", Ddl),
    ("AlterTable", "CREATE OR REPLACE TAG", "CreateTag", Ddl),
    ("AlterTable", "DROP BRANCH", "DropBranch", Ddl),
    ("AlterTable", "DROP TAG", "DropTag", Ddl),
    ("AlterTable", "ALTER COLUMN", "AlterColumn", Ddl),
    ("AlterTable", "ALTER", "AlterColumn", Ddl),
    ("AlterColumn", "SET DATA TYPE", "SetColumnType", Ddl),
    ("AlterColumn", "SET DEFAULT", "SetDefaultValue", Ddl),
    ("AlterColumn", "DROP DEFAULT", "DropDefaultValue", Ddl),
    ("AlterColumn", "DROP NOT NULL", "DropNotNullConstraint", Ddl),
    ("AlterColumn", "SET NOT NULL", "AlterColumnNotNull", Ddl),
    ("AlterView", "REFRESH", "RefreshView", Ddl),
    ("AlterMaterializedView", "EXECUTE", "MaterializedViewExecute", AlterTableExecute),
    ("AlterMaterializedView", "SET AUTHORIZATION", "SetAuthorizationStatement", Ddl),
    ("AlterTable", "SET PROPERTIES", "SetProperties", Ddl),
    ("AlterTable", "SET AUTHORIZATION", "SetAuthorizationStatement", Ddl),
    ("AlterTable", "EXECUTE", "TableExecute", AlterTableExecute),
    ("AlterView", "RENAME TO", "RenameView", Ddl),
    ("AlterView", "SET AUTHORIZATION", "SetAuthorizationStatement", Ddl),
    ("AlterMaterializedView", "RENAME TO", "RenameMaterializedView", Ddl),
    ("AlterMaterializedView", "SET PROPERTIES", "SetProperties", Ddl),
    ("AlterSchema", "RENAME TO", "RenameSchema", Ddl),
    ("AlterSchema", "SET AUTHORIZATION", "SetAuthorizationStatement", Ddl),
];

/// Takes a statement's first words, unless it is a query or is not known.
pub(super) fn take_opening(tokens: &mut Tokens) -> (Kind, Target) {
    if tokens.peek().is_some_and(|first| first.starts_query()) {
        return (Kind::QUERY, Nothing);
    }
    let creates = tokens.take_words("CREATE OR REPLACE") || tokens.take_words("CREATE");
    let found =
        if creates { AFTER_CREATE } else { OPENINGS }.iter().find(|(words, ..)| tokens.take_words(words));
    found.map_or((Kind::UNKNOWN, Nothing), |&(_, name, category, target)| (Kind { name, category }, target))
}

pub(super) fn take_alteration(kind: Kind, tokens: &mut Tokens) -> Kind {
    let found = ALTERATIONS.iter().find(|(of, words, ..)| *of == kind.name && tokens.take_words(words));
    let Some(&(_, _, name, category)) = found else { return kind };
    if name != "AlterColumn" {
        return Kind { name, category };
    }
    tokens.take_name();
    take_alteration(Kind { name, category }, tokens)
}

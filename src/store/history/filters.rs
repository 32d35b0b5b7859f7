//! What a search of history asks for, as SQL.

use sea_orm::DbBackend;
use sea_orm::sea_query::{Condition, Expr, ExprTrait};

use super::Cursor;
use crate::config::KeptSql;

/// Every filter that is set must hold.
#[derive(Clone, Default)]
pub struct Search {
    pub id: Option<String>,
    /// Each of these four lists the spellings of one name, and is no filter if it is empty.
    pub user: Vec<String>,
    pub source: Vec<String>,
    pub group: Vec<String>,
    pub backend: Vec<String>,
    /// Only this user, to the letter.
    pub owner: Option<String>,
    pub outcome: Option<String>,
    pub error: Option<String>,
    pub fingerprint: Option<u64>,
    /// In lower case, with or without its catalog and schema.
    pub table: Option<String>,
    pub tag: Option<String>,
    pub rule: Option<String>,
    /// Part of the statement, in any letter case.
    pub text: Option<String>,
    pub only_shadowed: bool,
    pub from: Option<i64>,
    pub to: Option<i64>,
    pub after: Option<Cursor>,
    pub limit: u64,
    /// Keeps a page small: this many characters of each statement, and no session.
    pub preview: Option<u32>,
    pub abandoned_before: i64,
    pub kept: KeptSql,
}

impl Search {
    /// True if another gateway's row could match.
    pub(super) fn fits_old_rows(&self) -> bool {
        !self.only_shadowed
            && self.fingerprint.is_none()
            && self.backend.is_empty()
            && [&self.outcome, &self.error, &self.table, &self.tag, &self.rule] == [&None; 5]
    }

    /// The column of the statement, cut to the preview.
    pub(crate) fn statement(&self) -> Expr {
        self.preview.map_or_else(
            || Expr::col("query_text"),
            |length| Expr::cust(format!("SUBSTR(query_text, 1, {length})")),
        )
    }

    /// On the columns that both tables have. `column` gives the expression for each.
    pub(crate) fn shared_filters(
        &self,
        backend: DbBackend,
        column: impl Fn(&'static str) -> Expr,
    ) -> Condition {
        let created = || column("created");
        let after = self.after.as_ref().map(|after| {
            let older = created().lt(after.created).or(Expr::col("query_id").lt(&after.id));
            created().lte(after.created).and(older)
        });
        let one_of =
            |name, spellings: &[String]| (!spellings.is_empty()).then(|| column(name).is_in(spellings));
        Condition::all()
            .add_option(self.id.as_ref().map(|id| Expr::col("query_id").eq(id)))
            .add_option(one_of("user_name", &self.user))
            .add_option(self.owner.as_ref().map(|owner| is_exactly(backend, column("user_name"), owner)))
            .add_option(one_of("source", &self.source))
            .add_option(one_of("routing_group", &self.group))
            .add_option(self.from.map(|from| created().gte(from)))
            .add_option(self.to.map(|to| created().lt(to)))
            .add_option(after)
            .add_option(self.text.as_ref().map(|text| contains(backend, column("query_text"), text)))
    }

    /// On Segue's own table.
    pub(super) fn own_filters(&self, backend: DbBackend, column: impl Fn(&'static str) -> Expr) -> Condition {
        let is_live = || column("outcome").is_null().and(Expr::col("seen_at").gte(self.abandoned_before));
        let outcome = self.outcome.as_deref().map(|outcome| match outcome {
            "running" => is_live(),
            "waiting" => is_live().and(Expr::col("backend_url").is_null()),
            "abandoned" => column("outcome").is_null().and(Expr::col("seen_at").lt(self.abandoned_before)),
            ended => column("outcome").eq(ended),
        });
        let lists = |list, item: &str| contains(backend, Expr::col(list), item);
        let table = self.table.as_ref().map(|name| {
            let quoted = serde_json::json!(name).to_string();
            lists("table_names", &quoted).or(lists("table_names", &format!(".{}", &quoted[1..])))
        });
        let has_shadow =
            "EXISTS (SELECT 1 FROM segue_shadow WHERE segue_shadow.query_id = segue_query.query_id)";
        self.shared_filters(backend, &column)
            .add(Expr::col("query_text").is_not_null())
            .add_option(outcome)
            .add_option((!self.backend.is_empty()).then(|| column("backend").is_in(&self.backend)))
            .add_option(self.error.as_ref().map(|name| column("error_name").eq(name)))
            .add_option(
                self.fingerprint.map(|fingerprint| column("fingerprint").eq(fingerprint.cast_signed())),
            )
            .add_option(table)
            .add_option(
                self.tag.as_ref().map(|tag| lists("client_tags", &serde_json::json!(tag).to_string())),
            )
            .add_option(
                self.rule.as_ref().map(|rule| lists("rule_names", &serde_json::json!(rule).to_string())),
            )
            .add_option(self.only_shadowed.then(|| Expr::cust(has_shadow)))
    }
}

/// MySQL's collations ignore letter case, accents or spaces at the end.
pub fn is_exactly(backend: DbBackend, column: Expr, text: &str) -> Expr {
    match backend {
        DbBackend::MySql => Expr::cust_with_exprs(
            "CAST(CONVERT(? USING utf8mb4) AS BINARY) = CAST(? AS BINARY)",
            [column, Expr::val(text)],
        ),
        _ => column.eq(text),
    }
}

/// Holds if the column has this text, in any letter case.
pub fn contains(backend: DbBackend, column: Expr, text: &str) -> Expr {
    let like = format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_"));
    // SQLite knows only the cases of ASCII, and so may PostgreSQL. For other text, both cases of each letter are listed.
    let spelled = |escape: fn(char) -> String| {
        let each = text.chars().map(|letter| {
            let cases = [letter.to_lowercase().to_string(), letter.to_uppercase().to_string()];
            let single = cases.iter().filter(|case| case.chars().count() == 1).map(String::as_str);
            if letter.is_alphabetic() {
                format!("[{letter}{}]", single.collect::<String>())
            } else {
                escape(letter)
            }
        });
        each.collect::<String>()
    };
    let (sql, pattern) = match (backend, text.is_ascii()) {
        // Its usual collations take any emoji for any other.
        (DbBackend::MySql, _) => ("LOWER(?) COLLATE utf8mb4_bin LIKE LOWER(?) ESCAPE '!'", like),
        (DbBackend::Postgres, true) => ("$1 ILIKE $2 ESCAPE '!'", like),
        (DbBackend::Postgres, false) => (
            "$1 ~ $2",
            spelled(|sign| if sign.is_ascii_punctuation() { format!("\\{sign}") } else { sign.into() }),
        ),
        (_, true) => ("? LIKE ? ESCAPE '!'", like),
        (_, false) => {
            let pattern =
                spelled(|sign| if "*?[".contains(sign) { format!("[{sign}]") } else { sign.into() });
            ("? GLOB ?", format!("*{pattern}*"))
        }
    };
    Expr::cust_with_exprs(sql, [column, Expr::val(pattern)])
}

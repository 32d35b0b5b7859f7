//! Takes the secrets out of a statement and its session.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::config::KeptSql;
use crate::sql::{self, Context, Facts};

#[derive(Default)]
pub(super) struct Texts {
    pub sql: String,
    pub session: BTreeMap<String, String>,
    pub prepared: BTreeMap<String, String>,
}

impl Texts {
    pub fn facts(&self, catalog: Option<&str>, schema: Option<&str>) -> Facts {
        let prepared = |name: &str| self.prepared_named(name).map(|(_, text)| text.clone());
        sql::analyze(self.sql.as_bytes(), &Context { prepared: &prepared, catalog, schema })
    }

    /// True if that changes what the statement does. A prepared statement that it does not execute is no matter.
    pub fn mask(&mut self, kept: KeptSql) -> bool {
        if kept == KeptSql::None {
            *self = Self::default();
            return true;
        }
        let without_secrets = |text: &str, context: &Context| {
            let masked = sql::without_secrets(text.as_bytes(), context);
            let masked =
                if kept == KeptSql::Masked { sql::without_literals(&masked) } else { (*masked).into() };
            storable(&String::from_utf8_lossy(&masked))
        };
        let executed = RefCell::new(Vec::new());
        let prepared = |name: &str| {
            let (key, text) = self.prepared_named(name)?;
            executed.borrow_mut().push(key.clone());
            Some(text.clone())
        };
        let masked = without_secrets(&self.sql, &Context { prepared: &prepared, ..Context::NONE });
        let mut has_changed = replace(&mut self.sql, masked);
        for (name, text) in &mut self.prepared {
            let masked = without_secrets(text, &Context::NONE);
            has_changed |= replace(text, masked) && executed.borrow().contains(name);
        }
        for (name, value) in &mut self.session {
            let masked = sql::property_without_secrets(name, value).into_owned();
            has_changed |= replace(value, masked);
        }
        has_changed
    }

    fn prepared_named(&self, name: &str) -> Option<(&String, &String)> {
        self.prepared.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))
    }
}

/// True if the new text is another.
fn replace(text: &mut String, new: String) -> bool {
    std::mem::replace(text, new) != *text
}

/// For a source or a client tag.
pub fn label_without_secrets(text: &str) -> String {
    sql::property_without_secrets("", text).into_owned()
}

/// PostgreSQL cannot store a NUL.
pub(super) fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

//! What became of one query.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Match,
    /// The answers differ no more than the control's own do, or than the query allows.
    NonDeterministic,
    /// The query itself is at fault.
    SameError,
    Interrupted,
    /// The answers differ, and nothing shows whether both are right.
    Inconclusive,
    SchemaMismatch,
    RowCountMismatch,
    ValueMismatch,
    OrderMismatch,
    Failed,
    TestFailed,
    ControlFailed,
    BothFailed,
}

impl Verdict {
    pub fn is_mismatch(self) -> bool {
        (Self::SchemaMismatch..=Self::OrderMismatch).contains(&self)
    }

    pub fn is_failure(self) -> bool {
        self >= Self::Failed
    }

    /// It fails the run, unless a flag allows it.
    pub fn is_problem(self) -> bool {
        self >= Self::Inconclusive
    }

    /// Both sides gave an answer.
    pub fn is_compared(self) -> bool {
        matches!(self, Self::Match | Self::NonDeterministic | Self::Inconclusive) || self.is_mismatch()
    }

    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().replace('_', " ")
    }
}

//! What became of one query.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, serde::Deserialize)]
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
    /// From the name and the type of the control's error, and of the test's. `None` if neither failed.
    pub fn of_errors(errors: [Option<(&str, &str)>; 2]) -> Option<Self> {
        Some(match errors {
            [Some((one, "USER_ERROR")), Some((other, _))] if one == other => Self::SameError,
            [Some(_), Some(_)] => Self::BothFailed,
            [Some(_), None] => Self::ControlFailed,
            [None, Some(_)] => Self::TestFailed,
            [None, None] => return None,
        })
    }

    pub fn code(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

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
        self.code().replace('_', " ")
    }
}

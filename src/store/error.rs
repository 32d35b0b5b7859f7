use sea_orm::{DbErr, RuntimeErr};
use sqlx::error::{DatabaseError, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// It lost to another transaction, and can be run again.
    #[error("the database is busy with another change; try again")]
    Contended,
    #[error("the database is unavailable: {0}")]
    NoDatabase(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotFound(String),
}

impl StoreError {
    /// For an edit that was made on an old view of what it changes.
    pub(super) fn stale(what: &str) -> Self {
        Self::Conflict(format!("{what} since you read it; read it again, and repeat your edit"))
    }

    /// True if the same work may succeed later.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::NoDatabase(_) | Self::Contended)
    }
}

impl From<DbErr> for StoreError {
    fn from(error: DbErr) -> Self {
        let Some(cause) = reported_by_database(&error) else { return Self::Unavailable(error.to_string()) };
        let state = cause.code().unwrap_or_default();
        let refusal = format!("the database refused it: {}", cause.message());
        match cause.kind() {
            ErrorKind::UniqueViolation | ErrorKind::ForeignKeyViolation => Self::Conflict(refusal),
            ErrorKind::NotNullViolation | ErrorKind::CheckViolation => Self::Invalid(refusal),
            _ if state == "3D000"
                || refusal.contains("Unknown database")
                || refusal.contains("' to database '") =>
            {
                Self::NoDatabase(cause.message().to_owned())
            }
            _ if state == "40001" || state == "40P01" => Self::Contended,
            // SQLSTATE class 22 is bad data. MySQL files text that a Latin-1 column can't hold elsewhere.
            _ if (state.len() == 5 && state.starts_with("22"))
                || refusal.contains("Incorrect string value") =>
            {
                Self::Invalid(refusal)
            }
            _ => Self::Unavailable(cause.message().to_owned()),
        }
    }
}

pub(super) fn reported_by_database(error: &DbErr) -> Option<&dyn DatabaseError> {
    match error {
        DbErr::Conn(RuntimeErr::SqlxError(cause))
        | DbErr::Exec(RuntimeErr::SqlxError(cause))
        | DbErr::Query(RuntimeErr::SqlxError(cause)) => cause.as_database_error(),
        _ => None,
    }
}

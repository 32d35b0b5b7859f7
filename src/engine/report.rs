//! What a cluster says of a run: what it has cost, and why it failed.

/// An error's message is cut to this many bytes.
pub const MAX_ERROR_MESSAGE: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub cost: Cost,
    pub error: Option<RunError>,
}

/// A figure is `None` if the cluster did not give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub queued_millis: Option<u64>,
    /// This includes the time that it was queued.
    pub elapsed_millis: Option<u64>,
    pub cpu_millis: Option<u64>,
    pub processed_rows: Option<u64>,
    pub processed_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunError {
    pub name: String,
    /// It may quote the statement, or a table's data.
    pub message: String,
    pub line: Option<u64>,
    pub column: Option<u64>,
}

impl Report {
    /// For an error of which only the name is known.
    pub fn of_error(name: Option<&str>) -> Self {
        Self {
            error: name.map(|name| RunError { name: name.to_owned(), ..RunError::default() }),
            ..Self::default()
        }
    }

    pub fn error_name(&self) -> Option<&str> {
        self.error.as_ref().map(|error| &*error.name)
    }
}

//! Connections to one database, with a deadline on every use.

use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use sea_orm::{
    ConnectOptions, ConnectionTrait, Database, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr,
    IsolationLevel, SqliteTransactionMode, Statement, TransactionOptions, TransactionTrait,
};
use sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous};
use url::{Position, Url};

use super::StoreError;
use crate::config::DatabaseUrl;

const DEADLINE: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Of the first host on the last. With the time to connect, it is within the deadline.
const HEAD_START: Duration = Duration::from_secs(1);
/// A new index on a large history takes minutes.
const MIGRATION_DEADLINE: Duration = Duration::from_secs(1800);
/// For each connection. Statements with lists are large, and seldom the same twice.
const PREPARED: usize = 24;

pub struct Pool {
    pub url: DatabaseUrl,
    size: u32,
    open: Mutex<Option<DatabaseConnection>>,
}

impl Pool {
    pub fn new(url: DatabaseUrl, size: u32) -> Self {
        Self { url, size, open: Mutex::new(None) }
    }

    pub async fn with<T, F>(&self, work: impl FnOnce(DatabaseConnection) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let attempt = async {
            let open = self.open.lock().clone();
            let connection = match open {
                Some(connection) => connection,
                None => {
                    let connection = self.connect(self.size).await?;
                    self.open.lock().get_or_insert(connection).clone()
                }
            };
            work(connection).await
        };
        let result = tokio::time::timeout(DEADLINE, attempt).await.unwrap_or_else(|_| {
            // A connection to a server that has vanished would hold its place in the pool for good.
            self.disconnect();
            Err(timed_out())
        });
        // The server may have become a standby, and another may take writes now.
        if let (Err(StoreError::Unavailable(_)), DatabaseUrl::Server(_)) = (&result, &self.url) {
            self.disconnect();
        }
        result
    }

    /// Fails if another of the hosts should be used. No write would show that, as MySQL's `root` can write to a standby.
    pub async fn check_host(&self) -> Result<(), StoreError> {
        match &self.url {
            DatabaseUrl::Server(urls) if urls.len() > 1 => {
                self.with(async |db| {
                    check_writable(&db).await.map_err(|error| StoreError::Unavailable(error.to_string()))
                })
                .await
            }
            _ => Ok(()),
        }
    }

    pub fn disconnect(&self) {
        *self.open.lock() = None;
    }

    #[cfg(test)]
    pub fn is_connected(&self) -> bool {
        self.open.lock().is_some()
    }

    /// Runs `steps` while no other instance is running its own.
    pub async fn migrate(
        &self,
        steps: impl AsyncFnOnce(&DatabaseTransaction) -> Result<(), DbErr>,
    ) -> Result<(), StoreError> {
        let attempt = async {
            // MySQL's lock lasts as long as its connection, so this one is not shared.
            let connection = self.connect(1).await?;
            let transaction = begin_writing(&connection).await?;
            let lock = match connection.get_database_backend() {
                DbBackend::MySql => Some("SELECT GET_LOCK('segue_migration', 3600)"),
                DbBackend::Postgres => {
                    Some("SELECT pg_advisory_xact_lock(hashtext('segue_migration'))::text")
                }
                _ => None,
            };
            if let Some(lock) = lock {
                transaction
                    .query_one_raw(Statement::from_string(connection.get_database_backend(), lock))
                    .await?;
            }
            steps(&transaction).await?;
            transaction.commit().await?;
            Ok(connection.close().await?)
        };
        tokio::time::timeout(MIGRATION_DEADLINE, attempt).await.unwrap_or_else(|_| Err(timed_out()))
    }

    async fn connect(&self, size: u32) -> Result<DatabaseConnection, DbErr> {
        match &self.url {
            DatabaseUrl::Server(urls) if urls.len() == 1 => open(server_options(&urls[0]), size).await,
            DatabaseUrl::Server(urls) => connect_to_writable(urls, size).await,
            DatabaseUrl::Sqlite(path) => {
                let path = path.clone();
                let mut options = ConnectOptions::new("sqlite://unused");
                options.map_sqlx_sqlite_opts(move |sqlite| {
                    let sqlite = sqlite.filename(&path).create_if_missing(true).busy_timeout(CONNECT_TIMEOUT);
                    sqlite
                        .statement_cache_capacity(PREPARED)
                        .journal_mode(SqliteJournalMode::Wal)
                        .synchronous(SqliteSynchronous::Full)
                });
                open(options, size).await
            }
        }
    }
}

fn server_options(url: &Url) -> ConnectOptions {
    let mut options = ConnectOptions::new(url.as_str());
    options.map_sqlx_mysql_opts(|mysql| mysql.statement_cache_capacity(PREPARED));
    options.map_sqlx_postgres_opts(|postgres| postgres.statement_cache_capacity(PREPARED));
    options
}

async fn open(mut options: ConnectOptions, size: u32) -> Result<DatabaseConnection, DbErr> {
    options.max_connections(size).acquire_timeout(CONNECT_TIMEOUT).sqlx_logging(false);
    // Unboxed, it would be part of every future that uses the database, and too deep for the compiler.
    Database::connect(options).boxed().await
}

async fn check_writable(connection: &DatabaseConnection) -> Result<(), DbErr> {
    let backend = connection.get_database_backend();
    let ask = match backend {
        DbBackend::MySql => "SELECT CAST(@@global.read_only AS CHAR)",
        _ => "SELECT current_setting('transaction_read_only')",
    };
    let row = connection.query_one_raw(Statement::from_string(backend, ask)).await?;
    let is_read_only: Option<String> = row.map(|row| row.try_get_by_index(0)).transpose()?;
    match is_read_only.unwrap_or_default().to_ascii_lowercase().as_str() {
        "0" | "off" => Ok(()),
        _ => Err(DbErr::Custom("it is read-only".to_owned())),
    }
}

/// Each host has a head start on the next. So if several take writes, all instances choose the first.
async fn connect_to_writable(urls: &[Url], size: u32) -> Result<DatabaseConnection, DbErr> {
    let connect = async |(index, url): (usize, &Url)| {
        tokio::time::sleep(HEAD_START * index as u32 / (urls.len() as u32 - 1)).await;
        let connection = open(server_options(url), size).await?;
        check_writable(&connection).await.map(|()| connection)
    };
    let (mut attempts, mut problems) = (FuturesUnordered::new(), Vec::new());
    for host @ (_, url) in urls.iter().enumerate() {
        attempts.push(connect(host).map(move |result| (url, result)));
    }
    while let Some((url, result)) = attempts.next().await {
        match result {
            Ok(connection) => return Ok(connection),
            Err(error) => {
                problems.push(format!("{}: {error}", &url[Position::BeforeHost..Position::AfterPort]))
            }
        }
    }
    Err(DbErr::Custom(format!("no host takes writes ({})", problems.join("; "))))
}

/// A transaction that acts as if no other ran beside it. Its work may fail with `Contended`.
pub async fn begin_alone(connection: &DatabaseConnection) -> Result<DatabaseTransaction, DbErr> {
    let is_sqlite = connection.get_database_backend() == DbBackend::Sqlite;
    begin(connection, (!is_sqlite).then_some(IsolationLevel::Serializable)).await
}

/// On SQLite it waits for the write lock. One that began by reading would fail at once if another had it.
pub async fn begin_writing(connection: &DatabaseConnection) -> Result<DatabaseTransaction, DbErr> {
    begin(connection, None).await
}

async fn begin(
    connection: &DatabaseConnection,
    isolation_level: Option<IsolationLevel>,
) -> Result<DatabaseTransaction, DbErr> {
    let sqlite_transaction_mode = Some(SqliteTransactionMode::Immediate);
    connection
        .begin_with_options(TransactionOptions {
            isolation_level,
            access_mode: None,
            sqlite_transaction_mode,
        })
        .await
}

/// Repeats a transaction that lost to another.
pub async fn retrying<T, F>(transaction: impl Fn() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    for attempt in 1..=10 {
        match transaction().await {
            Err(StoreError::Contended) => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..20 * attempt))).await
            }
            done => return done,
        }
    }
    Err(StoreError::Contended)
}

fn timed_out() -> StoreError {
    StoreError::Unavailable("it did not answer in time".to_owned())
}

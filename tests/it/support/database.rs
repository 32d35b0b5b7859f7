//! Real database servers, each in a folder of its own.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr, Statement};
use tempfile::TempDir;

use super::{cache_file, eventually, free_address, installed, on_exit, output_of};

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Sqlite,
    MariaDb,
    MySql,
    Postgres,
}

pub struct Database {
    pub kind: Kind,
    pub port: u16,
    command: Option<Command>,
    /// The server, and what kills it if the tests are killed.
    running: Option<(Child, Child)>,
    folder: TempDir,
}

impl Database {
    /// `None` if the server is not installed.
    pub async fn start(kind: Kind) -> Option<Self> {
        Self::start_from(kind, None).await
    }

    /// A PostgreSQL server that replicates this one.
    pub async fn standby(&self) -> Self {
        Self::start_from(Kind::Postgres, Some(self.port)).await.unwrap()
    }

    async fn start_from(kind: Kind, primary: Option<u16>) -> Option<Self> {
        let (folder, port) = (TempDir::new().unwrap(), free_address().port());
        let home = folder.path().display();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let command = |program: PathBuf, args: String| {
            let mut command = Command::new(program);
            command.args(args.split_whitespace()).current_dir(&folder).process_group(0);
            // PostgreSQL refuses to run as root.
            if is_root && kind == Kind::Postgres {
                std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let user = if is_root { "--user=root" } else { "" };
        let files = format!(
            "--no-defaults {user} --datadir={home}/data --tmpdir={home} --innodb-flush-log-at-trx-commit=2"
        );
        let listen = format!("{files} --port={port} --bind-address=127.0.0.1 --socket={home}/socket");
        let steps = match kind {
            Kind::Sqlite => None,
            Kind::MariaDb => Some((
                command(
                    installed("/usr/bin/mariadb-install-db".into())?,
                    format!("{files} --auth-root-authentication-method=normal"),
                ),
                command("/usr/sbin/mariadbd".into(), listen),
            )),
            Kind::MySql => {
                let server = installed(cache_file("mysql/bin/mysqld"))?;
                let serve = format!("{listen} --mysqlx=OFF --skip-log-bin --performance-schema=OFF");
                Some((
                    command(server.clone(), format!("{files} --initialize-insecure")),
                    command(server, serve),
                ))
            }
            Kind::Postgres => {
                let versions = std::fs::read_dir(installed("/usr/lib/postgresql".into())?).unwrap();
                let bin = versions.map(|version| version.unwrap().path()).max()?.join("bin");
                let (program, options) = match primary {
                    None => ("initdb", "-A trust -E UTF8 --no-locale".to_owned()),
                    Some(port) => ("pg_basebackup", format!("-h 127.0.0.1 -p {port} -R -c fast")),
                };
                Some((
                    command(bin.join(program), format!("-D {home}/data -U root --no-sync {options}")),
                    command(
                        bin.join("postgres"),
                        format!("-D {home}/data -p {port} -h 127.0.0.1 -k {home} -F"),
                    ),
                ))
            }
        };
        let mut database = Self { kind, port, command: None, running: None, folder };
        if let Some((prepare, serve)) = steps {
            output_of(prepare).await;
            database.command = Some(serve);
            database.launch().await;
        }
        Some(database)
    }

    pub async fn launch(&mut self) {
        let server =
            self.command.as_mut().unwrap().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let killer = on_exit(r#"kill -KILL "-$1""#, &[Path::new(&server.id().to_string())]);
        self.running = Some((server, killer));
        eventually("the database answers", async || self.connect(self.system()).await.is_ok()).await;
    }

    pub fn kill(&mut self) {
        if let Some((mut server, mut killer)) = self.running.take() {
            killer.wait().unwrap();
            server.wait().unwrap();
        }
    }

    pub fn signal(&self, name: &str) {
        let pid = self.running.as_ref().unwrap().0.id().to_string();
        assert!(Command::new("kill").args([&format!("-{name}"), &pid]).status().unwrap().success());
    }

    /// Makes PostgreSQL offer TLS, with a certificate from the tests' authority.
    pub async fn use_tls(&self) {
        let (file, owner) =
            (self.folder.path().join("tls.pem"), self.folder.path().metadata().unwrap().uid());
        std::fs::write(&file, super::pki::issue()).unwrap();
        std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(&file, Some(owner), None).unwrap();
        let file = file.display().to_string();
        for (name, value) in [("ssl_cert_file", &*file), ("ssl_key_file", &file), ("ssl", "on")] {
            self.run("postgres", &format!("ALTER SYSTEM SET {name} = '{value}'")).await;
        }
        self.signal("HUP");
        eventually("TLS is on", async || self.texts("postgres", "SHOW ssl").await == ["on"]).await;
    }

    fn system(&self) -> &'static str {
        if self.kind == Kind::Postgres { "postgres" } else { "mysql" }
    }

    /// Of SQLite.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}.db"))
    }

    fn url(&self, name: &str) -> String {
        match self.kind {
            Kind::Sqlite => format!("sqlite://{}", self.file(name).display()),
            Kind::Postgres => format!("postgres://root@127.0.0.1:{}/{name}", self.port),
            _ => format!("mysql://root@127.0.0.1:{}/{name}", self.port),
        }
    }

    async fn connect(&self, name: &str) -> Result<DatabaseConnection, DbErr> {
        let options = if self.kind == Kind::Sqlite { "?mode=rwc" } else { "" };
        sea_orm::Database::connect(self.url(name) + options).await
    }

    /// Makes an empty database, and returns the line of configuration for it.
    pub async fn create(&self, name: &str) -> String {
        match self.kind {
            Kind::Sqlite => self.run(name, "PRAGMA journal_mode=WAL").await,
            Kind::Postgres => self.run(self.system(), &format!("CREATE DATABASE {name}")).await,
            // The default of MySQL 5.7, which presto-gateway documents.
            _ => self.run(self.system(), &format!("CREATE DATABASE {name} CHARACTER SET latin1")).await,
        }
        format!("database: '{}'\n", self.url(name))
    }

    pub async fn run(&self, name: &str, sql: &str) {
        let db = self.connect(name).await.unwrap();
        db.execute_unprepared(sql).await.unwrap();
        db.close().await.unwrap();
    }

    /// The first column of each row.
    pub async fn texts(&self, name: &str, sql: &str) -> Vec<String> {
        let db = self.connect(name).await.unwrap();
        let rows = db.query_all_raw(Statement::from_string(db.get_database_backend(), sql)).await.unwrap();
        db.close().await.unwrap();
        rows.iter().map(|row| row.try_get_by_index(0).unwrap()).collect()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.kill();
    }
}

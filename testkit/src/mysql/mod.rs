//! Real MySQL and MariaDB servers that are set up for capture, and the comparison of two databases.
//!
//! Every query goes through the server's own client program, so nothing here shares code with the
//! product.

mod client;
mod compare;
mod kind;
mod replication;
mod template;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::net::UnixStream;

pub use self::client::MysqlSession;
pub use self::compare::MysqlDatabase;
pub use self::kind::MysqlKind;
use crate::daemon::{Daemon, Log};
use crate::{Address, until};

/// Makes two tests, `NAME::on_mysql` and `NAME::on_mariadb`, of each `async fn NAME(MysqlKind)`.
///
/// Where MySQL cannot be had, `scripts/test` leaves out the tests that have `on_mysql` in their
/// names, and says so. A test that needs MySQL and is written by hand must be named so too.
#[macro_export]
macro_rules! on_both_engines {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn on_mysql() {
                super::$name($crate::MysqlKind::Mysql).await;
            }

            #[tokio::test]
            async fn on_mariadb() {
                super::$name($crate::MysqlKind::Mariadb).await;
            }
        }
    )+};
}

/// Describes a [`Mysql`] to start.
#[derive(Debug)]
#[must_use]
pub struct MysqlBuilder {
    kind: MysqlKind,
    settings: Vec<(String, String)>,
    files: Vec<(String, Vec<u8>)>,
    durable: bool,
    quiet: bool,
}

impl MysqlBuilder {
    /// Adds a line to the server's option file, or a bare option if `value` is empty. The last for
    /// a name counts.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Puts a file in its data directory, where a setting finds it by its name.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), content.into()));
        self
    }

    /// Offers TLS. Both are PEM. Without this MariaDB has none, and MySQL signs its own certificate.
    pub fn tls(self, certificate: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let files = self.file("server.crt", certificate).file("server.key", key);
        files.setting("ssl_cert", "server.crt").setting("ssl_key", "server.key")
    }

    /// Leaves the server its own way of syncing files, as a measurement needs.
    pub fn durable(mut self) -> Self {
        self.durable = true;
        self
    }

    /// For use outside a test harness: prints the log only on a panic.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Creates the server's files, starts it, and waits until it takes connections.
    pub async fn start(self) -> Mysql {
        let Self { kind, quiet, .. } = self;
        let directory = TempDir::with_prefix("mysql-").expect("a temporary directory");
        let data_dir = directory.path().join("data");
        template::copy(kind, &data_dir).await;
        let address = Address::reserve();
        let title = format!("{kind} at {address}");
        let log = Log { path: directory.path().join("log"), title, quiet };
        let server = Mysql { daemon: Mutex::default(), log, kind, data_dir, directory, address };

        let mut options = format!(
            "[mysqld]\nbind_address = 127.0.0.1\nport = {0}\nserver_id = {0}\n",
            server.port()
        );
        let paths = [
            ("datadir", &*server.data_dir),
            ("socket", &server.socket()),
            ("tmpdir", server.directory.path()),
        ];
        let paths = paths.map(|(name, path)| (name, path.to_str().expect("a path in UTF-8")));
        let own = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in kind.settings(self.durable).into_iter().chain(paths).chain(own) {
            options += &match value {
                "" => format!("{name}\n"),
                _ => format!("{name} = \"{}\"\n", value.replace('\\', "\\\\")),
            };
        }
        fs::write(server.option_file(), options).expect("the directory is ours");
        for (name, content) in &self.files {
            fs::write(server.data_dir.join(name), content).expect("the directory is ours");
        }
        server.start().await;
        server
    }
}

/// A server that logs whole rows with GTIDs, and whose `root` needs no password. Dropping it ends
/// the server and deletes its files, and prints the end of its log.
///
/// Wherever a method takes a database, `""` means none.
#[derive(Debug)]
pub struct Mysql {
    // The order is that of dropping: the process, and then its files.
    daemon: Mutex<Option<Daemon>>,
    log: Log,
    kind: MysqlKind,
    data_dir: PathBuf,
    directory: TempDir,
    address: Address,
}

impl Mysql {
    /// Starts a server of the caller's own.
    pub async fn new(kind: MysqlKind) -> Self {
        Self::builder(kind).start().await
    }

    /// One server of a kind for all who hold it at the same time. They must not stop it, purge its
    /// binlog or change a global setting, and must keep the names of their databases and users apart.
    pub async fn shared(kind: MysqlKind) -> Arc<Self> {
        static SHARED: [tokio::sync::Mutex<Weak<Mysql>>; 2] =
            [const { tokio::sync::Mutex::const_new(Weak::new()) }; 2];
        let mut shared = SHARED[kind as usize].lock().await;
        if let Some(server) = shared.upgrade() {
            return server;
        }
        let server = Arc::new(Self::new(kind).await);
        *shared = Arc::downgrade(&server);
        server
    }

    /// Like [`new`](Self::new), with options.
    pub fn builder(kind: MysqlKind) -> MysqlBuilder {
        MysqlBuilder { kind, settings: Vec::new(), files: Vec::new(), durable: false, quiet: false }
    }

    pub fn kind(&self) -> MysqlKind {
        self.kind
    }

    /// Its `host:port`.
    pub fn address(&self) -> &str {
        self.address.as_str()
    }

    /// Its TCP port, which is also its `server_id`.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Its data directory, which has the binlog as `binlog.000001` and so on.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Root's URL for a database.
    pub fn url(&self, database: &str) -> String {
        self.url_as("root", database)
    }

    /// The URL for `user`, or `user:password`. Neither argument is escaped.
    pub fn url_as(&self, user: &str, database: &str) -> String {
        format!("mysql://{user}@{}/{database}", self.address)
    }

    /// Creates an empty database, and returns its [`url`](Self::url).
    pub async fn create_database(&self, name: &str) -> String {
        self.sql("", &format!("CREATE DATABASE {}", quoted(name))).await;
        self.url(name)
    }

    /// One of its databases, to compare with another.
    pub fn database<'a>(&'a self, name: &'a str) -> MysqlDatabase<'a> {
        MysqlDatabase { server: self, name }
    }

    /// All that it has logged, in every run so far.
    pub fn log(&self) -> String {
        self.log.read()
    }

    /// Whether it has been started, and not been killed or stopped since.
    pub fn is_up(&self) -> bool {
        self.daemon().is_some()
    }

    /// Starts it again after a kill or a stop, and waits until it takes connections.
    pub async fn start(&self) {
        let kind = self.kind;
        assert!(!self.is_up(), "{kind} is running already");
        let command =
            kind.server_command(&format!("--defaults-file={}", self.option_file().display()));
        *self.daemon() = Some(Daemon::spawn(command, &self.log, Signal::KILL));
        until(&format!("{kind} to start"), async || {
            assert!(!self.with_daemon(Daemon::has_ended), "{kind} did not start:\n{}", self.log());
            // The first is only to spare the starting of clients.
            UnixStream::connect(self.socket()).await.is_ok()
                && self.try_sql("", "DO 1").await.is_ok()
        })
        .await;
    }

    /// Sends it SIGKILL, and returns once it is gone.
    pub fn kill(&self) {
        let daemon = self.daemon().take();
        daemon.expect("the server is running").kill();
    }

    /// Has it shut down cleanly, and waits for that.
    pub async fn stop(&self) {
        self.with_daemon(|daemon| daemon.signal(Signal::TERM));
        let what = format!("{} to stop", self.kind);
        until(&what, async || self.with_daemon(Daemon::has_ended)).await;
        *self.daemon() = None;
    }

    fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    fn option_file(&self) -> PathBuf {
        self.directory.path().join("my.cnf")
    }

    fn with_daemon<T>(&self, action: impl FnOnce(&mut Daemon) -> T) -> T {
        action(self.daemon().as_mut().expect("the server is running"))
    }

    fn daemon(&self) -> MutexGuard<'_, Option<Daemon>> {
        self.daemon.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

//! A database of any engine, for tests that do the same on each.

use std::sync::Arc;

use crate::{Mysql, MysqlKind, Postgres};

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    Mysql,
    Mariadb,
}

impl From<MysqlKind> for Engine {
    fn from(kind: MysqlKind) -> Self {
        kind.choose(Self::Mysql, Self::Mariadb)
    }
}

/// A server of any engine.
#[derive(Clone, Debug)]
pub enum Server {
    Postgres(Arc<Postgres>),
    Mysql(Arc<Mysql>),
}

impl Server {
    /// On the terms of [`Postgres::shared`] and [`Mysql::shared`].
    pub async fn shared(engine: Engine) -> Self {
        match engine {
            Engine::Postgres => Self::Postgres(Postgres::shared().await),
            Engine::Mysql => Self::Mysql(Mysql::shared(MysqlKind::Mysql).await),
            Engine::Mariadb => Self::Mysql(Mysql::shared(MysqlKind::Mariadb).await),
        }
    }

    /// Creates an empty database.
    pub async fn create_database(&self, name: &str) -> Database {
        match self {
            Self::Postgres(server) => server.create_database(name).await,
            Self::Mysql(server) => server.create_database(name).await,
        };
        self.database(name)
    }

    /// A database that is there already.
    pub fn database(&self, name: &str) -> Database {
        let url = match self {
            Self::Postgres(server) => server.url(name),
            Self::Mysql(server) => server.url(name),
        };
        Database { server: self.clone(), name: name.to_owned(), url }
    }
}

/// It keeps its server running.
#[derive(Clone, Debug)]
pub struct Database {
    pub server: Server,
    pub name: String,
    /// The superuser's.
    pub url: String,
}

impl Database {
    /// Creates an empty one on the [shared](Server::shared) server.
    pub async fn create(engine: Engine, name: &str) -> Self {
        Server::shared(engine).await.create_database(name).await
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.server, Server::Postgres(_))
    }

    /// As [`Postgres::psql`] or [`Mysql::sql`].
    pub async fn sql(&self, script: &str) -> String {
        match &self.server {
            Server::Postgres(server) => server.psql(&self.name, script).await,
            Server::Mysql(server) => server.sql(&self.name, script).await,
        }
    }

    /// The lines of [`sql`](Self::sql) as they are on every engine: sorted, with nothing for NULL.
    pub async fn rows(&self, query: &str) -> Vec<String> {
        let text = self.sql(query).await.replace("NULL", "");
        let mut rows = Vec::from_iter(text.lines().map(str::to_owned));
        rows.sort();
        rows
    }
}

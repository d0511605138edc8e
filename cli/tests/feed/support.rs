//! A node that takes events, and databases whose rows can be compared.

use std::collections::BTreeMap;
use std::sync::Arc;

use forebay_testkit::{Cli, Cluster, Mysql, MysqlKind, Postgres};
use tokio_postgres::SimpleQueryMessage;

pub struct Feed(pub Cluster);

impl Feed {
    pub async fn start() -> Self {
        Self(Cluster::start(env!("CARGO_BIN_EXE_forebay"), 1).await)
    }

    /// As Debezium Server does, to the stream `NAME-events`.
    pub async fn post(&self, name: &str, bodies: impl IntoIterator<Item = impl ToString>) {
        let (node, http) = (self.0.node(0), self.0.http());
        for body in bodies {
            let request = http.post(format!("{}/v1/debezium/{name}-events", node.url()));
            let request = request.header("content-type", "application/json");
            let answer = request.body(body.to_string()).send().await.unwrap();
            assert_eq!(answer.status(), 200, "{:?}", answer.text().await);
        }
    }

    pub fn create(&self, name: &str, targets: &[&Database], flags: &[&str]) -> Cli {
        let from = format!("debezium://{name}-events");
        let to = targets.iter().flat_map(|target| ["--to", &target.url]);
        let create = ["pipeline", "create", name, "--from", &from];
        self.0.cli(create.into_iter().chain(to).chain(flags.iter().copied()))
    }

    pub fn wait(&self, name: &str) -> Cli {
        self.0.cli(["pipeline", "wait", name])
    }
}

pub enum Server {
    Postgres(Arc<Postgres>),
    Mysql(Arc<Mysql>),
}

pub struct Database {
    server: Server,
    name: String,
    pub url: String,
}

/// Values as text by `table.column id`, and each column's type by `table.column`.
pub type Contents = BTreeMap<String, String>;

impl Database {
    /// `engine` is `postgres`, `mysql` or `mariadb`.
    pub async fn new(engine: &str, name: &str) -> Self {
        let server = match engine {
            "postgres" => Server::Postgres(Postgres::shared().await),
            "mysql" => Server::Mysql(Mysql::shared(MysqlKind::Mysql).await),
            _ => Server::Mysql(Mysql::shared(MysqlKind::Mariadb).await),
        };
        let url = match &server {
            Server::Postgres(server) => server.create_database(name).await,
            Server::Mysql(server) => server.create_database(name).await,
        };
        Self { server, name: name.to_owned(), url }
    }

    /// Its rows one a line, with `|` between columns, and nothing for NULL.
    pub async fn sql(&self, script: &str) -> String {
        match &self.server {
            Server::Postgres(server) => server.psql(&self.name, script).await,
            Server::Mysql(server) => {
                server.sql(&self.name, script).await.replace('\t', "|").replace("NULL", "")
            }
        }
    }

    async fn rows(&self, query: &str) -> Vec<Vec<String>> {
        let server = match &self.server {
            Server::Mysql(server) => return server.try_rows(&self.name, query).await.unwrap(),
            Server::Postgres(server) => server,
        };
        let messages = server.client(&self.name).await.simple_query(query).await.unwrap();
        let rows = messages.iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some((0..row.len()).map(|at| row.get(at).unwrap_or("NULL").to_owned()).collect())
        });
        rows.collect()
    }

    /// Of every table but the sink's own. Rows are told apart by their first column.
    pub async fn contents(&self) -> Contents {
        let is_postgres = matches!(self.server, Server::Postgres(_));
        let (r#type, schema, quote) = match is_postgres {
            true => ("udt_name", "'public'", '"'),
            false => ("data_type", "database()", '`'),
        };
        let columns = format!(
            "SELECT table_name, column_name, {type} FROM information_schema.columns
             WHERE table_schema = {schema} AND table_name NOT LIKE '%forebay%'
             ORDER BY table_name, ordinal_position"
        );
        let mut contents = Contents::new();
        for columns in self.rows(&columns).await.chunk_by(|one, next| one[0] == next[0]) {
            let shown = columns.iter().map(|column| {
                let name = column[1].replace(quote, &format!("{quote}{quote}"));
                let is =
                    |ends: &[&str]| !is_postgres && ends.iter().any(|it| column[2].ends_with(it));
                let is_bytes = is(&["binary", "blob", "bit", "geometry", "point", "linestring"]);
                format!("{}({quote}{name}{quote})", if is_bytes { "HEX" } else { "" })
            });
            let (table, shown) = (&columns[0][0], Vec::from_iter(shown).join(", "));
            let rows = self.rows(&format!("SELECT {shown} FROM {table}")).await;
            for (at, column) in columns.iter().enumerate() {
                let name = format!("{table}.{}", column[1]);
                contents
                    .extend(rows.iter().map(|it| (format!("{name} {}", it[0]), it[at].clone())));
                contents.insert(name, column[2].clone());
            }
        }
        contents
    }
}

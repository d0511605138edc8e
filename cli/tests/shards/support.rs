//! A cluster, a server of each kind, and the databases that shards are merged into.

use forebay_testkit::{
    Cluster, Database, Engine, MysqlKind, Pipeline, Server, assert_has, eventually, until,
};
use futures::future::join_all;

/// Shards are schemas or databases whose names end in `_` and a number.
const RULES: &str = "['*_*.orders=orders', '*_*.archive=archive']";

pub struct Target {
    /// Its name is also the sink's.
    pub database: Database,
    pub has_origin: bool,
}

impl Target {
    /// From `information_schema`, for its tables.
    pub async fn catalog(&self, what: &str, view: &str, rest: &str) -> String {
        let database = &self.database;
        let schema = if database.is_postgres() { "public" } else { &database.name };
        let from = format!("information_schema.{view} WHERE table_schema = '{schema}'");
        database.sql(&format!("SELECT {what} FROM {from} {rest}")).await.replace('\n', " ")
    }
}

pub struct Rig {
    pub cluster: Cluster,
    pub postgres: Server,
    pub mysql: Server,
    /// Of the first pipeline. The names of the test's databases start with it.
    pub name: String,
    pub targets: Vec<Target>,
}

impl Rig {
    /// `origins` says of the targets on each server whether they have an origin column.
    pub async fn new(name: &str, kind: MysqlKind, origins: &[bool]) -> Self {
        let cluster = Cluster::start(env!("CARGO_BIN_EXE_forebay"), 1);
        let (cluster, postgres, mysql) =
            tokio::join!(cluster, Server::shared(Engine::Postgres), Server::shared(kind.into()));
        let name = format!("{name}{}", kind.choose("my", "ma"));
        let mut targets = Vec::new();
        for (engine, server) in [("postgres", &postgres), ("mysql", &mysql)] {
            for &has_origin in origins {
                let name = format!("{name}{engine}{}", if has_origin { "origin" } else { "bare" });
                targets.push(Target { database: server.create_database(&name).await, has_origin });
            }
        }
        Self { cluster, postgres, mysql, name, targets }
    }

    /// A PostgreSQL database with a schema `shard_N` for each number, in which the script has run with
    /// that number for `#`.
    pub async fn postgres_shards(&self, name: &str, numbers: &[u32], script: &str) -> Database {
        let source = self.postgres.create_database(name).await;
        source.sql(&each(numbers, &format!("CREATE SCHEMA shard_#; {script}"))).await;
        source
    }

    /// The same with a database `NAME_N` for each, on the other server. `@` stands for that.
    pub async fn mysql_shards(&self, numbers: &[u32], script: &str) -> Database {
        let source = self.mysql.database("");
        source.sql(&self.each(numbers, &format!("CREATE DATABASE @; {script}"))).await;
        source
    }

    pub fn each(&self, numbers: &[u32], script: &str) -> String {
        each(numbers, &script.replace('@', &format!("{}_#", self.name)))
    }

    /// Creates a pipeline with a sink for each target, all of which get its one copy.
    pub async fn merge(&self, pipeline: &str, source: &Database, source_lines: &str) {
        let mut file = format!("[source]\nurl = '{}'\n{source_lines}\n", source.url);
        for Target { database, has_origin } in &self.targets {
            let Database { name, url, .. } = database;
            let origin = if *has_origin { "origin_column = 'shard'" } else { "" };
            file += &format!("[sinks.{name}]\nurl = '{url}'\nmerge = {RULES}\n{origin}\n");
        }
        self.cluster.pipeline(pipeline).apply(&file).succeeds().await;
    }

    pub fn pipeline(&self) -> Pipeline<'_> {
        self.cluster.pipeline(&self.name)
    }

    pub async fn wait(&self) {
        self.pipeline().wait().succeeds().await;
    }

    pub async fn each_sink(&self, verb: &str, args: &[&str]) {
        for Target { database, .. } in &self.targets {
            let command = ["sink", verb, &self.name, &database.name];
            self.cluster.cli(command.iter().chain(args)).succeeds().await;
        }
    }

    /// Runs a script at the source. The node is killed when the first ALTER TABLE that comes of it has
    /// run in the last target, before the sink has heard so. No other sink may be writing there.
    pub async fn kill_after_altering(&self, source: &Database, script: &str) {
        let target = &self.targets.last().unwrap().database;
        let Server::Mysql(server) = &target.server else { panic!("its DDL is transactional") };
        let mut reader = server.session(&target.name).await;
        reader.run("BEGIN; SELECT 1 FROM orders LIMIT 1;").await;
        source.sql(script).await;
        let altering = format!(
            "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'ALTER TABLE `{}`%'",
            target.name
        );
        until("the sink to wait", async || server.number("", &altering).await == 1).await;
        self.cluster.node(0).pause();
        reader.run("COMMIT;").await;
        until("the table to change", async || server.number("", &altering).await == 0).await;
        self.cluster.node(0).kill();
        self.cluster.node(0).start().await;
    }

    pub async fn seek(&self, offset: u64) {
        for Target { database, .. } in &self.targets {
            self.pipeline().seek(&database.name, offset).await;
        }
    }

    pub async fn in_targets(&self, script: &str) {
        join_all(self.targets.iter().map(|target| target.database.sql(script))).await;
    }

    /// Each of the `expected` rows starts with its origin.
    pub async fn assert_rows(&self, columns: &str, expected: &[String]) {
        for Target { database, has_origin } in &self.targets {
            let without_origin = |row: &String| row.split_once('|').unwrap().1.to_owned();
            let (origin, mut expected) = match has_origin {
                true => ("shard, ", expected.to_vec()),
                false => ("", expected.iter().map(without_origin).collect()),
            };
            expected.sort();
            let found = database.rows(&format!("SELECT {origin}{columns} FROM orders")).await;
            assert_eq!(found, expected, "in {}", database.name);
        }
    }

    /// The rows of these schemas' `orders`, each with its origin in front.
    pub async fn source_rows(
        &self,
        source: &Database,
        numbers: &[u32],
        columns: &str,
    ) -> Vec<String> {
        let (pipeline, shard) = match source.server {
            Server::Postgres(_) => (&source.name, "shard_#"),
            Server::Mysql(_) => (&self.name, "@"),
        };
        let query = format!("SELECT '{pipeline}/{shard}.orders', {columns} FROM {shard}.orders");
        source.rows(&self.each(numbers, &query)).await
    }

    /// Waits for the sinks, and checks that each target has the shards' rows and no others.
    pub async fn assert_merged(&self, source: &Database, numbers: &[u32], columns: &str) {
        self.wait().await;
        self.assert_rows(columns, &self.source_rows(source, numbers, columns).await).await;
    }

    /// But for the origin, in their order, with a `!` for NOT NULL.
    pub async fn assert_columns(&self, expected: &str) {
        for target @ Target { database, has_origin } in &self.targets {
            let what = "CONCAT(column_name, CASE is_nullable WHEN 'NO' THEN '!' ELSE '' END)";
            let rest = "AND table_name = 'orders' ORDER BY ordinal_position";
            let expected = format!("{}{expected}", if *has_origin { "shard! " } else { "" });
            assert_eq!(
                target.catalog(what, "columns", rest).await,
                expected,
                "in {}",
                database.name
            );
        }
    }

    /// Checks that every sink stops, for a cause that has all these words.
    pub async fn assert_stops(&self, words: &[&str]) {
        let causes = eventually("every sink to stop", async || {
            let tasks = self.pipeline().tasks().await.into_iter();
            let stopped = tasks.filter(|task| task["state"] == "stopped");
            let causes =
                Vec::from_iter(stopped.map(|it| it["last_error"].as_str().unwrap().to_owned()));
            Some(causes).filter(|causes| causes.len() == self.targets.len())
        });
        for said in causes.await {
            assert_has(&said, words);
        }
    }
}

pub fn each(numbers: &[u32], script: &str) -> String {
    numbers.iter().map(|number| script.replace('#', &number.to_string()) + ";\n").collect()
}

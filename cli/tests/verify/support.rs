//! A pipeline between two databases of any engine.

use forebay_testkit::{Cli, Cluster, DEADLINE, Database, Engine, Pipeline, eventually};
use serde_json::Value;

use crate::accounts;
use crate::report::Report;

const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
pub const SINK: &str = "mirror";

/// A table with the numbers from 1 in a column `n`, in SQL that every engine takes.
pub fn numbers(last: u32) -> String {
    let digits = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>();
    let (digits, places) = (digits.join(" UNION ALL "), 0..=(last - 1).ilog10());
    let sum = places.clone().map(|at| format!("{} * p{at}.d", 10u32.pow(at))).collect::<Vec<_>>();
    let from = places.map(|at| format!("({digits}) p{at}")).collect::<Vec<_>>();
    let (sum, from) = (sum.join(" + "), from.join(", "));
    format!("(SELECT 1 + {sum} AS n FROM {from}) numbers WHERE n <= {last}")
}

/// One node. Checks mostly wait, so a test runs several at once on it, each with a pipeline of its own.
pub async fn start_node() -> Cluster {
    Cluster::start(FOREBAY, 1).await
}

pub struct Rig<'a> {
    pub cluster: &'a Cluster,
    /// Of the pipeline.
    pub name: String,
    pub source: Database,
    pub target: Database,
}

impl<'a> Rig<'a> {
    /// It has two empty databases, and no pipeline yet.
    pub async fn new(cluster: &'a Cluster, name: &str, from: Engine, to: Engine) -> Self {
        let target = format!("{name}_target");
        let (source, target) =
            tokio::join!(Database::create(from, name), Database::create(to, &target));
        Self { cluster, name: name.to_owned(), source, target }
    }

    /// A mirror of so many accounts.
    pub async fn with_accounts(
        cluster: &'a Cluster,
        name: &str,
        engine: Engine,
        rows: u32,
        flags: &[&str],
    ) -> Self {
        let rig = Self::new(cluster, name, engine, engine).await;
        accounts::create(&rig.source, rows).await;
        rig.create(flags).await;
        rig
    }

    /// Creates the pipeline, and waits for its copy.
    pub async fn create(&self, flags: &[&str]) {
        let to = format!("{SINK}={}", self.target.url);
        self.pipeline().create(&self.source.url, &to, flags).succeeds().await;
        self.wait().await;
    }

    pub fn pipeline(&self) -> Pipeline<'_> {
        self.cluster.pipeline(&self.name)
    }

    pub fn sink(&self, verb: &str) -> Cli {
        self.cluster.cli(["sink", verb, &self.name, SINK])
    }

    pub async fn wait(&self) {
        self.pipeline().wait().succeeds().await;
    }

    /// Waits for the sink, and checks that the query gives the same in both databases.
    pub async fn assert_same(&self, query: &str) {
        self.wait().await;
        assert_eq!(self.target.sql(query).await, self.source.sql(query).await, "{query}");
    }

    pub fn verify_command(&self, args: &[&str]) -> Cli {
        self.cluster.cli(["verify", &self.name].iter().chain(args)).deadline(3 * DEADLINE)
    }

    pub async fn verify(&self, args: &[&str]) -> Report {
        let output = self.verify_command(&[args, &["--json"]].concat()).run().await;
        let json = output.json();
        assert_eq!(output.status.code(), Some(i32::from(json["matches"] != true)), "{output}");
        Report(json["sinks"][0].clone())
    }

    /// The sink's part of `pipeline status`, once it is as wanted.
    pub async fn sink_status(&self, what: &str, is: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || Some(self.pipeline().task(SINK).await).filter(&is)).await
    }
}

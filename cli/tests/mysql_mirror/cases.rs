//! The scenarios in testkit/cases. When capture is paused, the server's own schemas have moved on by
//! the time that the binlog is read.

use std::slice;

use forebay_testkit::{Case, Cluster, Difference, Mysql, MysqlKind, Pipeline, on_both_engines};
use futures::future::join_all;
use tokio::sync::Mutex;

use crate::FOREBAY;

/// When a case's second half runs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Timing {
    Live,
    Paused,
    /// Before the pipeline is created, so the copy brings everything.
    Early,
}

struct Stage {
    server: Mysql,
    cluster: Cluster,
    /// One script runs at a time, since the names of XA transactions belong to the whole server.
    turn: Mutex<()>,
}

impl Stage {
    /// The server has defaults that a pipeline must not take on.
    async fn start(kind: MysqlKind) -> Self {
        let cluster = Cluster::start(FOREBAY, 1).await;
        let server = Mysql::builder(kind).setting("default_time_zone", "+12:45").start().await;
        Self { server, cluster, turn: Mutex::default() }
    }

    fn pipeline<'a>(&'a self, name: &'a str) -> Pipeline<'a> {
        self.cluster.pipeline(name)
    }

    /// Runs the cases in the database `name` under a pipeline of that name. Gives how the mirror
    /// differs, or what the pipeline says if it fails to catch up.
    async fn play(
        &self,
        name: &str,
        cases: &[Case],
        timing: Timing,
    ) -> Result<Vec<Difference>, String> {
        let (server, pipeline, mirror) =
            (&self.server, self.pipeline(name), format!("{name}-mirror"));
        let from = server.create_database(name).await;
        server.sql("", &format!("CREATE DATABASE `{mirror}` CHARACTER SET koi8r")).await;
        self.run_halves(name, cases, |case| &case.before).await;
        if timing == Timing::Early {
            self.run_halves(name, cases, |case| &case.after).await;
        }
        let created = pipeline.create(&from, &server.url(&mirror), &[]).run().await;
        if !created.status.success() {
            return Err(created.stderr);
        }
        // A copy that came late would hide what capture gets wrong.
        pipeline.try_wait().await?;
        if timing == Timing::Paused {
            pipeline.command("pause", &[]).succeeds().await;
        }
        if timing != Timing::Early {
            self.run_halves(name, cases, |case| &case.after).await;
        }
        if timing == Timing::Paused {
            pipeline.command("resume", &[]).succeeds().await;
        }
        pipeline.try_wait().await?;
        Ok(server.database(name).differences(server.database(&mirror)).await.unwrap())
    }

    async fn run_halves(&self, database: &str, cases: &[Case], half: fn(&Case) -> &str) {
        let _turn = self.turn.lock().await;
        for case in cases {
            let outcome = self.server.try_sql(database, half(case)).await;
            outcome.unwrap_or_else(|error| panic!("a statement of {} failed: {error}", case.name));
        }
    }
}

fn chosen(mut cases: Vec<Case>) -> Vec<Case> {
    cases.retain(Case::is_chosen);
    assert!(!cases.is_empty(), "FOREBAY_CASE chooses no case");
    cases
}

on_both_engines!(exact, never_silent);

async fn exact(kind: MysqlKind) {
    let (cases, stage) = (chosen(Case::exact_on(kind)), Stage::start(kind).await);
    let allowed: Vec<_> = cases.iter().flat_map(Case::may_be_copied_again).collect();
    let faults = [Timing::Live, Timing::Paused, Timing::Early].map(async |timing| {
        let name = format!("{timing:?}");
        let mut faults: Vec<_> = match stage.play(&name, &cases, timing).await {
            Ok(found) => found.iter().map(|difference| format!("{name}: {difference}")).collect(),
            Err(complaint) => return vec![format!("{name}: the pipeline failed: {complaint}")],
        };
        // A second copy would also mend whatever capture had got wrong.
        let copied = stage.pipeline(&name).tables_copied_late().await;
        let copied = copied.iter().filter(|table| !allowed.contains(&table.as_str()));
        faults.extend(copied.map(|table| format!("{name}: the binlog was not enough for {table}")));
        faults
    });
    let faults = join_all(faults).await.concat();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

async fn never_silent(kind: MysqlKind) {
    let (cases, stage) = (chosen(Case::never_silent_on(kind)), Stage::start(kind).await);
    let mut faults = Vec::new();
    // One at a time, since what one case logs may stop another's pipeline.
    for case in &cases {
        let outcomes = [Timing::Live, Timing::Paused].map(async |timing| {
            let name = format!("{}-{timing:?}", case.name);
            let outcome = stage.play(&name, slice::from_ref(case), timing).await;
            let tables = stage.server.sql(&name, "SHOW TABLES").await;
            let names: Vec<_> =
                tables.lines().chain(case.may_be_stopped_by()).map(Into::into).collect();
            let verdict = stage.pipeline(&name).judge(outcome, &names).await;
            println!("{name}: {verdict:?}");
            // Later cases need not be read by it, if it was created at all.
            stage.pipeline(&name).command("pause", &[]).run().await;
            verdict.err().map(|fault| format!("{name}: {fault}"))
        });
        faults.extend(join_all(outcomes).await.into_iter().flatten());
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

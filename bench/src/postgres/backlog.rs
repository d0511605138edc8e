//! How fast a backlog is captured, and how fast it reaches the target.
//!
//! Every run of every system gets its slot first, and then one backlog is written. So all of them
//! read the very same log.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use forebay_testkit::until;
use tokio::time::sleep;

use crate::Args;
use crate::debezium::Debezium;
use crate::report::{Metric, Report, System};
use crate::rig::{ORDER, ORDERS, PATIENCE, Rig};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Bulk,
    Single,
}

impl Shape {
    fn transactions(self) -> u64 {
        match self {
            Self::Bulk => 800,
            Self::Single => 240_000,
        }
    }

    fn rows_each(self) -> u64 {
        match self {
            Self::Bulk => 1000,
            Self::Single => 1,
        }
    }
}

struct Backlog {
    rig: Rig,
    rows: u64,
}

pub async fn run(
    args: &Args,
    shape: Shape,
    debezium: &mut Debezium,
    report: &mut Report,
) -> Result<()> {
    let backlog = Backlog::prepare(args, shape).await;
    let Backlog { rig, rows } = &backlog;
    debezium.capture(rig, "warm_up", *rows).await?;
    let mut systems = [System::Forebay, System::Debezium, System::BuiltIn];
    for run in 0..args.runs {
        for system in systems {
            rig.settle().await;
            let mut record = |metric, rate| report.record(system, metric, rate);
            match system {
                System::Forebay => {
                    let name = format!("in_steps_{run}");
                    record(Metric::Capture(shape), backlog.capture(&name).await?);
                    let resume = rig.forebay(["sink", "resume", &name, "postgres"]);
                    record(Metric::Drain(shape), backlog.drain(&name, resume).await?);
                    backlog.finish_pipeline(&name).await?;

                    rig.settle().await;
                    let name = format!("at_once_{run}");
                    record(Metric::Through(shape), backlog.capture_and_drain(&name).await?);
                    backlog.finish_pipeline(&name).await?;
                }
                System::Debezium => {
                    let slot = format!("debezium_{run}");
                    record(Metric::Capture(shape), debezium.capture(rig, &slot, *rows).await?);
                }
                System::BuiltIn => {
                    let name = format!("built_in_{run}");
                    let rate =
                        backlog.drain(&name, rig.alter_subscription(&name, "ENABLE")).await?;
                    // It has no buffer, so it can only do both at once.
                    record(Metric::Drain(shape), rate);
                    record(Metric::Through(shape), rate);
                    rig.alter_subscription(&name, "DISABLE").await;
                    backlog.check_and_empty(&name).await?;
                }
            }
        }
        systems.rotate_left(1);
    }
    Ok(())
}

impl Backlog {
    async fn prepare(args: &Args, shape: Shape) -> Self {
        let rig = Rig::start(args).await;
        rig.on_source(&format!("{ORDERS} CREATE PUBLICATION peers FOR TABLE orders")).await;
        for run in 0..args.runs {
            let (in_steps, at_once) = (format!("in_steps_{run}"), format!("at_once_{run}"));
            for name in [&in_steps, &at_once] {
                rig.create_pipeline(name).await;
                rig.forebay(["pipeline", "pause", name]).await;
            }
            rig.forebay(["sink", "pause", &in_steps, "postgres"]).await;
            rig.create_subscription(&format!("built_in_{run}")).await;
            rig.create_slot(&format!("debezium_{run}")).await;
        }
        rig.create_slot("warm_up").await;

        let each = shape.rows_each();
        let rows = args.scaled(shape.transactions()) * each;
        rig.on_source(&format!(
            "SET synchronous_commit = off;
             DO $$ BEGIN FOR low IN 1..{rows} BY {each} LOOP
                 INSERT INTO orders SELECT {ORDER} FROM generate_series(low::int8, low + {each} - 1) n;
                 COMMIT;
             END LOOP; END $$"
        ))
        .await;
        Self { rig, rows }
    }

    /// Rows a second into the stream, after the first tenth, as for Debezium.
    async fn capture(&self, pipeline: &str) -> Result<f64> {
        let client = self.rig.cluster.client().await;
        let base = client.stream(pipeline).await?.end_offset;
        let reach = async |goal| loop {
            let captured = client.stream(pipeline).await?.end_offset - base;
            if captured >= goal {
                return anyhow::Ok((captured, Instant::now()));
            }
            sleep(POLL_INTERVAL).await;
        };
        let watch = async { anyhow::Ok((reach(self.rows / 10).await?, reach(self.rows).await?)) };
        let resume = self.rig.forebay(["pipeline", "resume", pipeline]);
        let ((), watched) = tokio::join!(resume, tokio::time::timeout(PATIENCE, watch));
        let ((first, start), (last, end)) = watched??;
        ensure!(first < last, "the backlog is too small to time");
        ensure!(last == self.rows, "{last} records were captured, for {} rows", self.rows);
        Ok((last - first) as f64 / (end - start).as_secs_f64())
    }

    /// Rows a second into the target. A lock holds the writer up until it has started.
    async fn drain(&self, database: &str, start: impl Future<Output = ()>) -> Result<f64> {
        let gate = self.rig.target.client(database).await;
        gate.batch_execute("BEGIN; LOCK orders").await?;
        start.await;
        let waiting = "SELECT FROM pg_locks WHERE NOT granted";
        let is_waiting = async || gate.query(waiting, &[]).await.is_ok_and(|it| !it.is_empty());
        until("the writer to meet the lock", is_waiting).await;
        let started = Instant::now();
        gate.batch_execute("ROLLBACK").await?;
        self.rate_since(started, database).await
    }

    /// Rows a second from the source's log into the target, the start of the tasks included.
    async fn capture_and_drain(&self, pipeline: &str) -> Result<f64> {
        let started = Instant::now();
        self.rig.forebay(["pipeline", "resume", pipeline]).await;
        self.rate_since(started, pipeline).await
    }

    /// Waits for the last row. Counting rows would take a core from the system that is measured.
    async fn rate_since(&self, started: Instant, database: &str) -> Result<f64> {
        let client = self.rig.target.client(database).await;
        client.batch_execute("SET enable_seqscan = off").await?;
        let last = client.prepare(&format!("SELECT FROM orders WHERE id = {}", self.rows)).await?;
        while client.query(&last, &[]).await?.is_empty() {
            ensure!(started.elapsed() < PATIENCE, "the backlog does not reach {database}");
            sleep(POLL_INTERVAL).await;
        }
        Ok(self.rows as f64 / started.elapsed().as_secs_f64())
    }

    async fn finish_pipeline(&self, name: &str) -> Result<()> {
        self.rig.forebay(["pipeline", "pause", name]).await;
        self.check_and_empty(name).await
    }

    async fn check_and_empty(&self, database: &str) -> Result<()> {
        self.rig.check(database).await?;
        self.rig.target.psql(database, "TRUNCATE orders").await;
        Ok(())
    }
}

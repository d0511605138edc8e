//! The three servers and their pipeline, and each thing that is asked of them as an operation.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use forebay_client::Client;
use forebay_client::proto::v1::{Errand, ErrandKind};
use forebay_testkit::{Bank, Cli, Postgres, differences};
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_postgres::types::PgLsn;

use super::RETRY_INTERVAL;
use crate::history::{Call, Failure, MirrorCall, MirrorReply, Outcome, Recorder, Reply};
use crate::lab::{DEADLINE, Lab, poll};

pub(super) const DATABASE: &str = "shop";
const PIPELINE: &str = "shop";
pub(super) const TARGET: &str = "target";
pub(super) const SPARE: &str = "spare";

pub(super) struct Shop {
    pub source: Postgres,
    pub target: Postgres,
    pub spare: Postgres,
    /// Held by whoever needs the source up, or takes a server down.
    pub source_is_up: Mutex<()>,
    pub recorder: Recorder,
    client: Client,
}

impl Shop {
    pub async fn start(lab: &Lab, recorder: Recorder) -> Result<Self> {
        recorder.set_nodes(lab.addresses());
        // A node's front is an address of the harness that every node reaches. No cut is on this port.
        let host = lab.nodes()[0].address().parse::<SocketAddr>()?.ip();
        let server = async || {
            let server = Postgres::builder().host(host).quiet().ends_with_thread().start().await;
            server.create_database(DATABASE).await;
            server
        };
        let (source, target, spare) = tokio::join!(server(), server(), server());
        Bank::create(&source, DATABASE).await;
        let client = lab.client(Default::default()).await?;
        Ok(Self { source, target, spare, source_is_up: Mutex::default(), recorder, client })
    }

    pub async fn create_pipeline(&self, binary: &Path, lab: &Lab, copy_rate: u64) -> Result<()> {
        let flags = [
            format!("--server={}", lab.addresses().join(",")),
            format!("--from={}", self.source.url(DATABASE)),
            format!("--to={TARGET}={}", self.target.url(DATABASE)),
            format!("--to={SPARE}={}", self.spare.url(DATABASE)),
            format!("--copy-rows-per-second={copy_rate}"),
        ];
        let words = ["pipeline", "create", PIPELINE].map(String::from);
        let output = Cli::new(binary, words.into_iter().chain(flags)).run().await;
        ensure!(output.status.success(), "cannot create the pipeline: {output}");
        Ok(())
    }

    /// Tells whether every statement succeeded.
    pub async fn run_script(&self, case: &str, script: &str) -> bool {
        let _up = self.source_is_up.lock().await;
        let run = async {
            let output = self.source.psql_command(DATABASE).stdin(script).run().await;
            if output.status.success() { Outcome::Ok(Reply::Done) } else { fail(output.stderr) }
        };
        self.record("user", MirrorCall::Script { case: case.into() }, run).await.is_some()
    }

    /// Does for one sink what `pipeline wait` does for all, until that succeeds.
    pub async fn catch_up(&self, sink: &str) {
        loop {
            let both = async {
                match async { self.errand(sink, self.errand("source", 0).await?).await }.await {
                    Ok(_) => Outcome::Ok(Reply::Done),
                    Err(error) => fail(format!("{error:#}")),
                }
            };
            let call = MirrorCall::CatchUp { sink: sink.into() };
            if self.record("operator", call, both).await.is_some() {
                return;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn errand(&self, task: &str, offset: u64) -> Result<u64> {
        let pipeline = self.client.pipeline(PIPELINE).await?.pipeline;
        let kind = ErrandKind::CatchUp.into();
        let errand = Errand { pipeline, task: task.into(), kind, offset, ..Errand::default() };
        let result = self.client.run_errand(errand).await?;
        ensure!(result.problems.is_empty(), "{task}: {}", result.problems[0].message);
        Ok(result.offset)
    }

    pub async fn snapshot(&self) {
        let read = async {
            let client = match self.target.try_client(DATABASE).await {
                Ok(client) => client,
                Err(error) => return Outcome::Info(failure(format!("{error:?}"))),
            };
            match Bank::read(&client).await {
                Ok(Bank { accounts, transactions, sums }) => {
                    ok(MirrorReply::Bank { accounts, transactions, sums })
                }
                // A killed server gives no error of its own.
                Err(error) => match error.as_db_error() {
                    Some(refusal) => fail(refusal.to_string()),
                    None => Outcome::Info(failure(format!("{error:?}"))),
                },
            }
        };
        self.record("auditor", MirrorCall::Snapshot, read).await;
    }

    /// How many have succeeded.
    pub fn snapshots(&self) -> usize {
        self.recorder.inspect(|history| crate::check::snapshots(history).count())
    }

    pub async fn source_lsn(&self) -> Result<u64> {
        self.lsn("SELECT pg_current_wal_lsn()").await
    }

    pub async fn slot_has_passed(&self, goal: u64) -> bool {
        let look = async {
            // The source keeps its log from restart_lsn, and a checkpoint gives that a place to go.
            match self.lsn("SELECT restart_lsn FROM pg_replication_slots").await {
                Ok(kept_from) => ok(MirrorReply::Slot { kept_from }),
                Err(error) => fail(format!("{error:#}")),
            }
        };
        let reply = self.record("operator", MirrorCall::Slot { goal }, look).await;
        matches!(reply, Some(Reply::Mirror(MirrorReply::Slot { kept_from })) if kept_from >= goal)
    }

    async fn lsn(&self, query: &str) -> Result<u64> {
        let client = self.source.try_client(DATABASE).await?;
        client.batch_execute("CHECKPOINT").await?;
        Ok(client.query_one(query, &[]).await?.try_get::<_, PgLsn>(0)?.into())
    }

    /// Waits until the source has finished what a killed program had sent.
    pub async fn end_sessions_of(&self, program: &str) -> Result<()> {
        let client = self.source.try_client(DATABASE).await?;
        let sessions = "SELECT FROM pg_stat_activity WHERE application_name = $1";
        let ended =
            async || client.query(sessions, &[&program]).await.ok()?.is_empty().then_some(());
        poll(DEADLINE, ended).await.with_context(|| format!("{program} does not end"))
    }

    pub async fn compare(&self, sink: &str, server: &Postgres) {
        let compare = async {
            match differences(&self.source.url(DATABASE), &server.url(DATABASE)).await {
                Ok(found) => {
                    let differences = found.iter().map(ToString::to_string).collect();
                    ok(MirrorReply::Compared { differences })
                }
                Err(error) => fail(format!("{error:?}")),
            }
        };
        self.record("auditor", MirrorCall::Compare { sink: sink.into() }, compare).await;
    }

    async fn record(
        &self,
        client: &str,
        call: MirrorCall,
        action: impl Future<Output = Outcome>,
    ) -> Option<Reply> {
        let pending = self.recorder.invoke(&client.into(), Call::Mirror(call));
        let outcome = action.await;
        pending.complete(outcome.clone());
        match outcome {
            Outcome::Ok(reply) => Some(reply),
            Outcome::Fail(_) | Outcome::Info(_) => None,
        }
    }
}

fn ok(reply: MirrorReply) -> Outcome {
    Outcome::Ok(Reply::Mirror(reply))
}

fn fail(message: String) -> Outcome {
    Outcome::Fail(failure(message))
}

fn failure(message: String) -> Failure {
    Failure { message, ..Failure::default() }
}

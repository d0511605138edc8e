//! The `postgres` workload: a pipeline mirrors the capture cases and pgbench to two targets.
//!
//! The source and the first target are killed now and then. The second target, the spare, is down
//! from the start until the cluster has healed, so the slot must advance without it.

mod shop;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use forebay_testkit::{Bank, Case};
use rand::prelude::*;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::shop::{DATABASE, SPARE, Shop, TARGET};
use crate::check::LEAST_SNAPSHOTS;
use crate::history::Recorder;
use crate::lab::{DEADLINE, Lab};

const TRANSACTIONS_PER_SECOND: u32 = 100;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The faults must not choose their times with the same dice as the nemesis.
const SEED_OFFSET: u64 = 0x7067;

/// Three servers, a pipeline and its clients. Dropping it ends the clients and the servers.
pub struct Mirror {
    shop: Arc<Shop>,
    seed: u64,
    load: JoinSet<()>,
    cases: JoinSet<()>,
    observer: JoinSet<()>,
}

impl Mirror {
    /// Creates the pipeline in a healthy cluster, and starts clients that pace themselves for faults
    /// that last for `duration`. The servers end with the calling thread.
    pub async fn start(
        lab: &Lab,
        binary: &Path,
        seed: u64,
        duration: Duration,
        recorder: Recorder,
    ) -> Result<Self> {
        let shop = Arc::new(Shop::start(lab, recorder).await?);
        let mut cases = Case::exact();
        for case in &cases {
            ensure!(shop.run_script(&case.name, &case.before).await, "{} failed", case.name);
        }
        // Under faults a copy may take the whole run, and until it ends no snapshot counts. So half
        // of the seeds, on either size of cluster, copy first.
        let copies_first = seed % 4 >= 2;
        let copy_seconds = if copies_first { 1.0 } else { (duration.as_secs_f64() / 5.0).max(1.0) };
        shop.create_pipeline(binary, lab, (Bank::ACCOUNTS as f64 / copy_seconds) as u64).await?;
        shop.spare.kill();
        if copies_first {
            timeout(DEADLINE, shop.catch_up(TARGET)).await.context("the copy does not end")?;
        }

        cases.shuffle(&mut StdRng::seed_from_u64(seed));
        let pause = duration / 2 / cases.len() as u32;
        Ok(Self {
            load: spawn(load(shop.clone())),
            cases: spawn(run_cases(shop.clone(), cases, pause)),
            observer: spawn(observe(shop.clone(), copies_first)),
            shop,
            seed,
        })
    }

    /// Kills the source and the target in turn for `duration`, and gives how often.
    pub async fn kill_databases(&self, duration: Duration) -> BTreeMap<String, u64> {
        let Shop { source, target, source_is_up, recorder, .. } = &*self.shop;
        let mut rng = StdRng::seed_from_u64(self.seed.wrapping_add(SEED_OFFSET));
        let mut victims = [("kill-source", source), ("kill-target", target)];
        victims.shuffle(&mut rng);
        let (start, mut counts) = (Instant::now(), BTreeMap::new());
        for (name, server) in victims.into_iter().cycle() {
            let peace = Duration::from_millis(rng.random_range(1500..6000));
            if start.elapsed() + peace >= duration {
                break;
            }
            sleep(peace).await;
            // A case is never cut short, so a statement that fails is the pipeline's doing.
            let _between_cases = source_is_up.lock().await;
            eprintln!("{:7.2}s {name}", recorder.now().as_secs_f64());
            let _span = recorder.fault(name, "SIGKILL");
            *counts.entry(name.to_owned()).or_default() += 1;
            server.kill();
            sleep(Duration::from_millis(rng.random_range(0..1000))).await;
            server.start().await;
        }
        counts
    }

    /// Takes the last steps, each within `patience`, and leaves the servers' logs in `out`. What it
    /// could not do shows in the history.
    pub async fn finish(mut self, patience: Duration, out: &Path) -> Result<()> {
        let shop = &self.shop;
        _ = timeout(patience, self.cases.join_all()).await;
        let goal = shop.source_lsn().await?;
        let under_load = async {
            shop.catch_up(TARGET).await;
            while shop.snapshots() < LEAST_SNAPSHOTS {
                sleep(RETRY_INTERVAL).await;
            }
        };
        let advance = async {
            while !shop.slot_has_passed(goal).await {
                sleep(RETRY_INTERVAL).await;
            }
        };
        let (kept_up, _) = tokio::join!(timeout(patience, under_load), timeout(patience, advance));

        self.load.shutdown().await;
        shop.end_sessions_of("pgbench").await?;
        shop.spare.start().await;
        for (sink, server) in [(TARGET, &shop.target), (SPARE, &shop.spare)] {
            // A target that needed the spare to come back is not compared, which fails the run.
            if kept_up.is_ok() && timeout(patience, shop.catch_up(sink)).await.is_ok() {
                shop.compare(sink, server).await;
            }
        }
        self.observer.shutdown().await;
        for (name, server) in
            [("source", &shop.source), (TARGET, &shop.target), (SPARE, &shop.spare)]
        {
            std::fs::write(out.join(name).with_extension("log"), server.log())?;
        }
        Ok(())
    }
}

/// A task that ends when the set is dropped.
fn spawn(task: impl Future<Output = ()> + Send + 'static) -> JoinSet<()> {
    JoinSet::from_iter([task])
}

async fn load(shop: Arc<Shop>) {
    loop {
        let mut pgbench =
            Bank::load(&shop.source, DATABASE, TRANSACTIONS_PER_SECOND).into_command();
        // It ends whenever the source is killed. The checker sees to it that it did some work.
        _ = pgbench.output().await;
        sleep(RETRY_INTERVAL).await;
    }
}

async fn run_cases(shop: Arc<Shop>, cases: Vec<Case>, pause: Duration) {
    for case in cases {
        sleep(pause).await;
        shop.run_script(&case.name, &case.after).await;
    }
}

/// A target is promised to be consistent once it has its copy.
async fn observe(shop: Arc<Shop>, has_copy: bool) {
    if !has_copy {
        shop.catch_up(TARGET).await;
    }
    loop {
        shop.snapshot().await;
        sleep(RETRY_INTERVAL).await;
    }
}

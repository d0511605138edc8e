//! Seeded random tables, values, DML and DDL, in rounds that each end with a comparison.
//!
//! `FOREBAY_SEEDS=FIRST-LAST` runs other seeds than the usual two.

mod dice;
mod schema;
mod table;
mod types;
mod work;

use std::env;
use std::ops::RangeInclusive;

use forebay_testkit::{Cluster, Mysql, MysqlKind, Pipeline, on_both_engines};

use self::Trouble::*;
use self::types::Server;
use self::work::Work;
use crate::FOREBAY;

const STEPS_PER_ROUND: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    Nothing,
    /// Capture is paused throughout.
    Pause,
    NodeKilled,
    SourceKilled,
    TargetKilled,
}

/// Each round's trouble, and whether it has DDL.
type Plan = &'static [(Trouble, bool)];

const CALM: Plan = &[(Nothing, false), (Nothing, true), (Pause, true), (Pause, false)];
const ROUGH: Plan =
    &[(NodeKilled, true), (TargetKilled, true), (SourceKilled, true), (NodeKilled, false)];

fn seeds() -> RangeInclusive<u64> {
    let text = env::var("FOREBAY_SEEDS").unwrap_or_else(|_| "1-2".into());
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    let number = |text: &str| text.parse().expect("FOREBAY_SEEDS is FIRST-LAST");
    let seeds = number(first)..=number(last);
    assert!(!seeds.is_empty(), "FOREBAY_SEEDS has no seed");
    seeds
}

struct Stage {
    source: Mysql,
    target: Mysql,
    cluster: Cluster,
    server: Server,
}

on_both_engines!(random_work_is_mirrored_exactly);

async fn random_work_is_mirrored_exactly(kind: MysqlKind) {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let target = Mysql::builder(kind)
        .setting("default_time_zone", "-09:30")
        .setting("character_set_server", "latin2")
        .setting("sql_mode", "TRADITIONAL,ANSI,NO_BACKSLASH_ESCAPES");
    let (source, target) = tokio::join!(Mysql::new(kind), target.start());
    let server = Server::describe(&source).await;
    let stage = Stage { source, target, cluster, server };
    for seed in seeds() {
        // Kills take far longer than the rest.
        stage.play(seed, if seed % 4 == 1 { ROUGH } else { CALM }).await;
    }
}

impl Stage {
    async fn play(&self, seed: u64, plan: Plan) {
        let Self { source, target, cluster, server } = self;
        let name = &format!("seed{seed}");
        let (from, to) = (source.create_database(name).await, target.create_database(name).await);
        let mut work = Work::start(source, server, name, seed).await;
        let pipeline = cluster.pipeline(name);
        pipeline.create(&from, &to, &[]).succeeds().await;
        self.assert_exact(pipeline).await;

        for &(trouble, with_ddl) in plan {
            println!("-- {name}: a round with {trouble:?}, and with DDL: {with_ddl}");
            let start = pipeline.end_offset().await;
            if trouble == Pause {
                pipeline.command("pause", &[]).succeeds().await;
            }
            for step in 0..STEPS_PER_ROUND {
                if step == STEPS_PER_ROUND / 2 {
                    self.cause(trouble, &mut work).await;
                }
                work.step(with_ddl).await;
            }
            work.end_prepared().await;
            if trouble == Pause {
                pipeline.command("resume", &[]).succeeds().await;
            }
            self.assert_exact(pipeline).await;
            assert!(pipeline.end_offset().await > start, "{name}: the round changed nothing");
            // A copy would also mend whatever capture had got wrong.
            if !with_ddl {
                let mut changes = pipeline.changes(0).await.into_iter();
                let copy = changes.find(|it| {
                    it["operation"] == "copy_begin" && it["offset"].as_u64() >= Some(start)
                });
                assert_eq!(copy, None, "{name}: the binlog was not enough");
            }
        }
        work.assert_mostly_valid();
        pipeline.command("pause", &[]).succeeds().await;
    }

    /// Each kill comes while an XA transaction is prepared.
    async fn cause(&self, trouble: Trouble, work: &mut Work<'_>) {
        if matches!(trouble, Nothing | Pause) {
            return;
        }
        work.prepare().await;
        println!("-- {trouble:?}");
        if trouble == NodeKilled {
            self.cluster.node(0).kill();
            self.cluster.node(0).start().await;
        } else if trouble == TargetKilled {
            self.target.kill();
            self.target.start().await;
        } else {
            work.begin().await;
            self.source.kill();
            self.source.start().await;
            work.reconnect().await;
        }
    }

    async fn assert_exact(&self, pipeline: Pipeline<'_>) {
        let name = pipeline.name;
        pipeline.wait().succeeds().await;
        self.source.database(name).assert_mirrored_in(self.target.database(name)).await;
    }
}

//! The primary dies and a replica is promoted: once under live capture, and once far ahead of it.

use forebay_testkit::{Cluster, Mysql, MysqlKind, Pipeline, on_both_engines};

use crate::bank::Bank;
use crate::{FOREBAY, SHOP};

const TRANSFERS: usize = 100;

on_both_engines!(a_failover_loses_and_repeats_nothing);

async fn a_failover_loses_and_repeats_nothing(kind: MysqlKind) {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let (first, second, target) =
        tokio::join!(Mysql::new(kind), Mysql::new(kind), Mysql::new(kind));
    // A file and an offset of one server must mean nothing on the other.
    second.purge_binlogs().await;
    second.replicate_from(&first).await;
    let (mut bank, pipeline) = (Bank::create(&first).await, cluster.pipeline(SHOP));
    let from = format!("mysql://root@{},{}/{SHOP}", second.address(), first.address());
    pipeline.create(&from, &target.create_database(SHOP).await, &[]).succeeds().await;
    pipeline.wait().succeeds().await;

    bank.transfer(&first, TRANSFERS).await;
    fail_over(&first, &second).await;
    bank.transfer(&second, TRANSFERS).await;
    pipeline.wait().succeeds().await;
    second.database(SHOP).assert_mirrored_in(target.database(SHOP)).await;

    pipeline.command("pause", &[]).succeeds().await;
    first.start().await;
    first.replicate_from(&second).await;
    bank.transfer(&second, TRANSFERS).await;
    second.sql(SHOP, "ALTER TABLE history ADD teller int DEFAULT 7 FIRST").await;
    bank.transfer(&second, TRANSFERS).await;
    fail_over(&second, &first).await;
    bank.transfer(&first, TRANSFERS).await;
    pipeline.command("resume", &[]).succeeds().await;
    pipeline.node_of(Pipeline::SOURCE, |_| true).await;
    pipeline.wait().succeeds().await;
    first.database(SHOP).assert_mirrored_in(target.database(SHOP)).await;
    bank.assert_captured(pipeline).await;
}

async fn fail_over(primary: &Mysql, replica: &Mysql) {
    replica.catch_up_with(primary).await;
    primary.kill();
    replica.promote().await;
}

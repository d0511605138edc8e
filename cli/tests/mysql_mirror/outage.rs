//! The target is down while the source works on and purges its binlogs.

use forebay_testkit::{Cluster, Mysql, MysqlKind, on_both_engines, until};

use crate::bank::Bank;
use crate::{FOREBAY, SHOP};

const TRANSFERS: usize = 50;

on_both_engines!(the_source_purges_its_binlogs_while_the_sink_is_down);

async fn the_source_purges_its_binlogs_while_the_sink_is_down(kind: MysqlKind) {
    let cluster = Cluster::start(FOREBAY, 1).await;
    let (source, target) = tokio::join!(Mysql::new(kind), Mysql::new(kind));
    let (mut bank, pipeline) = (Bank::create(&source).await, cluster.pipeline(SHOP));
    let to = format!("mirror={}", target.create_database(SHOP).await);
    pipeline.create(&source.url(SHOP), &to, &[]).succeeds().await;
    pipeline.wait().succeeds().await;

    target.kill();
    let at_outage = pipeline.end_offset().await;
    for change in ["ADD note text", "RENAME COLUMN note TO remark", "DROP remark"] {
        let goal = pipeline.end_offset().await + 3 * TRANSFERS as u64;
        source.sql(SHOP, &format!("ALTER TABLE history {change}")).await;
        bank.transfer(&source, TRANSFERS).await;
        until("the transfers to be captured", async || pipeline.end_offset().await > goal).await;
        source.purge_binlogs().await;
    }
    // So nothing that the node had only in memory can be what saves the mirror.
    cluster.node(0).kill();
    cluster.node(0).start().await;
    let missed = pipeline.end_offset().await - at_outage;
    until("the sink to tell of its trouble", async || {
        let sink = pipeline.task("mirror").await;
        sink["last_error"].is_string() && sink["lag"].as_u64() >= Some(missed)
    })
    .await;

    bank.transfer(&source, TRANSFERS).await;
    target.start().await;
    pipeline.wait().succeeds().await;
    source.database(SHOP).assert_mirrored_in(target.database(SHOP)).await;
    bank.assert_captured(pipeline).await;
}

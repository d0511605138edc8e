//! What goes with a pipeline or a sink, what stays, and what cannot be removed behind its back.

use std::sync::Arc;

use forebay_testkit::{Cluster, Postgres, assert_has};
use serde_json::json;

use crate::support::{FOREBAY, Lab, each};

const OWN_OBJECTS: &str = r"
    SELECT nspname FROM pg_namespace WHERE nspname LIKE '\_forebay%';
    SELECT pubname FROM pg_publication;
    SELECT evtname FROM pg_event_trigger";

#[tokio::test]
async fn a_removal_leaves_nothing_but_the_data() {
    let lab = Lab::new("rm").await;
    lab.create(&["a", "b"], "").await;
    lab.ok("pipeline wait shop").await;
    lab.refused("stream rm shop --yes", &["pipeline"]).await;
    lab.refused("group rm shop a --yes", &["pipeline"]).await;
    lab.ok("group create shop mine").await;
    lab.ok("group rm shop mine --yes").await;

    // Parking gives each sink a stream and a producer of its own.
    for sink in ["a", "b"] {
        lab.sql(sink, "ALTER TABLE orders ADD CHECK (id <> 11)").await;
    }
    lab.add_orders(11, 12).await;
    for sink in ["a", "b"] {
        lab.task_in(sink, "stopped").await;
        lab.ok(&format!("sink park shop {sink}")).await;
    }
    let own_names = async |prefix: &str| {
        let (streams, producers) = (lab.json("stream ls").await, lab.json("producer ls").await);
        let names = [each(&streams, "name"), each(&producers, "name")].concat();
        names.iter().filter(|name| name.starts_with(prefix)).count()
    };
    assert_eq!(own_names("_forebay.shop.b.").await, 2);
    lab.ok("sink rm shop b --yes").await;
    assert_eq!((own_names("_forebay.shop.a.").await, own_names("_forebay.shop.b.").await), (2, 0));
    assert_eq!(each(&lab.json("group ls shop").await, "name"), ["a"]);
    lab.refused("sink rm shop b --yes", &["no sink \"b\""]).await;

    assert_ne!(lab.slots().await, "");
    lab.ok("pipeline rm shop --yes").await;
    for kind in ["pipeline", "stream", "producer"] {
        assert_eq!(lab.json(&format!("{kind} ls")).await, json!([]), "{kind}");
    }
    assert_eq!(lab.slots().await, "");
    for database in ["source", "a", "b"] {
        assert_eq!(lab.sql(database, OWN_OBJECTS).await, "", "{database}");
        assert!(lab.orders(database).await.ends_with(",12"));
    }

    lab.create(&["c"], "").await;
    lab.assert_mirrors(&["c"]).await;
}

#[tokio::test]
async fn a_database_that_is_down_keeps_its_pipeline_unless_forced() {
    let (cluster, postgres) = tokio::join!(Cluster::start(FOREBAY, 1), Postgres::new());
    let lab = Lab::with("down", cluster, Arc::new(postgres)).await;
    lab.create(&["a", "b"], "").await;
    let slot = lab.slots().await;
    lab.postgres.kill();

    lab.refused("sink rm shop b --yes", &["- b: ", "--force"]).await;
    lab.refused("sink resume shop b", &["removal", "`forebay sink rm shop b`"]).await;
    assert_eq!(lab.task("b").await["state"], "paused");
    let forced = lab.ok("sink rm shop b --yes --force").await;
    assert_has(&forced.stderr, &["not everything was cleaned up", &lab.url("b")]);

    lab.refused("pipeline rm shop --yes", &["- source: ", "- a: ", "--force"]).await;
    lab.refused("pipeline resume shop", &["removal", "`forebay pipeline rm shop`"]).await;
    assert_eq!(lab.json("pipeline status shop").await["state"], "paused");
    let forced = lab.ok("pipeline rm shop --yes --force").await;
    let drop_slot = format!("pg_drop_replication_slot('{slot}')");
    assert_has(&forced.stderr, &[&lab.url("source"), "WAL", &drop_slot]);
    assert_eq!(lab.json("stream ls").await, json!([]));

    lab.postgres.start().await;
    let statements: Vec<_> = forced.stderr.lines().filter(|line| line.ends_with(';')).collect();
    lab.sql("source", &statements.join("\n")).await;
    assert_eq!(lab.slots().await + &lab.sql("source", OWN_OBJECTS).await, "");
}

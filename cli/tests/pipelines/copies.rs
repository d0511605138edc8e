//! A new sink's start and a second copy reach only the sinks and tables that they are for.

use forebay_testkit::assert_has;

use crate::support::{Lab, assert_exit};

/// Changes a row of each table in a target. A copy would put it right again.
const SCRIBBLE: &str =
    "UPDATE orders SET note = 'mine' WHERE id = 1; UPDATE people SET name = 'mine'";

async fn scribbles(lab: &Lab, database: &str) -> String {
    let tables = "SELECT 'orders' FROM orders WHERE note = 'mine';
                  SELECT 'people' FROM people WHERE name = 'mine'";
    lab.sql(database, tables).await.replace('\n', ",")
}

#[tokio::test]
async fn a_new_sink_starts_from_a_copy_or_the_earliest_change_or_now() {
    let lab = Lab::new("starts").await;
    lab.create(&["old"], "").await;
    lab.add_orders(11, 11).await;
    lab.ok("pipeline wait shop").await;
    lab.sql("old", SCRIBBLE).await;
    let runs = async || [lab.run_number("source").await, lab.run_number("old").await];
    let before = runs().await;

    for (sink, flag) in [("now", "--start now"), ("earliest", "--start earliest"), ("copy", "")] {
        let url = lab.create_database(sink).await;
        lab.ok(&format!("sink add shop {sink} --to {url} {flag}")).await;
    }
    lab.add_orders(12, 12).await;
    lab.assert_mirrors(&["earliest", "copy"]).await;
    assert_eq!(lab.orders("now").await, "12");
    assert_eq!(lab.orders("old").await, lab.orders("source").await);
    assert_eq!(scribbles(&lab, "old").await, "orders,people");
    assert_eq!(runs().await, before);

    let again = format!("sink add shop copy --to {}", lab.url("other"));
    lab.refused(&again, &["already has a sink \"copy\""]).await;
    let into_source = format!("sink add shop loop --to {}", lab.url("source"));
    assert_exit(&lab.sh(&into_source).run().await, 2, &["same database as the source"]);
}

#[tokio::test]
async fn a_recopy_disturbs_no_other_table_or_sink() {
    let lab = Lab::new("recopy").await;
    lab.sql("source", "CREATE TABLE secrets (id int PRIMARY KEY)").await;
    lab.create(&["a", "b"], "--exclude-tables secrets").await;
    lab.ok("pipeline wait shop").await;
    for sink in ["a", "b"] {
        lab.sql(sink, SCRIBBLE).await;
    }
    let left_after = async |line: &str| {
        lab.ok(line).await;
        lab.ok("pipeline wait shop").await;
        [scribbles(&lab, "a").await, scribbles(&lab, "b").await]
    };
    let before = lab.run_number("source").await;

    assert_eq!(
        left_after("pipeline recopy shop orders --sink a").await,
        ["people", "orders,people"]
    );
    assert_eq!(left_after("pipeline recopy shop public.people").await, ["", "orders"]);
    assert_eq!(lab.run_number("source").await, before);
    lab.refused("pipeline recopy shop --sink c", &["no sink \"c\""]).await;
    for missing in ["odrers", "secrets", "sales.*"] {
        let line = format!("pipeline recopy shop people {missing}");
        lab.refused(&line, &["no table", &format!("\"{missing}\"")]).await;
    }

    // A paused source reports nothing, and the request must still get an id that it has not seen.
    lab.ok("pipeline pause shop").await;
    assert_has(&lab.ok("pipeline recopy shop").await.stderr, &["not begun", "paused"]);
    assert_eq!(left_after("pipeline resume shop").await, ["", ""]);
    let stored = lab.cluster.client().await.pipeline("shop").await.unwrap().pipeline.unwrap();
    let ids = stored.source.unwrap().copy_requests.into_iter().map(|request| request.id);
    assert_eq!(Vec::from_iter(ids), [2, 3]);
}

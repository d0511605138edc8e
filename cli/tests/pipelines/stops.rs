//! Pauses, failures and refusals: each holds up one task alone, and says so.

use forebay_testkit::{assert_has, eventually};
use serde_json::json;

use crate::support::{Lab, each};

#[tokio::test]
async fn a_pause_has_taken_effect_when_it_returns() {
    let lab = Lab::new("pause").await;
    lab.create(&["a", "b"], "").await;
    lab.ok("pipeline wait shop").await;
    let before = lab.orders("source").await;

    lab.ok("sink pause shop b").await;
    lab.add_orders(11, 13).await;
    lab.refused("pipeline wait shop", &["- b: ", "sink resume shop b"]).await;
    let is_behind = |task: &serde_json::Value| task["lag"] == 3;
    let b = lab.task_when("b", "behind", is_behind).await;
    let (state, lag) = (&b["state"], b["lag_seconds"].as_f64().unwrap());
    assert!(state == "paused" && lag > 0.0 && lag < 600.0, "{b}");
    lab.task_when("b", "further behind", |task| task["lag_seconds"].as_f64() > Some(lag)).await;
    assert_eq!(lab.orders("b").await, before);

    lab.ok("pipeline pause shop").await;
    let status = lab.json("pipeline status shop").await;
    assert_eq!(each(&status["tasks"], "state"), ["paused"; 3]);
    lab.add_orders(14, 14).await;
    lab.refused("pipeline wait shop", &["pipeline resume shop"]).await;
    assert_has(&lab.ok("sink resume shop a").await.stderr, &["the pipeline is paused"]);
    assert_eq!(lab.json("stream info shop").await["end_offset"], status["end_offset"]);

    assert_has(&lab.ok("pipeline resume shop").await.stderr, &["- b: it is paused"]);
    lab.ok("sink resume shop b").await;
    lab.assert_mirrors(&["a", "b"]).await;
    lab.refused("sink pause shop c", &["no sink \"c\"; it has a, b"]).await;
    lab.refused("sink pause shop source", &["no sink \"source\""]).await;
}

#[tokio::test]
async fn a_failing_task_is_started_again_alone() {
    let lab = Lab::new("failing").await;
    lab.create(&["a", "b"], "").await;
    lab.ok("pipeline wait shop").await;
    let runs = async || [lab.run_number("source").await, lab.run_number("a").await];
    let (others, run_of_b, b) = (runs().await, lab.run_number("b").await, lab.database("b"));

    let shut_out = format!(
        "ALTER DATABASE {b} ALLOW_CONNECTIONS false;
         SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{b}'"
    );
    lab.postgres.psql("postgres", &shut_out).await;
    lab.add_orders(11, 15).await;
    let cause = "not currently accepting connections";
    let task =
        lab.task_when("b", "shut out", |it| it["last_error"].to_string().contains(cause)).await;
    assert_eq!(task["lag"], 5);
    lab.refused("pipeline wait shop --timeout 1s", &["- b: ", cause]).await;
    assert_has(lab.ok("pipeline status shop").await.text(), &["b: last error, at ", cause]);
    lab.task_when("a", "current", |task| task["lag"] == 0).await;
    assert_eq!(lab.orders("a").await, lab.orders("source").await);

    lab.postgres.psql("postgres", &format!("ALTER DATABASE {b} ALLOW_CONNECTIONS true")).await;
    lab.assert_mirrors(&["a", "b"]).await;
    assert!(lab.run_number("b").await > run_of_b);
    assert_eq!(runs().await, others);
}

#[tokio::test]
async fn refused_rows_are_parked_one_by_one_and_replayed() {
    let lab = Lab::new("park").await;
    lab.create(&["a"], &format!("--to file://{}", lab.cluster.path("files").display())).await;
    lab.ok("pipeline wait shop").await;
    lab.refused("sink park shop a", &["not stopped at a change"]).await;
    lab.refused("sink park shop file", &["cannot park"]).await;

    lab.sql("a", "ALTER TABLE orders ADD CONSTRAINT picky CHECK (id NOT IN (12, 13))").await;
    lab.add_orders(11, 14).await;
    lab.refused("pipeline wait shop", &["- a: ", "public.orders", "id=12", "picky"]).await;
    let offset = lab.task_in("a", "stopped").await["stopped_at_offset"].as_u64().unwrap();
    lab.refused("sink park shop a --offset 0", &["already past"]).await;
    lab.refused(&format!("sink park shop a --offset {}", offset + 3), &["no change"]).await;

    let parked = lab.ok("sink park shop a").await;
    assert_has(&parked.stderr, &[&format!("offset {offset};"), "has not moved on", "id=13"]);
    let parked = lab.ok("sink park shop a").await;
    assert!(!parked.stderr.contains("warning"), "{parked}");
    assert!(lab.orders("a").await.ends_with(",10,11,14"));
    assert_eq!(lab.task_in("a", "running").await["parked"], 2);
    let waiting = lab.changes("_forebay.shop.a.parked").await;
    assert_eq!(Vec::from_iter(waiting.iter().map(|it| &it["after"]["id"])), [12, 13]);

    lab.refused("pipeline wait shop", &["parked changes (2)", "sink replay shop a"]).await;
    lab.refused("sink replay shop a", &["not replayed", "picky"]).await;
    lab.sql("a", "ALTER TABLE orders DROP CONSTRAINT picky").await;
    lab.ok("sink replay shop a").await;
    assert_eq!(lab.task("a").await["parked"], 0);
    lab.assert_mirrors(&["a"]).await;

    let bag = "CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL;
               INSERT INTO bag VALUES (1)";
    lab.sql("source", bag).await;
    lab.ok("pipeline wait shop").await;
    lab.ok("sink pause shop a").await;
    lab.ok("pipeline recopy shop bag").await;
    let is_copied = |change: &serde_json::Value| change["operation"] == "copied_row";
    let copied = eventually("the copy", async || {
        let from = lab.task("a").await["offset"].clone();
        lab.changes(&format!("shop --from {from}")).await.into_iter().find(is_copied)
    });
    let park = format!("sink park shop a --offset {}", copied.await["offset"]);
    lab.refused(&park, &["table with no key"]).await;
    lab.refused("sink resume shop a --allow-destructive", &["not set to stop"]).await;
    lab.ok("sink resume shop a").await;
    lab.assert_mirrors(&["a"]).await;
}

#[tokio::test]
async fn a_destructive_change_passes_only_when_allowed_and_only_that_one() {
    let lab = Lab::new("destructive").await;
    lab.create(&["a"], "--stop-at-destructive").await;
    lab.ok("pipeline wait shop").await;
    let allow = "sink resume shop a --allow-destructive";
    lab.refused(allow, &["not stopped at a change"]).await;

    lab.sql("source", "TRUNCATE orders; TRUNCATE people").await;
    lab.refused("pipeline wait shop", &["TRUNCATE", "public.orders", "--allow-destructive"]).await;
    lab.task_in("a", "stopped").await;
    lab.refused("sink park shop a", &["TRUNCATE", "only a row"]).await;
    assert_has(&lab.ok("sink resume shop a").await.stderr, &["not everything is running"]);
    assert_ne!(lab.orders("a").await, "");

    lab.ok(allow).await;
    lab.refused("pipeline wait shop", &["public.people"]).await;
    assert_eq!(lab.orders("a").await, "");
    assert_eq!(lab.sql("a", "SELECT count(*) FROM people").await, "1");
    lab.task_in("a", "stopped").await;
    lab.ok(allow).await;
    lab.assert_mirrors(&["a"]).await;
    assert_eq!(lab.task("a").await["stopped_at_offset"], json!(null));
}

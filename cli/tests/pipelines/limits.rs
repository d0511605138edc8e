//! Rate limits. A slow machine can only make the work take longer, so each time is a lower bound.

use std::time::{Duration, Instant};

use forebay_testkit::assert_has;

use crate::support::Lab;

/// Each test's work takes 2 seconds at its limit, less a burst at the start and a batch at the end.
const AT_LEAST: Duration = Duration::from_millis(900);

async fn assert_slow(lab: &Lab, limit: &str, work: impl Future) {
    let began = Instant::now();
    work.await;
    lab.assert_mirrors(&["a"]).await;
    assert!(began.elapsed() >= AT_LEAST, "{limit}: {:?}", began.elapsed());
}

#[tokio::test]
async fn each_limit_holds_and_changes_without_a_restart() {
    let lab = Lab::new("limits").await;
    // 200 rows of about 1,000 bytes.
    let fill = "INSERT INTO orders SELECT n, repeat('x', 1000) FROM generate_series(11, 200) n";
    lab.sql("source", fill).await;
    lab.create(&["a"], "").await;
    lab.ok("pipeline wait shop").await;
    let limit = async |source: &str, sink: &str| {
        let (from, to) = (lab.url("source"), lab.url("a"));
        let source = format!("[source]\nurl = '{from}'\n{source}");
        lab.ok(&lab.apply(&format!("name = 'shop'\n{source}\n[sinks.a]\nurl = '{to}'\n{sink}")))
            .await;
    };
    let update_each =
        "SELECT format('UPDATE orders SET note = note WHERE id = %s', id) FROM orders \\gexec";

    for setting in ["rows_per_second = 100", "bytes_per_second = '100KB'"] {
        limit(setting, "").await;
        assert_slow(&lab, &format!("source {setting}"), lab.sql("source", update_each)).await;
        limit("", setting).await;
        assert_slow(&lab, &format!("sink {setting}"), lab.sql("source", update_each)).await;
        limit(&format!("copy_{setting}"), "").await;
        assert_slow(&lab, &format!("copy {setting}"), lab.ok("pipeline recopy shop")).await;
    }
}

#[tokio::test]
async fn a_slow_copy_shows_its_progress() {
    let lab = Lab::new("progress").await;
    lab.add_orders(11, 5000).await;
    lab.create(&["a"], "--copy-rows-per-second 10").await;
    let has_begun = |task: &serde_json::Value| task["copy"]["rows_done"].as_u64() > Some(0);
    let copy = &lab.task_when("source", "copying", has_begun).await["copy"];
    assert!(copy["tables"] == 2 && copy["rows_done"].as_u64() < Some(5000), "{copy}");
    assert_has(lab.ok("pipeline status shop").await.text(), &["source: copied ", " of 2 tables"]);
    lab.refused("pipeline wait shop --timeout 300ms", &["- source: it is still copying"]).await;

    let (from, to) = (lab.url("source"), lab.url("a"));
    lab.ok(&lab.apply(&format!("name = 'shop'\nsource.url = '{from}'\nsinks.a.url = '{to}'")))
        .await;
    lab.assert_mirrors(&["a"]).await;
    lab.task_when("source", "done copying", |task| task["copy"].is_null()).await;
}

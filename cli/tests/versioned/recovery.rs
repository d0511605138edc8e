//! Rolling back, reseeding, and moving to a machine that has no store.

use std::fmt::Write;

use forebay_client::Reason;
use forebay_client::proto::v1::QueryMirrorRequest;
use forebay_testkit::{Cli, Signal, eventually, until};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{FOREBAY, Lab, as_sql, json_lines, scan};

const CITIES: [&str; 3] = ["oslo", "rome", "lima"];
const COLUMNS: &str = "id,city,n";

/// Inserts, updates, deletes and changes of the key, in transactions of several.
fn workload(random: &mut StdRng) -> String {
    let mut script = String::new();
    for _ in 0..10 {
        script.push_str("BEGIN;");
        for _ in 0..random.random_range(1..8) {
            let (id, other) = (random.random_range(-20..20), random.random_range(-20..20));
            let (city, n) = (CITIES[random.random_range(0..3)], random.random_range(0..100));
            _ = match random.random_range(0..6) {
                0 => writeln!(script, "UPDATE t SET city = '{city}' WHERE id = {id};"),
                1 => writeln!(script, "UPDATE t SET n = {n}, city = NULL WHERE id = {id};"),
                2 => writeln!(script, "DELETE FROM t WHERE id = {id};"),
                3 => writeln!(
                    script,
                    "DELETE FROM t WHERE id = {other}; UPDATE t SET id = {other} WHERE id = {id};"
                ),
                _ => writeln!(
                    script,
                    "INSERT INTO t VALUES ({id}, '{city}', {n})
                    ON CONFLICT (id) DO UPDATE SET n = {n};"
                ),
            };
        }
        script.push_str("COMMIT;");
    }
    script
}

/// The scan must be as the source was, and each lookup must be its part of the scan.
async fn assert_agree(lab: &Lab, flag: &str, source: &str) {
    let scan = lab.rows(&format!("scan shop t {flag}")).await;
    assert_eq!(as_sql(&scan, COLUMNS), source, "{flag}");
    for city in CITIES.map(Some).into_iter().chain([None]) {
        let condition =
            city.map_or_else(|| "--null city".to_owned(), |city| format!("city={city}"));
        let found = lab.rows(&format!("find shop t {condition} {flag}")).await;
        let part = scan.iter().filter(|row| row["city"].as_str() == city).cloned();
        assert_eq!(found, Vec::from_iter(part), "{condition} {flag}");
    }
}

#[tokio::test]
async fn lookups_agree_with_scans_after_updates_deletes_key_changes_and_a_rollback() {
    let lab = Lab::start("agree").await;
    lab.sql(
        "CREATE TABLE t (id int PRIMARY KEY, city text, n int);
        INSERT INTO t SELECT n, 'oslo', 0 FROM generate_series(-15, 15) n;",
    )
    .await;
    lab.create("--to-option index=t(city)").await;
    let (mut random, mut states) = (StdRng::seed_from_u64(9), Vec::new());
    for _ in 0..4 {
        let moment = lab.after(&workload(&mut random)).await;
        let source = lab.sql("SELECT * FROM t ORDER BY id").await;
        assert_agree(&lab, "", &source).await;
        states.push((moment, source));
    }

    // With its group paused the mirror takes nothing again, so what was discarded shows.
    lab.ok("group pause shop mirror").await;
    let client = lab.cluster.client().await;
    let mut begun = QueryMirrorRequest { page_size: 1, ..scan("t", None) };
    begun.page_token = client.query_mirror(begun.clone()).await.unwrap().next_page_token;
    let by_time = (states[2].0.time.to_string(), &states[2]);
    for (to, (moment, source)) in [by_time, (states[1].0.offset.to_string(), &states[1])] {
        let output = lab.ok(&format!("mirror rollback shop --to {to} --yes")).await;
        assert!(output.stderr.contains(&format!("offset {}.", moment.offset)), "{output}");
        assert_eq!(lab.json("mirror tables shop").await["offset"], moment.offset);
        assert_agree(&lab, "", source).await;
    }
    let sink = lab.sink_in("running").await;
    assert!(sink["last_error"].is_null(), "{sink}");
    assert!(sink["warnings"].to_string().contains("group resume shop mirror"), "{sink}");
    lab.ok("group resume shop mirror").await;
    let last = lab.after(&workload(&mut random)).await;
    let refusal = client.query_mirror(begun).await.unwrap_err();
    assert_eq!(refusal.reason(), Some(Reason::MomentUnavailable), "{refusal}");
    states.push((last, lab.sql("SELECT * FROM t ORDER BY id").await));
    for (moment, source) in &states {
        assert_agree(&lab, &format!("--as-of {}", moment.offset), source).await;
    }
}

#[tokio::test]
async fn during_a_recopy_the_old_rows_serve_and_after_it_the_vanished_are_gone() {
    let lab = Lab::start("recopy").await;
    lab.sql("CREATE TABLE t (id int PRIMARY KEY, city text, n int)").await;
    lab.create("--to-option index=t(city) --copy-rows-per-second 100").await;
    lab.after("INSERT INTO t SELECT n, 'oslo', 0 FROM generate_series(1, 300) n").await;
    let old = lab.sql("SELECT * FROM t ORDER BY id").await;

    // What the source does while capture is given up never reaches the stream.
    lab.ok("pipeline pause shop").await;
    lab.sql("DELETE FROM t WHERE id % 3 = 0; UPDATE t SET city = 'rome' WHERE id % 3 = 1").await;
    let new = lab.sql("SELECT * FROM t ORDER BY id").await;
    lab.ok("pipeline recopy shop --restart-capture --yes").await;
    lab.ok("pipeline resume shop").await;
    until("the new rows", async || {
        let rows = lab.columns("scan shop t", COLUMNS).await;
        assert!(rows == old || rows == new, "{rows}");
        rows == new
    })
    .await;

    let copy_end = *lab.offsets_of("copy_end").await.last().unwrap();
    assert_agree(&lab, &format!("--as-of {copy_end}"), &old).await;
    assert_agree(&lab, "", &new).await;
    lab.refused("get shop t 3", &["no such row"]).await;
}

/// Gives the mirror to a new worker, whose directory is empty.
async fn move_mirror(database: &str, flags: &str, is_trimmed: bool) {
    let lab = Lab::start(database).await;
    lab.sql("CREATE TABLE t (id int PRIMARY KEY, city text, n int)").await;
    lab.sql("INSERT INTO t SELECT n, 'oslo', 0 FROM generate_series(-15, 15) n").await;
    let first = lab.sh("worker --name first --tags disk").spawn();
    let copied = lab.create(&format!("--to-tags disk --to-option index=t(city) {flags}")).await;
    let at_first = lab.sql("SELECT * FROM t ORDER BY id").await;
    let mut random = StdRng::seed_from_u64(4);
    lab.after(&workload(&mut random)).await;
    let before = lab.sql("SELECT * FROM t ORDER BY id").await;
    let as_of_copy = format!("--as-of {}", copied.offset);
    if is_trimmed {
        until("a trim", async || lab.stream("start_offset").await > copied.offset).await;
        let rollback = format!("rollback shop --to {} --yes", copied.offset);
        lab.refused(&rollback, &["could not be taken again", "recopy"]).await;
        assert_agree(&lab, &as_of_copy, &at_first).await;
    }

    first.signal(Signal::TERM);
    first.wait().await;
    std::fs::remove_dir_all(lab.directory()).unwrap();
    // A mirror that is being rebuilt may refuse, but must not go back in time.
    lab.ok("group pause shop mirror").await;
    let _second = lab.sh("worker --name second --tags disk").spawn();
    let client = lab.impatient_client().await;
    let refusal = eventually("the rebuild", async || {
        let error = client.query_mirror(scan("t", None)).await.unwrap_err();
        assert_ne!(error.reason(), Some(Reason::MomentUnavailable), "{error}");
        error.to_string().contains("being rebuilt").then_some(error)
    })
    .await;
    assert_eq!(refusal.reason(), Some(Reason::MomentNotReached), "{refusal}");
    lab.ok("group resume shop mirror").await;
    until("the rows", async || {
        let output = lab.sh("mirror scan shop t").run().await;
        let rows = as_sql(&json_lines(&output), COLUMNS);
        assert!(rows == before || !output.status.success(), "{output}");
        output.status.success()
    })
    .await;
    assert_eq!(lab.sink_in("running").await["node"], "second");
    lab.after(&workload(&mut random)).await;
    assert_agree(&lab, "", &lab.sql("SELECT * FROM t ORDER BY id").await).await;
    if is_trimmed {
        lab.refused(&format!("scan shop t {as_of_copy}"), &["history"]).await;
    } else {
        assert_agree(&lab, &as_of_copy, &at_first).await;
        assert_eq!(lab.offsets_of("copy_begin").await.len(), 1);
    }
}

#[tokio::test]
async fn a_moved_mirror_rebuilds_its_history_from_a_whole_stream() {
    move_mirror("whole", "", false).await;
}

#[tokio::test]
async fn a_moved_mirror_takes_a_copy_if_the_stream_is_trimmed() {
    move_mirror("trimmed", "--keep 0", true).await;
}

#[tokio::test]
async fn after_a_restore_only_the_versions_that_the_backup_lacks_are_gone() {
    let lab = Lab::start("restored").await;
    lab.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)").await;
    let early = lab.create("").await;
    lab.after("UPDATE t SET n = 2").await;
    let (node, backup) = (lab.cluster.node(0), lab.cluster.path("backup"));
    lab.ok(&format!("backup {}", backup.display())).await;
    let lsn = lab.sql("INSERT INTO t VALUES (2, 3); SELECT pg_current_wal_lsn()").await;
    lab.moment().await;
    // So that capture stops after the restore, and cannot bring that row again.
    let has_moved = format!(
        "SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots WHERE database = 'restored'"
    );
    until("the slot to move", async || lab.sql(&has_moved).await == "t").await;

    node.wipe();
    let restore = format!("restore {} --data-dir {}", backup.display(), node.data_dir().display());
    Cli::new(FOREBAY, restore.split(' ')).succeeds().await;
    node.start().await;
    node.wait_ready().await;
    lab.ok("pipeline resume shop").await;
    assert_eq!(lab.columns("scan shop t", "id,n").await, "1|2");
    let as_of_early = format!("scan shop t --as-of {}", early.offset);
    assert_eq!(lab.columns(&as_of_early, "id,n").await, "1|1");

    lab.ok("pipeline recopy shop --restart-capture --yes").await;
    lab.after("DELETE FROM t WHERE id = 1").await;
    assert_eq!(lab.columns("scan shop t", "id,n").await, "2|3");
    assert_eq!(lab.columns(&as_of_early, "id,n").await, "1|1");
}

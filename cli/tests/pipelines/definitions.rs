//! Defining a pipeline by flags and by file, and changing it while it runs.

use forebay_testkit::assert_has;
use futures::future::join_all;
use serde_json::json;

use crate::support::{Lab, assert_exit, each};

#[tokio::test]
async fn flags_define_a_pipeline_whose_status_and_changes_can_be_read() {
    let lab = Lab::new("flags").await;
    lab.sql("source", "CREATE TABLE people_old (id int PRIMARY KEY); CREATE TABLE other ()").await;
    let (source, files) = (lab.url("source"), lab.cluster.path("files"));
    let (first, second) = (lab.create_database("a").await, lab.create_database("b").await);
    let create = format!(
        "pipeline create shop --from {source} --to {first} --to {second} --to file://{} \
         --tables orders,p* --exclude-tables *_old --exclude-columns people.ssn --max-bytes 1GiB",
        files.display()
    );
    lab.ok(&create).await;
    lab.add_orders(11, 11).await;
    lab.ok("pipeline wait shop").await;

    for target in ["a", "b"] {
        let tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1";
        assert_eq!(lab.sql(target, tables).await, "orders\npeople");
        assert_eq!(lab.sql(target, "TABLE people").await, "1|first");
        assert_eq!(lab.orders(target).await, lab.orders("source").await);
    }
    let node = lab.cluster.node(0).address();
    let status = lab.json("pipeline status shop").await;
    assert_eq!(each(&status["tasks"], "name"), ["source", "postgres", "postgres-2", "file"]);
    assert_eq!(each(&status["tasks"], "state"), ["running"; 4]);
    assert_eq!(each(&status["tasks"], "node"), [node; 4]);
    let sink = lab.task_when("postgres", "current", |task| task["lag"] == 0).await;
    assert_eq!((&sink["lag_seconds"], &sink["last_error"]), (&json!(0.0), &json!(null)));
    assert_has(lab.ok("pipeline status shop").await.text(), &["postgres-2  running", &second]);
    assert_has(lab.ok("pipeline ls").await.text(), &["shop  running  3", &source]);
    assert_eq!(each(&lab.json("pipeline ls").await, "name"), ["shop"]);

    assert_eq!(lab.json("stream info shop").await["max_bytes"], 1 << 30);
    lab.ok("stream edit shop --max-bytes 2GiB").await;
    assert_eq!(lab.json("stream info shop").await["max_bytes"], 2_u64 << 30);
    lab.refused(&create, &["already exists", "pipeline apply"]).await;
    lab.refused("pipeline status shoe", &["\"shoe\"", "pipeline ls"]).await;

    lab.sql("source", "INSERT INTO people VALUES (2, 'second', '456')").await;
    lab.ok("pipeline wait shop").await;
    let changes = lab.changes("shop --filter public.people").await;
    let insert = changes.iter().find(|change| change["operation"] == "insert").unwrap();
    assert_eq!(insert["after"], json!({ "id": 2, "name": "second" }));

    lab.sh("append plain").stdin("text\n").succeeds().await;
    lab.refused("read plain --format changes --group g", &["offset 0", "not a change"]).await;
    assert_eq!(lab.json("group info plain g").await["offset"], 0);
}

#[tokio::test]
async fn a_file_creates_and_changes_a_pipeline_and_disturbs_only_what_it_changes() {
    let lab = Lab::new("file").await;
    let (a, b) = (lab.create_database("a").await, lab.create_database("b").await);
    let source = format!("name = 'shop'\n[source]\nurl = '{}'\n", lab.url("source"));
    let (a, b) = (format!("[sinks.a]\nurl = '{a}'\n"), format!("[sinks.b]\nurl = '{b}'\n"));

    let apply =
        lab.apply(&format!("\u{feff}{source}tables = ['orders']\n{a}").replace('\n', "\r\n"));
    let dry_run = lab.ok(&format!("{apply} --dry-run")).await;
    assert_has(dry_run.text(), &["+ source.tables = [\"orders\"]", "+ sinks.a.url"]);
    assert_eq!(lab.json("pipeline ls").await, json!([]));
    lab.ok(&apply).await;
    let revision = lab.json("pipeline status shop").await["revision"].clone();
    assert_has(&lab.ok(&apply).await.stderr, &["up to date"]);
    assert_eq!(lab.json("pipeline status shop").await["revision"], revision);

    lab.ok("pipeline wait shop").await;
    let run_of_a = lab.run_number("a").await;
    let changed = lab.ok(&lab.apply(&format!("{source}{b}{a}[stream]\nkeep = '1h'"))).await;
    let keep = "~ stream.keep = \"1day\" -> \"1h\"";
    assert_has(&changed.stderr, &["- source.tables", "+ sinks.b.url", keep]);
    lab.assert_mirrors(&["a", "b"]).await;
    assert_eq!(lab.run_number("a").await, run_of_a);

    lab.ok("sink pause shop a").await;
    let run_of_source = lab.run_number("source").await;
    let apply = lab.apply(&format!("{source}{a}rows_per_second = 5000"));
    assert_exit(&lab.sh(&apply).run().await, 2, &["will be removed: b", "--yes"]);
    assert_eq!(lab.task("b").await["state"], "running");
    lab.ok(&format!("{apply} --yes")).await;
    let status = lab.json("pipeline status shop").await;
    assert_eq!(each(&status["tasks"], "name"), ["source", "a"]);
    assert_eq!(each(&status["tasks"], "state"), ["running", "paused"]);
    assert_eq!(each(&lab.json("group ls shop").await, "name"), ["a"]);
    assert_eq!(lab.json("stream info shop").await["keep_ms"], 3_600_000);
    assert_eq!(lab.run_number("source").await, run_of_source);
    assert_eq!(lab.orders("b").await, lab.orders("source").await);
}

#[tokio::test]
async fn changes_made_at_the_same_time_all_take_effect() {
    let lab = Lab::new("racing").await;
    lab.create(&[], "").await;
    let names = ["a", "b", "c", "d"];
    let mut adds = Vec::new();
    for name in names {
        let url = lab.create_database(name).await;
        adds.push(lab.sh(&format!("sink add shop {name} --to {url} --skip-check")).succeeds());
    }
    join_all(adds).await;
    lab.assert_mirrors(&names).await;
}

#[tokio::test]
async fn a_check_lists_every_problem_and_a_skipped_one_says_what_exists() {
    let lab = Lab::new("check").await;
    lab.sql("source", "CREATE ROLE check_weak LOGIN").await;
    let weak = lab.postgres.url_as("check_weak", &lab.database("source"));
    let flags = format!("--from {weak} --to mirror={}", lab.url("missing"));

    let check = lab.refused(&format!("pipeline check {flags}"), &["problems"]).await;
    let problems = ["- source: ", "ALTER ROLE", "REPLICATION", "- mirror: ", "check_missing"];
    assert_has(check.text(), &problems);
    lab.refused(&format!("pipeline create shop {flags}"), &problems).await;
    assert_eq!(lab.json("stream ls").await, json!([]));

    let skipped = format!("pipeline create shop {flags} --skip-check");
    lab.refused(&skipped, &["not being captured", "\"shop\" exists", "pipeline rm shop"]).await;
    assert_eq!(lab.task_in("source", "stopped").await["lag_seconds"], json!(null));
    let check = lab.refused("pipeline check shop --json", &[]).await;
    let findings: serde_json::Value = serde_json::from_str(check.text()).unwrap();
    let mut tasks = each(&findings, "task");
    tasks.dedup();
    assert_eq!(tasks, ["source", "mirror"]);

    let (source, mirror) = (lab.url("source"), lab.create_database("missing").await);
    let mended = format!("name = 'shop'\nsource.url = '{source}'\nsinks.mirror.url = '{mirror}'");
    let apply = lab.apply(&mended);
    assert_has(&lab.ok(&apply.replace("apply", "check")).await.stderr, &["no problem"]);
    lab.ok(&apply).await;
    lab.assert_mirrors(&["missing"]).await;
    lab.ok("pipeline check shop").await;
}

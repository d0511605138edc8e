//! How each kind of sink and source goes on after a restore, as docs/backup.md tells it.

use std::fs;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::routing::post;
use forebay_client::Client;
use forebay_client::proto::v1::{TaskState, TaskStatus};
use forebay_testkit::{
    Address, Cluster, Mysql, MysqlKind, Output, Postgres, assert_mirrored, files_under, until,
};
use futures::future::join_all;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::support::*;

/// Where the old cluster left a target: short of the backup's end, at it, or past it.
const PLACES: [&str; 3] = ["behind", "level", "ahead"];
const KINDS: [&str; 4] = ["postgres", "mysql", "file", "webhook"];

async fn run(cluster: &Cluster, words: &str) -> Output {
    cluster.cli(words.split(' ')).succeeds().await
}

/// The names of the sinks of each kind at these places.
fn sinks(places: &[&str]) -> Vec<String> {
    places.iter().flat_map(|place| KINDS.map(|kind| format!("{kind}_{place}"))).collect()
}

async fn set_paused(client: &Client, sinks: &[String], paused: bool) {
    let info = client.pipeline("p").await.unwrap();
    let mut pipeline = info.pipeline.unwrap();
    pipeline
        .sinks
        .iter_mut()
        .filter(|it| sinks.contains(&it.name))
        .for_each(|it| it.paused = paused);
    client.update_pipeline(pipeline, info.revision).await.unwrap();
    let has_stopped =
        |task: &TaskStatus| task.report.as_ref().is_some_and(|it| it.state() == TaskState::Paused);
    until("the sinks to pause", async || {
        let tasks = client.pipeline("p").await.unwrap().tasks;
        !paused || tasks.iter().filter(|it| sinks.contains(&it.task)).all(has_stopped)
    })
    .await;
}

/// Waits until these sinks hold the stream up to `end_offset`, and it ends there.
async fn wait_for(client: &Client, sinks: &[String], end_offset: u64) {
    until("the sinks", async || {
        let groups = client.groups("p").await.unwrap();
        sinks.iter().all(|sink| groups.iter().any(|it| it.name == *sink && it.offset == end_offset))
    })
    .await;
}

async fn wait_for_error(client: &Client, task: &str, text: &str) {
    until(&format!("{task} to say {text:?}"), async || {
        let tasks = client.pipeline("p").await.unwrap().tasks;
        let report = tasks.into_iter().find(|it| it.task == task).unwrap().report;
        report.is_some_and(|report| report.last_error.contains(text))
    })
    .await;
}

/// The `n` of each row that these lines insert in the table `keyless`.
fn inserted(lines: &str) -> Vec<u64> {
    let changes = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let inserts = changes.filter(|it| it["operation"] == "insert" && it["table"] == "keyless");
    inserts.map(|it| it["after"]["n"].as_u64().unwrap()).collect()
}

/// Each body that was posted, with the path's last part.
type Posts = Arc<Mutex<Vec<(String, String)>>>;

async fn receive(address: &Address) -> Posts {
    let keep = async |State(posts): State<Posts>, Path(name): Path<String>, body: String| {
        posts.lock().unwrap().push((name, body));
    };
    let (posts, listener) = (Posts::default(), TcpListener::bind(address.as_str()).await.unwrap());
    let routes = axum::Router::new().route("/{name}", post(keep)).with_state(posts.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());
    posts
}

#[tokio::test]
async fn with_a_binlog_that_has_it_all_only_a_sink_that_is_ahead_needs_help() {
    let ((cluster, client, place), mysql, postgres) =
        tokio::join!(start(1), Mysql::shared(MysqlKind::Mariadb), Postgres::shared());
    let (from, address) = (mysql.create_database("source").await, Address::reserve());
    let posts = receive(&address).await;
    mysql
        .sql("source", "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE keyless (n int)")
        .await;
    let insert = async |n| {
        let script = format!("INSERT INTO keyed VALUES ({n}); INSERT INTO keyless VALUES ({n})");
        mysql.sql("source", &script).await;
    };
    let mut create = format!("pipeline create p --from {from}");
    for at in PLACES {
        let (to_postgres, to_mysql) =
            tokio::join!(postgres.create_database(at), mysql.create_database(at));
        create += &format!(
            " --to postgres_{at}={to_postgres} --to mysql_{at}={to_mysql} --to file_{at}=file://{} \
             --to-option file_{at}.roll_interval=1ms --to webhook_{at}=http://{address}/{at}",
            text(&cluster.path(at)),
        );
    }
    run(&cluster, &create).await;
    insert(1).await;
    run(&cluster, "pipeline wait p").await;

    let backup_end = client.stream("p").await.unwrap().end_offset + 2;
    set_paused(&client, &sinks(&["behind", "level"]), true).await;
    insert(2).await;
    wait_for(&client, &sinks(&["ahead"]), backup_end).await;
    backup(&cluster, &place).await;
    set_paused(&client, &sinks(&["level"]), false).await;
    wait_for(&client, &sinks(&["level"]), backup_end).await;
    set_paused(&client, &sinks(&["level"]), true).await;
    insert(3).await;
    wait_for(&client, &sinks(&["ahead"]), backup_end + 2).await;

    assert_says(
        &restore_over(cluster.node(0), &[&place]).await,
        &["These pipelines are paused: p."],
    );
    insert(4).await;
    let client = cluster.client().await;
    assert_says(&cluster.cli(["pipeline", "wait", "p"]).fails().await, &["paused"]);
    assert_eq!(client.stream("p").await.unwrap().end_offset, backup_end);

    // By the time that they stop, the stream has grown past them, and still they must not go on.
    set_paused(&client, &sinks(&["ahead"]), true).await;
    set_paused(&client, &sinks(&["behind", "level"]), false).await;
    run(&cluster, "pipeline resume p").await;
    wait_for(&client, &sinks(&["behind", "level"]), backup_end + 4).await;
    set_paused(&client, &sinks(&["ahead"]), false).await;
    let stopped = ["postgres_ahead", "mysql_ahead", "file_ahead"];
    for sink in stopped {
        let seek = format!("group seek p {sink} --to {backup_end}");
        wait_for_error(&client, sink, &format!("`forebay {seek}`")).await;
        run(&cluster, &format!("{seek} --yes")).await;
    }
    run(&cluster, "pipeline wait p").await;

    let query = "SELECT n FROM keyless ORDER BY n";
    let numbers = |text: String| text.lines().map(|n| n.parse().unwrap()).collect::<Vec<u64>>();
    let postgres_rows = async |at| numbers(postgres.psql(at, query).await);
    for (at, in_order, reposted) in [
        ("behind", vec![1, 2, 3, 4], vec![1, 2, 3, 4]),
        ("level", vec![1, 2, 3, 4], vec![1, 2, 2, 3, 4]),
        ("ahead", vec![1, 2, 3, 3, 4], vec![1, 2, 3, 3, 4]),
    ] {
        assert_eq!(postgres_rows(at).await, in_order, "PostgreSQL, {at}");
        assert_eq!(numbers(mysql.sql(at, query).await), in_order, "MySQL, {at}");
        let mut files = files_under(&cluster.path(at));
        files.retain(|path| path.extension().is_some_and(|it| it == "jsonl"));
        let lines: String = files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        assert_eq!(inserted(&lines), in_order, "files, {at}");
        for (path, number) in files.iter().zip(1..) {
            assert!(text(path).contains(&format!(".{number:010}.")), "{files:?}");
        }
        let posts = posts.lock().unwrap();
        let bodies: String = posts.iter().filter(|it| it.0 == at).map(|it| &*it.1).collect();
        assert_eq!(inserted(&bodies), reposted, "webhook, {at}");
    }

    // Those that went on by themselves still notice drift, and a copy rids the others of the repeat.
    let states = "SELECT DISTINCT state FROM _forebay.tables";
    assert_eq!(postgres.psql("level", states).await.trim(), "exact");
    run(&cluster, "pipeline recopy p --sink postgres_ahead --sink mysql_ahead").await;
    run(&cluster, "pipeline wait p").await;
    assert_eq!(postgres_rows("ahead").await, [1, 2, 3, 4]);
    mysql.database("source").assert_mirrored_in(mysql.database("ahead")).await;
}

#[tokio::test]
async fn a_slot_that_has_moved_on_stops_the_source_until_capture_is_restarted() {
    let ((cluster, client, place), postgres) = tokio::join!(start(1), Postgres::shared());
    let urls =
        join_all(["slot_source", "slot_target"].map(|it| postgres.create_database(it))).await;
    let sql = async |script| postgres.psql("slot_source", script).await;
    sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    run(&cluster, &format!("pipeline create p --from {} --to mirror={}", urls[0], urls[1])).await;
    run(&cluster, "pipeline wait p").await;
    backup(&cluster, &place).await;
    let backup_end = client.stream("p").await.unwrap().end_offset;

    // The old cluster also has seeks, whose count the new one must not be held to.
    for _ in 0..2 {
        run(&cluster, "group seek p mirror --to now --yes").await;
        run(&cluster, "pipeline wait p").await;
    }
    let lsn = sql("INSERT INTO t VALUES (3); SELECT pg_current_wal_lsn()").await;
    sql("CREATE TABLE later AS SELECT 1 AS id; ALTER TABLE later ADD PRIMARY KEY (id)").await;
    run(&cluster, "pipeline wait p").await;
    let has_moved = format!(
        "SELECT confirmed_flush_lsn >= '{}' FROM pg_replication_slots WHERE database = 'slot_source'",
        lsn.lines().last().unwrap()
    );
    until("the slot to move", async || sql(&has_moved).await.trim() == "t").await;

    restore_over(cluster.node(0), &[&place]).await;
    sql("DELETE FROM t WHERE id = 1").await;
    let client = cluster.client().await;
    run(&cluster, "pipeline resume p").await;
    wait_for_error(&client, "source", "`forebay pipeline recopy p --restart-capture`").await;
    wait_for_error(&client, "mirror", &format!("--to {backup_end}`")).await;
    run(&cluster, &format!("group seek p mirror --to {backup_end} --yes")).await;
    run(&cluster, "pipeline recopy p --restart-capture --yes").await;
    sql("INSERT INTO later VALUES (2)").await;
    run(&cluster, "pipeline wait p").await;
    assert_mirrored(&urls[0], &urls[1]).await;
}

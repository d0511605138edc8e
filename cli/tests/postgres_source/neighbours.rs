//! What a pipeline does to the server that it shares with others.

use forebay_testkit::until;

use crate::support::Stage;

#[tokio::test]
async fn the_slot_of_a_quiet_database_follows_the_log() {
    let stage = Stage::new("quiet").await;
    stage.sql("CREATE TABLE a (id int PRIMARY KEY)").await;
    stage.start(&stage.owner_url(), &[]).await;
    let from = stage.pipeline().end_offset().await;
    let lsn = stage.in_target("CREATE TABLE elsewhere (); SELECT pg_current_wal_lsn()").await;
    let slot = "FROM pg_replication_slots WHERE database = current_database()";
    stage.until(&format!("SELECT confirmed_flush_lsn >= '{lsn}' {slot}")).await;
    // The position is never behind the slot, or this would look like a slot that was advanced.
    stage.cluster.node(0).kill();
    stage.cluster.node(0).start().await;
    stage.pipeline().wait().succeeds().await;
    assert_eq!(stage.pipeline().end_offset().await, from);
}

#[tokio::test]
async fn pipelines_share_a_database_and_each_leaves_nothing() {
    let stage = Stage::new("shared").await;
    stage.sql("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)").await;
    stage.start(&stage.superuser_url(), &[]).await;
    let (middle, beside) =
        (stage.server.url(&stage.target), stage.server.create_database("shared_beside").await);
    let last = stage.server.create_database("shared_last").await;
    let others = [("beside", &stage.superuser_url(), &beside), ("onward", &middle, &last)];
    for (name, from, to) in others {
        stage
            .cluster
            .cli(["pipeline", "create", name, "--from", from, "--to", to])
            .succeeds()
            .await;
    }
    stage.sql("ALTER TABLE a ADD n int DEFAULT 2; CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)").await;
    stage.assert_mirrored().await;
    for (name, _, to) in others {
        stage.cluster.cli(["pipeline", "wait", name]).succeeds().await;
        forebay_testkit::assert_mirrored(&stage.superuser_url(), to).await;
        stage.cluster.cli(["pipeline", "rm", name, "--yes"]).succeeds().await;
    }
    stage.sql("ALTER TABLE a DROP n").await;
    stage.assert_mirrored().await;

    stage.pipeline().command("rm", &["--yes"]).succeeds().await;
    let left = "
        SELECT slot_name FROM pg_replication_slots WHERE database = current_database();
        SELECT pubname FROM pg_publication; SELECT evtname FROM pg_event_trigger;
        SELECT nspname FROM pg_namespace WHERE nspname ~ 'forebay'";
    assert_eq!(stage.admin(left).await, "");
    assert_eq!(stage.in_target(&left.replace("~ 'forebay'", "~ 'onward'")).await, "");
}

#[tokio::test]
async fn many_tables_take_few_connections() {
    let stage = Stage::new("many").await;
    let table =
        |n| format!("CREATE TABLE t{n} (id int PRIMARY KEY); INSERT INTO t{n} VALUES ({n});");
    stage.sql(&(0..150).map(table).collect::<String>()).await;
    stage.admin("ALTER ROLE many CONNECTION LIMIT 6").await;
    let args = ["--from-option", "copy_connections=5", "--from-option", "event_trigger=false"];
    stage.start(&stage.owner_url(), &args).await;
    stage.assert_mirrored().await;
    assert!(!stage.server.log().contains("too many connections for role \"many\""));
    stage.until("SELECT count(*) = 2 FROM pg_stat_activity WHERE usename = 'many'").await;
}

#[tokio::test]
async fn a_long_read_gives_way_to_ddl() {
    let stage = Stage::new("yielding").await;
    stage.sql("CREATE TABLE a AS SELECT generate_series(1, 1000) n; ALTER TABLE a REPLICA IDENTITY FULL").await;
    stage.create(&stage.owner_url(), &["--copy-rows-per-second", "1"]).succeeds().await;
    until("a row", async || stage.pipeline().story(0).await.contains(&"copied_row a".into())).await;
    stage.sql("ALTER TABLE a ADD m int").await;
    let begun = async || {
        stage.pipeline().story(0).await.iter().filter(|it| *it == "copy_begin a").count() > 1
    };
    until("the copy to start over", begun).await;
}

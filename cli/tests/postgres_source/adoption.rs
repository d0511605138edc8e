//! Taking over another tool's slot and publication, and starting without a copy.

use forebay_testkit::{Cli, Postgres, until};

use crate::support::Stage;

const TABLE: &str = "CREATE TABLE a (id int PRIMARY KEY);";

#[tokio::test]
async fn an_adopted_slot_is_read_from_the_given_place_and_outlives_the_pipeline() {
    let stage = Stage::new("adopted").await;
    let script = format!(
        r#"{TABLE} CREATE PUBLICATION "It's" FOR ALL TABLES;
           SELECT FROM pg_create_logical_replication_slot('left_behind', 'pgoutput');
           INSERT INTO a VALUES (1); SELECT pg_current_wal_lsn(); INSERT INTO a VALUES (2);"#
    );
    let lsn = stage.admin(&script).await;
    stage.in_target(&format!("{TABLE} INSERT INTO a VALUES (1)")).await;
    let url = stage.superuser_url();
    let args = |lsn| {
        [
            "--from-option",
            "slot=left_behind",
            "--from-option",
            "publication=It's",
            "--no-copy",
            "--start-at",
            lsn,
        ]
    };
    let complaint = stage.create(&url, &args("0/1")).fails().await.stderr;
    assert!(complaint.contains("no longer has the changes from 0/1"), "{complaint}");

    stage.start(&url, &args(lsn.trim())).await;
    stage.sql("CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)").await;
    stage.assert_mirrored().await;
    assert_eq!(stage.pipeline().story(0).await, ["insert a", "schema_change b", "insert b"]);
    assert_eq!(stage.published().await, "a\nb", "nothing of the pipeline's is published");
    let dump = Cli::new(Postgres::program("pg_dump"), ["--exclude-table=a", &stage.owner_url()]);
    dump.succeeds().await;
    stage.pipeline().command("pause", &[]).succeeds().await;
    stage.pipeline().command("check", &[]).succeeds().await;

    stage.pipeline().command("rm", &["--yes"]).succeeds().await;
    let left = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database();
        SELECT pubname FROM pg_publication; SELECT evtname FROM pg_event_trigger";
    assert_eq!(stage.admin(left).await, "left_behind\nIt's");
}

#[tokio::test]
async fn a_paused_pipeline_with_no_trigger_passes_its_check_once_the_slot_has_moved_on() {
    let stage = Stage::new("moved_on").await;
    let script = format!(
        "{TABLE} CREATE PUBLICATION theirs FOR TABLE a;
         SELECT lsn FROM pg_create_logical_replication_slot('moved_on', 'pgoutput');"
    );
    let lsn = stage.admin(&script).await;
    let options = ["slot=moved_on", "publication=theirs", "event_trigger=false"];
    let mut args = vec!["--start-at", &lsn];
    args.extend(options.into_iter().flat_map(|option| ["--from-option", option]));
    stage.start(&stage.superuser_url(), &args).await;
    stage.admin("INSERT INTO a VALUES (1)").await;
    let has_moved = format!(
        "SELECT confirmed_flush_lsn > '{lsn}' FROM pg_replication_slots WHERE slot_name = 'moved_on'"
    );
    until("the slot to move", async || stage.admin(&has_moved).await == "t").await;
    stage.pipeline().command("pause", &[]).succeeds().await;
    stage.pipeline().command("check", &[]).succeeds().await;
}

#[tokio::test]
async fn an_adopted_publication_is_never_altered() {
    let stage = Stage::new("borrowed").await;
    stage
        .sql(&format!("{TABLE} CREATE PUBLICATION theirs FOR TABLE a; INSERT INTO a VALUES (1)"))
        .await;
    stage.start(&stage.superuser_url(), &["--from-option", "publication=theirs"]).await;
    stage.sql("CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)").await;
    let fix = r#"ALTER PUBLICATION "theirs" ADD TABLE ONLY public.b;"#;
    let complaint = stage.pipeline().wait().fails().await.stderr;
    assert!(complaint.contains(fix), "{complaint}");
    assert_eq!(stage.published().await, "a");
    stage.sql(fix).await;
    stage.assert_mirrored().await;
}

#[tokio::test]
async fn without_a_copy_only_later_rows_come() {
    let stage = Stage::new("uncopied").await;
    stage.sql(&format!("{TABLE} INSERT INTO a VALUES (1)")).await;
    stage.create(&stage.owner_url(), &["--no-copy"]).succeeds().await;
    stage.sql("INSERT INTO a VALUES (2); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (3)").await;
    stage.pipeline().wait().succeeds().await;
    assert_eq!(stage.in_target("TABLE a; TABLE b").await, "2\n3");
}

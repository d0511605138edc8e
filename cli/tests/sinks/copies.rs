//! A second copy goes to a staging table while the old rows serve.

use forebay_testkit::until;

use crate::support::{Rig, SINK};

const SLOWLY: &str = "copy_rows_per_second = 10";
const STAGING_TABLES: &str =
    "SELECT count(*) FROM pg_tables WHERE schemaname = '_forebay' AND tablename LIKE 'copy%'";

/// A pipeline whose table has more rows than its next copy can get through.
async fn slow_rig(name: &'static str, source: &str) -> Rig {
    let rig = Rig::new(name, source, "").await;
    rig.apply(SLOWLY, "").await;
    rig.wait().await;
    rig.source("INSERT INTO bins SELECT n, n FROM generate_series(1, 30000) n").await;
    rig.wait().await;
    rig
}

async fn await_target(rig: &Rig, query: &str, expected: &str) {
    until(query, async || rig.target(query).await == expected).await;
}

#[tokio::test]
async fn the_old_rows_serve_until_the_new_replace_them_and_the_shape() {
    let source =
        "CREATE TABLE bins (id int PRIMARY KEY, size int); CREATE TABLE other (id int PRIMARY KEY)";
    let rig = slow_rig("staged", source).await;
    rig.target("CREATE VIEW ids AS SELECT id FROM bins; CREATE INDEX by_size ON bins (size)").await;

    rig.source("ALTER TABLE bins ALTER size TYPE text USING 'size ' || size").await;
    await_target(&rig, STAGING_TABLES, "1").await;
    rig.source(
        "DELETE FROM bins WHERE id IN (1, 29999); UPDATE bins SET id = -id WHERE id IN (2, 29998);
        ALTER TABLE bins ADD colour text DEFAULT 'red'; ALTER TABLE bins RENAME TO crates;
        INSERT INTO other VALUES (1)",
    )
    .await;
    await_target(&rig, "TABLE other", "1").await;
    rig.cluster.node(0).kill();
    rig.cluster.node(0).start().await;
    let old_rows = "SELECT count(*), min(id), sum(size) FROM crates";
    assert_eq!(rig.target(old_rows).await, "30000|1|450015000");

    rig.apply("", "").await;
    rig.assert_mirrored().await;
    assert_eq!(rig.target("SELECT count(*), 'by_size'::regclass FROM ids").await, "29998|by_size");
    assert_eq!(rig.target(STAGING_TABLES).await, "0");
}

#[tokio::test]
async fn removing_a_sink_in_the_middle_leaves_the_old_rows_and_nothing_else() {
    let source = "CREATE TABLE bins (id int, size int); ALTER TABLE bins REPLICA IDENTITY FULL";
    let rig = slow_rig("given_up", source).await;
    rig.pipeline().command("recopy", &["bins"]).succeeds().await;
    await_target(&rig, STAGING_TABLES, "1").await;
    rig.pipeline().command("rm", &["--yes"]).succeeds().await;
    assert_eq!(
        rig.target("SELECT count(*), to_regnamespace('_forebay') FROM bins").await,
        "30000|"
    );
}

#[tokio::test]
async fn a_copy_mends_what_was_changed_by_hand() {
    let source = "
        CREATE TABLE edited (id int PRIMARY KEY, n int); CREATE TABLE dropped (id int PRIMARY KEY);
        CREATE TABLE narrowed (id int PRIMARY KEY, n int);
        INSERT INTO edited VALUES (1, 1), (2, 2); INSERT INTO dropped VALUES (1);
        INSERT INTO narrowed VALUES (1, 1)";
    let rig = Rig::start("mended", source, "").await;
    rig.target(
        "UPDATE edited SET id = 3 WHERE id = 1; DROP TABLE dropped;
        DELETE FROM narrowed; ALTER TABLE narrowed DROP n",
    )
    .await;
    rig.pipeline().command("recopy", &[]).succeeds().await;
    rig.assert_mirrored().await;
}

#[tokio::test]
async fn a_copy_goes_on_through_a_seek_and_its_table_is_current_meanwhile() {
    let rig = slow_rig("interrupted", "CREATE TABLE bins (id int PRIMARY KEY, size int)").await;
    rig.target("DELETE FROM bins WHERE id = 29999").await;
    rig.pipeline().command("recopy", &["bins"]).succeeds().await;
    rig.source("CREATE TABLE bag AS SELECT generate_series(1, 30000) n").await;
    rig.source("ALTER TABLE bag REPLICA IDENTITY FULL").await;
    let states = "SELECT string_agg(state, ' ') FROM _forebay.tables";
    await_target(&rig, states, "copying copying").await;

    rig.sink("pause", &[]).succeeds().await;
    let stored = rig.target("SELECT next_offset FROM _forebay.sinks").await;
    rig.pipeline().seek(SINK, stored.parse::<u64>().unwrap() - 1).await;
    rig.sink("resume", &[]).succeeds().await;
    await_target(&rig, states, "interrupted interrupted").await;
    rig.source("UPDATE bins SET size = -1 WHERE id = 30000; INSERT INTO bag VALUES (0)").await;
    let current = "SELECT size FROM bins WHERE id = 30000; SELECT count(*) FROM bag WHERE n = 0";
    await_target(&rig, current, "-1\n1").await;

    rig.apply("", "").await;
    rig.assert_same("TABLE bins ORDER BY id; SELECT DISTINCT n FROM bag ORDER BY n").await;
    assert_eq!(rig.target(&format!("{states} WHERE name = 'bins'")).await, "tolerant");
}

#[tokio::test]
async fn a_table_that_is_selected_again_serves_its_old_rows_meanwhile() {
    let rig = slow_rig("reselected", "CREATE TABLE bins (id int PRIMARY KEY, size int)").await;
    rig.apply("exclude_tables = ['bins']", "").await;
    rig.wait().await;
    rig.apply(SLOWLY, "").await;
    await_target(&rig, STAGING_TABLES, "1").await;
    assert_eq!(rig.target("SELECT count(*) FROM bins").await, "30000");
}

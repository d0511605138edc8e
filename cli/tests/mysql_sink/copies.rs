//! Second copies, and seeks.

use forebay_testkit::until;

use crate::support::{SINK, Site, numbers};

const STAGING_TABLES: &str = "SELECT COUNT(staging) FROM _forebay_tables";

fn tills() -> String {
    format!(
        "CREATE TABLE tills (id int PRIMARY KEY, cash int, old text);
        INSERT INTO tills SELECT n, 0, 'o' FROM {}",
        numbers(20)
    )
}

pub async fn the_old_rows_serve_until_the_new_replace_them(site: &Site) {
    let source =
        "CREATE TABLE bins (id int PRIMARY KEY, size decimal(9, 1)); CREATE TABLE other (id int)";
    let rig = site.rig("staged", source, "").await;
    rig.apply("copy_rows_per_second = 10", "").succeeds().await;
    rig.wait().await;
    rig.source(&format!("INSERT INTO bins SELECT n, 1.4 FROM {}", numbers(20_000))).await;
    rig.wait().await;
    rig.target("CREATE VIEW ids AS SELECT id FROM bins; CREATE INDEX by_size ON bins (size)").await;

    rig.source("ALTER TABLE bins MODIFY size int").await;
    rig.await_target(STAGING_TABLES, "1").await;
    rig.source(
        "DELETE FROM bins WHERE id IN (1, 19999); UPDATE bins SET id = -id WHERE id IN (2, 19998);
        ALTER TABLE bins ADD colour varchar(5) DEFAULT 'red' AFTER id; INSERT INTO other VALUES (1)",
    )
    .await;
    rig.await_target("SELECT * FROM other", "1").await;
    assert_eq!(
        rig.target("SELECT COUNT(*), MIN(id), SUM(size) FROM bins").await,
        "20000|1|28000.0"
    );

    rig.apply("", "").succeeds().await;
    rig.assert_mirrored().await;
    let kept = format!("SELECT COUNT(*) FROM ids; DROP INDEX by_size ON bins; {STAGING_TABLES}");
    assert_eq!(rig.target(&kept).await, "19998\n0");
}

pub async fn a_seek_back_over_schema_changes_ends_where_it_began(site: &Site) {
    let rig = site.running("back", &tills(), "").await;
    let start = rig.pipeline().end_offset().await;
    rig.source(
        "INSERT INTO tills VALUES (21, 0, 'o'); UPDATE tills SET cash = 1; DELETE FROM tills WHERE id = 1;
        UPDATE tills SET id = 30 WHERE id = 2; INSERT INTO tills VALUES (2, 2, 'again');
        ALTER TABLE tills RENAME COLUMN cash TO coins; ALTER TABLE tills DROP old;
        ALTER TABLE tills ADD cash int NOT NULL DEFAULT 5; ALTER TABLE tills ALTER cash SET DEFAULT 6;
        UPDATE tills SET cash = 7 WHERE id = 3; RENAME TABLE tills TO safes;
        INSERT INTO safes (id) VALUES (40)",
    )
    .await;
    rig.assert_mirrored().await;
    rig.pipeline().seek(SINK, start).await;
    rig.source("INSERT INTO safes (id) VALUES (41)").await;
    rig.assert_same("SELECT * FROM safes ORDER BY id").await;
}

pub async fn a_seek_forward_drops_nothing_until_a_copy(site: &Site) {
    let rig = site.running("forward", &tills(), "").await;
    rig.sink("pause").succeeds().await;
    let start = rig.pipeline().end_offset().await;
    rig.source(
        "ALTER TABLE tills DROP old, ADD new text; INSERT INTO tills (id) VALUES (21), (22)",
    )
    .await;
    until("capture", async || rig.pipeline().end_offset().await >= start + 3).await;
    rig.pipeline().seek(SINK, rig.pipeline().end_offset().await).await;
    rig.sink("resume").succeeds().await;

    rig.source("UPDATE tills SET new = 'n' WHERE id IN (1, 21); DELETE FROM tills WHERE id = 22")
        .await;
    rig.assert_same("SELECT id, cash, new FROM tills ORDER BY id").await;
    assert_eq!(rig.target("SELECT COUNT(old) FROM tills").await, "20");
    rig.pipeline().command("recopy", &[]).succeeds().await;
    rig.assert_mirrored().await;
}

//! Changes that the target will not take, and targets that will not do.

use forebay_testkit::assert_has;

use crate::support::{Site, numbers};

const LOADS: &str = "CREATE TABLE loads (id int PRIMARY KEY, tons int);";

pub async fn a_refused_row_is_found_parked_and_replayed(site: &Site) {
    let rig = site.running("parked", LOADS, "").await;
    rig.target("ALTER TABLE loads ADD CONSTRAINT light CHECK (tons < 9)").await;
    let start = rig.pipeline().end_offset().await;
    rig.source(&format!(
        "INSERT INTO loads VALUES (0, 0); INSERT INTO loads SELECT n, IF(n = 700, 9, 1) FROM {}",
        numbers(1000)
    ))
    .await;
    rig.pipeline()
        .assert_stops(&[&format!("offset {}", start + 700), "parked.loads", "(id=700)", "light"])
        .await;
    assert_eq!(rig.target("SELECT * FROM loads").await, "0|0", "only the transaction before it");

    rig.sink("park").succeeds().await;
    rig.source(
        "ALTER TABLE loads ADD cargo varchar(9) NOT NULL DEFAULT 'coal' FIRST;
        UPDATE loads SET id = -id WHERE id IN (699, 700)",
    )
    .await;
    rig.await_target("SELECT COUNT(*), MIN(id) FROM loads", "1000|-699").await;
    assert_has(&rig.sink("replay").fails().await.stderr, &["light"]);
    rig.target("ALTER TABLE loads DROP CONSTRAINT light").await;
    rig.sink("replay").succeeds().await;
    rig.assert_mirrored().await;
}

pub async fn a_target_that_has_drifted_is_never_written_over(site: &Site) {
    let source = format!(
        "{LOADS} INSERT INTO loads SELECT n, 0 FROM {};
        CREATE TABLE bag (word text); INSERT INTO bag VALUES ('a'), ('b'), ('c'), ('d'), ('e')",
        numbers(100)
    );
    let rig = site.running("drifted", &source, "").await;
    for (drift, change, named, mend) in [
        (
            "DELETE FROM loads WHERE id = 50",
            "UPDATE loads SET tons = 1",
            "(id=50)",
            "INSERT INTO loads VALUES (50, 1)",
        ),
        (
            "INSERT INTO loads VALUES (200, 0)",
            "BEGIN; INSERT INTO loads VALUES (200, 0); DELETE FROM loads WHERE id = 200; COMMIT",
            "Duplicate entry",
            "DELETE FROM loads WHERE id = 200",
        ),
        (
            "UPDATE bag SET word = 'A' WHERE word = 'a'",
            "DELETE FROM bag",
            "word=\"a\"",
            "UPDATE bag SET word = 'a' WHERE word = 'a'",
        ),
    ] {
        rig.target(drift).await;
        rig.source(change).await;
        rig.pipeline().assert_stops(&[named]).await;
        rig.target(mend).await;
    }
    rig.assert_mirrored().await;
}

pub async fn the_check_gives_grants_that_suffice(site: &Site) {
    let source = format!("{LOADS} INSERT INTO loads VALUES (1, 1)");
    let mut rig = site.rig("barred", &source, "CREATE USER writer").await;
    rig.target_url = site.server.url_as("writer", &rig.target_name);
    let output = rig.apply("", "").fails().await;
    let said = format!("{}{}", String::from_utf8_lossy(&output.stdout), output.stderr);
    assert_has(&said, &["lacks SELECT", "not durable", "innodb_flush_log_at_trx_commit = 1;"]);
    let grants = said.lines().map(str::trim).filter(|line| line.starts_with("GRANT "));
    rig.target(&grants.collect::<String>()).await;

    rig.apply("", "").succeeds().await;
    rig.wait().await;
    rig.source(
        "RENAME TABLE loads TO hauls; ALTER TABLE hauls MODIFY tons text;
        CREATE TABLE gone (n int); TRUNCATE gone; DROP TABLE gone",
    )
    .await;
    rig.assert_mirrored().await;
    rig.pipeline().command("rm", &["--yes"]).succeeds().await;
    assert_eq!(rig.target("SHOW TABLES").await, "hauls");
}

pub async fn the_source_is_no_target(site: &Site) {
    let mut rig = site.rig("looped", LOADS, "").await;
    rig.target_url = site.server.url("").replace("mysql://", "mariadb://");
    rig.apply("", "options = { replace_rows = 'true' }").succeeds().await;
    rig.pipeline().assert_stops(&["the source's own"]).await;
    rig.pipeline().command("rm", &["--yes"]).succeeds().await;
    assert_eq!(rig.source("SHOW DATABASES LIKE '_forebay'; SHOW TABLES").await, "loads");
}

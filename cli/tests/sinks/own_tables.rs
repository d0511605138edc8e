//! Tables that the user has made in the target, and targets that several sinks share.

use crate::support::Rig;

#[tokio::test]
async fn the_users_columns_identities_and_partitions_are_kept() {
    let source = "
        CREATE TABLE orders (id int PRIMARY KEY, ticket int, item varchar(9), later text);
        CREATE TABLE visits (year int NOT NULL, spot point);
        ALTER TABLE visits REPLICA IDENTITY FULL;
        INSERT INTO orders SELECT n, n, 'tea', 'l' FROM generate_series(1, 100) n;
        INSERT INTO visits SELECT 1 + n % 2, '(1,1)' FROM generate_series(1, 20) n;";
    let target = "
        CREATE TABLE orders (
            note text DEFAULT 'new', item text, ticket bigint GENERATED ALWAYS AS IDENTITY,
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
        CREATE TABLE visits (year int NOT NULL, spot point) PARTITION BY LIST (year);
        CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1);
        CREATE TABLE visits_2 PARTITION OF visits DEFAULT;
        CREATE INDEX ON visits (year);";
    let rig = Rig::start("own", source, target).await;
    rig.target("UPDATE orders SET note = 'mine'").await;
    let rows = "SELECT id, ticket, item, later FROM orders ORDER BY id; TABLE visits ORDER BY year";

    for count in [1, 10] {
        rig.source(&format!(
            "UPDATE orders SET item = 'jam', ticket = ticket + 1 WHERE id <= 20 + {count} AND id > 20;
            UPDATE orders SET id = id + 1000 * {count} WHERE id IN (SELECT id FROM orders ORDER BY id LIMIT {count});
            UPDATE visits SET year = 3 WHERE ctid IN (SELECT ctid FROM visits WHERE year = 1 LIMIT {count} / 2 + 1);"
        ))
        .await;
        rig.assert_same(rows).await;
    }
    assert_eq!(rig.target("SELECT count(*) FROM orders WHERE note = 'mine'").await, "100");
    rig.source("TRUNCATE visits; ALTER TABLE orders ALTER item TYPE varchar(20)").await;
    rig.assert_same(rows).await;
    assert_eq!(rig.target("SELECT pg_typeof(item) FROM orders LIMIT 1").await, "text");
}

#[tokio::test]
async fn a_narrower_column_never_cuts_or_rounds_a_value() {
    let source = "CREATE TABLE prices (id int PRIMARY KEY, code text, amount numeric(9,3))";
    let target = "CREATE DOMAIN code AS varchar(3);
        CREATE TABLE prices (id int PRIMARY KEY, code code, amount numeric(9,2))";
    let rig = Rig::start("narrow", source, target).await;
    rig.source("INSERT INTO prices SELECT n, 'abc', 1.005 FROM generate_series(1, 10) n").await;
    rig.pipeline().assert_stops(&["\"amount\"", "may round"]).await;
    rig.target("ALTER TABLE prices ALTER amount TYPE numeric").await;
    rig.wait().await;

    rig.source("UPDATE prices SET code = 'abcd'").await;
    rig.pipeline().assert_stops(&["UPDATE at offset", "too long"]).await;
    rig.target("ALTER TABLE prices ALTER code TYPE text").await;
    rig.assert_same("TABLE prices ORDER BY id").await;
}

#[tokio::test]
async fn rows_that_the_sink_did_not_write_go_only_with_leave() {
    let schema = "CREATE TABLE stock (id int PRIMARY KEY); INSERT INTO stock VALUES";
    let rig = Rig::new("theirs", &format!("{schema} (1)"), &format!("{schema} (2)")).await;
    rig.apply("", "").await;
    rig.pipeline().assert_stops(&["stock", "replace_rows=true"]).await;
    assert_eq!(rig.target("TABLE stock").await, "2");
    rig.apply("", "options = { replace_rows = 'true' }").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
async fn without_a_copy_changes_meet_whatever_rows_are_there() {
    let schema = "CREATE TABLE stock (id int PRIMARY KEY, n int); INSERT INTO stock VALUES";
    let source =
        format!("{schema} (1, 0), (2, 0), (3, 0); CREATE TABLE absent (id int PRIMARY KEY)");
    let rig = Rig::new("loaded", &source, &format!("{schema} (3, 0), (4, 9), (9, 9)")).await;
    rig.create(&rig.target_url(), &["--no-copy"]).succeeds().await;
    rig.source(
        "ALTER TABLE stock RENAME n TO m; ALTER TABLE stock RENAME m TO n;
        UPDATE stock SET n = 1 WHERE id = 1; DELETE FROM stock WHERE id = 2;
        UPDATE stock SET id = 5 WHERE id = 3; INSERT INTO stock VALUES (4, 1); INSERT INTO absent VALUES (1)",
    )
    .await;
    rig.assert_same("SELECT * FROM stock WHERE id < 9 ORDER BY id; TABLE absent").await;

    rig.source("TRUNCATE stock").await;
    rig.pipeline().assert_stops(&["TRUNCATE", "replace_rows=true"]).await;
    assert_eq!(rig.target("SELECT n FROM stock WHERE id = 9").await, "9");
}

#[tokio::test]
async fn pipelines_share_a_target_and_its_types_and_the_last_one_cleans_up() {
    let source = "
        CREATE TYPE mood AS ENUM ('low'); CREATE DOMAIN moods AS mood[];
        CREATE TABLE days (id int PRIMARY KEY, seen moods); INSERT INTO days VALUES (1, '{low}')";
    let rig = Rig::start("shared", source, "").await;
    let other =
        |verb: &str, args: &[&str]| rig.cluster.cli(["pipeline", verb, "other"].iter().chain(args));
    let (from, to) = (rig.source_url(), rig.target_url());
    other("create", &["--from", &from, "--to", &to, "--to-option", "schema=a \"b\""])
        .succeeds()
        .await;
    other("wait", &[]).succeeds().await;

    rig.source("ALTER TYPE mood ADD VALUE 'high'; INSERT INTO days VALUES (2, '{high,low}')").await;
    tokio::join!(rig.wait(), other("wait", &[]).succeeds());
    let rows = "1|{low}\n2|{high,low}";
    assert_eq!(rig.target("TABLE days ORDER BY id").await, rows);
    assert_eq!(rig.target(r#"TABLE "a ""b""".days ORDER BY id"#).await, rows);

    other("rm", &["--yes"]).succeeds().await;
    let left = "SELECT pipeline FROM _forebay.sinks; SELECT count(*) FROM _forebay.tables";
    assert_eq!(rig.target(left).await, "shared\n1");
    rig.pipeline().command("rm", &["--yes"]).succeeds().await;
    assert_eq!(rig.target("SELECT to_regnamespace('_forebay'), count(*) FROM days").await, "|2");
}

//! Changes of shape that meet the user's objects, or other changes in one target transaction.

use crate::support::{Rig, SINK};

#[tokio::test]
async fn a_batch_may_make_change_use_and_replace_types() {
    let source = "CREATE TABLE stage (id int PRIMARY KEY); INSERT INTO stage VALUES (1)";
    let rig = Rig::start("types", source, "").await;
    rig.source_at_once(
        "DROP TABLE stage;
        CREATE TYPE stage AS ENUM ('a', 'b');
        CREATE TABLE jobs (id int PRIMARY KEY, now stage DEFAULT 'a', past stage[]);
        CREATE TABLE runs (now stage PRIMARY KEY);
        INSERT INTO jobs VALUES (1, 'a', '{b}'); INSERT INTO runs VALUES ('b');
        ALTER TYPE stage RENAME VALUE 'a' TO 'it''s \\';
        INSERT INTO jobs VALUES (2, DEFAULT, '{b}');
        ALTER TYPE stage ADD VALUE 'a' BEFORE 'b';
        INSERT INTO jobs VALUES (3, 'a', '{a}');
        ALTER TYPE stage RENAME TO phase;
        INSERT INTO jobs VALUES (4, 'b', '{a}'); INSERT INTO runs VALUES ('a');
        ALTER TYPE phase ADD VALUE 'c';
        INSERT INTO runs VALUES ('c');",
    )
    .await;
    rig.assert_mirrored().await;
    rig.assert_same("SELECT enum_range(NULL::phase)").await;

    // The usual way to be rid of a label.
    rig.source(
        "BEGIN;
        CREATE TYPE phase_new AS ENUM ('c', 'b', 'a');
        ALTER TABLE runs ALTER now TYPE phase_new USING now::text::phase_new;
        DROP TABLE jobs; DROP TYPE phase;
        ALTER TYPE phase_new RENAME TO phase;
        COMMIT;",
    )
    .await;
    rig.assert_mirrored().await;
    rig.assert_same("SELECT enum_range(NULL::phase); TABLE runs ORDER BY now").await;
    assert!(rig.pipeline().task(SINK).await["last_error"].is_null());
}

#[tokio::test]
async fn a_label_that_was_renamed_ahead_of_a_failed_transaction_goes_back() {
    let source = "CREATE TYPE shade AS ENUM ('red', 'blue');
        CREATE TABLE vats (id int PRIMARY KEY, shade shade)";
    let rig = Rig::start("labels", source, "").await;
    rig.target("ALTER TABLE vats ADD CONSTRAINT low CHECK (id < 3)").await;
    rig.source_at_once(
        "BEGIN;
        INSERT INTO vats VALUES (1, 'red'), (2, 'blue');
        ALTER TYPE shade RENAME VALUE 'red' TO 'madder';
        ALTER TYPE shade RENAME VALUE 'blue' TO 'red';
        INSERT INTO vats VALUES (3, 'red');
        COMMIT;",
    )
    .await;
    rig.pipeline().assert_stops(&["INSERT", "(id=3)"]).await;
    rig.target("ALTER TABLE vats DROP CONSTRAINT low").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
async fn the_users_indexes_follow_and_a_view_in_the_way_is_named() {
    let source = "CREATE TABLE fares (id int PRIMARY KEY, fare int, old text);
        INSERT INTO fares VALUES (1, 2, 'x')";
    let rig = Rig::start("views", source, "").await;
    rig.target(
        "CREATE INDEX by_fare ON fares (fare); CREATE VIEW olden AS SELECT old FROM fares;
        ALTER TABLE fares ADD zone text",
    )
    .await;
    rig.source(
        r#"ALTER TABLE fares RENAME fare TO price; ALTER TABLE fares RENAME TO prices;
        ALTER TABLE prices ADD zone text DEFAULT 'a', ADD "b""; --" text COLLATE "POSIX" NOT NULL DEFAULT E'\'); \\';
        ALTER TABLE prices DROP CONSTRAINT fares_pkey, ADD PRIMARY KEY (price, id);"#,
    )
    .await;
    rig.assert_same("TABLE prices").await;
    rig.assert_same(
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'prices'::regclass AND contype = 'p';
        SELECT attcollation::regcollation, attnotnull, pg_get_expr(adbin, adrelid) FROM pg_attribute
        JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE adrelid = 'prices'::regclass AND attnum = 5",
    )
    .await;
    assert_eq!(rig.target("SELECT pg_get_indexdef('by_fare'::regclass, 1, true)").await, "price");

    rig.source("ALTER TABLE prices DROP old").await;
    rig.pipeline().assert_stops(&["SCHEMA_CHANGE", "public.prices", "view public.olden"]).await;
    rig.target("DROP VIEW olden").await;
    rig.assert_same("TABLE prices").await;
}

#[tokio::test]
async fn a_sink_can_stop_before_each_destructive_transaction() {
    let source = "CREATE TABLE logs (id int PRIMARY KEY, line text)";
    let rig = Rig::new("careful", source, "").await;
    rig.create(&rig.target_url(), &["--stop-at-destructive"]).succeeds().await;
    rig.wait().await;
    rig.source(
        "INSERT INTO logs VALUES (1, 'kept');
        BEGIN; INSERT INTO logs VALUES (2, 'late'); ALTER TABLE logs DROP line; COMMIT;
        TRUNCATE logs;",
    )
    .await;
    for (harm, rows) in [("drops column", "1|kept"), ("removes every row", "1\n2")] {
        rig.pipeline().assert_stops(&[harm]).await;
        assert_eq!(rig.target("TABLE logs ORDER BY id").await, rows);
        rig.sink("resume", &["--allow-destructive"]).succeeds().await;
    }
    rig.assert_mirrored().await;
}

//! Foreign keys, unique constraints and triggers in the target.

use forebay_testkit::assert_has;

use crate::support::{Rig, SINK};

const FAMILY: &str = "
    CREATE TABLE a_children (id int PRIMARY KEY, parent int);
    CREATE TABLE parents (id int PRIMARY KEY, name text);";
const ROWS: &str = "TABLE parents ORDER BY id; TABLE a_children ORDER BY id";

#[tokio::test]
async fn foreign_keys_and_triggers_neither_refuse_nor_repeat_the_sources_work() {
    let schema = format!(
        "{FAMILY} ALTER TABLE a_children ADD FOREIGN KEY (parent) REFERENCES parents
            ON DELETE CASCADE ON UPDATE CASCADE;"
    );
    let source = format!(
        "{schema} INSERT INTO parents SELECT n, 'p' FROM generate_series(1, 100) n;
        INSERT INTO a_children SELECT n, n FROM generate_series(1, 100) n;"
    );
    let target = format!(
        "{schema} CREATE TABLE notes (parent int REFERENCES parents ON DELETE CASCADE);
        CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.name = upper(NEW.name); RETURN NEW; END';
        CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON parents FOR EACH ROW EXECUTE FUNCTION shout();"
    );
    let rig = Rig::start("keys", &source, &target).await;
    rig.target("INSERT INTO notes VALUES (1)").await;

    rig.source("DELETE FROM parents WHERE id < 20; UPDATE parents SET id = -id WHERE id > 80")
        .await;
    rig.assert_same(ROWS).await;
    rig.source("TRUNCATE parents CASCADE; INSERT INTO parents VALUES (7, 'q')").await;
    rig.assert_same(ROWS).await;
    rig.source("DROP TABLE parents, a_children").await;
    rig.assert_same("SELECT to_regclass('parents'), to_regclass('a_children')").await;
    assert_eq!(rig.target("TABLE notes").await, "1");
}

#[tokio::test]
async fn without_the_privilege_source_order_is_enough_until_a_key_cascades() {
    let schema =
        format!("{FAMILY} ALTER TABLE a_children ADD FOREIGN KEY (parent) REFERENCES parents;");
    let target = format!(
        "CREATE ROLE plain LOGIN; GRANT CREATE ON DATABASE plain_target TO plain;
        GRANT CREATE ON SCHEMA public TO plain; SET ROLE plain; {schema}"
    );
    let rig = Rig::new("plain", &schema, &target).await;
    let created = rig.create(&rig.server.url_as("plain", &rig.target_name), &[]).succeeds().await;
    assert_has(&created.stderr, &["session_replication_role"]);
    rig.wait().await;

    // The children come first in the batch, so in bulk they would go in before their parents.
    rig.source_at_once(
        "INSERT INTO a_children VALUES (0, NULL);
        INSERT INTO parents SELECT n, 'p' FROM generate_series(1, 200) n;
        INSERT INTO a_children SELECT n, n FROM generate_series(1, 200) n;
        DELETE FROM a_children WHERE id > 150; DELETE FROM parents WHERE id > 150;",
    )
    .await;
    rig.assert_same(ROWS).await;

    rig.target("ALTER TABLE a_children ALTER CONSTRAINT a_children_parent_fkey DEFERRABLE").await;
    rig.source("BEGIN; INSERT INTO a_children VALUES (999, 2); TRUNCATE a_children; COMMIT").await;
    rig.assert_same(ROWS).await;

    rig.target("CREATE TABLE notes (parent int REFERENCES parents ON DELETE CASCADE); INSERT INTO notes VALUES (1)").await;
    rig.source_at_once("DELETE FROM a_children WHERE id = 1; DELETE FROM parents WHERE id = 1")
        .await;
    rig.pipeline().assert_stops(&["public.parents", "session_replication_role"]).await;
    let error = rig.pipeline().task(SINK).await["last_error"].as_str().unwrap().to_owned();
    rig.target(error.split_once("run: ").unwrap().1).await;
    rig.assert_same(ROWS).await;
    assert_eq!(rig.target("TABLE notes").await, "1");
}

#[tokio::test]
async fn unique_values_that_are_handed_on_arrive_in_source_order() {
    let schema = "CREATE TABLE seats (id int PRIMARY KEY, place int UNIQUE);";
    let source = format!("{schema} INSERT INTO seats SELECT n, n FROM generate_series(1, 400) n");
    let rig = Rig::start("swaps", &source, schema).await;
    rig.source_at_once(
        "DO $$ BEGIN FOR n IN 1..399 BY 2 LOOP
            UPDATE seats SET place = 0 WHERE id = n;
            UPDATE seats SET place = n WHERE id = n + 1;
            UPDATE seats SET place = n + 1 WHERE id = n;
        END LOOP; END $$",
    )
    .await;
    rig.assert_mirrored().await;
    assert!(rig.pipeline().task(SINK).await["last_error"].is_null());
}

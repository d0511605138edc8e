//! Tables of the user's own, and tables that change or are far gone.

use forebay_testkit::{Cluster, Engine, until};

use crate::support::{Rig, start_node};

#[tokio::test]
async fn on_postgres() {
    let node = start_node().await;
    tokio::join!(
        a_table_that_is_far_gone_is_copied_again(&node),
        a_renamed_table_of_the_users_own_may_be_wider_and_have_no_unique_key(&node),
        schema_changes_and_copies_in_flight_raise_no_alarm(&node),
    );
}

async fn a_table_that_is_far_gone_is_copied_again(node: &Cluster) {
    let rig = Rig::with_accounts(node, "gone", Engine::Postgres, 20, &[]).await;
    rig.source
        .sql(
            "CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'a')",
        )
        .await;
    rig.wait().await;
    let drift = "DROP TABLE events; ALTER TABLE notes DROP body;
        INSERT INTO accounts SELECT -n FROM generate_series(1, 10001) n;";
    rig.target.sql(drift).await;

    let report = rig.verify(&["--tables", "events,notes"]).await;
    report
        .assert_differs(&[])
        .assert_says("problems", "events cannot be compared: the target has no such table");
    report.assert_says("problems", r#"the target has no column "body""#);

    let report = rig.verify(&["--repair"]).await;
    report.assert_no_problem().assert_says("warnings", "more than 10000 rows differ");
    assert_eq!((&report.0["different"], &report.0["repaired"]), (&10_001.into(), &10_001.into()));
    assert_eq!(report.0["differences"].as_array().unwrap().len(), 1000);
    rig.assert_same("TABLE notes; TABLE events; SELECT * FROM accounts ORDER BY id").await;
}

async fn a_renamed_table_of_the_users_own_may_be_wider_and_have_no_unique_key(node: &Cluster) {
    let rig = Rig::new(node, "own", Engine::Postgres, Engine::Postgres).await;
    let source = r#"CREATE TYPE size AS ENUM ('small', 'large');
        CREATE TABLE "Odd*Name" (size size, id int, PRIMARY KEY (size, id), price numeric(5,2),
            weight real, made date, twice int GENERATED ALWAYS AS (2 * id) STORED);
        INSERT INTO "Odd*Name" SELECT s, n, n / 4.0, n / 10.0, '2020-02-02'
            FROM unnest(enum_range(NULL::size)) s, generate_series(1, 40) n;"#;
    let target = "CREATE TABLE items (added timestamptz DEFAULT now(), id numeric(12,2), size text,
        price numeric(9,4), weight float8, made timestamp,
        twice int GENERATED ALWAYS AS (2 * id) STORED)";
    tokio::join!(rig.source.sql(source), rig.target.sql(target));
    rig.create(&["--rename", r"Odd\*Name=items"]).await;
    rig.verify(&[]).await.assert_equal();

    let drift = "INSERT INTO items (size, id) VALUES ('small', 7), ('no such size', 1);
        UPDATE items SET price = price + 0.0001 WHERE (size, id) = ('large', 40);";
    rig.target.sql(drift).await;
    rig.verify(&["--repair"]).await.assert_repaired(&[
        r#"changed Odd*Name (size="large", id=40) price"#,
        r#"extra Odd*Name (size="no such size", id=1)"#,
        r#"extra Odd*Name (size="small", id=7)"#,
    ]);
    assert_eq!(rig.target.sql("SELECT count(*), sum(price) FROM items").await, "80|410.0000");

    // No look-up finds this one, which is no reason to pass it.
    rig.source.sql(r#"DELETE FROM "Odd*Name""#).await;
    rig.wait().await;
    rig.target.sql("INSERT INTO items (size) VALUES ('small')").await;
    let unfound = r#"the row (size="small", id=NULL) cannot be found by its key"#;
    rig.verify(&[]).await.assert_differs(&[]).assert_says("problems", unfound);
}

async fn schema_changes_and_copies_in_flight_raise_no_alarm(node: &Cluster) {
    let rig =
        Rig::with_accounts(node, "ddl", Engine::Postgres, 300, &["--to-rows-per-second", "600"])
            .await;
    // The sink has the updates to work off first, so it has applied none of the rest.
    let changes = "UPDATE accounts SET balance = 0;
        ALTER TABLE accounts RENAME note TO remark; ALTER TABLE accounts ADD luck float8 DEFAULT random();
        INSERT INTO events VALUES (1, 'a'); TRUNCATE events; INSERT INTO events VALUES (2, 'b');
        CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1);";
    rig.source.sql(changes).await;
    let report = rig.verify(&[]).await;
    assert_eq!(report.assert_equal().0["tables"], 3);

    // These come while the table is being read, and the repair must not bring its old shape back.
    rig.target.sql("DELETE FROM accounts WHERE id = 299").await;
    let args = ["--repair", "--tables", "accounts", "--rows-per-second", "400"];
    let alter = async {
        let reading = "SELECT count(*) FROM pg_stat_activity
            WHERE application_name = 'forebay ddl verify' AND query LIKE '%ORDER BY \"id\"%'";
        until("the read to begin", async || rig.source.sql(reading).await != "0").await;
        rig.source.sql("ALTER TABLE accounts RENAME TO ledger; ALTER TABLE ledger DROP luck").await;
    };
    let (report, ()) = tokio::join!(rig.verify(&args), alter);
    assert_eq!(
        (&report.0["matches"], &report.0["repaired"]),
        (&true.into(), &1.into()),
        "{:#}",
        report.0
    );
    rig.assert_same("SELECT * FROM ledger ORDER BY id").await;
}

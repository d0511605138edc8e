//! Differences are found among writes, and writes are not taken for differences.

use forebay_testkit::{Cluster, Engine};

use crate::accounts;
use crate::support::{Rig, numbers, start_node};

#[tokio::test]
async fn on_postgres() {
    let node = start_node().await;
    tokio::join!(
        three_rows_among_many(&node, Engine::Postgres),
        a_lagging_sink_raises_no_alarm(&node, Engine::Postgres),
        a_value_that_no_update_sends_is_repaired_in_a_row_that_never_rests(&node),
        a_table_with_no_key_is_a_multiset(&node, Engine::Postgres),
    );
}

#[tokio::test]
async fn on_mysql() {
    let node = start_node().await;
    three_rows_among_many(&node, Engine::Mysql).await;
}

#[tokio::test]
async fn on_mariadb() {
    let node = start_node().await;
    tokio::join!(
        a_lagging_sink_raises_no_alarm(&node, Engine::Mariadb),
        a_table_with_no_key_is_a_multiset(&node, Engine::Mariadb),
    );
}

const SUMS: &str = "SELECT count(*), sum(id), sum(balance), sum(length(note)) FROM accounts";

async fn three_rows_among_many(node: &Cluster, engine: Engine) {
    const ROWS: u32 = 100_000;
    let rig = Rig::with_accounts(node, "many", engine, ROWS, &[]).await;
    let drift = "UPDATE accounts SET note = 'drifted' WHERE id = 33333;
        DELETE FROM accounts WHERE id = 77777;
        INSERT INTO accounts VALUES (-55555, 0, 'stray');";
    rig.target.sql(drift).await;
    let expected = [
        "changed accounts (id=33333) note",
        "extra accounts (id=-55555)",
        "missing accounts (id=77777)",
    ];
    let checks = async {
        let report = rig.verify(&[]).await;
        report.assert_differs(&expected).assert_no_problem();
        assert!(report.0["rows"].as_u64().unwrap() > u64::from(ROWS) * 99 / 100);
        rig.verify(&["--repair"]).await.assert_repaired(&expected);
    };
    tokio::select! {
        () = checks => {}
        never = accounts::load(&rig.source, ROWS) => match never {},
    }
    rig.assert_same(SUMS).await;
}

/// Nearly every row is in flight, and the sink has a backlog that it works off slowly.
async fn a_lagging_sink_raises_no_alarm(node: &Cluster, engine: Engine) {
    const ROWS: u32 = 200;
    let rig =
        Rig::with_accounts(node, "lag", engine, ROWS, &["--to-rows-per-second", "3000"]).await;
    // It has a table of its own, or it could deadlock with the load.
    rig.source.sql("CREATE TABLE batch (id int PRIMARY KEY, runs int)").await;
    rig.source.sql(&format!("INSERT INTO batch SELECT n, 0 FROM {}", numbers(ROWS))).await;
    rig.wait().await;
    let backlog = "UPDATE batch SET runs = runs + 1;\n".repeat(15);
    let checks = async {
        for args in [&[][..], &["--repair"]] {
            rig.source.sql(&backlog).await;
            rig.verify(args).await.assert_equal();
        }
    };
    tokio::select! {
        () = checks => {}
        never = accounts::load(&rig.source, ROWS) => match never {},
    }
    rig.assert_same(SUMS).await;
}

async fn a_value_that_no_update_sends_is_repaired_in_a_row_that_never_rests(node: &Cluster) {
    let rig = Rig::new(node, "hot", Engine::Postgres, Engine::Postgres).await;
    let create = "CREATE TABLE pages (id int PRIMARY KEY, hits int, body text);
        ALTER TABLE pages ALTER body SET STORAGE EXTERNAL;
        INSERT INTO pages VALUES (1, 0, repeat('a', 9000)), (2, 0, repeat('b', 9000));";
    rig.source.sql(create).await;
    rig.create(&[]).await;
    rig.target.sql("UPDATE pages SET body = 'drifted' WHERE id = 1").await;
    let load = async {
        let hits = "UPDATE pages SET hits = hits + 1; SELECT pg_sleep(0.002);\n".repeat(200);
        loop {
            rig.source.sql(&hits).await;
        }
    };
    let report = tokio::select! {
        report = rig.verify(&["--repair"]) => report.0,
        never = load => never,
    };
    assert_eq!((&report["matches"], &report["repaired"]), (&true.into(), &1.into()), "{report:#}");
    assert_eq!(report["differences"][0]["key"], "(id=1)");
    rig.assert_same("SELECT id, hits, md5(body) FROM pages ORDER BY id").await;
}

async fn a_table_with_no_key_is_a_multiset(node: &Cluster, engine: Engine) {
    let rig = Rig::with_accounts(node, "keyless", engine, 20, &[]).await;
    let events = format!("INSERT INTO events SELECT 100 + n % 500, 'old' FROM {}", numbers(1000));
    rig.source.sql(&events).await;
    rig.wait().await;
    let drift = "DELETE FROM events WHERE kind = 107; INSERT INTO events VALUES (108, 'old');";
    rig.target.sql(drift).await;

    let expected =
        [r#"extra events (kind=108, note="old")"#, r#"missing events (kind=107, note="old")"#];
    let checks = async {
        let report = rig.verify(&["--tables", "events"]).await;
        report.assert_differs(&expected).assert_no_problem();
        assert_eq!(report.0["different"], 3);
        let report = rig.verify(&["--tables", "events", "--repair"]).await;
        report.assert_repaired(&expected).assert_says("warnings", "copied again");
    };
    tokio::select! {
        () = checks => {}
        never = accounts::load(&rig.source, 20) => match never {},
    }
    rig.assert_same("SELECT kind, count(*) FROM events GROUP BY kind ORDER BY kind").await;
}

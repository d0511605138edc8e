//! A sink that drift has stopped, and one that has parked a change.

use forebay_connectors::v1::Rewind;
use forebay_testkit::{Cluster, Engine};

use crate::support::{Rig, start_node};

#[tokio::test]
async fn on_postgres_and_mariadb() {
    let node = start_node().await;
    tokio::join!(
        a_stopped_sink_is_repaired(&node, "stopped_postgres", Engine::Postgres),
        a_stopped_sink_is_repaired(&node, "stopped_mariadb", Engine::Mariadb),
        drift_that_tolerance_alone_cannot_pass_is_repaired_first(&node),
        a_row_that_the_target_will_not_take_fails_the_repair_of_that_row_alone(&node),
        a_rewind_gets_a_sink_past_drift(&node),
    );
}

const ALL: &str = "SELECT * FROM accounts ORDER BY id";

async fn await_stop(rig: &Rig<'_>) {
    rig.sink_status("the sink to stop", |sink| sink["stopped_at_offset"].is_u64()).await;
}

async fn a_stopped_sink_is_repaired(node: &Cluster, name: &str, engine: Engine) {
    let rig = Rig::with_accounts(node, name, engine, 20, &[]).await;
    let drift = "DELETE FROM accounts WHERE id IN (3, 4);
        INSERT INTO accounts VALUES (21, 0, 'stray');
        UPDATE accounts SET balance = 0 WHERE id = 9;";
    rig.target.sql(drift).await;
    let changes = "UPDATE accounts SET balance = 30 WHERE id = 3;
        DELETE FROM accounts WHERE id = 4;
        INSERT INTO accounts VALUES (21, 21, 'opened'), (22, 22, 'opened');
        UPDATE accounts SET balance = 50 WHERE id = 5;
        INSERT INTO events VALUES (1, 'pending');";
    rig.source.sql(changes).await;
    await_stop(&rig).await;

    let before = rig.target.sql(ALL).await;
    let expected =
        ["changed accounts (id=9) balance", "extra accounts (id=21)", "missing accounts (id=3)"];
    let report = rig.verify(&[]).await;
    report.assert_differs(&expected).assert_says("problems", "the sink is stopped: UPDATE");
    // Only the binlog tells what row 5 was before.
    if engine == Engine::Postgres {
        report.assert_says("problems", "1 of its rows could not be compared");
    }
    assert_eq!(rig.target.sql(ALL).await, before);

    rig.verify(&["--repair"]).await.assert_repaired(&expected).assert_says("warnings", "refused");
    rig.assert_same(ALL).await;
    rig.assert_same("SELECT * FROM events").await;

    // The table is as exact as it was.
    rig.target.sql("DELETE FROM accounts WHERE id = 7").await;
    rig.source.sql("DELETE FROM accounts WHERE id = 7").await;
    await_stop(&rig).await;
    rig.verify(&[]).await.assert_differs(&[]).assert_says("problems", "the sink is stopped");
    rig.verify(&["--repair"]).await.assert_equal();
    rig.wait().await;
}

async fn drift_that_tolerance_alone_cannot_pass_is_repaired_first(node: &Cluster) {
    let rig = Rig::new(node, "blocked", Engine::Postgres, Engine::Postgres).await;
    let create = "CREATE TABLE pages (id int PRIMARY KEY, path text, body text);
        ALTER TABLE pages ALTER body SET STORAGE EXTERNAL;
        INSERT INTO pages VALUES (1, '/', repeat('a', 9000));";
    rig.source.sql(create).await;
    rig.create(&[]).await;
    let drift = "CREATE UNIQUE INDEX ON pages (path);
        DELETE FROM pages; INSERT INTO pages VALUES (9, '/new', '');";
    rig.target.sql(drift).await;
    // The first does not send the body, and the second meets the stray row's path.
    rig.source
        .sql("UPDATE pages SET path = '/home'; INSERT INTO pages VALUES (2, '/new', '')")
        .await;
    await_stop(&rig).await;

    let expected = ["extra pages (id=9)", "missing pages (id=1)"];
    rig.verify(&["--repair"]).await.assert_repaired(&expected);
    rig.assert_same("SELECT id, path, md5(body) FROM pages ORDER BY id").await;
}

async fn a_row_that_the_target_will_not_take_fails_the_repair_of_that_row_alone(node: &Cluster) {
    let rig = Rig::with_accounts(node, "parked", Engine::Postgres, 20, &[]).await;
    let drift = "ALTER TABLE accounts ADD CONSTRAINT no_debt CHECK (balance >= 0);
        UPDATE accounts SET note = NULL WHERE id = 2;";
    rig.target.sql(drift).await;
    rig.source.sql("UPDATE accounts SET balance = -1 WHERE id = 1").await;
    await_stop(&rig).await;
    rig.sink("park").succeeds().await;

    let report = rig.verify(&["--repair"]).await;
    report.assert_says("problems", "no_debt").assert_says("warnings", "parked changes (1)");
    assert_eq!((&report.0["different"], &report.0["repaired"]), (&2.into(), &1.into()));
    rig.verify(&[]).await.assert_differs(&["changed accounts (id=1) balance"]);
}

async fn a_rewind_gets_a_sink_past_drift(node: &Cluster) {
    let rig = Rig::with_accounts(node, "rewound", Engine::Postgres, 20, &[]).await;
    rig.target.sql("DELETE FROM accounts WHERE id = 3").await;
    rig.source.sql("UPDATE accounts SET balance = 30 WHERE id = 3").await;
    await_stop(&rig).await;

    // The sink goes by the definition alone, whatever the source makes of it.
    let client = rig.cluster.client().await;
    let stored = client.pipeline(&rig.name).await.unwrap();
    let mut pipeline = stored.pipeline.unwrap();
    pipeline.source.as_mut().unwrap().rewind = Some(Rewind { id: 1, position: "0/0".into() });
    client.update_pipeline(pipeline, stored.revision).await.unwrap();
    rig.sink_status("the sink to catch up", |sink| sink["lag"] == 0).await;
    assert_eq!(rig.target.sql(ALL).await, rig.source.sql(ALL).await);
}

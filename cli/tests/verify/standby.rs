//! A commit that waits for a synchronous standby is in the stream, and no reader of the source sees it.

use std::sync::Arc;

use forebay_testkit::{Database, Engine, Postgres, Server, until};

use crate::support::{Rig, start_node};

const BALANCE: &str = "SELECT balance FROM accounts";

#[tokio::test]
async fn a_repair_does_not_undo_a_commit_that_is_not_yet_visible() {
    let server = Postgres::builder().setting("synchronous_standby_names", "absent");
    let server = Arc::new(server.setting("synchronous_commit", "local").start().await);
    let (cluster, source, target) = tokio::join!(
        start_node(),
        async { Server::Postgres(server.clone()).create_database("standby").await },
        Database::create(Engine::Postgres, "standby_target"),
    );
    let rig = Rig { cluster: &cluster, name: "standby".into(), source, target };
    rig.source.sql("CREATE TABLE accounts (id int PRIMARY KEY, balance int)").await;
    rig.create(&[]).await;
    // A table's first change describes it. Were that the hidden one, verify would not start until it shows.
    rig.source.sql("INSERT INTO accounts VALUES (1, 1)").await;
    rig.wait().await;

    let writer = server.client("standby").await;
    let write =
        writer.batch_execute("SET synchronous_commit = on; UPDATE accounts SET balance = 2");
    let repair = async {
        until("the update", async || rig.target.rows(BALANCE).await == ["2"]).await;
        rig.verify(&["--repair"]).await.assert_differs(&["changed accounts (id=1) balance"]);
        let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        rig.source.sql(&format!("SELECT pg_cancel_backend(pid) {waiting}")).await;
    };
    tokio::join!(write, repair).0.unwrap();
    rig.wait().await;
    assert_eq!(rig.target.rows(BALANCE).await, ["2"]);
}

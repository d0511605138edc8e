//! What the command prints and refuses, and its limit.

use forebay_connectors::manage;
use forebay_connectors::v1::{RateLimit, Verification, VerifyRequest};
use forebay_testkit::{Cli, Cluster, Engine, until, within};
use tokio::sync::watch;

use crate::support::{Rig, start_node};

#[tokio::test]
async fn the_command() {
    let node = start_node().await;
    tokio::join!(
        differences_go_to_stdout_and_what_cannot_be_verified_is_an_error(&node),
        a_limited_verification_reads_small_ranges_and_tells_its_progress(&node),
    );
}

async fn assert_exit(command: Cli, code: i32, phrase: &str) {
    let output = command.run().await;
    assert!(output.status.code() == Some(code) && output.stderr.contains(phrase), "{output}");
}

async fn differences_go_to_stdout_and_what_cannot_be_verified_is_an_error(node: &Cluster) {
    let rig = Rig::with_accounts(node, "words", Engine::Postgres, 20, &[]).await;
    let files = format!("file://{}", rig.cluster.path("changes").display());
    rig.cluster
        .cli(["sink", "add", "words", "files", "--to", &files, "--start", "now"])
        .succeeds()
        .await;
    let output = rig.verify_command(&[]).succeeds().await;
    assert_eq!(output.text(), "");
    assert_eq!(output.stderr, "Sink \"mirror\": compared 20 rows in 2 tables: no difference.\n");

    rig.target.sql("UPDATE accounts SET balance = 0, note = NULL WHERE id = 7").await;
    let output = rig.verify_command(&[]).fails().await;
    let row = output.text().lines().nth(1).unwrap_or_else(|| panic!("{output}"));
    let cells: Vec<_> = row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
    assert_eq!(cells, ["mirror", "public.accounts", "(id=7)", "changed: balance, note", "no"]);
    assert!(output.stderr.contains("--repair"), "{output}");

    for (args, code, phrase) in [
        (&["--tables", "events,acounts"][..], 1, r#"no captured table matches "acounts""#),
        (&["--tables", "events,"], 2, "empty pattern"),
        (&["--rows-per-second", "-1"], 2, "error"),
        (&["--sink", "other"], 1, r#"has no sink "other""#),
        (&["--sink", "files"], 1, "writes files"),
    ] {
        assert_exit(rig.verify_command(args), code, phrase).await;
    }
    assert_exit(rig.cluster.cli(["verify", "other"]), 1, "pipeline ls").await;
    rig.sink("pause").succeeds().await;
    assert_exit(rig.verify_command(&[]), 1, "forebay sink resume words mirror").await;
    rig.cluster.cli(["sink", "rm", "words", "mirror", "--yes"]).succeeds().await;
    assert_exit(rig.verify_command(&[]), 1, "has no sink that keeps tables").await;
}

async fn a_limited_verification_reads_small_ranges_and_tells_its_progress(node: &Cluster) {
    let rig = Rig::with_accounts(node, "limited", Engine::Postgres, 2000, &[]).await;
    rig.source.sql("ANALYZE").await;
    let command = rig.verify_command(&["--rows-per-second", "6"]).spawn();
    let reading = "SELECT count(*) FROM pg_stat_activity
        WHERE application_name = 'forebay limited verify' AND query LIKE '% LIMIT 3'";
    until("a small range", async || rig.source.sql(reading).await == "1").await;
    command.kill().await;

    // At this limit it would take minutes, so it is seen part of the way.
    let limit = Some(RateLimit { rows_per_second: 6, bytes_per_second: 0 });
    let request = VerifyRequest { limit, ..VerifyRequest::default() };
    let (client, (tell, mut progress)) =
        (rig.cluster.client().await, watch::channel(Verification::default()));
    let note = |_: &str, now: &Verification| _ = tell.send_replace(now.clone());
    let seen = tokio::select! {
        ended = manage::verify(&client, "limited", &[], &request, note) => panic!("{ended:?}"),
        seen = within("progress", progress.wait_for(|now| now.rows_done > 0)) => seen.unwrap().clone(),
    };
    assert_eq!((seen.tables_done, seen.tables, seen.rows), (0, 2, 2000));
    assert!(seen.rows_done < 2000, "{seen:?}");
}

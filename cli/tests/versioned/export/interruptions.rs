//! Exports that are killed or refused, in a directory and in S3.

use std::path::Path;
use std::sync::Arc;

use forebay_testkit::{Cli, Cluster, Postgres, S3, until};
use serde_json::Value;

use super::dump::{compare, export, of_postgres};
use super::{create, names_in, settle};
use crate::support::FOREBAY;

/// The first table is soon written, and the second takes a while.
const TABLES: &str = "
    CREATE TABLE \"a %/é\" (id int PRIMARY KEY); INSERT INTO \"a %/é\" VALUES (1);
    CREATE TABLE b (id int PRIMARY KEY, note text);
    INSERT INTO b SELECT n, repeat(md5(n::text), 30) FROM generate_series(1, 20000) n";

async fn start(database: &str) -> (Cluster, Vec<Value>, Arc<Postgres>) {
    let (cluster, server) = tokio::join!(Cluster::start(FOREBAY, 1), Postgres::shared());
    let url = server.create_database(database).await;
    server.psql(database, TABLES).await;
    create(&cluster, &url, "").await;
    settle(&cluster).await;
    (cluster, of_postgres(&server, database).await, server)
}

/// Kills the export once it has begun its draft. The node is held meanwhile, so that it cannot end.
async fn kill_midway(cluster: &Cluster, export: Cli, mut has_begun: impl AsyncFnMut() -> bool) {
    let (node, mut running) = (cluster.node(0), export.spawn());
    until("a draft", async || {
        assert!(running.is_running(), "it ended: {}", running.stderr());
        node.resume();
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        node.pause();
        has_begun().await
    })
    .await;
    running.kill().await;
    node.resume();
}

#[tokio::test]
async fn a_killed_export_leaves_no_snapshot_and_the_next_clears_its_draft() {
    let (cluster, dumps, _source) = start("export_killed").await;
    let lake = cluster.path("lake");
    let command = |flags: &[&str]| {
        let args = ["mirror", "export", "shop", "--out", lake.to_str().unwrap()];
        cluster.cli(args.iter().chain(flags))
    };
    let has_file = async || {
        let drafts = names_in(&lake.join("_forebay_drafts"));
        drafts
            .iter()
            .any(|it| !names_in(&lake.join("_forebay_drafts").join(it).join("files")).is_empty())
    };
    kill_midway(&cluster, command(&[]), has_file).await;
    assert_eq!(names_in(&lake), ["_forebay_drafts"]);

    let path = export(&cluster, &[]).await;
    assert_eq!(names_in(&lake.join("_forebay_drafts")), [""; 0]);
    let again = command(&["--json"]).succeeds().await;
    let again: Value = serde_json::from_slice(&again.stdout).unwrap();
    assert_eq!((&again["path"], &again["created"]), (&path.as_str().into(), &false.into()));
    assert_eq!(again["rows"], 20_001);

    // What has lost its manifest is no snapshot, and not the export's to replace.
    let (manifest, aside) = (Path::new(&path).join("_manifest.json"), cluster.path("aside"));
    std::fs::rename(&manifest, &aside).unwrap();
    let refused = command(&[]).fails().await;
    assert!(refused.stderr.contains("and no manifest"), "{refused}");
    std::fs::rename(&aside, &manifest).unwrap();

    for (flags, phrase) in [
        (["--tables", "b"], "other tables or types"),
        (["--tables", "b,c*"], "no table matches \"c*\""),
        (["--as-of", "99999999"], "past the end"),
        (["--as-of", "0"], "no table as of offset 0"),
        (["--as-of", "5"], "its copy had not ended"),
        (["--as-of", "2001-01-01T00:00:00Z"], "history"),
    ] {
        let refused = command(&flags).fails().await;
        assert!(refused.stderr.contains(phrase) && refused.stdout.is_empty(), "{refused}");
    }
    let file = format!("{path}/_manifest.json");
    for (out, code, phrase) in [("gs://b", 2, "s3://BUCKET"), (&file, 1, "Not a directory")] {
        let refused = cluster.cli(["mirror", "export", "shop", "--out", out]).fails().await;
        assert!(
            refused.stderr.contains(phrase) && refused.status.code() == Some(code),
            "{refused}"
        );
    }
    assert_eq!(names_in(&lake).len(), 2);
    compare("duckdb", &[(path, dumps)]).await;
}

#[tokio::test]
async fn in_s3_a_killed_export_leaves_no_snapshot_and_the_next_clears_its_draft() {
    let ((cluster, dumps, _source), s3) = tokio::join!(start("export_s3"), S3::start("lake"));
    let command =
        |out| S3::direct(cluster.cli(["mirror", "export", "shop", "--out", out]), s3.address());
    // moto takes any signature, and gives no object to a request that has none.
    let get = async |path: &str| {
        let request = cluster.node(0).http().get(format!("http://{}/lake{path}", s3.address()));
        let signature = "AWS4-HMAC-SHA256 Credential=dummy/20260301/us-east-1/s3/aws4_request";
        let answer = request.header("authorization", signature).send().await.unwrap();
        answer.error_for_status().unwrap().bytes().await.unwrap()
    };
    let keys = async || {
        let listing = String::from_utf8(get("").await.to_vec()).unwrap();
        Vec::from_iter(
            listing.split("<Key>").skip(1).map(|it| it[..it.find('<').unwrap()].to_owned()),
        )
    };
    kill_midway(&cluster, command("s3://lake/in/here/"), async || !keys().await.is_empty()).await;
    assert!(keys().await.iter().all(|key| key.starts_with("in/here/_forebay_drafts/")));

    let url = command("s3://lake/in/here/").succeeds().await.text().trim_end().to_owned();
    let folder = url.strip_prefix("s3://lake/").unwrap();
    for key in keys().await {
        assert!(key.starts_with(folder), "{key} is left");
        let path = cluster.path(&key);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, get(&format!("/{}", key.replace('%', "%25"))).await).unwrap();
    }
    compare("duckdb", &[(cluster.path(folder).display().to_string(), dumps)]).await;

    let refused = command("s3://missing").fails().await;
    assert!(refused.stderr.contains("NoSuchBucket"), "{refused}");
}

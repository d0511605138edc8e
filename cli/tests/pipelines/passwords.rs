//! Passwords reach their database, and show nowhere else.

use std::fs;
use std::sync::Arc;

use forebay_client::proto::v1::pipelines_client::PipelinesClient;
use forebay_client::proto::v1::{GetPipelineRequest, ListPipelinesRequest};
use forebay_testkit::{Cluster, Postgres, assert_has};
use prost::Message;

use crate::support::{FOREBAY, Lab};

/// Every password here starts with it.
const MARK: &str = "hunter2";
const PASSWORD: &str = "hunter2 /?@:%é";
const IN_URL: &str = "hunter2%20%2F%3F%40%3A%25%C3%A9";

#[tokio::test]
async fn a_password_may_be_inline_or_in_a_variable_or_file_and_is_never_shown() {
    let postgres = Postgres::builder().hba("host all app samenet scram-sha-256").start();
    let (cluster, postgres) = tokio::join!(Cluster::start(FOREBAY, 1), postgres);
    let lab = Lab::with("passwords", cluster, Arc::new(postgres)).await;
    lab.sql("source", &format!("CREATE ROLE app LOGIN SUPERUSER PASSWORD '{PASSWORD}'")).await;
    let url = |user: &str, database| lab.postgres.url_as(user, &lab.database(database));
    for database in ["query", "env", "file"] {
        lab.create_database(database).await;
    }
    let worker =
        lab.sh("worker --tags keyed").env("SHOP_PASSWORD", PASSWORD).env("RUST_LOG", "debug");
    let worker = worker.spawn();
    let mut said = Vec::new();

    let wrong = format!("pipeline create shop --from {}", url("app:hunter2wrong", "source"));
    said.push(lab.refused(&wrong, &["source", "password"]).await);
    let source = url(&format!("app:{IN_URL}"), "source");
    let query = format!("{}?password={IN_URL}", url("app", "query"));
    said.push(lab.ok(&format!("pipeline create shop --from {source} --to query={query}")).await);

    let add =
        format!("sink add shop env --to {} --to-password-env SHOP_PASSWORD", url("app", "env"));
    said.push(lab.refused(&format!("{add}_2"), &["SHOP_PASSWORD_2", "not set"]).await);
    said.push(lab.ok(&format!("{add} --to-tags keyed")).await);

    let path = lab.cluster.path("password");
    let add = format!("sink add shop file --to {} --to-password-file", url("app", "file"));
    let add = format!("{add} {}", path.display());
    said.push(lab.refused(&add, &["password file"]).await);
    fs::write(&path, "hunter2wrong\n").unwrap();
    said.push(lab.ok(&format!("{add} --skip-check")).await);
    assert_has(
        &said.last().unwrap().stderr,
        &["not everything is running", "- file: ", "password"],
    );
    said.push(lab.refused("pipeline wait shop", &["- file: ", "password"]).await);
    said.push(lab.ok("pipeline status shop").await);
    fs::write(&path, format!("{PASSWORD}\r\n")).unwrap();
    lab.assert_mirrors(&["query", "env", "file"]).await;

    // A change made without the passwords keeps them.
    said.push(lab.ok("pipeline pause shop").await);
    said.push(lab.ok("pipeline resume shop").await);
    lab.add_orders(11, 12).await;
    lab.assert_mirrors(&["query", "env", "file"]).await;

    lab.sql("source", "ALTER ROLE app PASSWORD 'hunter2new'").await;
    let plain = url("app", "source");
    let apply =
        lab.apply(&format!("name = 'shop'\n[source]\nurl = '{plain}'\npassword = 'hunter2new'"));
    said.push(lab.ok(&format!("{apply} --dry-run")).await);
    let mut raw = PipelinesClient::connect(lab.cluster.node(0).url()).await.unwrap();
    let got = raw.get_pipeline(GetPipelineRequest { pipeline: "shop".into() }).await.unwrap();
    let listed = raw.list_pipelines(ListPipelinesRequest::default()).await.unwrap();
    for line in ["pipeline ls", "pipeline ls --json", "pipeline status shop --json"] {
        said.push(lab.ok(line).await);
    }
    said.push(lab.ok(&format!("{apply} --yes --force")).await);
    said.push(lab.ok("pipeline check shop").await);
    said.push(lab.ok("pipeline wait shop").await);

    // As they were sent: `Debug` would hide a password.
    let answers = [got.get_ref().encode_to_vec(), listed.get_ref().encode_to_vec()].concat();
    let answers = String::from_utf8_lossy(&answers).into_owned();
    assert_has(&answers, &[&plain]);
    let said = said.iter().map(|output| format!("{}{}", output.text(), output.stderr));
    for text in said.chain([answers, lab.cluster.node(0).log(), worker.stderr()]) {
        assert!(!text.contains(MARK), "{text}");
    }
}

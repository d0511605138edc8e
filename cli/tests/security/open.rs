//! What protects a cluster that has no TLS and no tokens.

use forebay_testkit::{Cli, Cluster, until};
use reqwest::StatusCode;

use crate::support::*;

#[tokio::test]
async fn listening_beyond_loopback_needs_tls_or_consent() {
    let root = tempfile::tempdir().unwrap();
    let data = root.path().join("data");
    // An address for examples, which no machine has: past the check, the bind fails.
    let serve = |flags: &[&str]| {
        let always = ["serve", "--listen", "192.0.2.1:7400", "--data-dir", data.to_str().unwrap()];
        Cli::new(FOREBAY, always.iter().chain(flags)).fails()
    };
    assert_says(&serve(&[]).await, "--insecure");
    assert!(!data.exists());
    assert_says(&serve(&["--insecure"]).await, "cannot listen on");
    assert_says(&serve(&["--allow-host", "https://a.example/"]).await, "host:port");
    assert_says(&serve(&["--max-connections", "0"]).await, "choose from 1");
}

#[tokio::test]
async fn a_node_warns_of_unchecked_tokens_and_of_a_reserve_that_takes_the_disk() {
    let cluster = secure_node(&[]).await;
    cluster.cli(["token", "create", "reader", "--read", "*"]).succeeds().await;
    let node = cluster.node(0);
    // So that no checkpoint has the token.
    node.kill();
    let data = node.data_dir().to_str().unwrap();
    let serve = ["serve", "--listen", node.address(), "--data-dir", data];
    let open = Cli::new(FOREBAY, serve.iter().chain(&["--disk-reserve", "1PiB"])).spawn();
    let warnings = ["this node checks none", "lower --disk-reserve"];
    until("both warnings", async || warnings.iter().all(|it| open.stderr().contains(it))).await;
}

#[tokio::test]
async fn another_sites_page_cannot_act() {
    let flags = ["--no-tasks", "--allow-host", "forebay.example"];
    let cluster = Cluster::builder(FOREBAY, 1).flags(flags).start().await;
    let (node, http) = (cluster.node(0), cluster.http());
    let post = async |path: &str, headers: &[(&str, &str)]| {
        let request = http.post(node.url() + path).body("1");
        let request =
            headers.iter().fold(request, |request, (name, it)| request.header(*name, *it));
        request.send().await.unwrap()
    };
    let rebound = [("host", "evil.example:7400"), ("origin", "http://evil.example:7400")];
    let proxied = [("host", "forebay.example"), ("origin", "https://forebay.example")];
    for (headers, expected) in [
        (&[][..], StatusCode::OK),
        (&[("origin", node.url().as_str())], StatusCode::OK),
        (&proxied, StatusCode::OK),
        (&[("origin", "http://localhost:3000")], StatusCode::FORBIDDEN),
        (&rebound, StatusCode::FORBIDDEN),
    ] {
        assert_eq!(post("/v1/streams/s/records", headers).await.status(), expected, "{headers:?}");
    }
    assert_eq!(cluster.client().await.stream("s").await.unwrap().end_offset, 3);
    let as_grpc = [rebound[0], rebound[1], ("content-type", "application/grpc")];
    let grpc = post("/forebay.v1.Streams/DeleteStream", &as_grpc).await;
    assert_eq!(grpc.headers()["grpc-status"], "7");

    let certs = cluster.path("certs");
    node.cli(["certs", "create", certs.to_str().unwrap(), "a"]).succeeds().await;
    assert_says(&cluster.cli_as(WRONG_TOKEN, ["stream", "ls"]).fails().await, "does not speak TLS");
    let made = node.cli(["token", "create", "early", "--read", "s"]).succeeds().await;
    assert_says(&made, "asks nobody for a token");
}

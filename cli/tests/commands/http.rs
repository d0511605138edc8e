//! Plain HTTP, with the real `curl`.

use std::io::Write;
use std::time::Duration;

use flate2::write::GzEncoder;
use forebay_client::{GroupConfig, Place};
use forebay_testkit::{Cli, Cluster, Node, throughout};
use futures::future::select_all;
use serde_json::{Value, json};

use crate::support::{FOREBAY, Shell, json_lines, one_node};

struct Answer {
    status: u16,
    headers: Value,
    body: String,
}

impl Answer {
    fn header(&self, name: &str) -> &str {
        self.headers[name][0].as_str().unwrap()
    }

    #[track_caller]
    fn text(&self) -> &str {
        assert_eq!(self.status, 200, "{}", self.body);
        &self.body
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, status: u16, reason: &str, phrase: &str) {
        let error: Value = serde_json::from_str(&self.body).expect(&self.body);
        assert_eq!((self.status, &error["reason"]), (status, &json!(reason)), "{error}");
        assert!(error["error"].as_str().unwrap().contains(phrase), "{error}");
        assert_eq!(error["may_have_written"], false);
    }
}

async fn curl(node: &Node, path: &str, headers: &[&str], body: Option<&[u8]>) -> Answer {
    let url = format!("{}/v1/{path}", node.url());
    let report = "%{stderr}[%{http_code},%{header_json}]";
    let mut args = vec!["--silent", "--noproxy", "*", "--write-out", report, &url];
    // After its usual second it would send a large body unasked, and miss the refusal.
    args.extend(["--expect100-timeout", "60"]);
    args.extend(headers.iter().flat_map(|header| ["--header", header]));
    args.extend(body.iter().flat_map(|_| ["--data-binary", "@-"]));
    let output = Cli::new("curl", args).stdin(body.unwrap_or_default()).succeeds().await;
    let (status, headers) = serde_json::from_str(&output.stderr).unwrap();
    Answer { status, headers, body: output.text().to_owned() }
}

async fn get(node: &Node, path: &str) -> Answer {
    curl(node, path, &[], None).await
}

async fn post(node: &Node, path: &str, body: impl AsRef<[u8]>) -> Answer {
    curl(node, path, &[], Some(body.as_ref())).await
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn records_are_appended_and_read_in_pages() {
    let cluster = one_node().await;
    let node = cluster.node(0);
    let records = "streams/a%2Fb%20c/records";
    let first = post(node, &format!("{records}?subject=x"), "1\n2\n").await.json();
    let second = post(node, &format!("{records}?atomic=true"), "3\n4\n5").await.json();
    assert_eq!([&first["start_offset"], &second["start_offset"], &second["end_offset"]], [0, 2, 5]);
    assert_eq!(get(node, "streams/a%2Fb%20c").await.json()["name"], "a/b c");
    assert_eq!(post(node, records, "\n").await.json()["records"], 0);

    let page = get(node, &format!("{records}?from=1&count=2")).await;
    let outline =
        |it: &Value| json!([it["offset"], it["subject"], it["value"], it["ends_transaction"]]);
    let outlines = Vec::from_iter(json_lines(page.text()).iter().map(outline));
    assert_eq!(outlines, [json!([1, "x", "2", true]), json!([2, "", "3", false])]);
    assert_eq!([page.header("forebay-next-offset"), page.header("forebay-end-offset")], ["3", "5"]);
    let filtered = get(node, &format!("{records}?filter=x&format=text")).await;
    assert_eq!((filtered.text(), filtered.header("forebay-next-offset")), ("1\n2\n", "5"));

    let wide = format!("\"{}\"\n", "w".repeat(2 << 20));
    post(node, "streams/wide/records", wide.repeat(2)).await.json();
    let page = get(node, "streams/wide/records?format=text").await;
    assert!(page.text() == wide && page.header("forebay-next-offset") == "1");

    get(node, &format!("{records}?from=9")).await.assert_refused(416, "OFFSET_PAST_END", "9");
    get(node, &format!("{records}?form=1")).await.assert_refused(
        400,
        "INVALID_REQUEST",
        "\"form\"",
    );
    get(node, "streams/none/records").await.assert_refused(404, "STREAM_NOT_FOUND", "none");
    get(node, "nothing").await.assert_refused(404, "INVALID_REQUEST", "/v1/streams/");
    let replaced = curl(node, records, &["Forebay-Stream-Id: other"], None).await;
    replaced.assert_refused(409, "STREAM_REPLACED", "again");
}

#[tokio::test]
async fn a_long_poll_waits_for_a_record_that_it_wants() {
    let cluster = one_node().await;
    let node = cluster.node(0);
    post(node, "streams/s/records", "0").await.json();
    let timed_out = get(node, "streams/s/records?filter=wanted&wait=50ms").await;
    assert_eq!((timed_out.text(), timed_out.header("forebay-next-offset")), ("", "1"));

    let write = async {
        for number in 1..10 {
            post(node, "streams/s/records", number.to_string()).await.json();
        }
        post(node, "streams/s/records?subject=wanted", "10").await.json();
    };
    let poll = get(node, "streams/s/records?from=1&filter=wanted&wait=60s&format=text");
    let (page, ()) = tokio::join!(poll, write);
    assert_eq!((page.text(), page.header("forebay-next-offset")), ("10\n", "11"));
}

#[tokio::test]
async fn the_layout_of_a_body_changes_nothing_and_a_bad_one_stores_nothing() {
    let cluster = one_node().await;
    let node = cluster.node(0);
    let clean = "{\"id\":123456789012345678901234567890,\"a b\":[1.10]}\n\"é\"\n";
    let pretty = "{\n  \"id\": 123456789012345678901234567890,\n  \"a b\": [ 1.10 ]\n}\n\n\"é\"";
    let windows = format!("\u{FEFF}{}\r\n", clean.replace('\n', "\r\n"));
    let records = "streams/s/records";
    for body in [clean, pretty, &windows] {
        post(node, records, body).await.json();
    }
    let zipped = ["Content-Encoding: gzip", "Transfer-Encoding: chunked"];
    curl(node, records, &zipped, Some(&gzip(windows.as_bytes()))).await.json();

    post(node, records, "1\n{oops}").await.assert_refused(400, "INVALID_REQUEST", "line 2");
    let deep = ["[".repeat(100_000), "]".repeat(100_000)].concat();
    post(node, records, deep).await.assert_refused(400, "INVALID_REQUEST", "nested too deeply");
    post(node, records, "1\n".repeat(65_537)).await.assert_refused(413, "LIMIT_EXCEEDED", "65536");
    let huge = vec![b' '; (64 << 20) + 1];
    post(node, records, &huge).await.assert_refused(413, "LIMIT_EXCEEDED", "64 MiB");
    let bomb = gzip(&huge[..1 << 20]).repeat(65);
    curl(node, records, &zipped, Some(&bomb)).await.assert_refused(413, "LIMIT_EXCEEDED", "64 MiB");
    curl(node, records, &zipped, Some(b"1")).await.assert_refused(400, "INVALID_REQUEST", "gzip");
    let brotli = curl(node, records, &["Content-Encoding: br"], Some(b"1")).await;
    brotli.assert_refused(415, "INVALID_REQUEST", "use gzip");

    assert_eq!(cluster.out("read s").await, clean.repeat(4));
}

#[tokio::test]
async fn headers_give_dedup_and_fencing_through_any_node_and_an_election() {
    let cluster = Cluster::start(FOREBAY, 3).await;
    let (leader, followers) = (cluster.leader().await, cluster.followers().await);
    let open = async |node| post(node, "producers/p/open", "").await.json();
    let append = async |node, epoch: &Value, sequence: u64, body: &str| {
        let headers = [
            "Forebay-Producer: p".to_owned(),
            format!("Forebay-Epoch: {epoch}"),
            format!("Forebay-Sequence: {sequence}"),
            format!("Forebay-Position: after {sequence}"),
        ];
        let headers = headers.each_ref().map(String::as_str);
        curl(node, "streams/s/records", &headers, Some(body.as_bytes())).await
    };
    let epoch = open(leader).await["epoch"].clone();
    let original = append(leader, &epoch, 0, "[1]").await.json();

    leader.kill();
    assert_eq!(append(followers[0], &epoch, 0, "[ 1 ]\r\n").await.json(), original);
    append(followers[1], &epoch, 0, "[2]").await.assert_refused(409, "SEQUENCE_REUSED", "0");
    append(followers[1], &epoch, 2, "[2]").await.assert_refused(409, "SEQUENCE_GAP", "1");
    append(followers[1], &epoch, 1, "[2]").await.json();
    assert_eq!(open(followers[0]).await["position"], "after 1");
    append(followers[1], &epoch, 2, "[3]").await.assert_refused(409, "FENCED", "\"p\"");
    let partial =
        curl(followers[0], "streams/s/records", &["Forebay-Sequence: 1"], Some(b"1")).await;
    partial.assert_refused(400, "INVALID_REQUEST", "go together");

    assert_eq!(get(followers[1], "streams/s/records?format=text").await.text(), "[1]\n[2]\n");
}

#[tokio::test]
async fn a_group_is_read_and_committed_with_or_without_a_generation() {
    let cluster = one_node().await;
    let node = cluster.node(0);
    post(node, "streams/s/records", "0\n1\n2\n3\n").await.json();
    let read = async |headers: &[&str]| {
        curl(node, "streams/s/records?group=g&format=text", headers, None).await
    };
    let commit = async |query: &str, headers: &[&str]| {
        curl(node, &format!("streams/s/groups/g/commit?{query}"), headers, Some(b"")).await
    };
    assert_eq!(read(&[]).await.text(), "0\n1\n2\n3\n");
    for _ in 0..2 {
        assert_eq!(commit("offset=1", &[]).await.json()["offset"], 1);
    }
    assert_eq!(read(&[]).await.text(), "1\n2\n3\n");
    commit("", &[]).await.assert_refused(400, "INVALID_REQUEST", "?offset=N");
    commit("offset=0", &[]).await.assert_refused(409, "COMMIT_CONFLICT", "group seek");
    commit("offset=3&from=2", &[]).await.assert_refused(409, "COMMIT_CONFLICT", "1");

    let acquire = async || {
        let held = post(node, "streams/s/groups/g/acquire", "").await.json();
        format!("Forebay-Generation: {}", held["generation"])
    };
    let (old, new) = (acquire().await, acquire().await);
    commit("offset=2", &[]).await.assert_refused(409, "GROUP_HELD", "holds the group");
    commit("offset=2", &[&old]).await.assert_refused(409, "FENCED", "\"g\"");
    read(&[&old]).await.assert_refused(409, "FENCED", "\"g\"");
    commit("offset=2", &[&new]).await.json();
    assert_eq!(read(&[&new]).await.text(), "2\n3\n");
    assert_eq!(get(node, "streams/s/groups/g").await.json()["lag"], 2);

    cluster.out("group pause s g").await;
    read(&[]).await.assert_refused(409, "GROUP_PAUSED", "resume");
}

#[tokio::test]
async fn reads_that_a_rate_limit_keeps_back_stop_no_other() {
    let cluster = one_node().await;
    let node = cluster.node(0);
    let body = format!("\"{}\"\n", "w".repeat(1000)).repeat(2);
    post(node, "streams/s/records?atomic=true", &body).await.json();
    let config = GroupConfig { max_bytes_per_second: Some(1), ..GroupConfig::default() };
    cluster.client().await.create_group("s", "g", Place::Start, config).await.unwrap();
    let held = post(node, "streams/s/groups/g/acquire", "").await.json();
    let generation = format!("Forebay-Generation: {}", held["generation"]);

    let headers = [generation.as_str()];
    let slow = (0..8).map(|_| Box::pin(curl(node, "streams/s/records?group=g", &headers, None)));
    let others = throughout(Duration::from_millis(500), async || {
        assert_eq!(get(node, "streams/s/records?format=text").await.text(), body);
    });
    tokio::select! {
        (page, ..) = select_all(slow) => panic!("the limit did not hold: {}", page.body),
        () = others => {}
    }
}

#[tokio::test]
async fn a_full_stream_asks_to_come_back() {
    let cluster = one_node().await;
    cluster.out("stream create s --max-bytes 1MiB").await;
    let noise = forebay_testkit::noise(1, 300_000);
    let body = json!(String::from_iter(noise.iter().map(|byte| format!("{byte:02x}")))).to_string();
    post(cluster.node(0), "streams/s/records", &body).await.json();
    let full = post(cluster.node(0), "streams/s/records", &body).await;
    full.assert_refused(429, "STREAM_FULL", "\"s\"");
    assert_eq!(full.header("retry-after"), "1");
}

//! What a mirror cannot answer, and what it says then.

use forebay_client::Reason;
use forebay_client::proto::v1::as_of::Moment::{Offset, TimeUs};
use forebay_client::proto::v1::query_mirror_request::Query;
use forebay_client::proto::v1::{FindQuery, GetQuery, QueryMirrorRequest, Value};
use forebay_testkit::{eventually, until};
use jiff::Timestamp;

use crate::support::{Lab, scan};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1);";

#[tokio::test]
async fn a_bad_query_is_told_what_is_wrong() {
    let lab = Lab::start("bad").await;
    lab.sql(TABLE).await;
    lab.sql("CREATE SCHEMA a; CREATE TABLE a.twin (id int PRIMARY KEY)").await;
    lab.sql("CREATE TABLE twin (id int PRIMARY KEY)").await;
    let end = lab.create("").await.offset;
    let past_end = format!("scan shop t --as-of {}", end + 1);
    for (line, phrases) in [
        ("scan nowhere t", &["nowhere", "pipeline ls"][..]),
        ("scan nowhere t --as-of now", &["nowhere", "pipeline ls"]),
        ("scan shop t --sink other", &[r#"no mirror "other""#, "it has mirror"]),
        ("scan shop missing", &["no table", "missing"]),
        ("scan shop twin", &["a.twin", "public.twin"]),
        ("get shop t 1 2", &["key", "id"]),
        ("get shop t one", &["one", "id"]),
        ("find shop t n=1", &["no index on (n); declare it"]),
        ("find shop t nope=1", &[r#"no column "nope""#]),
        ("find shop t n", &["COLUMN=VALUE"]),
        (&past_end, &["past the end", &end.to_string()]),
        ("scan shop t --as-of 2999-01-01", &["in the future"]),
        ("scan shop t --as-of 2026-01-31T09:00:00", &["no zone"]),
        ("rollback shop --to 0", &["--yes"]),
    ] {
        lab.refused(line, phrases).await;
    }

    let client = lab.impatient_client().await;
    let huge = Query::Get(GetQuery { key: vec![Value::default(); 600_000] });
    let find = Query::Find(FindQuery { columns: vec!["n".into()], values: vec![Value::default()] });
    for (request, reason) in [
        (QueryMirrorRequest { query: Some(find), ..scan("t", None) }, Reason::TableNotFound),
        (scan("missing", None), Reason::TableNotFound),
        (scan("t", Some(Offset(u64::MAX))), Reason::OffsetPastEnd),
        (scan("t", Some(TimeUs(i64::MAX))), Reason::InvalidRequest),
        (QueryMirrorRequest { query: None, ..scan("t", None) }, Reason::InvalidRequest),
        (QueryMirrorRequest { page_token: "?".into(), ..scan("t", None) }, Reason::InvalidRequest),
        (QueryMirrorRequest { query: Some(huge), ..scan("t", None) }, Reason::LimitExceeded),
    ] {
        let error = client.query_mirror(request).await.unwrap_err();
        assert_eq!((error.reason(), error.is_retryable()), (Some(reason), false), "{error}");
    }
}

#[tokio::test]
async fn a_moment_before_the_copy_ended_or_the_kept_history_is_refused() {
    let lab = Lab::start("early").await;
    lab.sql(TABLE).await;
    let brief = format!("--to brief={}?keep=1s", lab.mirror_url());
    let copied = lab.create(&brief).await;
    lab.refused("scan shop t", &["several mirrors", "brief", "--sink"]).await;

    let unfinished = format!("--sink mirror --as-of {}", lab.offsets_of("copy_end").await[0]);
    lab.refused(&format!("scan shop t {unfinished}"), &["copy"]).await;
    let listed = lab.json(&format!("mirror tables shop {unfinished}")).await;
    assert!(listed["tables"][0]["unavailable"].as_str().unwrap().contains("copy"), "{listed}");
    lab.refused("scan shop t --sink mirror --as-of 2001-01-01", &["before"]).await;

    // Asking for a moment keeps it, so this waits on a row's versions instead.
    lab.after("UPDATE t SET n = 2").await;
    until("the old version to go", async || {
        lab.rows("history shop t 1 --sink brief").await.len() == 1
    })
    .await;
    for form in copied.forms() {
        lab.refused(&format!("scan shop t --sink brief --as-of {form}"), &["history"]).await;
        let kept = format!("scan shop t --sink mirror --as-of {form}");
        assert_eq!(lab.columns(&kept, "n").await, "1");
    }
    assert_eq!(lab.columns("scan shop t --sink brief", "n").await, "2");
}

#[tokio::test]
async fn a_mirror_that_is_missing_paused_or_without_a_worker_says_so() {
    let lab = Lab::start("absent").await;
    lab.sql(TABLE).await;
    lab.create_without_sink("").await;
    lab.refused("tables shop", &["has no mirror", "sink add shop"]).await;

    lab.ok(&format!("sink add shop late --to {}", lab.mirror_url())).await;
    lab.moment().await;
    assert_eq!(lab.columns("scan shop t", "n").await, "1");
    for (noun, name) in [("sink", "shop late"), ("pipeline", "shop")] {
        lab.ok(&format!("{noun} pause {name}")).await;
        lab.refused("scan shop t", &["is paused", &format!("`forebay {noun} resume {name}`")])
            .await;
        lab.ok(&format!("{noun} resume {name}")).await;
        assert_eq!(lab.columns("scan shop t", "n").await, "1");
    }

    let far = format!("sink add shop far --to {} --to-tags far --skip-check", lab.mirror_url());
    let adding = lab.sh(&far).spawn();
    let client = lab.cluster.client().await;
    until("the sink", async || client.group("shop", "far").await.is_ok()).await;
    lab.refused("scan shop t --sink far", &["no worker", "tags"]).await;
    drop(adding);
}

#[tokio::test]
async fn a_mirror_that_is_behind_or_stopped_answers_for_what_it_has() {
    let lab = Lab::start("behind").await;
    lab.sql(TABLE).await;
    let copied = lab.create("--stop-at-destructive").await;
    let client = lab.impatient_client().await;
    lab.ok("group pause shop mirror").await;
    lab.sql("UPDATE t SET n = 2").await;
    let end = eventually("the update", async || {
        Some(lab.stream("end_offset").await).filter(|end| *end > copied.offset)
    })
    .await;
    let waiting = lab.sh("mirror scan shop t --as-of now").spawn();
    let ask = async |moment| client.query_mirror(scan("t", Some(moment))).await.unwrap_err();
    let now = TimeUs(Timestamp::now().as_microsecond());
    for error in <[_; 2]>::from(tokio::join!(ask(Offset(end)), ask(now))) {
        assert_eq!((error.reason(), error.is_retryable()), (Some(Reason::MomentNotReached), true));
        assert!(error.to_string().contains(&format!("is at offset {}", copied.offset)), "{error}");
    }
    assert_eq!(lab.columns("scan shop t", "n").await, "1");
    lab.ok("group resume shop mirror").await;
    assert_eq!(waiting.wait().await.text(), "{\"id\":1,\"n\":2}\n");

    lab.sql("TRUNCATE t").await;
    lab.sink_in("stopped").await;
    assert_eq!(lab.columns("scan shop t", "n").await, "2");
    lab.refused("scan shop t --as-of now", &["has stopped", "--allow-destructive"]).await;
    lab.ok(&format!("mirror rollback shop --to {} --yes", copied.offset)).await;
    lab.ok("sink resume shop mirror --allow-destructive").await;
    assert!(lab.rows("scan shop t --as-of now").await.is_empty());
}

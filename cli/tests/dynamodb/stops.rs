//! What stops capture, or keeps a pipeline from being created.

use crate::scripted::{Scripted, World};
use crate::support::Lab;

/// Has things happen while capture is down, and expects it to stop and to be mended.
async fn stops_after(aws: &Scripted, lab: &Lab, events: impl FnOnce(&mut World), phrase: &str) {
    lab.wait().await;
    let captured = lab.live().await;
    lab.cluster.node(0).kill();
    events(&mut aws.world());
    lab.cluster.node(0).start().await;
    lab.stops(&[r#"table "things""#, phrase]).await;
    assert_eq!(lab.live().await, captured);

    lab.ok("pipeline recopy p --restart-capture --yes").await;
    lab.wait().await;
    let table = lab.table().await;
    assert_eq!(table, aws.world().items);
}

#[tokio::test]
async fn trimmed_records_stop_it() {
    let (aws, lab) = Scripted::start().await;
    lab.create("things", "--no-copy").await;
    let lose = |world: &mut World, key| {
        world.put("s0", key, 1);
        world.pass_hours(25);
        world.put("s0", key, 2);
    };
    // The first time, nothing has been read from the shard.
    for key in ["a", "b"] {
        stops_after(&aws, &lab, |world| lose(world, key), "trimmed from shard s0").await;
    }
}

#[tokio::test]
async fn early_trimming_and_shards_that_went_unseen_stop_it() {
    let (aws, lab) = Scripted::start().await;
    lab.create("things", "--no-copy").await;
    let events = |world: &mut World| {
        world.put("s0", "a", 1);
        world.trim("s0");
    };
    stops_after(&aws, &lab, events, "trimmed from shard s0").await;

    let events = |world: &mut World| {
        world.split("s0", &["s1"]);
        world.put("s1", "a", 1);
        world.split("s1", &["s2"]);
        world.pass_hours(25);
        world.put("s2", "b", 1);
    };
    stops_after(&aws, &lab, events, "a shard that is missing next to s2").await;
}

#[tokio::test]
async fn a_replaced_stream_stops_it() {
    let (aws, lab) = Scripted::start().await;
    lab.create("things", "--no-copy").await;
    aws.world().replace_stream(Some("KEYS_ONLY"));
    lab.stops(&["view type KEYS_ONLY", "StreamViewType=NEW_AND_OLD_IMAGES"]).await;
    aws.world().put("s0", "a", 1);
    aws.world().replace_stream(Some("NEW_AND_OLD_IMAGES"));
    lab.stops(&[r#"the stream of table "things" was replaced"#]).await;
    lab.ok("pipeline recopy p --restart-capture --yes").await;
    lab.wait().await;
    assert_eq!(lab.table().await, [("a".to_owned(), 1)].into());
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_its_cause() {
    let (aws, lab) = Scripted::start().await;
    let check = |rest: &str| format!("pipeline check --from dynamodb://{rest}");
    for (rest, phrase) in [
        ("", "only names of tables"),
        ("things?region=x", "only names of tables"),
        ("things,things", "twice"),
        ("things,others", r#"there is no table "others""#),
        ("things --start-at 7", "leave out --start-at"),
        ("things --tables others", "leave none"),
        ("things --exclude-columns id", "is in the key"),
        ("things --from-option scan_segments=0", "1 to 64"),
        ("things --to postgres://u@127.0.0.1:1/d --verify-every 1h", "schedule for verifying"),
    ] {
        lab.refused(&check(rest), &[phrase]).await;
    }
    for action in ["DescribeTable", "Scan", "DescribeStream", "GetShardIterator", "GetRecords"] {
        aws.world().faults = [(action, "AccessDeniedException")].into();
        lab.refused(&check("things"), &[&format!("allow dynamodb:{action}")]).await;
    }
    aws.world().faults = [("DescribeTable", "InvalidSignatureException")].into();
    let output = lab.sh(&check("things")).fails().await;
    let said = format!("{}{}", output.text(), output.stderr);
    assert!(said.contains("as scripted") && !said.contains("dummy-token"), "{output}");
    aws.world().faults.clear();
    for (view, phrase) in [(None, "has no stream"), (Some("OLD_IMAGE"), "view type OLD_IMAGE")] {
        aws.world().replace_stream(view);
        lab.refused(&check("things"), &[phrase, "update-table --table-name things"]).await;
    }
    aws.world().replace_stream(Some("NEW_IMAGE"));
    lab.create("things", "").await;
    lab.refused("verify p", &["in the order of their keys"]).await;
    lab.refused("pipeline recopy p others", &["no table that matches"]).await;
    lab.ok("pipeline rm p --yes").await;
}

//! Tables and rows that change in every way, in each kind of target.

use forebay_testkit::assert_has;
use serde_json::{Value as Json, json};

use crate::support::{Database, Feed};

/// A bare event of the table `t`. Nothing in it lets ingest know it for a repeat.
pub fn event(engine: &str, op: &str, time: u64, before: Json, after: Json) -> Json {
    let source = match engine {
        "postgres" => {
            json!({ "connector": "postgresql", "db": "shop", "schema": "public", "table": "t", "ts_ms": time, "lsn": time })
        }
        _ => json!({ "connector": "mysql", "db": "shop", "table": "t", "ts_ms": time }),
    };
    json!({ "before": before, "after": after, "source": source, "op": op })
}

fn wrapped(fields: &[&Json], payload: Json) -> Json {
    let row = json!({ "field": "after", "type": "struct", "fields": fields });
    json!({ "schema": { "type": "struct", "fields": [row] }, "payload": payload })
}

async fn targets(name: &str) -> [Database; 3] {
    let new = |engine| Database::new(engine, name);
    tokio::join!(new("postgres"), new("mysql"), new("mariadb")).into()
}

async fn assert_rows(feed: &Feed, name: &str, targets: &[Database], query: &str, rows: &str) {
    feed.wait(name).succeeds().await;
    for target in targets {
        assert_eq!(target.sql(query).await, rows, "{name} in {}", target.url);
    }
}

#[tokio::test]
async fn bare_payloads_widen_their_columns_and_repeats_stop_no_sink_on_mysql_too() {
    let feed = Feed::start().await;
    for engine in ["postgres", "mysql"] {
        let name = &format!("bare_{engine}");
        let targets = targets(name).await;
        feed.create(name, &targets.each_ref(), &["--key", "t=id"]).succeeds().await;
        let row =
            |id, n: Json, f: Json, late: Json| json!({ "id": id, "n": n, "f": f, "late": late });
        let change = |op, time, after| event(engine, op, time, Json::Null, after);
        let first = [
            change("r", 1, row(1, json!(9_007_199_254_740_993_u64), json!(0.1), Json::Null)),
            change("c", 2, row(2, json!(2), json!(1e300), Json::Null)),
            // The targets never had these two.
            change("u", 3, row(3, json!(3), json!(0.300_000_000_000_000_04), json!(7))),
            event(engine, "d", 4, json!({ "id": 9 }), Json::Null),
        ];
        feed.post(name, &first).await;
        let query = "SELECT id, n, late + 1 FROM t WHERE f IN (0.1, 1e300, 0.30000000000000004) ORDER BY id";
        assert_rows(&feed, name, &targets, query, "1|9007199254740993|\n2|2|\n3|3|8").await;

        let mut wider = row(4, json!(0.25), json!("high"), json!(u64::MAX));
        wider["added"] = json!("new");
        let second = [change("c", 5, wider)];
        feed.post(name, second.iter().chain(&first[1..]).chain(&second)).await;
        let query = "SELECT id, f, added FROM t WHERE n IN (9007199254740993, 3, 0.25)
            AND coalesce(late, 7) IN (7, 18446744073709551615) ORDER BY id";
        let rows = "1|0.1|\n3|0.30000000000000004|\n4|high|new";
        assert_rows(&feed, name, &targets, query, rows).await;

        let last = [change("t", 6, Json::Null), change("c", 7, json!({ "id": 5, "f": "x" }))];
        feed.post(name, last).await;
        assert_rows(&feed, name, &targets, "SELECT * FROM t", "5|x").await;
    }
}

#[tokio::test]
async fn wrapped_columns_are_added_retyped_renamed_dropped_and_merged_on_mysql_too() {
    let (feed, targets) = tokio::join!(Feed::start(), targets("wrapped"));
    let field = |name, r#type| json!({ "field": name, "type": r#type, "optional": true });
    let decimal = |precision: &str, scale: &str| {
        let parameters = json!({ "scale": scale, "connect.decimal.precision": precision });
        json!({ "field": "n", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters })
    };
    let [id, body, text] = [field("id", "int32"), field("body", "string"), field("text", "string")];
    let [small, exact] = [field("n", "int16"), decimal("4", "2")];
    let seven = json!({ "field": "seven", "type": "int32", "default": 7 });
    let change = |fields: &[&Json], op, time, before, after| {
        wrapped(fields, event("postgres", op, time, before, after))
    };
    let all = [&id, &body, &exact, &seven];
    let absent = "__debezium_unavailable_value";
    let events = [
        change(
            &[&id, &body, &small],
            "c",
            1,
            Json::Null,
            json!({ "id": 1, "body": "long", "n": 30_000 }),
        ),
        change(
            &all,
            "c",
            2,
            Json::Null,
            json!({ "id": 2, "body": "large", "n": "AJY=", "seven": 8 }),
        ),
        // A change of the key, which leaves out a value that only the old row has.
        change(&all, "d", 3, json!({ "id": 2 }), Json::Null),
        change(
            &all,
            "c",
            3,
            Json::Null,
            json!({ "id": 3, "body": absent, "n": "AJY=", "seven": 9 }),
        ),
    ];
    feed.post("wrapped", events).await;
    feed.create("wrapped", &targets.each_ref(), &["--key", "*=id"]).succeeds().await;
    let query = "SELECT * FROM t ORDER BY id";
    assert_rows(&feed, "wrapped", &targets, query, "1|long|30000.00|7\n3|large|1.50|9").await;

    let row = json!({ "id": 4, "text": "new", "n": "/w==" });
    feed.post("wrapped", [change(&[&id, &text, &exact], "c", 4, Json::Null, row)]).await;
    assert_has(&feed.wait("wrapped").fails().await.stderr, &["public.t", "t.body=text"]);
    let mut file = "name = 'wrapped'\n[source]\nurl = 'debezium://wrapped-events'\n\
        keys = ['t=id,text']\noptions = { renamed_columns = 't.body=text' }\n"
        .to_owned();
    for (name, target) in ["postgres", "mysql", "mysql-2"].iter().zip(&targets) {
        file += &format!("[sinks.{name}]\nurl = '{}'\n", target.url);
    }
    let path = feed.0.path("wrapped.toml");
    std::fs::write(&path, file).unwrap();
    feed.0.cli(["pipeline", "apply", path.to_str().unwrap()]).succeeds().await;
    // Under the new key it is another row.
    let row = json!({ "id": 4, "text": "other", "n": null });
    feed.post("wrapped", [change(&[&id, &text, &exact], "c", 5, Json::Null, row)]).await;
    let rows = "1|long|30000.00\n3|large|1.50\n4|new|-0.01\n4|other|";
    assert_rows(&feed, "wrapped", &targets, "SELECT * FROM t ORDER BY id, text", rows).await;

    // Two shards with the same keys, one of which gets a column and is then emptied.
    let of_shard = |shard: &str, fields: &[&Json], op, time, after| {
        let mut event = change(fields, op, time, Json::Null, after);
        event["payload"]["source"]["schema"] = shard.into();
        event
    };
    let events = [
        of_shard("a", &[&id, &body], "r", 1, json!({ "id": 1, "body": "a1" })),
        of_shard("b", &[&id, &body], "r", 2, json!({ "id": 1, "body": "b1" })),
        of_shard("b", &[&id, &body, &seven], "u", 3, json!({ "id": 2, "body": "b2", "seven": 8 })),
        of_shard("a", &[&id, &body], "u", 4, json!({ "id": 1, "body": "a2" })),
    ];
    feed.post("shards", events).await;
    let flags = ["--key", "*=id", "--merge", "*.t=merged", "--origin-column", "shard"];
    feed.create("shards", &targets.each_ref(), &flags).succeeds().await;
    let query = "SELECT id, body, seven FROM merged ORDER BY body";
    assert_rows(&feed, "shards", &targets, query, "1|a2|\n1|b1|7\n2|b2|8").await;
    feed.post("shards", [of_shard("b", &[&id, &body, &seven], "t", 5, Json::Null)]).await;
    assert_rows(&feed, "shards", &targets, query, "1|a2|").await;
}

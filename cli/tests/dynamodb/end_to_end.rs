//! From moto to real sinks.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::post;
use forebay_testkit::{Cli, Moto, Mysql, MysqlKind, Postgres, files_under, on_both_engines};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{Lab, document, parse_lines};

on_both_engines!(every_type_reaches_every_sink);

/// moto tells the service and the region by it, and checks no signature.
const AUTHORIZATION: &str = "AWS4-HMAC-SHA256 \
    Credential=dummy/20260101/us-east-1/dynamodb/aws4_request, SignedHeaders=host, Signature=0";
const DIGITS: &str = "12345678901234567890123456789012345678";

struct Aws {
    moto: Moto,
    http: reqwest::Client,
}

impl Aws {
    async fn start() -> (Self, Lab) {
        let moto = Moto::start().await;
        let lab = Lab::new(moto.address()).await;
        (Self { moto, http: lab.cluster.http() }, lab)
    }

    async fn call(&self, action: &str, request: Value) {
        let answer = (self.http.post(format!("http://{}", self.moto.address())))
            .header("authorization", AUTHORIZATION)
            .header("x-amz-target", format!("DynamoDB_20120810.{action}"))
            .header("content-type", "application/x-amz-json-1.0")
            .body(request.to_string());
        let answer = answer.send().await.unwrap();
        assert!(answer.status().is_success(), "{action}: {}", answer.text().await.unwrap());
    }

    /// The key is its attributes' names and types.
    async fn create_table(&self, name: &str, key: &[(&str, &str)]) {
        let roles = key.iter().zip(["HASH", "RANGE"]);
        let roles = roles.map(|(it, role)| json!({ "AttributeName": it.0, "KeyType": role }));
        let types = key.iter().map(|it| json!({ "AttributeName": it.0, "AttributeType": it.1 }));
        let request = json!({
            "TableName": name,
            "KeySchema": Value::from_iter(roles),
            "AttributeDefinitions": Value::from_iter(types),
            "BillingMode": "PAY_PER_REQUEST",
            "StreamSpecification": { "StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES" },
        });
        self.call("CreateTable", request).await;
    }

    async fn put(&self, table: &str, item: &Value) {
        self.call("PutItem", json!({ "TableName": table, "Item": item })).await;
    }
}

/// Random writes to the table `orders`, and what they should leave.
struct Orders {
    random: StdRng,
    items: BTreeMap<u32, u32>,
    writes: u32,
}

impl Orders {
    async fn write(&mut self, aws: &Aws, count: usize) {
        for _ in 0..count {
            let id = self.random.random_range(0..60);
            let key = json!({ "N": id.to_string() });
            self.writes += 1;
            if self.random.random_ratio(1, 3) && self.items.remove(&id).is_some() {
                aws.call("DeleteItem", json!({ "TableName": "orders", "Key": { "id": key } }))
                    .await;
            } else {
                self.items.insert(id, self.writes);
                aws.put("orders", &json!({ "id": key, "v": { "N": self.writes.to_string() } }))
                    .await;
            }
        }
    }

    async fn assert_in(&self, postgres: &Postgres, database: &str) {
        let rows = postgres.psql(database, "SELECT id, item->'v'->>'N' FROM orders ORDER BY id");
        let expected = Vec::from_iter(self.items.iter().map(|(id, v)| format!("{id}|{v}")));
        assert_eq!(rows.await, expected.join("\n"), "in {database}");
    }
}

#[tokio::test]
async fn targets_end_exact_through_kills_and_later_copies() {
    let ((aws, lab), postgres) = tokio::join!(Aws::start(), Postgres::shared());
    aws.create_table("orders", &[("id", "N")]).await;
    aws.create_table("people", &[("id", "S")]).await;
    aws.put("people", &json!({ "id": { "S": "ann" }, "ssn": { "S": "1" } })).await;
    let mut orders = Orders { random: StdRng::seed_from_u64(1), items: BTreeMap::new(), writes: 0 };
    orders.write(&aws, 80).await;

    let first = postgres.create_database("first").await;
    let flags = format!("--to first={first} --copy-rows-per-second 32 --exclude-columns ssn");
    lab.create("orders,people", &flags).await;
    let node = lab.cluster.node(0);
    orders.write(&aws, 20).await;
    node.kill();
    orders.write(&aws, 10).await;
    node.start().await;
    orders.write(&aws, 20).await;
    lab.wait().await;
    orders.assert_in(&postgres, "first").await;
    assert_eq!(postgres.psql("first", "TABLE people").await, r#"ann|{"id":{"S":"ann"}}"#);

    // The first sink now refuses any change that is repeated or follows a gap.
    lab.ok(&format!("sink add p second --to {}", postgres.create_database("second").await)).await;
    orders.write(&aws, 20).await;
    node.restart().await;
    orders.write(&aws, 20).await;
    postgres.psql("first", "DELETE FROM people").await;
    lab.ok("pipeline recopy p people").await;
    lab.wait().await;
    for database in ["first", "second"] {
        orders.assert_in(&postgres, database).await;
        assert_eq!(postgres.psql(database, "SELECT id FROM people").await, "ann");
    }

    // moto numbers its records one by one.
    let changes = lab.changes().await;
    let live = changes.iter().filter(|it| it["table"] == "orders");
    let numbers = live.filter_map(|it| it["origin"]["sequence_number"].as_str());
    let numbers = Vec::from_iter(numbers.map(|it| it.parse::<u128>().unwrap()));
    assert!(numbers.len() >= 90 && numbers.windows(2).all(|it| it[1] == it[0] + 1), "{numbers:?}");

    aws.call("DeleteTable", json!({ "TableName": "people" })).await;
    lab.stops(&[r#"table "people" is gone"#]).await;
    aws.create_table("people", &[("name", "S")]).await;
    aws.put("people", &json!({ "name": { "S": "bob" } })).await;
    lab.ok("pipeline recopy p --restart-capture --yes").await;
    lab.wait().await;
    assert_eq!(postgres.psql("first", "SELECT name FROM people").await, "bob");
    orders.assert_in(&postgres, "first").await;
}

fn with_every_type(number: &str) -> Value {
    json!({
        "n": { "N": number },
        "b": { "B": "AP8=" },
        "text": { "S": "a\0'\"\\u0000 🌊" },
        "empty": { "S": "" },
        "digits": { "N": format!("-0.{DIGITS}") },
        "none": { "NULL": true },
        "texts": { "SS": ["a", "b\0"] },
        "numbers": { "NS": ["1", DIGITS] },
        "blobs": { "BS": ["AA==", "AQI="] },
        "map": { "M": { "k\0": { "L": [{ "BOOL": false }, { "M": {} }, { "L": [{ "B": "gA==" }] }] } } },
    })
}

async fn every_type_reaches_every_sink(kind: MysqlKind) {
    let ((aws, lab), postgres, mysql) =
        tokio::join!(Aws::start(), Postgres::shared(), Mysql::shared(kind));
    let name = format!("types_{}", kind.name());
    let posted = Arc::new(Mutex::new(BTreeMap::<String, String>::new()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = format!("http://{}", listener.local_addr().unwrap());
    let bodies = posted.clone();
    let receive = async move |uri: axum::http::Uri, body: String| {
        bodies.lock().unwrap().entry(uri.path()[1..].to_owned()).or_default().push_str(&body);
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(post(receive))).into_future());

    let path = |name: &str| lab.cluster.path(name).display().to_string();
    let mut sinks = format!(
        "--to {} --to {} --to mirror://{}",
        postgres.create_database(&name).await,
        mysql.create_database(&name).await,
        path("mirror")
    );
    let formats = ["changes", "debezium", "maxwell"];
    for format in formats {
        sinks += &format!(
            " --to file-{format}=file://{} --to-option file-{format}.format={format} \
             --to hook-{format}={hook}/{format} --to-option hook-{format}.format={format} \
             --to-option hook-{format}.body=lines",
            path(format)
        );
    }

    // One item is copied, and two come from the stream.
    let tiny = format!("-0.{}{DIGITS}", "0".repeat(129));
    let numbers = [&*tiny, "100", DIGITS];
    let items = [&format!("-0.{DIGITS}E-129"), "1E2", DIGITS].map(with_every_type);
    aws.create_table("types", &[("n", "N"), ("b", "B")]).await;
    aws.put("types", &items[2]).await;
    lab.create("types", &sinks).await;
    lab.wait().await;
    for item in [&items[0], &with_every_type("100.0"), &items[1]] {
        aws.put("types", item).await;
    }
    lab.wait().await;

    let expected = Vec::from_iter(numbers.iter().zip(&items).map(|(n, it)| json!([n, "00ff", it])));
    let parse = |rows: Vec<Vec<String>>| {
        let row = |row: Vec<String>| json!([row[0], row[1], document(&row[2].clone().into())]);
        Vec::from_iter(rows.into_iter().map(row))
    };
    let split = |text: &str| {
        Vec::from_iter(text.lines().map(|line| line.split('|').map(str::to_owned).collect()))
    };
    let rows = postgres.psql(&name, "SELECT n, encode(b, 'hex'), item FROM types ORDER BY n").await;
    assert_eq!(parse(split(&rows)), expected);
    let rows = mysql.try_rows(&name, "SELECT n, lower(hex(b)), item FROM types ORDER BY n").await;
    assert_eq!(parse(rows.unwrap()), expected);

    let rows = lab.lines("mirror scan p types").await;
    let rows = rows.iter().map(|row| json!([row["n"], row["b"], document(&row["item"])]));
    let in_base64 = numbers.iter().zip(&items).map(|(n, item)| json!([n, "AP8=", item]));
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(in_base64));
    assert_eq!(lab.lines("mirror history p types 100 AP8=").await.len(), 2);

    lab.ok(&format!("mirror export p --out {}", path("export"))).await;
    let read = "import duckdb, sys\n\
        query = 'SELECT n, lower(hex(b)), item FROM read_parquet(?) ORDER BY n'\n\
        for row in duckdb.execute(query, [sys.argv[1] + '/**/*.parquet']).fetchall(): print(*row, sep='|')";
    let python = std::env::var_os("FOREBAY_DUCKDB_PYTHON").expect("`scripts/with duckdb`");
    let rows = Cli::new(python, ["-X", "utf8", "-c", read, &path("export")]).succeeds().await;
    assert_eq!(parse(split(rows.text())), expected);

    for format in formats {
        let files = files_under(&lab.cluster.path(format));
        let files = files.iter().filter(|it| it.extension().is_some_and(|it| it == "jsonl"));
        let written = String::from_iter(files.map(|it| fs::read_to_string(it).unwrap()));
        for text in [written, posted.lock().unwrap()[format].clone()] {
            let found = Vec::from_iter(parse_lines(&text).iter().filter_map(|line| match format {
                "maxwell" => line["data"].get("item").cloned(),
                _ => line["after"].get("item").map(document),
            }));
            assert!(items.iter().all(|item| found.contains(item)), "{format}: {text}");
            let key = match format {
                "changes" => format!(r#""n":"{DIGITS}""#),
                "debezium" => r#""n":{"scale":0,"value":"ZA=="}"#.to_owned(),
                _ => format!(r#""n":{DIGITS},"#),
            };
            assert!(text.contains(&key), "no {key} in {text}");
        }
    }
}

//! Makes this version's fixtures for the tests in `tests/compatibility`. Run it with `make fixtures`.

#[path = "../tests/compatibility/contents.rs"]
mod contents;
#[path = "../tests/compatibility/declared.rs"]
mod declared;
#[path = "../tests/compatibility/events.rs"]
mod events;

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use forebay_client::{
    Client, Commit, Compression, Place, ProducerOptions, Record, Schema, StreamConfig, Transaction,
};
use forebay_testkit::{Cluster, Mysql, MysqlKind, Postgres, create_trimming_stream, until};
use prost::Message;

use self::contents::{contents, copy};

/// So that nothing expires before the fixtures are opened.
const KEEP_MS: u64 = 500 * 365 * 24 * 3600 * 1000;
const SEGMENT_BYTES: usize = 64 * 1024;

#[tokio::main]
async fn main() {
    let binary = env::args().nth(1).expect("the path of `forebay`");
    let out = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/fixtures");
    let out = out.join(env!("CARGO_PKG_VERSION"));
    let flags = ["--segment-size".to_owned(), SEGMENT_BYTES.to_string()];
    let cluster = Cluster::builder(binary, 1).secure().quiet().flags(flags).start().await;
    let (client, backup) = (cluster.client().await, cluster.path("backup"));
    let take_backup =
        async || cluster.cli(["backup".as_ref(), backup.as_os_str()]).succeeds().await;

    // What comes before the purge is in the snapshot alone.
    let token = cluster.token("app", &["--read", "kept", "--write", "debezium"]).await;
    write_and_purge(&cluster, &client).await;
    write_every_kind_of_record(&cluster, &client).await;
    let _open = leave_open(&client).await;
    write_and_clean(&client).await;
    // So that the backup has the stubs, and not what the node remembers of those entries.
    cluster.node(0).restart().await;
    take_backup().await;
    run_pipelines(&cluster, &token).await;
    cluster.token("revoked", &["--admin", "*"]).await;
    run(&cluster, "token rm revoked --yes").await;
    settle_retention(&client).await;
    take_backup().await;
    let contents = contents(&cluster).await;
    cluster.node(0).stop().await;

    if out.exists() {
        fs::remove_dir_all(&out).unwrap();
    }
    let is_scratch = |path: &Path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name == "ballast" || name == "LOCK" || name.starts_with("LOG")
    };
    copy(cluster.node(0).data_dir(), &out.join("data"), |path| !is_scratch(path));
    copy(&backup, &out.join("backup"), |_| true);
    copy(&cluster.path("files"), &out.join("files"), |_| true);
    fs::write(out.join("contents.json"), format!("{contents:#}\n")).unwrap();
    fs::write(out.join("token"), token).unwrap();
    fs::write(out.join("api.binpb"), declared::protos().encode_to_vec()).unwrap();
    let fields = declared::connector_fields().join("\n");
    fs::write(out.join("connector-fields.txt"), fields + "\n").unwrap();
    eprintln!("Made {}.", out.display());
}

async fn run(cluster: &Cluster, words: &str) {
    cluster.cli(words.split(' ')).succeeds().await;
}

async fn commit(client: &Client, options: ProducerOptions, commit: Commit) {
    let producer = client.producer(options).await.unwrap();
    producer.commit(commit).await.unwrap().await.unwrap();
    producer.close().await.unwrap();
}

/// Fills three segments with records of `stream`.
async fn fill(client: &Client, stream: &str) {
    for _ in 0..3 {
        let options = ProducerOptions::named("filler").compression(Compression::None);
        commit(client, options, Commit::new().record(stream, ".".repeat(SEGMENT_BYTES))).await;
    }
}

async fn log_extent(client: &Client) -> (u64, u64) {
    let report = client.cluster_status().await.unwrap().members.remove(0).report.unwrap();
    (report.log_start_index, report.log_bytes)
}

async fn write_and_purge(cluster: &Cluster, client: &Client) {
    create_trimming_stream(client, "trimmed").await;
    let schema =
        Schema { id: "purged".into(), definition: "a schema that outlives its record".into() };
    let first = Commit::new()
        .record("trimmed", "gone")
        .schema("trimmed", schema)
        .position(&b"\xff\x00"[..]);
    commit(client, ProducerOptions::named("purged"), first).await;
    fill(client, "trimmed").await;
    run(cluster, "group seek trimmed g --to now --yes").await;
    until("a purge", async || matches!(log_extent(client).await, (1.., ..100_000))).await;
}

async fn write_every_kind_of_record(cluster: &Cluster, client: &Client) {
    run(cluster, "stream create kept --max-bytes 1GiB --when-full drop-oldest").await;
    for (n, compression) in
        [Compression::None, Compression::Lz4, Compression::Zstd].into_iter().enumerate()
    {
        let record = Record::new("value ".repeat(100)).subject("shop.orders").key(&b"\x80key"[..]);
        let record = record.header("h", "1").event_time(UNIX_EPOCH + Duration::from_secs(1 << 30));
        let schema = Schema { id: "v1".into(), definition: "columns".into() };
        let both = Commit::new().records("kept", [record, Record::new("")]).schema("kept", schema);
        let options = ProducerOptions::named("writer").compression(compression);
        commit(client, options, both.position(format!("at {n}"))).await;
    }
    let producer =
        client.producer(ProducerOptions::named("stager").batch_bytes(1024)).await.unwrap();
    let (mut large, mut aborted) = (producer.begin(), producer.begin());
    for n in 0..3 {
        large.send("kept", format!("{n:>1000}")).await.unwrap();
        aborted.send("kept", "x".repeat(1000)).await.unwrap();
    }
    aborted.abort().await.unwrap();
    large.commit().await.unwrap().await.unwrap();

    let mut consumer = client.consumer("kept", "with-state", Default::default()).await.unwrap();
    consumer.commit_with_state(2, "a handle").await.unwrap();
    consumer.release().await.unwrap();
    for words in [
        "group create kept filtered --filter shop.* --exclude shop.secret",
        "group seek kept filtered --to 4 --yes",
        "group pause kept filtered",
        "group create kept removed",
        "group rm kept removed --yes",
    ] {
        run(cluster, words).await;
    }
}

async fn leave_open(client: &Client) -> (forebay_client::Producer, Transaction) {
    client.ensure_stream("staged").await.unwrap();
    let options =
        ProducerOptions::named("open").transaction_timeout(Duration::from_secs(24 * 3600));
    let producer = client.producer(options.batch_bytes(1024)).await.unwrap();
    let mut open = producer.begin();
    // The SDK holds the last one back.
    for n in 0..5 {
        open.send("staged", format!("{n:>2000}")).await.unwrap();
    }
    until("the records to be staged", async || {
        let info = client.producer_info("open").await.unwrap();
        info.open_transactions.first().is_some_and(|it| it.records == 4)
    })
    .await;
    (producer, open)
}

/// Earlier records hold the log's start, so these become stubs.
async fn write_and_clean(client: &Client) {
    client.ensure_stream("removed").await.unwrap();
    for stream in ["trimmed", "removed"] {
        fill(client, stream).await;
    }
    client.delete_stream("removed").await.unwrap();
    client.delete_producer("filler").await.unwrap();
    client.seek_group("trimmed", "g", Place::End).await.unwrap();
    commit(
        client,
        ProducerOptions::named("writer"),
        Commit::new().record("trimmed", "not consumed"),
    )
    .await;
    until("the cleaner", async || log_extent(client).await.1 < SEGMENT_BYTES as u64).await;
}

/// Leaves them paused, so that opening the fixtures calls no database.
async fn run_pipelines(cluster: &Cluster, token: &str) {
    let (postgres, mysql) =
        (Postgres::builder().quiet().start(), Mysql::builder(MysqlKind::Mariadb).quiet().start());
    let (postgres, mysql) = tokio::join!(postgres, mysql);
    let sources = [
        ("postgres", postgres.create_database("shop").await),
        ("mysql", mysql.create_database("shop").await),
    ];
    let sql = async |script| tokio::join!(postgres.psql("shop", script), mysql.sql("shop", script));
    sql("CREATE TABLE orders (id int PRIMARY KEY, total decimal(9,2)); INSERT INTO orders VALUES (1, 2.5)").await;
    for (name, from) in sources {
        let mirror = postgres.create_database(&format!("from_{name}")).await;
        let mirror = mirror.replacen('@', ":inline-password@", 1);
        run(
            cluster,
            &format!("pipeline create {name} --from {from} --to {mirror} --tables orders"),
        )
        .await;
        run(cluster, &format!("pipeline wait {name}")).await;
    }
    sql("ALTER TABLE orders ADD note text; UPDATE orders SET note = 'n'; DELETE FROM orders").await;

    events::post(cluster, token, &events::transaction(1)).await;
    events::post(cluster, token, &events::transaction(2)[..2]).await;
    let to = format!("file://{}", cluster.path("files").display());
    run(
        cluster,
        &format!("pipeline create events --from debezium://debezium --key orders=id --to {to}"),
    )
    .await;
    for name in ["postgres", "mysql", "events"] {
        run(cluster, &format!("pipeline wait {name}")).await;
        run(cluster, &format!("pipeline pause {name}")).await;
    }
}

/// Afterwards nothing more is trimmed: `trimmed` has no consumed record left.
async fn settle_retention(client: &Client) {
    for stream in client.streams().await.unwrap().iter().filter(|it| it.name != "trimmed") {
        let config = StreamConfig { keep_ms: Some(KEEP_MS), ..StreamConfig::default() };
        client.update_stream(&stream.name, config).await.unwrap();
    }
}

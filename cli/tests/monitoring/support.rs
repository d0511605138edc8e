//! What the tests of monitoring share.

use std::path::{Path, PathBuf};

use forebay_client::proto::v1::{GetRunwayRequest, StreamRunway};
use forebay_client::{Client, GroupConfig, Place, ProducerOptions, StreamConfig};
pub use forebay_testkit::assert_has;
use forebay_testkit::{Cli, Cluster, noise};
use serde_json::Value;

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
pub const RECORD_BYTES: usize = 1000;

/// The stdout of a command line, which is split at spaces and must succeed.
pub async fn out(cluster: &Cluster, line: &str) -> String {
    cluster.cli(line.split_whitespace()).succeeds().await.text().to_owned()
}

pub async fn json(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&out(cluster, &format!("{line} --json")).await).unwrap()
}

/// With a group `g`.
pub async fn create_stream(client: &Client, name: &str, max_bytes: u64) {
    let config = StreamConfig { max_bytes: Some(max_bytes), ..StreamConfig::default() };
    client.create_stream(name, config).await.unwrap();
    client.create_group(name, "g", Place::Start, GroupConfig::default()).await.unwrap();
}

/// Each record is an append of its own.
pub async fn append(client: &Client, stream: &str, records: u64) {
    let producer = client.producer(ProducerOptions::default()).await.unwrap();
    for seed in 0..records {
        producer.send(stream, noise(seed, RECORD_BYTES)).await.unwrap().await.unwrap();
    }
    producer.close().await.unwrap();
}

pub async fn runway(client: &Client, stream: &str) -> StreamRunway {
    let request = GetRunwayRequest { stream: stream.into(), ..GetRunwayRequest::default() };
    client.runway(request).await.unwrap().streams.remove(0)
}

pub fn deployed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/monitoring").join(name)
}

pub fn read_deployed(name: &str) -> String {
    std::fs::read_to_string(deployed(name)).unwrap()
}

/// `scripts/with promtool` installs it.
pub fn promtool(command: &str, file: Option<&Path>) -> Cli {
    let words = command.split(' ').map(Path::new);
    Cli::new("promtool", words.chain(file))
}

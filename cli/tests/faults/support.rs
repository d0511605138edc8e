//! Labs, runs and test data that several topics share.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use forebay_client::{Client, ClientOptions, Event, Place, Producer, ProducerOptions, ReadOptions};
use forebay_jepsen::lab::{Lab, LabOptions, Sandbox};
use forebay_jepsen::run::{Run, Settings};
use forebay_jepsen::workload::Kind;
use forebay_testkit::{DEADLINE, create_trimming_stream, eventually};
use futures::TryStreamExt;

pub const FOREBAY: &str = env!("CARGO_BIN_EXE_forebay");
const RECORD_BYTES: usize = 4096;

pub fn three_nodes(dir: &Path) -> LabOptions {
    LabOptions::new(FOREBAY.as_ref(), 3, dir)
}

/// A lab with the stream `s`, which drops a record once its one group, `g`, is past it.
pub async fn start(options: LabOptions, sandbox: Sandbox) -> (Lab, Client) {
    let lab = Lab::start(&options, Some(sandbox)).await.unwrap();
    let client = lab.client(ClientOptions::default().retry_for(DEADLINE)).await.unwrap();
    create_trimming_stream(&client, "s").await;
    (lab, client)
}

/// A run of every workload at once.
pub fn run(seed: u64, nodes: u8, faults: &str, seconds: u64, dir: &Path) -> Run {
    let settings = Settings {
        binary: FOREBAY.into(),
        duration: Duration::from_secs(seconds),
        workload: Kind::Mixed,
        faults: faults.parse().unwrap(),
        patience: DEADLINE,
    };
    Run { seed, nodes, out: Some(dir.into()), settings }
}

/// The value of the record that belongs at `offset`.
pub fn value(offset: u64) -> Vec<u8> {
    offset.to_be_bytes().repeat(RECORD_BYTES / 8)
}

pub async fn open_producer(client: &Client) -> Producer {
    client.producer(ProducerOptions::named("p")).await.unwrap()
}

/// Appends to `s`, and checks that the records get exactly these offsets.
pub async fn append(producer: &Producer, offsets: Range<u64>) {
    let records = offsets.clone().map(|offset| value(offset).into());
    let ticket = producer.send_each("s", records, None).await.unwrap();
    assert_eq!(ticket.await.unwrap().offsets("s"), Some(offsets));
}

/// Takes `g` over, and commits it at `offset`.
pub async fn consume_to(client: &Client, offset: u64) {
    let mut consumer = client.consumer("s", "g", Default::default()).await.unwrap();
    while consumer.next_offset() < offset {
        consumer.try_next().await.unwrap().expect("a following consumer has no end");
    }
    consumer.commit(offset).await.unwrap();
}

/// Checks that a read from the start of `offsets`, through each node, gives just their records.
pub async fn assert_every_node_serves(lab: &Lab, offsets: Range<u64>) {
    for node in lab.nodes() {
        let options = ClientOptions::default().retry_for(DEADLINE);
        let connect = async || Client::connect_with([node.address()], options.clone()).await.ok();
        let client = eventually("the node to answer", connect).await;
        let from = ReadOptions::default().from(Place::Offset(offsets.start));
        let mut reader = client.read("s", from).await.unwrap();
        let mut next = offsets.start;
        while let Some(event) = reader.try_next().await.unwrap() {
            if let Event::Record(record) = event {
                assert!(record.offset == next && record.value == value(next), "{next} on {node}");
                next += 1;
            }
        }
        assert_eq!(next, offsets.end, "the end on {node}");
    }
}

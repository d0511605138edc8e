//! Each input yields its outputs once, however often the transformer or the leader dies.
//!
//! The transformer has to be a process to be killed, so the test runs itself again in that role.

use std::convert::Infallible;
use std::{env, io};

use forebay_client::{Client, Reason, Record, StoredRecord, TransformOptions};
use forebay_testkit::{Cli, Cluster, Running, until};

use crate::support::*;

const THIS_TEST: &str = "consume_transform_produce::each_output_appears_once_under_repeated_kills";
/// Set for a transformer: the input offset at which it stops until a line comes on its stdin.
const HOLD_AT: &str = "FOREBAY_TEST_HOLD_AT";
const HOLDING: &str = "the transformer is holding";
const FENCED: &str = "the transformer was fenced";

/// The inputs between two faults. They fill several requests, so some are in flight at each.
const STRIDE: u64 = 20_000;
const ROUNDS: u64 = 9;
const INPUTS: u64 = (ROUNDS + 1) * STRIDE;

/// None, one or two outputs, in turn.
fn outputs(offset: u64, input: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..offset % 3).map(move |copy| [format!("{copy} of ").as_bytes(), input].concat())
}

async fn be_the_transformer(hold_at: u64) {
    let client = Client::connect(env::var("FOREBAY_SERVER").unwrap().split(',')).await.unwrap();
    let transform = |input: StoredRecord| {
        if input.offset == hold_at {
            eprintln!("{HOLDING}");
            io::stdin().read_line(&mut String::new()).unwrap();
        }
        let records = outputs(input.offset, &input.value).map(|it| ("out", Record::new(it)));
        Ok::<_, Infallible>(records.collect::<Vec<_>>())
    };
    match client.transform(TransformOptions::new("in", "g").follow(false), transform).await {
        Ok(_) => {}
        Err(error) if error.reason() == Some(Reason::Fenced) => eprintln!("{FENCED}"),
        Err(error) => panic!("{error}"),
    }
}

/// Starts a transformer, and returns once it has been handed the input at `offset`.
async fn transformer_holding_at(cluster: &Cluster, offset: u64) -> Running {
    let mut transformer =
        Cli::new(env::current_exe().unwrap(), [THIS_TEST, "--exact", "--nocapture"])
            .env("FOREBAY_SERVER", cluster.addresses().join(","))
            .env(HOLD_AT, offset.to_string())
            .spawn();
    until("the transformer to get there", async || {
        assert!(transformer.is_running(), "{transformer}");
        transformer.stderr().contains(HOLDING)
    })
    .await;
    transformer
}

/// Lets a transformer run to its end, and tells whether that was being fenced.
async fn finish(transformer: Running) -> bool {
    let output = transformer.wait().await;
    assert!(output.status.success(), "{output}");
    output.stderr.contains(FENCED)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_output_appears_once_under_repeated_kills() {
    if let Ok(hold_at) = env::var(HOLD_AT) {
        return be_the_transformer(hold_at.parse().unwrap()).await;
    }
    let cluster = Cluster::builder(FOREBAY, 3).alone().start().await;
    let client = cluster.client().await;
    let input = numbered_lines(INPUTS, 128);
    cluster.cli(["append", "in"]).stdin(input.clone()).succeeds().await;
    client.ensure_stream("out").await.unwrap();
    let committed = async || client.group("in", "g").await.unwrap().offset;

    let mut zombie = None;
    for round in 1..=ROUNDS {
        let leader = cluster.leader().await;
        let transformer = transformer_holding_at(&cluster, round * STRIDE).await;
        match round % 3 {
            1 => drop(transformer.kill().await),
            // This one lives on with output in hand, and wakes once the next has taken over.
            2 => zombie = Some(transformer),
            _ => {
                leader.kill();
                transformer.kill().await;
                assert!(finish(zombie.take().unwrap()).await, "the zombie was not fenced");
                leader.start().await;
            }
        }
        assert!(committed().await <= round * STRIDE);
    }
    assert!(committed().await > 0, "no transformer committed anything before its death");

    // The last one has to ride out a leader's death by itself.
    let leader = cluster.leader().await;
    let transformer = transformer_holding_at(&cluster, INPUTS - STRIDE / 2).await;
    leader.kill();
    assert!(!finish(transformer).await);

    assert_eq!(committed().await, INPUTS);
    let inputs = (0..INPUTS).zip(input.split_inclusive(|&byte| byte == b'\n'));
    let expected: Vec<u8> =
        inputs.flat_map(|(offset, line)| outputs(offset, line)).flatten().collect();
    assert_same_lines(&cluster.cli(["read", "out"]).succeeds().await.stdout, &expected);
}

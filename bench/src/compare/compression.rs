//! How much further lz4 and zstd make a buffer go, on made-up change events.
//!
//! A node stores a batch as its producer encoded it, so no cluster is needed to tell.

use forebay_client::Compression;
use forebay_client::proto::batch::BatchBuilder;
use forebay_client::proto::v1::Record;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::Bench;
use crate::results::Metric::{Lz4Full, Lz4Small, ZstdFull, ZstdSmall};
use crate::systems::System;

const EVENTS: u64 = 20_000;
/// About the mebibyte that a busy producer gathers.
const FULL_BATCH: usize = 1300;

pub(super) fn run(bench: &mut Bench) {
    let mut random = StdRng::seed_from_u64(0);
    let events: Vec<_> = (0..EVENTS).map(|number| event(&mut random, number)).collect();
    for (metric, compression, batch) in [
        (Lz4Full, Compression::Lz4, FULL_BATCH),
        (ZstdFull, Compression::Zstd, FULL_BATCH),
        (Lz4Small, Compression::Lz4, 5),
        (ZstdSmall, Compression::Zstd, 5),
    ] {
        let stored = |compression| -> f64 {
            events.chunks(batch).map(|events| stored_bytes(events, compression) as f64).sum()
        };
        bench.record(System::Forebay, metric, stored(Compression::None) / stored(compression));
    }
}

fn stored_bytes(events: &[Record], compression: Compression) -> usize {
    let mut batch = BatchBuilder::default();
    events.iter().for_each(|event| batch.push(event));
    batch.finish(compression).data.len()
}

/// An insert or an update of an order, as JSON with the row before and after.
fn event(random: &mut StdRng, number: u64) -> Record {
    let time_us = 1_790_000_000_000_000 + number * 900 + random.random_range(0..900);
    let is_insert = random.random_bool(0.5);
    let id = 5_000_000 + number - if is_insert { 0 } else { random.random_range(0..100_000) };
    let mut row = order(random, id, time_us);
    let before = (!is_insert).then(|| {
        let before = order(random, id, time_us - 60_000_000);
        row = before.clone();
        row["status"] = json!(["paid", "packed", "shipped", "cancelled"].choose(random));
        row["updated_at"] = json!(time_us);
        before
    });
    let value = json!({
        "op": if is_insert { "c" } else { "u" },
        "before": before,
        "after": row,
        "source": {
            "db": "shop",
            "schema": "public",
            "table": "orders",
            "txId": 70_000_000 + number / 5,
            "lsn": 90_000_000_000 + number * 400 + random.random_range(0..400),
            "ts_us": time_us,
        },
    });
    Record {
        subject: "public.orders".to_owned(),
        key: json!({ "id": id }).to_string().into(),
        value: value.to_string().into(),
        ..Record::default()
    }
}

fn order(random: &mut StdRng, id: u64, time_us: u64) -> Value {
    let mut word = || -> String {
        (0..random.random_range(4..10)).map(|_| random.random_range('a'..='z')).collect()
    };
    let [first, last, street, city] = [word(), word(), word(), word()];
    json!({
        "id": id,
        "reference": format!("{:032x}", random.random::<u128>()),
        "customer_id": random.random_range(1..2_000_000),
        "name": format!("{first} {last}"),
        "email": format!("{first}.{last}@example.com"),
        "address": format!("{} {street} Street, {city}", random.random_range(1..300)),
        "country": (["US", "GB", "DE", "FR", "JP", "BR"].choose(random)),
        "status": "placed",
        "item_count": random.random_range(1..9),
        "total": format!("{:.2}", random.random_range(5.0..900.0)),
        "created_at": time_us - random.random_range(0..1_000_000),
        "updated_at": time_us,
    })
}

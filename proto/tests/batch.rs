//! Batches round-trip, and whatever passes validation decodes to what it claims.

use forebay_proto::batch::{self, BatchBuilder, Marks};
use forebay_proto::limits::{MAX_BATCH_BYTES, MAX_RECORD_BYTES};
use forebay_proto::v1::{Batch, Compression, Header, Reason, Record, Records};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

const COMPRESSIONS: [Compression; 3] = [Compression::None, Compression::Lz4, Compression::Zstd];

fn build(records: &[Record], compression: Compression) -> Batch {
    let mut builder = BatchBuilder::default();
    records.iter().for_each(|record| builder.push(record));
    builder.finish(compression)
}

fn zeros(len: usize) -> Record {
    Record { value: vec![0; len].into(), ..Record::default() }
}

fn assert_refused(batch: &Batch, reason: Reason, cause: &str) {
    let error = batch::validate(batch).unwrap_err();
    assert_eq!(error.reason(), reason, "{error}");
    assert!(error.message.contains(cause), "{error}");
}

fn any_record() -> impl Strategy<Value = Record> {
    let header = (".{0,4}", vec(any::<u8>(), 0..4))
        .prop_map(|(name, value)| Header { name, value: value.into() });
    (".{0,6}", vec(0u8..3, 0..200), vec(header, 0..3), any::<Option<i64>>(), any::<bool>())
        .prop_map(|(subject, value, headers, event_time_us, ends_transaction)| Record {
            key: subject.clone().into(),
            subject,
            value: value.into(),
            headers,
            event_time_us,
            ends_transaction,
        })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_round_trip(records in vec(any_record(), 1..8), compression in 0usize..3) {
        let batch = build(&records, COMPRESSIONS[compression]);
        let expected = Marks {
            any: records.iter().any(|r| r.ends_transaction),
            several_transactions: records.iter().rev().skip(1).any(|r| r.ends_transaction),
        };
        prop_assert_eq!(batch::validate(&batch), Ok(expected));
        let decoded: Result<Vec<_>, _> = batch::records(&batch).unwrap().collect();
        prop_assert_eq!(decoded, Ok(records));
    }

    #[test]
    fn a_changed_batch_is_refused_or_decodes_whole(
        records in vec(any_record(), 1..4),
        compression in 0usize..3,
        at in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let mut batch = build(&records, COMPRESSIONS[compression]);
        let mut data = batch.data.to_vec();
        *at.get_mut(&mut data) = byte;
        batch.data = data.into();
        if batch::validate(&batch).is_ok() {
            let decoded: Vec<_> = batch::records(&batch).unwrap().map(Result::unwrap).collect();
            prop_assert_eq!(decoded.len(), records.len());
            if batch.compression() == Compression::None {
                prop_assert_eq!(Records::decode(batch.data).unwrap().records, decoded);
            }
        }
    }
}

#[test]
fn a_false_record_count_is_refused() {
    let batch = build(&[zeros(1), zeros(2)], Compression::None);
    for (record_count, cause) in [(0, "is 0"), (1, "holds more"), (3, "holds 2")] {
        assert_refused(&Batch { record_count, ..batch.clone() }, Reason::MalformedBatch, cause);
    }
    assert_refused(&Batch { record_count: u32::MAX, ..batch }, Reason::LimitExceeded, "records");
}

#[test]
fn a_compression_bomb_is_refused_whatever_it_declares() {
    for compression in [Compression::Lz4, Compression::Zstd] {
        let bomb = build(&[zeros(MAX_BATCH_BYTES)], compression);
        assert!(bomb.data.len() < 1 << 20);
        assert_refused(&bomb, Reason::LimitExceeded, "bytes in a batch");
        let lying = Batch { uncompressed_bytes: 100, ..bomb };
        assert_refused(&lying, Reason::MalformedBatch, "does not decompress");
    }
}

#[test]
fn the_record_limit_is_exact() {
    assert!(batch::validate(&build(&[zeros(MAX_RECORD_BYTES)], Compression::None)).is_ok());
    let over = build(&[zeros(MAX_RECORD_BYTES + 1)], Compression::None);
    assert_refused(&over, Reason::LimitExceeded, "64 MiB");
}

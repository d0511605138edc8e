//! A batch is checked once, on arrival, so whatever passes must decode to what it declares.
#![no_main]

use forebay_proto::batch::{self, Marks};
use forebay_proto::v1::{Batch, Compression, Record, Records};
use prost::Message;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [compression, record_count, low, high, data @ ..] = bytes else { return };
    let declared = Batch {
        compression: (*compression).into(),
        record_count: (*record_count).into(),
        uncompressed_bytes: u16::from_le_bytes([*low, *high]).into(),
        data: data.to_vec().into(),
    };
    check(&declared);
    // Most changes to the data make the declared size false, which would hide the record checks.
    check(&Batch {
        compression: Compression::None.into(),
        uncompressed_bytes: data.len() as u32,
        ..declared
    });
});

fn check(batch: &Batch) {
    // Readers decode what a server sends without checking it first, so that must not panic either.
    let decoded: Result<Vec<Record>, _> = batch::records(batch).and_then(Iterator::collect);
    let Ok(marks) = batch::validate(batch) else { return };

    let records = decoded.expect("a valid batch decodes");
    assert_eq!(records.len(), batch.record_count as usize);
    let any_ends = |records: &[Record]| records.iter().any(|record| record.ends_transaction);
    let several_transactions = any_ends(&records[..records.len() - 1]);
    assert_eq!(marks, Marks { any: any_ends(&records), several_transactions });
    if batch.compression() == Compression::None {
        assert_eq!(Records::decode(batch.data.clone()), Ok(Records { records }));
    }
}

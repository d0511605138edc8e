//! For tests that hold a stored form to a sample of it. A sample that was released is never changed.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

/// The sample is read, and all of it is written back. Fields may have been added since.
pub(crate) fn assert_reads_whole<T: Serialize + DeserializeOwned>(sample: &str) {
    let written = serde_json::to_value(serde_json::from_str::<T>(sample).unwrap()).unwrap();
    assert!(
        has(&written, &serde_json::from_str(sample).unwrap()),
        "{written} lacks some of {sample}"
    );
}

fn has(whole: &Json, part: &Json) -> bool {
    match (whole, part) {
        (Json::Object(whole), Json::Object(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| has(whole, part)))
        }
        (Json::Array(whole), Json::Array(part)) => {
            whole.len() == part.len()
                && whole.iter().zip(part).all(|(whole, part)| has(whole, part))
        }
        _ => whole == part,
    }
}

/// A sink makes only the tables that a target lacks, so one that exists keeps its first columns.
pub(crate) fn assert_keeps_tables(present: &str, released: &str) {
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let present = Vec::from_iter(present.split(';').map(words));
    for table in released.split(';').map(words) {
        assert!(present.contains(&table), "targets need a migration from: {table}");
    }
}

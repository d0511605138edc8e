//! The position that `append --producer --file` commits with its records.
//!
//! It is JSON, so that `producer info` shows something a person can read. It outlives this binary:
//! a change of meaning needs a new version.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;

use super::lines::Prefix;

const VERSION: u64 = 1;

/// The lines in `prefix` of the file are in the stream.
#[derive(Debug, PartialEq)]
pub struct FilePosition {
    pub stream_id: String,
    pub prefix: Prefix,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("has a position that `forebay append` did not write, so another program uses it")]
    Foreign,
    #[error("has a position of version {0}, which only a newer `forebay` can continue")]
    Newer(u64),
}

impl FilePosition {
    pub fn encode(&self) -> Bytes {
        let position = json!({
            "forebay_append": VERSION,
            "stream_id": self.stream_id,
            "bytes": self.prefix.bytes,
            "xxh3_128": format!("{:032x}", self.prefix.xxh3_128),
        });
        position.to_string().into()
    }

    pub fn decode(encoded: &[u8]) -> Result<Self, Unreadable> {
        #[derive(Deserialize)]
        struct Versioned {
            forebay_append: u64,
        }
        #[derive(Deserialize)]
        struct Version1 {
            stream_id: String,
            bytes: u64,
            xxh3_128: String,
        }

        match serde_json::from_slice(encoded) {
            Ok(Versioned { forebay_append: VERSION }) => {}
            Ok(Versioned { forebay_append: version }) if version > VERSION => {
                return Err(Unreadable::Newer(version));
            }
            _ => return Err(Unreadable::Foreign),
        }
        let Version1 { stream_id, bytes, xxh3_128 } =
            serde_json::from_slice(encoded).map_err(|_| Unreadable::Foreign)?;
        let xxh3_128 = u128::from_str_radix(&xxh3_128, 16).map_err(|_| Unreadable::Foreign)?;
        Ok(Self { stream_id, prefix: Prefix { bytes, xxh3_128 } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_frozen() {
        let encoded = r#"{"forebay_append":1,"stream_id":"s1","bytes":12,"xxh3_128":"000000000000000000000000000000ff"}"#;
        let position =
            FilePosition { stream_id: "s1".into(), prefix: Prefix { bytes: 12, xxh3_128: 255 } };
        assert_eq!(position.encode(), encoded);
        assert_eq!(FilePosition::decode(encoded.as_bytes()), Ok(position));
    }

    #[test]
    fn other_positions_are_told_from_newer_ones() {
        for foreign in [&b""[..], b"\xFF", b"42", br#"{"bytes":1}"#, br#"{"forebay_append":1}"#] {
            assert_eq!(FilePosition::decode(foreign), Err(Unreadable::Foreign));
        }
        assert_eq!(FilePosition::decode(br#"{"forebay_append":2}"#), Err(Unreadable::Newer(2)));
    }
}

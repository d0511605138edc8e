//! Ways in for the fuzz targets. A fuzzer never guesses a checksum, so each also tries its input with
//! the checksums put right.

use std::path::Path;

use crate::disk::file::section_head;
use crate::log::{Entry, Kind};
use crate::pb::LogId;
use crate::store::Machine;
use crate::store::checkpoint::Reader;

/// Decodes `bytes` as a frame.
pub fn frame(bytes: &[u8]) {
    crate::log::fuzz_frame(bytes);
}

/// Decodes `bytes` as a checkpoint, and then their pieces as its sections.
pub fn checkpoint(bytes: &[u8]) {
    let mut sealed = b"FBAYCKPT\x01\0\xfe\xff".to_vec();
    for section in pieces(bytes) {
        sealed.extend(section_head(section));
        sealed.extend(section);
    }
    for bytes in [bytes, &sealed] {
        let _ = Reader::new(Path::new("fuzz"), bytes).and_then(Reader::verify);
    }
}

/// Applies the pieces of `bytes` as commands, in turn.
pub fn commands(bytes: &[u8]) {
    let mut machine = Machine::default();
    for (index, body) in (0..).zip(pieces(bytes)) {
        let entry = Entry {
            id: LogId { term: 1, index },
            kind: Kind::Command,
            body: body.to_vec().into(),
            parts: Vec::new(),
        };
        let _ = machine.apply(entry, &mut Vec::new());
    }
}

/// Splits `bytes` into pieces that each start with a byte for their length.
fn pieces(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = usize::from(*bytes.split_off_first()?);
        bytes.split_off(..len.min(bytes.len()))
    })
}

//! One entry on disk. All numbers are little-endian.
//!
//! ```text
//!  0  u32  the segment's marker
//!  4  u32  crc32 of the rest of the head: from byte 8 to the end of the body
//!  8  u64  term
//! 16  u64  index
//! 24  u64  every entry below this index was durable before this one was written
//! 32  u32  length of the body
//! 36  u16  number of parts
//! 38  u16  kind
//! 40       for each part, u32 length (0 for a stub) and u32 crc32
//!          the body
//!          the parts
//! ```
//!
//! The head and each part have their own checksums, so an entry can be applied without its payload,
//! and damage to one stream's batch leaves another's readable. The marker is random, so that a scan
//! can find the next frame after damage, and bytes in a record cannot pass for one.

use bytes::{Buf, BufMut, Bytes};

use super::entry::{Entry, Kind};
use crate::pb::LogId;

pub(super) const FIXED_BYTES: usize = 40;
const PART_BYTES: usize = 8;
/// Above any request, so that a damaged length is not trusted with an allocation.
const MAX_HEAD_BYTES: usize = 128 * 1024 * 1024;

/// A frame without its parts.
pub(super) struct Head {
    pub id: LogId,
    pub kind: Kind,
    pub durable_end: u64,
    pub body: Bytes,
    pub parts: Vec<PartRef>,
    pub head_bytes: u64,
}

#[derive(Clone, Copy)]
pub(super) struct PartRef {
    pub len: u32,
    pub crc: u32,
}

impl Head {
    pub fn frame_bytes(&self) -> u64 {
        self.head_bytes + self.parts.iter().map(|part| u64::from(part.len)).sum::<u64>()
    }
}

pub(super) fn frame_bytes(entry: &Entry) -> u64 {
    let parts: usize = entry.parts.iter().map(|part| PART_BYTES + part.data.len()).sum();
    (FIXED_BYTES + entry.body.len() + parts) as u64
}

/// Appends all of the frame that comes before the body. The caller writes the body and the parts
/// from where they are.
pub(super) fn put_prefix(out: &mut Vec<u8>, marker: u32, durable_end: u64, entry: &Entry) {
    let start = out.len();
    out.put_u32_le(marker);
    out.put_u32_le(0);
    out.put_u64_le(entry.id.term);
    out.put_u64_le(entry.id.index);
    out.put_u64_le(durable_end);
    out.put_u32_le(entry.body.len() as u32);
    out.put_u16_le(entry.parts.len() as u16);
    out.put_u16_le(entry.kind as u16);
    for part in &entry.parts {
        out.put_u32_le(part.data.len() as u32);
        out.put_u32_le(part.crc);
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(&out[start + 8..]);
    crc.update(&entry.body);
    out[start + 4..start + 8].copy_from_slice(&crc.finalize().to_le_bytes());
}

/// The length of the head that `bytes` seem to start with. Nothing is verified but the marker.
pub(super) fn head_bytes(marker: u32, bytes: &[u8]) -> Option<usize> {
    let mut fixed = bytes.get(..FIXED_BYTES)?;
    if fixed.get_u32_le() != marker {
        return None;
    }
    fixed.advance(28);
    let body_bytes = fixed.get_u32_le() as usize;
    let len = FIXED_BYTES + body_bytes + usize::from(fixed.get_u16_le()) * PART_BYTES;
    (len <= MAX_HEAD_BYTES).then_some(len)
}

/// Decodes the head that `bytes` start with, or returns `None` if it is damaged or incomplete.
pub(super) fn decode_head(marker: u32, bytes: &Bytes) -> Option<Head> {
    let len = head_bytes(marker, bytes)?;
    let mut head = bytes.get(4..len)?;
    if head.get_u32_le() != crc32fast::hash(head) {
        return None;
    }
    let id = LogId { term: head.get_u64_le(), index: head.get_u64_le() };
    let durable_end = head.get_u64_le();
    let body_bytes = head.get_u32_le() as usize;
    let part_count = head.get_u16_le();
    let kind = Kind::from_number(head.get_u16_le().into())?;
    let parts = (0..part_count)
        .map(|_| PartRef { len: head.get_u32_le(), crc: head.get_u32_le() })
        .collect();
    let body = bytes.slice(len - body_bytes..len);
    Some(Head { id, kind, durable_end, body, parts, head_bytes: len as u64 })
}

/// Decodes `bytes` as they are and with the right checksum. What decodes must encode the same again.
#[cfg(feature = "fuzzing")]
pub(crate) fn fuzz_frame(bytes: &[u8]) {
    let Some(marker) = bytes.first_chunk().copied().map(u32::from_le_bytes) else { return };
    let _ = decode_head(marker, &Bytes::copy_from_slice(bytes));
    let Some(len) = head_bytes(marker, bytes).filter(|len| *len <= bytes.len()) else { return };
    let sealed = Bytes::from(
        [&bytes[..4], &crc32fast::hash(&bytes[8..len]).to_le_bytes(), &bytes[8..]].concat(),
    );
    let Some(head) =
        decode_head(marker, &sealed).filter(|head| head.frame_bytes() <= bytes.len() as u64)
    else {
        return;
    };
    let part =
        |part: &PartRef| crate::pb::Part { crc: part.crc, data: sealed.slice(..part.len as usize) };
    let entry = Entry {
        id: head.id,
        kind: head.kind,
        body: head.body.clone(),
        parts: head.parts.iter().map(part).collect(),
    };
    let mut encoded = Vec::new();
    put_prefix(&mut encoded, marker, head.durable_end, &entry);
    encoded.extend(&entry.body);
    assert_eq!(encoded, sealed[..len]);
    assert_eq!(frame_bytes(&entry), head.frame_bytes());
}

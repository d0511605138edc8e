//! Splits the input into lines without copying them, and knows how far it has come.
//!
//! Everything here blocks, so it runs off the async runtime.

use std::io::{self, Read};
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use forebay_client::proto::limits::{MAX_BATCH_RECORDS, MAX_RECORD_BYTES};
use xxhash_rust::xxh3::Xxh3Default;

use super::encoding::{self, UTF8_BOM, Verdict};

const READ_BYTES: usize = 1024 * 1024;
/// A little more than a record's encoding adds to its subject and value.
const RECORD_OVERHEAD_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is {0} text; convert it to UTF-8 first, as with `iconv -f {0} -t UTF-8`")]
    Wide(&'static str),
    #[error(
        "line {0} is too long: the limit for a record, with its subject, is {mib} MiB \
         ({MAX_RECORD_BYTES} bytes); split the line, and check that lines end in LF or CRLF",
        mib = MAX_RECORD_BYTES >> 20
    )]
    LineTooLong(u64),
}

/// The first `bytes` of an input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prefix {
    pub bytes: u64,
    pub xxh3_128: u128,
}

/// One or more lines, without their endings.
pub struct Chunk {
    pub lines: Vec<Bytes>,
    /// The input up to the end of these lines.
    pub prefix: Prefix,
}

impl Chunk {
    /// Whether this is a whole input with no LF, which looks like lines that end in CR alone.
    pub fn looks_cr_separated(&self) -> bool {
        let [line] = &self.lines[..] else { return false };
        let dropped_bytes = self.prefix.bytes - line.len() as u64;
        dropped_bytes == 0 && line.trim_ascii_end().contains(&b'\r')
    }
}

pub struct Lines {
    source: Box<dyn Read + Send>,
    source_ended: bool,
    /// `buffer[..filled]` is read and not yet consumed. The rest is room for the next read.
    buffer: BytesMut,
    filled: usize,
    /// `buffer[..searched]` has no LF, which keeps the search through a long line linear.
    searched: usize,
    encoding_checked: bool,
    consumed_bytes: u64,
    consumed_hash: Xxh3Default,
    consumed_line_feeds: u64,
    last_skipped_byte: Option<u8>,
}

impl Lines {
    pub fn new(source: impl Read + Send + 'static) -> Self {
        Self {
            source: Box::new(source),
            source_ended: false,
            buffer: BytesMut::new(),
            filled: 0,
            searched: 0,
            encoding_checked: false,
            consumed_bytes: 0,
            consumed_hash: Xxh3Default::new(),
            consumed_line_feeds: 0,
            last_skipped_byte: None,
        }
    }

    pub fn consumed(&self) -> Prefix {
        Prefix { bytes: self.consumed_bytes, xxh3_128: self.consumed_hash.digest128() }
    }

    /// The number of the line that the next byte belongs to, from 1.
    pub fn line_number(&self) -> u64 {
        self.consumed_line_feeds + 1
    }

    /// Refuses UTF-16 and UTF-32, and drops a UTF-8 byte order mark. Only the first call reads.
    pub fn check_encoding(&mut self) -> Result<(), InputError> {
        while !self.encoding_checked {
            match encoding::detect(self.unconsumed(), self.source_ended) {
                Verdict::Undecided => self.fill()?,
                Verdict::Wide(name) => return Err(InputError::Wide(name)),
                Verdict::Bytes => {
                    if self.unconsumed().starts_with(UTF8_BOM) {
                        self.consume(UTF8_BOM.len());
                    }
                    self.encoding_checked = true;
                }
            }
        }
        Ok(())
    }

    /// Passes over the input until `bytes` of it are consumed, or it ends.
    pub fn skip_to(&mut self, bytes: u64) -> Result<(), InputError> {
        self.check_encoding()?;
        while self.consumed_bytes < bytes && self.fill_to(1)? {
            let wanted = usize::try_from(bytes - self.consumed_bytes).unwrap_or(usize::MAX);
            let skipped = self.consume(wanted.min(self.filled));
            self.consumed_line_feeds += memchr::memchr_iter(b'\n', &skipped).count() as u64;
            self.last_skipped_byte = skipped.last().copied();
        }
        Ok(())
    }

    pub fn has_skipped(&self) -> bool {
        self.last_skipped_byte.is_some()
    }

    /// Whether the last line skipped has since gained more than its ending.
    pub fn skipped_line_has_grown(&mut self) -> Result<bool, InputError> {
        if matches!(self.last_skipped_byte, None | Some(b'\n')) {
            return Ok(false);
        }
        self.fill_to(2)?;
        Ok(match self.unconsumed() {
            [] | [b'\n', ..] | [b'\r', b'\n', ..] => false,
            // Half of the ending, which must not pass for a new line.
            [b'\r'] => {
                self.consume(1);
                false
            }
            _ => true,
        })
    }

    /// The next lines that are not empty: as many as are at hand and make a batch of `batch_bytes`,
    /// and at least one. It waits for input only when it has none.
    pub fn next_chunk(
        &mut self,
        batch_bytes: usize,
        subject_bytes: usize,
    ) -> Result<Option<Chunk>, InputError> {
        self.check_encoding()?;
        let max_line_bytes = MAX_RECORD_BYTES.saturating_sub(subject_bytes);
        loop {
            let mut values: Vec<Range<usize>> = Vec::new();
            let (mut end, mut encoded_bytes) = (0, 0);
            while let Some((value, line_end)) = self.line_at(end) {
                if !value.is_empty() {
                    encoded_bytes += value.len() + subject_bytes + RECORD_OVERHEAD_BYTES;
                    let too_long = value.len() > max_line_bytes;
                    let full = encoded_bytes > batch_bytes || values.len() == MAX_BATCH_RECORDS;
                    if !values.is_empty() && (too_long || full) {
                        break;
                    } else if too_long {
                        return Err(InputError::LineTooLong(self.line_number()));
                    }
                    values.push(value);
                }
                end = line_end;
                self.consumed_line_feeds += 1;
            }
            // Splitting off nothing would still make the buffer shared, and slow to grow.
            let block = if end > 0 { self.consume(end) } else { Bytes::new() };
            if !values.is_empty() {
                let lines = values.into_iter().map(|value| block.slice(value)).collect();
                return Ok(Some(Chunk { lines, prefix: self.consumed() }));
            } else if self.source_ended {
                return Ok(None);
            } else if self.filled > max_line_bytes + b"\r".len() {
                return Err(InputError::LineTooLong(self.line_number()));
            }
            self.searched = self.filled;
            self.fill()?;
        }
    }

    /// If the line that starts at `start` is all here: its value, and where the next one starts.
    fn line_at(&self, start: usize) -> Option<(Range<usize>, usize)> {
        let from = start.max(self.searched);
        let Some(distance) = memchr::memchr(b'\n', &self.unconsumed()[from..]) else {
            let is_last_line = self.source_ended && start < self.filled;
            return is_last_line.then_some((start..self.filled, self.filled));
        };
        let line_feed = from + distance;
        let is_crlf = self.buffer[start..line_feed].ends_with(b"\r");
        Some((start..line_feed - usize::from(is_crlf), line_feed + 1))
    }

    fn unconsumed(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    fn consume(&mut self, bytes: usize) -> Bytes {
        let block = self.buffer.split_to(bytes).freeze();
        self.filled -= bytes;
        self.searched = self.searched.saturating_sub(bytes);
        self.consumed_bytes += bytes as u64;
        self.consumed_hash.update(&block);
        block
    }

    /// Reads until `bytes` are at hand, and says whether the input had that many.
    fn fill_to(&mut self, bytes: usize) -> io::Result<bool> {
        while self.filled < bytes && !self.source_ended {
            self.fill()?;
        }
        Ok(self.filled >= bytes)
    }

    fn fill(&mut self) -> io::Result<()> {
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled + READ_BYTES, 0);
        }
        match self.source.read(&mut self.buffer[self.filled..]) {
            Ok(0) => self.source_ended = true,
            Ok(bytes) => self.filled += bytes,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use xxhash_rust::xxh3::xxh3_128;

    use super::*;

    /// Gives at most this many bytes to a read.
    struct Trickle(Cursor<Vec<u8>>, usize);

    impl Read for Trickle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let most = self.1.min(buffer.len());
            self.0.read(&mut buffer[..most])
        }
    }

    struct NeverRead;

    impl Read for NeverRead {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("waited for input while a line was at hand");
        }
    }

    fn over(input: &[u8]) -> Lines {
        Lines::new(Cursor::new(input.to_vec()))
    }

    fn chunks(mut lines: Lines, batch_bytes: usize) -> Vec<Chunk> {
        std::iter::from_fn(|| lines.next_chunk(batch_bytes, 0).unwrap()).collect()
    }

    fn values(lines: Lines) -> Vec<Bytes> {
        chunks(lines, 1024).into_iter().flat_map(|chunk| chunk.lines).collect()
    }

    #[test]
    fn the_line_rules_hold_wherever_reads_end() {
        let input = b"\xEF\xBB\xBFone\r\n\n\r\n two \nlone\rcr\r\r\n\xEF\xBB\xBF\xFF\0\nlast\r";
        let expected: [&[u8]; 5] =
            [b"one", b" two ", b"lone\rcr\r", b"\xEF\xBB\xBF\xFF\0", b"last\r"];
        for read_bytes in 1..=input.len() {
            let lines = Lines::new(Trickle(Cursor::new(input.to_vec()), read_bytes));
            assert_eq!(values(lines), expected, "reads of {read_bytes}");
        }
    }

    #[test]
    fn input_with_no_content_has_no_lines() {
        for input in [&b""[..], b"\xEF\xBB\xBF", b"\n\r\n"] {
            assert!(values(over(input)).is_empty(), "{input:?}");
        }
    }

    #[test]
    fn a_line_is_given_without_waiting_for_more() {
        let mut lines = Lines::new(Cursor::new(b"a\nb").chain(NeverRead));
        assert_eq!(lines.next_chunk(1024, 0).unwrap().unwrap().lines, ["a"]);
    }

    #[test]
    fn resuming_after_any_chunk_gives_exactly_the_rest() {
        let input = b"\xEF\xBB\xBFa\r\n\nbb\nc\n\n\ndd\r\ne";
        let all = values(over(input));
        let mut done = 0;
        for Chunk { lines, prefix } in chunks(over(input), 2 * RECORD_OVERHEAD_BYTES + 3) {
            assert!(lines.len() <= 2);
            done += lines.len();
            assert_eq!(prefix.xxh3_128, xxh3_128(&input[..prefix.bytes as usize]));
            let mut resumed = over(input);
            resumed.skip_to(prefix.bytes).unwrap();
            assert_eq!(resumed.consumed(), prefix);
            assert!(!resumed.skipped_line_has_grown().unwrap());
            assert_eq!(values(resumed), all[done..]);
        }
        assert_eq!(done, 5);
    }

    #[test]
    fn a_skipped_last_line_may_gain_only_its_ending() {
        let resume = |gained: &str| {
            let mut lines = over(format!("a\nb{gained}").as_bytes());
            lines.skip_to(3).unwrap();
            (!lines.skipped_line_has_grown().unwrap()).then(|| values(lines))
        };
        for ending in ["", "\n", "\r\n", "\r"] {
            assert_eq!(resume(ending), Some(vec![]), "{ending:?}");
        }
        assert_eq!(resume("\r\nc"), Some(vec![Bytes::from("c")]));
        assert_eq!(resume("c\n"), None);
        assert_eq!(resume("\rc\n"), None);
    }

    #[test]
    fn a_chunk_stays_within_the_record_count_of_a_batch() {
        let chunks = chunks(over(&b"a\n".repeat(MAX_BATCH_RECORDS + 1)), usize::MAX);
        let counts: Vec<_> = chunks.iter().map(|chunk| chunk.lines.len()).collect();
        assert_eq!(counts, [MAX_BATCH_RECORDS, 1]);
    }

    #[test]
    fn the_subject_counts_towards_the_limit_and_the_ending_does_not() {
        let mut lines = over(b"1234\r\n12345\n");
        let subject_bytes = MAX_RECORD_BYTES - 4;
        assert_eq!(lines.next_chunk(usize::MAX, subject_bytes).unwrap().unwrap().lines, ["1234"]);
        let next = lines.next_chunk(usize::MAX, subject_bytes);
        assert!(matches!(next, Err(InputError::LineTooLong(2))));
    }

    #[test]
    fn an_endless_line_is_refused_after_the_lines_before_it() {
        let mut lines = Lines::new(Cursor::new(b"a\n\n").chain(io::repeat(b'x')));
        assert_eq!(lines.next_chunk(1024, 0).unwrap().unwrap().lines, ["a"]);
        assert!(matches!(lines.next_chunk(1024, 0), Err(InputError::LineTooLong(3))));
        assert!(lines.buffer.len() <= MAX_RECORD_BYTES + 2 * READ_BYTES);
    }
}

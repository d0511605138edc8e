//! Recognises UTF-16 and UTF-32 text, which splitting at LF bytes would turn into nonsense.

pub const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
/// How much of the input is judged.
const SAMPLE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// UTF-8, another ASCII-compatible encoding, or binary data.
    Bytes,
    /// Text in the encoding with this `iconv` name.
    Wide(&'static str),
    /// More of the input is needed.
    Undecided,
}

struct Wide {
    name: &'static str,
    /// The name under which `iconv` takes the byte order from the mark, and drops it.
    name_with_bom: &'static str,
    bom: &'static [u8],
    big_endian: bool,
}

/// UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
const WIDE: [Wide; 4] = [
    Wide { name: "UTF-32LE", name_with_bom: "UTF-32", bom: b"\xFF\xFE\0\0", big_endian: false },
    Wide { name: "UTF-32BE", name_with_bom: "UTF-32", bom: b"\0\0\xFE\xFF", big_endian: true },
    Wide { name: "UTF-16LE", name_with_bom: "UTF-16", bom: b"\xFF\xFE", big_endian: false },
    Wide { name: "UTF-16BE", name_with_bom: "UTF-16", bom: b"\xFE\xFF", big_endian: true },
];

/// Judges the input by its first bytes. One ordinary line is enough, so a slow pipe is not held up.
pub fn detect(head: &[u8], at_end: bool) -> Verdict {
    let sample = &head[..head.len().min(SAMPLE_BYTES)];
    let may_grow = !at_end && sample.len() < SAMPLE_BYTES;
    let has_line = sample.iter().skip_while(|byte| b"\r\n\0".contains(byte)).any(|&b| b == b'\n');
    if may_grow && !has_line {
        return Verdict::Undecided;
    }
    if let Some(wide) = WIDE.iter().find(|wide| sample.starts_with(wide.bom)) {
        return Verdict::Wide(wide.name_with_bom);
    }
    if !sample.contains(&0) {
        return Verdict::Bytes;
    }
    for wide in &WIDE {
        let cut_bytes = sample.len() % wide.unit_bytes();
        if cut_bytes == 0 && wide.reads_as_text(sample) {
            return Verdict::Wide(wide.name);
        }
        // The read may have ended inside a character, such as between an LF and its NUL.
        if cut_bytes > 0 && may_grow && wide.reads_as_text(&sample[..sample.len() - cut_bytes]) {
            return Verdict::Undecided;
        }
    }
    Verdict::Bytes
}

impl Wide {
    fn unit_bytes(&self) -> usize {
        self.bom.len()
    }

    /// Whether the NULs lie as in text of this encoding, and not as in lines that contain some.
    fn reads_as_text(&self, sample: &[u8]) -> bool {
        let push_byte = |unit: u32, byte: &u8| unit << 8 | u32::from(*byte);
        let units: Vec<u32> = (sample.chunks_exact(self.unit_bytes()))
            .map(|bytes| match self.big_endian {
                true => bytes.iter().fold(0, push_byte),
                false => bytes.iter().rev().fold(0, push_byte),
            })
            .collect();
        let is_text = |unit: &u32| matches!(unit, 0x09..=0x0D | 0x20..=0x7E | 0xA0..=0x10_FFFF);
        if !units.iter().all(is_text) || units.iter().all(|&unit| unit < 0x20) {
            return false;
        }
        let line_feeds = units.iter().filter(|&&unit| unit == 0x0A).count();
        let line_feed_bytes = sample.iter().filter(|&&byte| byte == b'\n').count();
        if line_feeds * 2 <= line_feed_bytes && line_feed_bytes > 0 {
            return false;
        }
        let mostly_latin = units.iter().filter(|&&unit| unit <= 0xFF).count() * 3 > units.len() * 2;
        // Other scripts have NULs only in spaces and line ends, and as bytes are no readable text.
        mostly_latin || (line_feeds > 0 && !is_utf8_text_with_nuls(sample))
    }
}

fn is_utf8_text_with_nuls(sample: &[u8]) -> bool {
    let is_utf8 = str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none());
    is_utf8 && sample.iter().all(|byte| matches!(byte, 0 | b'\t'..=b'\r' | b' '..))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encodings(text: &str) -> [(&'static str, Vec<u8>); 4] {
        [
            ("UTF-16LE", text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("UTF-16BE", text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            ("UTF-32LE", text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect()),
            ("UTF-32BE", text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect()),
        ]
    }

    /// The first verdict when the input comes a byte at a time.
    fn trickle(input: &[u8]) -> Verdict {
        (0..=input.len())
            .map(|len| detect(&input[..len], false))
            .find(|verdict| *verdict != Verdict::Undecided)
            .unwrap_or_else(|| detect(input, true))
    }

    #[test]
    fn a_byte_order_mark_names_the_encoding() {
        for (name, input) in encodings("\u{feff}注文\n") {
            assert_eq!(detect(&input, true), Verdict::Wide(&name[..6]));
            assert_eq!(trickle(&input), Verdict::Wide(&name[..6]));
        }
    }

    #[test]
    fn latin_text_without_a_mark_is_recognised_however_it_arrives() {
        for text in
            ["a\n", "id,name\r\n1,Zoë 😀\r\n", "\n\nlate\n", "no newline", &"x".repeat(5000)]
        {
            for (name, input) in encodings(text) {
                assert_eq!(detect(&input, true), Verdict::Wide(name), "{text:?}");
                assert_eq!(trickle(&input), Verdict::Wide(name), "{text:?}");
            }
        }
    }

    #[test]
    fn other_scripts_without_a_mark_are_recognised() {
        for text in ["заказ\nтовар\n", "注文の上\n商品\n"] {
            for (name, input) in encodings(text) {
                assert_eq!(detect(&input, true), Verdict::Wide(name), "{text:?}");
            }
        }
    }

    #[test]
    fn lines_that_merely_contain_nuls_or_invalid_utf8_are_bytes() {
        let inputs: [&[u8]; 9] = [
            b"",
            b"\xFF",
            b"caf\xE9\n",
            b"a\0b\n",
            b"a\0b\0c\0d\n",
            b"a\0b\0\n",
            b"name\0\nitem\0\n",
            b"\0\n",
            b"\0\x01\x02\xFF\xFE\n",
        ];
        for input in inputs {
            assert_eq!(detect(input, true), Verdict::Bytes, "{input:?}");
        }
    }

    #[test]
    fn one_short_line_is_enough() {
        assert_eq!(detect(b"a\n", false), Verdict::Bytes);
        assert_eq!(detect(b"\xEF\xBB", false), Verdict::Undecided);
    }
}

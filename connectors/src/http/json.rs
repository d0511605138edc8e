//! Checking JSON from outside, and putting it on one line without touching its numbers or strings.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::Refusal;

/// Below the depth at which common parsers give up, so that whatever is stored can be read.
const MAX_DEPTH: usize = 100;

/// The JSON values in `content`, which may be laid out in any way, each without the whitespace
/// between its tokens.
pub fn values(content: &[u8]) -> impl Iterator<Item = Result<Bytes, Refusal>> {
    let values = serde_json::Deserializer::from_slice(content).into_iter::<&RawValue>();
    values.map(|value| match value {
        Ok(value) => compact(value),
        Err(error) => Err(Refusal::invalid(format!("the body is not valid JSON: {error}"))),
    })
}

pub fn compact(value: &RawValue) -> Result<Bytes, Refusal> {
    let text = value.get().as_bytes();
    let mut line = Vec::with_capacity(text.len());
    let (mut at, mut copied, mut depth) = (0, 0, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => at = closing_quote(text, at + 1),
            b'{' | b'[' if depth == MAX_DEPTH => {
                return Err(Refusal::invalid(format!(
                    "the JSON is nested too deeply: the limit is {MAX_DEPTH} levels"
                )));
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b' ' | b'\t' | b'\r' | b'\n' => {
                line.extend_from_slice(&text[copied..at]);
                copied = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    line.extend_from_slice(&text[copied..]);
    Ok(line.into())
}

fn closing_quote(text: &[u8], mut at: usize) -> usize {
    while let Some(ahead) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[at + ahead] == b'"' {
            return at + ahead;
        }
        at += ahead + 2;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(content: &[u8]) -> Result<Vec<Bytes>, String> {
        values(content).collect::<Result<_, _>>().map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn only_the_whitespace_between_tokens_goes() {
        let content = b"{ \"a b\" : [ 1.50, 123456789012345678901234567890 ],\r\n\t\"\\\\\": \"\\\" ]\" }\r\n\n7 \"x\"";
        let first = r#"{"a b":[1.50,123456789012345678901234567890],"\\":"\" ]"}"#;
        assert_eq!(lines(content).unwrap(), [first, "7", "\"x\""]);
        assert_eq!(lines(b" \r\n").unwrap().len(), 0);
    }

    #[test]
    fn what_is_not_json_is_named_with_its_line() {
        for content in [&b"1\n{\"a\":}"[..], b"1\n\"\xFF\"", b"1\nhello", b"1\n[1"] {
            let error = lines(content).unwrap_err();
            assert!(error.contains("not valid JSON") && error.contains("line 2"), "{error}");
        }
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth| ["[".repeat(depth), "]".repeat(depth)].concat().into_bytes();
        assert_eq!(lines(&nested(MAX_DEPTH)).unwrap().len(), 1);
        for depth in [MAX_DEPTH + 1, 1_000_000] {
            assert!(lines(&nested(depth)).unwrap_err().contains("nested too deeply"));
        }
    }
}

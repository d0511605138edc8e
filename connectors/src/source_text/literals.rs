//! PostgreSQL's text for arrays and for hstore.

use std::borrow::Cow;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    Open,
    Close,
    /// `None` is NULL.
    Item(Option<Cow<'a, str>>),
}

/// The parts of `{1,NULL,"a b"}`, or the keys and values in turn of `"a"=>"b", "c"=>NULL`. An item that
/// never ends gives `None`.
pub(crate) fn tokens(text: &str) -> impl Iterator<Item = Option<Token<'_>>> {
    // Bounds that do not start at 1 come first, as in `[0:1]={7,8}`.
    let bounded = text.strip_prefix('[').and_then(|text| text.split_once('='));
    let mut rest = bounded.map_or(text, |(_, items)| items);
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([',', ' ']);
        rest = rest.strip_prefix("=>").filter(|_| text.starts_with('"')).unwrap_or(rest);
        let (token, after) = match rest.as_bytes().first()? {
            b'{' => (Some(Token::Open), &rest[1..]),
            b'}' => (Some(Token::Close), &rest[1..]),
            b'"' => match quoted(&rest[1..]) {
                Some((item, after)) => (Some(Token::Item(Some(item.into()))), after),
                None => (None, ""),
            },
            _ => {
                let (item, after) = rest.split_at(rest.find([',', '}']).unwrap_or(rest.len()));
                (Some(Token::Item((item != "NULL").then_some(item.into()))), after)
            }
        };
        rest = after;
        Some(token)
    })
}

/// What comes before the closing quote, and what after.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut item, mut characters) = (String::new(), text.chars());
    loop {
        match characters.next()? {
            '"' => return Some((item, characters.as_str())),
            '\\' => item.push(characters.next()?),
            other => item.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Token::{Close, Item, Open};
    use super::*;

    fn all(text: &str) -> Option<Vec<Token<'_>>> {
        tokens(text).collect()
    }

    fn item(text: &str) -> Token<'_> {
        Item(Some(text.into()))
    }

    #[test]
    fn quotes_make_anything_an_item() {
        let expected =
            [Open, item("=>é"), Item(None), item("NULL"), item(""), item("},\"\\"), Close];
        assert_eq!(all(r#"{=>é,NULL,"NULL","","},\"\\"}"#).unwrap(), expected);
        assert_eq!(all("[0:0][1:1]={{7}}").unwrap(), [Open, Open, item("7"), Close, Close]);
        let pairs = [item("a"), item("=>"), item("c"), Item(None)];
        assert_eq!(all(r#""a"=>"=>", "c"=>NULL"#).unwrap(), pairs);
        assert_eq!(all(r#"{"a\"#), None);
    }
}

//! Checks values against the known definitions of their types.
//!
//! No message of the stream tells of a new enum label or of a composite's new field. A value with one
//! must not reach the stream ahead of its schema, for no sink could get past it.

use std::collections::HashSet;

use crate::postgres::source::catalog::{Description, Form, Oid};

#[derive(Debug)]
pub(super) enum Shape {
    Labels(HashSet<String>),
    Array(Box<Shape>),
    Fields(Vec<Option<Shape>>),
    Range(Box<Shape>),
    Multirange(Box<Shape>),
}

impl Shape {
    /// `None` for a type that DDL cannot give new values.
    pub fn of(table: &Description, oid: Oid) -> Option<Self> {
        let inner = |oid| Self::of(table, oid).map(Box::new);
        match &table.user_type(oid)?.form {
            Form::Base => None,
            Form::Enum(labels) => {
                Some(Self::Labels(labels.iter().map(|it| it.1.clone()).collect()))
            }
            Form::Domain(base) => Self::of(table, base.oid),
            Form::Array(element) => inner(*element).map(Self::Array),
            Form::Range { element, .. } => inner(element.oid).map(Self::Range),
            Form::Multirange(range) => inner(*range).map(Self::Multirange),
            Form::Composite(fields) | Form::TableRow(fields) => {
                Some(Self::Fields(fields.iter().map(|it| Self::of(table, it.r#type.oid)).collect()))
            }
        }
    }

    pub fn fits(&self, text: &str) -> bool {
        let inside = || text.get(1..text.len().saturating_sub(1)).unwrap_or_default();
        let fits =
            |shape: &Self, item: &Option<String>| item.as_ref().is_none_or(|it| shape.fits(it));
        match self {
            Self::Labels(labels) => labels.contains(text),
            Self::Array(element) => {
                // Bounds, such as `[0:1]=`, may come first.
                let items = split(&text[text.find('{').unwrap_or(0)..], "{}", Some("NULL"));
                items.iter().all(|item| fits(element, item))
            }
            Self::Fields(fields) if fields.is_empty() => text == "()",
            Self::Fields(fields) => {
                let items = split(inside(), "", None);
                items.len() == fields.len()
                    && fields
                        .iter()
                        .zip(&items)
                        .all(|(field, item)| field.iter().all(|it| fits(it, item)))
            }
            Self::Range(_) if text == "empty" => true,
            Self::Range(bound) => split(inside(), "", None).iter().all(|item| fits(bound, item)),
            Self::Multirange(range) => match &**range {
                Self::Range(bound) => {
                    split(inside(), "[]()", None).iter().all(|it| fits(bound, it))
                }
                _ => true,
            },
        }
    }
}

/// Splits at commas, undoes quoting, and drops the `brackets` outside quotes. An item that is not
/// quoted is `None` if it is empty or the word for `null`.
fn split(text: &str, brackets: &str, null: Option<&str>) -> Vec<Option<String>> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let (mut in_quotes, mut was_quoted) = (false, false);
    let mut characters = text.chars().chain([',']).peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => item.extend(characters.next()),
            '"' if in_quotes && characters.next_if_eq(&'"').is_some() => item.push('"'),
            '"' => (in_quotes, was_quoted) = (!in_quotes, true),
            ',' if !in_quotes => {
                let item = std::mem::take(&mut item);
                let is_null = !was_quoted && (item.is_empty() || null == Some(&item));
                items.push((!is_null).then_some(item));
                was_quoted = false;
            }
            _ if !in_quotes && brackets.contains(character) => {}
            _ => item.push(character),
        }
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels() -> Box<Shape> {
        Box::new(Shape::Labels(["a", "b \"{,\\"].map(String::from).into()))
    }

    #[test]
    fn a_new_label_is_found_at_any_depth() {
        let array = Shape::Array(labels());
        assert!(
            ["{}", r#"[0:1][1:1]={{a},{NULL}}"#, r#"{"b \"{,\\"}"#].iter().all(|it| array.fits(it))
        );
        assert!(["{a,c}", r#"{"NULL"}"#, r#"{""}"#].iter().all(|it| !array.fits(it)));

        let rows = Shape::Array(Box::new(Shape::Fields(vec![None, Some(*labels())])));
        assert!(rows.fits(r#"{"(1,a)","(,)","(x,\"b \"\"{,\\\\\")"}"#));
        assert!(!rows.fits(r#"{"(1,c)"}"#) && !rows.fits(r#"{"(1,a,)"}"#));

        let ranges = Shape::Multirange(Box::new(Shape::Range(labels())));
        assert!(ranges.fits("{(,a),[a,)}") && !ranges.fits("{[a,c)}"));
    }
}

//! A rows event, and the reading of its row images.

use std::sync::Arc;

use bytes::Bytes;

use super::cells::Cell;
use super::payload::inflate_event;
use super::{TableMap, json};
use crate::mysql::Charsets;
use crate::mysql::input::{Input, malformed};
use crate::v1::value::Kind;
use crate::v1::{Column, Row, Value};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RowsKind {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Encoding {
    pub has_extra_data: bool,
    pub is_compressed: bool,
    /// A JSON value after an update may be the edits to the one before.
    pub is_partial: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Rows {
    pub map: Arc<TableMap>,
    pub kind: RowsKind,
    pub checks_foreign_keys: bool,
    is_partial: bool,
    /// Of the first image of each row and, in an update, of the second.
    columns: [Present; 2],
    images: Bytes,
}

/// The columns that an image has.
#[derive(Clone, Debug)]
struct Present {
    bits: Bytes,
    count: usize,
}

impl Rows {
    pub(super) fn parse(
        map: Arc<TableMap>,
        kind: RowsKind,
        encoding: Encoding,
        flags: u16,
        body: &Bytes,
    ) -> Result<Self> {
        const NO_FOREIGN_KEY_CHECKS: u16 = 2;
        let mut input = Input(body);
        let width = map.columns.len();
        if input.packed()? != width as u64 {
            return Err(malformed("its columns are not those of its table map"));
        }
        let mut present = || -> Result<Present> {
            let bits = input.take(width.div_ceil(8))?;
            let count = (0..width).filter(|&at| is_set(bits, at)).count();
            Ok(Present { bits: body.slice_ref(bits), count })
        };
        let first = present()?;
        let second = if kind == RowsKind::Update { present()? } else { first.clone() };
        let images = match encoding.is_compressed {
            true => inflate_event(input.0)?.into(),
            false => body.slice_ref(input.0),
        };
        Ok(Self {
            map,
            kind,
            checks_foreign_keys: flags & NO_FOREIGN_KEY_CHECKS == 0,
            is_partial: encoding.is_partial,
            columns: [first, second],
            images,
        })
    }

    /// Of its images, in bytes.
    pub fn size(&self) -> usize {
        self.images.len()
    }

    /// Whether every image has every column.
    pub fn is_full(&self) -> bool {
        self.columns.iter().all(|present| present.count == self.map.columns.len())
    }
}

pub(super) fn is_set(bits: &[u8], at: usize) -> bool {
    bits.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 != 0)
}

/// A column that an image lacks is `unchanged`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RowChange {
    pub before: Option<Row>,
    pub after: Option<Row>,
}

/// Reads the rows that come under one table map.
pub(crate) struct RowDecoder {
    /// For each column of the map: how to read it, and its place in the row if it has one.
    cells: Vec<(Cell, Option<usize>)>,
    width: usize,
    json_columns: usize,
}

impl RowDecoder {
    /// Rows get a value for each of `columns`, from the column of the map that `places` gives.
    /// What the map does not say of a type is taken from `columns`.
    pub async fn new(
        map: &TableMap,
        columns: &[Column],
        places: &[usize],
        charsets: &Charsets,
    ) -> Result<Self> {
        let mut wanted = vec![None; map.columns.len()];
        for (at, &place) in places.iter().enumerate().take(columns.len()) {
            if let Some(wanted) = wanted.get_mut(place) {
                *wanted = Some(at);
            }
        }
        if wanted.iter().flatten().count() != columns.len() {
            return Err(Error::stop("its table map lacks some of its columns"));
        }
        let mut cells = Vec::with_capacity(wanted.len());
        for (mapped, at) in map.columns.iter().zip(wanted) {
            let cell = Cell::new(mapped, at.map(|at| &columns[at]), charsets).await;
            cells.push((cell?, at));
        }
        let json_columns =
            cells.iter().filter(|(cell, _)| cell.json_length_bytes().is_some()).count();
        Ok(Self { cells, width: columns.len(), json_columns })
    }

    /// It ends after an error.
    pub fn rows<'a>(&'a self, rows: &'a Rows) -> impl Iterator<Item = Result<RowChange>> + 'a {
        let mut input = Input(&rows.images);
        // An insert of nothing but defaults may have an image of no bytes.
        let mut is_due = rows.kind == RowsKind::Insert && rows.columns[0].count == 0;
        std::iter::from_fn(move || {
            let length = input.0.len();
            if !std::mem::take(&mut is_due) && length == 0 {
                return None;
            }
            let change = self.change(rows, &mut input).and_then(|change| match input.0.len() {
                left if left == length && left > 0 => Err(malformed("it has no columns")),
                _ => Ok(change),
            });
            Some(change.map_err(|error| {
                input.0 = &[];
                error.context("cannot read a row")
            }))
        })
    }

    fn change(&self, rows: &Rows, input: &mut Input) -> Result<RowChange> {
        if rows.map.columns.len() != self.cells.len() {
            return Err(Error::stop("it has another table map than its decoder"));
        }
        let mut documents = Documents::default();
        if rows.is_partial {
            documents.before = vec![None; self.cells.len()];
        }
        let first = Some(self.image(input, &rows.columns[0], &mut documents)?);
        Ok(match rows.kind {
            RowsKind::Insert => RowChange { before: None, after: first },
            RowsKind::Delete => RowChange { before: first, after: None },
            RowsKind::Update => {
                match if rows.is_partial { input.packed()? } else { 0 } {
                    0 => {}
                    1 => documents.edited = input.take(self.json_columns.div_ceil(8))?,
                    _ => {
                        return Err(malformed(
                            "it has a binlog_row_value_options that is not known",
                        ));
                    }
                }
                let after = Some(self.image(input, &rows.columns[1], &mut documents)?);
                RowChange { before: first, after }
            }
        })
    }

    fn image<'a>(
        &self,
        input: &mut Input<'a>,
        present: &Present,
        documents: &mut Documents<'a>,
    ) -> Result<Row> {
        let nulls = input.take(present.count.div_ceil(8))?;
        let is_full = present.count == self.cells.len();
        let mut values = Vec::with_capacity(self.width);
        values.resize_with(self.width, Value::default);
        let mut ordinal = 0;
        for (place, (cell, at)) in self.cells.iter().enumerate() {
            let kind = if is_full || is_set(&present.bits, place) {
                ordinal += 1;
                if is_set(nulls, ordinal - 1) {
                    continue;
                }
                match cell.json_length_bytes() {
                    Some(length_bytes) if !documents.before.is_empty() => {
                        self.document(input.counted(length_bytes)?, place, documents)?
                    }
                    _ => cell.read(input)?,
                }
            } else {
                Kind::Unchanged(true)
            };
            if let Some(at) = at {
                values[*at].kind = Some(kind);
            }
        }
        Ok(Row { values })
    }

    /// A JSON value in an event that may have edits.
    fn document<'a>(
        &self,
        bytes: &'a [u8],
        place: usize,
        documents: &mut Documents<'a>,
    ) -> Result<Kind> {
        let earlier = self.cells[..place].iter().filter_map(|(cell, _)| cell.json_length_bytes());
        let before = documents.before[place].replace(bytes);
        if !is_set(documents.edited, earlier.count()) {
            return json::print(bytes).map(Kind::Text);
        }
        let before = before.ok_or_else(|| {
            Error::stop("it has edits to JSON without the old value; set binlog_row_image = FULL")
        })?;
        json::print_edited(before, bytes).map(Kind::Text)
    }
}

/// What a partial update needs. It is empty for any other event.
#[derive(Default)]
struct Documents<'a> {
    /// By the place in the map.
    before: Vec<Option<&'a [u8]>>,
    /// A bit for each JSON column of the table.
    edited: &'a [u8],
}

//! One column of one row group, gathered in the shape that Parquet's writer takes.

use bytes::Bytes;
use parquet::basic::Type as Physical;
use parquet::data_type::{
    BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType,
    Int32Type, Int64Type,
};
use parquet::errors::Result;
use parquet::file::writer::SerializedColumnWriter;

use super::convert::{Stored, convert};
use super::types::{Form, Scalar};
use crate::postgres::values::parse;
use crate::source_text::literals::{Token, tokens};
use crate::v1::TypeKind;
use crate::v1::value::Kind;

// Parquet's definition levels: how much of the way to a value is there.
const NULL: i16 = 0;
const VALUE: i16 = 1;
const EMPTY_LIST: i16 = 1;
const NULL_ITEM: i16 = 2;
const ITEM: i16 = 3;

/// Of the vectors of values, only those of the form's physical type are used.
pub(super) struct Cells {
    form: Form,
    definitions: Vec<i16>,
    /// For a list: 0 where a row starts, and otherwise 1.
    repetitions: Vec<i16>,
    booleans: Vec<bool>,
    ints: Vec<i32>,
    longs: Vec<i64>,
    floats: Vec<f32>,
    doubles: Vec<f64>,
    bytes: Vec<u8>,
    /// Of each value in `bytes`.
    ends: Vec<usize>,
}

impl Cells {
    pub fn new(form: Form) -> Self {
        Self {
            form,
            definitions: Vec::new(),
            repetitions: Vec::new(),
            booleans: Vec::new(),
            ints: Vec::new(),
            longs: Vec::new(),
            floats: Vec::new(),
            doubles: Vec::new(),
            bytes: Vec::new(),
            ends: Vec::new(),
        }
    }

    /// Adds a row. If the form cannot hold its value, it adds NULL and returns false.
    pub fn push(&mut self, value: Option<&Kind>) -> bool {
        let pushed = value.and_then(|value| match value {
            Kind::Text(array) if self.form.is_list => self.push_list(array),
            _ if self.form.is_list => None,
            _ => convert(self.form.scalar, value).map(|stored| {
                self.definitions.push(VALUE);
                self.store(stored);
            }),
        });
        if pushed.is_none() {
            self.definitions.push(NULL);
            self.repetitions.extend(self.form.is_list.then_some(0));
        }
        pushed.is_some() || value.is_none()
    }

    /// For a column that is no list: adds NULLs until it has so many rows.
    pub fn pad(&mut self, rows: usize) {
        self.definitions.resize(rows, NULL);
    }

    /// Adds all of an array, or nothing.
    fn push_list(&mut self, array: &str) -> Option<()> {
        let levels = self.definitions.len();
        let numbers = self.ints.len() + self.longs.len() + self.floats.len() + self.doubles.len();
        let values = numbers + self.booleans.len() + self.ends.len();
        if self.push_items(array).is_some() {
            return Some(());
        }
        self.definitions.truncate(levels);
        self.repetitions.truncate(levels);
        self.booleans.truncate(values);
        self.ints.truncate(values);
        self.longs.truncate(values);
        self.floats.truncate(values);
        self.doubles.truncate(values);
        self.ends.truncate(values);
        self.bytes.truncate(self.ends.last().copied().unwrap_or(0));
        None
    }

    /// A list has one dimension, which starts at 1.
    fn push_items(&mut self, array: &str) -> Option<()> {
        let scalar = self.form.scalar;
        let kind = match scalar {
            Scalar::Boolean => TypeKind::Boolean,
            Scalar::Int16 | Scalar::Int32 | Scalar::Int64 => TypeKind::Integer,
            Scalar::Float => TypeKind::Float32,
            Scalar::Double => TypeKind::Float64,
            Scalar::Binary => TypeKind::Binary,
            _ => TypeKind::Text,
        };
        array.starts_with('{').then_some(())?;
        let (mut tokens, mut repetition) = (tokens(array).skip(1), 0);
        loop {
            match tokens.next()?? {
                Token::Open => return None,
                Token::Close => break,
                Token::Item(None) => self.definitions.push(NULL_ITEM),
                Token::Item(Some(text)) => {
                    self.store(convert(scalar, &parse(kind, &text)?.kind?)?);
                    self.definitions.push(ITEM);
                }
            }
            self.repetitions.push(std::mem::replace(&mut repetition, 1));
        }
        if repetition == 0 {
            self.definitions.push(EMPTY_LIST);
            self.repetitions.push(0);
        }
        tokens.next().is_none().then_some(())
    }

    fn store(&mut self, stored: Stored<'_>) {
        match stored {
            Stored::Boolean(value) => self.booleans.push(value),
            Stored::Float(value) => self.floats.push(value),
            Stored::Double(value) => self.doubles.push(value),
            Stored::Number(number) => match self.form.scalar.physical() {
                Physical::INT32 => self.ints.push(number as i32),
                Physical::INT64 => self.longs.push(number as i64),
                _ => self.store(Stored::Bytes(&number.to_be_bytes())),
            },
            Stored::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                self.ends.push(self.bytes.len());
            }
        }
    }

    pub fn write(mut self, mut column: SerializedColumnWriter<'_>) -> Result<()> {
        let (bytes, mut start) = (Bytes::from(std::mem::take(&mut self.bytes)), 0);
        let slices = self
            .ends
            .iter()
            .map(|&end| ByteArray::from(bytes.slice(std::mem::replace(&mut start, end)..end)));
        let to = &mut column;
        match self.form.scalar.physical() {
            Physical::BOOLEAN => self.write_as::<BoolType>(to, &self.booleans),
            Physical::INT32 => self.write_as::<Int32Type>(to, &self.ints),
            Physical::INT64 => self.write_as::<Int64Type>(to, &self.longs),
            Physical::FLOAT => self.write_as::<FloatType>(to, &self.floats),
            Physical::DOUBLE => self.write_as::<DoubleType>(to, &self.doubles),
            Physical::BYTE_ARRAY => self.write_as::<ByteArrayType>(to, &Vec::from_iter(slices)),
            _ => {
                self.write_as::<FixedLenByteArrayType>(to, &Vec::from_iter(slices.map(Into::into)))
            }
        }?;
        column.close()
    }

    fn write_as<T: DataType>(
        &self,
        column: &mut SerializedColumnWriter<'_>,
        values: &[T::T],
    ) -> Result<usize> {
        let repetitions = self.form.is_list.then_some(&self.repetitions[..]);
        column.typed::<T>().write_batch(values, Some(&self.definitions), repetitions)
    }
}

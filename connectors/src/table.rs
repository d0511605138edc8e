//! One version of a table's schema, and the fetching of those that a stream has.

use std::collections::HashMap;
use std::sync::Arc;

use forebay_client::{Client, Schema};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::shorten;
use crate::v1::{Change, Column, Operation, Row, TableName, TableSchema, Value, value};
use crate::{Error, Result};

/// A checked [`TableSchema`] with its id.
#[derive(Debug, PartialEq)]
pub struct Table {
    schema_id: String,
    subject: String,
    source_subject: String,
    name: TableName,
    schema: TableSchema,
}

impl Table {
    /// The id is a hash of the schema. Should two ever collide, the server refuses the second.
    pub fn new(schema: TableSchema) -> Result<Arc<Self>> {
        Self::with_id(format!("{:016x}", xxh3_64(&schema.encode_to_vec())), schema)
    }

    fn with_id(id: String, schema: TableSchema) -> Result<Arc<Self>> {
        let has_key_columns = schema.key.iter().all(|&at| (at as usize) < schema.columns.len());
        let Some(name) = schema.table.clone().filter(|_| has_key_columns) else {
            return Err(Error::stop(format!("schema {id:?} has no table name, or a bad key")));
        };
        let subject = subject(&name);
        Ok(Arc::new(Self { schema_id: id, source_subject: subject.clone(), subject, name, schema }))
    }

    /// This table as a target is to have it. It has another id in `schema_id` for each of this one's.
    pub(crate) fn translated(&self, schema: TableSchema) -> Result<Arc<Self>> {
        let id = format!(
            "{:016x}",
            xxh3_64(&[self.schema_id.as_bytes(), &schema.encode_to_vec()].concat())
        );
        let mut table = Self::with_id(id, schema)?;
        if let Some(table) = Arc::get_mut(&mut table) {
            table.source_subject.clone_from(&self.source_subject);
        }
        Ok(table)
    }

    /// The table's own id, which all its versions share.
    pub fn id(&self) -> &str {
        &self.schema.table_id
    }

    /// The id of this version.
    pub fn schema_id(&self) -> &str {
        &self.schema_id
    }

    pub fn schema(&self) -> &TableSchema {
        &self.schema
    }

    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// `namespace.name`, for subjects and messages.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// What the source calls it, where a sink has given it another name.
    pub fn source_subject(&self) -> &str {
        &self.source_subject
    }

    pub fn columns(&self) -> &[Column] {
        &self.schema.columns
    }

    /// The places of the key's columns. There are none if rows may repeat.
    pub fn key(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.schema.key.iter().map(|&at| at as usize)
    }

    pub fn has_key(&self) -> bool {
        !self.schema.key.is_empty()
    }

    /// Bytes that are equal for rows with the same key: an encoded [`Row`] of the key's values.
    pub fn encode_key(&self, row: &Row) -> Vec<u8> {
        let mut encoded = Vec::new();
        for value in self.key().filter_map(|at| row.values.get(at)) {
            prost::encoding::message::encode(1, value, &mut encoded);
        }
        encoded
    }

    /// A row's key for people to read, such as `(id=7)`. Long values are cut.
    pub fn describe_key(&self, row: &Row) -> String {
        let places: Vec<_> =
            if self.has_key() { self.key().collect() } else { (0..row.values.len()).collect() };
        let pair = |&at: &usize| {
            Some(format!("{}={}", self.columns().get(at)?.name, describe(row.values.get(at)?)))
        };
        format!("({})", places.iter().take(8).filter_map(pair).collect::<Vec<_>>().join(", "))
    }

    /// Checks that a change has the rows that its operation needs, each with a value for each column.
    pub(crate) fn check(&self, change: &Change) -> Result<()> {
        let has_rows = match change.operation() {
            Operation::Insert | Operation::CopiedRow => change.after.is_some(),
            Operation::Update => {
                change.after.is_some() && (self.has_key() || change.before.is_some())
            }
            Operation::Delete | Operation::RetractedRow => change.before.is_some(),
            _ => true,
        };
        let mut rows = change.before.iter().chain(&change.after);
        if has_rows && rows.all(|row| row.values.len() == self.columns().len()) {
            return Ok(());
        }
        Err(Error::stop(format!("a change of {} does not fit its schema", self.subject)))
    }

    pub(crate) fn to_stored(&self) -> Schema {
        Schema { id: self.schema_id.clone(), definition: self.schema.encode_to_vec().into() }
    }
}

/// `namespace.name`, for subjects and messages.
pub(crate) fn subject(table: &TableName) -> String {
    format!("{}.{}", table.namespace, table.name)
}

fn describe(value: &Value) -> String {
    const MAX_CHARACTERS: usize = 60;
    match &value.kind {
        None => "NULL".to_owned(),
        Some(value::Kind::Unchanged(_)) => "unchanged".to_owned(),
        Some(value::Kind::Boolean(value)) => value.to_string(),
        Some(value::Kind::Integer(value)) => value.to_string(),
        Some(value::Kind::LargeInteger(value)) => value.to_string(),
        Some(value::Kind::Float32(value)) => format!("{value:?}"),
        Some(value::Kind::Float64(value)) => format!("{value:?}"),
        Some(value::Kind::Text(text)) => format!("{:?}", shorten(text, MAX_CHARACTERS)),
        Some(value::Kind::Binary(bytes)) if bytes.len() > MAX_CHARACTERS / 2 => {
            format!("0x{:x}...", bytes.slice(..MAX_CHARACTERS / 2))
        }
        Some(value::Kind::Binary(bytes)) => format!("0x{bytes:x}"),
    }
}

/// The table schemas of one stream, fetched once each.
pub struct Tables {
    client: Client,
    stream: String,
    by_schema_id: HashMap<String, Arc<Table>>,
}

impl Tables {
    const MAX_CACHED: usize = 200_000;

    pub fn new(client: Client, stream: &str) -> Self {
        Self { client, stream: stream.to_owned(), by_schema_id: HashMap::new() }
    }

    pub async fn get(&mut self, schema_id: &str) -> Result<Arc<Table>> {
        if let Some(table) = self.by_schema_id.get(schema_id) {
            return Ok(table.clone());
        }
        let Schema { id, definition } =
            Box::pin(self.client.schema(&self.stream, schema_id)).await?;
        let schema = TableSchema::decode(definition)
            .map_err(|error| Error::stop(format!("schema {id:?} is not a table's: {error}")))?;
        let table = Table::with_id(id.clone(), schema)?;
        if self.by_schema_id.len() == Self::MAX_CACHED {
            self.by_schema_id.clear();
        }
        self.by_schema_id.insert(id, table.clone());
        Ok(table)
    }
}

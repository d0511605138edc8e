//! The file that makes a snapshot complete, and lists all that it has. This is a stored format.
//!
//! There may be 100,000 tables, so they are encoded and decoded one at a time, and only their sum is kept.

use std::collections::BTreeSet;
use std::fmt::{self, Formatter};

use bytes::Bytes;
use jiff::Timestamp;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Export, Snapshot, Types, names};
use crate::blocking::blocking;
use crate::v1::{QueryMirrorResponse, TableName};
use crate::{Error, Result};

/// Readers of Parquet pass over a name that starts so.
pub(super) const FILE_NAME: &str = "_manifest.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Deserialize)]
pub(super) struct Manifest {
    #[serde(flatten)]
    pub head: Head,
    tables: Listing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Head {
    format_version: u32,
    pub snapshot: String,
    pub pipeline: String,
    table_patterns: Vec<String>,
    types: Types,
    pub offset: u64,
    /// Of the last transaction that it has.
    commit_time: Option<String>,
    /// The sink whose schedule wrote it, and so may remove it.
    pub scheduled_by: Option<String>,
}

#[derive(Debug, Default)]
struct Listing {
    count: usize,
    rows: u64,
    bytes: u64,
    paths: BTreeSet<String>,
    notes: Vec<String>,
}

/// Writes a manifest, with a line for each table.
pub(super) struct Writer {
    manifest: Manifest,
    text: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Table {
    pub namespace: String,
    pub name: String,
    /// In the snapshot's.
    pub folder: String,
    pub rows: u64,
    /// The source's names of the key's columns.
    pub key: Vec<String>,
    pub columns: Vec<Column>,
    pub files: Vec<File>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Column {
    /// In the files.
    pub name: String,
    pub source_name: String,
    pub source_type: String,
    pub r#type: String,
    /// The column that has, as text, the values that this one cannot hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_column: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct File {
    /// From the snapshot's folder.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    pub sha256: String,
}

impl Head {
    pub fn new(
        snapshot: String,
        export: &Export,
        moment: &QueryMirrorResponse,
        is_scheduled: bool,
    ) -> Self {
        let commit_time = Timestamp::from_microsecond(moment.commit_time_us).ok();
        Self {
            format_version: FORMAT_VERSION,
            snapshot,
            pipeline: export.pipeline.clone(),
            table_patterns: export.tables.clone(),
            types: export.types,
            offset: moment.offset,
            commit_time: commit_time.filter(|it| !it.is_zero()).map(|it| it.to_string()),
            scheduled_by: is_scheduled.then(|| export.sink.clone()),
        }
    }
}

impl Writer {
    pub fn new(head: Head) -> Result<Self> {
        let mut text = serde_json::to_vec_pretty(&head).map_err(Error::stop)?;
        text.truncate(text.len() - "\n}".len());
        text.extend_from_slice(b",\n  \"tables\": [");
        Ok(Self { manifest: Manifest { head, tables: Listing::default() }, text })
    }

    pub fn add(&mut self, table: Table) -> Result<()> {
        self.text.extend((self.manifest.tables.count > 0).then_some(b','));
        self.text.extend_from_slice(b"\n    ");
        serde_json::to_writer(&mut self.text, &table).map_err(Error::stop)?;
        self.manifest.tables.add(table);
        Ok(())
    }

    pub fn finish(mut self) -> (Manifest, Bytes) {
        self.text.extend_from_slice(b"\n  ]\n}\n");
        (self.manifest, self.text.into())
    }
}

impl Manifest {
    /// The error is not transient if it is damaged, another program's, or too new.
    pub async fn decode(encoded: Bytes) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u32,
        }
        fn damaged(error: serde_json::Error) -> Error {
            Error::stop(format!(
                "it is damaged, or not an export's ({error}); move its folder away"
            ))
        }
        let decode = move || -> Result<Self> {
            match serde_json::from_slice::<Version>(&encoded).map_err(damaged)?.format_version {
                ..=FORMAT_VERSION => serde_json::from_slice(&encoded).map_err(damaged),
                newer => Err(Error::stop(format!(
                    "it has format version {newer}, and this Forebay reads up to {FORMAT_VERSION}; \
                     upgrade"
                ))),
            }
        };
        blocking(decode).await?
    }

    /// Of its Parquet files, from the snapshot's folder.
    pub fn paths(&self) -> &BTreeSet<String> {
        &self.tables.paths
    }

    /// Whether an export of its moment and these tables would write the same.
    pub fn is_of(&self, export: &Export, tables: &[TableName]) -> bool {
        let Self { head, tables: listed } = self;
        (&head.pipeline, head.types, listed.count) == (&export.pipeline, export.types, tables.len())
            && tables.iter().all(|table| listed.paths.contains(&names::part(table, 0)))
    }

    pub fn summary(self, path: String, is_new: bool) -> Snapshot {
        let Listing { count: table_count, rows, bytes, notes, .. } = self.tables;
        Snapshot { path, is_new, offset: self.head.offset, table_count, rows, bytes, notes }
    }
}

impl Listing {
    fn add(&mut self, table: Table) {
        self.count += 1;
        self.notes.extend(table.notes());
        for file in table.files {
            self.rows = self.rows.saturating_add(file.rows);
            self.bytes = self.bytes.saturating_add(file.bytes);
            self.paths.insert(file.path);
        }
    }
}

impl<'de> Deserialize<'de> for Listing {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Listing {
    type Value = Self;

    fn expecting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("a list of tables")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut tables: A) -> Result<Self, A::Error> {
        while let Some(table) = tables.next_element()? {
            self.add(table);
        }
        Ok(self)
    }
}

impl Table {
    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for Column { name, source_name, r#type, text_column, .. } in &self.columns {
            let column = format!("column {source_name:?} of {}.{}", self.namespace, self.name);
            if name != source_name {
                notes.push(format!("{column} is called {name:?}, as its name was taken"));
            }
            if let Some(text) = text_column {
                notes.push(format!(
                    "{column} has values that {type} cannot hold: they are NULL there, and whole in \
                     {text:?}"
                ));
            }
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_manifest_of_version_1_tells_whose_it_is_and_what_it_lists() {
        const RELEASED: &str = r#"{
          "format_version": 1, "snapshot": "20260301T090000Z", "pipeline": "shop",
          "table_patterns": ["orders"], "types": "portable", "offset": 812,
          "commit_time": "2026-03-01T08:59:58.5Z", "scheduled_by": "lake",
          "tables": [{
            "namespace": "public", "name": "orders", "folder": "table=public.orders", "rows": 3,
            "key": ["day"],
            "columns": [{"name": "day", "source_name": "day", "source_type": "date", "type": "DATE",
              "text_column": "day_text"}],
            "files": [
              {"path": "table=public.orders/part-00000.parquet", "rows": 2, "bytes": 500, "sha256": "00"},
              {"path": "table=public.orders/part-00001.parquet", "rows": 1, "bytes": 400, "sha256": "01"}]
          }]
        }"#;
        let manifest = Manifest::decode(RELEASED.into()).await.unwrap();
        assert_eq!(manifest.head.scheduled_by.as_deref(), Some("lake"));
        assert_eq!(
            Vec::from_iter(manifest.paths()),
            ["table=public.orders/part-00000.parquet", "table=public.orders/part-00001.parquet"]
        );
        let table = TableName { namespace: "public".into(), name: "orders".into() };
        assert!(manifest.is_of(&Export { pipeline: "shop".into(), ..Export::default() }, &[table]));
        let Snapshot { offset, rows, bytes, notes, .. } = manifest.summary(String::new(), false);
        assert_eq!((offset, rows, bytes, notes.len()), (812, 3, 900, 1));
    }
}

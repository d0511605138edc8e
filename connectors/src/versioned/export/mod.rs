//! Exports a mirror's tables, as of one moment, to a snapshot of Parquet files. `docs/export.md` has
//! what a reader of them needs.
//!
//! - `table` pages through one table, while `encoder` makes files of the pages before.
//! - `types` chooses the form of each column, `convert` brings values to it, and `cells` holds them.
//! - `place` keeps the files as a draft, and publishes that with its `manifest`, whole or not at all.
//! - `names` has what folders and columns are called, and `schedule` exports by the clock.
//!
//! It reads through queries alone, so the command and the sink's task run the same code.

mod cells;
mod convert;
mod encoder;
mod manifest;
mod names;
mod place;
mod schedule;
mod table;
#[cfg(test)]
mod tests;
mod types;

use async_trait::async_trait;
use bytes::Bytes;
use forebay_client::Client;

use self::manifest::{Head, Manifest};
use self::place::{Draft, Place};
pub(crate) use self::schedule::Schedule;
pub use self::types::Types;
use crate::location::Location;
use crate::table::subject;
use crate::v1::as_of::Moment;
use crate::v1::query_mirror_request::Query;
use crate::v1::{
    AsOf, ListTablesQuery, MirrorTable, QueryMirrorRequest, QueryMirrorResponse, TableName,
};
use crate::{Error, Result, Selection};

/// A mirror, near or far.
#[async_trait]
pub trait Queryable: Sync {
    /// An error that is not transient says that the moment cannot be read.
    async fn query(&self, request: QueryMirrorRequest) -> Result<QueryMirrorResponse>;
}

#[async_trait]
impl Queryable for Client {
    async fn query(&self, request: QueryMirrorRequest) -> Result<QueryMirrorResponse> {
        Ok(self.query_mirror(request).await?)
    }
}

/// What to export.
#[derive(Clone, Debug, Default)]
pub struct Export {
    pub pipeline: String,
    /// It may be empty if the pipeline has one mirror.
    pub sink: String,
    pub as_of: Option<AsOf>,
    /// Patterns. With none, every table.
    pub tables: Vec<String>,
    pub types: Types,
}

/// How far an export has got.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    pub table: &'a TableName,
    pub tables_done: usize,
    pub table_count: usize,
    /// Of all tables so far.
    pub rows: u64,
}

/// A complete snapshot.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// Its folder, as a path or a URL.
    pub path: String,
    /// False if another export had written it.
    pub is_new: bool,
    pub offset: u64,
    pub table_count: usize,
    pub rows: u64,
    pub bytes: u64,
    /// What a reader would not expect of its columns.
    pub notes: Vec<String>,
}

type Watcher<'a> = &'a (dyn Fn(Progress<'_>) + Sync);

impl Export {
    /// Writes the snapshot, unless it is there. It is safe to cancel, and to run twice at once.
    pub async fn run(
        &self,
        mirror: &dyn Queryable,
        to: &Location,
        watcher: Watcher<'_>,
    ) -> Result<Snapshot> {
        self.write(mirror, &Place::open(to).await?, false, watcher).await
    }

    async fn write(
        &self,
        mirror: &dyn Queryable,
        place: &Place,
        is_scheduled: bool,
        watcher: Watcher<'_>,
    ) -> Result<Snapshot> {
        let (head, tables) = self.plan(mirror, is_scheduled).await?;
        let folder = names::snapshot_folder(&head.snapshot);
        let path = place.show(&folder);
        place.tidy().await?;
        let mut stored = place.manifest(&folder).await?;
        if stored.is_none() {
            let draft = place.draft(&folder).await?;
            let (manifest, encoded) = match self.fill(mirror, &draft, &tables, head, watcher).await
            {
                Ok(filled) => filled,
                Err(error) => {
                    draft.discard().await;
                    return Err(error);
                }
            };
            if draft.publish(encoded).await? {
                return Ok(manifest.summary(path, true));
            }
            stored = place.manifest(&folder).await?;
        }
        match stored {
            Some(stored) if stored.is_of(self, &tables) => Ok(stored.summary(path, false)),
            Some(_) => Err(Error::stop(format!(
                "{path} has an export of another pipeline, or of other tables or types; remove it, or \
                 export to another place"
            ))),
            None => Err(Error::transient(format!("{path} was removed meanwhile; export it again"))),
        }
    }

    /// Fixes the moment, and gives the tables to export.
    async fn plan(
        &self,
        mirror: &dyn Queryable,
        is_scheduled: bool,
    ) -> Result<(Head, Vec<TableName>)> {
        let selection = Selection::of_tables(&self.tables);
        let (all, last) = self.list(mirror).await?;
        let unmatched = self.unmatched(&all);
        let mut tables = Vec::new();
        for listed in all {
            let Some(table) = listed.table.filter(|it| selection.has_table(it)) else { continue };
            if !listed.unavailable.is_empty() {
                return Err(Error::stop(format!(
                    "a snapshot would lack {}: {}; export another moment, or only other tables",
                    subject(&table),
                    listed.unavailable
                )));
            }
            tables.push(table);
        }
        if let Some(pattern) = unmatched {
            return Err(Error::stop(format!("no table matches {pattern:?} at that moment")));
        }
        // As at the stream's start. A loader would take such a snapshot for the source's state.
        if tables.is_empty() {
            return Err(Error::stop(format!(
                "the mirror has no table as of offset {}; export a moment after its copy",
                last.offset
            )));
        }
        let snapshot = match self.as_of.and_then(|it| it.moment) {
            Some(Moment::TimeUs(time_us)) => names::time(time_us),
            _ => names::offset(last.offset, last.commit_time_us),
        };
        Ok((Head::new(snapshot, self, &last, is_scheduled), tables))
    }

    /// All of the mirror's tables, and the last page, which tells the moment.
    async fn list(
        &self,
        mirror: &dyn Queryable,
    ) -> Result<(Vec<MirrorTable>, QueryMirrorResponse)> {
        let mut request = self.request(self.as_of, Query::ListTables(ListTablesQuery {}));
        let mut tables = Vec::new();
        loop {
            let mut page = mirror.query(request.clone()).await?;
            tables.append(&mut page.tables);
            if page.next_page_token.is_empty() {
                return Ok((tables, page));
            }
            request.page_token = page.next_page_token;
        }
    }

    /// The first pattern that none of these tables matches.
    fn unmatched(&self, tables: &[MirrorTable]) -> Option<&String> {
        self.tables.iter().find(|pattern| {
            let alone = Selection::of_tables(std::slice::from_ref(*pattern));
            !tables.iter().filter_map(|it| it.table.as_ref()).any(|table| alone.has_table(table))
        })
    }

    /// Writes the tables, and gives their manifest, also encoded.
    async fn fill(
        &self,
        mirror: &dyn Queryable,
        draft: &Draft,
        tables: &[TableName],
        head: Head,
        watcher: Watcher<'_>,
    ) -> Result<(Manifest, Bytes)> {
        let (offset, mut rows_done) = (head.offset, 0);
        let mut manifest = manifest::Writer::new(head)?;
        for (tables_done, table) in tables.iter().enumerate() {
            let table_count = tables.len();
            let watch = |rows| {
                watcher(Progress { table, tables_done, table_count, rows: rows_done + rows })
            };
            let job = table::Job { export: self, mirror, draft, table, offset };
            let written = job.run(&watch).await;
            let written = written
                .map_err(|it| it.context(format_args!("cannot export {}", subject(table))))?;
            rows_done += written.rows;
            manifest.add(written)?;
        }
        Ok(manifest.finish())
    }

    fn request(&self, as_of: Option<AsOf>, query: Query) -> QueryMirrorRequest {
        let (pipeline, sink) = (self.pipeline.clone(), self.sink.clone());
        QueryMirrorRequest { pipeline, sink, as_of, query: Some(query), ..Default::default() }
    }
}

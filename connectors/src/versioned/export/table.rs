//! Exports one table. At each step it fetches a batch, encodes the one before, and stores the file
//! before that, all at once, so memory holds at most two batches and two files.

use bytes::Bytes;

use super::encoder::{Encoder, Part};
use super::place::Draft;
use super::{Export, Queryable, manifest, names};
use crate::blocking::blocking;
use crate::table::subject;
use crate::v1::as_of::Moment;
use crate::v1::query_mirror_request::Query;
use crate::v1::{AsOf, QueryMirrorRequest, ScanQuery, TableName, TableSchema};
use crate::{Error, Result};

/// A batch ends with the page that takes it past this.
const BATCH_BYTES: usize = if cfg!(test) { 16 << 10 } else { 16 << 20 };
/// What a row takes in memory beyond its own bytes.
const ROW_OVERHEAD_BYTES: usize = size_of::<Bytes>();

pub(super) struct Job<'a> {
    pub export: &'a Export,
    pub mirror: &'a dyn Queryable,
    pub draft: &'a Draft,
    pub table: &'a TableName,
    pub offset: u64,
}

/// One reading of the table.
struct Scan<'a> {
    /// `None` at the end.
    request: Option<QueryMirrorRequest>,
    rows: u64,
    /// Is told `rows`.
    watch: &'a (dyn Fn(u64) + Sync),
}

#[derive(Default)]
struct Batch {
    schema: TableSchema,
    rows: Vec<Bytes>,
    is_last: bool,
}

impl Job<'_> {
    pub async fn run(&self, watch: &(dyn Fn(u64) + Sync)) -> Result<manifest::Table> {
        let mut earlier = None;
        loop {
            let mut scan = Scan { request: Some(self.request()), rows: 0, watch };
            let (mut encoder, files) = self.pass(&mut scan, earlier).await?;
            if !encoder.starts_again() {
                return Ok(manifest::Table {
                    namespace: self.table.namespace.clone(),
                    name: self.table.name.clone(),
                    folder: names::table_folder(self.table),
                    rows: scan.rows,
                    key: encoder.key(),
                    columns: encoder.columns(),
                    files,
                });
            }
            for file in files {
                self.draft.remove(&file.path).await?;
            }
            earlier = Some(encoder);
        }
    }

    async fn pass(
        &self,
        scan: &mut Scan<'_>,
        earlier: Option<Encoder>,
    ) -> Result<(Encoder, Vec<manifest::File>)> {
        let mut batch = self.fetch(scan).await?;
        let mut encoder =
            earlier.unwrap_or_else(|| Encoder::new(batch.schema.clone(), self.export.types));
        let (mut part, mut files) = (None, Vec::new());
        loop {
            let Batch { rows, is_last, .. } = batch;
            let encode = async {
                blocking(move || encoder.encode(rows, is_last).map(|part| (encoder, part))).await?
            };
            // No step is cancelled, so that a failed export leaves no write under way.
            let (encoded, fetched, stored) =
                tokio::join!(encode, self.fetch(scan), self.store(part, &mut files));
            stored?;
            ((encoder, part), batch) = (encoded?, fetched?);
            if is_last {
                self.store(part, &mut files).await?;
                return Ok((encoder, files));
            }
        }
    }

    fn request(&self) -> QueryMirrorRequest {
        let as_of = AsOf { moment: Some(Moment::Offset(self.offset)) };
        let scan = Query::Scan(ScanQuery { unordered: true, ..ScanQuery::default() });
        let (table, namespace) = (subject(self.table), self.table.namespace.clone());
        QueryMirrorRequest { table, namespace, ..self.export.request(Some(as_of), scan) }
    }

    async fn fetch(&self, scan: &mut Scan<'_>) -> Result<Batch> {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while let Some(request) = scan.request.take_if(|_| bytes < BATCH_BYTES) {
            let page = self.mirror.query(request.clone()).await?;
            batch.schema = page.schema.unwrap_or_default();
            if (batch.schema.table.as_ref(), page.offset) != (Some(self.table), self.offset) {
                return Err(Error::stop("the mirror answered for another table or moment"));
            }
            bytes += page.rows.iter().map(|row| row.len() + ROW_OVERHEAD_BYTES).sum::<usize>();
            scan.rows += page.rows.len() as u64;
            (scan.watch)(scan.rows);
            batch.rows.extend(page.rows);
            scan.request = Some(QueryMirrorRequest { page_token: page.next_page_token, ..request })
                .filter(|next| !next.page_token.is_empty());
        }
        Ok(Batch { is_last: scan.request.is_none(), ..batch })
    }

    async fn store(&self, part: Option<Part>, files: &mut Vec<manifest::File>) -> Result<()> {
        let Some(Part { bytes, rows, sha256 }) = part else { return Ok(()) };
        let path = names::part(self.table, files.len());
        let file = manifest::File { path, rows, bytes: bytes.len() as u64, sha256 };
        self.draft.put(&file.path, bytes).await?;
        files.push(file);
        Ok(())
    }
}

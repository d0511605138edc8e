//! `forebay mirror`: the tables that a `mirror://` sink keeps, as of any moment.

mod export;
mod moment;
mod query;
mod rollback;

use anyhow::Result;
use clap::{Args, Subcommand};
use forebay_client::Client;
use forebay_client::proto::v1::{AsOf, QueryMirrorRequest};

use self::moment::Moment;
use crate::connect::Servers;
use crate::parse;

#[derive(Subcommand)]
pub enum MirrorCommand {
    /// List the tables
    Tables(query::TablesArgs),
    /// Print the row that has a key, or fail if there is none
    Get(query::KeyArgs),
    /// Print the rows that have these values in the columns of a declared index
    Find(query::FindArgs),
    /// Print a table's rows, in the order of their keys
    Scan(query::ScanArgs),
    /// Print each version of the row that has a key, oldest first
    History(query::KeyArgs),
    /// Write all tables, as of one moment, as Parquet files
    Export(export::ExportArgs),
    /// Discard the versions after a moment, and take the stream's changes again from there
    Rollback(rollback::RollbackArgs),
}

impl MirrorCommand {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        match self {
            Self::Tables(args) => args.run(servers).await,
            Self::Get(args) => args.get(servers).await,
            Self::Find(args) => args.run(servers).await,
            Self::Scan(args) => args.run(servers).await,
            Self::History(args) => args.history(servers).await,
            Self::Export(args) => args.run(servers).await,
            Self::Rollback(args) => args.run(servers).await,
        }
    }
}

#[derive(Args)]
struct MirrorName {
    /// The mirror's pipeline
    #[arg(value_parser = parse::task_name("pipeline"))]
    pipeline: String,
    /// The mirror's sink, if the pipeline has several mirrors
    #[arg(long, value_parser = parse::task_name("sink"))]
    sink: Option<String>,
}

impl MirrorName {
    fn request(&self, as_of: Option<AsOf>) -> QueryMirrorRequest {
        let (pipeline, sink) = (self.pipeline.clone(), self.sink.clone().unwrap_or_default());
        QueryMirrorRequest { pipeline, sink, as_of, ..QueryMirrorRequest::default() }
    }
}

/// A mirror at a moment.
#[derive(Args)]
struct View {
    #[command(flatten)]
    mirror: MirrorName,
    /// The moment: after every transaction that ends by this offset, or that the source had committed
    /// by this time. TIME is RFC 3339, a date (UTC), or a duration ago such as 15m [default: the latest
    /// that the mirror holds]
    #[arg(long, value_name = moment::FORMS, value_parser = moment::parse)]
    as_of: Option<Moment>,
}

impl View {
    async fn as_of(&self, client: &Client) -> Result<Option<AsOf>> {
        let Some(moment) = self.as_of else { return Ok(None) };
        moment.resolve(client, &self.mirror.pipeline).await.map(Some)
    }
}

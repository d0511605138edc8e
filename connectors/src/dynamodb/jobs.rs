//! The calls that are under way. Each is a task that reads one page or one list, or waits for a
//! scan's turn, and then ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::api::{Api, Description, Listing};
use super::copy::Request;
use super::document::Item;
use super::feed::Feed;
use super::reader::{Failure, Page, Reader};
use super::shards::Shard;
use crate::source::CopyGate;
use crate::{Error, Result};

/// How many pages of shards may be on their way or waiting to be committed.
const SHARD_PAGES: usize = 32;

pub(super) enum Outcome {
    /// The description is the later of the two, so it vouches for the stream that was listed.
    Listed(Result<Option<Description>>, Result<Listing>),
    Read(Reader, Result<Page, Failure>),
    /// A page of a scan may be read now. It comes with how many items to ask for.
    Turn {
        scan_number: u64,
        request: Request,
        limit: Result<u64>,
    },
    Scanned {
        scan_number: u64,
        segment: usize,
        page: Result<(Vec<Item>, Option<Item>)>,
    },
}

pub(super) struct Finished {
    /// The place of its table among the feeds.
    pub feed: usize,
    pub outcome: Outcome,
    /// Counts the page as being in memory.
    pub permit: Option<OwnedSemaphorePermit>,
}

/// Dropping it ends them.
pub(super) struct Jobs {
    api: Api,
    gate: CopyGate,
    tasks: JoinSet<Finished>,
    shard_pages: Arc<Semaphore>,
    scan_pages: Arc<Semaphore>,
}

impl Jobs {
    pub fn new(api: Api, gate: CopyGate, scan_pages: usize) -> Self {
        let [shard_pages, scan_pages] =
            [SHARD_PAGES, scan_pages].map(|count| Arc::new(Semaphore::new(count)));
        Self { api, gate, tasks: JoinSet::new(), shard_pages, scan_pages }
    }

    /// `None` if there is no job.
    pub async fn next(&mut self) -> Option<Result<Finished>> {
        Some(self.tasks.join_next().await?.map_err(Error::transient))
    }

    pub fn list(&mut self, at: usize, feed: &Feed) {
        let (api, name, arn) = (self.api.clone(), feed.name.clone(), feed.arn().to_owned());
        self.tasks.spawn(async move {
            let listing = api.shards(&name, &arn).await;
            let outcome = Outcome::Listed(api.describe(&name).await, listing);
            Finished { feed: at, outcome, permit: None }
        });
    }

    pub fn read(&mut self, at: usize, mut reader: Reader, shard: Shard, pause: Duration) {
        let (api, pages) = (self.api.clone(), self.shard_pages.clone());
        self.tasks.spawn(async move {
            sleep(pause).await;
            let permit = pages.acquire_owned().await.ok();
            let page = reader.read(&api, &shard).await;
            Finished { feed: at, outcome: Outcome::Read(reader, page), permit }
        });
    }

    pub fn await_turn(&mut self, at: usize, feed: &Feed, request: Request) {
        let (gate, pages) = (self.gate.clone(), self.scan_pages.clone());
        let scan_number = feed.scan_number;
        self.tasks.spawn(async move {
            let permit = pages.acquire_owned().await.ok();
            // It waits for the pages that were charged before.
            gate.pace(0, 0).await;
            let limit = gate.room().await.map(|bytes| request.limit(gate.max_chunk_rows(), bytes));
            Finished { feed: at, outcome: Outcome::Turn { scan_number, request, limit }, permit }
        });
    }

    /// `permit` is the one that came with the turn.
    pub fn scan(
        &mut self,
        at: usize,
        feed: &Feed,
        request: Request,
        limit: u64,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        let (api, name, scan_number) = (self.api.clone(), feed.name.clone(), feed.scan_number);
        self.tasks.spawn(async move {
            let page = api.scan(&name, request.segment, request.after.as_ref(), limit).await;
            let segment = request.segment.0;
            Finished { feed: at, outcome: Outcome::Scanned { scan_number, segment, page }, permit }
        });
    }
}

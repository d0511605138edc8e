//! One `Cluster.Backup` call. It runs as a task, so that it can give up on a caller who reads nothing.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use forebay_proto::ApiError;
use forebay_proto::v1::backup_response::Part;
use forebay_proto::v1::{BackupEnd, BackupEntries, BackupRequest, BackupResponse, BackupStart};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::page::Page;
use super::pins::Pin;
use super::stubs::Stubs;
use crate::disk::blocking;
use crate::error::{IoContext, Result};
use crate::log::{Entry, Load, ReadError};
use crate::node::Node;
use crate::pb::{LogId, id_text};
use crate::repair::no_good_copy;
use crate::state::Outcome;
use crate::store::checkpoint::{Reader, snapshot_paths};

const PAGE_BYTES: usize = 1024 * 1024;
const CALLER_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn start(
    node: Arc<Node>,
    request: BackupRequest,
) -> Outcome<BoxStream<'static, Result<BackupResponse, Status>>> {
    let pin = node.backups.add()?;
    let (snapshot_end, snapshot) = open_snapshot(&node).await?.unzip();
    let snapshot_end = snapshot_end.unwrap_or(0);
    node.catch_up().await?;
    let cut = applied_end(&node, snapshot_end).await?;

    let continues = (snapshot_end + 1..=cut).contains(&request.end_index)
        && has_same_past(&node, &request).await?;
    let (held_checkpoint_end, next_index) = if continues {
        (request.checkpoint_end_index, request.end_index)
    } else {
        (0, snapshot_end)
    };
    pin.move_to(next_index);
    let start = BackupStart {
        cluster_id: id_text(node.cluster_id),
        continues,
        checkpoint_end_index: snapshot_end.max(held_checkpoint_end),
        end_index: cut,
        log_bytes: node.host.log.bytes(),
    };
    let snapshot = snapshot.filter(|_| snapshot_end > held_checkpoint_end);

    let (out, responses) = mpsc::channel(1);
    let stubs = Stubs::new(node.clone(), request.skip_damaged);
    let mut call = Call { node, out, pin, stubs, next_index, cut };
    tokio::spawn(async move {
        let stopping = call.node.host.stopping.clone();
        let outcome = stopping.run_until_cancelled(call.run(start, snapshot)).await;
        let Call { out, pin, .. } = call;
        drop(pin);
        // A call that ends with no `end` has failed, whether or not the caller gets to see why.
        if let Some(Err(error)) = outcome {
            let _ = out.send_timeout(Err(error.into()), CALLER_PATIENCE).await;
        }
    });
    Ok(ReceiverStream::new(responses).boxed())
}

struct Call {
    node: Arc<Node>,
    out: mpsc::Sender<Result<BackupResponse, Status>>,
    pin: Pin,
    stubs: Stubs,
    next_index: u64,
    cut: u64,
}

impl Call {
    async fn run(&mut self, start: BackupStart, snapshot: Option<File>) -> Outcome<()> {
        self.send(Part::Start(start)).await?;
        if let Some(snapshot) = snapshot {
            self.send_snapshot(Arc::new(snapshot)).await?;
        }
        while self.next_index < self.cut {
            self.send_entries().await?;
            if self.next_index == self.cut && self.stubs.dead_as_of() > self.cut {
                self.cut = applied_end(&self.node, self.cut).await?;
            }
        }
        self.send(Part::End(BackupEnd {})).await
    }

    async fn send_snapshot(&self, snapshot: Arc<File>) -> Outcome<()> {
        loop {
            let (file, mut bytes) = (snapshot.clone(), Vec::new());
            let read =
                move || (&*file).take(PAGE_BYTES as u64).read_to_end(&mut bytes).map(|_| bytes);
            let bytes = blocking(read)
                .await
                .or_cannot("read the snapshot in", self.node.host.dir.path())?;
            if bytes.is_empty() {
                return Ok(());
            }
            self.send(Part::Checkpoint(Page::Checkpoint(bytes).encode())).await?;
        }
    }

    async fn send_entries(&mut self) -> Outcome<()> {
        let wanted = (self.next_index..self.cut).map(|index| (index, Load::AllParts));
        let mut entries = match self.node.host.log.read(wanted, PAGE_BYTES).await {
            Ok(entries) => entries,
            Err(error) => vec![mended(&self.node, error).await?],
        };
        let mut skipped = Vec::new();
        for entry in &mut entries {
            self.stubs.account_for(entry, &mut skipped).await?;
        }
        self.next_index += entries.len() as u64;
        self.pin.move_to(self.next_index);
        let fingerprint = entries.last().map_or(0, fingerprint);
        let page = blocking(move || Page::Entries(entries).encode()).await;
        let entries = BackupEntries { page, end_index: self.next_index, fingerprint, skipped };
        self.send(Part::Entries(entries)).await
    }

    async fn send(&self, part: Part) -> Outcome<()> {
        let sent = self.out.send_timeout(Ok(BackupResponse { part: Some(part) }), CALLER_PATIENCE);
        sent.await.map_err(|_| ApiError::unavailable("the backup was not read for too long; go on"))
    }
}

/// The index after the snapshot's last entry, and its file, all of which has been checked.
async fn open_snapshot(node: &Node) -> Result<Option<(u64, File)>> {
    let (store, [path, _]) =
        (node.host.store.clone(), snapshot_paths(&node.host.dir.checkpoint_dir()));
    blocking(move || {
        let Some((applied, mut file)) = store.snapshot()? else { return Ok(None) };
        if let Err(error) = Reader::new(&path, BufReader::new(&file)).and_then(Reader::verify) {
            // The caller tries again, and then gets the file as restored from its twin.
            return store.scrub_checkpoints().and(Err(error));
        }
        file.rewind().or_cannot("read", &path)?;
        Ok(Some((LogId::next_index(applied.last), file)))
    })
    .await
}

/// An index up to which the log has the committed entries, from `known_end` on.
async fn applied_end(node: &Node, known_end: u64) -> Outcome<u64> {
    let (store, applied_end) = (node.host.store.clone(), node.host.store.applied_end());
    // A peer's snapshot is applied before the entries that it replaces are purged.
    if LogId::next_index(blocking(move || store.snapshot_id()).await) > known_end {
        return Err(overtaken());
    }
    Ok(applied_end)
}

/// A node that was put back from a copy of its files has the same cluster id, and other entries.
async fn has_same_past(node: &Node, request: &BackupRequest) -> Outcome<bool> {
    let last = match node.host.log.read_one(request.end_index - 1, Load::NoParts).await {
        Ok(last) => last,
        Err(error) => mended(node, error).await?,
    };
    Ok(fingerprint(&last) == request.fingerprint)
}

/// A command's body has the time at which it was proposed.
fn fingerprint(entry: &Entry) -> u64 {
    xxh3_64_with_seed(&entry.body, entry.id.term)
}

/// The entry that could not be read, with stubs for the parts that are damaged.
async fn mended(node: &Node, error: ReadError) -> Outcome<Entry> {
    let (index, path) = match error {
        ReadError::Damaged { remains: Some(entry), .. } => return Ok(entry.without_damage()),
        ReadError::Damaged { index, path, .. } => (index, path),
        ReadError::Absent(_) => return Err(overtaken()),
        ReadError::Failed(error) => return Err(error.into()),
    };
    let restored = node.repairer.restore(index, None, true).await;
    restored.entry.map(Entry::without_damage).ok_or_else(|| {
        let what = format!("log entry {index} in {} is damaged", path.display());
        no_good_copy(what, restored.is_final, "see `forebay doctor`")
    })
}

fn overtaken() -> ApiError {
    ApiError::unavailable(
        "the log was purged past the backup, which must start from a later checkpoint",
    )
}

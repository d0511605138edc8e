//! Sees each batch through to an answer, and keeps the notes that let another holder go on with it.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;

use super::backoff::Backoff;
use super::batch::{Batch, Sender};
use super::queue::{Entry, Queue};
use super::receiver::{Receiver, Verdict};
use super::settings::Settings;
use crate::runtime::Reporter;
use crate::sink::{Delivery, Holder, Identity, Notebook, OpenBatch, Progress, Session};
use crate::{Error, ErrorKind, Result, format};

const PARKED_WARNING: &str = "parked";

/// What is in the notebook. This is a stored format.
#[derive(Clone, PartialEq, Message)]
struct Notes {
    #[prost(message, optional, tag = "1")]
    progress: Option<Progress>,
    /// The group's, for which `live` holds.
    #[prost(uint64, tag = "2")]
    seek_count: u64,
    #[prost(message, required, tag = "3")]
    live: Cursor,
    /// Of the replay that starts at the progress's `replayed`.
    #[prost(message, required, tag = "4")]
    replay: Cursor,
}

/// The receiver has taken every entry before the place `start`, and may have those up to `end`.
#[derive(Clone, Copy, PartialEq, Message)]
struct Cursor {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
    #[prost(uint64, optional, tag = "3")]
    first_row: Option<u64>,
    #[prost(bool, tag = "4")]
    is_to_be_parked: bool,
}

impl Cursor {
    fn at(place: u64) -> Self {
        Self { start: place, end: place, ..Self::default() }
    }

    fn open_batch(&self) -> OpenBatch {
        let Self { start, end, first_row, is_to_be_parked } = *self;
        OpenBatch { offsets: start..end, first_row, is_to_be_parked }
    }
}

pub(super) struct WebhookSession {
    receiver: Receiver,
    sender: Sender,
    writer: format::Writer,
    queue: Queue,
    notebook: Notebook,
    notes: Notes,
    reporter: Reporter,
    sink_name: String,
    max_retry_wait: Duration,
    parks: bool,
    /// How many changes of a replay have been written since the last commit. No commit has both kinds.
    replayed: u64,
    /// Of the source transaction that the last change was in.
    position: String,
}

impl WebhookSession {
    pub fn new(
        receiver: Receiver,
        settings: &Settings,
        identity: &Identity,
        Holder { stream_id, seek_count, notebook, reporter, .. }: Holder,
    ) -> Result<Self> {
        let notebook = notebook.ok_or_else(|| Error::stop("a webhook needs a notebook"))?;
        let mut notes = Notes::decode(notebook.last()).map_err(|_| {
            Error::stop("another program has written the sink's notes; add the sink afresh")
        })?;
        if notes.seek_count != seek_count {
            notes = Notes { seek_count, live: Cursor::default(), ..notes };
        }
        let (pipeline, sink_id) = (identity.pipeline.clone(), identity.id.clone());
        Ok(Self {
            receiver,
            sender: Sender {
                pipeline,
                sink_id,
                stream_id,
                seek_count,
                is_array: settings.is_array,
            },
            writer: settings.format.writer(&identity.pipeline),
            queue: Queue { entries: Default::default(), limits: settings.limits },
            notebook,
            notes,
            reporter,
            sink_name: identity.sink.clone(),
            max_retry_wait: settings.max_retry_wait,
            parks: settings.parks,
            replayed: 0,
            position: String::new(),
        })
    }

    pub fn progress(&self) -> Option<Progress> {
        self.notes.progress.clone()
    }

    fn is_replay(&self) -> bool {
        self.replayed > 0
    }

    fn cursor(&mut self) -> &mut Cursor {
        if self.is_replay() { &mut self.notes.replay } else { &mut self.notes.live }
    }

    async fn save_notes(&self) -> Result<()> {
        self.notebook.write(self.notes.encode_to_vec().into()).await
    }

    fn enqueue(&mut self, delivery: &Delivery) -> Result<()> {
        let place = if delivery.is_replay { self.replayed } else { delivery.offset };
        self.replayed += u64::from(delivery.is_replay);
        // The change that ended the transaction before may have been parked.
        let position = delivery.change.id.as_ref().map_or("", |id| &id.position);
        if self.position != position {
            position.clone_into(&mut self.position);
            self.end_transaction();
        }
        let mut text = Vec::new();
        if place >= self.cursor().start {
            self.writer.write(delivery, &mut text)?;
        }
        if !text.is_empty() {
            let (offset, is_row) = (delivery.offset, delivery.is_row());
            let lines = memchr::memchr_iter(b'\n', &text).count();
            let entry = Entry { place, offset, text, lines, is_row, ends_transaction: false };
            self.queue.entries.push_back(entry);
        }
        if delivery.ends_transaction {
            self.end_transaction();
        }
        Ok(())
    }

    fn end_transaction(&mut self) {
        if let Some(last) = self.queue.entries.back_mut() {
            last.ends_transaction = true;
        }
    }

    async fn post_ready(&mut self, is_all: bool) -> Result<()> {
        loop {
            let open_end = self.cursor().end;
            let Some(count) = self.queue.next_cut(open_end, is_all) else { return Ok(()) };
            self.post(count).await?;
        }
    }

    /// Posts the first `count` entries, or fewer if they are too large, until they are taken or refused.
    async fn post(&mut self, mut count: usize) -> Result<()> {
        let mut batch = self.begin(count);
        let mut backoff = Backoff::new(self.max_retry_wait);
        loop {
            // A holder that has been replaced fails here, so it never posts an old batch after new ones.
            self.save_notes().await?;
            match self.receiver.post(&batch).await? {
                Verdict::Taken => break,
                Verdict::Later { cause, retry_after } => {
                    let wait = backoff.next(retry_after, rand::random());
                    let error = Error::transient(format!("{cause}; next try in {wait:.1?}"));
                    self.reporter.retrying(&error.context(self.describe(count)));
                    tokio::time::sleep(wait).await;
                }
                Verdict::TooLarge(_) if count > 1 => {
                    count = self.queue.shrink(count);
                    batch = self.begin(count);
                }
                Verdict::TooLarge(cause) | Verdict::Refused(cause) => {
                    return Err(self.refuse(count, &cause).await?);
                }
                Verdict::Misdirected(cause) => return Err(self.stop_at_batch(count, &cause)),
            }
        }
        self.queue.entries.drain(..count);
        *self.cursor() = Cursor::at(self.cursor().end);
        self.reporter.running();
        Ok(())
    }

    /// Makes the first `count` entries, at least one, the open batch.
    fn begin(&mut self, count: usize) -> Batch {
        let is_replay = self.is_replay();
        let entries = &self.queue.entries.make_contiguous()[..count];
        let batch = Batch::new(&self.sender, entries, is_replay);
        *self.cursor() = Cursor {
            start: entries[0].place,
            end: entries[count - 1].place + 1,
            first_row: entries.iter().find(|entry| entry.is_row).map(|entry| entry.place),
            is_to_be_parked: false,
        };
        batch
    }

    async fn refuse(&mut self, count: usize, cause: &str) -> Result<Error> {
        let name = format!("{} {}", self.sender.pipeline, self.sink_name);
        let fix = if self.is_replay() {
            "the batches before it were delivered, and the next replay goes on from it".to_owned()
        } else if self.parks {
            let warning = format!("{} was parked: {cause}", self.describe(count));
            tracing::warn!("{warning}");
            self.reporter.warn(PARKED_WARNING, Some(warning));
            self.notes.live.is_to_be_parked = true;
            self.save_notes().await?;
            "it is to be parked".to_owned()
        } else {
            format!("mend the receiver, or set the batch aside with `forebay sink park {name}`")
        };
        Ok(self.stop_at_batch(count, &format!("{cause}; {fix}")))
    }

    fn stop_at_batch(&self, count: usize, cause: &str) -> Error {
        let mut error = Error::stop(cause).context(self.describe(count));
        if !self.is_replay() {
            error.kind = ErrorKind::Refused { offset: self.notes.live.open_batch().blamed() };
        }
        error
    }

    fn describe(&self, count: usize) -> String {
        match [0, count - 1].map(|at| self.queue.entries[at].offset) {
            [first, last] if first == last => format!("the batch of offset {first}"),
            [first, last] => format!("the batch of offsets {first} to {last}"),
        }
    }
}

#[async_trait]
impl Session for WebhookSession {
    async fn write(&mut self, deliveries: &[Delivery]) -> Result<()> {
        deliveries.iter().try_for_each(|delivery| self.enqueue(delivery))?;
        self.post_ready(false).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>> {
        self.end_transaction();
        self.post_ready(true).await?;
        // All that was left of it has been parked.
        if self.notes.live.end <= progress.offset {
            self.notes.live = Cursor::at(progress.offset);
        }
        let earlier = self.notes.progress.replace(progress.clone());
        if earlier.is_some_and(|earlier| earlier.replayed != progress.replayed) {
            self.notes.replay = Cursor::default();
            self.reporter.warn(PARKED_WARNING, None);
        }
        self.replayed = 0;
        self.save_notes().await?;
        self.reporter.running();
        Ok(None)
    }

    fn open_batch(&self) -> Option<OpenBatch> {
        Some(self.notes.live.open_batch()).filter(|batch| !batch.offsets.is_empty())
    }
}

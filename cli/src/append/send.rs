//! Sends chunks of lines, and on any failure finds out what became of those already sent.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use forebay_client::{Commit, Producer, Record, Transaction};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use indicatif::ProgressBar;
use tokio::time::sleep;

use super::input::Chunks;
use super::lines::{Chunk, Prefix};
use super::position::FilePosition;
use super::tally::Tally;
use crate::interrupt::Interrupts;
use crate::terminal::note;

/// The producer bounds the bytes in flight. This bounds the bookkeeping when chunks are tiny.
const MAX_UNANSWERED_CHUNKS: usize = 4096;
/// How long an interrupted run waits to learn the fate of what it has sent.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Upload<'a> {
    pub producer: &'a Producer,
    pub stream: &'a str,
    pub subject: &'a str,
    /// Set when commits carry the place in the file.
    pub position_stream_id: Option<&'a str>,
    pub interrupts: Interrupts,
}

impl Upload<'_> {
    pub async fn run(&self, chunks: Chunks, atomic: bool, tally: &mut Tally) -> Result<()> {
        let watch = self.watch(tally.progress.clone());
        let send = async {
            if atomic {
                self.send_as_one(chunks, tally).await
            } else {
                self.send_each(chunks, tally).await
            }
        };
        tokio::select! {
            outcome = send => outcome,
            never = watch => match never {},
        }
    }

    async fn send_each(&self, mut chunks: Chunks, tally: &mut Tally) -> Result<()> {
        let mut unanswered = FuturesOrdered::new();
        let send = async {
            loop {
                tokio::select! {
                    biased;
                    Some((count, answer)) = unanswered.next() => tally.answered(count, answer)?,
                    chunk = chunks.next(), if unanswered.len() < MAX_UNANSWERED_CHUNKS => {
                        let Some(Chunk { lines, prefix }) = chunk? else {
                            return Ok(());
                        };
                        let count = lines.len() as u64;
                        let records = lines.into_iter().map(|line| self.record(line));
                        let position = self.position(prefix);
                        let ticket = self.producer.send_each(self.stream, records, position).await?;
                        tally.sent(count);
                        unanswered.push_back(ticket.map(move |answer| (count, answer)));
                    }
                }
            }
        };
        let sent = self.unless_interrupted(send).await;

        let settle = async {
            let mut settled = Ok(());
            while let Some((count, answer)) = unanswered.next().await {
                settled = settled.and(tally.answered(count, answer));
            }
            Ok(settled?)
        };
        let settled = self.unless_given_up(settle).await;
        sent.and(settled)
    }

    async fn send_as_one(&self, chunks: Chunks, tally: &mut Tally) -> Result<()> {
        let mut transaction = self.producer.begin();
        let staged = self.unless_interrupted(self.stage(&mut transaction, chunks, tally)).await;
        let Ok(Some((count, prefix))) = staged else {
            // If the abort is lost, the transaction's timeout does the same.
            let _ = self.unless_given_up(async { Ok(transaction.abort().await?) }).await;
            return staged.map(|_| ());
        };
        let commit = match self.position(prefix) {
            Some(position) => Commit::new().position(position),
            None => Commit::new(),
        };
        let ticket =
            self.unless_interrupted(async { Ok(transaction.commit_with(commit).await?) }).await?;
        tally.sent(count);
        self.unless_given_up(async { Ok(tally.answered(count, ticket.await)?) }).await
    }

    /// Returns how many records there were and where the last one ends, unless there were none.
    async fn stage(
        &self,
        transaction: &mut Transaction,
        mut chunks: Chunks,
        tally: &Tally,
    ) -> Result<Option<(u64, Prefix)>> {
        let mut count = 0;
        let mut end = None;
        while let Some(Chunk { lines, prefix }) = chunks.next().await? {
            count += lines.len() as u64;
            for line in lines {
                transaction.send(self.stream, self.record(line)).await?;
            }
            end = Some(prefix);
            tally.staged(count);
        }
        Ok(end.map(|prefix| (count, prefix)))
    }

    fn record(&self, line: Bytes) -> Record {
        Record::new(line).subject(self.subject)
    }

    fn position(&self, prefix: Prefix) -> Option<Bytes> {
        Some(FilePosition { stream_id: self.position_stream_id?.to_owned(), prefix }.encode())
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.interrupts.first() => Err(anyhow!("interrupted")),
            outcome = work => outcome,
        }
    }

    /// Like [`unless_interrupted`](Self::unless_interrupted), but `work` gets a moment to finish.
    async fn unless_given_up<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let patience = async {
            self.interrupts.first().await;
            let _ = tokio::time::timeout(SETTLE_TIMEOUT, self.interrupts.second()).await;
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = patience => Err(anyhow!("interrupted")),
        }
    }

    /// Keeps the progress line alive, and explains the first wait for room.
    async fn watch(&self, progress: ProgressBar) -> Infallible {
        let mut explained = false;
        loop {
            sleep(WATCH_INTERVAL).await;
            progress.tick();
            if !explained && self.producer.is_pushed_back() {
                explained = true;
                let stream = self.stream;
                progress.suspend(|| {
                    note(format!(
                        "Pushed back: stream {stream:?} or a node's disk is full. Waiting for \
                         groups to read on, or for a higher --max-bytes (`forebay stream edit`)."
                    ));
                });
            }
        }
    }
}

//! Appends: staging records, and giving them their offsets.

use forebay_proto::limits::check;

use super::{Effect, MAX_TRANSACTION_STREAMS, Outcome, Room, WINDOW, too_large};
use crate::pb::append::Action;
use crate::pb::row::Source;
use crate::pb::{
    AbortCause, Answer, Append, Appended, Chunk, Row, Staged, State, Stream, Transaction, Write,
};
use crate::planted::{self, Bug};

impl State {
    /// The entry that began the open transaction which this request continues.
    pub(crate) fn begin_index(&self, append: &Append) -> Option<u64> {
        self.producers.get(&append.producer)?.open.get(&append.transaction?).copied()
    }

    pub(super) fn append(
        &mut self,
        index: u64,
        append: Append,
        effects: &mut Vec<Effect>,
    ) -> Outcome<Answer> {
        if let Some(answer) = self.settled(&append) {
            return answer;
        }
        let is_fooled =
            self.producers.get(&append.producer).is_some_and(|p| p.is_fooled_by(&append));
        if !append.producer.is_empty() && !is_fooled {
            self.producer_at(&append.producer, append.epoch)?.check_turn(&append)?;
        }
        let begun = self.begin_index(&append);
        self.check_writes(&append, begun)?;
        self.check_attachments(&append)?;

        let mut answer =
            Answer { fingerprint: append.fingerprint, time_us: self.time_us, appended: Vec::new() };
        match (append.action(), begun) {
            (Action::Stage, _) if planted::is_on(Bug::PartialTransaction) => {
                self.commit_direct(index, &append, effects);
                let without_records = Append { writes: Vec::new(), ..append.clone() };
                self.stage(index, begun.unwrap_or(index), &without_records, effects);
            }
            (Action::Stage, _) => self.stage(index, begun.unwrap_or(index), &append, effects),
            (Action::Abort, Some(begin_index)) => self.abort(begin_index, None),
            (Action::Abort, None) => {}
            (Action::Commit, Some(begin_index)) => {
                self.stage(index, begin_index, &append, effects);
                answer.appended = self.commit_staged(index, begin_index, effects);
            }
            (Action::Commit, None) => answer.appended = self.commit_direct(index, &append, effects),
        }
        self.attach(&append, &answer.appended, effects)?;
        if let Some(producer) = self.producers.get_mut(&append.producer).filter(|_| !is_fooled) {
            producer.next_sequence += 1;
            producer.active_time_us = self.time_us;
            if producer.answers.len() == WINDOW {
                producer.answers.remove(0);
            }
            producer.answers.push(answer.clone());
        }
        Ok(answer)
    }

    fn check_writes(&mut self, append: &Append, begun: Option<u64>) -> Outcome<()> {
        let mut full = Ok(());
        for write in &append.writes {
            let name = &write.stream_ref().name;
            let stream = self.stream(write.stream_ref())?;
            match stream.room_for(write, begun, 0) {
                Room::Enough => {}
                Room::Short(_) => full = Err(stream.full(name)),
                Room::Never => {
                    let error = too_large(&format!(
                        "stream {name:?}, whose max-bytes is {}",
                        stream.max_bytes
                    ));
                    // The one refusal that changes the state: nobody will come back for this space.
                    begun
                        .into_iter()
                        .for_each(|begun| self.abort(begun, Some(AbortCause::TooLarge)));
                    return Err(error);
                }
            }
        }
        full?;
        let staged = begun
            .and_then(|begun| self.transactions.get(&begun))
            .map_or(&[][..], |open| &open.streams);
        let is_new =
            |write: &&Write| write.record_count > 0 && !staged.contains(&write.stream_ref().name);
        let streams = staged.len() + append.writes.iter().filter(is_new).count();
        check("streams in a transaction", streams, MAX_TRANSACTION_STREAMS, "split it")
    }

    fn stage(&mut self, index: u64, begin_index: u64, append: &Append, effects: &mut Vec<Effect>) {
        let transaction = self.transactions.entry(begin_index).or_insert_with(|| Transaction {
            producer: append.producer.clone(),
            id: append.sequence,
            ..Transaction::default()
        });
        transaction.last_sequence = append.sequence;
        if let Some(producer) = self.producers.get_mut(&append.producer) {
            producer.open.insert(transaction.id, begin_index);
        }
        for (name, mut chunk) in chunks(index, append) {
            let Some(stream) = self.streams.get_mut(name) else { continue };
            if let Err(slot) = transaction.streams.binary_search(name) {
                transaction.streams.insert(slot, name.clone());
            }
            let staged = stream.staged.entry(begin_index).or_default();
            chunk.records_before = staged.records;
            staged.records += u64::from(chunk.record_count);
            staged.bytes += u64::from(chunk.stored_bytes);
            effects.push(Effect::Chunk { stream_number: stream.number, begin_index, chunk });
        }
    }

    /// Takes the same time whatever the size of the transaction: one row names all its chunks.
    fn commit_staged(
        &mut self,
        index: u64,
        begin_index: u64,
        effects: &mut Vec<Effect>,
    ) -> Vec<Appended> {
        let names = self.transactions.get(&begin_index).map(|open| open.streams.clone());
        let stamp = self.stamp(index);
        let publish = |name: String| {
            let stream = self.streams.get_mut(&name)?;
            let size = *stream.staged.get(&begin_index)?;
            Some(stream.publish(name, size, Source::BeginIndex(begin_index), stamp, effects))
        };
        let appended = names.into_iter().flatten().filter_map(publish).collect();
        self.abort(begin_index, None);
        appended
    }

    fn commit_direct(
        &mut self,
        index: u64,
        append: &Append,
        effects: &mut Vec<Effect>,
    ) -> Vec<Appended> {
        let stamp = self.stamp(index);
        let publish = |(name, chunk): (&String, Chunk)| {
            let size =
                Staged { records: chunk.record_count.into(), bytes: chunk.stored_bytes.into() };
            let stream = self.streams.get_mut(name)?;
            Some(stream.publish(name.clone(), size, Source::Chunk(chunk), stamp, effects))
        };
        let mut appended: Vec<_> = chunks(index, append).filter_map(publish).collect();
        appended.sort_by(|a, b| a.stream.cmp(&b.stream));
        appended
    }

    /// What all rows of the commit at `index` share. The pin takes in every open transaction, since
    /// any of them may yet write to the stream.
    fn stamp(&self, commit_index: u64) -> Row {
        let pin_index = self.transactions.keys().next().copied().unwrap_or(commit_index);
        Row { time_us: self.time_us, pin_index, commit_index, ..Row::default() }
    }
}

/// The batches of the append at `log_index`, each with its stream's name.
fn chunks(log_index: u64, append: &Append) -> impl Iterator<Item = (&String, Chunk)> {
    (0..).zip(&append.writes).filter(|(_, write)| write.record_count > 0).map(
        move |(part, write)| {
            let chunk = Chunk {
                log_index,
                part,
                records_before: 0,
                record_count: write.record_count,
                stored_bytes: write.stored_bytes,
                uncompressed_bytes: write.uncompressed_bytes,
                compression: write.compression,
            };
            (&write.stream_ref().name, chunk)
        },
    )
}

impl Stream {
    /// Gives records their offsets.
    fn publish(
        &mut self,
        name: String,
        size: Staged,
        source: Source,
        stamp: Row,
        effects: &mut Vec<Effect>,
    ) -> Appended {
        let start_offset = self.end_offset;
        self.end_offset += size.records;
        self.end_bytes += size.bytes;
        let row = Row {
            start_offset,
            end_offset: self.end_offset,
            end_bytes: self.end_bytes,
            source: Some(source),
            ..stamp
        };
        effects.push(Effect::Row { stream_number: self.number, row });
        effects.push(Effect::Wake { stream_number: self.number });
        Appended { stream: name, start_offset, end_offset: self.end_offset }
    }
}

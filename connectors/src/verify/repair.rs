//! Puts the source's rows in the target, through the sink's own session.
//!
//! The rows were read at some offset in a known range. The sink writes them at its own offset, so it
//! first takes them through the changes in between. Those of the range that the rows have seen already
//! do no harm when they are applied again in order.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use forebay_client::Client;

use super::changes::Changes;
use super::flow::Flow;
use super::judge::Guilty;
use super::pair::{KeyId, Pair, Touch};
use super::side::Side;
use super::{Halt, Key, SinkTask};
use crate::reduce::is_whole;
use crate::sink::Delivery;
use crate::v1::value::Kind;
use crate::v1::{Change, DifferenceKind, Operation, Row};
use crate::{Error, Result};

const BATCH_ROWS: usize = 2000;
const BATCH_BYTES: usize = 4 * 1024 * 1024;
/// A batch that is refused is halved, so that one bad row does not hold up the rest.
const MAX_REFUSALS: u32 = 40;

pub(crate) struct Repair {
    pair: Arc<Pair>,
    rows: HashMap<KeyId, Mend>,
    /// The source was read as of one of these offsets.
    read_within: Range<u64>,
}

#[derive(Clone)]
struct Mend {
    key: Key,
    row: Option<Row>,
    is_repeated: bool,
    /// A change has been met that the sink has yet to apply, so later ones do not count.
    is_final: bool,
}

/// Returns the last reason for which a row could not be written.
pub(super) async fn mend(
    pair: &Arc<Pair>,
    source: &mut Side,
    flow: &mut Flow<'_>,
    sink: &dyn SinkTask,
    different: &mut [Guilty],
) -> Result<Option<Error>, Halt> {
    // A row that should not be there may hold another's unique value.
    different.sort_by_key(|guilty| guilty.mismatch.kind != DifferenceKind::Extra);
    let (mut batches, mut refusals, mut refusal) = (batches(different), 0, None);
    while let Some(batch) = batches.pop().filter(|_| refusals < MAX_REFUSALS) {
        let start = flow.sink_offset().await?;
        // A row from before a change that the sink has applied would undo it.
        if let Err(error) = flow.wait_until_visible(&pair.source).await {
            return Ok(Some(error));
        }
        let rows = read(pair, source, batch).await?;
        let end = flow.catch_up_on(&pair.source).await?;
        // It may be stopped by one of these rows.
        _ = sink.reach(end).await;
        let repair = Repair { pair: pair.clone(), rows, read_within: start..end };
        if let Err(error) = sink.repair(Arc::new(repair)).await {
            (refusals, refusal) = (refusals + 1, Some(error));
            let (first, second) = batch.split_at(batch.len() / 2);
            if !first.is_empty() {
                batches.extend([second, first]);
            }
        }
    }
    Ok(refusal)
}

/// The last comes first.
fn batches(mut rest: &[Guilty]) -> Vec<&[Guilty]> {
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let mut bytes = 0;
        let fits = rest.iter().take(BATCH_ROWS).take_while(|guilty| {
            bytes += guilty.bytes;
            bytes <= BATCH_BYTES
        });
        let (batch, later) = rest.split_at(fits.count().max(1));
        batches.push(batch);
        rest = later;
    }
    batches.reverse();
    batches
}

async fn read(pair: &Pair, source: &mut Side, batch: &[Guilty]) -> Result<HashMap<KeyId, Mend>> {
    let (mut rows, mut keys) = (HashMap::new(), Vec::new());
    for Guilty { suspect, is_repeated, .. } in batch {
        let (key, is_repeated) = (suspect.source_key.clone(), *is_repeated);
        rows.insert(suspect.id, Mend { key, row: None, is_repeated, is_final: false });
        keys.push(&suspect.source_key);
    }
    let mut take = |_, row: Row| {
        if let Some(mend) = rows.get_mut(&pair.source_id(&row)) {
            mend.row = Some(row);
        }
    };
    source.look_up(&keys, &mut take).await?;
    Ok(rows)
}

impl Repair {
    /// What a sink at this offset is to write. It leaves out what it cannot be sure of, which the
    /// verification then finds again.
    pub(crate) async fn deliveries(
        &self,
        client: &Client,
        (stream, sink_id): (&str, &str),
        offset: u64,
    ) -> Result<Vec<Delivery>> {
        let rows = match self.rows_at(client, stream, sink_id, offset).await {
            Ok(rows) => rows,
            Err(Halt::Failed(error)) => return Err(error),
            Err(_) => return Ok(Vec::new()),
        };
        let table = &self.pair.source;
        let delivery = |operation: Operation, before, after| Delivery {
            // As a parked change does, it comes from before the sink's progress.
            offset: offset.saturating_sub(1),
            change: Change {
                operation: operation.into(),
                table: Some(table.name().clone()),
                schema_id: table.schema_id().to_owned(),
                before,
                after,
                ..Change::default()
            },
            table: Some(table.clone()),
            is_replay: true,
            ..Delivery::default()
        };
        let (mut deletes, mut inserts) = (Vec::new(), Vec::new());
        for Mend { key, row, is_repeated, .. } in rows.into_values() {
            if row.is_none() || is_repeated {
                deletes.push(delivery(Operation::Delete, Some(self.pair.key_row(&key)), None));
            }
            inserts.extend(row.map(|row| delivery(Operation::Insert, None, Some(row))));
        }
        deletes.append(&mut inserts);
        Ok(deletes)
    }

    async fn rows_at(
        &self,
        client: &Client,
        stream: &str,
        sink_id: &str,
        offset: u64,
    ) -> Result<HashMap<KeyId, Mend>, Halt> {
        let Range { start, end } = self.read_within;
        if offset < start {
            return Err(Halt::Disturbed);
        }
        let (mut rows, table) = (self.rows.clone(), &self.pair.source);
        let offsets = start..end.max(offset);
        let mut changes = Changes::open(client, stream, sink_id, table, offsets).await?;
        while let Some((at, change)) = changes.next().await? {
            if change.operation() == Operation::Truncate {
                return Err(Halt::Disturbed);
            }
            for touch in self.pair.touches(&change) {
                let Some(mend) = rows.get_mut(&touch.id) else { continue };
                let is_known = mend.follow(&touch, at < offset);
                if !is_known || mend.row.as_ref().is_some_and(|row| !is_whole(table, row)) {
                    rows.remove(&touch.id);
                }
            }
        }
        Ok(rows)
    }
}

impl Mend {
    /// Returns whether it is still known what to write.
    fn follow(&mut self, touch: &Touch, is_applied: bool) -> bool {
        if self.is_final {
            return true;
        }
        if !is_applied {
            // The sink is stuck before the change. With the row there or not as the change expects, it
            // and the later ones end in the right row.
            self.is_final = true;
            self.row.take_if(|_| !touch.was_there);
            return self.row.is_some() == touch.was_there;
        }
        let earlier = self.row.take().filter(|_| touch.was_there);
        self.row = touch.after.cloned();
        if let Some((row, earlier)) = self.row.as_mut().zip(earlier) {
            for (value, earlier) in row.values.iter_mut().zip(earlier.values) {
                if matches!(value.kind, Some(Kind::Unchanged(_))) {
                    *value = earlier;
                }
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::Value;

    /// A negative number stands for a value that was not sent.
    fn row(values: [i64; 2]) -> Row {
        let kind = |n| if n < 0 { Kind::Unchanged(true) } else { Kind::Integer(n) };
        Row { values: values.map(|n| Value { kind: Some(kind(n)) }).into() }
    }

    /// Each change is whether the row was there, the new row, and whether the sink has applied it.
    fn follow(read: Option<Row>, changes: &[(bool, Option<Row>, bool)]) -> Option<Option<Row>> {
        let mut mend = Mend { key: Vec::new(), row: read, is_repeated: false, is_final: false };
        let is_known = changes.iter().all(|(was_there, after, is_applied)| {
            let touch = Touch { id: 0, was_there: *was_there, before: None, after: after.as_ref() };
            mend.follow(&touch, *is_applied)
        });
        is_known.then_some(mend.row)
    }

    #[test]
    fn a_repair_undoes_no_change_that_the_sink_has_applied() {
        let read = || Some(row([2, 7]));
        let updates = [1, 2, 3].map(|n| (true, Some(row([n, -1])), true));
        assert_eq!(follow(read(), &updates), Some(Some(row([3, 7]))));
        assert_eq!(follow(read(), &[(true, None, true)]), Some(None));
        assert_eq!(follow(None, &[(false, read(), true)]), Some(read()));
        // The row that moves here has its own large value.
        assert_eq!(follow(read(), &[(false, Some(row([4, -1])), true)]), Some(Some(row([4, -1]))));
    }

    #[test]
    fn a_stuck_sink_gets_the_row_that_its_next_change_expects() {
        let read = || Some(row([2, 7]));
        assert_eq!(follow(read(), &[(false, read(), false), (true, read(), false)]), Some(None));
        assert_eq!(follow(read(), &[(true, None, false), (false, read(), false)]), Some(read()));
        assert_eq!(follow(None, &[(true, None, false)]), None);
    }
}

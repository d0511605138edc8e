//! Writes parked changes to the target, in the shape that their tables have now.

use std::sync::Arc;

use super::parking::{Parking, is_row, voids_rows};
use crate::sink::{Delivery, Progress, Session};
use crate::v1::{Column, Row, Value, value};
use crate::{Result, Table};

const BATCH_BYTES: usize = 1024 * 1024;

/// Writes those that the target has passed, and returns the offset after them in their stream.
pub(super) async fn replay(
    parking: &mut Parking<'_>,
    session: &mut dyn Session,
    progress: &Progress,
) -> Result<u64> {
    let mut reader = parking.read(progress.replayed).await?;
    let (mut table_changes, mut end) = (Vec::new(), reader.next_offset());
    while let Some((parked_at, delivery)) = parking.next(&mut reader).await?
        && delivery.offset < progress.offset
    {
        end = parked_at + 1;
        table_changes.extend(Some(delivery).filter(|delivery| !is_row(delivery)));
    }

    let mut reader = parking.read(progress.replayed).await?;
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some((parked_at, delivery)) = parking.next(&mut reader).await?
        && parked_at < end
    {
        bytes += prost::Message::encoded_len(&delivery.change);
        batch.extend(
            Some(delivery).filter(is_row).and_then(|row| bring_forward(row, &table_changes)),
        );
        if bytes >= BATCH_BYTES && !batch.is_empty() {
            session.write(&std::mem::take(&mut batch)).await?;
            bytes = 0;
        }
    }
    if !batch.is_empty() {
        session.write(&batch).await?;
    }
    Ok(end)
}

/// Takes a row's change through the later changes of its table. `None` if one made it void.
fn bring_forward(mut row: Delivery, table_changes: &[Delivery]) -> Option<Delivery> {
    let mut table = row.table.clone()?;
    for later in table_changes.iter().filter(|later| later.offset > row.offset) {
        let is_same = |new: &&Arc<Table>| new.schema().table_id == table.schema().table_id;
        let Some(new) = later.table.as_ref().filter(is_same) else { continue };
        if voids_rows(later) {
            return None;
        }
        for image in row.change.before.iter_mut().chain(&mut row.change.after) {
            let values = new.columns().iter().map(|column| value_of(column, &table, image));
            *image = Row { values: values.collect() };
        }
        table = new.clone();
    }
    row.change.table = Some(table.name().clone());
    row.change.schema_id = table.schema_id().to_owned();
    Some(Delivery { table: Some(table), is_replay: true, ..row })
}

fn value_of(column: &Column, old: &Table, image: &Row) -> Value {
    match old.columns().iter().zip(&image.values).find(|(known, _)| known.id == column.id) {
        Some((_, value)) => value.clone(),
        None if column.generation_expression.is_empty() => {
            column.initial_value.clone().unwrap_or_default()
        }
        None => Value { kind: Some(value::Kind::Unchanged(true)) },
    }
}

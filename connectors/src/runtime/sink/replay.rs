//! Writes parked changes to the target, in the shape that their tables have now. A sink that sends
//! batches gets them as they were.

use super::backlog::voids_rows;
use super::parking::Parking;
use crate::sink::{Delivery, Progress, Session};
use crate::v1::user_type::Definition;
use crate::v1::{Column, Row, UserType, Value, value};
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
        table_changes.extend(Some(delivery).filter(|delivery| !delivery.is_row()));
    }

    let mut reader = parking.read(progress.replayed).await?;
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some((parked_at, delivery)) = parking.next(&mut reader).await?
        && parked_at < end
    {
        bytes += prost::Message::encoded_len(&delivery.change);
        if parking.is_for_batches() {
            batch.push(Delivery { is_replay: true, ..delivery });
        } else if delivery.is_row() {
            batch.extend(bring_forward(delivery, &table_changes)?);
        }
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
fn bring_forward(mut row: Delivery, table_changes: &[Delivery]) -> Result<Option<Delivery>> {
    let Some(mut table) = row.table.clone() else { return Ok(None) };
    let (table_id, offset) = (table.schema().table_id.clone(), row.offset);
    let later = table_changes.iter().filter(|later| later.offset > offset);
    let later = later.filter_map(|later| Some((later, later.table.as_ref()?)));
    let later = later.filter(|(_, new)| new.schema().table_id == table_id);
    if later.clone().any(|(change, _)| voids_rows(change)) {
        return Ok(None);
    }
    for (_, new) in later {
        if !table.schema().types.iter().all(|old| keeps_values(old, new)) {
            return Err(row.refused(
                "one of its types has changed since it was parked; bring the table up to date \
                 with `forebay pipeline recopy --sink`",
            ));
        }
        for image in row.change.before.iter_mut().chain(&mut row.change.after) {
            let values = new.columns().iter().map(|column| value_of(column, &table, image));
            *image = Row { values: values.collect() };
        }
        table = new.clone();
    }
    row.change.table = Some(table.name().clone());
    row.change.schema_id = table.schema_id().to_owned();
    Ok(Some(Delivery { table: Some(table), is_replay: true, ..row }))
}

/// Whether the text of each value of the type still means the same in `table`.
fn keeps_values(old: &UserType, table: &Table) -> bool {
    let new = table.schema().types.iter().find(|new| new.id == old.id);
    new.is_none_or(|new| match (&old.definition, &new.definition) {
        (Some(Definition::Enumeration(old)), Some(Definition::Enumeration(new))) => {
            old.labels.iter().all(|label| new.labels.contains(label))
        }
        (old, new) => old == new,
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Change, EnumLabel, EnumType, Operation, TableName, TableSchema};

    /// A change of a table whose one type is an enum with these labels, numbered from 0.
    fn change(offset: u64, operation: Operation, labels: &[&str]) -> Delivery {
        let labels = (0..).zip(labels).map(|(id, text)| EnumLabel { id, text: (*text).into() });
        let definition = Some(Definition::Enumeration(EnumType { labels: labels.collect() }));
        let types = vec![UserType { definition, ..UserType::default() }];
        let schema = TableSchema { table: Some(TableName::default()), types, ..Default::default() };
        let change = Change { operation: operation.into(), ..Change::default() };
        let table = Some(Table::new(schema).unwrap());
        Delivery { offset, change, table, ..Delivery::default() }
    }

    #[test]
    fn a_row_is_not_replayed_once_its_labels_mean_something_else() {
        let row = || change(5, Operation::Insert, &["a", "b"]);
        let altered = |labels| change(6, Operation::SchemaChange, labels);
        assert!(bring_forward(row(), &[altered(&["a", "b", "c"])]).unwrap().unwrap().is_replay);
        let error = bring_forward(row(), &[altered(&["b", "a"])]).unwrap_err();
        assert!(error.to_string().contains("recopy"), "{error}");
        let copied_again = [altered(&["b", "a"]), change(7, Operation::CopyBegin, &["b", "a"])];
        assert!(bring_forward(row(), &copied_again).unwrap().is_none());
    }
}

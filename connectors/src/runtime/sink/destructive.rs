//! Which changes lose data in a target.

use crate::sink::Delivery;
use crate::v1::Operation;

/// What the change destroys, if anything.
pub(super) fn harm(delivery: &Delivery) -> Option<String> {
    match delivery.change.operation() {
        Operation::Truncate => return Some("removes every row".to_owned()),
        Operation::DropTable => return Some("drops the table".to_owned()),
        Operation::SchemaChange => {}
        _ => return None,
    }
    let (old, new) = delivery.previous.as_ref().zip(delivery.table.as_ref())?;
    for column in old.columns() {
        match new.columns().iter().find(|kept| kept.id == column.id) {
            None => return Some(format!("drops column {:?}", column.name)),
            // Without a rewrite the values stay as they are.
            Some(kept) if kept.r#type != column.r#type && delivery.change.rewrites_rows => {
                return Some(format!("converts column {:?} to another type", column.name));
            }
            Some(_) => {}
        }
    }
    delivery.change.rewrites_rows.then(|| "replaces every row".to_owned())
}

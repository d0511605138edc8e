//! Writes members' changes of rows, and keeps the keys table in step, both with the sink's own writer.

use std::sync::Arc;

use super::layout::{Layout, Member, carried, origin_column};
use super::owners::keys_shape;
use super::{Host, Sql, Words, registry};
use crate::sink::Delivery;
use crate::sql_sink::{Routed, RowWriter, State, strictness, write_rows};
use crate::v1::value::Kind;
use crate::v1::{Change, Column, Operation, Row, TableName, TableSchema, Value};
use crate::{Error, ErrorKind, Result, Table};

/// How a member's rows are written, while its schema and state and the table's layout stay the same.
pub(super) struct Route<Target> {
    /// The member's.
    pub source: Arc<Table>,
    state: State,
    has_stale_rows: bool,
    has_origin: bool,
    origin: Value,
    /// In the member's rows, of the columns of `table`. The origin comes after them.
    places: Vec<usize>,
    table: Arc<Table>,
    target: Arc<Target>,
    keys: Option<Arc<Target>>,
}

pub(super) struct Waiting<'a, Target> {
    delivery: &'a Delivery,
    route: Arc<Route<Target>>,
    is_exact: bool,
}

/// Its rows are found by the origin too, so a member can touch no other's.
pub(super) async fn keys_target<H: Host>(
    host: &mut H,
    name: &TableName,
    layout: &Layout,
) -> Result<Option<Arc<H::Target>>> {
    if layout.key.is_empty() {
        return Ok(None);
    }
    let link = host.link();
    let table = Table::new(TableSchema {
        table: Some(registry::keys_name(link, &registry::merge_id(name))),
        columns: keys_shape(layout, Words(link.engine())).columns,
        key: (0..=layout.key.len() as u32).collect(),
        engine: link.engine().name().to_owned(),
        ..TableSchema::default()
    })?;
    Ok(Some(Arc::new(host.target(&table, table.name()).await?)))
}

impl<Target> Route<Target> {
    pub async fn new<H: Host<Target = Target>>(
        host: &mut H,
        source: &Arc<Table>,
        member: &Member,
        layout: &Layout,
        keys: Option<Arc<Target>>,
    ) -> Result<Self> {
        let words = Words(host.link().engine());
        let (mut places, mut columns) = (Vec::new(), Vec::new());
        for ((at, column), seat) in carried(source, words).zip(&member.seating.seats) {
            let slot = layout.slot(seat.slot).ok_or_else(registry::damaged)?;
            places.push(at);
            columns.push(Column { name: slot.column.name.clone(), ..column });
        }
        let place = |key| places.iter().position(|at| *at == key).map(|at| at as u32);
        let mut key = Vec::from_iter(source.key().filter_map(place));
        if layout.has_origin() {
            if source.has_key() {
                key.insert(0, columns.len() as u32);
            }
            columns.push(origin_column(&layout.origin_column, words));
        }
        let table = source.translated(TableSchema { columns, key, ..source.schema().clone() })?;
        Ok(Self {
            source: source.clone(),
            state: member.state,
            has_stale_rows: member.state.is_copying() && member.seating.has_stale_rows,
            has_origin: layout.has_origin(),
            origin: Value { kind: Some(Kind::Text(member.origin.as_str().into())) },
            places,
            target: Arc::new(host.target(&table, table.name()).await?),
            table,
            keys,
        })
    }

    /// As does a table with no key, until its copy ends.
    pub fn takes_only_its_copy(&self) -> bool {
        self.state == State::Copying && !self.source.has_key()
    }

    /// `None` for a change that is to be skipped.
    pub fn take<'a>(self: &Arc<Self>, delivery: &'a Delivery) -> Option<Waiting<'a, Target>> {
        // Nobody knows whether the copy still goes on, so neither kind of change may be skipped.
        let is_exact = match self.state {
            State::Interrupted => false,
            state => strictness(delivery, &self.source, state)?,
        };
        Some(Waiting { delivery, route: self.clone(), is_exact })
    }
}

impl<Target> Waiting<'_, Target> {
    /// Whether their order may be given up. With no origin column a key may pass from one member to
    /// another, and only exact changes fail if they then come in the wrong order.
    fn goes_with(&self, next: &Self) -> bool {
        let is_alike = self.is_exact == next.is_exact;
        if self.route.has_origin {
            return is_alike || !(self.delivery.is_replay || next.delivery.is_replay);
        }
        is_alike && (self.is_exact || Arc::ptr_eq(&self.route, &next.route))
    }

    fn for_table(&self) -> Delivery {
        let (route, change) = (&self.route, &self.delivery.change);
        let row = |row: &Row| {
            let own = route.places.iter().map(|&at| row.values[at].clone());
            Row { values: own.chain(route.has_origin.then(|| route.origin.clone())).collect() }
        };
        let (before, after) = (change.before.as_ref().map(row), change.after.as_ref().map(row));
        Delivery {
            table: Some(route.table.clone()),
            ..self.derive(change.operation(), before, after)
        }
    }

    /// The rows of the keys table, before and after.
    fn keys(&self) -> [Option<Row>; 2] {
        let Change { before, after, .. } = &self.delivery.change;
        [before, after].map(|row| {
            let row = row.as_ref()?;
            let key = self.route.source.key().map(|at| match (&row.values[at].kind, before) {
                (Some(Kind::Unchanged(_)), Some(before)) => before.values[at].clone(),
                _ => row.values[at].clone(),
            });
            let is_stale = Value { kind: Some(Kind::Integer(0)) };
            let values = [self.route.origin.clone()].into_iter().chain(key).chain([is_stale]);
            Some(Row { values: values.collect() })
        })
    }

    fn claim(&self, key: Row) -> Delivery {
        self.derive(Operation::CopiedRow, None, Some(key))
    }

    fn release(&self, key: Row) -> Delivery {
        self.derive(Operation::Delete, Some(key), None)
    }

    fn derive(&self, operation: Operation, before: Option<Row>, after: Option<Row>) -> Delivery {
        let change = Change { operation: operation.into(), before, after, ..Change::default() };
        Delivery { offset: self.delivery.offset, change, ..Delivery::default() }
    }
}

/// Changes of one merged table, in their order.
pub(super) async fn write<W: RowWriter>(
    link: &mut W,
    changes: &[Waiting<'_, W::Target>],
) -> Result<()> {
    for run in changes.chunk_by(Waiting::goes_with) {
        let (route, is_exact) = (&run[0].route, run[0].is_exact);
        let [before, after] = key_changes(run);
        write_keys(link, route, &before, is_exact).await.map_err(|error| explain(error, run))?;
        let deliveries = Vec::from_iter(run.iter().map(Waiting::for_table));
        let routed = run.iter().zip(&deliveries).map(|(it, delivery)| Routed {
            delivery,
            target: it.route.target.clone(),
            is_exact: it.is_exact,
        });
        write_rows(link, &routed.collect::<Vec<_>>()).await?;
        write_keys(link, route, &after, false).await?;
    }
    Ok(())
}

/// What the keys table must take before the rows are written, and what after.
fn key_changes<Target>(run: &[Waiting<'_, Target>]) -> [Vec<Delivery>; 2] {
    let (mut first, mut last, mut frees_keys) = (Vec::new(), Vec::new(), false);
    for change in run.iter().filter(|it| !it.route.has_origin || it.route.has_stale_rows) {
        let [before, after] = change.keys();
        if change.route.has_origin {
            last.extend(after.map(|key| change.release(key)));
        } else if change.is_exact {
            first.push(change.derive(change.delivery.change.operation(), before, after));
        } else {
            // A lenient change would overwrite whatever row it finds, so it claims even a key that it
            // is about to free.
            let freed = before.filter(|before| Some(before) != after.as_ref());
            frees_keys |= freed.is_some();
            first.extend(freed.iter().chain(&after).map(|key| change.claim(key.clone())));
            last.extend(freed.map(|key| change.release(key)));
            last.extend(after.filter(|_| frees_keys).map(|key| change.claim(key)));
        }
    }
    [first, last]
}

async fn write_keys<W: RowWriter>(
    link: &mut W,
    route: &Route<W::Target>,
    deliveries: &[Delivery],
    is_exact: bool,
) -> Result<()> {
    let Some(keys) = &route.keys else { return Ok(()) };
    let routed =
        deliveries.iter().map(|delivery| Routed { delivery, target: keys.clone(), is_exact });
    write_rows(link, &routed.collect::<Vec<_>>()).await
}

/// Words a refusal by the keys table for the change that it came of.
fn explain<Target>(error: Error, run: &[Waiting<'_, Target>]) -> Error {
    let is_refused =
        |it: &&Waiting<Target>| error.kind == ErrorKind::Refused { offset: it.delivery.offset };
    let Some(Waiting { delivery, route, .. }) = run.iter().find(is_refused) else { return error };
    delivery.refused(format_args!(
        "in the merged table {} this key is another table's, or that of a row that was there before; \
         park the change, or if the tables share keys, drop the merged table and add the sink again \
         with --origin-column ({error})",
        route.table.subject()
    ))
}

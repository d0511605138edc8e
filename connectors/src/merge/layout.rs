//! What is known of a merged table and of its members. The messages are a stored format.

use prost::Message;

use super::Words;
use crate::Table;
use crate::sql_sink::{Shape, State};
use crate::v1::{Column, ColumnType, TypeKind};

/// They only help to place the columns of a shard that is behind.
const MAX_FORMER_NAMES: usize = 64;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Layout {
    /// Empty if there is none.
    #[prost(string, tag = "1")]
    pub origin_column: String,
    #[prost(message, repeated, tag = "2")]
    pub slots: Vec<Slot>,
    /// The ids of the slots that every member has as its key.
    #[prost(uint32, repeated, tag = "3")]
    pub key: Vec<u32>,
    /// No id is used twice.
    #[prost(uint32, tag = "4")]
    pub last_id: u32,
    /// DDL that may or may not have run. Whoever locks the table next finishes it or gives it up.
    #[prost(message, optional, tag = "5")]
    pub pending: Option<Step>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Slot {
    /// As the target has it, with the slot's id.
    #[prost(message, required, tag = "1")]
    pub column: Column,
    /// What the members that are furthest on call it. Another slot may still have that name.
    #[prost(string, tag = "2")]
    pub wanted_name: String,
    #[prost(string, repeated, tag = "3")]
    pub former_names: Vec<String>,
    /// The user made it with a type of their choice. It keeps that, and its default.
    #[prost(bool, tag = "4")]
    pub is_users: bool,
    /// Its last member has left it, and it only waits to be dropped.
    #[prost(bool, tag = "5")]
    pub is_spent: bool,
}

/// One slot is added, changed, renamed or dropped. A rename changes nothing else of its column.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Step {
    #[prost(message, optional, tag = "1")]
    pub before: Option<Slot>,
    #[prost(message, optional, tag = "2")]
    pub after: Option<Slot>,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub sink_id: String,
    pub table_id: String,
    pub origin: String,
    pub state: State,
    pub seating: Seating,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Seating {
    #[prost(string, tag = "1")]
    pub schema_id: String,
    /// One for each of that schema's [`carried`] columns, in their order.
    #[prost(message, repeated, tag = "2")]
    pub seats: Vec<Seat>,
    /// Those that its columns have lost by a drop or a rename, the latest first.
    #[prost(string, repeated, tag = "3")]
    pub retired_names: Vec<String>,
    /// Its last copy began while it had rows.
    #[prost(bool, tag = "4")]
    pub has_stale_rows: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Seat {
    /// As the member has it.
    #[prost(message, required, tag = "1")]
    pub column: Column,
    #[prost(uint32, tag = "2")]
    pub slot: u32,
}

impl Layout {
    /// For a table that is made for its first member.
    pub fn of(table: &Table, origin_column: &str, words: Words) -> Self {
        let columns = Vec::from_iter(carried(table, words));
        let slots = (1..).zip(&columns).map(|(id, (_, column))| Slot::new(id, column.clone()));
        let id_of = |key| (1..).zip(&columns).find(|(_, (at, _))| *at == key).map(|(id, _)| id);
        Self {
            origin_column: origin_column.to_owned(),
            slots: slots.collect(),
            key: table.key().filter_map(id_of).collect(),
            last_id: columns.len() as u32,
            pending: None,
        }
    }

    pub fn has_origin(&self) -> bool {
        !self.origin_column.is_empty()
    }

    pub fn slot(&self, id: u32) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.id() == id)
    }

    pub fn key_slots(&self) -> impl Iterator<Item = &Slot> {
        self.key.iter().filter_map(|&id| self.slot(id))
    }

    pub fn apply(&mut self, Step { before, after }: &Step) {
        let place = |slot: &Slot| self.slots.iter().position(|it| it.id() == slot.id());
        match (before.as_ref().and_then(place), after) {
            (Some(at), Some(after)) => self.slots[at] = after.clone(),
            (Some(at), None) => _ = self.slots.remove(at),
            (None, Some(after)) => {
                self.last_id = self.last_id.max(after.id());
                self.slots.push(after.clone());
            }
            (None, None) => {}
        }
    }

    /// The steps that lead to `wanted`, which has all of these slots under their names.
    pub fn steps_to(&self, wanted: &Self) -> Vec<Step> {
        let step =
            |slot: &Slot| Step { before: self.slot(slot.id()).cloned(), after: Some(slot.clone()) };
        wanted.slots.iter().map(step).filter(|step| step.before != step.after).collect()
    }

    pub fn shape(&self, words: Words) -> Shape {
        let origin = self.has_origin().then(|| origin_column(&self.origin_column, words));
        let leading = origin.iter().map(|it| it.id).filter(|_| !self.key.is_empty());
        Shape {
            key_ids: leading.chain(self.key.iter().copied()).collect(),
            columns: origin
                .into_iter()
                .chain(self.slots.iter().map(|it| it.column.clone()))
                .collect(),
            ..Shape::default()
        }
    }
}

impl Slot {
    pub fn new(id: u32, column: Column) -> Self {
        let wanted_name = column.name.clone();
        Self {
            column: Column { id, initial_value: None, ..column },
            wanted_name,
            ..Self::default()
        }
    }

    pub fn id(&self) -> u32 {
        self.column.id
    }

    pub fn knows(&self, name: &str, words: Words) -> bool {
        self.former_names.iter().chain([&self.wanted_name]).any(|it| words.is_same(it, name))
    }

    pub fn want(&mut self, name: &str) {
        let former = std::mem::replace(&mut self.wanted_name, name.to_owned());
        self.former_names.retain(|it| *it != former);
        self.former_names.insert(0, former);
        self.former_names.truncate(MAX_FORMER_NAMES);
    }

    /// Takes it for a column that the user's table has already.
    pub fn adopt(&mut self, actual: &Column) {
        let sql = |column: &Column| column.r#type.as_ref().map(|it| it.sql.clone());
        self.is_users = sql(actual) != sql(&self.column);
        self.column.name.clone_from(&actual.name);
        self.column.not_null = actual.not_null;
    }

    pub fn step(&self, change: impl FnOnce(&mut Self)) -> Step {
        let mut after = self.clone();
        change(&mut after);
        Step { before: Some(self.clone()), after: Some(after) }
    }
}

impl Seating {
    pub fn in_slot(&self, slot: u32) -> Option<&Column> {
        self.seats.iter().find(|seat| seat.slot == slot).map(|seat| &seat.column)
    }

    pub fn has_retired(&self, name: &str, words: Words) -> bool {
        self.retired_names.iter().any(|it| words.is_same(it, name))
    }

    /// For when it is to have these columns instead.
    pub fn retire_names(&mut self, columns: &[Column]) {
        for Seat { column, .. } in &self.seats {
            if !columns.iter().any(|it| (it.id, &it.name) == (column.id, &column.name)) {
                self.retired_names.retain(|it| *it != column.name);
                self.retired_names.insert(0, column.name.clone());
            }
        }
        self.retired_names.truncate(MAX_FORMER_NAMES);
    }

    pub fn seat_of(&self, column_id: u32) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.column.id == column_id)
    }
}

/// The columns whose values are sent, each with its place. None is generated in the merged table, as
/// members may differ in the expression and in the names that it uses.
pub(super) fn carried(table: &Table, words: Words) -> impl Iterator<Item = (usize, Column)> {
    let is_sent =
        move |column: &Column| column.generation_expression.is_empty() || !words.is_postgres();
    let sent = table.columns().iter().enumerate().filter(move |(_, column)| is_sent(column));
    sent.map(|(at, it)| {
        (at, Column { generation_expression: String::new(), is_virtual: false, ..it.clone() })
    })
}

/// Its id is no slot's.
pub(super) fn origin_column(name: &str, words: Words) -> Column {
    // It takes a quarter of the bytes that MySQL allows a key.
    let (sql, collation) =
        if words.is_postgres() { ("text", "") } else { ("varchar(191)", "utf8mb4_bin") };
    let r#type =
        ColumnType { kind: TypeKind::Text.into(), sql: sql.into(), collation: collation.into() };
    Column { name: name.to_owned(), r#type: Some(r#type), not_null: true, ..Column::default() }
}

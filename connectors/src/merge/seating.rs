//! Finds a slot for each column of a member's schema, and what the table and the member's rows need
//! for that. It only ever makes the table take more, so other members go on as they were.

use super::Words;
use super::layout::{Layout, Member, Seat, Seating, Slot, carried};
use super::types::wider;
use crate::Table;
use crate::sql_sink::renames::aside;
use crate::v1::{Column, ColumnType, Value};

pub(super) struct Request<'a> {
    pub table: &'a Table,
    /// `None` for one that joins.
    pub old: Option<&'a Seating>,
    pub others: &'a [Member],
    /// The target's columns, among which may be the user's own.
    pub actual: &'a [Column],
    /// A copy is about to replace its rows.
    pub is_recopied: bool,
    pub words: Words,
}

pub(super) struct Plan {
    pub layout: Layout,
    pub seating: Seating,
    /// Each is one UPDATE of the member's rows, in which no slot is read after it is set.
    pub updates: [Vec<(u32, Fill)>; 2],
    /// The slots in which its rows must then have NULL.
    pub vacated: Vec<u32>,
}

#[derive(Clone, Debug)]
pub(super) enum Fill {
    Slot(u32),
    Value(Value),
}

/// What keeps a table out of a merge, as the rest of a sentence about it.
#[derive(Debug)]
pub(super) struct Conflict(pub String);

/// What a table must be for any merge under this rule.
pub(super) fn check(table: &Table, origin_column: &str, words: Words) -> Result<(), Conflict> {
    let carried = Vec::from_iter(carried(table, words));
    let fault = if origin_column.is_empty() && !table.has_key() {
        "has no key, so its rows cannot be told from the others'; give the rule an origin column"
    } else if carried.iter().any(|(_, column)| words.is_same(&column.name, origin_column)) {
        "has a column with the name of the origin column; give that another name"
    } else if table.key().any(|key| carried.iter().all(|(at, _)| *at != key)) {
        "has a generated column in its key, whose values PostgreSQL does not send; leave it out"
    } else {
        return Ok(());
    };
    Err(Conflict(fault.to_owned()))
}

pub(super) fn plan(layout: &Layout, request: &Request) -> Result<Plan, Conflict> {
    check(request.table, &layout.origin_column, request.words)?;
    let columns = Vec::from_iter(carried(request.table, request.words).map(|(_, column)| column));
    let slots = vec![None; columns.len()];
    let mut seating = request.old.cloned().unwrap_or_default();
    seating.retire_names(&columns);
    let mut planner = Planner { request, layout: layout.clone(), seating, columns, slots };
    planner.seat_key()?;
    planner.seat_like_twin();
    planner.seat_kept();
    planner.seat_by_name();
    planner.finish()
}

struct Planner<'a> {
    request: &'a Request<'a>,
    layout: Layout,
    /// With the old seats.
    seating: Seating,
    columns: Vec<Column>,
    /// For each of `columns`.
    slots: Vec<Option<u32>>,
}

impl Planner<'_> {
    fn seat_key(&mut self) -> Result<(), Conflict> {
        let Request { table, words, .. } = *self.request;
        let key = Vec::from_iter(table.key().map(|at| &table.columns()[at]));
        let matches = |(column, slot): (&&Column, &Slot)| {
            let is_kept = self.old_seat(column).is_some_and(|seat| seat.slot == slot.id());
            (is_kept || slot.knows(&column.name, words))
                && column.key_prefix_length == slot.column.key_prefix_length
        };
        if key.len() != self.layout.key.len()
            || !key.iter().zip(self.layout.key_slots()).all(matches)
        {
            let own = describe_key(key.iter().copied());
            let shared = describe_key(self.layout.key_slots().map(|slot| &slot.column));
            return Err(Conflict(format!(
                "has {own}, and the merged table has {shared}; {REBUILD}"
            )));
        }
        for (column, slot) in self.columns.iter().zip(&mut self.slots) {
            *slot = key.iter().position(|it| it.id == column.id).map(|at| self.layout.key[at]);
        }
        Ok(())
    }

    /// Whatever was guessed on the way, this is what makes members that agree share their slots.
    fn seat_like_twin(&mut self) {
        let seats_like = |other: &Member| {
            let seats = &other.seating.seats;
            let slots = self.columns.iter().zip(&self.slots).map(|(column, key_slot)| {
                let seat = seats.iter().find(|it| it.column.name == column.name)?;
                let is_same = seat.column.r#type == column.r#type
                    && key_slot.is_none_or(|slot| slot == seat.slot);
                is_same.then_some(Some(seat.slot))
            });
            slots.collect::<Option<Vec<_>>>().filter(|slots| slots.len() == seats.len())
        };
        if let Some(slots) = self.request.others.iter().find_map(seats_like) {
            self.slots = slots;
        }
    }

    /// A column stays where it is, unless it has taken the name of a slot that is free for it.
    fn seat_kept(&mut self) {
        let words = self.request.words;
        let held =
            Vec::from_iter(self.columns.iter().filter_map(|it| Some(self.old_seat(it)?.slot)));
        for at in 0..self.columns.len() {
            let column = &self.columns[at];
            let seat = self.old_seat(column).filter(|_| self.slots[at].is_none());
            let Some(slot) = seat.and_then(|seat| self.layout.slot(seat.slot)) else { continue };
            let named = self.free().find(|it| {
                words.is_same(&it.wanted_name, &column.name)
                    && !slot.knows(&column.name, words)
                    && !held.contains(&it.id())
                    && self.fits(it, column)
            });
            // If it shares the slot with nobody, a copy can fill a new one of any type.
            let stays = self.fits(slot, column) || self.holder(slot).is_some();
            let own = Some(slot).filter(|it| stays && !self.slots.contains(&Some(it.id())));
            self.slots[at] = named.or(own).map(Slot::id);
        }
    }

    /// A slot's present name counts before one that members behind still use, or once did.
    fn seat_by_name(&mut self) {
        let words = self.request.words;
        for is_strict in [true, false] {
            for at in 0..self.columns.len() {
                let column = &self.columns[at];
                let is_called_so = |slot: &Slot| match is_strict {
                    true => words.is_same(&slot.wanted_name, &column.name),
                    false => {
                        self.is_called(slot, &column.name)
                            || (slot.knows(&column.name, words)
                                && !self.seating.has_retired(&column.name, words))
                    }
                };
                let found = self.free().find(|it| is_called_so(it) && self.fits(it, column));
                self.slots[at] = self.slots[at].or(found.map(Slot::id));
            }
        }
    }

    fn finish(mut self) -> Result<Plan, Conflict> {
        let mut seats = Vec::new();
        for (at, column) in self.columns.clone().into_iter().enumerate() {
            let slot = match self.slots[at] {
                Some(slot) => slot,
                None => self.new_slot(&column)?,
            };
            self.slots[at] = Some(slot);
            self.suit(slot, &column)?;
            seats.push(Seat { column, slot });
        }
        let mut vacated = Vec::from_iter(self.seating.seats.iter().map(|seat| seat.slot));
        let schema_id = self.request.table.schema_id().to_owned();
        let seating = Seating { schema_id, seats, ..self.seating.clone() };
        vacated.retain(|&slot| seating.in_slot(slot).is_none());
        for slot in self.layout.slots.iter_mut().filter(|it| seating.in_slot(it.id()).is_none()) {
            slot.column.not_null = false;
            slot.column.default_expression.clear();
        }
        let updates = self.updates(&seating);
        vacated.extend(updates[0].iter().map(|(spare, _)| spare));
        Ok(Plan { layout: self.layout, seating, updates, vacated })
    }

    /// A slot of that name with another type is a conflict, unless the name has passed from one column
    /// to another in either member: then the one behind is about to follow.
    fn new_slot(&mut self, column: &Column) -> Result<u32, Conflict> {
        let (name, &Request { others, words, .. }) = (&column.name, self.request);
        let insists = |seating: &Seating| !seating.has_retired(name, words);
        let mut rivals = others.iter().map(|it| &it.seating).filter(|it| insists(it));
        let rival = rivals.find_map(|seating| {
            let seat = seating.seats.iter().find(|it| words.is_same(&it.column.name, name))?;
            self.free().find(|slot| slot.id() == seat.slot)
        });
        match rival.filter(|_| insists(&self.seating)) {
            Some(rival) => Err(self.clash(rival, column)),
            None => Ok(self.add_slot(column)),
        }
    }

    fn add_slot(&mut self, column: &Column) -> u32 {
        self.layout.last_id += 1;
        let loose = Column { not_null: false, default_expression: String::new(), ..column.clone() };
        let mut slot = Slot::new(self.layout.last_id, loose);
        let is_named_so = |other: &Column| self.request.words.is_same(&other.name, &column.name);
        if self.layout.slots.iter().any(|other| is_named_so(&other.column)) {
            slot.column.name = aside(&column.name, &slot.id().to_string());
        } else if let Some(actual) = self.request.actual.iter().find(|it| is_named_so(it)) {
            slot.adopt(actual);
        }
        self.layout.slots.push(slot);
        self.layout.last_id
    }

    /// Makes the slot take the column's values, and follow its name if this member leads.
    fn suit(&mut self, id: u32, column: &Column) -> Result<(), Conflict> {
        let Some(at) = self.layout.slots.iter().position(|it| it.id() == id) else { return Ok(()) };
        let slot = &self.layout.slots[at];
        let r#type = self.widened(slot, column).ok_or_else(|| self.clash(slot, column))?;
        let old = self.old_seat(column).cloned();
        if let Some(from) = old.as_ref().and_then(|seat| self.layout.slot(seat.slot))
            && !self.fits(from, column)
            && !self.request.is_recopied
        {
            return Err(self.clash(from, column));
        }
        let slot = &mut self.layout.slots[at];
        if slot.column.r#type.replace(r#type.clone()) != Some(r#type) {
            slot.column.default_expression.clear();
        }
        slot.column.not_null &= column.not_null || self.layout.key.contains(&id);
        let leads = old.is_some_and(|seat| seat.slot == id && seat.column.name == slot.wanted_name);
        if leads && slot.wanted_name != column.name {
            slot.want(&column.name);
        }
        Ok(())
    }

    /// Values that change places with others go by way of a spare slot.
    fn updates(&mut self, seating: &Seating) -> [Vec<(u32, Fill)>; 2] {
        let (mut moves, mut values) = (Vec::new(), Vec::new());
        for Seat { column, slot } in &seating.seats {
            match self.old_seat(column).and_then(|seat| self.layout.slot(seat.slot)) {
                Some(from) if from.id() == *slot => {}
                Some(from) if self.fits(from, column) => moves.push((*slot, from.column.clone())),
                _ if self.request.is_recopied || self.request.old.is_none() => {}
                _ => values
                    .push((*slot, Fill::Value(column.initial_value.clone().unwrap_or_default()))),
            }
        }
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for (to, from) in &moves {
            let mut source = from.id;
            if moves.iter().any(|(other, _)| *other == source) {
                let name = aside(&from.name, &format!("spare {}", self.layout.last_id));
                source = self.add_slot(&Column { name, ..from.clone() });
                first.push((source, Fill::Slot(from.id)));
            }
            second.push((*to, Fill::Slot(source)));
        }
        second.extend(values);
        [first, second]
    }

    fn old_seat(&self, column: &Column) -> Option<&Seat> {
        self.seating.seat_of(column.id)
    }

    fn free(&self) -> impl Iterator<Item = &Slot> {
        self.layout.slots.iter().filter(|it| !it.is_spent && !self.slots.contains(&Some(it.id())))
    }

    fn holder(&self, slot: &Slot) -> Option<&Member> {
        self.request.others.iter().find(|other| other.seating.in_slot(slot.id()).is_some())
    }

    /// By any other member.
    fn is_called(&self, slot: &Slot, name: &str) -> bool {
        let mut held = self.request.others.iter().filter_map(|it| it.seating.in_slot(slot.id()));
        held.any(|column| self.request.words.is_same(&column.name, name))
    }

    fn fits(&self, slot: &Slot, column: &Column) -> bool {
        self.widened(slot, column).is_some()
    }

    fn widened(&self, slot: &Slot, column: &Column) -> Option<ColumnType> {
        let is_key = self.layout.key.contains(&slot.id());
        wider(slot.column.r#type.as_ref()?, column.r#type.as_ref()?, is_key, self.request.words)
    }

    fn clash(&self, slot: &Slot, column: &Column) -> Conflict {
        let describe = |column: &Column| {
            let ColumnType { sql, collation, .. } = column.r#type.clone().unwrap_or_default();
            if collation.is_empty() { sql } else { format!("{sql} COLLATE {collation}") }
        };
        let other = self.holder(slot).map_or("the merged table", |it| &it.origin);
        let (name, own, shared) = (&column.name, describe(column), describe(&slot.column));
        Conflict(format!(
            "has the column {name:?} as {own}, and {other} has it as {shared}, and no type holds \
             both; {REBUILD}"
        ))
    }
}

const REBUILD: &str = "make the tables agree, then remove the sinks that merge them, drop the \
                       merged table and add the sinks again";

fn describe_key<'a>(columns: impl Iterator<Item = &'a Column>) -> String {
    let names = Vec::from_iter(columns.map(|column| match column.key_prefix_length {
        0 => column.name.clone(),
        length => format!("{}({length})", column.name),
    }));
    if names.is_empty() { "no key".to_owned() } else { format!("the key ({})", names.join(", ")) }
}

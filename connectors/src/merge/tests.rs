//! Shards go through one history of DDL in a random order, and join at random, over a table in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::layout::{Layout, Member, Step};
use super::seating::{Conflict, Fill, Request, plan};
use super::types::wider;
use super::{Words, tidy};
use crate::Table;
use crate::sql_sink::State;
use crate::translate::Engine;
use crate::v1::value::Kind;
use crate::v1::{Column, ColumnType, TableName, TableSchema, TypeKind, Value};

const WORDS: Words = Words(Engine::Mysql);
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const INTEGERS: [&str; 3] = ["smallint", "int", "bigint"];

fn column(id: u32, name: &str, sql: &str) -> Column {
    let kind = if sql == "text" { TypeKind::Text } else { TypeKind::Integer };
    let r#type = Some(ColumnType { kind: kind.into(), sql: sql.into(), ..ColumnType::default() });
    let initial_value = Some(Value { kind: Some(Kind::Integer(id.into())) });
    Column { id, name: name.into(), r#type, initial_value, ..Column::default() }
}

/// Its first column is its key.
fn table(columns: &[Column]) -> Arc<Table> {
    let (table, columns) = (Some(TableName::default()), columns.to_vec());
    Table::new(TableSchema { table, columns, key: vec![0], ..TableSchema::default() }).unwrap()
}

/// A merged table with one row for each member, in which each value is the id of its column.
struct Model {
    layout: Layout,
    members: Vec<Member>,
    /// By origin, and then by slot. NULL is left out.
    rows: BTreeMap<String, BTreeMap<u32, i64>>,
    statements: usize,
}

impl Model {
    fn new(first: &Table) -> Self {
        let layout = Layout::of(first, "origin", WORDS);
        Self { layout, members: Vec::new(), rows: BTreeMap::new(), statements: 0 }
    }

    fn admit(&mut self, shard: usize, table: &Table) -> Result<(), Conflict> {
        let origin = shard.to_string();
        let others = Vec::from_iter(self.members.iter().filter(|it| it.origin != origin).cloned());
        let old = self.members.iter().find(|it| it.origin == origin).map(|it| it.seating.clone());
        let (old, is_recopied) = (old.as_ref(), false);
        let request =
            Request { table, old, others: &others, actual: &[], is_recopied, words: WORDS };
        let plan = plan(&self.layout, &request)?;
        for step in self.layout.steps_to(&plan.layout) {
            self.run(&step);
        }
        let row = self.rows.entry(origin.clone()).or_insert_with(|| {
            plan.seating.seats.iter().map(|seat| (seat.slot, seat.column.id.into())).collect()
        });
        // As in MySQL, an assignment sees those before it.
        for (slot, fill) in plan.updates.iter().flatten() {
            let value = match fill {
                Fill::Slot(from) => row[from],
                Fill::Value(Value { kind: Some(Kind::Integer(value)) }) => *value,
                other => panic!("{other:?}"),
            };
            row.insert(*slot, value);
        }
        row.retain(|slot, _| !plan.vacated.contains(slot));
        let (sink_id, table_id, state) = (String::new(), origin.clone(), State::Exact);
        self.members = others;
        self.members.push(Member { sink_id, table_id, origin, state, seating: plan.seating });

        for slot in self.layout.slots.clone() {
            let is_held = tidy::is_held(slot.id(), &self.members);
            let after = is_held.then(|| tidy::agreed(&slot, &self.members));
            self.run(&Step { before: Some(slot), after });
        }
        while let Some(step) = tidy::next_rename(&self.layout, WORDS) {
            self.run(&step);
        }
        self.check();
        Ok(())
    }

    fn run(&mut self, step: &Step) {
        let [before, after] =
            [&step.before, &step.after].map(|it| it.as_ref().map(|it| &it.column));
        self.statements += usize::from(before != after);
        self.layout.apply(step);
        let mut names = self.names();
        names.dedup();
        assert_eq!(names, self.names(), "two columns have one name");
    }

    /// Every member can write, has its own values, and has NULL in the columns that it lacks.
    fn check(&self) {
        for Member { origin, seating, .. } in &self.members {
            let expected = seating.seats.iter().map(|seat| (seat.slot, seat.column.id.into()));
            assert_eq!(self.rows[origin], expected.collect());
            assert_eq!(self.rows[origin].len(), seating.seats.len());
            assert!(seating.seats.iter().all(|seat| self.layout.slot(seat.slot).is_some()));
            for Column { id, r#type, not_null, default_expression, .. } in
                self.layout.slots.iter().map(|slot| &slot.column)
            {
                let Some(own) = seating.in_slot(*id) else {
                    assert!(!not_null && default_expression.is_empty());
                    continue;
                };
                assert!(own.not_null || !not_null);
                let both =
                    wider(r#type.as_ref().unwrap(), own.r#type.as_ref().unwrap(), false, WORDS);
                assert_eq!(both, *r#type);
            }
        }
    }

    fn names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.layout.slots.iter().map(|it| it.column.name.as_str()));
        names.sort_unstable();
        names
    }

    fn assert_is(&self, table: &Table) {
        assert_eq!(self.layout.slots.len(), table.columns().len(), "{:?}", self.names());
        for wanted in table.columns() {
            let slot = self.layout.slots.iter().find(|it| it.column.name == wanted.name).unwrap();
            assert_eq!(slot.column.not_null, wanted.not_null);
            if slot.column.r#type == wanted.r#type {
                assert_eq!(slot.column.default_expression, wanted.default_expression);
            }
            assert!(self.rows.values().all(|row| row[&slot.id()] == i64::from(wanted.id)));
        }
    }
}

/// With `mixes_types`, a name may come back with a type that its earlier column did not fit.
fn history(random: &mut StdRng, mixes_types: bool) -> Vec<Arc<Table>> {
    let mut columns =
        vec![Column { not_null: true, ..column(1, "id", "smallint") }, column(2, "a", "int")];
    let (mut versions, mut last_id) = (vec![table(&columns)], 2);
    while versions.len() < 9 {
        let free =
            Vec::from_iter(NAMES.into_iter().filter(|it| columns.iter().all(|c| c.name != *it)));
        let (at, other) =
            (random.random_range(0..columns.len()), random.random_range(0..columns.len()));
        match (random.random_range(0..8), free.choose(random)) {
            (0 | 1, Some(name)) => {
                last_id += 1;
                let sql = if mixes_types && random.random() { "text" } else { "smallint" };
                columns.push(Column { not_null: random.random(), ..column(last_id, name, sql) });
            }
            (2, _) if at > 0 => _ = columns.remove(at),
            (3, Some(name)) if at > 0 => columns[at].name = (*name).to_owned(),
            (3, _) if at == 0 && mixes_types => columns[0].name.push('x'),
            (4, _) if at > 0 && other > 0 => {
                let name = columns[at].name.clone();
                columns[at].name = std::mem::replace(&mut columns[other].name, name);
            }
            (5, _) => {
                let sql = &mut columns[at].r#type.as_mut().unwrap().sql;
                let next = INTEGERS.into_iter().skip_while(|it| it != sql).nth(1);
                *sql = next.map_or(sql.clone(), str::to_owned);
            }
            (6, _) if at > 0 => columns[at].not_null ^= true,
            _ => columns[at].default_expression = random.random_range(0..3).to_string(),
        }
        // One statement may do several things.
        if random.random_bool(0.7) {
            versions.push(table(&columns));
        }
    }
    versions
}

#[test]
fn shards_that_end_alike_give_that_table_in_any_order() {
    for seed in 0..600 {
        let random = &mut StdRng::seed_from_u64(seed);
        // A shard that joins with a type or a key's name that nobody has yet looks like a conflict.
        let joins_late = seed % 2 == 0;
        let versions = history(random, !joins_late);
        let mut model = Model::new(&versions[0]);
        let mut reached: Vec<Option<usize>> = vec![None; 4];
        for shard in 0..if joins_late { 1 } else { reached.len() } {
            model.admit(shard, &versions[0]).unwrap();
            reached[shard] = Some(0);
        }
        while let Some(&shard) =
            Vec::from_iter((0..4).filter(|&it| reached[it] != Some(versions.len() - 1)))
                .choose(random)
        {
            let next =
                reached[shard].map_or_else(|| random.random_range(0..versions.len()), |at| at + 1);
            model
                .admit(shard, &versions[next])
                .unwrap_or_else(|fault| panic!("seed {seed}: {fault:?}"));
            reached[shard] = Some(next);
        }
        model.assert_is(&versions[versions.len() - 1]);
    }
}

#[test]
fn a_change_that_sixteen_shards_make_is_applied_once() {
    let (id, a) = (column(1, "id", "int"), column(2, "a", "int"));
    let strict = Column { not_null: true, default_expression: "7".into(), ..column(3, "b", "int") };
    let first = table(&[id.clone(), a.clone()]);
    // Each with the columns after the first shard's turn, and the statements then and at the last's.
    for (columns, names, at_first, at_last) in [
        (vec![id.clone(), a, strict], vec!["a", "b", "id"], 1, 1),
        (vec![id.clone(), column(2, "a", "bigint")], vec!["a", "id"], 1, 0),
        (vec![id.clone(), column(2, "z", "int")], vec!["id", "z"], 1, 0),
        (vec![id], vec!["a", "id"], 0, 1),
    ] {
        let (mut model, next) = (Model::new(&first), table(&columns));
        (0..16).for_each(|shard| model.admit(shard, &first).unwrap());
        for shard in 0..15 {
            model.admit(shard, &next).unwrap();
            assert_eq!((model.names(), model.statements), (names.clone(), at_first));
        }
        model.admit(15, &next).unwrap();
        assert_eq!(model.statements, at_first + at_last);
        model.assert_is(&next);
    }
}

#[test]
fn shards_that_cannot_share_a_table_are_told_why() {
    let (id, a) = (column(1, "id", "int"), column(2, "a", "int"));
    let first = table(&[id.clone(), a.clone()]);
    let mut model = Model::new(&first);
    (0..2).for_each(|shard| model.admit(shard, &first).unwrap());
    for (shard, columns, words) in [
        (1, vec![id.clone(), column(2, "a", "text")], "\"a\" as text, and 0 has it as int"),
        (2, vec![id.clone(), column(2, "a", "text")], "\"a\" as text, and 0 has it as int"),
        (2, vec![a, id.clone()], "has the key (a), and the merged table has the key (id)"),
        (2, vec![id, column(2, "ORIGIN", "int")], "the name of the origin column"),
    ] {
        let Conflict(said) = model.admit(shard, &table(&columns)).unwrap_err();
        assert!(said.contains(words), "{said}");
    }
}

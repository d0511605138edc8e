//! The planner, on streams that are only lists.

mod bounds;
mod equal_rows;
mod positions;
mod transactions;

use forebay_testkit::Emitter;
use forebay_testkit::Positions::{self, BinlogFile, Gtid, Lsn};
use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::plan::Planner;
use super::recent::GENERATION;
use super::request::{Labels, Request};
use super::state::State;
use crate::v1::Record;

const ALL: [Positions; 3] = [Lsn, Gtid, BinlogFile];

struct Model {
    planner: Planner,
    side: Vec<Record>,
    trimmed: u64,
    transactions: Vec<Vec<String>>,
    step_bytes: usize,
}

impl Model {
    fn new() -> Self {
        let planner = Planner::new(State::load(None, "").unwrap());
        Self {
            planner,
            side: Vec::new(),
            trimmed: 0,
            transactions: Vec::new(),
            step_bytes: 1 << 20,
        }
    }

    fn post(&mut self, events: &[String]) {
        self.store(&request(events, &Labels::default()), usize::MAX);
    }

    fn store(&mut self, request: &Request, steps: usize) {
        for _ in 0..steps {
            let Some(step) = self.planner.step(request, self.step_bytes) else { return };
            let mut records = Vec::new();
            if let Some(open) = step.moved {
                assert!(open.start_offset >= self.trimmed);
                let held = self.side[open.start_offset as usize..].iter();
                records.extend(held.filter(|record| record.key == open.key()).cloned());
                assert_eq!(records.len() as u64, open.held);
            }
            records.extend(step.records);
            assert!(step.moved.is_none() || records.iter().all(|it| !it.ends_transaction));
            if step.uses_side {
                let end = self.side.len() as u64;
                self.side.extend(self.planner.hold(end));
                self.trimmed = self.planner.needed_offset().unwrap_or(end);
            }
            let text = |record: &Record| String::from_utf8(record.value.to_vec()).unwrap();
            let whole = records.split_inclusive(|record| record.ends_transaction);
            self.transactions.extend(whole.map(|records| records.iter().map(text).collect()));
        }
    }

    /// As when another node takes over.
    fn reopen(&mut self) {
        let position = self.planner.state.encode_to_vec();
        self.planner = Planner::new(State::load(Some(&position), "").unwrap());
    }

    fn events(&self) -> Vec<String> {
        self.transactions.concat()
    }
}

fn request(events: &[String], labels: &Labels) -> Request {
    Request::parse(format!("[{}]", events.join(",")).as_bytes(), labels).unwrap()
}

fn snapshot_row(place: &str) -> String {
    let mut emitter = Emitter { has_metadata: false, ..Emitter::new(Lsn, "a") };
    emitter.inserts([1])[0].replace(r#""op":"c""#, r#""op":"r""#).replace("false", place)
}

//! Writes histories by hand. Operations follow one another, and reads tell the truth about `logs`,
//! which a test may tamper with.

use std::collections::BTreeMap;
use std::time::Duration;

use forebay_client::Reason;
use forebay_jepsen::check::{Anomaly, Verdict, check};
use forebay_jepsen::history::{
    Call, Failure, GroupCommit, History, Operation, Origin, Outcome, RecordId, Reply, Seen, Sent,
    Write,
};

pub const NODES: [&str; 2] = ["n1", "n2"];
const TICK: Duration = Duration::from_millis(1);

/// Plays `story` without its flaw and with it, and returns the verdict on the latter.
#[track_caller]
pub fn assert_flaw(expected: &[Anomaly], story: impl Fn(&mut Script, bool)) -> Verdict {
    assert_valid(|script| story(script, false));
    let mut script = Script::new();
    story(&mut script, true);
    assert_anomalies(&script.finish(), expected)
}

#[track_caller]
pub fn assert_valid(story: impl Fn(&mut Script)) {
    let mut script = Script::new();
    story(&mut script);
    assert_anomalies(&script.finish(), &[]);
}

#[track_caller]
pub fn assert_anomalies(history: &History, expected: &[Anomaly]) -> Verdict {
    let verdict = check(history);
    assert_eq!(verdict.findings.keys().copied().collect::<Vec<_>>(), expected, "{verdict}");
    assert_eq!(verdict.is_valid(), expected.is_empty());
    verdict
}

/// The operations in the first witness of `anomaly`.
pub fn witness(verdict: &Verdict, anomaly: Anomaly) -> Vec<usize> {
    verdict.findings[&anomaly].witnesses[0].operations.iter().map(|op| op.index).collect()
}

pub fn refused(reason: Reason) -> Outcome {
    Outcome::Fail(Failure { reason: Some(reason), ..Failure::default() })
}

pub fn in_doubt() -> Outcome {
    Outcome::Info(Failure::default())
}

pub fn group_commit(generation: u64, from: u64, to: u64) -> GroupCommit {
    GroupCommit { stream: "s".into(), group: "g".into(), generation, from, to }
}

pub struct Script {
    pub history: History,
    /// A record's offset is its place here.
    logs: BTreeMap<String, Vec<Seen>>,
    /// Where reads of a stream start, if not at 0.
    pub starts: BTreeMap<&'static str, u64>,
    epoch: u64,
    next_write: u64,
}

impl Script {
    /// Starts after the healing, with enough behind it. Streams `s` and `t` are empty, producer `p`
    /// is at epoch 1 with no position, and group `g` of `s` is at generation 1.
    pub fn new() -> Self {
        let mut script = Self {
            history: History { nodes: NODES.map(Into::into).into(), ..History::default() },
            logs: BTreeMap::new(),
            starts: BTreeMap::new(),
            epoch: 0,
            next_write: 0,
        };
        for (stream, groups) in [("s", vec!["g".into()]), ("t", vec![]), ("other", vec![])] {
            script.ok(Call::Create { stream: stream.into(), groups }, Reply::Done);
            script.logs.insert(stream.into(), Vec::new());
        }
        script.open(None);
        script.acquire(1, 0);
        (0..20).for_each(|_| _ = script.append("other"));
        script.heal();
        script.append("other");
        script.commit(1, 0, 0);
        script
    }

    pub fn heal(&mut self) {
        self.history.healed = Some(self.history.length);
    }

    pub fn record(&mut self, call: Call, outcome: Outcome) -> usize {
        let (index, invoked) = (self.history.operations.len(), self.history.length + TICK);
        let completed = invoked + TICK;
        self.history.length = completed + TICK;
        let client = "client".into();
        self.history.operations.push(Operation {
            index,
            client,
            invoked,
            completed,
            call,
            outcome,
        });
        index
    }

    pub fn ok(&mut self, call: Call, reply: Reply) -> usize {
        self.record(call, Outcome::Ok(reply))
    }

    /// Makes an operation last until now.
    pub fn prolong(&mut self, operation: usize) {
        self.history.operations[operation].completed = self.history.length;
    }

    pub fn open(&mut self, position: Option<u64>) -> usize {
        self.epoch += 1;
        self.ok(Call::Open { producer: "p".into() }, Reply::Opened { epoch: self.epoch, position })
    }

    /// A transaction of the current epoch, with so many records for each stream.
    pub fn draft(&mut self, counts: &[(&str, usize)]) -> Write {
        self.next_write += 1;
        let sent = Sent { digest: self.next_write as u32, posting: None };
        let records = counts.iter().map(|&(stream, count)| (stream.into(), vec![sent; count]));
        let (id, producer, epoch) = (self.next_write, "p".into(), self.epoch);
        Write { id, producer, epoch, records: records.collect(), ..Write::default() }
    }

    /// Puts a write in the logs, and returns the answer that is due for it.
    pub fn store(&mut self, write: &Write) -> Reply {
        let mut offsets = BTreeMap::new();
        for (stream, records) in &write.records {
            let log = self.log(stream);
            let start = log.len() as u64;
            log.extend(records.iter().enumerate().map(|(place, sent)| Seen {
                offset: 0,
                id: Some(RecordId { write: write.id, place }),
                digest: sent.digest,
                ends_transaction: place + 1 == records.len(),
            }));
            offsets.insert(stream.clone(), start..log.len() as u64);
        }
        Reply::Written { offsets, time_us: self.history.length.as_micros() as i64 }
    }

    /// An attempt that stores nothing by itself.
    pub fn attempt(&mut self, write: &Write, outcome: Outcome) -> usize {
        self.record(Call::Write(write.clone()), outcome)
    }

    pub fn write(&mut self, write: &Write) -> usize {
        let answer = self.store(write);
        self.attempt(write, Outcome::Ok(answer))
    }

    pub fn write_unanswered(&mut self, write: &Write) -> usize {
        self.store(write);
        self.attempt(write, in_doubt())
    }

    pub fn append(&mut self, stream: &str) -> usize {
        let write = self.draft(&[(stream, 1)]);
        self.write(&write)
    }

    pub fn acquire(&mut self, generation: u64, offset: u64) -> usize {
        let call = Call::Acquire { stream: "s".into(), group: "g".into() };
        self.ok(call, Reply::Group { generation, offset })
    }

    pub fn look(&mut self, generation: u64, offset: u64) -> usize {
        let call = Call::Group { stream: "s".into(), group: "g".into() };
        self.ok(call, Reply::Group { generation, offset })
    }

    pub fn commit(&mut self, generation: u64, from: u64, to: u64) -> usize {
        self.ok(Call::Commit(group_commit(generation, from, to)), Reply::Done)
    }

    pub fn log(&mut self, stream: &str) -> &mut Vec<Seen> {
        self.logs.get_mut(stream).unwrap()
    }

    /// A consumer of `s` that is due `from` gets the records at `offsets`.
    pub fn poll(&mut self, from: u64, offsets: &[u64]) -> usize {
        let records = offsets.iter().map(|&offset| self.seen("s", offset)).collect();
        self.ok(Call::Poll { stream: "s".into(), from }, Reply::Polled { records })
    }

    /// A node says that `s` ends at `end`.
    pub fn end(&mut self, end: u64) -> usize {
        let (stream, node) = ("s".into(), NODES[0].into());
        let call = Call::Read { stream, node, from: Origin::End, is_final: false };
        self.ok(call, Reply::Read { start: end, end, records: Vec::new() })
    }

    pub fn read(&mut self, stream: &str, node: &str, is_final: bool) -> usize {
        let start = self.starts.get(stream).copied().unwrap_or(0);
        let end = self.log(stream).len() as u64;
        let records = (start..end).map(|offset| self.seen(stream, offset)).collect();
        let (stream, node) = (stream.into(), node.into());
        let call = Call::Read { stream, node, from: Origin::Start, is_final };
        self.ok(call, Reply::Read { start, end, records })
    }

    /// Makes the final reads that the test has not attempted itself.
    pub fn finish(mut self) -> History {
        for stream in self.logs.keys().cloned().collect::<Vec<_>>() {
            for node in NODES {
                let is_made = self.history.operations.iter().any(|operation| {
                    matches!(&operation.call, Call::Read { stream: s, node: n, is_final: true, .. }
                        if *s == stream && n == node)
                });
                if !is_made {
                    self.read(&stream, node, true);
                }
            }
        }
        self.history
    }

    fn seen(&self, stream: &str, offset: u64) -> Seen {
        Seen { offset, ..self.logs[stream][offset as usize] }
    }
}

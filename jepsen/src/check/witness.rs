//! An operation on one line, as witnesses show it.

use std::fmt::{Display, Formatter, Result};

use crate::history::{Call, GroupCommit, Operation, Origin, Outcome, Reply, Seen, Write};

impl Display for Operation {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (invoked, completed) = (self.invoked.as_secs_f64(), self.completed.as_secs_f64());
        let Self { index, client, call, outcome, .. } = self;
        write!(
            f,
            "#{index} {invoked:.4}..{completed:.4} s {client}: {call} -> {}",
            outcome.name()
        )?;
        match outcome {
            Outcome::Ok(reply) => reply.fmt(f),
            Outcome::Fail(failure) | Outcome::Info(failure) => write!(f, ", {}", failure.message),
        }
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} ", self.name())?;
        match self {
            Self::Create { stream, groups } => write!(f, "{stream} with groups {groups:?}"),
            Self::Open { producer } => f.write_str(producer),
            Self::Stage(write) | Self::Write(write) => write.fmt(f),
            Self::Abort { write } => write!(f, "w{write}"),
            Self::Acquire { stream, group } | Self::Group { stream, group } => {
                write!(f, "{stream}/{group}")
            }
            Self::Commit(commit) => commit.fmt(f),
            Self::Read { stream, node, from, is_final } => {
                let from = if *from == Origin::Start { "start" } else { "end" };
                let last = if *is_final { ", finally" } else { "" };
                write!(f, "{stream} from its {from} through {node}{last}")
            }
            Self::Poll { stream, from } => write!(f, "{stream} from {from}"),
            Self::Mirror(call) => call.fmt(f),
        }
    }
}

impl Display for Write {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "w{} as {} epoch {}", self.id, self.producer, self.epoch)?;
        if let Some(sequence) = self.sequence {
            write!(f, " sequence {sequence}")?;
        }
        for (stream, records) in &self.records {
            write!(f, ", {} to {stream}", records.len())?;
        }
        self.commit.iter().try_for_each(|commit| write!(f, ", commit {commit}"))
    }
}

impl Display for GroupCommit {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self { stream, group, generation, from, to } = self;
        write!(f, "{stream}/{group} generation {generation} from {from} to {to}")
    }
}

impl Display for Reply {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Done => Ok(()),
            Self::Opened { epoch, position } => {
                write!(f, ", epoch {epoch}, position {}", position_name(*position))
            }
            Self::Written { offsets, time_us } => {
                offsets.iter().try_for_each(|(stream, range)| write!(f, ", {stream} {range:?}"))?;
                write!(f, ", time {time_us}")
            }
            Self::Group { generation, offset } => {
                write!(f, ", generation {generation}, offset {offset}")
            }
            Self::Read { start, end, records } => {
                write!(f, ", from {start}, end {end}")?;
                summarise(records, f)
            }
            Self::Polled { records } => summarise(records, f),
            Self::Mirror(reply) => write!(f, ", {reply}"),
        }
    }
}

impl Display for Seen {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.id {
            Some(id) => write!(f, "{id} (digest {:08x})", self.digest),
            None => write!(f, "a record with an unreadable key (digest {:08x})", self.digest),
        }
    }
}

pub(super) fn position_name(position: Option<u64>) -> String {
    position.map_or_else(|| "none".into(), |write| format!("w{write}"))
}

fn summarise(records: &[Seen], f: &mut Formatter<'_>) -> Result {
    match records {
        [] => Ok(()),
        [only] => write!(f, ", the record at {}", only.offset),
        [first, .., last] => {
            write!(f, ", {} records at {} to {}", records.len(), first.offset, last.offset)
        }
    }
}

//! The settings of a sink that keeps tables: where they go, and how often they are verified.

use std::time::Duration;

use clap::Args;
use forebay_connectors::unescaped;
use forebay_connectors::v1::{Sink, TableRule, VerifyRequest, VerifySchedule};

use super::values::limit;
use crate::parse;

#[derive(Args)]
pub struct TableSettings {
    /// Give tables another name in the target; each `*` of TO is what one of FROM matched. May be
    /// repeated
    #[arg(long, value_name = "FROM=TO", value_parser = rule, requires = "to")]
    pub rename: Vec<TableRule>,
    /// Put the rows of all tables that match FROM in one table. May be repeated
    #[arg(long, value_name = "FROM=TO", value_parser = rule, requires = "to")]
    pub merge: Vec<TableRule>,
    /// Give each merged table this column, which tells where a row is from
    #[arg(long, value_name = "NAME", requires = "merge")]
    pub origin_column: Option<String>,
    /// Compare the target with the source this often
    #[arg(long, value_name = "DURATION", value_parser = interval, requires = "to")]
    pub verify_every: Option<Duration>,
    /// Repair what those comparisons find
    #[arg(long, requires = "verify_every")]
    pub verify_repair: bool,
    /// The most rows that they read in a second [default: no limit]
    #[arg(long, value_name = "N", requires = "verify_every")]
    pub verify_rows_per_second: Option<u64>,
}

impl TableSettings {
    pub fn apply_to(&self, sink: &mut Sink) {
        let origin_column = self.origin_column.clone().unwrap_or_default();
        let merge = |rule| TableRule { merge: true, origin_column: origin_column.clone(), ..rule };
        let merges = self.merge.iter().cloned().map(merge);
        sink.table_rules = self.rename.iter().cloned().chain(merges).collect();
        sink.verify = self.verify_every.map(|every| VerifySchedule {
            interval_ms: u64::try_from(every.as_millis()).unwrap_or(u64::MAX),
            request: Some(VerifyRequest {
                tables: Vec::new(),
                repair: self.verify_repair,
                limit: limit(self.verify_rows_per_second, None),
            }),
        });
    }
}

/// It is split at the first `=` that no backslash makes literal.
pub fn rule(text: &str) -> Result<TableRule, String> {
    let pair = text.split_once(unescaped('='));
    let (from, to) = pair.ok_or("expected FROM=TO, such as shop_*.orders=orders")?;
    Ok(TableRule { from: from.trim().into(), to: to.trim().into(), ..TableRule::default() })
}

pub fn interval(text: &str) -> Result<Duration, String> {
    match parse::duration(text)? {
        every if every < Duration::from_secs(1) => Err("it must be at least 1s".to_owned()),
        every => Ok(every),
    }
}

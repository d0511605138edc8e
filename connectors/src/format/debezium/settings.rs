//! The options of the `debezium` format. Each has the name, the values and the meaning of a setting of
//! Debezium's, with `_` for its dots.

use crate::{Options, Result};

#[derive(Clone, Debug, Default)]
pub(in crate::format) struct Settings {
    pub has_schemas: bool,
    pub decimals: DecimalMode,
    pub times: TimeMode,
    pub has_text_intervals: bool,
    pub includes_unknown: bool,
    /// Their letters.
    pub skipped_operations: String,
    pub topic_prefix: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::format) enum DecimalMode {
    #[default]
    Precise,
    Text,
    Double,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::format) enum TimeMode {
    #[default]
    Adaptive,
    Connect,
    Iso,
}

impl Settings {
    pub fn take(options: &mut Options) -> Result<Self> {
        use DecimalMode::{Double, Precise, Text};
        use TimeMode::{Adaptive, Connect, Iso};
        let switch = [("false", false), ("true", true)];
        let decimals = [("precise", Precise), ("string", Text), ("double", Double)];
        let times = [("adaptive", Adaptive), ("isostring", Iso), ("connect", Connect)];
        let intervals = [("numeric", false), ("string", true)];
        Ok(Self {
            has_schemas: options.one_of("schemas_enable", &switch)?,
            decimals: options.one_of("decimal_handling_mode", &decimals)?,
            times: options.one_of("time_precision_mode", &times)?,
            has_text_intervals: options.one_of("interval_handling_mode", &intervals)?,
            includes_unknown: options.one_of("include_unknown_datatypes", &switch)?,
            skipped_operations: options.take("skipped_operations", operations)?.unwrap_or_default(),
            topic_prefix: options.take("topic_prefix", |prefix| match prefix {
                "" => Err("it is empty"),
                _ => Ok(prefix.to_owned()),
            })?,
        })
    }
}

fn operations(list: &str) -> Result<String, &'static str> {
    let letter = |name| match name {
        "c" | "u" | "d" | "t" => Ok(name),
        "none" => Ok(""),
        _ => Err("use none, or some of c, u, d and t with commas between them"),
    };
    list.split(',').map(str::trim).map(letter).collect()
}

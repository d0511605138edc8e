//! What a pipeline says about a stream of events: what they cannot tell themselves.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use forebay_client::proto::Pattern;
use forebay_client::proto::limits::check_name;
use forebay_client::proto::pipeline::{SOURCE_TASK, task_prefix};
use serde_json::json;

use crate::selection::any_matches;
use crate::source::Settings;
use crate::table::subject;
use crate::v1::TableName;
use crate::{Endpoint, Error, Result, Selection, url};

const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// What stands for it in an array of UUIDs: the UUID that is made from its MD5.
const PLACEHOLDER_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

pub(super) struct Config {
    pub stream: String,
    pub group: String,
    pub selection: Selection,
    pub takes_snapshot: bool,
    pub start_at: Option<u64>,
    pub skips_unknown: bool,
    keys: Vec<(Pattern, Vec<String>)>,
    /// A pattern of a column, and its new name.
    renamed: Vec<(Pattern, String)>,
    dropped: Vec<Pattern>,
    /// The JSON that Debezium sends for a value that it does not have, in each type.
    placeholders: Vec<String>,
}

impl Config {
    pub fn parse(
        Endpoint { url, password, mut options }: Endpoint,
        settings: Settings,
    ) -> Result<Self> {
        let stream = url.strip_prefix("debezium://").filter(|name| !name.contains(['?', '@']));
        let stream = stream.filter(|_| password.is_none()).ok_or_else(|| {
            Error::stop("write the URL as debezium://STREAM, with no password and no parameters")
        })?;
        let stream = url::decode(stream)?;
        check_name("stream", &stream)?;
        if stream == settings.pipeline {
            return Err(Error::stop(format!(
                "the pipeline writes a stream of its own name, so it cannot read {stream:?}; give \
                 the pipeline another name"
            )));
        }
        let start_at = settings.start_at.map(|at| at.parse()).transpose();
        let start_at = start_at
            .map_err(|_| Error::stop("the start is not an offset of the stream; give a number"))?;
        if let Some(key) = settings.keys.iter().find(|key| has_repeats(&key.columns)) {
            return Err(Error::stop(format!("the key for {:?} names a column twice", key.table)));
        }
        let placeholder = options.take("unavailable_value", |text| match text {
            "" => Err("it is empty"),
            _ => Ok(text.to_owned()),
        })?;
        let skips_unknown = options.one_of("unknown_events", &[("stop", false), ("skip", true)])?;
        let dropped = |list: &str| Ok::<_, Error>(items(list).map(Pattern::new).collect());
        let config = Self {
            stream,
            group: task_prefix(&settings.pipeline, SOURCE_TASK) + "events",
            selection: settings.selection,
            takes_snapshot: settings.copy,
            start_at,
            skips_unknown,
            keys: settings
                .keys
                .into_iter()
                .map(|it| (Pattern::new(&it.table), it.columns))
                .collect(),
            renamed: options.take("renamed_columns", renames)?.unwrap_or_default(),
            dropped: options.take("dropped_columns", dropped)?.unwrap_or_default(),
            placeholders: placeholders(placeholder.as_deref().unwrap_or(PLACEHOLDER)),
        };
        options.finish().map(|()| config)
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The names of the key's columns, which are none if the table is said to have no key.
    pub fn key(&self, table: &TableName) -> Result<&[String]> {
        let names =
            |pattern| any_matches(std::slice::from_ref(pattern), &[&table.namespace, &table.name]);
        let found = self.keys.iter().find(|(pattern, _)| names(pattern));
        found.map(|(_, columns)| columns.as_slice()).ok_or_else(|| {
            let name = subject(table);
            Error::stop(format!(
                "no key is given for it, and Debezium's events do not tell one; add \"{name}=COLUMN\" \
                 to the source's keys (--key), or \"{name}=\" if it has none, or exclude the table"
            ))
        })
    }

    pub fn is_renamed(&self, table: &TableName, from: &str, to: &str) -> bool {
        let names = |pattern| names_column(std::slice::from_ref(pattern), table, from);
        self.renamed.iter().any(|(pattern, new)| new == to && names(pattern))
    }

    pub fn is_dropped(&self, table: &TableName, column: &str) -> bool {
        names_column(&self.dropped, table, column)
    }

    pub fn is_placeholder(&self, json: &str) -> bool {
        self.placeholders.iter().any(|placeholder| placeholder == json)
    }
}

fn names_column(patterns: &[Pattern], table: &TableName, column: &str) -> bool {
    any_matches(patterns, &[&table.namespace, &table.name, column])
}

fn has_repeats(names: &[String]) -> bool {
    (1..names.len()).any(|at| names[..at].contains(&names[at]))
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

fn renames(list: &str) -> Result<Vec<(Pattern, String)>, &'static str> {
    let rename = |item: &str| {
        let (from, to) = item.split_once('=').filter(|it| !it.0.is_empty() && !it.1.is_empty())?;
        Some((Pattern::new(from.trim()), to.trim().to_owned()))
    };
    let renames: Option<_> = items(list).map(rename).collect();
    renames.ok_or("write it like orders.note=remark, with commas between several")
}

fn placeholders(text: &str) -> Vec<String> {
    let bytes = text.as_bytes();
    let hex = format!("{:x}", bytes::Bytes::copy_from_slice(bytes));
    let base64 = BASE64_STANDARD.encode(bytes);
    let (url_safe, map) = (base64.replace('+', "-").replace('/', "_"), json!({ text: text }));
    let strings = [text, &base64, &url_safe, &hex];
    let mut all = vec![json!(bytes), json!([PLACEHOLDER_UUID]), json!(map.to_string()), map];
    all.extend(strings.iter().flat_map(|string| [json!(string), json!([string])]));
    all.iter().map(ToString::to_string).collect()
}

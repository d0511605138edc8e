//! A definition from flags. `file` reads the same from TOML.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use forebay_connectors::manage::{self, Definition};
use forebay_connectors::v1::endpoint::Password;
use forebay_connectors::v1::{Endpoint, Pipeline, Sink, SinkStart, Source, TableKey};

use super::tables::TableSettings;
use super::values::{limit, patterns, table_key};
use crate::exit::Usage;
use crate::format_options::FormatOptions;
use crate::parse;
use crate::retention::Retention;

#[derive(Args)]
pub struct DefinitionFlags {
    /// The database to capture, such as postgres://user@host:5432/db, mysql://user@host:3306/db or
    /// dynamodb://TABLE[,TABLE], or debezium://STREAM for events that Debezium posts
    #[arg(long, value_name = "URL")]
    pub from: Option<String>,
    /// A sink: postgres://..., mysql://..., mirror:///path, file:///path or https://.... May be
    /// repeated. Without a name it is called after its scheme
    #[arg(long, value_name = "[NAME=]URL", requires = "from")]
    to: Vec<String>,
    #[command(flatten, next_help_heading = "Source")]
    source: SourceFlags,
    #[command(flatten, next_help_heading = "Every sink")]
    sinks: SinkFlags,
    #[command(flatten, next_help_heading = "Stream")]
    retention: Retention,
}

#[derive(Args)]
#[group(requires = "from", multiple = true)]
struct SourceFlags {
    /// Take only these tables, as `table` or `schema.table`; `*` matches anything [default: all]
    #[arg(long, value_name = "GLOBS")]
    tables: Vec<String>,
    /// Leave out these tables
    #[arg(long, value_name = "GLOBS")]
    exclude_tables: Vec<String>,
    /// Leave out these columns, as `column`, `table.column` or `schema.table.column`
    #[arg(long, value_name = "GLOBS")]
    exclude_columns: Vec<String>,
    /// For debezium://, the key of the tables that match; `TABLE=` says that they have none. May be
    /// repeated, and the first that matches decides
    #[arg(long, value_name = "TABLE=COLUMN[,COLUMN]", value_parser = table_key)]
    key: Vec<TableKey>,
    /// Leave out the rows that exist when capture starts
    #[arg(long)]
    no_copy: bool,
    /// Where in the source's log capture starts [default: now]
    #[arg(long, value_name = "LSN|GTID")]
    start_at: Option<String>,
    /// A setting of the source's connector. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    from_option: Vec<String>,
    /// Take the password from this environment variable, where the task runs
    #[arg(long, value_name = "VARIABLE")]
    from_password_env: Option<String>,
    /// Take the password from this file, where the task runs
    #[arg(long, value_name = "FILE", conflicts_with = "from_password_env")]
    from_password_file: Option<String>,
    /// Run the source only on a node or worker that has all of these tags
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse::tag)]
    from_tags: Vec<String>,
    /// The most changes to capture in a second [default: no limit]
    #[arg(long, value_name = "N")]
    from_rows_per_second: Option<u64>,
    /// The most bytes of changes to capture in a second [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    from_bytes_per_second: Option<u64>,
    /// The most rows to copy in a second [default: no limit]
    #[arg(long, value_name = "N")]
    copy_rows_per_second: Option<u64>,
    /// The most bytes to copy in a second [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    copy_bytes_per_second: Option<u64>,
}

#[derive(Args)]
pub struct SinkFlags {
    #[command(flatten)]
    delivery: DeliveryFlags,
    #[command(flatten)]
    tables: TableSettings,
    /// How a file or a webhook gets each change [default: changes]
    #[arg(long, value_parser = ["changes", "debezium", "maxwell"], requires = "to")]
    format: Option<String>,
    #[command(flatten)]
    format_options: FormatOptions,
}

#[derive(Args)]
#[group(requires = "to", multiple = true)]
struct DeliveryFlags {
    /// Where a new sink starts [default: with every table whole]
    #[arg(long)]
    start: Option<Start>,
    /// Stop at a change that drops or replaces a table, a column or all rows
    #[arg(long)]
    stop_at_destructive: bool,
    /// A setting of the sink's connector; with SINK, of that sink alone. May be repeated
    #[arg(long, value_name = "[SINK.]KEY=VALUE")]
    to_option: Vec<String>,
    /// Take the password from this environment variable, where the task runs
    #[arg(long, value_name = "VARIABLE")]
    to_password_env: Option<String>,
    /// Take the password from this file, where the task runs
    #[arg(long, value_name = "FILE", conflicts_with = "to_password_env")]
    to_password_file: Option<String>,
    /// Run the sink only on a node or worker that has all of these tags
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse::tag)]
    to_tags: Vec<String>,
    /// The most changes to write in a second [default: no limit]
    #[arg(long, value_name = "N")]
    to_rows_per_second: Option<u64>,
    /// The most bytes of changes to write in a second [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    to_bytes_per_second: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Start {
    /// With a copy of every table, which no other sink gets
    Copy,
    /// At the first change that the stream still has
    Earliest,
    /// At the next change
    Now,
}

impl From<Start> for SinkStart {
    fn from(start: Start) -> Self {
        match start {
            Start::Copy => Self::Copy,
            Start::Earliest => Self::Earliest,
            Start::Now => Self::Now,
        }
    }
}

impl DefinitionFlags {
    pub fn definition(&self, name: &str) -> Result<Definition> {
        let source = Some(self.source.source(self.from.as_deref().unwrap_or_default())?);
        let targets: Vec<_> = self.to.iter().map(|to| split_name(to)).collect();
        let sinks = self.sinks.sinks(&targets)?;
        let pipeline = Pipeline { name: name.to_owned(), source, sinks, ..Pipeline::default() };
        let definition = Definition { pipeline, stream: self.retention.config() };
        definition.validate()?;
        Ok(definition)
    }
}

impl SourceFlags {
    fn source(&self, url: &str) -> Result<Source> {
        let mut endpoint =
            endpoint("--from", url, &self.from_password_env, &self.from_password_file)?;
        endpoint.tags = self.from_tags.clone();
        for option in &self.from_option {
            let (key, value) = split_option("--from-option", option)?;
            set_option(&mut endpoint.options, key, value)?;
        }
        Ok(Source {
            endpoint: Some(endpoint),
            tables: patterns("--tables", &self.tables)?,
            exclude_tables: patterns("--exclude-tables", &self.exclude_tables)?,
            exclude_columns: patterns("--exclude-columns", &self.exclude_columns)?,
            keys: self.key.clone(),
            no_copy: self.no_copy,
            start_at: match self.start_at.as_deref().map(str::trim) {
                Some("") => bail!(Usage::new("--start-at is empty; leave it out to start now")),
                start_at => start_at.unwrap_or_default().to_owned(),
            },
            limit: limit(self.from_rows_per_second, self.from_bytes_per_second),
            copy_limit: limit(self.copy_rows_per_second, self.copy_bytes_per_second),
            ..Source::default()
        })
    }
}

impl SinkFlags {
    /// One sink for each name, if it has one, and URL. Other sinks beside a database go
    /// without what is for tables.
    pub fn sinks(&self, targets: &[(Option<&str>, &str)]) -> Result<Vec<Sink>> {
        use manage::{keeps_tables, takes_lines};
        let mut sinks = self.delivery.sinks(targets)?;
        let has_database = sinks.iter().any(keeps_tables);
        for sink in sinks.iter_mut().filter(|sink| !has_database || keeps_tables(sink)) {
            self.tables.apply_to(sink);
        }
        if let Some(format) = &self.format {
            if !sinks.iter().any(takes_lines) {
                bail!(Usage::new(
                    "--format is for files and webhooks; a database or a mirror takes rows"
                ));
            }
            let options = self.format_options.of(format)?;
            for sink in sinks.iter_mut().filter(|sink| takes_lines(sink)) {
                let endpoint = sink.endpoint.get_or_insert_default();
                for (key, value) in &options {
                    set_option(&mut endpoint.options, key, value)?;
                }
            }
        }
        Ok(sinks)
    }
}

impl DeliveryFlags {
    fn sinks(&self, targets: &[(Option<&str>, &str)]) -> Result<Vec<Sink>> {
        let mut names: BTreeSet<_> =
            targets.iter().filter_map(|it| it.0.map(String::from)).collect();
        let mut sinks = Vec::new();
        for (name, url) in targets {
            let mut endpoint =
                endpoint("--to", url, &self.to_password_env, &self.to_password_file)?;
            endpoint.tags = self.to_tags.clone();
            let unnamed = || manage::name_for_sink(&endpoint, |name| names.contains(name));
            let name = name.map_or_else(unnamed, String::from);
            names.insert(name.clone());
            sinks.push(Sink {
                name,
                endpoint: Some(endpoint),
                start: self.start.map_or(SinkStart::Unspecified, Into::into).into(),
                limit: limit(self.to_rows_per_second, self.to_bytes_per_second),
                stop_at_destructive: self.stop_at_destructive,
                ..Sink::default()
            });
        }
        for option in &self.to_option {
            let (key, value) = split_option("--to-option", option)?;
            let (only, key) = key.split_once('.').map_or((None, key), |it| (Some(it.0), it.1));
            if let Some(only) = only.filter(|only| !names.contains(*only)) {
                bail!(Usage::new(format!("--to-option: there is no sink {only:?}")));
            }
            for sink in sinks.iter_mut().filter(|sink| only.is_none_or(|only| only == sink.name)) {
                set_option(&mut sink.endpoint.get_or_insert_default().options, key, value)?;
            }
        }
        Ok(sinks)
    }
}

fn endpoint(
    flag: &str,
    url: &str,
    env: &Option<String>,
    file: &Option<String>,
) -> Result<Endpoint> {
    let password =
        env.clone().map(Password::PasswordEnv).or(file.clone().map(Password::PasswordFile));
    manage::endpoint(url, password).map_err(|error| Usage::new(format!("{flag}: {error}")).into())
}

/// An `=` after the scheme is the URL's own.
fn split_name(text: &str) -> (Option<&str>, &str) {
    match text.split_once('=') {
        Some((name, url)) if !name.contains(':') => (Some(name), url),
        _ => (None, text),
    }
}

fn split_option<'a>(flag: &str, text: &'a str) -> Result<(&'a str, &'a str)> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty() && !key.contains(':'));
    pair.ok_or_else(|| Usage::new(format!("{flag} takes KEY=VALUE")).into())
}

fn set_option(options: &mut HashMap<String, String>, key: &str, value: &str) -> Result<()> {
    if options.insert(key.to_owned(), value.to_owned()).is_some() {
        bail!(Usage::new(format!("the option {key:?} is given twice")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_what_stands_before_the_scheme() {
        assert_eq!(split_name("a=postgres://h/db?x=1"), (Some("a"), "postgres://h/db?x=1"));
        assert_eq!(split_name("postgres://h/db?x=1"), (None, "postgres://h/db?x=1"));
    }
}

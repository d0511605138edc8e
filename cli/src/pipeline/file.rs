//! A definition from a TOML file.

use std::path::Path;

use anyhow::{Result, anyhow};
use forebay_client::proto::pipeline::check_name;
use forebay_connectors::manage::{self, Definition};
use forebay_connectors::v1::endpoint::Password;
use forebay_connectors::v1::{Endpoint, Pipeline, Sink, SinkStart, Source};
use toml::de::DeValue;

use super::flags::Start;
use super::section::{Section, boolean, choice, count, is_plain, size, string, strings, walk};
use super::tables::{self, TableSettings};
use super::values::{limit, table_key};
use crate::retention::Retention;
use crate::{parse, toml_file};

pub async fn read(path: &Path) -> Result<Definition> {
    let (text, shown) = (toml_file::read(path).await?, path.display());
    let definition = parse(&text).map_err(|faults| anyhow!("{shown} is not valid:\n{faults}"))?;
    definition.validate().map_err(|error| anyhow!("{shown} is not valid:\n{error}"))?;
    Ok(definition)
}

fn parse(text: &str) -> Result<Definition, String> {
    walk(text, |root| root.definition())
}

/// The keys of a definition.
impl Section<'_> {
    fn definition(mut self) -> Definition {
        self.require("name");
        self.require("source");
        let name = self.take("name", |value| parse::task_name("pipeline")(&string(value)?));
        let source = self.section("source").map(Section::source);
        let sinks = self.section("sinks").map(Section::sinks).unwrap_or_default();
        let retention = self.section("stream").map(Section::retention).unwrap_or_default();
        self.finish();
        let name = name.unwrap_or_default();
        let pipeline = Pipeline { name, source, sinks, ..Pipeline::default() };
        Definition { pipeline, stream: retention.config() }
    }

    fn source(mut self) -> Source {
        let tables = |value: &DeValue| match strings(value)? {
            none if none.is_empty() => Err("it is empty; leave it out to take every table".into()),
            tables => Ok(tables),
        };
        let keys = |value: &DeValue| strings(value)?.iter().map(|key| table_key(key)).collect();
        let source = Source {
            endpoint: self.endpoint(),
            tables: self.take("tables", tables).unwrap_or_default(),
            exclude_tables: self.take("exclude_tables", strings).unwrap_or_default(),
            exclude_columns: self.take("exclude_columns", strings).unwrap_or_default(),
            keys: self.take("keys", keys).unwrap_or_default(),
            no_copy: self.take("no_copy", boolean).unwrap_or_default(),
            start_at: self.take("start_at", string).unwrap_or_default(),
            limit: limit(self.take("rows_per_second", count), self.take("bytes_per_second", size)),
            copy_limit: limit(
                self.take("copy_rows_per_second", count),
                self.take("copy_bytes_per_second", size),
            ),
            ..Source::default()
        };
        self.finish();
        source
    }

    fn sinks(mut self) -> Vec<Sink> {
        let mut names = Vec::from_iter(self.table.keys());
        names.sort_by_key(|name| name.span().start);
        let mut sinks = Vec::new();
        for name in names {
            match check_name("sink", name.get_ref()) {
                Ok(()) => {
                    sinks.extend(self.section(name.get_ref()).map(|it| it.sink(name.get_ref())))
                }
                Err(error) => self.fault(name.span().start, error.message),
            }
        }
        sinks
    }

    fn sink(mut self, name: &str) -> Sink {
        let mut sink = Sink {
            name: name.to_owned(),
            endpoint: self.endpoint(),
            start: self
                .take("start", choice::<Start>)
                .map_or(SinkStart::Unspecified, Into::into)
                .into(),
            stop_at_destructive: self.take("stop_at_destructive", boolean).unwrap_or_default(),
            limit: limit(self.take("rows_per_second", count), self.take("bytes_per_second", size)),
            ..Sink::default()
        };
        self.table_settings().apply_to(&mut sink);
        self.finish();
        sink
    }

    fn table_settings(&mut self) -> TableSettings {
        let rules = |value: &DeValue| -> Result<Vec<_>, String> {
            strings(value)?.iter().map(|rule| tables::rule(rule)).collect()
        };
        for (key, needed) in [
            ("origin_column", "merge"),
            ("verify_repair", "verify_every"),
            ("verify_rows_per_second", "verify_every"),
        ] {
            if self.table.contains_key(key) {
                self.require(needed);
            }
        }
        TableSettings {
            rename: self.take("rename", rules).unwrap_or_default(),
            merge: self.take("merge", rules).unwrap_or_default(),
            origin_column: self.take("origin_column", string),
            verify_every: self.take("verify_every", |value| tables::interval(&string(value)?)),
            verify_repair: self.take("verify_repair", boolean).unwrap_or_default(),
            verify_rows_per_second: self.take("verify_rows_per_second", count),
        }
    }

    fn retention(mut self) -> Retention {
        let retention = Retention {
            keep: self.take("keep", |value| parse::duration(value.as_str().unwrap_or_default())),
            max_bytes: self.take("max_bytes", size),
            when_full: self.take("when_full", choice),
        };
        self.finish();
        retention
    }

    fn endpoint(&mut self) -> Option<Endpoint> {
        self.require("url");
        let url = self.take("url", string);
        let passwords = [
            self.take("password", string).map(Password::PasswordText),
            self.take("password_env", string).map(Password::PasswordEnv),
            self.take("password_file", string).map(Password::PasswordFile),
        ];
        let tags =
            self.take("tags", |value| strings(value)?.iter().map(|it| parse::tag(it)).collect());
        let options = self.section("options").map(Section::options).unwrap_or_default();

        let mut passwords = passwords.into_iter().flatten();
        let endpoint = match (passwords.next(), passwords.next()) {
            (password, None) => manage::endpoint(&url?, password).map_err(|it| it.to_string()),
            _ => Err("give only one of password, password_env and password_file".to_owned()),
        };
        let path = self.path.trim_end_matches('.');
        let endpoint = endpoint.map_err(|fault| self.fault(self.start, format!("{path}: {fault}")));
        let options = options.into_iter().collect();
        Some(Endpoint { tags: tags.unwrap_or_default(), options, ..endpoint.ok()? })
    }

    fn options(mut self) -> Vec<(String, String)> {
        let text = |value: &DeValue| match value {
            DeValue::Boolean(value) => Ok(value.to_string()),
            DeValue::Integer(_) => count(value).map(|count| count.to_string()),
            _ => string(value),
        };
        let keys = self.table.keys().map(|key| &**key.get_ref()).filter(|key| is_plain(key));
        let options =
            keys.filter_map(|key| Some((key.to_owned(), self.take(key, text)?))).collect();
        self.finish();
        options
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::super::flags::DefinitionFlags;
    use super::*;

    const EVERYTHING: &str = r#"
name = "shop"

[source]
url = "postgres://u@source/shop"
password_env = "SHOP_PASSWORD"
tags = ["a", "b"]
options = { slot = "old", publication = "old", copy_connections = 2, event_trigger = false }
tables = ["orders", "sales.*"]
exclude_tables = ["*_old"]
exclude_columns = ["ssn"]
no_copy = true
start_at = "0/16B3748"
rows_per_second = 1_000
bytes_per_second = "2KiB"
copy_rows_per_second = 3
copy_bytes_per_second = 4

[sinks.mirror]
url = "postgres://u@target/shop"
password_file = "/run/password"
tags = ["c"]
start = "now"
stop_at_destructive = true
rows_per_second = 5
bytes_per_second = "6MB"
rename = ["a=b", "c.*=d.old_*"]
merge = ["orders_*=orders"]
origin_column = "shard"
verify_every = "1h"
verify_repair = true
verify_rows_per_second = 7

[stream]
keep = "2h"
max_bytes = "1GiB"
when_full = "drop-oldest"
"#;

    fn faults(text: &str) -> String {
        parse(text).err().unwrap()
    }

    #[test]
    fn a_file_says_what_the_flags_say_however_it_was_saved() {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            flags: DefinitionFlags,
        }
        let flags = "create --from postgres://u@source/shop --from-password-env SHOP_PASSWORD \
            --from-tags a,b --from-option slot=old --from-option publication=old \
            --from-option copy_connections=2 --from-option event_trigger=false --tables orders,sales.* \
            --exclude-tables *_old --exclude-columns ssn --no-copy --start-at 0/16B3748 \
            --from-rows-per-second 1000 --from-bytes-per-second 2KiB --copy-rows-per-second 3 \
            --copy-bytes-per-second 4 --to mirror=postgres://u@target/shop \
            --to-password-file /run/password --to-tags c --start now --stop-at-destructive \
            --to-rows-per-second 5 --to-bytes-per-second 6MB --keep 2h --max-bytes 1GiB \
            --when-full drop-oldest --rename a=b --rename c.*=d.old_* --merge orders_*=orders \
            --origin-column shard --verify-every 1h --verify-repair --verify-rows-per-second 7";
        let flags = Command::parse_from(flags.split(' ')).flags.definition("shop").unwrap();
        let windows = format!("\u{feff}{}", EVERYTHING.trim().replace('\n', "\r\n"));
        for text in [EVERYTHING, &windows] {
            let file = parse(text).unwrap();
            assert_eq!((&file.pipeline, file.stream), (&flags.pipeline, flags.stream));
        }
    }

    #[test]
    fn every_fault_is_named_with_its_line() {
        let text = EVERYTHING
            .replace("no_copy", "nocopy")
            .replace("= 3", "= -3")
            .replace("\"now\"", "\"later\"")
            .replace("url = \"postgres://u@target/shop\"", "");
        let faults = faults(&text);
        let lines: Vec<_> = faults.lines().filter_map(|line| line.split(';').next()).collect();
        assert_eq!(
            lines,
            [
                "line 12: unknown key source.nocopy",
                "line 16: source.copy_rows_per_second: expected a whole number from 0 up, without quotes",
                "line 19: sinks.mirror.url is missing",
                r#"line 23: sinks.mirror.start: expected one of "copy", "earliest", "now""#,
            ]
        );
    }

    #[test]
    fn no_fault_shows_a_password() {
        for text in [
            "source = \"postgres://u:73519@h/db\"",
            "name = \"postgres://u:73519@h/db\"",
            "\"postgres://u:73519@h/db\" = 1",
            "[source]\nurl = postgres://u:73519@h/db",
            "[source]\nurl = \"postgres://u:73519@h/db",
            "[source]\nurl = \"postgres://u:73519/x@h/db\"",
            "[source]\npassword = 73519",
            "[source]\npassword = 73519x",
            "[source]\npassword = \"73519\\q\"",
            "[source]\npassword = \"73519\"\npassword = \"73519\"",
            "[source]\npasword = \"73519\"",
            "[source.options]\n\"postgres://u:73519@h/db\" = 1",
            "[sinks.\"postgres://u:73519@h/db\"]",
            "[sinks]\na = \"postgres://u:73519@h/db\"",
        ] {
            let faults = faults(text);
            assert!(faults.starts_with("line ") && !faults.contains("73519"), "{faults}");
        }
    }
}

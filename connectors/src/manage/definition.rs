//! A pipeline as a user describes it, and the checks that need no database.

use forebay_client::StreamConfig;
use forebay_client::proto::pipeline::{SOURCE_TASK, check_name, split_password};
use percent_encoding::percent_decode_str;

use super::address::Address;
use super::{Error, Result};
use crate::endpoint::is_variable_name;
use crate::v1::endpoint::Password;
use crate::v1::{self, Pipeline, Sink, SinkStart};
use crate::{Endpoint, registry};

/// Stands in for the ids that the server has yet to give.
const UNKNOWN_ID: &str = "00000000000000000000000000000000";

/// It has no `Debug`, since it may hold passwords.
#[derive(Clone, Default)]
pub struct Definition {
    /// Its ids, pauses, parked offsets and copy requests are ignored: operations set those.
    pub pipeline: Pipeline,
    /// What it leaves unset keeps its default, or what `stream edit` made it.
    pub stream: StreamConfig,
}

impl Definition {
    /// Checks names, URLs and options without any I/O, and reports every task's fault at once.
    pub fn validate(&self) -> Result<()> {
        validate(&self.pipeline)
    }
}

/// An endpoint with its password given apart, or taken out of the URL.
pub fn endpoint(url: &str, password: Option<Password>) -> Result<v1::Endpoint> {
    let invalid = |message: &str| Err(Error::Invalid(message.to_owned()));
    if url.trim().starts_with("jdbc:") {
        return invalid("leave out `jdbc:`, and write the URL like postgres://user@host:5432/db");
    }
    let (url, in_url) = split_password(url.trim()).map_err(|it| Error::Invalid(it.message))?;
    let password = match (in_url.filter(|text| !text.is_empty()), password) {
        (Some(_), Some(_)) => return invalid("the URL has a password too; give only one"),
        (Some(text), None) => match percent_decode_str(text).decode_utf8() {
            Ok(text) => Some(Password::PasswordText(text.into_owned())),
            Err(_) => return invalid("the URL's password is not UTF-8; write a % in it as %25"),
        },
        (None, Some(Password::PasswordText(text))) if text.is_empty() => {
            return invalid("the password is empty; leave it out if none is needed");
        }
        (None, Some(Password::PasswordEnv(name))) if !is_variable_name(&name) => {
            return invalid("the password's variable must be a name like SHOP_PASSWORD, with no $");
        }
        (None, Some(Password::PasswordFile(path))) if !path.starts_with('/') => {
            return invalid("the password's file is read where the task runs; give its full path");
        }
        (None, password) => password,
    };
    Ok(v1::Endpoint { url, password, ..v1::Endpoint::default() })
}

/// The name of a sink that was given none: its scheme, with a number if that is taken.
pub fn name_for_sink(endpoint: &v1::Endpoint, is_taken: impl Fn(&str) -> bool) -> String {
    let scheme = Address::of(endpoint).scheme.replace('+', "-");
    let numbered = (2..).map(|number: u32| format!("{scheme}-{number}"));
    let mut names = [scheme.clone()].into_iter().chain(numbered);
    names.find(|name| !is_taken(name)).unwrap_or_default()
}

/// Checks one sink's name, URL and options without any I/O.
pub fn validate_sink(pipeline: &str, sink: &Sink) -> Result<()> {
    check_name("sink", &sink.name).map_err(|error| Error::Invalid(error.message))?;
    let endpoint = Endpoint::without_password(&sink.endpoint.clone().unwrap_or_default());
    if sink.verify.is_some() && !keeps_tables(sink) {
        let message =
            format!("sink {:?}: a mirror, a webhook or files cannot be verified", sink.name);
        return Err(Error::Invalid(message));
    }
    let sink = Sink { id: UNKNOWN_ID.to_owned(), ..sink.clone() };
    match registry::sink(pipeline, &sink, endpoint) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::Invalid(format!("sink {:?}: {error}", sink.name))),
    }
}

pub(super) fn validate(pipeline: &Pipeline) -> Result<()> {
    pipeline.check().map_err(|error| Error::Invalid(error.message))?;
    let mut faults = Vec::new();
    if let Some(endpoint) = pipeline.endpoint(SOURCE_TASK) {
        let pipeline = Pipeline { id: UNKNOWN_ID.to_owned(), ..pipeline.clone() };
        let source = registry::source(&pipeline, Endpoint::without_password(endpoint));
        faults.extend(source.err().map(|error| format!("{SOURCE_TASK}: {error}")));
    }
    for sink in &pipeline.sinks {
        let fault = validate_sink(&pipeline.name, sink).err().map(|error| error.to_string());
        let fault = fault.or_else(|| shared_database(pipeline, sink));
        faults.extend(fault.or_else(|| needs_tables(pipeline, sink)));
    }
    if faults.is_empty() { Ok(()) } else { Err(Error::Invalid(faults.join("\n"))) }
}

fn needs_tables(pipeline: &Pipeline, sink: &Sink) -> Option<String> {
    let (why, fix) = match (registry::why_no_tables(pipeline), sink.start(), &sink.verify) {
        (Some(why), SinkStart::Copy, _) => (why, "have it start at earliest or now"),
        (_, _, Some(_)) => {
            (registry::why_not_verifiable(pipeline)?, "leave out its schedule for verifying")
        }
        _ => return None,
    };
    Some(format!("sink {:?}: {why}; {fix}", sink.name))
}

/// A sink that wrote to its source would replace the tables that it reads, and two that wrote to one
/// database would each apply every change.
fn shared_database(pipeline: &Pipeline, sink: &Sink) -> Option<String> {
    let endpoint = sink.endpoint.as_ref().filter(|_| keeps_tables(sink))?;
    let address = Address::of(endpoint);
    let other = pipeline.tasks().take_while(|task| *task != sink.name).find(|task| {
        pipeline.endpoint(task).is_some_and(|other| {
            Address::of(other) == address
                && pipeline.sink(task).is_none_or(|it| {
                    other.options == endpoint.options && it.table_rules == sink.table_rules
                })
        })
    })?;
    let other =
        if other == SOURCE_TASK { "the source".to_owned() } else { format!("sink {other:?}") };
    Some(format!("sink {:?}: its URL names the same database as {other}; give another", sink.name))
}

/// Whether it keeps them in a database, where they can be renamed, merged and verified.
pub fn keeps_tables(sink: &Sink) -> bool {
    !takes_lines(sink) && !sink.is_mirror()
}

/// Whether it is for files or a webhook.
pub fn takes_lines(sink: &Sink) -> bool {
    sink.endpoint.as_ref().is_some_and(|it| it.url.starts_with("file://") || is_webhook(&it.url))
}

pub(super) fn is_webhook(url: &str) -> bool {
    url.starts_with("http://") || url.starts_with("https://")
}

/// For people to read: without a webhook's query, which may be a secret.
pub(super) fn shown_url(url: &str) -> String {
    match url.split_once('?').filter(|_| is_webhook(url)) {
        Some((rest, _)) => format!("{rest}?***"),
        None => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(url: &str) -> v1::Endpoint {
        endpoint(url, None).unwrap()
    }

    #[test]
    fn a_password_leaves_the_url_and_is_decoded() {
        let endpoint = at(" postgres://u:p%40ss%2F%C3%A9+@h/db\n");
        assert_eq!(endpoint.url, "postgres://u@h/db");
        assert_eq!(endpoint.password, Some(Password::PasswordText("p@ss/é+".to_owned())));
        assert_eq!(at("postgres://u:@h/db").password, None);
    }

    #[test]
    fn a_bad_password_is_refused_unquoted() {
        for (url, password) in [
            ("postgres://u:secret%FF@h/db", None),
            ("postgres://u:secret@h/db", Some(Password::PasswordEnv("A".to_owned()))),
            ("postgres://u@h/db", Some(Password::PasswordEnv("secret!".to_owned()))),
            ("postgres://u@h/db", Some(Password::PasswordEnv(String::new()))),
            ("postgres://u@h/db", Some(Password::PasswordFile("secret".to_owned()))),
        ] {
            let message = endpoint(url, password).unwrap_err().to_string();
            assert!(message.contains("password") && !message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn unnamed_sinks_are_called_after_their_scheme() {
        let taken = |name: &str| ["postgres", "postgres-2"].contains(&name);
        assert_eq!(name_for_sink(&at("postgresql://h/db"), taken), "postgres-3");
        assert_eq!(name_for_sink(&at("file:///out"), taken), "file");
    }
}

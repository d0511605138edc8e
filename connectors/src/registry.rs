//! Finds the connector for a URL, and knows what each cannot do. A new connector is a new arm here.

use crate::sink::{Identity, Sink};
use crate::source::{History, Settings, Source};
use crate::{
    Endpoint, Error, Result, Selection, debezium, file, mysql, postgres, v1, versioned, webhook,
};

pub(crate) fn source(pipeline: &v1::Pipeline, endpoint: Endpoint) -> Result<Box<dyn Source>> {
    let source = pipeline.source.clone().unwrap_or_default();
    let settings = Settings {
        pipeline: pipeline.name.clone(),
        pipeline_id: pipeline.id.clone(),
        selection: Selection::of_source(&source),
        keys: source.keys,
        copy: !source.no_copy,
        start_at: Some(source.start_at).filter(|at| !at.is_empty()),
        rewind: source.rewind,
        keeps_types_as_text: keeps_types_as_text(pipeline),
    };
    match scheme(&endpoint) {
        "debezium" => debezium::source::new(endpoint, settings),
        _ if !settings.keys.is_empty() => Err(Error::stop(
            "keys are given, which only a debezium:// source takes; a database tells its own",
        )),
        "postgres" | "postgresql" => postgres::source::new(endpoint, settings),
        "mysql" | "mariadb" => mysql::source::new(endpoint, settings),
        #[cfg(feature = "dynamodb")]
        "dynamodb" => crate::dynamodb::new(endpoint, settings),
        #[cfg(not(feature = "dynamodb"))]
        "dynamodb" => Err(Error::stop(
            "this binary was built without the dynamodb:// source; build it with the cargo feature \
             dynamodb, which is on by default",
        )),
        other => Err(Error::stop(format!(
            "there is no source for {other}://; use postgres://, mysql://, dynamodb:// or debezium://"
        ))),
    }
}

pub(crate) fn sink(pipeline: &str, sink: &v1::Sink, endpoint: Endpoint) -> Result<Box<dyn Sink>> {
    let identity = Identity {
        pipeline: pipeline.to_owned(),
        sink: sink.name.clone(),
        id: sink.id.clone(),
        table_rules: sink.table_rules.clone(),
    };
    match scheme(&endpoint) {
        "postgres" | "postgresql" => postgres::sink::new(endpoint, identity),
        "mysql" | "mariadb" => mysql::sink::new(endpoint, identity),
        "mirror" => versioned::new(endpoint, identity),
        "file" => file::new(endpoint, identity),
        "http" | "https" => webhook::new(endpoint, identity),
        other => Err(Error::stop(format!(
            "there is no sink for {other}://; use postgres://, mysql://, mirror://, file:// or https://"
        ))),
    }
}

/// Why the source can neither copy tables nor have them verified, if it cannot.
pub(crate) fn why_no_tables(pipeline: &v1::Pipeline) -> Option<&'static str> {
    let why =
        "a debezium:// source has only Debezium's events, and cannot read the tables themselves";
    has_source(pipeline, &["debezium://"]).then_some(why)
}

/// Why the source's tables cannot be compared with a target's, if they cannot.
pub(crate) fn why_not_verifiable(pipeline: &v1::Pipeline) -> Option<&'static str> {
    let unordered = "a dynamodb:// source cannot read its tables in the order of their keys";
    why_no_tables(pipeline).or(has_source(pipeline, &["dynamodb://"]).then_some(unordered))
}

/// What audits and rewinds need. A refusal names what this source can do in their place.
pub(crate) fn history<'a>(
    pipeline: &v1::Pipeline,
    source: &'a dyn Source,
) -> Result<&'a dyn History> {
    source.history().ok_or_else(|| {
        let instead = match (why_no_tables(pipeline), why_not_verifiable(pipeline)) {
            (Some(_), _) => "to mend the targets, have Debezium take a snapshot",
            (None, Some(_)) => "to mend the targets, use `forebay pipeline recopy`",
            (None, None) => {
                "use `forebay verify` to check the targets, and `forebay pipeline recopy` to mend them"
            }
        };
        Error::stop(format!("only a MySQL or MariaDB source can read its log again; {instead}"))
    })
}

fn has_source(pipeline: &v1::Pipeline, schemes: &[&str]) -> bool {
    let endpoint = pipeline.source.as_ref().and_then(|source| source.endpoint.as_ref());
    endpoint.is_some_and(|it| schemes.iter().any(|scheme| it.url.starts_with(scheme)))
}

/// Whether a sink has PostgreSQL's enums and composites as text, which no change of the type reaches.
pub(crate) fn keeps_types_as_text(pipeline: &v1::Pipeline) -> bool {
    let is_mysql = |endpoint: &Option<v1::Endpoint>| {
        endpoint.iter().any(|it| it.url.starts_with("mysql://") || it.url.starts_with("mariadb://"))
    };
    has_source(pipeline, &["postgres://", "postgresql://"])
        && pipeline.sinks.iter().any(|sink| is_mysql(&sink.endpoint) || sink.is_mirror())
}

fn scheme(endpoint: &Endpoint) -> &str {
    endpoint.url.split_once("://").map_or("", |(scheme, _)| scheme)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_audit_names_no_command_that_is_refused_too() {
        let named = |url: &str| {
            let endpoint = v1::Endpoint { url: url.to_owned(), ..v1::Endpoint::default() };
            let resolved = Endpoint::without_password(&endpoint);
            let pipeline = v1::Pipeline {
                name: "shop".to_owned(),
                id: "0".repeat(32),
                source: Some(v1::Source { endpoint: Some(endpoint), ..v1::Source::default() }),
                ..v1::Pipeline::default()
            };
            let source = source(&pipeline, resolved).unwrap();
            let refusal = history(&pipeline, &*source).err().unwrap().to_string();
            ["verify", "recopy", "snapshot"].map(|word| refusal.contains(word))
        };
        assert_eq!(named("postgres://app@localhost/shop"), [true, true, false]);
        assert_eq!(named("debezium://events"), [false, false, true]);
        #[cfg(feature = "dynamodb")]
        assert_eq!(named("dynamodb://orders"), [false, true, false]);
    }
}

//! Where each table goes in a target, by the sink's rules.

use std::sync::Arc;

use forebay_client::proto::Pattern;

use super::Engine;
use crate::sink::Merge;
use crate::v1::{TableName, TableRule};
use crate::{Error, Result, Table, unescaped};

pub(super) struct Names {
    pipeline: String,
    rules: Vec<Rule>,
    namespace: Option<String>,
}

struct Rule {
    from: Pattern,
    to_namespace: Option<Pattern>,
    to_name: Pattern,
    merges: bool,
    origin_column: Option<String>,
}

/// For a translated table whose name in the target is held by the one that the source calls `holder`.
/// One that has taken the other's name at the source may take it in the target too.
pub(crate) fn check_may_take_name(table: &Table, holder: &str) -> Result<()> {
    if holder == table.source_subject() {
        return Ok(());
    }
    Err(Error::stop(format!(
        "{holder} and {} would both be {} in the target; rename one with a table rule, or merge them",
        table.source_subject(),
        table.subject()
    )))
}

impl Rule {
    fn new(TableRule { from, to, merge, origin_column }: &TableRule) -> Result<Self> {
        let (to_namespace, to_name) = split_at_dot(to);
        let rule = Self {
            from: Pattern::new(from),
            to_namespace: to_namespace.map(Pattern::new),
            to_name: Pattern::new(to_name),
            merges: *merge,
            origin_column: Some(origin_column.clone()).filter(|name| !name.is_empty()),
        };
        let stars = |pattern: &Pattern| pattern.pieces().len() - 1;
        let fault = if from.is_empty() || to_name.is_empty() || to_namespace == Some("") {
            "lacks a name; write it like shop.orders=archive.orders"
        } else if split_at_dot(to_name).0.is_some() {
            r"has too many dots in its target; write a dot of a name as \."
        } else if rule.to_namespace.iter().chain([&rule.to_name]).map(stars).sum::<usize>()
            > stars(&rule.from)
        {
            "has more * in its target than in its pattern; each stands for one of the pattern's"
        } else if rule.origin_column.is_some() && !merge {
            "has an origin column, which only a merge can have"
        } else {
            return Ok(rule);
        };
        Err(Error::stop(format!("the table rule {from:?} to {to:?} {fault}")))
    }

    /// As in a selection, a pattern with no dot is for the name alone.
    fn apply(&self, table: &Table) -> Option<(Option<String>, String)> {
        let by_subject =
            || self.from.captures(table.subject()).filter(|_| self.from.count('.') > 0);
        let mut captures = by_subject().or(self.from.captures(&table.name().name))?.into_iter();
        let mut fill = |template: &Pattern| {
            let pieces = template.pieces().iter().enumerate();
            pieces.fold(String::new(), |name, (at, piece)| {
                name + if at > 0 { captures.next().unwrap_or("") } else { "" } + piece
            })
        };
        Some((self.to_namespace.as_ref().map(&mut fill), fill(&self.to_name)))
    }
}

/// At the first dot that no backslash makes literal.
fn split_at_dot(text: &str) -> (Option<&str>, &str) {
    text.split_once(unescaped('.')).map_or((None, text), |(before, after)| (Some(before), after))
}

impl Names {
    pub fn new(pipeline: &str, rules: &[TableRule], namespace: Option<String>) -> Result<Self> {
        let rules = rules.iter().map(Rule::new).collect::<Result<_>>()?;
        Ok(Self { pipeline: pipeline.to_owned(), rules, namespace })
    }

    pub fn place(
        &self,
        table: &Table,
        from: Engine,
        to: Engine,
    ) -> Result<(TableName, Option<Arc<Merge>>)> {
        let matched = self.rules.iter().find_map(|rule| Some((rule, rule.apply(table)?)));
        let (rule, placed) = matched.unzip();
        let (namespace, name) = placed.unwrap_or_else(|| (None, table.name().name.clone()));
        let rule = rule.filter(|rule| rule.merges);
        // A MySQL database is what a PostgreSQL database is. Only several of them need schemas.
        let is_one_database = from != Engine::Postgres && !table.schema().database.is_empty();
        let namespace = match namespace.or_else(|| self.namespace.clone()) {
            Some(namespace) => namespace,
            None if to == Engine::Postgres && (is_one_database || rule.is_some()) => {
                "public".into()
            }
            None if rule.is_some() => {
                return Err(Error::stop(
                    "its merge names no database; put one in the rule or in the sink's URL",
                ));
            }
            None => table.name().namespace.clone(),
        };
        check_length("namespace", &namespace, to)?;
        check_length("table", &name, to)?;
        let origin_column = rule.and_then(|rule| rule.origin_column.clone());
        origin_column.iter().try_for_each(|name| check_length("column", name, to))?;
        let origin = format!("{}/{}", self.pipeline, table.subject());
        let merge = rule.map(|_| Arc::new(Merge { origin, origin_column }));
        Ok((TableName { namespace, name }, merge))
    }
}

/// PostgreSQL would cut a long name without a word.
pub(super) fn check_length(what: &str, name: &str, engine: Engine) -> Result<()> {
    let (length, most, unit) = match engine {
        Engine::Postgres => (name.len(), 63, "bytes"),
        _ => (name.chars().count(), 64, "characters"),
    };
    if (1..=most).contains(&length) && !name.contains('\0') {
        return Ok(());
    }
    Err(Error::stop(format!(
        "the target takes names of 1 to {most} {unit}, and not the {what} {name:?}; rename it"
    )))
}

//! Whether a table can be captured, and by which key.

use std::sync::Arc;

use crate::Selection;
use crate::postgres::source::catalog::{Column, Description, Leaf};
use crate::postgres::sql;
use crate::v1::{Problem, TableName};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Foreign,
    Unlogged,
    NoColumns,
    NoIdentity,
    /// The identity has a column that is excluded or generated, or differs among partitions.
    UnusableIdentity,
    /// REPLICA IDENTITY FULL would take in a virtual column, which cannot be published.
    VirtualColumn,
    /// Nothing else is wrong.
    Unpublished,
}

/// A generated column goes with its inputs: no target could compute it without them.
pub(crate) fn has_column(table: &Description, selection: &Selection, column: &Column) -> bool {
    let inputs =
        column.generation.iter().flat_map(|it| &it.inputs).filter_map(|&at| table.column(at));
    inputs.chain([column]).all(|column| excluded_as(table, selection, column).is_none())
}

/// A column stays excluded when it or its table is renamed, while a pattern matches the old name.
pub(super) fn keep_exclusions(
    old: &Description,
    new: &mut Arc<Description>,
    selection: &Selection,
) {
    for was in &old.columns {
        let Some(name) = excluded_as(old, selection, was) else {
            continue;
        };
        let at = new.columns.iter().position(|column| column.number == was.number);
        if let Some(at) = at.filter(|&at| excluded_as(new, selection, &new.columns[at]).is_none()) {
            Arc::make_mut(new).columns[at].excluded_as = Some(name);
        }
    }
}

fn excluded_as(table: &Description, selection: &Selection, column: &Column) -> Option<[String; 3]> {
    let now = [table.namespace.clone(), table.name.clone(), column.name.clone()];
    column.excluded_as.clone().into_iter().chain([now]).find(|[namespace, name, column]| {
        !selection
            .has_column(&TableName { namespace: namespace.clone(), name: name.clone() }, column)
    })
}

/// The numbers of the key's columns. There are none if rows are known only by all their values.
pub(crate) fn choose_key(table: &Description, selection: &Selection) -> Result<Vec<i16>, Obstacle> {
    let any_leaf = |test: fn(&Leaf) -> bool| table.leaves.iter().any(test);
    let is_sent =
        |column: &Column| column.generation.is_none() && has_column(table, selection, column);
    let identifies = |key: &&Vec<i16>| {
        let in_identity = |leaf: &Leaf, &at: &i16| {
            table.column(at).is_some_and(|column| leaf.identity.contains(&column.name))
        };
        key.iter().all(|&at| table.column(at).is_some_and(is_sent))
            && table.leaves.iter().all(|leaf| {
                leaf.logs_whole_rows
                    || (leaf.identity.len() == key.len()
                        && key.iter().all(|at| in_identity(leaf, at)))
            })
    };
    let key = table.keys.iter().find(identifies);
    Err(if any_leaf(|leaf| leaf.is_foreign) {
        Obstacle::Foreign
    } else if any_leaf(|leaf| !leaf.is_logged) {
        Obstacle::Unlogged
    } else if !table.columns.iter().any(is_sent) {
        Obstacle::NoColumns
    } else if any_leaf(|leaf| !leaf.logs_whole_rows && leaf.identity.is_empty()) {
        Obstacle::NoIdentity
    } else if key.is_none() && any_leaf(|leaf| !leaf.logs_whole_rows) {
        Obstacle::UnusableIdentity
    } else if any_leaf(|leaf| !leaf.may_publish) {
        Obstacle::VirtualColumn
    } else if any_leaf(|leaf| leaf.entry.is_none()) {
        Obstacle::Unpublished
    } else {
        return Ok(key.cloned().unwrap_or_default());
    })
}

impl Obstacle {
    /// Whether the source will get past it by itself.
    pub fn will_pass(self, table: &Description, adopted_publication: Option<&str>) -> bool {
        self == Self::Unpublished
            && adopted_publication.is_none()
            && table.leaves.iter().all(|leaf| leaf.entry.is_some() || leaf.is_owned)
    }

    /// For a table that the role does not own it has no SQL, as a description does not name the owner.
    pub fn problem(self, table: &Description, adopted_publication: Option<&str>) -> Problem {
        let alter = |is_wrong: fn(&Leaf) -> bool, action: &str| {
            let wrong = table.leaves.iter().filter(|leaf| is_wrong(leaf));
            wrong.map(|leaf| format!("ALTER TABLE {} {action};", leaf.sql)).collect::<Vec<_>>()
        };
        let log_whole_rows = || alter(|leaf| !leaf.logs_whole_rows, "REPLICA IDENTITY FULL");
        let (cause, fix) = match (self, adopted_publication) {
            (Self::Foreign, _) => {
                ("a partition of it is a foreign table; exclude the table", vec![])
            }
            (Self::NoColumns, _) => ("it has no column to capture; exclude the table", vec![]),
            (Self::Unlogged, _) => (
                "it is unlogged, so its changes are not in the log; make it logged, or exclude it",
                alter(|leaf| !leaf.is_logged, "SET LOGGED"),
            ),
            (Self::NoIdentity, _) => (
                "it has no replica identity, so publishing it would make its UPDATEs and DELETEs \
                 fail; give it a primary key that is not deferrable or REPLICA IDENTITY FULL, or \
                 exclude it",
                log_whole_rows(),
            ),
            (Self::UnusableIdentity, _) => (
                "its replica identity has a column that is excluded or generated, or is not the key \
                 of the whole table; give it REPLICA IDENTITY FULL, or exclude it",
                log_whole_rows(),
            ),
            (Self::VirtualColumn, _) => (
                "it has REPLICA IDENTITY FULL and a virtual column, so publishing it would make its \
                 UPDATEs fail; give it a primary key and REPLICA IDENTITY DEFAULT, or exclude it",
                vec![],
            ),
            (Self::Unpublished, Some(publication)) => {
                let add = |leaf: &Leaf| {
                    format!(
                        "ALTER PUBLICATION {} ADD TABLE ONLY {};",
                        sql::name(publication),
                        leaf.sql
                    )
                };
                (
                    "the adopted publication does not publish all its changes, rows and columns; add \
                     it there with no filter, or exclude it",
                    table.leaves.iter().filter(|leaf| leaf.entry.is_none()).map(add).collect(),
                )
            }
            (Self::Unpublished, None) if self.will_pass(table, None) => {
                ("it waits to be published, for which it must be free of DDL and VACUUM", vec![])
            }
            (Self::Unpublished, None) => (
                "only its owner can publish it; make the pipeline's role a member of the owner's \
                 role, adopt a publication, or exclude it",
                vec![],
            ),
        };
        let message = format!("table {} is not captured: {cause}", table.subject());
        Problem { message, fix_sql: fix.join("\n"), is_warning: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1;

    #[test]
    fn a_key_that_is_not_sent_needs_whole_rows() {
        let mut table = Description::example(1, "t", &[(1, "id"), (2, "n")]);
        assert_eq!(choose_key(&table, &Selection::default()), Ok(vec![1]));
        let source = v1::Source { exclude_columns: vec!["id".into()], ..v1::Source::default() };
        let without_id = Selection::of_source(&source);
        assert_eq!(choose_key(&table, &without_id), Err(Obstacle::UnusableIdentity));
        table.leaves[0].logs_whole_rows = true;
        assert_eq!(choose_key(&table, &without_id), Ok(vec![]));
        assert_eq!(choose_key(&table, &Selection::default()), Ok(vec![1]));
    }
}

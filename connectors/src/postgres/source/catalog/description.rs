//! A table as the catalog has it at one moment: what `sql/describe.sql` gives.

use serde::{Deserialize, Serialize};

use super::Oid;
use crate::v1::TableName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Description {
    pub oid: Oid,
    pub namespace: String,
    pub name: String,
    pub is_partitioned: bool,
    /// Changes whenever a column's row in the catalog is written.
    pub stamp: i64,
    /// Set while the event trigger is enabled, and the same only if it has been all along.
    pub watch: Option<i64>,
    /// The highest column number that was ever given out.
    pub last_column: i16,
    pub columns: Vec<Column>,
    /// The column numbers of the replica identity's index, and of the primary key.
    pub keys: Vec<Vec<i16>>,
    /// The constraint, or else the index, behind each of them.
    pub key_objects: Vec<Oid>,
    /// In the order of their oids.
    pub leaves: Vec<Leaf>,
    /// All that the columns need and that are not built in.
    pub types: Vec<Type>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub number: i16,
    pub name: String,
    pub r#type: TypeUse,
    pub not_null: bool,
    pub default: Option<String>,
    pub generation: Option<Generation>,
    /// What the rows that are older than the column hold.
    pub missing: Option<String>,
    /// Not from the catalog: the namespace, table and name under which it was excluded before a rename.
    #[serde(default)]
    pub excluded_as: Option<[String; 3]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Generation {
    pub expression: String,
    pub inputs: Vec<i16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TypeUse {
    pub oid: Oid,
    pub modifier: i32,
    pub sql: String,
    pub collation: Option<String>,
}

/// A partition that holds rows, or a plain table itself. The stream names changes by their leaf.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leaf {
    pub oid: Oid,
    /// Its name, qualified and quoted.
    pub sql: String,
    pub is_foreign: bool,
    pub is_logged: bool,
    pub is_owned: bool,
    /// Publishing it makes no write fail.
    pub may_publish: bool,
    /// REPLICA IDENTITY FULL.
    pub logs_whole_rows: bool,
    /// Otherwise, the columns that the log has of an old row.
    pub identity: Vec<String>,
    /// Its columns, if they are in another order than the table's.
    pub order: Option<Vec<String>>,
    /// Changes when its rows are rewritten or truncated.
    pub file: Oid,
    /// The same only if it has been attached all along.
    pub link: i64,
    /// Set while all its changes are published, and the same only if they have been all along.
    /// Negative if the publication takes it with a whole schema or database.
    pub entry: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Type {
    pub oid: Oid,
    pub namespace: String,
    pub name: String,
    pub extension: Option<String>,
    /// The schema of its own comparison operators, quoted.
    pub operators: Option<String>,
    pub form: Form,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Base,
    Array(Oid),
    Enum(Vec<(Oid, String)>),
    Domain(TypeUse),
    Composite(Vec<Column>),
    TableRow(Vec<Column>),
    Range { element: TypeUse, multirange: (String, String) },
    Multirange(Oid),
}

impl Description {
    pub fn table_name(&self) -> TableName {
        TableName { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    /// For messages.
    pub fn subject(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }

    pub fn column(&self, number: i16) -> Option<&Column> {
        self.columns.iter().find(|column| column.number == number)
    }

    pub fn leaf(&self, oid: Oid) -> Option<&Leaf> {
        self.leaves.get(self.leaves.binary_search_by_key(&oid, |leaf| leaf.oid).ok()?)
    }

    pub fn user_type(&self, oid: Oid) -> Option<&Type> {
        self.types.iter().find(|candidate| candidate.oid == oid)
    }

    /// The type beneath any domains.
    pub fn base_of<'a>(&'a self, used: &'a TypeUse) -> &'a TypeUse {
        match self.user_type(used.oid) {
            Some(Type { form: Form::Domain(base), .. }) => self.base_of(base),
            _ => used,
        }
    }
}

#[cfg(test)]
impl Description {
    /// `public.NAME`, published and watched, with these integer columns. The first is its key.
    pub fn example(oid: Oid, name: &str, columns: &[(i16, &str)]) -> Self {
        let r#type = TypeUse { oid: 23, modifier: -1, sql: "integer".into(), collation: None };
        let column = |&(number, name): &(i16, &str)| Column {
            number,
            name: name.into(),
            r#type: r#type.clone(),
            ..Column::default()
        };
        let leaf = Leaf {
            oid,
            is_logged: true,
            may_publish: true,
            identity: vec![columns[0].1.into()],
            entry: Some(1),
            ..Leaf::default()
        };
        Self {
            oid,
            namespace: "public".into(),
            name: name.into(),
            watch: Some(1),
            last_column: columns.iter().map(|column| column.0).max().unwrap(),
            columns: columns.iter().map(column).collect(),
            keys: vec![vec![columns[0].0]],
            leaves: vec![leaf],
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_first_release_stored_is_read_whole() {
        crate::frozen::assert_reads_whole::<(Description, Vec<Form>)>(
            r#"[{"oid": 1, "namespace": "s", "name": "t", "is_partitioned": true, "stamp": 2,
              "watch": 3, "last_column": 4, "keys": [[4]], "key_objects": [5],
              "columns": [{"number": 4, "name": "c", "not_null": true, "default": "'a'",
                "type": {"oid": 25, "modifier": -1, "sql": "text", "collation": "C"},
                "generation": {"expression": "b", "inputs": [1]}, "missing": "a",
                "excluded_as": ["s", "t", "old"]}],
              "leaves": [{"oid": 6, "sql": "s.p", "is_foreign": false, "is_logged": true,
                "is_owned": true, "may_publish": true, "logs_whole_rows": false,
                "identity": ["c"], "order": ["c"], "file": 7, "link": 8, "entry": -9}],
              "types": [{"oid": 10, "namespace": "s", "name": "u", "extension": "e",
                "operators": "s", "form": "base"}]},
            [{"array": 10}, {"enum": [[11, "a"]]}, {"composite": []}, {"table_row": []},
              {"domain": {"oid": 23, "modifier": -1, "sql": "integer", "collation": null}},
              {"range": {"multirange": ["s", "m"],
                "element": {"oid": 23, "modifier": -1, "sql": "integer", "collation": null}}},
              {"multirange": 12}]]"#,
        );
    }
}

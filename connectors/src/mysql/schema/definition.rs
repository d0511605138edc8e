//! A table as the server has it, as far as capture cares. These messages are a stored format.

use std::fmt::{self, Display};

use prost::Message;

use crate::mysql::sql;
use crate::v1::{TableName, TypeKind, Value};

pub(super) const PRIMARY: &str = "PRIMARY";
/// Each size of text, of blob, and the bytes that it holds.
pub(super) const LARGE_TYPES: [(&str, &str, u64); 4] = [
    ("tinytext", "tinyblob", 0xff),
    ("text", "blob", 0xffff),
    ("mediumtext", "mediumblob", 0xff_ffff),
    ("longtext", "longblob", 0xffff_ffff),
];
/// Each integer, its bytes, and the digits of its largest value.
pub(super) const INTEGER_TYPES: [(&str, u32, u32); 5] =
    [("tinyint", 1, 3), ("smallint", 2, 5), ("mediumint", 3, 8), ("int", 4, 10), ("bigint", 8, 20)];
/// In the order of a table map's numbers.
pub(crate) const GEOMETRY_TYPES: [&str; 8] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
];

#[derive(Clone, PartialEq, Message)]
pub(super) struct Definition {
    #[prost(message, repeated, tag = "1")]
    pub columns: Vec<Column>,
    /// In the server's order.
    #[prost(message, repeated, tag = "2")]
    pub indexes: Vec<Index>,
    /// For the columns that name none. Empty if the definition is made of a table map.
    #[prost(string, tag = "3")]
    pub collation: String,
    /// In lower case.
    #[prost(string, tag = "4")]
    pub engine: String,
    /// Only those that change its rows.
    #[prost(message, repeated, tag = "5")]
    pub foreign_keys: Vec<ForeignKey>,
    /// Or it may have: the user could not see them, or they were dropped since.
    #[prost(bool, tag = "6")]
    pub has_triggers: bool,
    #[prost(bool, tag = "7")]
    pub is_sequence: bool,
    #[prost(bool, tag = "8")]
    pub is_versioned: bool,
    /// Why the server's description could not be had or read. There are then no columns.
    #[prost(string, tag = "9")]
    pub unreadable: String,
    #[prost(uint32, tag = "10")]
    pub last_column_id: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Column {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, required, tag = "3")]
    pub data_type: DataType,
    #[prost(bool, tag = "4")]
    pub not_null: bool,
    /// What follows DEFAULT. Empty for none, and for NULL.
    #[prost(string, tag = "5")]
    pub default: String,
    #[prost(string, tag = "6")]
    pub generation: String,
    #[prost(bool, tag = "7")]
    pub is_virtual: bool,
    #[prost(bool, tag = "8")]
    pub is_invisible: bool,
    #[prost(bool, tag = "9")]
    pub is_auto_increment: bool,
    #[prost(message, optional, tag = "10")]
    pub initial_value: Option<Value>,
    /// The stream does not have it.
    #[prost(bool, tag = "11")]
    pub is_excluded: bool,
    /// The database, table and column that a pattern matched, so that it stays out through renames.
    #[prost(string, repeated, tag = "12")]
    pub excluded_as: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DataType {
    /// As SHOW CREATE TABLE has it.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The length, or the precision and scale, wherever they say anything.
    #[prost(uint32, repeated, tag = "2")]
    pub sizes: Vec<u32>,
    #[prost(bool, tag = "3")]
    pub is_unsigned: bool,
    #[prost(bool, tag = "4")]
    pub is_zerofill: bool,
    #[prost(string, repeated, tag = "5")]
    pub labels: Vec<String>,
    #[prost(string, tag = "6")]
    pub collation: String,
    /// MariaDB's JSON: a `longtext` with a check.
    #[prost(bool, tag = "7")]
    pub is_checked_json: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Index {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bool, tag = "2")]
    pub is_unique: bool,
    #[prost(message, repeated, tag = "3")]
    pub parts: Vec<Part>,
    /// It says USING HASH, which in MariaDB allows any length.
    #[prost(bool, tag = "4")]
    pub is_hash: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Part {
    /// Empty for an expression or a period.
    #[prost(string, tag = "1")]
    pub column: String,
    #[prost(uint32, tag = "2")]
    pub prefix: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ForeignKey {
    /// Empty until it is described, if the server chose it.
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "2")]
    pub columns: Vec<String>,
    #[prost(message, required, tag = "3")]
    pub parent: TableName,
    #[prost(string, repeated, tag = "4")]
    pub parent_columns: Vec<String>,
    /// The parent's DELETE deletes rows.
    #[prost(bool, tag = "5")]
    pub deletes: bool,
    /// The parent's DELETE updates rows.
    #[prost(bool, tag = "6")]
    pub clears: bool,
    /// The parent's UPDATE updates rows.
    #[prost(bool, tag = "7")]
    pub updates: bool,
}

/// Columns and indexes are known by their names in any case.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    match a.is_ascii() && b.is_ascii() {
        true => a.eq_ignore_ascii_case(b),
        false => a.to_lowercase() == b.to_lowercase(),
    }
}

impl Definition {
    /// MariaDB keeps one as a table, and logs its rows.
    pub fn sequence() -> Self {
        Self { is_sequence: true, ..Self::default() }
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| same_name(&column.name, name))
    }

    pub fn column_with_id(&self, id: u32) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| same_name(&index.name, name))
    }

    pub fn next_column_id(&mut self) -> u32 {
        self.last_column_id = self.last_column_id.saturating_add(1);
        self.last_column_id
    }

    /// Whether its rows are its own, and stay through a restart and a change of engine.
    pub fn stores_rows(&self) -> bool {
        matches!(self.engine.as_str(), "innodb" | "myisam" | "aria" | "rocksdb")
    }

    /// Whether statements can be applied to it. One made of a table map alone lacks too much.
    pub fn is_whole(&self) -> bool {
        !self.columns.is_empty() && !self.collation.is_empty()
    }

    /// What CREATE TABLE ... LIKE makes of it.
    pub fn likeness(&self) -> Self {
        let mut new = Self { foreign_keys: Vec::new(), ..self.clone() };
        new.inherit(&Self::default());
        new.columns.iter_mut().for_each(|column| column.excluded_as.clear());
        Self { has_triggers: false, ..new }
    }

    /// Takes the place of `old`. A column is the same one if it has the same name.
    pub fn inherit(&mut self, old: &Self) {
        self.last_column_id = old.last_column_id;
        self.has_triggers |= old.has_triggers;
        let mut columns = std::mem::take(&mut self.columns);
        for column in &mut columns {
            let Some(was) = old.column(&column.name) else {
                (column.id, column.initial_value) = (self.next_column_id(), None);
                continue;
            };
            let labels = &was.data_type.labels;
            if column.data_type.labels != *labels && column.data_type.has_labels_shown_for(labels) {
                column.data_type.labels.clone_from(labels);
                column.default.clone_from(&was.default);
            }
            column.inherit(was);
        }
        self.columns = columns;
    }
}

impl Column {
    pub fn inherit(&mut self, was: &Self) {
        self.id = was.id;
        self.excluded_as.clone_from(&was.excluded_as);
        self.initial_value = was.initial_value.clone().filter(|_| self.data_type == was.data_type);
    }

    pub fn is_generated(&self) -> bool {
        !self.generation.is_empty()
    }
}

impl DataType {
    pub fn named(name: &str, sizes: &[u32]) -> Self {
        Self { name: name.to_owned(), sizes: sizes.to_vec(), ..Self::default() }
    }

    /// 0 if there is none.
    pub fn size(&self, at: usize) -> u32 {
        self.sizes.get(at).copied().unwrap_or(0)
    }

    pub fn charset(&self) -> &str {
        sql::charset_of(&self.collation)
    }

    pub fn integer_bytes(&self) -> Option<u32> {
        INTEGER_TYPES.iter().find(|it| it.0 == self.name).map(|it| it.1)
    }

    /// The bytes that a text or a blob holds.
    pub fn capacity(&self) -> Option<u64> {
        LARGE_TYPES.iter().find(|it| it.0 == self.name || it.1 == self.name).map(|it| it.2)
    }

    pub fn has_length(&self) -> bool {
        matches!(self.name.as_str(), "char" | "varchar" | "binary" | "varbinary")
    }

    /// Whether its labels are `actual`, or what SHOW CREATE TABLE makes of those: it has a question mark
    /// for each character that takes four bytes.
    pub fn has_labels_shown_for(&self, actual: &[String]) -> bool {
        let shown = |character: char| if character.len_utf8() == 4 { '?' } else { character };
        self.labels.len() == actual.len()
            && (self.labels.iter().zip(actual))
                .all(|(own, actual)| own == actual || own.chars().eq(actual.chars().map(shown)))
    }

    pub fn kind(&self) -> TypeKind {
        match self.name.as_str() {
            _ if self.is_checked_json => TypeKind::Json,
            _ if self.integer_bytes().is_some() => TypeKind::Integer,
            "bit" | "year" => TypeKind::Integer,
            "float" => TypeKind::Float32,
            "double" => TypeKind::Float64,
            "decimal" => TypeKind::Decimal,
            "date" => TypeKind::Date,
            "time" => TypeKind::Time,
            "datetime" => TypeKind::Timestamp,
            "timestamp" => TypeKind::Instant,
            "uuid" => TypeKind::Uuid,
            "json" => TypeKind::Json,
            "enum" => TypeKind::Enum,
            "set" | "inet4" | "inet6" => TypeKind::Other,
            name if name.ends_with("char") || name.ends_with("text") => TypeKind::Text,
            _ => TypeKind::Binary,
        }
    }
}

/// Without its collation.
impl Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = self.sizes.iter().map(u32::to_string);
        let list: Vec<_> = sizes.chain(self.labels.iter().map(|label| quote(label))).collect();
        f.write_str(&self.name)?;
        if !list.is_empty() {
            write!(f, "({})", list.join(","))?;
        }
        f.write_str(if self.is_unsigned { " unsigned" } else { "" })?;
        f.write_str(if self.is_zerofill { " zerofill" } else { "" })
    }
}

/// A string as SHOW CREATE TABLE spells it.
pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('\'');
    for character in text.chars() {
        match character {
            '\'' => quoted.push_str("''"),
            '\\' => quoted.push_str("\\\\"),
            '\0' => quoted.push_str("\\0"),
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            _ => quoted.push(character),
        }
    }
    quoted + "'"
}

pub(super) fn hexadecimal(bytes: &[u8]) -> String {
    format!("x'{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

//! A query event as text that can be parsed, with the settings that it ran under.

use std::borrow::Cow;
use std::collections::HashSet;

use super::Dialect;
use super::columns::{Session, Strings};
use super::syntax::{Statement, Unclear, Understood, parse};
use crate::Result;
use crate::mysql::binlog::Query;
use crate::mysql::sql;
use crate::v1::TableName;

/// In an event's header: the statement used a temporary table.
const THREAD_SPECIFIC: u16 = 0x4;

pub(super) struct Logged<'a> {
    pub query: &'a Query,
    dialect: &'a Dialect,
    /// In UTF-8, if it could be decoded.
    text: Cow<'a, [u8]>,
    is_decoded: bool,
    strings: Strings,
    preferred_collations: Vec<u32>,
    /// A name in it may be that of a temporary table, which hides the lasting one.
    pub may_mean_temporary: bool,
    /// It reads as UTF-8, and is said not to be. What the server writes itself may be so.
    pub may_be_mislabelled: bool,
}

impl<'a> Logged<'a> {
    pub async fn read(query: &'a Query, flags: u16, dialect: &'a Dialect) -> Result<Self> {
        let charset =
            |id: Option<u32>| dialect.charsets.collation(id?).map(|it| it.charset.as_str());
        let (client, connection) =
            (charset(query.client_collation), charset(query.connection_collation));
        let raw = &query.text[..];
        let is_raw =
            raw.is_ascii() || matches!(client, None | Some("utf8mb4" | "utf8mb3" | "binary"));
        let decoded = match query.client_collation.filter(|_| !is_raw) {
            Some(id) => dialect.charsets.by_id(id).await?.decode(raw),
            None => None,
        };
        let is_narrowed = connection != client && connection != Some("utf8mb4");
        let strings = match client {
            _ if connection.is_some_and(sql::is_wide) => Strings::Nothing,
            Some("swe7") => Strings::Nothing,
            _ if is_narrowed => Strings::Ascii,
            Some("utf8mb4") => Strings::Bytes,
            Some("utf8mb3") if raw.iter().all(|&byte| byte < 0xf0) => Strings::Bytes,
            _ if decoded.is_some() => Strings::Characters,
            _ => Strings::Ascii,
        };
        let preferred = query.charset_collations.iter().map(|&(_, collation)| collation);
        Ok(Self {
            query,
            dialect,
            is_decoded: is_raw || decoded.is_some(),
            text: decoded.map_or(Cow::Borrowed(raw), |text| Cow::Owned(text.into_bytes())),
            strings,
            preferred_collations: preferred.chain(query.utf8mb4_collation).collect(),
            may_mean_temporary: flags & THREAD_SPECIFIC != 0,
            may_be_mislabelled: !is_raw && str::from_utf8(raw).is_ok(),
        })
    }

    pub fn statement(&self) -> Understood<Statement> {
        match parse(&self.text, self.dialect.mode(self.query.sql_mode.unwrap_or(0)))? {
            it @ (Statement::Harmless | Statement::Grant | Statement::Calls) => Ok(it),
            _ if !self.is_decoded => Err(Unclear("it is not in its session's character set")),
            it @ Statement::Writes(_) => Ok(it),
            _ if self.query.error_code != 0 => Err(Unclear("it failed, and was done in part")),
            it => Ok(it),
        }
    }

    pub fn session<'b>(&'b self, database_collation: Option<&'b str>) -> Session<'b> {
        Session {
            dialect: self.dialect,
            is_describing: false,
            database_collation,
            preferred_collations: &self.preferred_collations,
            has_explicit_timestamps: self.query.explicit_defaults_for_timestamp.unwrap_or(true),
            is_utc: matches!(self.query.time_zone.as_deref(), Some("+00:00" | "UTC")),
            strings: self.strings,
        }
    }

    pub fn database(&self, name: &str) -> String {
        self.dialect.fold(if name.is_empty() { &self.query.database } else { name })
    }

    pub fn table(&self, name: &TableName) -> TableName {
        TableName { namespace: self.database(&name.namespace), name: self.dialect.fold(&name.name) }
    }

    /// A test of whether the statement may name a table, which needs no grammar.
    pub fn mentions(&self) -> impl Fn(&TableName) -> bool + use<> {
        fn words(text: &str) -> impl Iterator<Item = String> {
            let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
            words.filter(|word| !word.is_empty()).map(str::to_ascii_lowercase)
        }
        let found: HashSet<_> = words(&String::from_utf8_lossy(&self.text)).collect();
        let (is_ascii, session) = (self.text.is_ascii(), self.database(""));
        move |table| {
            let has = |name: &str| match name.is_ascii() {
                true => words(name).all(|word| found.contains(&word)),
                false => !is_ascii,
            };
            has(&table.name) && (table.namespace == session || has(&table.namespace))
        }
    }
}

//! The body of a CREATE TABLE: its columns, indexes, constraints and options.

use super::parser::{Parser, UNEXPECTED};
use super::{Alteration, Body, ColumnClause, Unclear, Understood};
use crate::mysql::schema::definition::{ForeignKey, Index, PRIMARY, Part};

/// The options that say nothing that capture needs, and may leave out their `=`.
const IDLE_OPTIONS: &str = "AUTO_INCREMENT AUTOEXTEND_SIZE AVG_ROW_LENGTH CHECKSUM COMMENT \
    COMPRESSION CONNECTION DELAY_KEY_WRITE ENCRYPTION ENGINE_ATTRIBUTE INSERT_METHOD KEY_BLOCK_SIZE \
    MAX_ROWS MIN_ROWS PACK_KEYS PAGE_CHECKSUM PASSWORD ROW_FORMAT SECONDARY_ENGINE \
    SECONDARY_ENGINE_ATTRIBUTE STATS_AUTO_RECALC STATS_PERSISTENT STATS_SAMPLE_PAGES STORAGE \
    TABLE_CHECKSUM TABLESPACE TRANSACTIONAL";
const QUERIES: &[&str] = &["SELECT", "AS", "IGNORE", "REPLACE", "WITH", "TABLE", "VALUES"];
const FILLED: Unclear = Unclear("it fills the table from a query, and its rows were not logged");

impl Parser<'_> {
    pub(super) fn table_body(&mut self) -> Understood<Body> {
        if self.eat_any(&["LIKE", "( LIKE"]) {
            return Ok(Body::Like(self.table_name()?));
        }
        let mut table = Alteration::default();
        if self.is_at_any(&["( SELECT", "( WITH", "( ("]) || !self.eat("(") {
            return Err(FILLED);
        }
        self.elements(false, &mut table)?;
        // With START TRANSACTION, the rows of a CREATE TABLE ... SELECT follow.
        while !self.is_at_end() && !self.eat("START TRANSACTION") {
            if self.eat("WITH SYSTEM VERSIONING") {
                table.is_versioned = Some(true);
            } else if self.eat("PARTITION BY") {
                self.partitioning()?;
            } else if self.is_at_any(QUERIES) || self.is_at("(") {
                return Err(FILLED);
            } else if !self.eat(",") {
                self.table_option(&mut table)?;
            }
        }
        self.expect_end()?;
        Ok(Body::Elements(Box::new(table)))
    }

    /// A list of them, with its closing bracket.
    pub(super) fn elements(&mut self, is_conditional: bool, to: &mut Alteration) -> Understood<()> {
        loop {
            if !self.constraint(to)? {
                let name = self.column_name()?;
                self.column(ColumnClause { name, is_conditional, ..ColumnClause::default() }, to)?;
            }
            if !self.eat(",") {
                return self.expect(")");
            }
        }
    }

    /// Takes an index, a constraint or a period, if that is next.
    pub(super) fn constraint(&mut self, to: &mut Alteration) -> Understood<bool> {
        let mut name = String::new();
        if self.eat("CONSTRAINT") {
            self.eat("IF NOT EXISTS");
            if !self.is_at_any(&["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"]) {
                name = self.name()?;
            }
        }
        if self.eat("PRIMARY KEY") {
            let (index, is_conditional) = self.index(String::new(), true)?;
            to.indexes.push((Index { name: PRIMARY.to_owned(), ..index }, is_conditional));
        } else if self.eat_any(&["UNIQUE KEY", "UNIQUE INDEX", "UNIQUE"]) {
            to.indexes.push(self.index(name, true)?);
        } else if self.is_at_any(&["KEY", "INDEX", "FULLTEXT", "SPATIAL"])
            || self.is_at_any(&["VECTOR KEY", "VECTOR INDEX"])
        {
            self.eat_any(&["FULLTEXT", "SPATIAL", "VECTOR"]);
            self.eat_any(&["KEY", "INDEX"]);
            to.indexes.push(self.index(name, false)?);
        } else if self.eat("FOREIGN KEY") {
            self.index_head(String::new(), false)?;
            let columns = self.bracketed_list(Self::part)?.into_iter().map(|part| part.column);
            self.expect("REFERENCES")?;
            to.foreign_keys.extend(self.references(name, columns.collect())?);
        } else if self.eat("CHECK") {
            self.bracketed()?;
            self.eat_any(&["NOT ENFORCED", "ENFORCED"]);
        } else if self.eat_any(&["PERIOD FOR", "PERIOD IF NOT EXISTS FOR"]) {
            self.name()?;
            to.period_columns.extend(self.bracketed_list(Self::name)?);
        } else {
            return if name.is_empty() { Ok(false) } else { Err(UNEXPECTED) };
        }
        Ok(true)
    }

    /// Reads on from an index's keywords, in a table or in a CREATE INDEX up to its ON.
    pub(super) fn index_head(
        &mut self,
        name: String,
        is_unique: bool,
    ) -> Understood<(Index, bool)> {
        let is_conditional = self.eat("IF NOT EXISTS");
        let mut index = Index { name, is_unique, ..Index::default() };
        if self.is_at_name() && !self.is_at("USING") {
            index.name = self.name()?;
        }
        if self.eat_any(&["USING", "TYPE"]) {
            index.is_hash = self.setting()? == "hash";
        }
        Ok((index, is_conditional))
    }

    fn index(&mut self, name: String, is_unique: bool) -> Understood<(Index, bool)> {
        let (mut index, is_conditional) = self.index_head(name, is_unique)?;
        self.index_tail(&mut index)?;
        Ok((index, is_conditional))
    }

    /// Its parts and options.
    pub(super) fn index_tail(&mut self, index: &mut Index) -> Understood<()> {
        index.parts = self.bracketed_list(Self::part)?;
        while !self.is_at_clause_end() {
            index.is_hash |= self.is_at_any(&["USING HASH", "TYPE HASH"]);
            self.skip_item()?;
        }
        Ok(())
    }

    fn part(&mut self) -> Understood<Part> {
        let mut part = Part::default();
        if self.is_at("(") {
            self.bracketed()?;
        } else {
            part.column = self.name()?;
            if self.eat("(") {
                part.prefix = self.integer()?;
                self.expect(")")?;
            } else if self.eat("WITHOUT OVERLAPS") {
                part.column.clear();
            }
        }
        self.eat_any(&["ASC", "DESC"]);
        Ok(part)
    }

    /// Reads on from REFERENCES. `None` if no change of the parent changes the child.
    pub(super) fn references(
        &mut self,
        name: String,
        columns: Vec<String>,
    ) -> Understood<Option<ForeignKey>> {
        let parent = self.table_name()?;
        let parent_columns =
            if self.is_at("(") { self.bracketed_list(Self::name)? } else { columns.clone() };
        let mut key = ForeignKey { name, columns, parent, parent_columns, ..ForeignKey::default() };
        if self.eat("MATCH") {
            self.name()?;
        }
        while self.is_at_any(&["ON DELETE", "ON UPDATE"]) {
            let is_delete = self.is_at("ON DELETE");
            self.skip(2);
            if self.eat_any(&["RESTRICT", "NO ACTION"]) {
                continue;
            }
            let cascades = self.eat("CASCADE");
            if !cascades && !self.eat_any(&["SET NULL", "SET DEFAULT"]) {
                return Err(UNEXPECTED);
            }
            key.deletes |= is_delete && cascades;
            key.clears |= is_delete && !cascades;
            key.updates |= !is_delete;
        }
        Ok((key.deletes || key.clears || key.updates).then_some(key))
    }

    pub(super) fn table_option(&mut self, to: &mut Alteration) -> Understood<()> {
        if self.charset_option(&mut to.charset)? {
        } else if self.eat("ENGINE") {
            self.eat("=");
            let engine = self.setting()?;
            let synonyms = [("innobase", "innodb"), ("heap", "memory"), ("merge", "mrg_myisam")];
            let synonym = synonyms.into_iter().find(|(other, _)| *other == engine);
            to.engine = Some(synonym.map_or(engine, |(_, name)| name.to_owned()));
        } else if self.eat("SEQUENCE") {
            self.eat("=");
            to.is_sequence = Some(!self.eat("DEFAULT") && self.integer()? != 0);
        } else if self.eat("UNION") {
            self.eat("=");
            self.bracketed()?;
            to.moves_rows = true;
        } else {
            if self.eat_any(&["DATA DIRECTORY", "INDEX DIRECTORY"])
                || IDLE_OPTIONS.split(' ').any(|option| self.eat(option))
            {
                self.eat("=");
            } else {
                // One that an engine defines.
                self.name()?;
                self.expect("=")?;
            }
            self.next()?;
        }
        Ok(())
    }

    /// Reads on from PARTITION BY to the end. How rows are spread is nothing to capture.
    fn partitioning(&mut self) -> Understood<()> {
        while !self.is_at_end() {
            if self.is_at_any(QUERIES) || self.is_at_any(&["( SELECT", "( WITH"]) {
                return Err(FILLED);
            }
            self.skip_item()?;
        }
        Ok(())
    }
}

//! Reads a table's rows: by key, by index, or all in a range.

use super::page::{Page, SEEK_WORK};
use super::{Answer, Reading, invalid};
use crate::Table;
use crate::error::shorten;
use crate::v1::{FindQuery, GetQuery, ScanQuery, Value};
use crate::versioned::keys::{self, BUCKETS, Space};
use crate::versioned::literal;
use crate::versioned::shape::Shape;
use crate::versioned::versions::{Rows, version_at};

impl Reading<'_> {
    pub(super) fn get(&self, shape: &Shape, space: Space, query: &GetQuery) -> Answer {
        let mut page = Page::new(self, shape);
        self.look_up(&mut page, space, &whole_key(&shape.table, &query.key)?)?;
        Ok(page.finish())
    }

    fn look_up(&self, page: &mut Page, space: Space, key: &[u8]) -> Answer<bool> {
        let found = version_at(&*self.engine.store, (space, key), self.moment)?;
        page.take(key, &found.unwrap_or_default().1, SEEK_WORK)
    }

    pub(super) fn find(&self, shape: &Shape, space: Space, query: &FindQuery) -> Answer {
        let (columns, table) = (shape.table.columns(), shape.table.subject());
        if query.columns.len() != query.values.len() {
            return Err(invalid("give one value for each column"));
        }
        let is_unknown = |name: &&String| columns.iter().all(|column| column.name != **name);
        if let Some(name) = query.columns.iter().find(is_unknown) {
            return Err(super::QueryError::NotFound(format!(
                "table {table} has no column {:?}, and so no index on it; it has {}",
                shorten(name, 100),
                names(&shape.table, 0..columns.len())
            )));
        }
        let indexes = self.engine.catalog.read().indexes(shape.table_id()).to_vec();
        let indexes: Vec<_> =
            indexes.iter().filter_map(|it| Some((it, shape.places(&it.column_ids)?))).collect();
        let value_of = |at: &usize| {
            let given = query.columns.iter().position(|name| *name == columns[*at].name)?;
            Some((&columns[*at], &query.values[given]))
        };
        let found = indexes.iter().filter(|(_, places)| places.len() == query.columns.len());
        let mut found = found
            .filter_map(|it| Some((it, it.1.iter().map(value_of).collect::<Option<Vec<_>>>()?)));
        let Some(((index, places), values)) = found.next() else {
            let declared = indexes
                .iter()
                .map(|(_, places)| format!("({})", names(&shape.table, places.iter().copied())));
            let declared = declared.reduce(|all, next| format!("{all}, {next}"));
            let wanted = query.columns.join(",");
            return Err(super::QueryError::NotFound(format!(
                "table {table} has no index on ({wanted}){}; declare it in the mirror's option \
                 index, as {table}({wanted})",
                declared.map(|declared| format!(", only on {declared}")).unwrap_or_default()
            )));
        };
        let value = literal::encode(values)?;
        let prefix = keys::candidate(space, index.number, &value, &[]);
        let mut page = Page::new(self, shape);
        page.filter = Some((places.clone(), value));
        if index.build_at.is_some() {
            // It gives the same rows in the same order, so the index can take over at any page.
            self.merge(&mut page, space, (self.resumed_key(), &[]))?;
            return Ok(page.finish());
        }
        let start = [&prefix, self.resumed_key()].concat();
        let mut candidates = self.engine.store.scan(start..keys::under(&prefix).end);
        while let Some((key, _)) = candidates.entry()?
            && self.look_up(&mut page, space, &key[prefix.len()..])?
        {
            candidates.next();
        }
        Ok(page.finish())
    }

    pub(super) fn scan(&self, shape: &Shape, space: Space, query: &ScanQuery) -> Answer {
        let (from, to) =
            (key_start(&shape.table, &query.from)?, key_start(&shape.table, &query.to)?);
        let mut start = self.resumed_key().max(&from[..]);
        let mut page = Page::new(self, shape);
        if !query.unordered {
            self.merge(&mut page, space, (start, &to))?;
            return Ok(page.finish());
        }
        let first = self.token.as_ref().map_or(0, |token| token.bucket.min(BUCKETS.into()) as u8);
        for bucket in first..BUCKETS {
            page.bucket = bucket;
            let mut rows =
                Rows::new(&*self.engine.store, (space, bucket), (start, &to), self.moment)?;
            while let Some((key, stored)) = rows.current() {
                if !page.take(key, stored, 1)? {
                    return Ok(page.finish());
                }
                rows.advance()?;
            }
            start = &from;
        }
        Ok(page.finish())
    }

    /// Takes rows from all buckets, in the order of their keys.
    fn merge(&self, page: &mut Page, space: Space, bounds: (&[u8], &[u8])) -> Answer<()> {
        let open = |bucket| Rows::new(&*self.engine.store, (space, bucket), bounds, self.moment);
        let mut buckets = (0..BUCKETS).map(open).collect::<Result<Vec<_>, _>>()?;
        loop {
            let rows = buckets.iter().enumerate().filter_map(|(at, it)| Some((at, it.current()?)));
            match rows.min_by_key(|(_, (key, _))| *key) {
                Some((at, (key, stored))) if page.take(key, stored, 1)? => buckets[at].advance()?,
                _ => return Ok(()),
            }
        }
    }
}

pub(super) fn whole_key(table: &Table, values: &[Value]) -> Answer<Vec<u8>> {
    if values.len() != table.key().len() || !table.has_key() {
        return Err(wrong_key(table, values));
    }
    key_start(table, values)
}

/// What the keys with these first values begin with.
fn key_start(table: &Table, values: &[Value]) -> Answer<Vec<u8>> {
    if values.len() > table.key().len() {
        return Err(wrong_key(table, values));
    }
    literal::encode(table.key().map(|at| &table.columns()[at]).zip(values))
}

fn wrong_key(table: &Table, values: &[Value]) -> super::QueryError {
    let name = table.subject();
    if !table.has_key() {
        return invalid(format!(
            "table {name} has no key; scan all of it, or find rows by an index"
        ));
    }
    invalid(format!(
        "the key of table {name} is ({}); give one value for each of its columns, not {}",
        names(table, table.key()),
        values.len()
    ))
}

fn names(table: &Table, places: impl Iterator<Item = usize>) -> String {
    places.map(|at| &*table.columns()[at].name).collect::<Vec<_>>().join(",")
}

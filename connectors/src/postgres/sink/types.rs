//! Makes the types that tables need, and follows their changes. A type of the right name that the
//! user or another sink has made is used as it is. No type is ever dropped.

use std::collections::{BTreeMap, HashMap};

use prost::Message;

use super::catalog::{ensure_namespace, take_turn};
use super::fragments::{checked_type, type_clause};
use super::ledger::decode;
use super::link::Link;
use super::renames::rename;
use super::{Owner, enums};
use crate::postgres::sql;
use crate::sql_sink::Basis;
use crate::sql_sink::renames::{self, aside};
use crate::v1::user_type::Definition;
use crate::v1::{Column, TableName, UserType};
use crate::{Error, Result, Table};

pub(super) struct Types {
    /// By the source's id.
    known: HashMap<String, Known>,
}

#[derive(Clone)]
struct Known {
    /// In the target. It is the source's, unless the type has been moved aside.
    name: TableName,
    applied: UserType,
    /// It has been compared with the target in this session.
    is_checked: bool,
}

struct Found {
    oid: u32,
    /// As `pg_type.typtype`, or `t` for the row type of a table.
    kind: String,
    fields: Vec<String>,
}

impl Types {
    pub async fn load(link: &Link, sink_id: &str) -> Result<Self> {
        const SQL: &str =
            "SELECT namespace, name, definition FROM _forebay.types WHERE sink_id = $1";
        let mut known = HashMap::new();
        for row in link.query(SQL, &[&sink_id]).await? {
            let name = TableName { namespace: row.get(0), name: row.get(1) };
            let applied: UserType = decode(row.get(2))?;
            known.insert(applied.id.clone(), Known { name, applied, is_checked: false });
        }
        Ok(Self { known })
    }

    /// Returns whether any type may have changed.
    pub async fn ensure(
        &mut self,
        link: &mut Link,
        owner: &Owner,
        table: &Table,
        basis: Basis<'_>,
    ) -> Result<bool> {
        let mut has_changed = false;
        for wanted in &table.schema().types {
            if !self.known.get(&wanted.id).is_some_and(|it| it.is_checked && it.applied == *wanted)
            {
                has_changed |= !matches!(wanted.definition, Some(Definition::Extension(_)));
                let name = wanted.name.clone().unwrap_or_default();
                let ensured = self.ensure_one(link, owner, wanted, &name, basis).await;
                ensured.map_err(|error| {
                    error.context(format_args!("type {}", sql::qualified(&name)))
                })?;
            }
        }
        Ok(has_changed)
    }

    /// Moves aside a type of this sink's that has the name. The source has renamed or dropped it.
    /// Returns whether there was one.
    pub async fn make_room(
        &mut self,
        link: &mut Link,
        owner: &Owner,
        name: &TableName,
    ) -> Result<bool> {
        let Some(mut known) = self.known.values().find(|known| known.name == *name).cloned() else {
            return Ok(false);
        };
        known.name.name = aside(&name.name, &known.applied.id);
        if find(link, name).await?.is_some_and(|found| found.kind != "t") {
            rename(link, "TYPE", name, &known.name).await?;
        }
        self.save(link, owner, known).await?;
        Ok(true)
    }

    async fn ensure_one(
        &mut self,
        link: &mut Link,
        owner: &Owner,
        wanted: &UserType,
        name: &TableName,
        basis: Basis<'_>,
    ) -> Result<()> {
        let Some(definition) = &wanted.definition else {
            return Err(Error::stop("it is of a kind that this version does not know"));
        };
        if let Definition::Extension(extension) = definition {
            return ensure_extension(link, name, extension).await;
        }
        let known = self.known.get(&wanted.id).cloned();
        if known.as_ref().is_none_or(|known| known.applied != *wanted) {
            take_turn(link, &sql::qualified(name)).await?;
        }
        let mut found = None;
        if let Some(known) = &known {
            found = find(link, &known.name).await?.map(|found| (found, known.name.clone()));
        }
        if known.as_ref().is_none_or(|known| known.name != *name) {
            self.make_room(link, owner, name).await?;
        }
        if found.is_none() {
            found = find(link, name).await?.map(|found| (found, name.clone()));
        }

        let mut applied = wanted.clone();
        let earlier = known.as_ref().and_then(|known| known.applied.definition.as_ref());
        let now = match (definition, found) {
            (Definition::Enumeration(labels), found)
                if found.as_ref().is_none_or(|(it, _)| it.kind == "e") =>
            {
                let found = found.map(|(found, now)| (found.oid, now));
                enums::ensure(link, owner, &wanted.id, found, labels).await?
            }
            (_, None) => {
                create(link, name, definition).await?;
                name.clone()
            }
            // It follows its table.
            (_, Some((found, _))) if found.kind == "t" => name.clone(),
            (Definition::Composite(composite), Some((found, now))) if found.kind == "c" => {
                let earlier = earlier.map(fields).unwrap_or(&composite.fields);
                let droppable = |id| match basis {
                    Basis::Empty => true,
                    Basis::Announced(previous) => {
                        let same = previous.schema().types.iter().filter(|it| it.id == wanted.id);
                        same.flat_map(|it| &it.definition).flat_map(fields).any(|it| it.id == id)
                    }
                    Basis::Unannounced => false,
                };
                let kept =
                    refield(link, &now, &found, earlier, &composite.fields, droppable).await?;
                if let Some(Definition::Composite(composite)) = &mut applied.definition {
                    composite.fields.extend(kept);
                }
                now
            }
            (_, Some((_, now))) => now,
        };
        rename(link, "TYPE", &now, name).await?;
        if let (Some(Definition::Range(old)), Definition::Range(new)) = (earlier, definition)
            && let Some((from, to)) = old.multirange.as_ref().zip(new.multirange.as_ref())
            && find(link, to).await?.is_none()
        {
            rename(link, "TYPE", from, to).await?;
        }
        self.save(link, owner, Known { name: name.clone(), applied, is_checked: true }).await
    }

    async fn save(&mut self, link: &mut Link, owner: &Owner, known: Known) -> Result<()> {
        const SQL: &str = "INSERT INTO _forebay.types VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (sink_id, type_id) DO UPDATE
            SET namespace = excluded.namespace, name = excluded.name, definition = excluded.definition";
        let (Known { name, applied, .. }, sink_id) = (&known, &owner.hold.sink_id);
        link.ask(
            SQL,
            &[sink_id, &applied.id, &name.namespace, &name.name, &applied.encode_to_vec()],
        )
        .await?;
        self.known.insert(applied.id.clone(), known);
        Ok(())
    }
}

fn fields(definition: &Definition) -> &[Column] {
    if let Definition::Composite(composite) = definition { &composite.fields } else { &[] }
}

async fn find(link: &mut Link, name: &TableName) -> Result<Option<Found>> {
    const SQL: &str = "
        SELECT t.oid, CASE WHEN c.relkind <> 'c' THEN 't' ELSE t.typtype::text END,
            ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped)
        FROM pg_type t LEFT JOIN pg_class c ON c.oid = t.typrelid
        WHERE t.oid = to_regtype($1::text)
            -- An array type gives up its name by itself.
            AND NOT EXISTS (SELECT FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid)";
    let row = link.ask(SQL, &[&sql::qualified(name)]).await?.pop();
    Ok(row.map(|row| Found { oid: row.get(0), kind: row.get(1), fields: row.get(2) }))
}

async fn ensure_extension(link: &mut Link, type_name: &TableName, extension: &str) -> Result<()> {
    if find(link, type_name).await?.is_some() {
        return Ok(());
    }
    ensure_namespace(link, &type_name.namespace).await?;
    take_turn(link, extension).await?;
    let (extension, schema) = (sql::name(extension), sql::name(&type_name.namespace));
    link.run(&format!("CREATE EXTENSION IF NOT EXISTS {extension} SCHEMA {schema} CASCADE")).await
}

async fn create(link: &mut Link, name: &TableName, definition: &Definition) -> Result<()> {
    ensure_namespace(link, &name.namespace).await?;
    let name = sql::qualified(name);
    let statement = match definition {
        Definition::Domain(domain) => {
            format!("CREATE DOMAIN {name} AS {}", type_clause(link, &domain.base).await?)
        }
        Definition::Range(range) => {
            let (element, collation) = checked_type(link, &range.element).await?;
            let mut settings = format!("subtype = {element}");
            if let Some(collation) = collation {
                settings += &format!(", collation = {collation}");
            }
            if let Some(multirange) = &range.multirange {
                ensure_namespace(link, &multirange.namespace).await?;
                settings += &format!(", multirange_type_name = {}", sql::qualified(multirange));
            }
            format!("CREATE TYPE {name} AS RANGE ({settings})")
        }
        composite => {
            let mut clauses = Vec::new();
            for field in fields(composite) {
                clauses.push(format!(
                    "{} {}",
                    sql::name(&field.name),
                    type_clause(link, &field.r#type).await?
                ));
            }
            format!("CREATE TYPE {name} AS ({})", clauses.join(", "))
        }
    };
    link.run(&statement).await
}

/// Changes the fields of a composite type. Returns those that it has and should not, yet may not drop.
async fn refield(
    link: &mut Link,
    name: &TableName,
    found: &Found,
    earlier: &[Column],
    wanted: &[Column],
    droppable: impl Fn(u32) -> bool,
) -> Result<Vec<Column>> {
    let alter = format!("ALTER TYPE {}", sql::qualified(name));
    let (mut held, mut kept, mut present) = (BTreeMap::new(), Vec::new(), found.fields.clone());
    for field in earlier.iter().filter(|field| found.fields.contains(&field.name)) {
        let is_wanted = wanted.iter().any(|it| it.id == field.id);
        if !is_wanted && droppable(field.id) {
            link.run(&format!("{alter} DROP ATTRIBUTE {}", sql::name(&field.name))).await?;
            present.retain(|name| *name != field.name);
            continue;
        }
        kept.extend(Some(field.clone()).filter(|_| !is_wanted));
        held.insert(field.id, field.name.clone());
    }
    for (from, to) in renames::plan(&mut held, wanted.iter().map(|field| (field.id, &field.name))) {
        link.run(&format!("{alter} RENAME ATTRIBUTE {} TO {}", sql::name(&from), sql::name(&to)))
            .await?;
        present.retain(|name| *name != from);
        present.push(to);
    }
    for field in wanted.iter().filter(|field| !present.contains(&field.name)) {
        let clause = type_clause(link, &field.r#type).await?;
        link.run(&format!("{alter} ADD ATTRIBUTE {} {clause}", sql::name(&field.name))).await?;
    }
    kept.iter_mut().for_each(|field| field.name.clone_from(&held[&field.id]));
    Ok(kept)
}

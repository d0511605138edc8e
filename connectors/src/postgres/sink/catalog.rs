//! What a table in the target really looks like. The user may have made it, or changed it.

use super::link::Link;
use crate::postgres::sql;
use crate::sql_sink::faults;
use crate::v1::TableName;
use crate::{Error, Result, Table};

/// The third column is NULL if no foreign key points at the table. Finding those reads every
/// constraint, but only a table with triggers can have any.
const RELATION_SQL: &str = "
    SELECT c.relkind::text, has_table_privilege(c.oid, 'TRUNCATE'),
        CASE WHEN c.relhastriggers OR c.relkind = 'p' THEN (
            SELECT bool_or(confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))
            FROM pg_constraint WHERE contype = 'f' AND confrelid = c.oid) END,
        k.conname::text,
        ARRAY(SELECT attname::text FROM pg_attribute
            WHERE attrelid = c.oid AND attnum = ANY (k.conkey))
    FROM pg_class c LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
    WHERE c.oid = to_regclass($1::text)";

const COLUMNS_SQL: &str = "
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod),
        format_type(base.oid, base.typmod), format_type(base.oid, -1),
        coalesce(
            (SELECT oprnamespace::regnamespace::text FROM pg_operator
                WHERE oprname = '=' AND oprleft = base.oid AND oprright = base.oid LIMIT 1),
            'pg_catalog'),
        a.attnotnull, a.attidentity = 'a',
        coalesce(
            (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                WHERE adrelid = a.attrelid AND adnum = a.attnum AND a.attgenerated <> ''),
            '')
    FROM pg_attribute a, LATERAL (
        WITH RECURSIVE chain (oid, typmod, depth) AS (
            SELECT a.atttypid, a.atttypmod, 0
            UNION ALL
            SELECT t.typbasetype, t.typtypmod, depth + 1
            FROM chain JOIN pg_type t ON t.oid = chain.oid AND t.typtype = 'd')
        SELECT * FROM chain ORDER BY depth DESC LIMIT 1) base
    WHERE a.attrelid = to_regclass($1::text) AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum";

pub(in crate::postgres) struct Relation {
    /// Qualified and quoted.
    pub name: String,
    /// The name as a statement needs it to reach its partitions, and no table that inherits from it.
    pub own_rows: String,
    pub may_truncate: bool,
    /// A foreign key that points here deletes or changes rows by itself.
    pub cascades: bool,
    /// The constraint's name, and those of its columns.
    pub primary_key: Option<(String, Vec<String>)>,
    pub columns: Vec<Attribute>,
}

#[derive(Clone)]
pub(in crate::postgres) struct Attribute {
    pub name: String,
    pub declared_type: String,
    /// The same, or for a domain the type beneath it.
    pub base_type: String,
    /// The base type with no length or precision. Text is cast to this and then assigned, since an
    /// assignment refuses a value that a cast would cut.
    pub bare_type: String,
    /// The quoted schema of the type's `=`, which the empty search path may not reach.
    pub equality_schema: String,
    pub is_not_null: bool,
    pub is_always_identity: bool,
    pub generation_expression: String,
}

impl Relation {
    pub async fn find(link: &mut Link, table: &TableName) -> Result<Option<Self>> {
        let name = sql::qualified(table);
        let Some(row) = link.ask(RELATION_SQL, &[&name]).await?.pop() else { return Ok(None) };
        let own_rows = match row.get(0) {
            "r" => format!("ONLY {name}"),
            "p" => name.clone(),
            _ => {
                return Err(Error::stop(format!("the target's {name} is not a table; rename it")));
            }
        };
        let columns = link.ask(COLUMNS_SQL, &[&name]).await?.into_iter().map(|row| Attribute {
            name: row.get(0),
            declared_type: row.get(1),
            base_type: row.get(2),
            bare_type: row.get(3),
            equality_schema: row.get(4),
            is_not_null: row.get(5),
            is_always_identity: row.get(6),
            generation_expression: row.get(7),
        });
        let (has_privilege, cascades): (bool, Option<bool>) = (row.get(1), row.get(2));
        Ok(Some(Self {
            name,
            own_rows,
            may_truncate: has_privilege && cascades.is_none(),
            cascades: cascades == Some(true),
            primary_key: row.get::<_, Option<String>>(3).map(|name| (name, row.get(4))),
            columns: columns.collect(),
        }))
    }

    pub async fn get(link: &mut Link, table: &TableName) -> Result<Self> {
        Self::find(link, table).await?.ok_or_else(|| faults::table_is_gone(&sql::qualified(table)))
    }

    pub fn column(&self, name: &str) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Two URLs may name one database, whose changes would then be captured again without end. A
    /// table's id ends in its OID. A physical copy of the source has that too, but not the slot.
    pub async fn check_is_not_source(&self, link: &mut Link, table: &Table) -> Result<()> {
        const SQL: &str = "
            SELECT to_regclass($1::text)::oid::text = substring($2::text FROM '[0-9]*$')
                AND current_database() = $3::text AND EXISTS (
                SELECT FROM pg_replication_slots s LEFT JOIN pg_stat_activity a ON a.pid = active_pid
                WHERE s.database = current_database()
                    AND (slot_name::text ^@ '_forebay_' OR application_name ^@ '_forebay_'))";
        let schema = table.schema();
        if link.holds(SQL, &[&self.name, &schema.table_id, &schema.database]).await? {
            return Err(Error::stop("the target is the source's own database; name another"));
        }
        Ok(())
    }

    pub async fn has_rows(&self, link: &Link) -> Result<bool> {
        Ok(link.execute_typed(&format!("SELECT FROM {} LIMIT 1", self.own_rows), &[]).await? > 0)
    }

    /// Removes its rows and no other table's, while readers go on seeing them.
    pub async fn delete_all(&self, link: &Link) -> Result<()> {
        if self.cascades && !link.is_replica {
            return Err(self.would_cascade(link));
        }
        link.run(&format!("DELETE FROM {}", self.own_rows)).await
    }

    pub async fn truncate(&self, link: &Link) -> Result<()> {
        if !self.may_truncate {
            return self.delete_all(link).await;
        }
        link.settle_constraints().await?;
        link.run(&format!("TRUNCATE {}", self.own_rows)).await
    }

    pub fn would_cascade(&self, link: &Link) -> Error {
        link.needs_replica(format_args!(
            "a foreign key would change other rows along with those of {}",
            self.name
        ))
    }
}

/// Creates the schema if it is missing. `IF NOT EXISTS` would need the privilege either way.
pub(super) async fn ensure_namespace(link: &mut Link, namespace: &str) -> Result<()> {
    const EXISTS_SQL: &str =
        "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text::name)";
    if link.holds(EXISTS_SQL, &[&namespace]).await? {
        return Ok(());
    }
    take_turn(link, namespace).await?;
    if link.holds(EXISTS_SQL, &[&namespace]).await? {
        return Ok(());
    }
    link.run(&format!("CREATE SCHEMA {}", sql::name(namespace))).await
}

/// Waits for any other sink that is making or changing the object of this name, and has others wait
/// until this transaction ends.
pub(super) async fn take_turn(link: &mut Link, name: &str) -> Result<()> {
    let key = xxhash_rust::xxh3::xxh3_64(name.as_bytes()).cast_signed();
    link.ask("SELECT FROM pg_advisory_xact_lock($1::bigint)", &[&key]).await?;
    refresh(link).await
}

/// Has the session see the definitions that others have committed during its transaction. PostgreSQL
/// looks for those when it takes a table lock that it does not hold yet.
pub(super) async fn refresh(link: &Link) -> Result<()> {
    let sql = "SAVEPOINT refresh; LOCK _forebay.types IN ROW SHARE MODE; ROLLBACK TO refresh; \
               RELEASE refresh";
    Ok(link.batch_execute(sql).await?)
}

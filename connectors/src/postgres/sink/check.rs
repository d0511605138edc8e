//! What would keep the sink from working. It does not know the source's tables, so what concerns
//! only some tables is a warning.

use tokio_postgres::error::SqlState;

use super::link::Link;
use super::{Settings, ledger};
use crate::postgres::connect::Database;
use crate::postgres::errors::has_sqlstate;
use crate::postgres::sql;
use crate::v1::Problem;
use crate::{Error, Result};

const FACTS_SQL: &str = "
    SELECT current_setting('transaction_read_only')::bool, current_setting('server_encoding'),
        has_database_privilege(current_database(), 'CREATE'),
        EXISTS (SELECT FROM pg_trigger WHERE tgenabled = 'O'),
        EXISTS (
            SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
                unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) privilege
            WHERE nspname || '.' || relname = ANY (string_to_array($1, ', '))
                AND NOT has_table_privilege(c.oid, privilege))";

/// The problem, if connecting failed because there is no such database, and otherwise the error.
pub(super) fn missing_database(error: Error, database: &Database) -> Result<Problem> {
    if !has_sqlstate(&error, SqlState::INVALID_CATALOG_NAME.code()) {
        return Err(error);
    }
    // Its owner needs no grant to create schemas and tables.
    let (name, user) = (sql::name(&database.name), sql::name(&database.user));
    Ok(Problem { fix_sql: format!("CREATE DATABASE {name} OWNER {user};"), ..error.into() })
}

pub(super) async fn check(
    link: &mut Link,
    database: &Database,
    settings: &Settings,
) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    let mut add = |is_warning, message: &str, fix_sql: &str| {
        problems.push(Problem {
            message: message.to_owned(),
            fix_sql: fix_sql.to_owned(),
            is_warning,
        });
    };
    let facts = link.query_one(FACTS_SQL, &[&ledger::TABLES]).await?;
    let (is_read_only, encoding, may_create_schemas): (bool, &str, bool) =
        (facts.get(0), facts.get(1), facts.get(2));
    let (has_triggers, is_ledger_barred): (bool, bool) = (facts.get(3), facts.get(4));
    let user = sql::name(&database.user);

    if link.version < 14_0000 {
        add(false, "the target is older than PostgreSQL 14; upgrade it", "");
    }
    if is_read_only {
        add(false, "the target is read-only; name a primary, and a role that may write", "");
    }
    if !matches!(encoding, "UTF8" | "SQL_ASCII") {
        add(
            true,
            &format!("the target's encoding is {encoding}, so it refuses other characters"),
            "",
        );
    }

    let tables_schema = settings.schema.as_deref();
    let mut lacks_schemas = None;
    for (schema, is_needed) in
        [(ledger::SCHEMA, true), (tables_schema.unwrap_or("public"), tables_schema.is_some())]
    {
        const SQL: &str =
            "SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')
            FROM pg_namespace WHERE nspname = $1::text::name";
        match link.query_opt(SQL, &[&schema]).await?.map(|row| row.get(0)) {
            None if is_needed && !may_create_schemas => {
                lacks_schemas = lacks_schemas.or(Some(schema))
            }
            Some(false) => {
                let is_warning = schema != ledger::SCHEMA;
                let mut message =
                    format!("the role {user} may not create tables in the schema {schema:?}");
                if is_warning {
                    message += ", so the sink stops at a table that goes there and does not exist";
                }
                let fix = format!("GRANT USAGE, CREATE ON SCHEMA {} TO {user};", sql::name(schema));
                add(is_warning, &message, &fix);
            }
            _ => {}
        }
    }
    if let Some(schema) = lacks_schemas {
        let fix = format!("GRANT CREATE ON DATABASE {} TO {user};", sql::name(&database.name));
        add(false, &format!("the role {user} may not create the schema {schema:?}"), &fix);
    }
    if is_ledger_barred {
        let fix = format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {} TO {user};", ledger::TABLES);
        add(false, &format!("the role {user} may not use the tables that another sink made"), &fix);
    }
    if has_triggers && !link.is_replica {
        let message = format!(
            "the target has foreign keys or triggers, and the role {user} may not turn them off for \
             the sink; on mirrored tables they may refuse or repeat what the source has done"
        );
        add(true, &message, &link.grant_sql);
    }
    Ok(problems)
}

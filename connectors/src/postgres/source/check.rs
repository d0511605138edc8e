//! Finds all that would keep capture from working, each with the SQL that mends it.

use super::catalog::{Catalog, Description, Oid};
use super::schema::{Obstacle, choose_key, has_column};
use super::stream::Wire;
use super::{Config, slot};
use crate::Result;
use crate::postgres::sql;
use crate::source::problems::Problems;
use crate::v1::Problem;

pub(super) const NO_TRIGGER: &str = "the role may not create an event trigger, so schema changes are \
    found by polling, and some make a table be copied again; before dropping a table's primary key, \
    give it REPLICA IDENTITY FULL, or its UPDATEs fail until the next poll. Use a superuser, or set \
    the option event_trigger=false to accept this";

const SERVER: &str = "
    SELECT current_setting('wal_level') = 'logical', pg_is_in_recovery(), r.rolsuper,
        r.rolsuper OR r.rolreplication OR EXISTS (SELECT FROM pg_roles g
            WHERE g.rolname = 'rds_replication' AND pg_has_role(g.oid, 'USAGE')),
        has_database_privilege(current_database(), 'CREATE'),
        has_function_privilege((SELECT min(oid::int8)::oid FROM pg_proc
            WHERE proname = 'pg_logical_emit_message'), 'EXECUTE'),
        current_setting('max_replication_slots')::int8, (SELECT count(*) FROM pg_replication_slots),
        current_setting('max_wal_senders')::int8, (SELECT count(*) FROM pg_stat_replication),
        strpos(current_setting('synchronous_standby_names'), '*') > 0
    FROM pg_roles r WHERE r.rolname = current_user";

const ACCESS: &str = "
    SELECT c.oid::regclass::text, c.relnamespace::regnamespace::text, c.oid,
        has_schema_privilege(c.relnamespace, 'USAGE'), has_table_privilege(c.oid, 'SELECT'),
        row_security_active(c.oid),
        ARRAY(SELECT a.attname::text FROM pg_attribute a
            JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
            WHERE a.attrelid = c.oid AND a.attgenerated <> '' AND EXISTS (
                SELECT FROM regexp_matches(d.adbin::text, 'funcid ([0-9]+)', 'g') m
                WHERE m[1]::int8 >= 16384))
    FROM pg_class c WHERE c.oid = ANY ($1) ORDER BY 1";

/// The role lacks these owners' rights, so if it is a member already, it is one that does not inherit.
const OWNERS: &str = "
    SELECT array_agg(c.oid::regclass::text ORDER BY c.oid), o.rolname::text, o.rolsuper,
        (SELECT rolinherit FROM pg_roles WHERE rolname = current_user)
            AND NOT pg_has_role(o.oid, 'MEMBER')
    FROM pg_class c JOIN pg_roles o ON o.oid = c.relowner
    WHERE c.oid = ANY ($1) GROUP BY o.oid, o.rolname, o.rolsuper ORDER BY 2";

pub(super) async fn check(config: &Config) -> Result<Vec<Problem>> {
    let catalog = Catalog::connect(config).await?;
    let mut problems = Problems::default();
    check_server(&catalog, config, &mut problems).await?;
    let is_publication_sound = check_publication(&catalog, config, &mut problems).await?;
    check_tables(&catalog, config, &mut problems, is_publication_sound).await?;
    Ok(problems.0)
}

async fn check_server(catalog: &Catalog, config: &Config, problems: &mut Problems) -> Result<()> {
    let (user, database) = (sql::name(&config.database.user), sql::name(&config.database.name));
    let row = catalog.client.query_one(SERVER, &[]).await?;
    let is = |at: usize| row.try_get::<_, bool>(at);
    let (is_logical, is_standby, is_superuser) = (is(0)?, is(1)?, is(2)?);
    let (may_replicate, may_create, may_emit) = (is(3)?, is(4)?, is(5)?);
    let count = |at: usize| row.try_get::<_, i64>(at);
    let (max_slots, slots, max_senders, senders) = (count(6)?, count(7)?, count(8)?, count(9)?);
    let found = slot::find(&catalog.client, config, config.slot()).await?;
    let is_running =
        found.as_ref().and_then(|slot| slot.reader).is_some_and(|(_, is_ours)| is_ours);

    if is_standby {
        problems.error("the server is a standby; name its primary", "");
    }
    if is(10)? {
        problems.error(
            "with `*` in synchronous_standby_names the server may take capture for a synchronous \
             standby, and make commits wait for it; list the standbys by name",
            "",
        );
    }
    if !is_logical {
        problems.error(
            "wal_level is not logical; set it, and restart the server",
            "ALTER SYSTEM SET wal_level = logical;",
        );
    }
    if found.is_none() && config.adopted_slot.is_none() && slots >= max_slots {
        problems.error(
            "no replication slot is free; drop one, or raise max_replication_slots and restart the server",
            format!("ALTER SYSTEM SET max_replication_slots = {};", max_slots + 4),
        );
    }
    let has_sender = senders < max_senders;
    if !has_sender && !is_running {
        problems.error(
            "no WAL sender is free; raise max_wal_senders, and restart the server",
            format!("ALTER SYSTEM SET max_wal_senders = {};", max_senders + 4),
        );
    }
    if !may_replicate {
        let fix = format!("ALTER ROLE {user} REPLICATION;");
        problems.error(format!("the role {user} lacks the REPLICATION attribute"), fix);
    } else if has_sender && let Err(error) = Wire::connect(&config.database, &config.name).await {
        problems.0.push(error.context("a replication connection is refused").into());
    }
    if !may_create && config.adopted_publication.is_none() {
        problems.error(
            format!("the role {user} may not create a publication; let it, or adopt one"),
            format!("GRANT CREATE ON DATABASE {database} TO {user};"),
        );
    }
    if !may_emit {
        let flush = if catalog.version >= 170_000 { ", boolean" } else { "" };
        problems.error(
            format!("the role {user} may not write logical messages"),
            format!("GRANT EXECUTE ON FUNCTION pg_logical_emit_message(boolean, text, text{flush}) TO {user};"),
        );
    }
    if !is_superuser && config.uses_trigger {
        problems.warning(NO_TRIGGER);
    }
    if let Some(name) = &config.adopted_slot {
        if let Err(error) = slot::adopt(found.as_ref(), name, config.start_at) {
            problems.0.push(error.into());
        }
        if let Some((pid, false)) = found.and_then(|slot| slot.reader) {
            problems.error(slot::in_use(name, pid), "");
        }
    }
    Ok(())
}

/// Returns whether the publication is as it must be.
async fn check_publication(
    catalog: &Catalog,
    config: &Config,
    problems: &mut Problems,
) -> Result<bool> {
    let Some(name) = &config.adopted_publication else {
        return Ok(true);
    };
    let find = "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
        FROM pg_publication WHERE pubname = $1";
    let quoted = sql::name(name);
    match catalog.client.query_opt(find, &[name]).await?.map(|row| row.try_get(0)).transpose()? {
        Some(true) => return Ok(true),
        Some(false) => problems.error(
            format!(
                "the publication {quoted} must publish every operation, by partition; if it has \
                 other readers, whom that would affect, adopt a new one instead"
            ),
            format!(
                "ALTER PUBLICATION {quoted} SET (publish = 'insert, update, delete, truncate', \
                 publish_via_partition_root = false);"
            ),
        ),
        None => problems
            .error(format!("the publication {quoted} does not exist; name one that does"), ""),
    }
    Ok(false)
}

async fn check_tables(
    catalog: &Catalog,
    config: &Config,
    problems: &mut Problems,
    is_publication_sound: bool,
) -> Result<()> {
    let selection = &config.settings.selection;
    let mut tables = catalog.describe(None).await?;
    tables.retain(|table| selection.has_table(&table.table_name()));
    let names = tables.iter().map(|table| {
        (table.table_name(), table.columns.iter().map(|column| column.name.as_str()).collect())
    });
    selection.misses(&Vec::from_iter(names)).into_iter().for_each(|miss| problems.warning(miss));
    if tables.is_empty() && selection.table_patterns().0.is_empty() {
        problems.warning("no table is selected yet; those that are created later will be captured");
    }
    let adopted = config.adopted_publication.as_deref();
    for table in &tables {
        let own = choose_key(table, selection).err().filter(|it| *it != Obstacle::Unpublished);
        let unpublished = Some(Obstacle::Unpublished).filter(|obstacle| {
            table.leaves.iter().any(|leaf| leaf.entry.is_none())
                && is_publication_sound
                && !obstacle.will_pass(table, adopted)
        });
        for obstacle in own.into_iter().chain(unpublished) {
            let mut problem = obstacle.problem(table, adopted);
            if obstacle == Obstacle::Unpublished && adopted.is_none() {
                problem.fix_sql = ownership_sql(catalog, config, table).await?;
            }
            problems.0.push(problem);
        }
    }
    check_access(catalog, config, &tables, problems).await
}

/// What gives the role an owner's rights to the table, and takes them from no one.
async fn ownership_sql(catalog: &Catalog, config: &Config, table: &Description) -> Result<String> {
    let user = sql::name(&config.database.user);
    let mut fix = Vec::new();
    let unowned = table.leaves.iter().filter(|leaf| !leaf.is_owned);
    let oids: Vec<Oid> = unowned.map(|leaf| leaf.oid).collect();
    for row in catalog.client.query(OWNERS, &[&oids]).await? {
        let (leaves, owner): (Vec<&str>, _) = (row.try_get(0)?, sql::name(row.try_get(1)?));
        let (is_superuser, would_inherit): (bool, bool) = (row.try_get(2)?, row.try_get(3)?);
        if is_superuser {
            // It loses nothing with the table, and a member of its role could become a superuser.
            fix.extend(leaves.iter().map(|leaf| format!("ALTER TABLE {leaf} OWNER TO {user};")));
        } else if would_inherit {
            fix.push(format!("GRANT {owner} TO {user};"));
        } else if catalog.version >= 160_000 {
            fix.push(format!("GRANT {owner} TO {user} WITH INHERIT TRUE;"));
        } else {
            fix.push(format!("GRANT {owner} TO {user};\nALTER ROLE {user} INHERIT;"));
        }
    }
    Ok(fix.join("\n"))
}

/// `tables` are in the order of their oids.
async fn check_access(
    catalog: &Catalog,
    config: &Config,
    tables: &[Description],
    problems: &mut Problems,
) -> Result<()> {
    let user = sql::name(&config.database.user);
    let oids: Vec<Oid> = tables.iter().map(|table| table.oid).collect();
    for row in catalog.client.query(ACCESS, &[&oids]).await? {
        let (name, schema): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
        let Ok(at) = oids.binary_search(&row.try_get(2)?) else {
            continue;
        };
        let (table, subject) = (&tables[at], tables[at].subject());
        let grants = [(3, format!("USAGE ON SCHEMA {schema}")), (4, format!("SELECT ON {name}"))];
        let lacking = grants.iter().filter(|(at, _)| !row.try_get(*at).unwrap_or(true));
        let fix: Vec<_> = lacking.map(|(_, grant)| format!("GRANT {grant} TO {user};")).collect();
        if !fix.is_empty() {
            problems.error(format!("the role {user} may not read table {subject}"), fix.join("\n"));
        }
        if row.try_get(5)? {
            let message = format!("row-level security hides rows of table {subject} from the copy");
            problems.error(message, format!("ALTER ROLE {user} BYPASSRLS;"));
        }
        let computed: Vec<&str> = row.try_get(6)?;
        for column in table.columns.iter().filter(|column| computed.contains(&column.name.as_str()))
        {
            if has_column(table, &config.settings.selection, column) {
                problems.warning(format!(
                    "column {:?} of table {subject} is generated by a function that is not built in; \
                     create that in each target, or exclude the column",
                    column.name
                ));
            }
        }
    }
    Ok(())
}

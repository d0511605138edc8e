//! Renames tables and types.

use super::catalog::ensure_namespace;
use super::link::Link;
use crate::Result;
use crate::postgres::sql;
use crate::sql_sink::renames::aside;
use crate::v1::TableName;

/// Renames a `TABLE` or a `TYPE`, and moves it to another schema if need be.
pub(super) async fn rename(
    link: &mut Link,
    kind: &str,
    from: &TableName,
    to: &TableName,
) -> Result<()> {
    let mut now = from.clone();
    let alter = |now: &TableName, how: &str, name: &str| {
        format!("ALTER {kind} {} {how} {}", sql::qualified(now), sql::name(name))
    };
    if now.namespace != to.namespace {
        ensure_namespace(link, &to.namespace).await?;
        if now.name != to.name {
            // Either name may be taken in the other's schema.
            let passing = aside("", &sql::qualified(from));
            link.run(&alter(&now, "RENAME TO", &passing)).await?;
            now.name = passing;
        }
        link.run(&alter(&now, "SET SCHEMA", &to.namespace)).await?;
        now.namespace.clone_from(&to.namespace);
    }
    if now.name != to.name {
        link.run(&alter(&now, "RENAME TO", &to.name)).await?;
    }
    Ok(())
}

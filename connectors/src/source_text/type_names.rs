//! PostgreSQL's text for the name of a user's type.

use crate::postgres::sql;
use crate::v1::UserType;

/// Whether `sql` is the type's name, in quotes or not, and perhaps with a modifier.
pub(crate) fn is_named(user_type: &UserType, sql: &str) -> bool {
    fn after<'a>(name: &str, sql: &'a str) -> Option<&'a str> {
        sql.strip_prefix(&sql::name(name)).or_else(|| sql.strip_prefix(name))
    }
    let rest = user_type
        .name
        .as_ref()
        .and_then(|name| after(&name.name, after(&name.namespace, sql)?.strip_prefix('.')?));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
}

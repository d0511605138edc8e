//! What the connection's user may do on the whole server, or in a whole database.

use super::{Connection, sql};
use crate::Result;

pub(crate) struct Grants {
    /// As a GRANT names it.
    pub account: String,
    grants: Vec<Grant>,
    /// What MySQL's `partial_revokes` takes from a grant on every database.
    revokes: Vec<Grant>,
}

struct Grant {
    /// In upper case.
    privileges: Vec<String>,
    /// A pattern as for LIKE. `None` for every database.
    database: Option<String>,
}

impl Grants {
    /// They include those of the roles that are active.
    pub async fn of(connection: &mut Connection) -> Result<Self> {
        let account = connection.query_row("SELECT CURRENT_USER()").await?.text(0);
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let lines = connection.query("SHOW GRANTS").await?;
        let account = format!("{}@{}", sql::literal(user), sql::literal(host));
        Ok(Self::parse(account, &Vec::from_iter(lines.iter().map(|line| line.text(0)))))
    }

    fn parse(account: String, lines: &[impl AsRef<str>]) -> Self {
        let all = |verb, end| {
            lines.iter().filter_map(|line| Grant::parse(line.as_ref(), verb, end)).collect()
        };
        Self { account, grants: all("GRANT ", ".* TO "), revokes: all("REVOKE ", ".* FROM ") }
    }

    /// With no database, whether it is allowed in all.
    pub fn allows(&self, privilege: &str, database: Option<&str>) -> bool {
        let is_revoked = self.revokes.iter().any(|revoke| {
            revoke.names(privilege)
                && (database.is_none() || revoke.database.as_deref() == database)
        });
        self.grants.iter().filter(|grant| grant.names(privilege)).any(|grant| {
            let is_there = |pattern: &String| database.is_some_and(|name| is_like(name, pattern));
            grant.database.as_ref().map_or(!is_revoked, is_there)
        })
    }
}

impl Grant {
    /// `None` for a role, a table or a routine.
    fn parse(line: &str, verb: &str, end: &str) -> Option<Self> {
        let (privileges, rest) = line.strip_prefix(verb)?.split_once(" ON ")?;
        let database = match rest.split_once(end)?.0 {
            "*" => None,
            quoted => Some(quoted.strip_prefix('`')?.strip_suffix('`')?.replace("``", "`")),
        };
        let privileges = privileges.split(',').map(|it| it.trim().to_uppercase());
        Some(Self { privileges: privileges.collect(), database })
    }

    fn names(&self, privilege: &str) -> bool {
        self.privileges.iter().any(|it| it == privilege || it == "ALL PRIVILEGES")
    }
}

fn is_like(name: &str, pattern: &str) -> bool {
    let name = Vec::from_iter(name.chars());
    // For each length, whether the pattern so far matches that much of the name.
    let mut matches = Vec::from_iter((0..=name.len()).map(|length| length == 0));
    let mut symbols = pattern.chars();
    while let Some(symbol) = symbols.next() {
        let literal = if symbol == '\\' { symbols.next() } else { Some(symbol) };
        let step = |length: usize| match (symbol, length.checked_sub(1)) {
            ('%', _) => matches[..=length].contains(&true),
            (_, Some(last)) => matches[last] && (symbol == '_' || literal == Some(name[last])),
            (_, None) => false,
        };
        matches = (0..=name.len()).map(step).collect();
    }
    matches[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_counts_where_its_pattern_matches() {
        let lines = [
            "GRANT SELECT ON *.* TO `u`@`%`",
            r"GRANT INSERT, CREATE VIEW ON `shop\_%`.* TO `u`@`%`",
            "GRANT ALL PRIVILEGES ON `a_b`.* TO `u`@`%`",
            "GRANT DROP ON `shop_1`.`orders` TO `u`@`%`",
            "GRANT TRIGGER ON *.* TO `u`@`%`",
            "REVOKE TRIGGER ON `shop_1`.* FROM `u`@`%`",
            "GRANT `role`@`%` TO `u`@`%`",
        ];
        let grants = Grants::parse(String::new(), &lines);
        for (privilege, database, expected) in [
            ("SELECT", None, true),
            ("INSERT", None, false),
            ("INSERT", Some("shop_1"), true),
            ("INSERT", Some("shop11"), false),
            ("CREATE", Some("shop_1"), false),
            ("DROP", Some("shop_1"), false),
            ("DROP", Some("a-b"), true),
            ("TRIGGER", Some("shop_1"), false),
            ("TRIGGER", Some("shop11"), true),
            ("TRIGGER", None, false),
        ] {
            assert_eq!(grants.allows(privilege, database), expected, "{privilege} {database:?}");
        }
    }
}

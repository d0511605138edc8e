//! Finds all that would keep capture from working, each with the SQL that mends it.

use std::collections::HashMap;
use std::sync::Arc;

use super::log::{Events, ServerEvents, file_time};
use super::server::{self, Server};
use super::{Config, history};
use crate::mysql::grants::Grants;
use crate::mysql::schema::{Survey, Wanted};
use crate::mysql::{Connection, Failure, sql};
use crate::source::problems::Problems;
use crate::table::subject;
use crate::v1::Problem;
use crate::{Error, Result};

/// With less, a pause or an outage of a night loses the position.
const MIN_EXPIRY_SECONDS: u64 = 24 * 3600;
const ACCESS_DENIED: [u16; 5] = [1044, 1045, 1142, 1143, 1227];
const NO_DATABASE: u16 = 1049;

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format',
    'binlog_row_image', 'binlog_row_metadata', 'log_slave_updates',
    'log_replica_updates', 'binlog_expire_logs_seconds', 'binlog_expire_logs_auto_purge', 'read_only',
    'binlog_checksum', 'gtid_strict_mode', 'wsrep_on');
    SHOW GLOBAL STATUS LIKE 'Slaves_running'";

struct Variables(HashMap<String, String>);

impl Variables {
    async fn of(connection: &mut Connection) -> Result<Self> {
        let rows = connection.query(VARIABLES).await?;
        Ok(Self(rows.iter().map(|row| (row.text(0), row.text(1).to_uppercase())).collect()))
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

pub(super) async fn check(config: &Arc<Config>) -> Result<Vec<Problem>> {
    let (server, mut connection) = Server::find(config).await?;
    let (mut problems, variables) = (Problems::default(), Variables::of(&mut connection).await?);
    let grants = Grants::of(&mut connection).await?;
    check_settings(&server, &variables, &mut problems);
    advise(&server, &variables, &mut problems);
    if variables.get("log_bin") == "ON" {
        check_binlog(&server, &mut connection, &grants.account, &mut problems).await?;
    } else if !grants.allows("REPLICATION SLAVE", None) {
        // It cannot be tried without a binlog, and would otherwise show only after the restart.
        refuse_binlog(&server, &grants.account, &mut problems);
    }
    check_tables(config, &mut connection, &grants, &mut problems).await?;
    Ok(problems.0)
}

/// Stops a run on a server that leaves changes out of its binlog without a trace. The other settings
/// leave one, and what was logged before they changed can still be captured.
pub(super) async fn require_settings(server: &Server, connection: &mut Connection) -> Result<()> {
    let mut problems = Problems::default();
    check_completeness(server, &Variables::of(connection).await?, &mut problems);
    if problems.0.is_empty() {
        check_filters(server, connection, &mut problems).await?;
    }
    problems
        .0
        .into_iter()
        .find(|it| !it.is_warning)
        .map_or(Ok(()), |it| Err(Error::stop(it.message)))
}

fn check_completeness(server: &Server, variables: &Variables, problems: &mut Problems) {
    if variables.get("log_bin") != "ON" {
        problems
            .error("the server has no binlog; put log_bin in its option file, and restart it", "");
    }
    let has_several = server.config.database.hosts.len() > 1;
    let name = if server.is_mariadb() { "log_slave_updates" } else { "log_replica_updates" };
    let logs_updates = [name, "log_slave_updates"].iter().any(|name| variables.get(name) == "ON");
    let is_replica = variables.get("read_only") != "OFF"
        || variables.get("wsrep_on") == "ON"
        || !matches!(variables.get("Slaves_running"), "" | "0");
    if !logs_updates && (has_several || is_replica) {
        let message = format!(
            "{name} is off, so what a host replicates is missing from its binlog; put {name} in the \
             option file of each, and restart it"
        );
        problems.error(message, "");
    }
}

fn check_settings(server: &Server, variables: &Variables, problems: &mut Problems) {
    check_completeness(server, variables, problems);
    let needed =
        [("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("binlog_row_metadata", "FULL")];
    for (name, value) in needed {
        let now = variables.get(name);
        // MySQL is to lose binlog_format, and log nothing but rows.
        if now != value && !(now.is_empty() && name == "binlog_format") {
            let lasting = if server.is_mariadb() { ", also in the option file," } else { "" };
            let message = format!(
                "{name} is {now}; set it to {value}{lasting} and have the writers reconnect"
            );
            problems.error(message, set(server, name, value));
        }
    }
    if !server.has_gtids && server.config.database.hosts.len() > 1 {
        let steps = [
            ("enforce_gtid_consistency", "ON"),
            ("gtid_mode", "OFF_PERMISSIVE"),
            ("gtid_mode", "ON_PERMISSIVE"),
            ("gtid_mode", "ON"),
        ];
        problems.error(
            "gtid_mode is not ON, so capture cannot follow a failover; take each step on every host \
             before the next, or name one host",
            steps.map(|(name, value)| set(server, name, value)).join("\n"),
        );
    }
}

fn advise(server: &Server, variables: &Variables, problems: &mut Problems) {
    let expiry = variables.get("binlog_expire_logs_seconds").parse().unwrap_or(0);
    if (1..MIN_EXPIRY_SECONDS).contains(&expiry)
        && variables.get("binlog_expire_logs_auto_purge") != "OFF"
    {
        problems.advice(
            format!(
                "binlog_expire_logs_seconds is {expiry}; if capture is held up for longer, every table \
                 must be copied again"
            ),
            set(server, "binlog_expire_logs_seconds", &(7 * MIN_EXPIRY_SECONDS).to_string()),
        );
    }
    if variables.get("binlog_checksum") == "NONE" {
        let message = "binlog_checksum is NONE, so a damaged event may pass unnoticed";
        problems.advice(message, set(server, "binlog_checksum", "CRC32"));
    }
    if variables.get("gtid_strict_mode") == "OFF" && server.config.database.hosts.len() > 1 {
        let message =
            "gtid_strict_mode is off, so the hosts may diverge, which stops capture at a failover";
        problems.advice(message, set(server, "gtid_strict_mode", "ON"));
    }
}

fn set(server: &Server, name: &str, value: &str) -> String {
    format!("SET {} {name} = {value};", if server.is_mariadb() { "GLOBAL" } else { "PERSIST" })
}

fn refuse_binlog(server: &Server, account: &str, problems: &mut Problems) {
    let monitor = if server.is_mariadb() { "BINLOG MONITOR" } else { "REPLICATION CLIENT" };
    let fix = format!("GRANT REPLICATION SLAVE, {monitor} ON *.* TO {account};");
    problems.error(format!("the user {account} may not see the binlog"), fix);
}

async fn check_binlog(
    server: &Server,
    connection: &mut Connection,
    account: &str,
    problems: &mut Problems,
) -> Result<()> {
    let end = match server::end(connection).await {
        Err(failure) if is_denied(&failure) => {
            refuse_binlog(server, account, problems);
            return Ok(());
        }
        end => end?,
    };
    check_filters(server, connection, problems).await?;
    if let Err(error) = file_time(server, &end).await {
        let fix = format!("GRANT REPLICATION SLAVE ON *.* TO {account};");
        problems.error(format!("the user {account} cannot read the binlog: {error}"), fix);
    } else if let Some(given) = &server.config.start_at {
        let probe = async {
            let mut events = ServerEvents::logged(server);
            events.seek(&history::find(server, connection, given).await?).await?;
            events.next().await
        };
        if let Err(error) = probe.await {
            problems.0.push(error.into());
        }
    }
    Ok(())
}

async fn check_filters(
    server: &Server,
    connection: &mut Connection,
    problems: &mut Problems,
) -> Result<()> {
    let status = server::status(connection).await?;
    let (only, ignored) = (status.text(2), status.text(3));
    let has = |list: &str, name: &str| list.split(',').any(|it| it == name);
    let cause = if only.is_empty() {
        format!("binlog_ignore_db={ignored}")
    } else {
        format!("binlog_do_db={only}")
    };
    let fix = "take that out of the server's option file and restart it";
    let is_logged = |name| if only.is_empty() { !has(&ignored, name) } else { has(&only, name) };
    match &server.config.database.name {
        _ if only.is_empty() && ignored.is_empty() => {}
        Some(name) if !is_logged(name) => {
            problems.error(format!("{cause} keeps database {name:?} out of the binlog; {fix}"), "");
        }
        _ => problems.warning(format!(
            "{cause} keeps other databases out of the binlog, and DDL that is run from them; select no \
             table there, or {fix}"
        )),
    }
    Ok(())
}

async fn check_tables(
    config: &Config,
    connection: &mut Connection,
    grants: &Grants,
    problems: &mut Problems,
) -> Result<()> {
    let account = &grants.account;
    if let Some(name) = &config.database.name {
        let quoted = sql::name(name);
        match connection.execute(&format!("SHOW TABLES FROM {quoted} LIKE ''")).await {
            Err(failure) if is_denied(&failure) => {
                let fix = format!("GRANT SELECT ON {quoted}.* TO {account};");
                problems.error(format!("the user {account} may not read database {name:?}"), fix);
                return Ok(());
            }
            Err(failure) if failure.code() == Some(NO_DATABASE) => {
                problems.error(format!("there is no database {name:?}; correct the URL"), "");
                return Ok(());
            }
            outcome => drop(outcome?),
        }
    }
    let scope = config.scope(connection).await?;
    let survey = Survey::take(connection, &scope, Wanted::All).await?;
    let (tables, selection) = (survey.selected(), &config.settings.selection);
    selection.misses(&tables).into_iter().for_each(|miss| problems.warning(miss));
    if tables.is_empty() && selection.table_patterns().0.is_empty() {
        problems.warning("no table is selected yet; those that are created later will be captured");
    }
    problems.0.extend(survey.problems());
    warn_of_hidden_tables(config, grants, problems);
    for (table, _) in tables.iter().filter(|it| !grants.allows("SELECT", Some(&it.0.namespace))) {
        let name = sql::qualified(table);
        let read = connection.execute(&format!("SELECT * FROM {name} LIMIT 0")).await;
        if read.is_err_and(|failure| is_denied(&failure)) {
            let message = format!("the user {account} may not read table {}", subject(table));
            problems.error(message, format!("GRANT SELECT ON {name} TO {account};"));
        }
    }
    Ok(())
}

/// The server lists no table on which the user has no privilege, so a copy would pass over it.
fn warn_of_hidden_tables(config: &Config, grants: &Grants, problems: &mut Problems) {
    let database = config.database.name.as_deref();
    if !grants.allows("SELECT", database) {
        let whole =
            database.map_or("every database".into(), |it| format!("all of database {it:?}"));
        problems.warning(format!(
            "the user {} may not read {whole}, and a table that is hidden from it is not copied; see \
             that it has SELECT on every table that is to be captured",
            grants.account
        ));
    }
}

fn is_denied(failure: &Failure) -> bool {
    failure.code().is_some_and(|code| ACCESS_DENIED.contains(&code))
}

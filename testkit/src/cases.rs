//! The SQL scenarios in `testkit/cases`, whose README gives their format, and what they demand.

use std::path::Path;
use std::{env, fs};

use crate::{Difference, MysqlKind, Pipeline};

const DIVIDER: &str = "\n-- capture starts\n";

/// One scenario. Each half is a script for the database's own client program.
#[derive(Clone, Debug)]
pub struct Case {
    /// Its file's name, up to the first dot.
    pub name: String,
    /// What runs before the pipeline exists.
    pub before: String,
    /// What runs once it does.
    pub after: String,
}

impl Case {
    /// PostgreSQL's cases that must be mirrored exactly. They can share a database.
    pub fn exact() -> Vec<Self> {
        Self::read_all("postgres", &["sql"])
    }

    /// Those that must be mirrored exactly or reported by name. Each needs its own database.
    pub fn never_silent() -> Vec<Self> {
        Self::read_all("never-silent", &["postgres.sql"])
    }

    /// As [`exact`](Self::exact), for MySQL or MariaDB.
    pub fn exact_on(kind: MysqlKind) -> Vec<Self> {
        Self::read_all("mysql", &["sql", &format!("{}-only.sql", kind.name())])
    }

    /// As [`never_silent`](Self::never_silent), for MySQL or MariaDB.
    pub fn never_silent_on(kind: MysqlKind) -> Vec<Self> {
        Self::read_all("never-silent", &["mysql.sql", &format!("{}-only.sql", kind.name())])
    }

    /// The tables that its `may be copied again` line names.
    pub fn may_be_copied_again(&self) -> impl Iterator<Item = &str> {
        self.list("-- may be copied again: ")
    }

    /// The settings that its `may be stopped by` line names.
    pub fn may_be_stopped_by(&self) -> impl Iterator<Item = &str> {
        self.list("-- may be stopped by: ")
    }

    fn list(&self, heading: &'static str) -> impl Iterator<Item = &str> {
        let lists = self.before.lines().filter_map(move |line| line.strip_prefix(heading));
        lists.flat_map(|list| list.split(", "))
    }

    /// Whether `FOREBAY_CASE`, which is a part of a name, is unset or chooses this case.
    pub fn is_chosen(&self) -> bool {
        self.name.contains(&env::var("FOREBAY_CASE").unwrap_or_default())
    }

    fn read_all(folder: &str, endings: &[&str]) -> Vec<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("cases").join(folder);
        let files = fs::read_dir(&folder)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()));
        let read = |file: fs::DirEntry| {
            let file_name = file.file_name();
            let parts = file_name.to_str()?.split_once('.');
            let name = parts.filter(|(_, ending)| endings.contains(ending))?.0.to_owned();
            let text = fs::read_to_string(file.path()).expect("a case is UTF-8");
            let (before, after) =
                text.split_once(DIVIDER).unwrap_or_else(|| panic!("{name} has no {DIVIDER:?}"));
            Some(Self { name, before: before.into(), after: after.into() })
        };
        let mut cases: Vec<_> = files.filter_map(|file| read(file.expect("an entry"))).collect();
        assert!(!cases.is_empty(), "{} has no case", folder.display());
        cases.sort_by(|one, other| one.name.cmp(&other.name));
        cases
    }
}

impl Pipeline<'_> {
    /// Gives how a never-silent case was dealt with, or why that will not do. `outcome` is what the
    /// comparison found or else the pipeline's complaint, which must have one of the `names`.
    pub async fn judge(
        self,
        outcome: Result<Vec<Difference>, String>,
        names: &[String],
    ) -> Result<String, String> {
        let exists = self.command("status", &[]).run().await.status.success();
        let tasks = if exists { self.tasks().await } else { Vec::new() };
        let warnings: String = tasks.iter().map(|task| task["warnings"].to_string()).collect();
        let found = match outcome {
            Ok(found) => found,
            Err(complaint) => {
                // A wait that merely ran out of time does not count: the status must tell too.
                let has_stopped = !exists || tasks.iter().any(|task| task["state"] == "stopped");
                let is_named = |name: &String| {
                    complaint.contains(name) && (has_stopped || warnings.contains(name))
                };
                return match names.iter().any(is_named) {
                    true => Ok(format!("reported: {complaint}")),
                    false => Err(format!("it failed, and named none of {names:?}: {complaint}")),
                };
            }
        };
        match found.iter().find(|it| !warnings.contains(it.table.trim_start_matches("public."))) {
            Some(difference) => Err(format!("it differs in silence: {difference}")),
            None if found.is_empty() => Ok("exact".into()),
            None => Ok(format!("warned: {warnings}")),
        }
    }
}

//! `pipeline create`, `apply` and `check`: the commands that take a definition.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use forebay_connectors::manage::{self, Care, Change, Finding, Plan};
use forebay_connectors::v1::Pipeline;
use forebay_connectors::v1::endpoint::Password;
use serde_json::json;

use super::care::{Patience, Removal};
use super::file;
use super::flags::DefinitionFlags;
use super::outcome::{follow, tell_applied};
use crate::connect::Servers;
use crate::exit::Usage;
use crate::output::{self, Style};
use crate::parse;
use crate::terminal::note;

#[derive(Args)]
#[command(mut_arg("from", |from| from.required(true)))]
pub struct CreateArgs {
    /// The new pipeline's name, which its stream gets too
    #[arg(value_parser = parse::task_name("pipeline"))]
    name: String,
    /// Do not check the databases first
    #[arg(long)]
    skip_check: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    flags: DefinitionFlags,
}

impl CreateArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, skip_check, patience, flags } = self;
        let definition = flags.definition(&name)?;
        let client = servers.connect().await?;
        let care = Care { skip_check, force: false, patience: patience.timeout };
        tell_applied(&follow(&client, &name, manage::create(&client, &definition, care)).await?);
        tell_created(&name);
        Ok(())
    }
}

fn tell_created(name: &str) {
    note(format!(
        "Created pipeline {name:?}, and changes are being captured. `forebay pipeline wait {name}` \
         returns once it has caught up."
    ));
}

#[derive(Args)]
pub struct ApplyArgs {
    /// The pipeline's definition
    #[arg(value_name = "FILE.toml")]
    file: PathBuf,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Do not check the databases first
    #[arg(long)]
    skip_check: bool,
    #[command(flatten)]
    removal: Removal,
}

impl ApplyArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let Self { file, dry_run, skip_check, removal: Removal { force, consent, patience } } =
            self;
        let definition = file::read(&file).await?;
        let name = &definition.pipeline.name;
        let client = servers.connect().await?;
        let plan = manage::plan(&client, &definition).await?;
        // The list is the result of a dry run. Otherwise a closed stdout must not stop the work.
        let changes: Vec<_> = plan.changes.iter().map(describe).collect();
        if dry_run {
            output::print_lines(&changes.join("\n"))?;
            note(format!(
                "{} This was a dry run.",
                summary(&plan, name, "Would create", "Would change")
            ));
            return Ok(());
        }
        note(changes.join("\n"));
        if !plan.removed_sinks.is_empty() {
            let sinks = plan.removed_sinks.join(", ");
            note(format!("The file leaves out these sinks, which will be removed: {sinks}"));
            consent.obtain("Remove them, with their parked changes?".to_owned()).await?;
        }
        let care = Care { skip_check, force, patience: patience.timeout };
        let apply = manage::apply(&client, &definition, &plan.removed_sinks, care);
        tell_applied(&follow(&client, name, apply).await?);
        if plan.is_new {
            tell_created(name);
        } else {
            note(summary(&plan, name, "Created", "Changed"));
            if has_inline_password(&definition.pipeline) {
                note("Its passwords cannot be compared, so those in the file were stored again.");
            }
        }
        Ok(())
    }
}

fn describe(Change { setting, old, new }: &Change) -> String {
    match (old, new) {
        (Some(old), Some(new)) => format!("~ {setting} = {old} -> {new}"),
        (Some(old), None) => format!("- {setting} = {old}"),
        (None, new) => format!("+ {setting} = {}", new.as_deref().unwrap_or_default()),
    }
}

fn summary(plan: &Plan, name: &str, create: &str, change: &str) -> String {
    match plan {
        Plan { is_new: true, .. } => format!("{create} pipeline {name:?}."),
        Plan { changes, .. } if changes.is_empty() => format!("Pipeline {name:?} is up to date."),
        _ => format!("{change} pipeline {name:?}."),
    }
}

fn has_inline_password(pipeline: &Pipeline) -> bool {
    let mut endpoints = pipeline.tasks().filter_map(|task| pipeline.endpoint(task));
    endpoints.any(|endpoint| matches!(endpoint.password, Some(Password::PasswordText(_))))
}

#[derive(Args)]
pub struct CheckArgs {
    /// A stored pipeline, a file that defines one, or with --from the name that it would get
    #[arg(value_name = "NAME|FILE.toml", required_unless_present = "from")]
    what: Option<String>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    flags: DefinitionFlags,
}

impl CheckArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let what = self.what.as_deref().unwrap_or("new");
        // No name has a dot or a slash.
        let definition = if self.flags.from.is_some() {
            Some(self.flags.definition(what)?)
        } else if what.contains("://") {
            bail!(Usage::new("give the URL to check with --from"));
        } else if what.contains(['.', '/']) {
            Some(file::read(Path::new(what)).await?)
        } else {
            parse::task_name("pipeline")(what).map_err(Usage::new)?;
            None
        };
        let client = servers.connect().await?;
        let pipeline = match definition {
            Some(definition) => definition.pipeline,
            None => client.pipeline(what).await?.pipeline.unwrap_or_default(),
        };
        let check = manage::check(&client, &pipeline, self.patience.timeout);
        let findings = follow(&client, &pipeline.name, check).await?;
        let printed = if self.style.json {
            let to_json = |Finding { task, message, fix_sql, is_warning }: &Finding| {
                let fix_sql = Some(fix_sql).filter(|sql| !sql.is_empty());
                json!({ "task": task, "message": message, "fix_sql": fix_sql, "warning": is_warning })
            };
            output::print_json(&findings.0.iter().map(to_json).collect())
        } else {
            output::print_lines(&findings.to_string())
        };
        // The verdict stands even if nobody read the list.
        match findings.problem_count() {
            0 => note("The check found no problem."),
            count => bail!("the check found {}", output::count(count as u64, "problem")),
        }
        printed
    }
}

//! Lets the environment and a TOML file give the flags of `serve` and `worker`.
//!
//! All comes from the flags' own definitions: `--data-dir` is also `FOREBAY_DATA_DIR` and `data_dir`.
//! A flag wins over the environment, and that over the file.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use toml::de::{DeTable, DeValue};

use crate::connect::CREDENTIAL_FLAGS;
use crate::toml_file;

const COMMANDS: [&str; 2] = ["serve", "worker"];
const FILE: &str = "config";

/// Adds `--config`, and a variable for each flag.
pub fn extend(cli: Command) -> Command {
    let file = Arg::new(FILE)
        .long(FILE)
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help_heading(None)
        .help("A TOML file that has any of these flags as keys, such as log_level = \"debug\"");
    COMMANDS.into_iter().fold(cli, |cli, name| {
        cli.mut_subcommand(name, |command| command.arg(&file).mut_args(with_variable))
    })
}

fn with_variable(arg: Arg) -> Arg {
    let Some(flag) = arg.get_long().filter(|_| arg.get_env().is_none()) else { return arg };
    let variable = variable(flag);
    // Compose files and unit files pass on a variable that is unset as an empty one.
    if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
        return arg;
    }
    match arg.get_action() {
        // clap would count the switch as given, and so as in conflict with other flags.
        _ if is_switched_off(&arg) => arg,
        ArgAction::SetTrue => arg.env(variable).value_parser(BoolishValueParser::new()),
        _ => arg.env(variable),
    }
}

fn variable(flag: &str) -> String {
    format!("FOREBAY_{}", flag.replace('-', "_").to_uppercase())
}

/// Whether it is a switch whose variable says no.
fn is_switched_off(arg: &Arg) -> bool {
    let value = arg.get_long().and_then(|flag| std::env::var_os(variable(flag)));
    let parse = |value: OsString| BoolishValueParser::new().parse(&Command::new(""), None, value);
    matches!((arg.get_action(), value.map(parse)), (ArgAction::SetTrue, Some(Ok(false))))
}

/// Parses the command line again, with what the file that it names adds.
pub async fn with_file(mut cli: Command, given: ArgMatches) -> Result<ArgMatches> {
    let Some((name, flags)) = given.subcommand().filter(|(name, _)| COMMANDS.contains(name)) else {
        return Ok(given);
    };
    let Some(path) = flags.get_one::<PathBuf>(FILE) else { return Ok(given) };
    let text = toml_file::read(path).await?;
    let invalid = |fault: String| anyhow!("{} is not valid: {fault}", path.display());
    cli.build();
    let command = cli.find_subcommand(name).unwrap_or(&cli);
    let more = file_args(&text, command, flags).map_err(|fault| invalid(fault.to_string()))?;
    let all = std::env::args_os().chain(more.into_iter().map(OsString::from));
    cli.try_get_matches_from(all).map_err(|error| {
        let message = error.to_string();
        invalid(message.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned())
    })
}

/// No message quotes a value, which may be a secret.
fn file_args(text: &str, command: &Command, given: &ArgMatches) -> Result<Vec<String>> {
    let line = |at: usize| text[..at].matches('\n').count() + 1;
    let table = DeTable::parse(text).map_err(|error| {
        anyhow!("line {}: {}", line(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    let flags = || {
        let flags = command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)));
        let is_refused = |flag| command.get_name() == "serve" && CREDENTIAL_FLAGS.contains(&flag);
        flags.filter(move |(flag, _)| ![FILE, "help"].contains(flag) && !is_refused(*flag))
    };
    let mut args = Vec::new();
    for (key, value) in table.get_ref() {
        let (line, key) = (line(key.span().start), key.get_ref());
        let Some((flag, arg)) = flags().find(|(flag, _)| *flag == key.replace('_', "-")) else {
            let known = Vec::from_iter(flags().map(|(flag, _)| flag.replace('-', "_"))).join(", ");
            bail!("line {line}: there is no key {key:?}; the keys are {known}");
        };
        let values = match (value.get_ref(), arg.get_action()) {
            (DeValue::Boolean(true), ArgAction::SetTrue) => Ok(vec![format!("--{flag}")]),
            (DeValue::Boolean(false), ArgAction::SetTrue) => Ok(Vec::new()),
            (_, ArgAction::SetTrue) => Err("true or false"),
            (DeValue::Array(items), ArgAction::Append) => {
                items.iter().map(|item| assignment(flag, item.get_ref())).collect()
            }
            (one, _) => assignment(flag, one).map(|arg| vec![arg]),
        };
        let values = values.map_err(|wanted| anyhow!("line {line}: {key} must be {wanted}"))?;
        let source = given.value_source(arg.get_id().as_str());
        if matches!(source, None | Some(ValueSource::DefaultValue)) && !is_switched_off(arg) {
            args.extend(values);
        }
    }
    Ok(args)
}

fn assignment(flag: &str, value: &DeValue) -> Result<String, &'static str> {
    match value {
        DeValue::String(text) => Ok(format!("--{flag}={text}")),
        DeValue::Integer(number) if number.radix() == 10 => {
            Ok(format!("--{flag}={}", number.as_str()))
        }
        _ => Err("text in quotes, or a whole number"),
    }
}

//! `forebay group`: the named cursors on a stream.

use std::fmt;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use forebay_client::{GroupConfig, GroupInfo, Place, SubjectFilter};
use serde_json::{Value, json};

use crate::connect::Servers;
use crate::exit::Usage;
use crate::output::{self, Style};
use crate::terminal::{Consent, note};
use crate::{parse, runway};

#[derive(Subcommand)]
pub enum GroupCommand {
    /// Create a group; the stream then keeps every record that the group has not passed
    Create(CreateArgs),
    /// List a stream's groups
    #[command(alias = "list")]
    Ls(LsArgs),
    /// Show a group's offset, lag, holder and settings
    Info(InfoArgs),
    /// Change a group's filter or rate limits; what is not given stays as it is
    Edit(EditArgs),
    /// Move a group, to skip records or to get them again; its current reader is stopped
    Seek(SeekArgs),
    /// Stop sending records to a group
    Pause(GroupName),
    /// Send records to a paused group again
    Resume(GroupName),
    /// Remove a group; the stream no longer keeps records for it
    Rm(RmArgs),
}

impl GroupCommand {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        match self {
            Self::Create(args) => args.run(servers).await,
            Self::Ls(args) => args.run(servers).await,
            Self::Info(args) => args.run(servers).await,
            Self::Edit(args) => args.run(servers).await,
            Self::Seek(args) => args.run(servers).await,
            Self::Pause(name) => set_paused(servers, name, true).await,
            Self::Resume(name) => set_paused(servers, name, false).await,
            Self::Rm(args) => args.run(servers).await,
        }
    }
}

#[derive(Args)]
pub struct GroupName {
    /// The stream that the group reads
    #[arg(value_parser = parse::name("stream"))]
    stream: String,
    /// The group's name
    #[arg(value_parser = parse::name("group"))]
    group: String,
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group {:?} of stream {:?}", self.group, self.stream)
    }
}

#[derive(Args)]
struct Delivery {
    /// Send only records whose subject matches; `*` matches anything. May be repeated
    #[arg(long, value_name = "GLOB")]
    filter: Vec<String>,
    /// Leave out records whose subject matches. May be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// The most records to send in a second, or 0 for no limit
    #[arg(long, value_name = "N")]
    max_records_per_second: Option<u64>,
    /// The most bytes to send in a second, such as 5MiB, or 0 for no limit
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_bytes_per_second: Option<u64>,
}

impl Delivery {
    fn has_patterns(&self) -> bool {
        !self.filter.is_empty() || !self.exclude.is_empty()
    }

    /// The API replaces a filter whole, so a list of patterns that was not given comes from `kept`.
    fn config(self, kept: Option<SubjectFilter>) -> GroupConfig {
        let filter = kept.map(|kept| SubjectFilter {
            include: if self.filter.is_empty() { kept.include } else { self.filter },
            exclude: if self.exclude.is_empty() { kept.exclude } else { self.exclude },
        });
        GroupConfig {
            filter,
            max_records_per_second: self.max_records_per_second,
            max_bytes_per_second: self.max_bytes_per_second,
            paused: None,
        }
    }
}

#[derive(Args)]
pub struct CreateArgs {
    #[command(flatten)]
    name: GroupName,
    /// Where the group starts. TIME is RFC 3339, a date (UTC), or a duration ago such as 15m
    #[arg(long, value_name = parse::PLACE, value_parser = parse::place, default_value = "earliest")]
    from: Place,
    #[command(flatten)]
    delivery: Delivery,
}

impl CreateArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, from, delivery } = self;
        let config = delivery.config(Some(SubjectFilter::default()));
        let client = servers.connect().await?;
        let group = client.create_group(&name.stream, &name.group, from, config).await?;
        note(format!("Created {name} at offset {}.", group.offset));
        Ok(())
    }
}

#[derive(Args)]
pub struct LsArgs {
    /// The stream whose groups to list
    #[arg(value_parser = parse::name("stream"))]
    stream: String,
    #[command(flatten)]
    style: Style,
}

impl LsArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let groups = servers.connect().await?.groups(&self.stream).await?;
        let header = ["NAME", "OFFSET", "LAG", "STATUS", "HOLDER"];
        self.style.print_list(groups, to_json, header, |group| {
            let status = status(&group).to_owned();
            let holder = group.holder.unwrap_or_else(|| "-".to_owned());
            [group.name, group.offset.to_string(), group.lag.to_string(), status, holder]
        })
    }
}

#[derive(Args)]
pub struct InfoArgs {
    #[command(flatten)]
    name: GroupName,
    #[command(flatten)]
    style: Style,
}

impl InfoArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let client = servers.connect().await?;
        let group = client.group(&self.name.stream, &self.name.group).await?;
        let runway = runway::of_group(&client, &group.stream, &group.name).await?;
        if self.style.json {
            let mut object = to_json(&group);
            let (field, state) = output::bytes_field("state", &group.state);
            object[&*field] = state.into();
            object["runway"] = runway::group_json(&runway);
            return output::print_json(&object);
        }
        let status = status(&group).to_owned();
        let config = group.config.unwrap_or_default();
        let records = output::limit(config.max_records_per_second(), |limit| limit.to_string());
        let bytes = output::limit(config.max_bytes_per_second(), output::size);
        let filter = config.filter.unwrap_or_default();
        let patterns =
            |list: &[String]| if list.is_empty() { "none".to_owned() } else { list.join(", ") };
        output::print_fields([
            ("Stream", group.stream),
            ("Name", group.name),
            ("Offset", group.offset.to_string()),
            ("Lag", group.lag.to_string()),
            ("Holds", output::size(runway.lag_bytes)),
            ("Catch-up", runway::group_text(&runway)),
            ("Status", status),
            ("Holder", group.holder.unwrap_or_else(|| "none".to_owned())),
            ("Generation", group.generation.to_string()),
            ("Filter", patterns(&filter.include)),
            ("Exclude", patterns(&filter.exclude)),
            ("Max records/s", records),
            ("Max bytes/s", bytes),
            ("State", output::opaque(&group.state)),
        ])
    }
}

#[derive(Args)]
pub struct EditArgs {
    #[command(flatten)]
    name: GroupName,
    #[command(flatten)]
    delivery: Delivery,
    /// Drop the --filter and --exclude patterns that the group has now
    #[arg(long)]
    clear_filter: bool,
}

impl EditArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, delivery, clear_filter } = self;
        let sets_rate = delivery.max_records_per_second.or(delivery.max_bytes_per_second).is_some();
        if !(clear_filter || sets_rate || delivery.has_patterns()) {
            bail!(Usage::new(
                "nothing to change; give --filter, --exclude, --clear-filter, \
                 --max-records-per-second or --max-bytes-per-second"
            ));
        }
        let client = servers.connect().await?;
        let kept = if clear_filter {
            Some(SubjectFilter::default())
        } else if delivery.has_patterns() {
            let config = client.group(&name.stream, &name.group).await?.config;
            Some(config.and_then(|config| config.filter).unwrap_or_default())
        } else {
            None
        };
        client.update_group(&name.stream, &name.group, delivery.config(kept)).await?;
        note(format!("Changed {name}."));
        Ok(())
    }
}

#[derive(Args)]
pub struct SeekArgs {
    #[command(flatten)]
    name: GroupName,
    /// Where to. TIME is RFC 3339, a date (UTC), or a duration ago such as 15m
    #[arg(long, value_name = parse::PLACE, value_parser = parse::place)]
    to: Place,
    #[command(flatten)]
    consent: Consent,
}

impl SeekArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, to, consent } = self;
        consent.check_obtainable()?;
        let client = servers.connect().await?;
        let before = client.group(&name.stream, &name.group).await?.offset;
        let question = format!("Move {name} from offset {before}, skipping or repeating records?");
        consent.obtain(question).await?;
        let after = client.seek_group(&name.stream, &name.group, to).await?.offset;
        note(format!("Moved {name} from offset {before} to {after}."));
        Ok(())
    }
}

async fn set_paused(servers: &Servers, name: GroupName, paused: bool) -> Result<()> {
    let config = GroupConfig { paused: Some(paused), ..GroupConfig::default() };
    servers.connect().await?.update_group(&name.stream, &name.group, config).await?;
    note(format!("{} {name}.", if paused { "Paused" } else { "Resumed" }));
    Ok(())
}

#[derive(Args)]
pub struct RmArgs {
    #[command(flatten)]
    name: GroupName,
    #[command(flatten)]
    consent: Consent,
}

impl RmArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let Self { name, consent } = self;
        consent.check_obtainable()?;
        let client = servers.connect().await?;
        let unread = output::count(client.group(&name.stream, &name.group).await?.lag, "record");
        consent.obtain(format!("Remove {name}, which has {unread} left to read?")).await?;
        client.delete_group(&name.stream, &name.group).await?;
        note(format!("Removed {name}."));
        Ok(())
    }
}

fn status(group: &GroupInfo) -> &'static str {
    match (group.config.as_ref().is_some_and(GroupConfig::paused), &group.holder) {
        (true, _) => "paused",
        (false, Some(_)) => "active",
        (false, None) => "idle",
    }
}

pub fn to_json(group: &GroupInfo) -> Value {
    let config = group.config.clone().unwrap_or_default();
    let filter = config.filter.clone().unwrap_or_default();
    json!({
        "stream": group.stream,
        "stream_id": group.stream_id,
        "name": group.name,
        "offset": group.offset,
        "lag": group.lag,
        "paused": config.paused(),
        "holder": group.holder,
        "generation": group.generation,
        "seek_count": group.seek_count,
        "filter": filter.include,
        "exclude": filter.exclude,
        "max_records_per_second": config.max_records_per_second(),
        "max_bytes_per_second": config.max_bytes_per_second(),
    })
}

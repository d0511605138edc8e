//! `forebay stream`: streams and their retention.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use forebay_client::{StreamConfig, StreamInfo, WhenFull};
use serde_json::{Value, json};

use crate::connect::Servers;
use crate::exit::Usage;
use crate::output::{self, Style};
use crate::retention::Retention;
use crate::terminal::{Consent, note};
use crate::{parse, runway};

#[derive(Subcommand)]
pub enum StreamCommand {
    /// Create a stream
    Create(CreateArgs),
    /// List the streams
    #[command(alias = "list")]
    Ls(Style),
    /// Show a stream's offsets, size and retention
    Info(InfoArgs),
    /// Change a stream's retention; what is not given stays as it is
    Edit(EditArgs),
    /// Remove a stream with its records and groups
    Rm(RmArgs),
}

impl StreamCommand {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        match self {
            Self::Create(args) => args.run(servers).await,
            Self::Ls(style) => list(style, servers).await,
            Self::Info(args) => args.run(servers).await,
            Self::Edit(args) => args.run(servers).await,
            Self::Rm(args) => args.run(servers).await,
        }
    }
}

#[derive(Args)]
pub struct CreateArgs {
    /// The new stream's name
    #[arg(value_parser = parse::name("stream"))]
    stream: String,
    #[command(flatten)]
    retention: Retention,
}

impl CreateArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        servers.connect().await?.create_stream(&self.stream, self.retention.config()).await?;
        note(format!("Created stream {:?}.", self.stream));
        Ok(())
    }
}

async fn list(style: Style, servers: &Servers) -> Result<()> {
    let streams = servers.connect().await?.streams().await?;
    let header = ["NAME", "START", "END", "SIZE", "MAX", "KEEP", "GROUPS"];
    style.print_list(streams, to_json, header, |stream| {
        let config = stream.config.unwrap_or_default();
        [
            stream.name,
            stream.start_offset.to_string(),
            stream.end_offset.to_string(),
            output::size(stream.bytes),
            output::limit(config.max_bytes(), output::size),
            output::duration(config.keep_ms()),
            stream.group_count.to_string(),
        ]
    })
}

#[derive(Args)]
pub struct InfoArgs {
    /// The stream to show
    #[arg(value_parser = parse::name("stream"))]
    stream: String,
    #[command(flatten)]
    style: Style,
}

impl InfoArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let client = servers.connect().await?;
        let stream = client.stream(&self.stream).await?;
        // A token that may only write is told of the stream, and not of its groups.
        let runway = match runway::of_stream(&client, &self.stream).await {
            Err(error) if runway::is_denied(&error) => None,
            runway => Some(runway?),
        };
        if self.style.json {
            let mut object = to_json(&stream);
            object["runway"] = runway.as_ref().map(runway::stream_json).into();
            return output::print_json(&object);
        }
        let config = stream.config.unwrap_or_default();
        output::print_fields([
            ("Name", stream.name.clone()),
            ("Id", stream.id.clone()),
            ("Created", output::time(stream.create_time_us)),
            ("Start offset", stream.start_offset.to_string()),
            ("End offset", stream.end_offset.to_string()),
            ("Records", record_count(&stream).to_string()),
            ("Size", output::size(stream.bytes)),
            ("Staged", output::size(stream.staged_bytes)),
            ("Groups", stream.group_count.to_string()),
            ("Keep", output::duration(config.keep_ms())),
            ("Max bytes", output::limit(config.max_bytes(), output::size)),
            ("When full", when_full(&config).to_owned()),
            ("Runway", runway.as_ref().map_or("for readers only".to_owned(), runway::stream_text)),
        ])
    }
}

#[derive(Args)]
pub struct EditArgs {
    /// The stream to change
    #[arg(value_parser = parse::name("stream"))]
    stream: String,
    #[command(flatten)]
    retention: Retention,
}

impl EditArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        let config = self.retention.config();
        if config == StreamConfig::default() {
            bail!(Usage::new("nothing to change; give --keep, --max-bytes or --when-full"));
        }
        servers.connect().await?.update_stream(&self.stream, config).await?;
        note(format!("Changed stream {:?}.", self.stream));
        Ok(())
    }
}

#[derive(Args)]
pub struct RmArgs {
    /// The stream to remove
    #[arg(value_parser = parse::name("stream"))]
    stream: String,
    #[command(flatten)]
    consent: Consent,
}

impl RmArgs {
    async fn run(self, servers: &Servers) -> Result<()> {
        self.consent.check_obtainable()?;
        let client = servers.connect().await?;
        let stream = client.stream(&self.stream).await?;
        let records = output::count(record_count(&stream), "record");
        let groups = output::count(stream.group_count.into(), "group");
        let question = format!("Remove stream {:?} with its {records} and {groups}?", stream.name);
        self.consent.obtain(question).await?;
        client.delete_stream(&self.stream).await?;
        note(format!("Removed stream {:?}.", self.stream));
        Ok(())
    }
}

fn record_count(stream: &StreamInfo) -> u64 {
    stream.end_offset.saturating_sub(stream.start_offset)
}

fn when_full(config: &StreamConfig) -> &'static str {
    match config.when_full() {
        WhenFull::PushBack => "push-back",
        WhenFull::DropOldest => "drop-oldest",
        WhenFull::Unspecified => "unknown",
    }
}

pub fn to_json(stream: &StreamInfo) -> Value {
    let config = stream.config.unwrap_or_default();
    json!({
        "name": stream.name,
        "id": stream.id,
        "ancestors": stream.ancestors.iter().map(|it| json!({"id": it.id, "end_offset": it.end_offset})).collect::<Value>(),
        "create_time": output::exact_time(stream.create_time_us),
        "start_offset": stream.start_offset,
        "end_offset": stream.end_offset,
        "bytes": stream.bytes,
        "staged_bytes": stream.staged_bytes,
        "group_count": stream.group_count,
        "keep_ms": config.keep_ms(),
        "max_bytes": config.max_bytes(),
        "when_full": when_full(&config),
    })
}

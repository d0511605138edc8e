//! `forebay read`: prints a stream's records.
//!
//! [`pages`] gathers the events that are at hand, and the [`printer`] thread writes them and
//! reports how far it has come. A group is committed only up to that report, so a record is never
//! committed before it is printed.

pub(crate) mod format;
pub(crate) mod pages;
mod printer;

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use forebay_client::{
    Client, Consumer, ConsumerOptions, Place, ReadOptions, Reader, SubjectFilter,
};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, timeout};

use self::format::{Format, Lines};
use self::pages::{Page, Pager};
use self::printer::Printer;
use crate::connect::Servers;
use crate::exit::{self, StdoutClosed, Usage};
use crate::format_options::FormatOptions;
use crate::interrupt::Interrupts;
use crate::parse;
use crate::terminal::note;

const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
/// How long an interrupted read waits for a write that a full pipe is holding up.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a standby waits before it says why nothing is printed.
const QUIET_STANDBY: Duration = Duration::from_secs(1);
/// How long to spend on finding out whether a stream is a pipeline's.
const HINT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to spend on releasing a group, whose lease would otherwise lapse by itself.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct ReadArgs {
    /// The stream to read
    #[arg(value_parser = parse::name("stream"))]
    stream: String,
    /// Where to start. TIME is RFC 3339, a date (UTC), or a duration ago such as 15m
    /// [default: earliest]
    #[arg(long, value_name = parse::PLACE, value_parser = parse::place)]
    from: Option<Place>,
    /// Read on from this group's offset, and commit what is printed. A new group starts at the
    /// earliest record. Whoever is reading the group now is stopped
    #[arg(long, value_parser = parse::name("group"))]
    group: Option<String>,
    /// Wait until the group's current reader is gone, instead of stopping it
    #[arg(long, requires = "group")]
    standby: bool,
    /// Stop after printing this many records
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Wait for new records, instead of stopping at the end of the stream
    #[arg(long, short)]
    follow: bool,
    /// Print only records whose subject matches; `*` matches anything. May be repeated
    #[arg(long, value_name = "GLOB")]
    filter: Vec<String>,
    /// How each record is printed
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    format_options: FormatOptions,
}

enum Source {
    Stream(Box<Reader>),
    Group(Box<Consumer>),
}

impl ReadArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        if let (Some(group), Some(_)) = (&self.group, &self.from) {
            bail!(Usage::new(format!(
                "--from cannot go with --group, which reads from the group's offset; move that \
                 with `forebay group seek {} {group} --to ...`",
                self.stream
            )));
        }
        let options = self.format_options.of(&self.format.name())?;
        let client = servers.connect().await?;
        self.hint_at_changes(&client).await;
        let lines = self.format.lines(options, &client, &self.stream)?;
        let interrupts = Interrupts::listen()?;
        let count = self.count.filter(|_| self.printer_count().is_none());
        let pager = Pager::new(count, self.format.shows_transaction_ends());
        let mut source = tokio::select! {
            source = self.open(&client, pager.max_records()) => source?,
            () = interrupts.first() => return self.interrupted(),
        };
        tokio::select! {
            outcome = self.print(&mut source, pager, lines, &interrupts) => {
                if let Source::Group(consumer) = source {
                    let _ = timeout(RELEASE_TIMEOUT, consumer.release()).await;
                }
                outcome
            }
            () = interrupts.second() => Err(source.explain_uncommitted(anyhow!("interrupted"))),
        }
    }

    /// Where a record may give no line, only the printer can count those that do.
    fn printer_count(&self) -> Option<u64> {
        self.count.filter(|_| !self.format.shows_every_record())
    }

    async fn hint_at_changes(&self, client: &Client) {
        if matches!(self.format, Format::Text)
            && io::stderr().is_terminal()
            && matches!(timeout(HINT_TIMEOUT, client.pipeline(&self.stream)).await, Ok(Ok(_)))
        {
            note("This stream holds a pipeline's changes, which are binary; try --format changes.");
        }
    }

    async fn open(&self, client: &Client, max_records: Option<u64>) -> Result<Source> {
        let filter = SubjectFilter { include: self.filter.clone(), exclude: Vec::new() };
        let Some(group) = &self.group else {
            let from = self.from.unwrap_or(Place::Start);
            let mut options = ReadOptions::default().from(from).follow(self.follow).filter(filter);
            if let Some(max_records) = max_records {
                options = options.max_records(max_records);
            }
            return Ok(Source::Stream(Box::new(client.read(&self.stream, options).await?)));
        };
        let mut options = ConsumerOptions::default()
            .follow(self.follow)
            .standby(self.standby)
            .holder(format!("forebay read, pid {}", std::process::id()))
            .filter(filter);
        if let Some(max_records) = max_records {
            options = options.max_records(max_records);
        }
        let mut acquire = pin!(client.consumer(&self.stream, group, options));
        if self.standby {
            match timeout(QUIET_STANDBY, &mut acquire).await {
                Ok(consumer) => return Ok(Source::Group(Box::new(consumer?))),
                Err(_) => note(format!("Standing by until group {group:?} is free.")),
            }
        }
        Ok(Source::Group(Box::new(acquire.await?)))
    }

    async fn print(
        &self,
        source: &mut Source,
        pager: Pager,
        lines: Lines,
        interrupts: &Interrupts,
    ) -> Result<()> {
        let is_exact = matches!(source, Source::Group(_));
        let (mut printer, queue) = Printer::start(lines, is_exact, self.printer_count())
            .context("cannot use standard output")?;
        let ending = copy(source, pager, queue, &mut printer, interrupts).await;
        printer.stop(LAST_WRITE_TIMEOUT).await;
        let outcome = match ending {
            Ending::Printed(outcome) => outcome,
            Ending::Interrupted => self.interrupted(),
            Ending::CommitFailed(error) => return Err(source.explain_uncommitted(error)),
        };
        // A write that was held up may still go through during the commit.
        while source.is_behind(printer.printed_offset()) {
            if let Err(error) = source.commit(printer.printed_offset()).await {
                return Err(source.explain_uncommitted(error));
            }
        }
        outcome
    }

    /// A signal is the ordinary end of a read that follows. Any other read is left incomplete.
    fn interrupted(&self) -> Result<()> {
        if self.follow { Ok(()) } else { Err(anyhow!("interrupted before the end of the stream")) }
    }
}

enum Ending {
    /// All that was read has been printed, or printing has failed.
    Printed(Result<()>),
    Interrupted,
    CommitFailed(anyhow::Error),
}

/// Moves pages from the source to the printer, and commits behind the printer.
async fn copy(
    source: &mut Source,
    mut pager: Pager,
    queue: mpsc::Sender<Page>,
    printer: &mut Printer,
    interrupts: &Interrupts,
) -> Ending {
    let mut commit_timer = interval(COMMIT_INTERVAL);
    commit_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut hang_up = pin!(printer::hang_up());
    let progress = printer::progress_line();
    let mut queue = Some(queue);
    let mut read_outcome = Ok(());
    loop {
        let feed = async {
            let room = queue.as_ref()?.reserve().await.ok()?;
            Some(source.next_page(&mut pager).await?.map(|page| room.send(page)))
        };
        tokio::select! {
            biased;
            () = interrupts.first() => return Ending::Interrupted,
            printed = printer.finished() => return Ending::Printed(printed.and(read_outcome)),
            () = &mut hang_up => return Ending::Printed(Err(StdoutClosed.into())),
            _ = commit_timer.tick() => {
                let (printed, end) = (printer.printed_offset(), source.end_offset());
                progress.set_message(format!("at offset {printed} of {end}"));
                progress.tick();
                if let Err(error) = source.commit(printed).await {
                    return Ending::CommitFailed(error);
                }
            }
            fed = feed, if queue.is_some() => {
                if !matches!(fed, Some(Ok(()))) {
                    // The printer finishes once it has emptied the closed queue.
                    queue = None;
                    read_outcome = fed.unwrap_or(Ok(()));
                }
            }
        }
    }
}

impl Source {
    async fn next_page(&mut self, pager: &mut Pager) -> Option<Result<Page>> {
        let page = match self {
            Self::Stream(reader) => pager.next(reader).await,
            Self::Group(consumer) => pager.next(consumer).await,
        };
        Some(page?.map_err(Into::into))
    }

    fn end_offset(&self) -> u64 {
        match self {
            Self::Stream(reader) => reader.end_offset(),
            Self::Group(consumer) => consumer.end_offset(),
        }
    }

    fn is_behind(&self, printed_offset: u64) -> bool {
        matches!(self, Self::Group(consumer) if consumer.committed_offset() < printed_offset)
    }

    async fn commit(&mut self, printed_offset: u64) -> Result<()> {
        if self.is_behind(printed_offset)
            && let Self::Group(consumer) = self
        {
            consumer.commit(printed_offset).await?;
        }
        Ok(())
    }

    fn explain_uncommitted(&self, error: anyhow::Error) -> anyhow::Error {
        let Self::Group(consumer) = self else { return error };
        anyhow!(
            "{}\nThe last acknowledged commit was at offset {}. Records printed from there on may \
             be given to the group again.",
            exit::explain(&error),
            consumer.committed_offset()
        )
    }
}

//! `forebay append`: each line of the input becomes a record.
//!
//! A thread reads and splits the [`input`], and hands chunks of lines through a short queue to
//! [`send`], which keeps count of what is acknowledged. With `--producer` and `--file`, every
//! commit carries a [`position`] in the file, from which a later run can [`resume`].

mod encoding;
mod input;
mod lines;
mod position;
mod resume;
mod send;
mod tally;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};
use forebay_client::{Client, Compression, Producer, ProducerOptions};

use self::input::Input;
use self::resume::Resume;
use self::send::Upload;
use self::tally::Tally;
use crate::connect::Servers;
use crate::interrupt::Interrupts;
use crate::terminal::note;
use crate::{exit, output, parse};

/// How long to spend on removing a temporary producer, which would otherwise expire by itself.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct AppendArgs {
    /// The stream to append to
    #[arg(value_parser = parse::name("stream"))]
    stream: String,
    /// Read this file instead of standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Make the whole input one transaction, instead of each line
    #[arg(long)]
    atomic: bool,
    /// Write under this name, which stops any other writer that has it. With --file, the place in
    /// the file is kept too, so that running the command again adds nothing twice
    #[arg(long, value_name = "NAME", value_parser = parse::name("producer"))]
    producer: Option<String>,
    /// The subject of every record, for filters to match
    #[arg(long, value_parser = parse::subject)]
    subject: Option<String>,
    /// How batches are compressed, on the wire and on disk
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
    /// How long the cluster keeps an --atomic transaction whose writer has died [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_transaction_timeout)]
    transaction_timeout: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    None,
    Lz4,
    Zstd,
}

fn parse_transaction_timeout(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(500)..=Duration::from_secs(24 * 60 * 60);
    Some(parse::duration(text)?)
        .filter(|timeout| allowed.contains(timeout))
        .ok_or_else(|| "choose from 500ms to 24h".to_owned())
}

impl AppendArgs {
    pub async fn run(self, servers: &Servers) -> Result<()> {
        let path = self.file.clone().filter(|path| path.as_os_str() != "-");
        let input = Input::open(path, self.atomic).await?;
        let client = servers.connect().await?;
        let resume = (self.producer.as_deref()).map(|producer| Resume::new(producer, &self.stream));
        let input = match &resume {
            Some(resume) => resume.before_opening(&client, input).await?,
            None => input,
        };
        let producer = client.producer(self.producer_options()).await?;
        let outcome = self.append(&client, &producer, resume, input).await;
        // Every write has been accounted for, so a failure here changes nothing.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, producer.close()).await;
        outcome
    }

    fn producer_options(&self) -> ProducerOptions {
        let options = self.producer.as_ref().map(ProducerOptions::named).unwrap_or_default();
        let options = options.compression(match self.compression {
            Codec::None => Compression::None,
            Codec::Lz4 => Compression::Lz4,
            Codec::Zstd => Compression::Zstd,
        });
        match self.transaction_timeout {
            Some(timeout) => options.transaction_timeout(timeout),
            None => options,
        }
    }

    async fn append(
        &self,
        client: &Client,
        producer: &Producer,
        resume: Option<Resume<'_>>,
        mut input: Input,
    ) -> Result<()> {
        let stream = client.ensure_stream(&self.stream).await?;
        if let Some(resume) = &resume {
            input = resume.after_opening(producer, &stream, input).await?;
        }
        let keeps_position = resume.is_some() && input.is_file();
        let subject = self.subject.as_deref().unwrap_or_default();
        let batch_bytes = producer.batch_bytes(&self.stream).await?;
        let upload = Upload {
            producer,
            stream: &self.stream,
            subject,
            position_stream_id: keeps_position.then_some(stream.id.as_str()),
            interrupts: Interrupts::listen()?,
        };

        let mut tally = Tally::new(input.progress());
        let chunks =
            input.into_chunks(batch_bytes, subject.len()).context("cannot start a thread")?;
        let outcome = upload.run(chunks, self.atomic, &mut tally).await;
        let stored = tally.finish();
        if let Err(error) = outcome {
            let advice = match keeps_position {
                true => " A rerun continues after what is stored, and adds nothing twice.",
                false => "",
            };
            return Err(anyhow!("{}\n{}{advice}", exit::explain(&error), stored.after_failure()));
        }
        let records = output::count(stored.acknowledged, "record");
        let last = stored.last_offset.map(|last| format!(", the last at offset {last}"));
        note(format!(
            "Appended {records} to stream {:?}{}.",
            self.stream,
            last.unwrap_or_default()
        ));
        Ok(())
    }
}

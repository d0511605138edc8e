//! The file or standard input, and the threads that read it.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::lines::{Chunk, InputError, Lines};
use crate::terminal;

/// Enough to keep the sender busy. A chunk is one batch, or one longer line.
const QUEUED_CHUNKS: usize = 2;
const SIGNAL_HEAD_START: Duration = Duration::from_millis(50);

/// The input's lines in order.
pub struct Chunks(mpsc::Receiver<Result<Option<Chunk>>>);

impl Chunks {
    /// The end is announced, so that a thread that died cannot pass for a complete input.
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        self.0.recv().await.context("the thread that reads the input has failed")?
    }
}

pub struct Input {
    path: Option<PathBuf>,
    lines: Box<Lines>,
}

impl Input {
    /// Opens the file, or without one standard input.
    pub async fn open(path: Option<PathBuf>, atomic: bool) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self { path: None, lines: Box::new(Pipe::lines(io::stdin(), atomic)) });
        };
        let open = move || {
            let cannot_open = || format!("cannot open {}", path.display());
            let file = File::open(&path).with_context(cannot_open)?;
            let kind = file.metadata().with_context(cannot_open)?.file_type();
            let is_pipe = !kind.is_file() && !kind.is_dir();
            let lines = if is_pipe { Pipe::lines(file, atomic) } else { Lines::new(file) };
            let mut input = Self { path: Some(path), lines: Box::new(lines) };
            // A wrong file then leaves no trace. A pipe could take any time to give its first line.
            if !is_pipe {
                input.lines.check_encoding().with_context(|| input.cannot_read())?;
            }
            Ok(input)
        };
        spawn_blocking(open).await?
    }

    pub fn is_file(&self) -> bool {
        self.path.is_some()
    }

    pub fn name(&self) -> String {
        self.path.as_ref().map_or("standard input".to_owned(), |path| path.display().to_string())
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {}", self.name())
    }

    /// Progress is hidden when it would overwrite lines that are being typed.
    pub fn progress(&self) -> ProgressBar {
        if !self.is_file() && io::stdin().is_terminal() {
            terminal::note("Each line that you type is a record. Ctrl-D ends the input.");
            return ProgressBar::hidden();
        }
        terminal::progress()
    }

    /// Runs a blocking step on the lines, and hands the input back with its result.
    pub async fn with_lines<T: Send + 'static>(
        mut self,
        step: impl FnOnce(&mut Lines) -> Result<T, InputError> + Send + 'static,
    ) -> Result<(Self, T)> {
        spawn_blocking(move || {
            let result = step(&mut self.lines).with_context(|| self.cannot_read())?;
            Ok((self, result))
        })
        .await?
    }

    /// Reads the rest on a thread outside the runtime, so that exiting does not wait for a read.
    pub fn into_chunks(mut self, batch_bytes: usize, subject_bytes: usize) -> io::Result<Chunks> {
        let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
        thread::Builder::new().name("input".to_owned()).spawn(move || {
            loop {
                let next = self.lines.next_chunk(batch_bytes, subject_bytes);
                if matches!(&next, Ok(Some(chunk)) if chunk.looks_cr_separated()) {
                    terminal::note(
                        "warning: the input has CRs but no LF, so all of it is one record. If the \
                         CRs end lines, convert them first, as with `tr '\\r' '\\n'`.",
                    );
                }
                let is_last = !matches!(next, Ok(Some(_)));
                if sender.blocking_send(next.with_context(|| self.cannot_read())).is_err()
                    || is_last
                {
                    break;
                }
            }
        })?;
        Ok(Chunks(chunks))
    }
}

/// Ctrl-C also kills whoever writes to a pipe, and the end of input that follows must not pass for
/// the real one. So where the end would commit something, the signal gets a moment to come first.
struct Pipe<R> {
    source: R,
    atomic: bool,
    inside_line: bool,
}

impl<R: Read + Send + 'static> Pipe<R> {
    fn lines(source: R, atomic: bool) -> Lines {
        Lines::new(Self { source, atomic, inside_line: false })
    }
}

impl<R: Read> Read for Pipe<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.source.read(buffer)?;
        match buffer[..bytes].last() {
            Some(&last) => self.inside_line = last != b'\n',
            None if self.atomic || self.inside_line => thread::sleep(SIGNAL_HEAD_START),
            None => {}
        }
        Ok(bytes)
    }
}

//! The file or standard input, and the threads that read it.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::lines::{Chunk, InputError, Lines};
use crate::terminal;

/// Enough to keep the sender busy. A chunk is one batch, or one longer line.
const QUEUED_CHUNKS: usize = 2;

/// The input's lines in order. An error is the last item.
pub type Chunks = mpsc::Receiver<Result<Chunk>>;

pub struct Input {
    path: Option<PathBuf>,
    lines: Box<Lines>,
}

impl Input {
    /// Opens the file, or without one standard input.
    pub async fn open(path: Option<PathBuf>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self { path: None, lines: Box::new(Lines::new(io::stdin())) });
        };
        let open = move || {
            let cannot_open = || format!("cannot open {}", path.display());
            let file = File::open(&path).with_context(cannot_open)?;
            let kind = file.metadata().with_context(cannot_open)?.file_type();
            let mut input = Self { path: Some(path), lines: Box::new(Lines::new(file)) };
            // A wrong file then leaves no trace. A pipe could take any time to give its first line.
            if kind.is_file() || kind.is_dir() {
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
            while let Some(chunk) = self.lines.next_chunk(batch_bytes, subject_bytes).transpose() {
                let chunk = chunk.with_context(|| self.cannot_read());
                let is_last = chunk.is_err();
                if sender.blocking_send(chunk).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(chunks)
    }
}

//! Ctrl-C and SIGTERM, for commands that have something to finish first.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// Counts the signals received. From its creation on, they no longer kill the process.
pub struct Interrupts(watch::Receiver<u32>);

impl Interrupts {
    pub fn listen() -> Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt()).context("cannot catch SIGINT")?;
        let mut terminate = signal(SignalKind::terminate()).context("cannot catch SIGTERM")?;
        let (sender, count) = watch::channel(0);
        tokio::spawn(async move {
            for received in 1..=2 {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                sender.send_replace(received);
            }
        });
        Ok(Self(count))
    }

    /// The user asks for an orderly stop.
    pub async fn first(&self) {
        self.reach(1).await;
    }

    /// The user will not wait for it.
    pub async fn second(&self) {
        self.reach(2).await;
    }

    async fn reach(&self, count: u32) {
        // The sender goes away only after the last count, so an error means the same.
        let _ = self.0.clone().wait_for(|received| *received >= count).await;
    }
}

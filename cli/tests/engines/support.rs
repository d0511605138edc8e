//! A pipeline with one sink, on a node of its own.

use forebay_testkit::{Cli, Cluster};

pub struct Pipeline(Cluster);

impl Pipeline {
    pub async fn create(from: &str, to: &str, flags: &[&str]) -> Self {
        let pipeline = Self(Cluster::start(env!("CARGO_BIN_EXE_forebay"), 1).await);
        pipeline.0.pipeline("p").create(from, &format!("mirror={to}"), flags).succeeds().await;
        pipeline
    }

    /// Waits for the target, and has `verify` agree that it is right.
    pub async fn settle(&self) {
        self.wait().succeeds().await;
        self.0.cli(["verify", "p"]).succeeds().await;
    }

    /// Why the sink has stopped.
    pub async fn refusal(&self) -> String {
        self.wait().fails().await.stderr
    }

    /// What `status` and a failing `verify` say of a target that has caught up.
    pub async fn doubts(&self) -> [String; 2] {
        self.wait().succeeds().await;
        let status = self.0.cli(["pipeline", "status", "p"]).succeeds().await;
        [status, self.0.cli(["verify", "p"]).fails().await].map(|it| it.text().to_owned())
    }

    pub async fn park(&self) {
        self.0.cli(["sink", "park", "p", "mirror"]).succeeds().await;
    }

    fn wait(&self) -> Cli {
        self.0.pipeline("p").wait()
    }
}

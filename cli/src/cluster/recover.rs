//! `forebay cluster recover`, which works on a stopped node's files.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use forebay_server::offline::Recovery;

use crate::doctor::loss_text;
use crate::terminal::{Consent, note};

#[derive(Args)]
pub struct RecoverArgs {
    /// The data directory of the stopped survivor that has the most data; see `forebay doctor`
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    consent: Consent,
}

impl RecoverArgs {
    pub async fn run(self) -> Result<()> {
        let data_dir = self.data_dir.clone();
        let recovery = tokio::task::spawn_blocking(move || Recovery::plan(&data_dir)).await??;
        if let Some(loss) = recovery.loss() {
            note(format!("This node has lost a log entry that it needs. {}", loss_text(loss)));
        }
        let question = format!(
            "Acknowledged writes that the node in {} lacks will be lost for good, and every stream \
             will get a new id. Accept the loss, and make this node a cluster of one?",
            self.data_dir.display()
        );
        self.consent.obtain(question).await?;
        let cluster_id = recovery.run().await?;
        note(format!(
            "The node is now the only member of cluster {cluster_id}. Start it as usual. Other nodes \
             join it when they are started with empty data directories. A database's sink stops until \
             you seek its group, as `forebay pipeline status` will say, and backups need a new place."
        ));
        Ok(())
    }
}

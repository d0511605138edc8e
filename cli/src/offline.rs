//! `forebay doctor` and `forebay cluster recover`, which work on a stopped node's files.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use forebay_server::offline::{self, Diagnosis, Fault, Unreadable};
use serde_json::{Value, json};

use crate::output::{self, Style};
use crate::terminal::{Consent, note};

#[derive(Args)]
pub struct DoctorArgs {
    /// The data directory of a node that is stopped
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    style: Style,
}

impl DoctorArgs {
    pub async fn run(self) -> Result<()> {
        let diagnosis =
            tokio::task::spawn_blocking(move || offline::diagnose(&self.data_dir)).await??;
        if self.style.json {
            output::print_json(&to_json(&diagnosis))?;
        } else {
            print(&diagnosis)?;
        }
        if !diagnosis.faults.is_empty() {
            bail!("found damage in {}", output::count(diagnosis.faults.len() as u64, "place"));
        }
        Ok(())
    }
}

fn print(diagnosis: &Diagnosis) -> Result<()> {
    let Diagnosis { node_id, cluster_id, log_indexes, last_term, faults, unreadable, .. } =
        diagnosis;
    let summary = [
        ("Node", node_id.clone()),
        ("Cluster", cluster_id.clone().unwrap_or_else(|| "none yet".to_owned())),
        (
            "Log",
            format!(
                "entries [{}, {}), the last in term {last_term}",
                log_indexes.start, log_indexes.end
            ),
        ),
        ("Verdict", if faults.is_empty() { "sound" } else { "damaged" }.to_owned()),
    ];
    let fault =
        |fault: &Fault| ("Damaged", format!("{}: {}", fault.path.display(), fault.description));
    let range = |Unreadable { stream, offsets, .. }: &Unreadable| {
        ("Unreadable", format!("offsets [{}, {}) of stream {stream:?}", offsets.start, offsets.end))
    };
    output::print_fields(
        summary.into_iter().chain(faults.iter().map(fault)).chain(unreadable.iter().map(range)),
    )
}

fn to_json(diagnosis: &Diagnosis) -> Value {
    let fault = |fault: &Fault| json!({"path": fault.path.to_string_lossy(), "description": fault.description});
    let range = |Unreadable { stream, offsets, .. }: &Unreadable| json!({"stream": stream, "start_offset": offsets.start, "end_offset": offsets.end});
    json!({
        "node_id": diagnosis.node_id,
        "cluster_id": diagnosis.cluster_id,
        "log_start_index": diagnosis.log_indexes.start,
        "log_end_index": diagnosis.log_indexes.end,
        "last_term": diagnosis.last_term,
        "faults": diagnosis.faults.iter().map(fault).collect::<Value>(),
        "unreadable": diagnosis.unreadable.iter().map(range).collect::<Value>(),
    })
}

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
        let question = format!(
            "Acknowledged writes that the node in {} lacks will be lost for good, and every stream \
             will get a new id. Accept the loss, and make this node a cluster of one?",
            self.data_dir.display()
        );
        self.consent.obtain(question).await?;
        let cluster_id = offline::recover(&self.data_dir).await?;
        note(format!(
            "The node is now the only member of cluster {cluster_id}. Start it as usual. Other nodes \
             join it when they are started with empty data directories."
        ));
        Ok(())
    }
}

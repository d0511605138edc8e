//! `forebay doctor`: checks a stopped node's files, and changes nothing.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use forebay_server::offline::{self, Diagnosis, Fault, Kept, Loss, Unreadable};
use serde_json::{Value, json};

use crate::output::{self, Style};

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
    let Diagnosis { node_id, cluster_id, log_indexes, last_term, faults, unreadable, loss, .. } =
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
        ("Unreadable", output::offsets_text(stream, offsets))
    };
    let outlook = loss.iter().map(|loss| {
        let advice = "the node needs an entry that it has lost, and heals once the other nodes are up. \
                      If none of them has a good copy, `forebay cluster recover` gets it running.";
        ("Outlook", format!("{advice} {}", loss_text(loss)))
    });
    let findings = faults.iter().map(fault).chain(unreadable.iter().map(range));
    output::print_fields(summary.into_iter().chain(findings).chain(outlook))
}

/// What `cluster recover` would cost.
pub fn loss_text(Loss { log_indexes, kept, .. }: &Loss) -> String {
    let kept: Vec<_> = kept
        .iter()
        .map(|Kept { stream, offsets, .. }| output::offsets_text(stream, offsets))
        .collect();
    format!(
        "Recovery drops log entries [{}, {}), and with them every write, group commit, position and \
         other change from the first of those on. It keeps {}.",
        log_indexes.start,
        log_indexes.end,
        if kept.is_empty() { "no stream".to_owned() } else { kept.join(", ") }
    )
}

fn to_json(diagnosis: &Diagnosis) -> Value {
    let fault = |fault: &Fault| {
        let path = fault.path.to_string_lossy();
        json!({ "path": path, "description": fault.description })
    };
    let range =
        |Unreadable { stream, offsets, .. }: &Unreadable| output::offsets_json(stream, offsets);
    let kept = |Kept { stream, offsets, .. }: &Kept| output::offsets_json(stream, offsets);
    let loss = |loss: &Loss| {
        let kept: Value = loss.kept.iter().map(kept).collect();
        json!({ "from_index": loss.log_indexes.start, "kept": kept })
    };
    json!({
        "node_id": diagnosis.node_id,
        "cluster_id": diagnosis.cluster_id,
        "log_start_index": diagnosis.log_indexes.start,
        "log_end_index": diagnosis.log_indexes.end,
        "last_term": diagnosis.last_term,
        "faults": diagnosis.faults.iter().map(fault).collect::<Value>(),
        "unreadable": diagnosis.unreadable.iter().map(range).collect::<Value>(),
        "recovery_loss": diagnosis.loss.as_ref().map(loss),
    })
}

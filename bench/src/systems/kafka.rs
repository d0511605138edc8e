//! Three Kafka nodes in KRaft mode, each both broker and controller.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::peer::Peer;

const SETTINGS: &str = include_str!("../../peers/kafka/server.properties");
const CLUSTER_ID: &str = "Zm9yZWJheS1iZW5jaG1hcg";
/// Those of Kafka's own start script.
const JVM_OPTIONS: [&str; 7] = [
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
];

pub(super) async fn start(installed: &Path) -> Result<Peer> {
    let class_path = std::env::join_paths(["libs/*", "classes"].map(|name| installed.join(name)))?;
    let java = |main_class: &str, log_level: &str| -> Vec<OsString> {
        let log = format!("-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}");
        let own = [log.into(), "-classpath".into(), class_path.clone(), main_class.into()];
        JVM_OPTIONS.map(OsString::from).into_iter().chain(own).collect()
    };
    let mut peer = Peer::new("java".into(), java("Driver", "error"))?;
    let voters = peer.internal.iter().enumerate().map(|(id, address)| format!("{id}@{address}"));
    let voters = voters.collect::<Vec<_>>().join(",");
    for id in 0..3 {
        let (public, internal) = (&peer.public[id], &peer.internal[id]);
        let (settings, data) = (format!("node-{id}.properties"), format!("node-{id}"));
        fs::write(
            peer.directory().join(&settings),
            format!(
                "{SETTINGS}node.id={id}\nlog.dirs={data}\ncontroller.quorum.voters={voters}\n\
                 listeners=PLAINTEXT://{public},CONTROLLER://{internal}\n"
            ),
        )?;
        let mut format = Command::new("java");
        format.arg("-XX:TieredStopAtLevel=1").args(java("kafka.tools.StorageTool", "warn"));
        format.args(["format", "--cluster-id", CLUSTER_ID, "--config", &settings]);
        let formatted = format.current_dir(peer.directory()).output().context("cannot run java")?;
        let said = String::from_utf8_lossy(&formatted.stderr);
        ensure!(formatted.status.success(), "cannot format Kafka's directory: {said}");
        peer.spawn(Command::new("java").args(java("kafka.Kafka", "warn")).arg(settings))?;
    }
    peer.wait_until_listening().await?;
    Ok(peer)
}

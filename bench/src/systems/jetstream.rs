//! Three NATS servers with JetStream.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::peer::Peer;

pub(super) async fn start(installed: &Path, fsync: bool) -> Result<Peer> {
    let mut peer = Peer::new(installed.join("driver"), Vec::new())?;
    let routes = peer.internal.each_ref().map(|address| format!("\"nats://{address}\"")).join(", ");
    let sync = if fsync { ", sync_interval: always" } else { "" };
    for id in 0..3 {
        let (public, internal) = (&peer.public[id], &peer.internal[id]);
        // The driver learns of a leader by name, and reports its port.
        let name = super::port(public.as_str());
        let settings = format!("node-{id}.conf");
        fs::write(
            peer.directory().join(&settings),
            format!(
                "server_name: \"{name}\"\n\
                 listen: \"{public}\"\n\
                 jetstream {{ store_dir: \"node-{id}\"{sync} }}\n\
                 cluster {{ name: bench, listen: \"{internal}\", routes: [{routes}] }}\n"
            ),
        )?;
        peer.spawn(Command::new(installed.join("nats-server")).args(["--config", &settings]))?;
    }
    peer.wait_until_listening().await?;
    Ok(peer)
}

//! A node's settings.

use std::path::PathBuf;

use crate::cluster::check_address;
use crate::error::{Error, Result};

const MIN_SEGMENT_BYTES: u64 = 64 * 1024;
const MAX_SEGMENT_BYTES: u64 = 1024 * 1024 * 1024;

/// How to run a node. Start from [`Config::default`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where the node keeps everything. It is created if it is missing.
    pub data_dir: PathBuf,
    /// The host:port to serve clients and other nodes on.
    pub listen: String,
    /// The host:port at which others reach this node, if that is not evident from the rest.
    pub advertise: Option<String>,
    /// The nodes that found the cluster together, or through which to find it.
    pub peers: Vec<String>,
    /// Never found a cluster: wait to be added to one, or to find one among `peers`.
    pub join: bool,
    /// The size at which a segment file is sealed. Disk space is freed a segment at a time.
    pub segment_bytes: u64,
    /// The free space that records may not use. The default is a tenth of the disk, from 16 MiB to
    /// 256 MiB.
    pub disk_reserve_bytes: Option<u64>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: PathBuf::from("forebay-data"),
            listen: "127.0.0.1:7400".to_owned(),
            advertise: None,
            peers: Vec::new(),
            join: false,
            segment_bytes: 64 * 1024 * 1024,
            disk_reserve_bytes: None,
        }
    }
}

impl Config {
    /// Checks the settings, and sorts the peers so that nodes can compare their lists.
    pub(crate) fn checked(mut self) -> Result<Self> {
        self.peers = self
            .peers
            .iter()
            .map(|peer| peer.trim().to_owned())
            .filter(|peer| !peer.is_empty())
            .collect();
        self.peers.sort();
        self.peers.dedup();
        let addresses = self.peers.iter().map(|peer| ("--peers", peer));
        for (flag, address) in
            addresses.chain(self.advertise.iter().map(|address| ("--advertise", address)))
        {
            check_address(address).map_err(|error| Error::Config(format!("{flag}: {error}")))?;
        }
        if !(MIN_SEGMENT_BYTES..=MAX_SEGMENT_BYTES).contains(&self.segment_bytes) {
            let bytes = self.segment_bytes;
            return Err(Error::Config(format!(
                "--segment-size is {bytes} bytes; choose from 64 KiB to 1 GiB"
            )));
        }
        Ok(self)
    }
}

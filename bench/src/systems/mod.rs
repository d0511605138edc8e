//! The systems that are compared: starting three nodes of each on loopback, and its driver.

pub mod forebay;
mod jetstream;
mod kafka;
mod peer;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use self::peer::Peer;
use crate::driver::Driver;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    Forebay,
    KafkaFsync,
    JetstreamFsync,
    Kafka,
    Jetstream,
}

impl System {
    pub fn label(self) -> &'static str {
        match self {
            Self::Forebay => "Forebay",
            Self::KafkaFsync => "Kafka, fsync",
            Self::JetstreamFsync => "JetStream, fsync",
            Self::Kafka => "Kafka, no fsync",
            Self::Jetstream => "JetStream, no fsync",
        }
    }

    pub fn fsyncs(self) -> bool {
        !matches!(self, Self::Kafka | Self::Jetstream)
    }

    /// Flushing is a setting of a topic, so one cluster, warmed up once, serves both Kafkas.
    pub fn is_kafka(self) -> bool {
        matches!(self, Self::Kafka | Self::KafkaFsync)
    }
}

/// Where the programs are.
pub struct Programs {
    pub forebay: PathBuf,
    /// Has a directory for each peer, as `bench/peers/install` fills it.
    pub peers: Option<PathBuf>,
}

impl Programs {
    fn peer(&self, name: &str) -> Result<PathBuf> {
        let installed = self.peers.as_ref().map(|peers| peers.join(name));
        installed.filter(|directory| directory.join("complete").exists()).with_context(|| {
            format!("{name} is not installed; run `make bench`, or leave it out of --systems")
        })
    }

    /// Fails now, and not minutes into a run, if a system is missing.
    pub fn check(&self, system: System) -> Result<()> {
        match system {
            System::Forebay => self.forebay.metadata().map(drop).with_context(|| {
                format!("there is no {}; run `make build`", self.forebay.display())
            }),
            System::Kafka | System::KafkaFsync => self.peer("kafka").map(drop),
            System::Jetstream | System::JetstreamFsync => self.peer("jetstream").map(drop),
        }
    }
}

/// Dropping it kills the nodes and deletes their files.
pub enum Cluster {
    Forebay(forebay_testkit::Cluster),
    Peer(Peer),
}

impl Cluster {
    pub async fn start(system: System, programs: &Programs) -> Result<Self> {
        Ok(match system {
            System::Forebay => Self::Forebay(forebay::start(&programs.forebay).await),
            System::Kafka | System::KafkaFsync => {
                Self::Peer(kafka::start(&programs.peer("kafka")?).await?)
            }
            System::Jetstream | System::JetstreamFsync => {
                Self::Peer(jetstream::start(&programs.peer("jetstream")?, system.fsyncs()).await?)
            }
        })
    }

    pub async fn driver(&self, pool: &Path) -> Result<Driver> {
        match self {
            Self::Forebay(cluster) => forebay::driver(cluster, pool).await,
            Self::Peer(peer) => {
                let mut command = Command::new(&peer.driver.0);
                command.args(&peer.driver.1).arg(pool).arg(peer.addresses().join(","));
                Driver::start(command)
            }
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        match self {
            Self::Forebay(cluster) => forebay::pids(cluster),
            Self::Peer(peer) => peer.pids(),
        }
    }

    /// Holds the data of all nodes.
    pub fn directory(&self) -> PathBuf {
        match self {
            Self::Forebay(cluster) => cluster.path(""),
            Self::Peer(peer) => peer.directory().to_owned(),
        }
    }

    /// Sends SIGKILL to the node that serves clients on `port`.
    pub fn kill(&mut self, port: u64) -> Result<()> {
        let at_port = |addresses: Vec<&str>| {
            let found = addresses.iter().position(|address| address.ends_with(&format!(":{port}")));
            found.with_context(|| format!("no node has port {port}"))
        };
        match self {
            Self::Forebay(cluster) => cluster.node(at_port(cluster.addresses())?).kill(),
            Self::Peer(peer) => peer.kill(at_port(peer.addresses())?),
        }
        Ok(())
    }
}

fn port(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(_, port)| port)
}

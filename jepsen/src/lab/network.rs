//! A network namespace for each node, the bridge between them, and the rules that cut it.
//!
//! A node listens on its *own* address, and is known to everyone by its *front*: an address of the
//! harness, where a proxy listens. So all traffic passes one namespace, and one rule set cuts it.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::process::Command;

use super::sandbox::Sandbox;
use super::tool;

const PORT: u16 = 7400;

/// Traffic that is dropped in silence. Nodes are named by their place in the lab.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The calls that one node makes to another. It still answers the other's calls.
    Calls { from: usize, to: usize },
    /// Every packet from one node to another, answers and TCP's acknowledgements too.
    Packets { from: usize, to: usize },
}

impl Cut {
    /// Parts every node of `these` from every node of `those`, both ways.
    pub fn between(these: &[usize], those: &[usize]) -> Vec<Self> {
        let pairs = these.iter().flat_map(|&a| those.iter().flat_map(move |&b| [(a, b), (b, a)]));
        pairs.map(|(from, to)| Self::Packets { from, to }).collect()
    }
}

/// Where a node listens, and where others find it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Addresses {
    pub own: SocketAddr,
    pub front: SocketAddr,
}

impl Addresses {
    pub fn in_sandbox(node: usize) -> Self {
        Self { own: (own_ip(node), PORT).into(), front: (front_ip(node), PORT).into() }
    }

    /// Every process gets a loopback address to itself, made from its id, which is below 2^22.
    pub fn on_loopback(node: usize) -> Self {
        let ip = Ipv4Addr::from(u32::from(Ipv4Addr::new(127, 64, 0, 0)) + std::process::id());
        Self { own: (ip, 9501 + node as u16).into(), front: (ip, 9401 + node as u16).into() }
    }
}

// 192.0.2.0/24 is reserved for examples, and the sandbox has no route out.
fn own_ip(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, 101 + node as u8)
}

fn front_ip(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, 1 + node as u8)
}

/// The links between the nodes of a sandboxed lab.
#[derive(Debug)]
pub struct Network {
    _built: (),
}

impl Network {
    pub(super) async fn build(_: &Sandbox, node_count: usize) -> Result<Self> {
        let mut script = "link set lo up\nlink add lab type bridge\nlink set lab up\n".to_owned();
        // A bridge otherwise takes the address of a port, and changes it as ports are added.
        script.push_str("link set lab address 02:00:00:00:00:01\n");
        for node in 0..node_count {
            let name = super::node_name(node);
            writeln!(script, "address add {}/24 dev lab", front_ip(node))?;
            writeln!(script, "netns add {name}")?;
            writeln!(script, "link add {name} type veth peer name eth0 netns {name}")?;
            writeln!(script, "link set {name} master lab up")?;
        }
        tool::feed(Command::new("ip").args(["-batch", "-"]), &script).await?;
        for node in 0..node_count {
            let ip = own_ip(node);
            let script =
                format!("link set lo up\naddress add {ip}/24 dev eth0\nlink set eth0 up\n");
            let mut ip = Command::new("nsenter");
            tool::feed(ip.arg(Self::nsenter_flag(node)).args(["ip", "-batch", "-"]), &script)
                .await?;
        }
        Ok(Self { _built: () })
    }

    /// Unlike `ip netns exec`, nsenter makes no copy of the mounts, which would keep every disk
    /// mounted through a power cut.
    pub(super) fn nsenter_flag(node: usize) -> String {
        format!("--net=/run/netns/{}", super::node_name(node))
    }

    /// Replaces the cuts in force, in one step.
    pub async fn cut(&self, cuts: &[Cut]) -> Result<()> {
        let (mut arriving, mut leaving) = (String::new(), String::new());
        for cut in cuts {
            let (Cut::Calls { from, to } | Cut::Packets { from, to }) = *cut;
            writeln!(
                arriving,
                "ip saddr {} ip daddr {} tcp dport {PORT} drop",
                own_ip(from),
                front_ip(to)
            )?;
            if matches!(cut, Cut::Packets { .. }) {
                writeln!(
                    leaving,
                    "ip saddr {} ip daddr {} tcp sport {PORT} drop",
                    front_ip(from),
                    own_ip(to)
                )?;
            }
        }
        let rules = format!(
            "table ip lab\ndelete table ip lab\ntable ip lab {{\n\
             chain arriving {{\ntype filter hook input priority 0;\n{arriving}}}\n\
             chain leaving {{\ntype filter hook output priority 0;\n{leaving}}}\n}}\n"
        );
        tool::feed(Command::new("nft").args(["--file", "-"]), &rules).await.map(drop)
    }

    /// Undoes every cut.
    pub async fn heal(&self) -> Result<()> {
        self.cut(&[]).await
    }
}

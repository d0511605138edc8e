//! Runs real Forebay nodes and database servers for tests, demos and benchmarks. It owns their
//! processes, addresses, directories and logs, and knows the product only from the outside.
//!
//! Whatever goes wrong here fails the caller, so functions panic instead of returning errors, and
//! every wait has a deadline. It needs Linux.
//!
//! ```no_run
//! # async fn example(binary: &str) {
//! use forebay_testkit::Cluster;
//!
//! let cluster = Cluster::start(binary, 3).await;
//! cluster.cli(["append", "orders"]).stdin("a\nb\n").succeeds().await;
//! let leader = cluster.leader().await;
//! leader.kill();
//! assert_eq!(cluster.cli(["read", "orders"]).succeeds().await.text(), "a\nb\n");
//! leader.start().await;
//! cluster.settle().await;
//! # }
//! ```

mod address;
mod cases;
mod cli;
mod cluster;
mod daemon;
mod data;
mod database;
mod debezium;
mod difference;
mod emitter;
mod metrics;
mod moto;
mod mysql;
mod node;
mod pipeline;
mod postgres;
mod proxy;
mod s3;
mod secure;
mod turn;
mod wait;

pub use address::Address;
pub use cases::Case;
pub use cli::{Cli, Output, Running, assert_has};
pub use cluster::{Cluster, ClusterBuilder};
pub use data::{create_trimming_stream, files_under, noise};
pub use database::{Database, Engine, Server};
pub use debezium::{Debezium, DebeziumBuilder};
pub use difference::Difference;
pub use emitter::{Emitter, Positions};
pub use metrics::Metrics;
pub use moto::Moto;
pub use mysql::{Mysql, MysqlBuilder, MysqlDatabase, MysqlKind, MysqlSession};
pub use node::Node;
pub use pipeline::Pipeline;
pub use postgres::{Bank, Postgres, PostgresBuilder, assert_mirrored, differences};
pub use proxy::{Link, Proxy};
pub use rustix::process::Signal;
pub use s3::S3;
pub use wait::{DEADLINE, eventually, eventually_within, throughout, until, within};

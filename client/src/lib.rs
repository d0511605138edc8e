//! The Rust SDK for Forebay. It owns everything between a program and the gRPC API: finding a node
//! that works, retrying without duplicates, batching, and resuming reads.
//!
//! A [`Client`] manages streams and groups, and opens the rest:
//!
//! - a [`Producer`] writes records, small [`Commit`]s and streaming [`Transaction`]s;
//! - a [`Reader`] reads a stream from any [`Place`];
//! - a [`Consumer`] reads as the holder of a group, and commits its progress;
//! - [`Client::transform`] maps one stream into others, exactly once.
//!
//! ```no_run
//! use forebay_client::{Client, Event, ProducerOptions, ReadOptions};
//! use futures::TryStreamExt;
//!
//! # async fn example() -> forebay_client::Result<()> {
//! let client = Client::connect(["127.0.0.1:7400"]).await?;
//! client.ensure_stream("orders").await?;
//!
//! let producer = client.producer(ProducerOptions::default()).await?;
//! let ticket = producer.send("orders", "first order").await?;
//! println!("stored at {:?}", ticket.await?.offsets("orders"));
//! producer.close().await?;
//!
//! let mut reader = client.read("orders", ReadOptions::default()).await?;
//! while let Some(event) = reader.try_next().await? {
//!     if let Event::Record(record) = event {
//!         println!("{}: {:?}", record.offset, record.value);
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Everything here runs on a tokio runtime with I/O and time enabled.
//!
//! The API's own messages and enums, such as [`StreamConfig`] and [`Reason`], grow with it. Build
//! those with `..Default::default()`, and match them with `..` or a `_` arm.

#![warn(missing_docs)]

mod admin;
mod backup;
mod client;
mod consumer;
mod error;
mod mirrors;
mod pipelines;
mod producer;
mod reader;
mod record;
mod single;
mod tokens;
mod transform;
mod transport;

pub use backup::Backup;
pub use bytes::Bytes;
pub use client::{Client, ClientOptions};
pub use consumer::{Consumer, ConsumerOptions};
pub use error::{Error, Result};
pub use forebay_proto as proto;
pub use forebay_proto::tls::{CertificateError, Tls};
pub use forebay_proto::v1::{
    Appended, ClusterStatus, Compression, Grant, GroupCommit, GroupConfig, GroupInfo, Header,
    Identity, Member, ProducerInfo, Reason, Right, Role, Schema, StoredRecord, StreamConfig,
    StreamInfo, SubjectFilter, TokenInfo, WhenFull,
};
#[doc(hidden)]
pub use mirrors::RelayedQueries;
pub use producer::{Ack, Commit, Producer, ProducerOptions, Ticket, Transaction};
pub use reader::{Event, ReadOptions, Reader};
pub use record::{Place, Record};
pub use tokens::NewToken;
pub use transform::TransformOptions;

//! Three Forebay nodes with default settings, driven through the SDK with default settings.

use std::path::Path;

use anyhow::Result;
use forebay_client::{Bytes, Client, Event, Producer, ProducerOptions, ReadOptions};
use forebay_testkit::Cluster;
use futures::TryStreamExt;

use crate::measure::{System, Usage};

const STREAM: &str = "bench";

pub struct Forebay {
    client: Client,
    producer: Producer,
    cluster: Cluster,
}

impl Forebay {
    pub async fn start(binary: &Path) -> Result<Self> {
        let cluster = Cluster::builder(binary, 3).quiet().start().await;
        let client = cluster.client().await;
        client.ensure_stream(STREAM).await?;
        let producer = client.producer(ProducerOptions::named("bench")).await?;
        Ok(Self { client, producer, cluster })
    }
}

impl System for Forebay {
    async fn append(&self, values: impl Iterator<Item = Bytes>) -> Result<()> {
        for value in values {
            self.producer.send(STREAM, value).await?;
        }
        Ok(self.producer.flush().await?)
    }

    async fn read(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut reader = self.client.read(STREAM, ReadOptions::default()).await?;
        while let Some(event) = reader.try_next().await? {
            if let Event::Record(record) = event {
                visit(&record.value)?;
            }
        }
        Ok(())
    }

    async fn usage(&self) -> Vec<Usage> {
        let leader = self.cluster.leader().await.address();
        let usage = self.cluster.nodes().iter().enumerate().map(|(index, node)| {
            let role = if node.address() == leader { "leader" } else { "follower" };
            let name = format!("node {index} ({role})");
            Usage { name, peak_rss_bytes: node.peak_rss_bytes(), cpu: node.cpu_time() }
        });
        usage.collect()
    }
}

//! Forebay alone, each on a new cluster: a file, a long backlog and many streams.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::Result;
use forebay_client::ProducerOptions;
use forebay_testkit::Cluster;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Bench, LARGE_BYTES, Workload};
use crate::driver::{Pace, Stream};
use crate::machine;
use crate::results::Metric::{self, *};
use crate::systems::{System, forebay};

pub(super) async fn run(bench: &mut Bench) -> Result<()> {
    if bench.wants(Workload::File) {
        file(bench).await?;
    }
    if bench.wants(Workload::Streams) {
        streams(bench, 10, [FewStreamsAppend, FewStreamsMemory, FewStreamsRestart]).await?;
        streams(bench, 1000, [ManyStreamsAppend, ManyStreamsMemory, ManyStreamsRestart]).await?;
    }
    if bench.wants(Workload::Backlog) {
        backlog(bench).await?;
    }
    Ok(())
}

/// Times the whole command, on a file that is in the page cache.
async fn file(bench: &mut Bench) -> Result<()> {
    let cluster = forebay::start(&bench.programs.forebay).await;
    let (path, records) = (cluster.path("lines"), bench.gibibytes(0.5) / LARGE_BYTES);
    let mut lines = BufWriter::new(File::create(&path)?);
    for index in 0..records {
        lines.write_all(&bench.pool.record(index, LARGE_BYTES))?;
        lines.write_all(b"\n")?;
    }
    lines.flush()?;
    bench.settle()?;

    let start = Instant::now();
    let command = ["append".as_ref(), "lines".as_ref(), "--file".as_ref(), path.as_os_str()];
    cluster.cli(command).succeeds().await;
    let pace = Pace::new(records, LARGE_BYTES, start.elapsed());
    bench.record(System::Forebay, AppendFile, pace.megabytes_per_second());
    let stream = Stream { name: "lines".to_owned(), record_bytes: LARGE_BYTES, records };
    let mut driver = forebay::driver(&cluster, bench.pool_file.path()).await?;
    driver.read_back(&stream, &bench.pool).await.map(drop)
}

async fn backlog(bench: &mut Bench) -> Result<()> {
    let cluster = forebay::start(&bench.programs.forebay).await;
    let mut driver = forebay::driver(&cluster, bench.pool_file.path()).await?;
    let mut stream = driver.create("backlog".to_owned(), LARGE_BYTES, true).await?;
    machine::flush()?;
    for (gibibytes, metrics) in [
        (1.0, [ShortBacklogAppend, ShortBacklogMemory, ShortBacklogRestart]),
        (10.0, [LongBacklogAppend, LongBacklogMemory, LongBacklogRestart]),
    ] {
        while stream.bytes() < bench.gibibytes(gibibytes) {
            driver.append(&mut stream, bench.seconds(1.0)).await?;
        }
        let pace = driver.append(&mut stream, bench.seconds(4.0)).await?;
        record_with_restart(bench, &cluster, pace, metrics).await?;
    }
    driver.read_back(&stream, &bench.pool).await.map(drop)
}

/// Each record goes to the next stream, which leaves a batch as few records as can be.
async fn streams(bench: &mut Bench, count: usize, metrics: [Metric; 3]) -> Result<()> {
    let cluster = forebay::start(&bench.programs.forebay).await;
    let client = cluster.client().await;
    let producer = client.producer(ProducerOptions::named("bench")).await?;
    let names: Vec<_> = (0..count).map(|number| format!("table-{number}")).collect();
    // A producer looks a stream up when it first meets it, which is not what is being timed.
    let prepare = async |name: &String| {
        client.ensure_stream(name).await?;
        producer.batch_bytes(name).await.map(drop)
    };
    stream::iter(&names).map(prepare).buffer_unordered(32).try_collect::<()>().await?;
    bench.settle()?;

    let (start, mut records) = (Instant::now(), 0);
    while start.elapsed() < bench.seconds(4.0) {
        for name in &names {
            producer.send(name, bench.pool.record(records, LARGE_BYTES)).await?;
            records += 1;
        }
    }
    producer.flush().await?;
    let pace = Pace::new(records, LARGE_BYTES, start.elapsed());
    record_with_restart(bench, &cluster, pace, metrics).await?;

    let check = async |(first, name): (u64, &String)| {
        let found = forebay::read(&client, name, 0).await?;
        bench.pool.check((first..records).step_by(count), LARGE_BYTES, found)
    };
    stream::iter((0..).zip(&names)).map(check).buffer_unordered(4).try_collect().await
}

/// The restart is of a follower that was killed, with a cold page cache, until it is ready to serve.
async fn record_with_restart(
    bench: &mut Bench,
    cluster: &Cluster,
    pace: Pace,
    [append, memory, restart]: [Metric; 3],
) -> Result<()> {
    bench.record(System::Forebay, append, pace.megabytes_per_second());
    bench.record(System::Forebay, memory, machine::peak_memory_mib(&forebay::pids(cluster))?);
    let node = cluster.followers().await[0];
    node.kill();
    machine::flush()?;
    machine::evict(node.data_dir())?;
    let start = Instant::now();
    node.start().await;
    node.wait_ready().await;
    bench.record(System::Forebay, restart, start.elapsed().as_secs_f64() * 1000.0);
    cluster.settle().await;
    Ok(())
}

//! One run of a source.

use std::convert::Infallible;

use forebay_client::{Compression, ProducerOptions};
use tokio::sync::{mpsc, watch};

use super::task::{Context, Request};
use crate::source::{Capture, CopyGate, Writer};
use crate::{Endpoint, Result, registry};

pub(super) async fn run(
    task: &Context,
    mut requests: mpsc::Receiver<Request>,
) -> Result<Infallible> {
    let (client, stream) = (task.client(), task.pipeline.name.as_str());
    let spec = task.pipeline.source.clone().unwrap_or_default();
    let endpoint = Endpoint::resolve(&spec.endpoint.unwrap_or_default()).await?;
    let source = registry::source(&task.pipeline, endpoint)?;

    // Changes repeat their table and origin, and shrink well at next to no cost.
    let options = ProducerOptions::named(task.own_name("writer")).compression(Compression::Lz4);
    let producer = task.take_over(async { Ok(client.producer(options).await?) }).await?;
    let position = producer.position().cloned();
    let (tell_durable, durable) = watch::channel(0);
    let streams = (stream, task.own_name(""));
    let (writer, write_failure) =
        Writer::open(client, producer, streams, spec.limit, tell_durable).await?;

    let (pass_on, catch_ups) = mpsc::channel(1);
    let pass_on_requests = async {
        while let Some((_, request)) = requests.recv().await {
            _ = pass_on.send(request).await;
        }
        std::future::pending().await
    };
    let capture = Capture {
        client: client.clone(),
        worker: task.worker.name.clone(),
        position,
        state: writer.state(),
        writer,
        durable,
        copy_requests: task.copy_requests.subscribe(),
        catch_ups,
        copy_gate: CopyGate::new(client.clone(), stream, spec.copy_limit, task.reporter.clone()),
        reporter: task.reporter.clone(),
    };
    tokio::select! {
        biased;
        error = write_failure => Err(error),
        never = pass_on_requests => never,
        failed = source.run(capture) => failed,
    }
}

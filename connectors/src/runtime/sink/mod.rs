//! One run of a sink.
//!
//! `resume` decides where it starts, or for a mirror `rebuild`. `feed` reads and decodes batches while
//! `apply` writes the one before, less what `parking` diverts by its `backlog`, until a `replay`. During
//! a repair, `tolerance` gets it past drift.

mod apply;
mod backlog;
mod destructive;
mod feed;
pub(super) mod parking;
mod rebuild;
mod replay;
mod resume;
mod tolerance;

use std::convert::Infallible;

use forebay_client::{ConsumerOptions, ProducerOptions, Reason};
use prost::Message;
use tokio::sync::mpsc;

use self::apply::Applier;
use self::feed::{Feed, Rules};
use self::parking::Parking;
use self::resume::Recorded;
use self::tolerance::Tolerance;
use super::task::{Context, Request, last_rewind};
use crate::sink::{Holder, Notebook, Sink};
use crate::v1::{SinkStart, TaskState};
use crate::{Endpoint, Error, ErrorKind, Result, Tables, registry, v1};

/// Why a session ended.
enum Ended {
    Failed(Error),
    /// Another session should follow at once. It commits at this offset, if there is one.
    Again {
        commit_at: Option<u64>,
    },
    /// A seek has moved the group, and another session should go on from there.
    Moved,
}

impl<E: Into<Error>> From<E> for Ended {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) async fn run(
    task: &Context,
    spec: &v1::Sink,
    mut requests: mpsc::Receiver<Request>,
) -> Result<Infallible> {
    let endpoint = Endpoint::resolve(&spec.endpoint.clone().unwrap_or_default()).await?;
    let sink = registry::sink(&task.pipeline.name, spec, endpoint)?;
    let (mut commit_at, mut waiting, mut tolerance) = (None, Vec::new(), Tolerance::default());
    loop {
        let session = async {
            let mut applier = open(task, spec, &*sink, commit_at, &tolerance).await?;
            match applier.run(&mut requests, &mut waiting).await {
                Err(Ended::Failed(Error { kind: ErrorKind::Refused { .. }, .. }))
                    if applier.has_batch_to_park() =>
                {
                    Err(Ended::Again { commit_at: None })
                }
                // A seek shuts the holder out, but it was asked for, and is no failure of the task.
                Err(Ended::Failed(error)) if error.is_fenced() => {
                    let seek_count = applier.seek_count();
                    drop(applier);
                    match task.client().group(&task.pipeline.name, &spec.name).await {
                        Ok(group) if group.seek_count > seek_count => Err(Ended::Moved),
                        _ => Err(error.into()),
                    }
                }
                ended => ended,
            }
        };
        match session.await {
            Err(Ended::Failed(Error { kind: ErrorKind::Refused { offset }, .. }))
                if task.verifying.is_repairing() && tolerance.extend_to(offset) =>
            {
                task.verifying.note_tolerated();
                commit_at = None;
            }
            Err(Ended::Failed(error)) => return Err(error),
            Err(Ended::Again { commit_at: offset }) => commit_at = offset,
            Err(Ended::Moved) => (commit_at, tolerance) = (None, Tolerance::default()),
        }
    }
}

async fn open<'a>(
    task: &'a Context,
    spec: &v1::Sink,
    sink: &dyn Sink,
    commit_at: Option<u64>,
    tolerance: &Tolerance,
) -> Result<Applier<'a>, Ended> {
    let (client, stream) = (task.client(), task.pipeline.name.as_str());
    let fence = async {
        let options = ConsumerOptions::default().create(false).holder(&task.worker.name);
        let consumer = client.consumer(stream, &spec.name, options).await?;
        let mut notebook = None;
        if sink.sends_batches() {
            let options = ProducerOptions::named(task.own_name("notes"));
            notebook = Some(Notebook(client.producer(options).await?));
        }
        let may_park = sink.sends_batches() || !spec.park_offsets.is_empty();
        Ok((consumer, notebook, Parking::fence(task, may_park).await?))
    };
    let (mut consumer, notebook, parked_writer) = task.take_over(fence).await?;
    let group = consumer.info().clone();
    let Recorded { progress: recorded, handle } = Recorded::of(&group)?;
    let holder = Holder {
        stream_id: group.stream_id.clone(),
        generation: group.generation,
        recorded: recorded.clone(),
        handle,
        seek_count: group.seek_count,
        notebook,
        reporter: task.reporter.clone(),
    };
    task.mirror.close();
    let (mut session, mut stored) = sink.open(holder).await?;
    let mut parking = Parking::new(task, spec, parked_writer);
    if sink.sends_batches() {
        parking.take_batches(session.open_batch());
    }
    let parked = parking.kept().await?;
    let is_foreign = stored.as_ref().is_some_and(|stored| stored.stream_id != group.stream_id);
    if let Some(foreign) = stored.take_if(|_| is_foreign && sink.mirror().is_none()) {
        stored = Some(resume::inherit(&client.stream(stream).await?, &group, foreign, parked.end)?);
    }

    let is_new = stored.is_none() && group.seek_count == 0;
    let (mut progress, awaits_copy) = if sink.mirror().is_some() {
        let is_new = is_new && recorded.is_none();
        rebuild::resume(task, spec, (&group, is_new), &mut *session, &mut stored).await?
    } else {
        let progress = resume::decide(&group, recorded.as_ref(), stored.as_ref())?;
        (progress, is_new && spec.start() == SinkStart::Copy)
    };
    if progress.offset != group.offset {
        let lost = format!("the target is at offset {}, and needs a new copy", progress.offset);
        consumer.read_from(progress.offset).await.map_err(|error| match error.reason() {
            Some(Reason::OffsetTrimmed) => resume::stop(&group, lost),
            _ => error.into(),
        })?;
    }
    let replayed = progress.replayed.clamp(parked.start, parked.end);
    if progress.replayed != replayed {
        if stored.as_ref() == Some(&progress) {
            let lost = "the target has lost changes that were replayed to it, and they are gone";
            return Err(resume::stop(&group, lost).into());
        }
        progress.replayed = replayed;
    }
    // Drift may have stopped the sink before the REWIND record, which is there to mend it.
    // Another cluster may have used the ids that this one has yet to give.
    progress.rewind = last_rewind(&task.pipeline).max(if is_foreign { 0 } else { progress.rewind });
    let mut group_offset = group.offset;
    if let Some(stored) = stored.as_ref().filter(|stored| is_foreign || **stored != progress) {
        if (&stored.stream_id, stored.offset, stored.rewind)
            != (&progress.stream_id, progress.offset, progress.rewind)
        {
            session.jump().await?;
        }
        progress.parked_end = parked.end;
        let handle = session.commit(&progress).await?;
        // After a restore a target of two phases can be ahead of the group, and has its handle to keep.
        if handle.is_some() && progress.offset > group_offset {
            let recorded = Recorded { progress: Some(progress.clone()), handle };
            consumer.commit_with_state(progress.offset, recorded.encode_to_vec()).await?;
            group_offset = progress.offset;
        }
    }

    let rules =
        Rules { awaits_copy, commit_at, tolerated: tolerance.offsets.clone(), spec: spec.clone() };
    parking.forget_before(progress.replayed).await?;
    // One that has stopped is likely to stop again, so it first has to get a transaction through.
    if !task.reporter.is(TaskState::Stopped) || progress.offset == group.offset + group.lag {
        task.reporter.running();
    }
    task.mirror.opened(sink.mirror(), &group);
    let feed = Feed::start(consumer, Tables::new(client.clone(), stream), rules);
    Ok(Applier::new(task, session, feed, parking, progress, group_offset))
}

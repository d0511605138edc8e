//! The mirror as a sink. It stores its progress with its versions, so it takes each change once.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::engine::Engine;
use super::rocks::Rocks;
use super::settings::{Settings, parse_url};
use super::writer::{Step, Writer};
use super::{Mirror, Reader, export};
use crate::blocking::blocking;
use crate::clock::now_us;
use crate::runtime::Reporter;
use crate::sink::{Delivery, Holder, Identity, Progress, Session, Sink};
use crate::v1::Problem;
use crate::{Endpoint, Error, Result};

/// How often it looks for a chore.
const CHORE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_CHORE_TURN: Duration = Duration::from_millis(100);

pub(crate) fn new(endpoint: Endpoint, identity: Identity) -> Result<Box<dyn Sink>> {
    let mut options = endpoint.options;
    let path = parse_url(&endpoint.url, &mut options)?.join(&identity.id);
    if !identity.table_rules.is_empty() {
        return Err(Error::stop(
            "a mirror keeps tables as the source names them, and cannot rename or merge them; leave \
             the rules out",
        ));
    }
    let settings = Arc::new(Settings::from_options(&mut options)?);
    let export = export::Schedule::from_options(&mut options)?;
    options.finish()?;
    let (engine, offset) = (watch::Sender::new(None), watch::Sender::new(0));
    let reader = Reader { engine: engine.subscribe(), offset: offset.subscribe() };
    Ok(Box::new(MirrorSink { path, settings, engine, offset, mirror: Mirror { reader, export } }))
}

struct MirrorSink {
    path: PathBuf,
    settings: Arc<Settings>,
    /// It stays open from one session to the next.
    engine: watch::Sender<Option<Arc<Engine>>>,
    offset: watch::Sender<u64>,
    mirror: Mirror,
}

#[async_trait]
impl Sink for MirrorSink {
    async fn check(&self) -> Result<Vec<Problem>> {
        let path = self.path.clone();
        let checked = blocking(move || Rocks::check(&path)).await.flatten();
        Ok(checked.err().into_iter().map(Problem::from).collect())
    }

    /// The store's lock shuts out any other process, and each has the same stream to write anyway.
    async fn open(&self, holder: Holder) -> Result<(Box<dyn Session>, Option<Progress>)> {
        let (path, settings, offset) =
            (self.path.clone(), self.settings.clone(), self.offset.clone());
        let engine = self.engine.borrow().clone();
        let open = move || {
            let engine = match engine {
                Some(engine) => engine,
                None => Arc::new(Engine::new(Box::new(Rocks::open(&path)?), offset)),
            };
            Ok::<_, Error>((Writer::open(engine.clone(), settings)?, engine))
        };
        let (writer, engine) = blocking(open).await??;
        self.engine.send_replace(Some(engine.clone()));
        let (number, progress) = (writer.number(), writer.progress().cloned());
        let writer = Shared(Arc::new(Mutex::new(writer)));
        let chores =
            AbortOnDropHandle::new(tokio::spawn(do_chores(writer.clone(), holder.reporter)));
        let session = MirrorSession { engine, number, writer, _chores: chores };
        session.finish_discarding().await?;
        Ok((Box::new(session), progress))
    }

    /// Nothing can read the store once its sink is gone.
    async fn clean_up(&self) -> Result<()> {
        let path = self.path.clone();
        blocking(move || Rocks::destroy(&path)).await?
    }

    fn mirror(&self) -> Option<&Mirror> {
        Some(&self.mirror)
    }
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Writer>>);

impl Shared {
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let writer = self.0.clone();
        blocking(move || writer.lock().work(work)).await?
    }
}

struct MirrorSession {
    engine: Arc<Engine>,
    /// The writer's.
    number: u64,
    writer: Shared,
    _chores: AbortOnDropHandle<()>,
}

impl MirrorSession {
    async fn finish_discarding(&self) -> Result<()> {
        while self.writer.work(Writer::discard_some).await? {}
        Ok(())
    }
}

#[async_trait]
impl Session for MirrorSession {
    async fn write(&mut self, deliveries: &[Delivery]) -> Result<()> {
        let steps = deliveries.iter().map(Step::of).collect();
        self.writer.work(|writer| writer.write(steps)).await
    }

    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>> {
        let progress = progress.clone();
        let commit = move |writer: &mut Writer| {
            writer.commit(&progress).and_then(|()| writer.discard_some())
        };
        if self.writer.work(commit).await? {
            self.finish_discarding().await?;
        }
        Ok(None)
    }

    fn oldest_offset(&self) -> u64 {
        self.engine.view().map_or(0, |view| view.horizon.end)
    }

    async fn start_afresh(&mut self, needs_copies: bool) -> Result<()> {
        self.writer.work(move |writer| writer.start_afresh(needs_copies)).await
    }
}

impl Drop for MirrorSession {
    /// Stops a long write that is still at work on its thread.
    fn drop(&mut self) {
        _ = self.engine.writer.compare_exchange(self.number, self.number + 1, SeqCst, SeqCst);
    }
}

/// A failure here fails the session's next write too.
async fn do_chores(writer: Shared, reporter: Reporter) {
    reporter.warn("mirror", None);
    sleep(CHORE_INTERVAL).await;
    loop {
        let began = Instant::now();
        let chore = move |writer: &mut Writer| {
            // It may take as long as it has waited, or it would never keep up with a busy writer.
            let deadline = Instant::now() + began.elapsed().min(MAX_CHORE_TURN);
            let mut has_worked = writer.do_chore(now_us())?;
            while has_worked && Instant::now() < deadline {
                has_worked = writer.do_chore(now_us())?;
            }
            let unmatched = writer.progress().map(|_| writer.unmatched_indexes());
            Ok((has_worked, unmatched.unwrap_or_default()))
        };
        let (has_worked, unmatched) = match writer.work(chore).await {
            Ok(done) => done,
            Err(error) => return reporter.warn("mirror", Some(error.to_string())),
        };
        let warning = || format!("no table has the names in the index {}", unmatched.join(", "));
        reporter.warn("mirror", (!unmatched.is_empty()).then(warning));
        // Changes get the writer for at least half of the time.
        sleep(if has_worked { began.elapsed().min(CHORE_INTERVAL) } else { CHORE_INTERVAL }).await;
    }
}

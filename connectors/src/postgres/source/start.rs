//! Gets a run going: finds or makes its place in the log, and starts its tasks.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::Instrument;

use super::catalog::{Catalog, KeyWatch, Requests, Surveyor, publication, trigger};
use super::copy::{Copies, Worker};
use super::duties::Duties;
use super::marker::Markers;
use super::output::Output;
use super::position::{Lsn, Position};
use super::schema::{Effects, Scope, Tracker};
use super::session::{Inputs, Session};
use super::stream::{self, Progress, Wire};
use super::{Config, slot};
use crate::postgres::sql;
use crate::source::outbox::Outbox;
use crate::source::{Capture, Reporter, copy_requests};
use crate::{Error, Result};

const QUEUED_EVENTS: usize = 64;

pub(super) async fn run(config: &Arc<Config>, capture: Capture) -> Result<Infallible> {
    let Capture { state, writer, durable, copy_requests, catch_ups, copy_gate, reporter, .. } =
        capture;
    let stored = capture.position.as_deref().map(Position::decode).transpose()?;
    let last_request = copy_requests::last_taken(&state)?;
    let restart = copy_requests::restart(&copy_requests.borrow(), last_request);
    let resumed = stored.filter(|_| restart.is_none());

    let catalog = Catalog::connect(config).await?;
    let mut wire = Wire::connect(&config.database, &config.name).await?;
    let server = identify(&mut wire).await?;
    let progress = Arc::new(Progress::default());
    let mut surveyor = Surveyor::new(catalog, config.clone(), progress.clone());
    let lsn = match resumed {
        Some(position) => resume(&surveyor.catalog, config, &mut wire, position, server).await?,
        None => start_afresh(&mut surveyor, config, server, stored.is_some(), &reporter).await?,
    };
    publication::refresh(&surveyor.catalog, config).await?;
    let secret = install_trigger(&surveyor.catalog, config, &reporter).await?;

    let selection = config.settings.selection.clone();
    let scope = Scope {
        selection,
        database: config.database.name.clone(),
        system: server.system,
        copies_respelt: config.settings.keeps_types_as_text,
    };
    let mut tracker = Tracker::load(scope, &state)?;
    let mut outbox = Outbox::default();
    let copies = Copies::load(&state, |oid| tracker.live(oid), &mut outbox)?;
    let mut effects = Effects { outbox, copies };
    if resumed.is_some() {
        tracker.reselect(&mut effects)?;
    } else {
        let copy = config.settings.copy || stored.is_some();
        let survey = surveyor.survey(0).await?;
        let is_same_server = stored.is_some_and(|stored| stored.system == server.system);
        tracker.restart(&survey.tables, is_same_server, &mut effects);
        tracker.survey(&survey.tables, &survey.unsettled, copy, &mut effects)?;
        if copy {
            effects.copies.owe_completion(&mut effects.outbox);
        }
    }

    start_streaming(&mut wire, config, lsn).await?;
    // Only now can nobody else move the slot.
    let held = slot::find(&surveyor.catalog.client, config, config.slot()).await?;
    slot::verify(held.as_ref(), config, lsn)?;

    let mut tasks = JoinSet::new();
    let (markers, requests) = (Markers::new(), Arc::new(Requests::default()));
    let batches = stream::start(wire, durable, progress.clone(), reporter.clone(), &mut tasks);
    let (found, findings) = mpsc::channel(QUEUED_EVENTS);
    let survey = surveyor.run(requests.clone(), found, markers.clone(), reporter.clone());
    tasks.spawn(survey.in_current_span());
    let ((happened, events), has_copies) =
        (mpsc::channel(QUEUED_EVENTS), watch::Sender::new(false));
    for _ in 0..config.copy_connections {
        let (config, gate, markers) = (config.clone(), copy_gate.clone(), markers.clone());
        let worker = Worker { config, gate, markers, events: happened.clone() };
        tasks.spawn(worker.run(has_copies.subscribe()).in_current_span());
    }

    let mut duties =
        Duties::new(config.clone(), reporter.clone(), requests, has_copies, last_request);
    duties.restart = restart;
    let output = Output::new(writer, Position { lsn, ..server });
    let key_watch = KeyWatch::new(config.clone());
    let inputs = Inputs { batches, findings, events, catch_ups, copy_requests, key_watch };
    let session =
        Session::new(tracker, effects, output, duties, inputs, (markers, secret), progress);
    tokio::select! {
        result = session.run() => result,
        Some(ended) = tasks.join_next() => ended.map_err(Error::transient)?,
    }
}

/// The end of the server's log.
async fn identify(wire: &mut Wire) -> Result<Position> {
    // A standby's timeline would be out of date as soon as it was promoted.
    if wire.query("SELECT pg_catalog.pg_is_in_recovery()").await? != ["f"] {
        return Err(Error::transient("the server is a standby; promote it, or name its primary"));
    }
    let fields = wire.query("IDENTIFY_SYSTEM").await?;
    Position::decode(fields.get(..3).unwrap_or_default().join(" ").as_bytes())
}

async fn resume(
    catalog: &Catalog,
    config: &Config,
    wire: &mut Wire,
    position: Position,
    server: Position,
) -> Result<Lsn> {
    if position.system != server.system {
        let (ours, its) = (position.system, server.system);
        let cause =
            format!("this is another server: its system identifier is {its}, and was {ours}");
        return Err(slot::broken(config, cause));
    }
    let history = match server.timeline > position.timeline {
        true => wire.query(&format!("TIMELINE_HISTORY {}", server.timeline)).await?.pop(),
        false => None,
    };
    if !position.is_in_past_of(server, &history.unwrap_or_default()) {
        let Position { timeline, lsn, .. } = position;
        let cause = format!(
            "the server lacks changes that were captured, up to {lsn} on timeline {timeline}, as after \
             a restore or a failover"
        );
        return Err(slot::broken(config, cause));
    }
    let slot = slot::free(&catalog.client, config, config.slot()).await?;
    slot::verify(slot.as_ref(), config, position.lsn)?;
    if !publication::exists(catalog, config).await? {
        let cause = format!("the publication {:?} no longer exists", config.publication());
        return Err(slot::broken(config, cause));
    }
    // What was ours before another was adopted would hold the log, or make writes fail, unattended.
    if config.slot() != config.name {
        slot::remove_own(&catalog.client, config).await?;
    }
    if config.publication() != config.name {
        let drop = format!("DROP PUBLICATION IF EXISTS {}", sql::name(&config.name));
        catalog.client.batch_execute(&drop).await?;
    }
    Ok(position.lsn)
}

/// Nothing is confirmed before the first commit, so a run that ended before it left a slot to reuse.
async fn start_afresh(
    surveyor: &mut Surveyor,
    config: &Config,
    server: Position,
    is_restart: bool,
    reporter: &Reporter,
) -> Result<Lsn> {
    let (catalog, client) = (&surveyor.catalog, &surveyor.catalog.client);
    if is_restart {
        slot::remove_own(client, config).await?;
    }
    if !publication::exists(catalog, config).await? {
        if let Some(name) = &config.adopted_publication {
            return Err(Error::stop(format!("the publication {name:?} does not exist; create it")));
        }
        // The server cannot decode changes that are older than the publication.
        slot::remove_own(client, config).await?;
        publication::create(catalog, config).await?;
    }
    let found = slot::free(client, config, config.slot()).await?;
    if let Some(name) = &config.adopted_slot {
        let start_at = config.start_at.filter(|_| !is_restart);
        if let Some(start_at) = start_at.filter(|&start_at| start_at > server.lsn) {
            return Err(Error::stop(format!(
                "the log ends at {}, before {start_at}; start earlier",
                server.lsn
            )));
        }
        return slot::adopt(found.as_ref(), name, start_at);
    }
    // With no copy to make up for it, a change counts from the slot's start, and must be published.
    install_trigger(catalog, config, reporter).await?;
    surveyor.survey(0).await?;
    let client = &surveyor.catalog.client;
    if let Some(confirmed) =
        found.filter(|slot| !slot.is_invalidated).and_then(|slot| slot.confirmed)
    {
        return Ok(confirmed);
    }
    slot::remove_own(client, config).await?;
    let mut create = std::pin::pin!(slot::create_own(client, config));
    if let Ok(created) = timeout(Duration::from_secs(3), &mut create).await {
        return created;
    }
    let waiting =
        "creating the slot waits for the transactions that were running on the server to end";
    reporter.warn("slot", Some(waiting.to_owned()));
    create.await.inspect(|_| reporter.warn("slot", None))
}

async fn install_trigger(
    catalog: &Catalog,
    config: &Config,
    reporter: &Reporter,
) -> Result<Option<trigger::Secret>> {
    if !config.uses_trigger {
        return trigger::remove(&catalog.client, config).await.map(|()| None);
    }
    let secret = trigger::install(catalog, config).await?;
    reporter.warn("trigger", secret.is_none().then(|| super::check::NO_TRIGGER.to_owned()));
    Ok(secret)
}

async fn start_streaming(wire: &mut Wire, config: &Config, lsn: Lsn) -> Result<()> {
    let (slot, publication) = (sql::name(config.slot()), sql::name(config.publication()));
    let start = format!(
        "START_REPLICATION SLOT {slot} LOGICAL {lsn} \
         (proto_version '1', messages 'true', publication_names '{}')",
        publication.replace('\'', "''")
    );
    wire.query(&start).await.map(drop).map_err(|error| error.context("cannot start replication"))
}

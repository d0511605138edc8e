//! Takes a backup: finds one to build on, and stores what the cluster sends beyond that.

use anyhow::{Result, bail, ensure};
use bytesize::{GIB, MIB};
use clap::Args;
use forebay_client::proto::v1::backup_response::Part;
use forebay_client::proto::v1::{BackupRequest, BackupStart};
use jiff::Timestamp;
use serde_json::json;

use super::catalog::{self, Objects};
use super::manifest::{Id, Manifest};
use super::place::Place;
use super::writer::Writer;
use crate::connect::Servers;
use crate::output::{self, Style};
use crate::parse;
use crate::terminal::{self, note};

const DEFAULT_OBJECT_BYTES: u64 = 32 * MIB;
/// A backup starts afresh rather than need more objects than this, beyond one for each mebibyte.
const MAX_SMALL_OBJECTS: u64 = 1000;
/// Likewise rather than be more than twice as large as the node's log, and this.
const SLACK_BYTES: u64 = 1024 * 1024;

#[derive(Args)]
pub struct Options {
    /// Send everything, and share no object with earlier backups
    #[arg(long)]
    full: bool,
    /// Leave out records of which no node has a good copy, instead of failing
    #[arg(long)]
    skip_damaged: bool,
    /// How much to gather in memory for each object [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = object_size)]
    object_size: Option<u64>,
    #[command(flatten)]
    style: Style,
}

impl Options {
    pub fn are_given(&self) -> bool {
        self.full || self.skip_damaged || self.object_size.is_some() || self.style.json
    }
}

fn object_size(text: &str) -> Result<u64, String> {
    Some(parse::size(text)?)
        .filter(|bytes| (MIB..=GIB).contains(bytes))
        .ok_or_else(|| "choose from 1MiB to 1GiB".to_owned())
}

pub async fn run(place: &str, options: Options, servers: &Servers) -> Result<()> {
    let place = Place::open(place)?;
    let time_us = Timestamp::now().as_microsecond();
    let client = servers.connect().await?;
    let (id, newest) = look_around(&place).await?;
    let own_cluster = newest.as_ref().map(|(_, manifest)| manifest.cluster_id.clone());
    let mut base = match newest {
        Some(newest) if can_build_on(&place, &newest.1, &options).await? => Some(newest),
        _ => None,
    };

    let (mut backup, start) = loop {
        let held = base.as_ref().map(|(_, manifest)| manifest);
        let mut backup = client.backup(request(held, options.skip_damaged));
        let Part::Start(start) = backup.next().await? else { bail!("the backup has no start") };
        if !held.is_some_and(|held| start.continues && is_bloated(held, &start)) {
            break (backup, start);
        }
        base = None;
    };
    if let Some(other) = own_cluster.filter(|cluster| *cluster != start.cluster_id) {
        bail!(
            "{place} has the backups of cluster {other}, and this is cluster {}; give each cluster, \
             also one that was restored or recovered, a place of its own",
            start.cluster_id
        );
    }

    let (base_id, held) = base.filter(|_| start.continues).unzip();
    let cluster_id = start.cluster_id.clone();
    let manifest = Manifest { cluster_id, time_us, complete: false, ..held.unwrap_or_default() };
    let object_bytes = options.object_size.unwrap_or(DEFAULT_OBJECT_BYTES);
    let mut writer = Writer::new(&place, id, manifest, object_bytes);
    writer.write_manifest().await?;
    // A prune removes manifests first, and then looks at those that are left. So either it sees this
    // one, and spares the base's objects, or this sees that the base is gone.
    if let Some(base_id) = base_id {
        let is_there = catalog::read(&place, base_id).await?.is_some();
        ensure!(is_there, "backup {base_id} was pruned just as this one began; run it again");
    }

    let (progress, mut part, mut end_index) = (terminal::progress(), Part::Start(start), 0);
    loop {
        match part {
            Part::Start(start) => {
                end_index = start.end_index;
                writer.start(&start).await?;
            }
            Part::Checkpoint(page) => writer.add_checkpoint(page).await?,
            Part::Entries(entries) => {
                let (sent, left) =
                    (output::size(writer.sent_bytes), end_index.saturating_sub(entries.end_index));
                progress.set_message(format!("{sent} stored, {left} log entries to go"));
                writer.add_entries(entries).await?;
            }
            Part::End(_) => break,
        }
        part = backup.next().await?;
    }
    writer.finish().await?;
    drop(progress);
    report(&writer, &options.style)
}

/// The id for a new backup, and the newest whose manifest can be read, complete or not.
async fn look_around(place: &Place) -> Result<(Id, Option<(Id, Manifest)>)> {
    let ids = catalog::ids(place).await?;
    let new_id = Id::after(ids.last().map(|(id, _)| *id));
    for (id, _) in ids.into_iter().rev() {
        match catalog::read(place, id).await? {
            Some(Ok(manifest)) => return Ok((new_id, Some((id, manifest)))),
            Some(Err(fault)) => note(format!("warning: {fault}")),
            None => {}
        }
    }
    Ok((new_id, None))
}

async fn can_build_on(place: &Place, manifest: &Manifest, options: &Options) -> Result<bool> {
    if options.full || !(manifest.skipped.is_empty() || options.skip_damaged) {
        return Ok(false);
    }
    let checked = Objects::list(place).await?.check(manifest);
    Ok(checked
        .map_err(|fault| note(format!("warning: {fault}, so this backup is a full one")))
        .is_ok())
}

fn request(held: Option<&Manifest>, skip_damaged: bool) -> BackupRequest {
    let held = held.map(|it| (it.checkpoint_end_index, it.end_index, it.fingerprint));
    let (checkpoint_end_index, end_index, fingerprint) = held.unwrap_or_default();
    BackupRequest { checkpoint_end_index, end_index, fingerprint, skip_damaged }
}

/// Objects fall out of use as the log is purged. But while one idle stream holds the log's start,
/// they would keep for ever what the node's cleaner has freed.
fn is_bloated(held: &Manifest, start: &BackupStart) -> bool {
    let kept = || held.log.iter().filter(|object| object.end_index > start.checkpoint_end_index);
    let bytes = kept().fold(0, |sum, object| object.bytes.saturating_add(sum));
    bytes / 2 > start.log_bytes.saturating_add(SLACK_BYTES / 2)
        || kept().count() as u64 >= MAX_SMALL_OBJECTS + (bytes >> 20)
}

fn report(Writer { place, id, manifest, sent_bytes, .. }: &Writer, style: &Style) -> Result<()> {
    manifest
        .skipped
        .iter()
        .for_each(|records| note(format!("warning: left out {records}, as damaged")));
    let (bytes, skipped) = (manifest.bytes(), &manifest.skipped);
    if style.json {
        let id = id.to_string();
        return output::print_json(
            &json!({"id": id, "bytes": bytes, "sent_bytes": sent_bytes, "skipped": skipped}),
        );
    }
    let (size, sent) = (output::size(bytes), output::size(*sent_bytes));
    note(format!("The backup in {place} is complete. It needs {size}, and {sent} was sent."));
    output::print_lines(&id.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backup::manifest::Object;

    #[test]
    fn a_chain_ends_once_it_is_mostly_dead_or_in_crumbs() {
        let chain = |count: u64, bytes: u64| {
            let object =
                |end_index| Object { name: String::new(), bytes, sha256: String::new(), end_index };
            Manifest { log: (1..=count).map(object).collect(), ..Manifest::default() }
        };
        let start = |checkpoint_end_index, log_mib: u64| BackupStart {
            checkpoint_end_index,
            log_bytes: log_mib << 20,
            ..BackupStart::default()
        };
        assert!(!is_bloated(&chain(5000, 2 << 20), &start(0, 5000)));
        assert!(is_bloated(&chain(5000, 2 << 20), &start(0, 4000)));
        assert!(!is_bloated(&chain(5000, 2 << 20), &start(1000, 4000)));
        assert!(
            !is_bloated(&chain(999, 100), &start(0, 0))
                && is_bloated(&chain(1000, 100), &start(0, 0))
        );
    }
}

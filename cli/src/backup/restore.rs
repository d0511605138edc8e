//! `forebay restore`, and `forebay backup verify`, which does all of that but the writing.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use forebay_server::offline::{self, Contents, Kept, Unreadable};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::catalog::{self, Objects};
use super::manifest::{Id, Manifest, Object, sha256};
use super::place::{Folder, Place};
use crate::output::{self, Style};
use crate::terminal::{self, note};

/// Objects are fetched and checked this far ahead.
const OBJECTS_AT_ONCE: usize = 3;

#[derive(Args)]
struct Choice {
    /// A directory, or s3://BUCKET/PREFIX
    #[arg(value_name = "DIR|URL")]
    place: String,
    /// Which backup, as `forebay backup ls` shows it [default: the newest that is complete]
    #[arg(long, value_name = "ID")]
    backup: Option<Id>,
}

#[derive(Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    choice: Choice,
    /// The new node's data directory, which must be empty or missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

impl RestoreArgs {
    pub async fn run(self) -> Result<()> {
        let (chosen, data_dir) = (self.choice.open().await?, self.data_dir.clone());
        let (id, time) = (chosen.id, output::time(chosen.manifest.time_us));
        let restore = move || -> Result<_> {
            let mut pipelines = Vec::new();
            let accept = |contents: &Contents| {
                pipelines.clone_from(&contents.pipelines);
                chosen.accept(contents)
            };
            let Manifest { end_index, cluster_id, .. } = &chosen.manifest;
            let objects = chosen.objects();
            Ok((offline::restore(&data_dir, objects, *end_index, cluster_id, accept)?, pipelines))
        };
        let restored = spawn_blocking(restore).await?;
        let (cluster_id, pipelines) =
            restored.with_context(|| format!("cannot restore backup {id}"))?;
        note(format!(
            "Restored backup {id} of {time}. The node in {} is the only member of the new cluster \
             {cluster_id}, and every stream has a new id. Start it with `forebay serve`. Other nodes \
             join it when they are started with empty data directories.",
            self.data_dir.display()
        ));
        if !pipelines.is_empty() {
            note(format!(
                "These pipelines are paused: {}. Once the old cluster is stopped for good, run \
                 `forebay pipeline resume` for each, and do what `forebay pipeline status` then says.",
                pipelines.join(", ")
            ));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    style: Style,
}

impl VerifyArgs {
    pub async fn run(self) -> Result<()> {
        let chosen = self.choice.open().await?;
        let id = chosen.id;
        let check = move || {
            let contents = offline::check_backup(chosen.objects(), chosen.manifest.end_index)?;
            chosen.accept(&contents).map(|()| contents)
        };
        let Contents { streams, pipelines, .. } = spawn_blocking(check)
            .await?
            .with_context(|| format!("backup {id} cannot be restored"))?;
        if self.style.json {
            let stream =
                |Kept { stream, offsets, .. }: &Kept| output::offsets_json(stream, offsets);
            let streams: Value = streams.iter().map(stream).collect();
            return output::print_json(
                &json!({"id": id.to_string(), "streams": streams, "pipelines": pipelines}),
            );
        }
        note(format!("Backup {id} is sound."));
        let row = |Kept { stream, offsets, .. }| {
            [stream, offsets.start.to_string(), offsets.end.to_string()]
        };
        output::print_table(["STREAM", "START", "END"], streams.into_iter().map(row))
    }
}

/// A complete backup, all of whose objects were there a moment ago.
struct Chosen {
    place: Place,
    id: Id,
    manifest: Manifest,
}

impl Choice {
    /// It passes over a partial backup, and never over a damaged one, which may have been complete.
    async fn open(&self) -> Result<Chosen> {
        let place = Place::open(&self.place)?;
        let ids = catalog::ids(&place).await?.into_iter().map(|(id, _)| id);
        let mut partial = Vec::new();
        for id in ids.rev().filter(|id| self.backup.is_none_or(|wanted| wanted == *id)) {
            let Some(manifest) = catalog::read(&place, id).await? else { continue };
            let unusable = |fault| {
                anyhow!("backup {id} cannot be restored: {fault}; choose another with --backup")
            };
            let manifest = manifest.map_err(unusable)?;
            if manifest.complete {
                Objects::list(&place).await?.check(&manifest).map_err(unusable)?;
                partial
                    .iter()
                    .for_each(|id| note(format!("Passing over backup {id}, which is partial.")));
                return Ok(Chosen { place, id, manifest });
            }
            partial.push(id);
        }
        match (partial.first(), self.backup) {
            (Some(id), _) => bail!(
                "backup {id} in {place} is partial: it is still running, or was cut short; it cannot be restored"
            ),
            (None, Some(id)) => {
                bail!("{place} has no backup {id}; `forebay backup ls` lists those that it has")
            }
            (None, None) => {
                bail!("{place} has no backup; give the place that `forebay backup` was given")
            }
        }
    }
}

impl Chosen {
    /// Blocks.
    fn objects(&self) -> impl Iterator<Item = Result<offline::Object>> {
        let (runtime, progress) = (Handle::current(), terminal::progress());
        let (total, mut done_bytes) = (output::size(self.manifest.bytes()), 0);
        let start = move |object: &Object| tokio::spawn(fetch(self.place.clone(), object.clone()));
        let mut fetched =
            stream::iter(self.manifest.objects()).map(start).buffered(OBJECTS_AT_ONCE);
        std::iter::from_fn(move || {
            let object = runtime.block_on(fetched.next())?.map_err(Into::into).and_then(|it| it);
            done_bytes += object.as_ref().map_or(0, |object| object.bytes.len() as u64);
            progress.set_message(format!("{} of {total}", output::size(done_bytes)));
            Some(object)
        })
    }

    /// Records may be missing only if the backup was told to leave damaged ones out.
    fn accept(&self, contents: &Contents) -> Result<()> {
        for Unreadable { stream, offsets, .. } in &contents.unreadable {
            let lack = format!("it lacks {}", output::offsets_text(stream, offsets));
            ensure!(!self.manifest.skipped.is_empty(), lack);
            note(format!("warning: {lack}, which were damaged when it was taken"));
        }
        Ok(())
    }
}

async fn fetch(place: Place, object: Object) -> Result<offline::Object> {
    let name = place.show(Folder::Objects, &object.name);
    let bytes = place.get(Folder::Objects, &object.name).await?;
    let bytes = bytes.with_context(|| format!("{name} is missing"))?;
    let (hash, bytes) = spawn_blocking(move || (sha256([&bytes[..]]), bytes)).await?;
    ensure!(
        hash == object.sha256,
        "{name} is damaged: its checksum does not match; choose a backup that does not need it with \
         --backup, and take the next one with --full"
    );
    Ok(offline::Object { name, bytes })
}

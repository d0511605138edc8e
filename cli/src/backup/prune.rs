//! `forebay backup prune`. It may run beside a backup, and again after it was cut short.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;

use super::catalog::{self, Listed, Objects, Standing};
use super::manifest::Id;
use super::place::{Folder, Place};
use crate::terminal::{Consent, note};
use crate::{output, parse};

/// A backup that is running writes its manifest much more often.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Args)]
pub struct PruneArgs {
    /// A directory, or s3://BUCKET/PREFIX
    #[arg(value_name = "DIR|URL")]
    place: String,
    /// How many of the newest complete backups to keep
    #[arg(long, value_name = "N", value_parser = parse::count_from_one)]
    keep: u64,
    #[command(flatten)]
    consent: Consent,
}

impl PruneArgs {
    pub async fn run(self) -> Result<()> {
        self.consent.check_obtainable()?;
        let place = Place::open(&self.place)?;
        let backups = catalog::survey(&place).await?;
        if backups.is_empty() {
            bail!("{place} has no backup; give the place that `forebay backup` was given");
        }
        let doomed = doomed(&backups, self.keep);
        let count = output::count(doomed.len() as u64, "backup");
        if !doomed.is_empty() {
            self.consent
                .obtain(format!("Remove {count} of the {} in {place}?", backups.len()))
                .await?;
            place
                .remove(Folder::Manifests, doomed.into_iter().map(Id::manifest_name).collect())
                .await?;
        }
        let freed = output::size(remove_unused_objects(&place).await?);
        note(format!("Removed {count}, and freed {freed}."));
        Ok(())
    }
}

/// All that is older than the `keep` newest complete backups, and partial ones that are given up.
fn doomed(backups: &[Listed], keep: u64) -> Vec<Id> {
    let (mut newer, mut doomed) = (0, Vec::new());
    for Listed { id, modified, standing, .. } in backups.iter().rev() {
        let is_doomed = match standing {
            // With none after it, the next backup goes on from it.
            Standing::Partial => {
                newer > 0 && modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            }
            Standing::Complete | Standing::Unusable(_) => newer >= keep,
        };
        doomed.extend(is_doomed.then_some(*id));
        newer += u64::from(*standing == Standing::Complete);
    }
    doomed
}

/// Returns their size. A backup writes its manifest before any object, so with the objects listed
/// first, each that is in use is named by a manifest that is then read, or is a partial backup's own.
async fn remove_unused_objects(place: &Place) -> Result<u64> {
    let mut unused = Objects::list(place).await?.bytes;
    let (mut running, mut newest, mut newest_damaged) = (HashSet::new(), None, None);
    for (id, _) in catalog::ids(place).await? {
        newest = Some(id);
        match catalog::read(place, id).await? {
            Some(Ok(manifest)) => {
                manifest.objects().for_each(|object| _ = unused.remove(&object.name));
                running.extend((!manifest.complete).then_some(id));
            }
            // A good copy of it may turn up, and no later backups have made it one to remove.
            Some(Err(fault)) => {
                note(format!("warning: {fault}, so all objects up to its own are kept"));
                newest_damaged = Some(id);
            }
            None => {}
        }
    }
    // A backup after the newest is writing the draft of its first manifest.
    let may_go = |id| newest_damaged < Some(id) && Some(id) <= newest && !running.contains(&id);
    unused.retain(|name, _| Id::of_object(name).is_some_and(may_go));
    let bytes = unused.values().sum();
    place.remove(Folder::Objects, unused.into_keys().collect()).await.map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_complete_backups_count_and_one_that_may_be_running_stays() {
        let (old, now) = (SystemTime::UNIX_EPOCH, SystemTime::now());
        let unusable = || Standing::Unusable(String::new());
        let cases = [
            (Standing::Partial, now, false),
            (unusable(), old, true),
            (Standing::Complete, now, true),
            (Standing::Complete, old, false),
            (unusable(), old, false),
            (Standing::Partial, old, true),
            (Standing::Complete, old, false),
            (Standing::Partial, old, false),
        ];
        let (mut backups, mut expected) = (Vec::<Listed>::new(), Vec::new());
        for (standing, modified, goes) in cases {
            let id = Id::after(backups.last().map(|last| last.id));
            backups.push(Listed { id, modified, manifest: None, standing });
            expected.splice(..0, goes.then_some(id));
        }
        assert_eq!(doomed(&backups, 2), expected);
    }
}

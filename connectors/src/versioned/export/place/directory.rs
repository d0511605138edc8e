//! Snapshots in a directory. A draft is published by renaming its folder, which fails if another is
//! there.
//!
//! `_forebay_drafts/ID/` holds `lock`, which its writer keeps locked, and `files/`, the draft. One whose
//! lock is free is abandoned. Locks only save space: a folder is renamed before it is emptied, so a writer
//! whose draft is taken away fails, and publishes nothing.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::{DRAFTS, FILE_NAME, Files, Store, in_the_way, unique_name};
use crate::blocking::blocking;
use crate::disk::{create_durably, sync, unless_missing};
use crate::{Error, Result};

const LOCK: &str = "lock";
const FILES: &str = "files";
/// Ends the name of a folder that is being emptied.
const REMOVED: &str = "removed";
/// Far longer than a writer takes between making its folder and locking it.
const TIME_TO_LOCK: Duration = Duration::from_secs(600);

pub(super) struct Directory(pub Arc<Path>);

#[async_trait]
impl Store for Directory {
    async fn folders(&self) -> Result<Vec<String>> {
        let root = self.0.clone();
        on_disk(move || names_in(&root)).await
    }

    async fn manifest(&self, folder: &str) -> Result<Option<Bytes>> {
        let path = self.0.join(folder).join(FILE_NAME);
        on_disk(move || match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(|bytes| Some(bytes.into())),
        })
        .await
    }

    async fn files(&self, folder: &str) -> Result<Vec<String>> {
        let snapshot = self.0.join(folder);
        on_disk(move || files_in(&snapshot)).await
    }

    async fn draft(&self, folder: &str) -> Result<Box<dyn Files>> {
        let (root, snapshot) = (self.0.clone(), self.0.join(folder));
        let draft = on_disk(move || {
            let home = root.join(DRAFTS).join(unique_name());
            create_durably(&std::path::absolute(&home)?)?;
            let lock = File::create_new(home.join(LOCK))?;
            // Where there are no locks, nobody can take this one either.
            _ = lock.lock();
            fs::create_dir(home.join(FILES))?;
            Ok(Folder { root, home, snapshot, _lock: lock })
        });
        Ok(Box::new(Draft(Arc::new(draft.await?))))
    }

    async fn remove(&self, folder: &str) -> Result<()> {
        let (root, snapshot) = (self.0.clone(), self.0.join(folder));
        on_disk(move || remove(&root, &snapshot)).await
    }

    async fn tidy(&self) -> Result<()> {
        let root = self.0.clone();
        on_disk(move || {
            for name in names_in(&root.join(DRAFTS))? {
                let home = root.join(DRAFTS).join(name);
                // Another user's may be out of reach, which is no reason not to export.
                if is_abandoned(&home) {
                    _ = remove(&root, &home);
                }
            }
            Ok(())
        })
        .await
    }
}

struct Draft(Arc<Folder>);

struct Folder {
    root: Arc<Path>,
    home: PathBuf,
    snapshot: PathBuf,
    _lock: File,
}

#[async_trait]
impl Files for Draft {
    async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        let (folder, path) = (self.0.clone(), path.to_owned());
        on_disk(move || folder.put(&path, &bytes)).await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let path = self.0.home.join(FILES).join(path);
        on_disk(move || fs::remove_file(path)).await
    }

    async fn publish(&self, manifest: Bytes) -> Result<bool> {
        let folder = self.0.clone();
        let published = on_disk(move || folder.publish(&manifest)).await;
        _ = self.discard().await;
        published?
    }

    async fn discard(&self) -> Result<()> {
        let folder = self.0.clone();
        on_disk(move || remove(&folder.root, &folder.home)).await
    }
}

impl Folder {
    fn put(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.home.join(FILES).join(path);
        let folder = path.parent().unwrap_or(&path);
        // Never `FILES` or more: a draft that was taken away must not start afresh.
        if !folder.ends_with(FILES) && !folder.exists() {
            fs::create_dir(folder)?;
        }
        let mut file = File::create_new(&path)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        sync(folder)
    }

    /// No export leaves a folder that has no manifest, so such a one is not ours to replace.
    fn publish(&self, manifest: &[u8]) -> io::Result<Result<bool>> {
        self.put(FILE_NAME, manifest)?;
        let is_ours = match fs::rename(self.home.join(FILES), &self.snapshot) {
            Ok(()) => true,
            Err(_) if self.snapshot.join(FILE_NAME).try_exists()? => false,
            Err(error) => {
                return files_in(&self.snapshot)?
                    .first()
                    .map(|it| Err(in_the_way(it)))
                    .ok_or(error);
            }
        };
        sync(&self.root)?;
        Ok(Ok(is_ours))
    }
}

fn is_abandoned(home: &Path) -> bool {
    let name = home.file_stem().unwrap_or_default().to_string_lossy();
    let age = || fs::metadata(home).ok()?.modified().ok()?.elapsed().ok();
    let has_had_time = home.join(FILES).exists() || age().is_some_and(|age| age > TIME_TO_LOCK);
    let is_free = || match File::options().write(true).open(home.join(LOCK)) {
        Ok(lock) => lock.try_lock().is_ok(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    uuid::Uuid::try_parse(&name).is_ok()
        && (home.extension().is_some_and(|it| it == REMOVED) || (has_had_time && is_free()))
}

/// Others may be removing it too.
fn remove(root: &Path, folder: &Path) -> io::Result<()> {
    let aside = root.join(DRAFTS).join(unique_name()).with_extension(REMOVED);
    fs::create_dir_all(root.join(DRAFTS))?;
    unless_missing(fs::rename(folder, &aside))?;
    unless_missing(sync(folder.parent().unwrap_or(root)))?;
    for manifest in [aside.join(FILE_NAME), aside.join(FILES).join(FILE_NAME)] {
        unless_missing(fs::remove_file(manifest))?;
    }
    unless_missing(fs::remove_dir_all(aside))
}

/// It follows no link. If the snapshot's folder is one, that is given as `.`.
fn files_in(snapshot: &Path) -> io::Result<Vec<String>> {
    if snapshot.is_symlink() {
        return Ok(vec![".".to_owned()]);
    }
    let mut paths = Vec::new();
    for name in names_in(snapshot)? {
        let inner = snapshot.join(&name);
        if name.starts_with("table=") && inner.is_dir() && !inner.is_symlink() {
            paths.extend(names_in(&inner)?.iter().map(|file| format!("{name}/{file}")));
        } else {
            paths.push(name);
        }
    }
    Ok(paths)
}

fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned())).collect(),
    }
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    blocking(work).await?.map_err(Error::transient)
}

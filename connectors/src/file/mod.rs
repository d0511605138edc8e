//! The file sink: rolling JSON Lines in a directory, each change exactly once.
//!
//! A commit is one file, in two phases. It is written and synced in the sink's hidden directory, the
//! runtime records its name, and then it is renamed into view. `directory` has the steps on disk.

mod directory;
mod receipt;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use bytesize::ByteSize;
use percent_encoding::percent_decode_str;
use prost::Message;

use self::directory::{Directory, Draft, Handle};
use crate::blocking::blocking;
use crate::format::{Format, Writer};
use crate::sink::{Delivery, Gathering, Holder, Identity, Progress, Session, Sink};
use crate::v1::Problem;
use crate::{Endpoint, Error, Result};

pub(crate) fn new(endpoint: Endpoint, identity: Identity) -> Result<Box<dyn Sink>> {
    let path = parse_url(&endpoint.url)?;
    if !identity.table_rules.is_empty() {
        return Err(Error::stop(
            "a file sink keeps no tables to rename or merge; leave the rules out",
        ));
    }
    let mut options = endpoint.options;
    let gathering = Gathering {
        bytes: options.take("roll_bytes", str::parse)?.unwrap_or(ByteSize::mib(64)).as_u64(),
        time: options
            .take("roll_interval", humantime::parse_duration)?
            .unwrap_or(Duration::from_secs(60)),
    };
    let format = Format::from_options(&mut options)?;
    options.finish()?;
    let directory = Arc::new(Directory::new(path, &identity));
    Ok(Box::new(FileSink { directory, gathering, format, pipeline: identity.pipeline }))
}

fn parse_url(url: &str) -> Result<PathBuf> {
    let path =
        url.strip_prefix("file://").filter(|path| path.starts_with('/') && !path.contains('?'));
    match path.map(|path| percent_decode_str(path).decode_utf8()) {
        Some(Ok(path)) if !path.contains('\0') => Ok(PathBuf::from(&*path)),
        _ => Err(Error::stop(
            "the URL is not that of a directory; write it like file:///var/changes, with an \
             absolute path, no host and no parameters",
        )),
    }
}

struct FileSink {
    directory: Arc<Directory>,
    gathering: Gathering,
    format: Format,
    pipeline: String,
}

#[async_trait]
impl Sink for FileSink {
    async fn check(&self) -> Result<Vec<Problem>> {
        let checked = on_disk(&self.directory, Directory::check).await;
        Ok(checked.err().into_iter().map(Problem::from).collect())
    }

    async fn open(&self, holder: Holder) -> Result<(Box<dyn Session>, Option<Progress>)> {
        let Holder { stream_id, generation, recorded, handle, .. } = holder;
        let last = handle.map(Handle::decode).transpose();
        let last = last.map_err(|_| {
            Error::stop("the sink's group is not a file sink's; add the sink afresh")
        })?;
        let is_restored = recorded.as_ref().is_none_or(|it| it.stream_id != stream_id);
        let open = move |directory: &Directory| {
            let (last, found) = if is_restored { directory.reconcile(last)? } else { (last, None) };
            Ok((directory.open(&stream_id, generation, last)?, found))
        };
        let (handle, found) = on_disk(&self.directory, open).await?;
        let recorded = found.or(recorded);
        let (directory, gathering) = (self.directory.clone(), self.gathering);
        let writer = self.format.writer(&self.pipeline);
        Ok((Box::new(FileSession { directory, gathering, writer, handle, draft: None }), recorded))
    }

    async fn clean_up(&self) -> Result<()> {
        on_disk(&self.directory, Directory::clean_up).await
    }
}

/// A draft that it leaves behind is removed by the next holder.
struct FileSession {
    directory: Arc<Directory>,
    gathering: Gathering,
    writer: Writer,
    /// Of the last commit.
    handle: Handle,
    draft: Option<Draft>,
}

#[async_trait]
impl Session for FileSession {
    async fn write(&mut self, deliveries: &[Delivery]) -> Result<()> {
        let (mut lines, mut first_offset) = (Vec::new(), None);
        for delivery in deliveries {
            self.writer.write(delivery, &mut lines)?;
            first_offset = first_offset.or((!lines.is_empty()).then_some(delivery.offset));
        }
        // Changes that give no line start no file.
        let Some(first_offset) = first_offset else { return Ok(()) };
        let (draft, last) = (self.draft.take(), self.handle.clone());
        let append = move |directory: &Directory| {
            let mut draft = draft.map_or_else(|| directory.start(&last, first_offset), Ok)?;
            directory.append(&mut draft, &lines).map(|()| draft)
        };
        self.draft = Some(on_disk(&self.directory, append).await?);
        Ok(())
    }

    /// There is a handle even with no file, since it also tells which directory is the sink's.
    async fn commit(&mut self, progress: &Progress) -> Result<Option<Bytes>> {
        self.handle.first_offset = None;
        if let Some(draft) = self.draft.take() {
            self.handle = on_disk(&self.directory, |directory| directory.seal(draft)).await?;
        }
        self.handle.progress = Some(progress.clone());
        Ok(Some(self.handle.encode_to_vec().into()))
    }

    async fn publish(&mut self) -> Result<()> {
        let handle = self.handle.clone();
        on_disk(&self.directory, move |directory| directory.publish(&handle)).await
    }

    fn gathering(&self) -> Gathering {
        self.gathering
    }
}

async fn on_disk<T: Send + 'static>(
    directory: &Arc<Directory>,
    work: impl FnOnce(&Directory) -> Result<T> + Send + 'static,
) -> Result<T> {
    let directory = directory.clone();
    blocking(move || work(&directory)).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_an_absolute_path() {
        assert_eq!(parse_url("file:///a%20b/c#d"), Ok(PathBuf::from("/a b/c#d")));
        for url in
            ["file://out", "file://./out", "file://", "file:///out?roll_bytes=1", "file:///%00"]
        {
            assert!(parse_url(url).is_err(), "{url}");
        }
    }
}

//! A snapshot on its way from one node to another.

use std::fs::File;
use std::io::{BufReader, Seek, Write};
use std::sync::Arc;

use forebay_proto::ApiError;
use futures::{Stream, TryStreamExt, stream};
use tokio::io::AsyncReadExt;
use tonic::Status;

use crate::disk::blocking;
use crate::error::IoContext;
use crate::pb::{Applied, SnapshotChunk};
use crate::store::{Store, checkpoint};

const CHUNK_BYTES: usize = 1024 * 1024;

/// A read that fails ends the stream early, and the receiver's checks refuse the file.
pub(crate) fn chunks(file: tokio::fs::File) -> impl Stream<Item = SnapshotChunk> {
    stream::unfold(file, |mut file| async move {
        let mut data = Vec::with_capacity(CHUNK_BYTES);
        file.read_buf(&mut data).await.ok().filter(|read| *read > 0)?;
        Some((SnapshotChunk { data: data.into(), ..Default::default() }, file))
    })
}

/// Puts the chunks into a file with no name, and checks it. Also returns what it covers.
pub(crate) async fn receive(
    store: Arc<Store>,
    mut chunks: impl Stream<Item = Result<SnapshotChunk, Status>> + Unpin,
) -> Result<(Applied, File), Status> {
    let mut draft = blocking(move || store.draft_snapshot()).await.map_err(ApiError::from)?;
    while let Some(chunk) = chunks.try_next().await? {
        let write = move || {
            draft.file.write_all(&chunk.data).or_cannot("write", draft.path()).map(|()| draft)
        };
        draft = blocking(write).await.map_err(ApiError::from)?;
    }
    // The draft's name goes here, and its contents live on for as long as the file is open.
    let verify = move || {
        let mut file = draft.file.try_clone().or_cannot("open", draft.path())?;
        file.rewind().or_cannot("read", draft.path())?;
        checkpoint::Reader::new(draft.path(), BufReader::new(&file))?
            .verify()
            .map(|applied| (applied, file))
    };
    Ok(blocking(verify).await.map_err(ApiError::from)?)
}

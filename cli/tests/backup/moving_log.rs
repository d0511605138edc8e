//! The purge and the cleaner against a backup that is slow to read.

use std::ops::Range;
use std::time::Duration;

use forebay_client::proto::v1::BackupRequest;
use forebay_client::proto::v1::backup_response::Part;
use forebay_client::{Backup, Client, Place};
use forebay_server::offline::{Object, check_backup};
use forebay_testkit::{create_trimming_stream, throughout, until};

use crate::support::*;

/// Well above what the connection holds for a caller who does not read.
const ROWS: u64 = 16 * ROWS_PER_MIB;

async fn begin(client: &Client) -> Backup {
    let mut backup = client.backup(BackupRequest::default());
    assert!(matches!(backup.next().await.unwrap(), Part::Start(_)));
    backup
}

/// Reads the rest, which must need no second start and lack nothing. Returns the offsets of `s`.
async fn finish(mut backup: Backup) -> Range<u64> {
    let (mut pages, mut end_index) = (Vec::new(), 0);
    loop {
        match backup.next().await.unwrap() {
            Part::Start(_) => panic!("the backup was overtaken"),
            Part::Checkpoint(page) => pages.push(page),
            Part::Entries(entries) => {
                end_index = entries.end_index;
                pages.push(entries.page);
            }
            Part::End(_) => break,
        }
    }
    let objects = pages.into_iter().map(|bytes| Ok(Object { name: "a page".into(), bytes }));
    let contents = check_backup::<forebay_server::Error>(objects, end_index).unwrap();
    assert!(contents.unreadable.is_empty(), "{contents:?}");
    contents.streams.into_iter().find(|it| it.stream == "s").unwrap().offsets
}

async fn consume_all(client: &Client) {
    client.seek_group("s", "g", Place::End).await.unwrap();
    until("a trim", async || client.stream("s").await.unwrap().bytes == 0).await;
}

#[tokio::test]
async fn what_it_has_yet_to_send_is_neither_purged_nor_cleaned_until_it_ends() {
    let (_cluster, client, _) = start(1).await;
    create_trimming_stream(&client, "s").await;
    append(&client, "s", 0..ROWS).await;
    let backup = begin(&client).await;
    consume_all(&client).await;
    // The cleaner looks every three seconds.
    throughout(Duration::from_secs(4), async || assert!(log_bytes(&client).await > 4 * MIB)).await;
    assert_eq!(finish(backup).await, 0..ROWS);
    until("a purge", async || log_bytes(&client).await < 2 * MIB).await;
}

#[tokio::test]
async fn its_cut_moves_on_to_when_the_stubs_that_it_meets_were_found_dead() {
    let (cluster, client, _) = start(1).await;
    create_trimming_stream(&client, "s").await;
    append(&client, "kept", 0..ROWS).await;
    append(&client, "s", 0..4 * ROWS_PER_MIB).await;
    consume_all(&client).await;
    until("the cleaner", async || log_bytes(&client).await < 19 * MIB).await;
    // Until then the latest entries are read from memory, as they were written.
    cluster.node(0).restart().await;

    let backup = begin(&client).await;
    append(&client, "s", 4 * ROWS_PER_MIB..ROWS).await;
    assert_eq!(finish(backup).await, 4 * ROWS_PER_MIB..ROWS);
}

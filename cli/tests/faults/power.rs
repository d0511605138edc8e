//! Power cuts.

use crate::sandboxed::sandboxed;
use crate::support::*;

#[test]
fn commits_stay_within_the_log_and_no_offset_is_reused() {
    sandboxed(async |sandbox, dir| {
        let (lab, client) = start(three_nodes(dir), sandbox).await;
        for round in 0..3 {
            let (start, committed, end) = (100 * round, 100 * round + 90, 100 * round + 100);
            append(&open_producer(&client).await, start..end).await;
            consume_to(&client, committed).await;

            lab.cut_power(&lab.everyone()).await.unwrap();
            // Any majority must know it all.
            let late = round as usize;
            lab.start_nodes(&lab.others(&[late])).await.unwrap();

            assert_eq!(client.group("s", "g").await.unwrap().offset, committed);
            assert_eq!(client.stream("s").await.unwrap().end_offset, end);
            lab.start_nodes(&[late]).await.unwrap();
            assert_every_node_serves(&lab, committed..end).await;
        }
    });
}

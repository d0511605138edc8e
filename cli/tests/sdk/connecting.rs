//! Finding a server, and keeping to one cluster.

use std::time::Duration;

use forebay_client::{Client, ClientOptions, Reason};
use forebay_testkit::{Address, within};
use tokio::net::TcpListener;

use crate::support::{refused, start};

#[tokio::test]
async fn connecting_to_nothing_names_each_address_and_its_cause() {
    let (closed, silent) = (Address::reserve(), Address::reserve());
    let _listener = TcpListener::bind(silent.as_str()).await.unwrap();

    let connect = Client::connect([closed.as_str(), silent.as_str()]);
    let error = within("the failure", connect).await.unwrap_err();

    let message = error.to_string();
    assert!(message.contains(&format!("{closed}: Connection refused")), "{message}");
    assert!(message.contains(&format!("{silent}: timed out")), "{message}");
    assert!(error.is_retryable() && !error.may_have_written());
}

#[tokio::test]
async fn a_bad_or_missing_address_is_refused() {
    refused(Client::connect(["localhost"]).await, Reason::InvalidRequest);
    refused(Client::connect([""; 0]).await, Reason::InvalidRequest);
}

#[tokio::test]
async fn servers_that_do_not_answer_are_passed_over() {
    let (cluster, _) = start(1).await;
    let (closed, silent) = (Address::reserve(), Address::reserve());
    let _listener = TcpListener::bind(silent.as_str()).await.unwrap();

    let servers = [closed.as_str(), silent.as_str(), &cluster.node(0).url()];
    let client = Client::connect(servers).await.unwrap();
    assert_eq!(client.streams().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_new_cluster_at_the_same_address_is_refused() {
    let (cluster, client) = start(1).await;
    assert_eq!(client.cluster_id(), Some(cluster.status().await.cluster_id));

    cluster.node(0).wipe();
    cluster.node(0).start().await;
    cluster.settle().await;

    refused(client.ensure_stream("s").await, Reason::WrongCluster);
    assert_eq!(cluster.client().await.streams().await.unwrap(), []);
}

#[tokio::test]
async fn a_call_gives_up_after_retry_for() {
    let (cluster, _) = start(1).await;
    let options = ClientOptions::default().retry_for(Duration::from_millis(300));
    let client = Client::connect_with(cluster.addresses(), options).await.unwrap();
    cluster.node(0).kill();

    let error = within("the query", client.stream("s")).await.unwrap_err();
    assert!(error.is_retryable() && !error.may_have_written(), "{error}");
    // By now the old connection is known to be gone, so nothing of this write can have been sent.
    let error = within("the write", client.delete_stream("s")).await.unwrap_err();
    assert!(error.is_retryable() && !error.may_have_written(), "{error}");
    assert!(error.to_string().contains(cluster.node(0).address()), "{error}");
}

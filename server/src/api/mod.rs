//! The public gRPC services, and the routes of the node's one port.
//!
//! A service checks a request, turns it into a command, and describes the outcome. Unless it says
//! otherwise it runs on the leader: [`gate`] sends it there.

mod append;
mod cluster;
mod gate;
mod groups;
mod mirrors;
mod pipelines;
mod producers;
mod read;
mod request;
mod streams;
mod tokens;

use std::sync::Arc;

use axum::Router;
use forebay_proto::limits::MAX_REQUEST_BYTES;
use forebay_proto::v1::cluster_server::ClusterServer;
use forebay_proto::v1::groups_server::GroupsServer;
use forebay_proto::v1::mirrors_server::MirrorsServer;
use forebay_proto::v1::pipelines_server::PipelinesServer;
use forebay_proto::v1::producers_server::ProducersServer;
use forebay_proto::v1::streams_server::StreamsServer;
use forebay_proto::v1::tokens_server::TokensServer;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::{Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use self::gate::Gate;
pub(crate) use self::mirrors::Relay;
pub(crate) use self::read::ReadBudget;
use crate::cluster::MAX_MESSAGE_BYTES;
use crate::cluster::service::PeerService;
use crate::error::{Error, Result};
use crate::health::Health;
use crate::host::Host;
use crate::metrics;
use crate::node::NodeSlot;
use crate::pb::peer_server::PeerServer;
use crate::security::guard;

type Answer<T> = Result<Response<T>, Status>;

/// Implements every public service. It finds the node and the caller in the request.
#[derive(Clone, Copy)]
struct Api;

const SERVICES: [&str; 7] = [
    <ClusterServer<Api> as NamedService>::NAME,
    <GroupsServer<Api> as NamedService>::NAME,
    <MirrorsServer<Api> as NamedService>::NAME,
    <PipelinesServer<Api> as NamedService>::NAME,
    <ProducersServer<Api> as NamedService>::NAME,
    <StreamsServer<Api> as NamedService>::NAME,
    <TokensServer<Api> as NamedService>::NAME,
];

/// Returns the routes, and a task that keeps the answers about health truthful.
pub(crate) fn routes(
    host: Arc<Host>,
    node: NodeSlot,
    outside: Router,
) -> Result<(Router, impl Future<Output = ()>)> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(forebay_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let no_reflection = |error| Error::Stopped(format!("cannot set up gRPC reflection: {error}"));
    let (reporter, health_service) = tonic_health::server::health_reporter();
    let peers = PeerService { host: host.clone(), node: node.clone() };
    let grpc = Routes::new(ClusterServer::new(Api))
        .add_service(GroupsServer::new(Api))
        .add_service(MirrorsServer::new(Api).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(PipelinesServer::new(Api))
        .add_service(ProducersServer::new(Api).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(StreamsServer::new(Api))
        .add_service(TokensServer::new(Api))
        .add_service(PeerServer::new(peers).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(health_service)
        .add_service(reflection().build_v1().map_err(no_reflection)?)
        .add_service(reflection().build_v1alpha().map_err(no_reflection)?);

    let health = Health::new(host.clone(), node.clone());
    let gate = Gate { host, node };
    let router: Router = grpc
        .into_axum_router()
        .layer(axum::middleware::map_response(read::deliver))
        .merge(health.routes())
        .merge(metrics::routes(health.clone()))
        .layer(axum::middleware::from_fn_with_state(gate.clone(), gate::handle));
    let router = guard::around(gate.host.clone(), gate.node.clone(), router, outside)
        .layer(axum::middleware::from_fn_with_state(gate.host, metrics::count_calls));
    Ok((router, async move {
        tokio::join!(health.watch(), report_health(&health, reporter));
    }))
}

async fn report_health(health: &Health, reporter: HealthReporter) {
    let mut reported = None;
    loop {
        let status = match health.readiness() {
            Ok(()) => ServingStatus::Serving,
            Err(_) => ServingStatus::NotServing,
        };
        if reported.replace(status) != Some(status) {
            for service in SERVICES.into_iter().chain([""]) {
                reporter.set_service_status(service, status).await;
            }
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

//! Every RPC and every HTTP route, with no token, a wrong one and too few rights.
//!
//! The RPCs come from the descriptors, and the routes from the binary and the guard's table. Each must
//! refuse unless it is listed here, so a new one that is left unguarded fails this test.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use forebay_client::proto::FILE_DESCRIPTOR_SET;
use forebay_client::{GroupConfig, Place, ProducerOptions, Reason};
use forebay_server::INTERNAL_DESCRIPTOR_SET;
use forebay_testkit::Cluster;
use prost::Message;
use prost::encoding::{bytes, string};
use prost_types::field_descriptor_proto::Type;
use prost_types::{FileDescriptorProto, FileDescriptorSet};
use reqwest::{Method, StatusCode};
use serde_json::json;
use tonic::Code;

use crate::support::*;

/// The name of a stream, a group and a producer, and the start of a pipeline's.
const VAULT: &str = "vault";

/// These answer any valid token, with only what it may see.
const FOR_ANY_TOKEN: &[&str] = &[
    "Streams/ListStreams",
    "Producers/ListProducers",
    "Pipelines/ListPipelines",
    "Cluster/GetStatus",
    "Tokens/WhoAmI",
    "Health/Check",
    "Health/Watch",
    "ServerReflection/ServerReflectionInfo",
];
const FOR_READERS: &[&str] = &[
    "Streams/GetStream",
    "Streams/Read",
    "Streams/GetRunway",
    "Streams/GetSchema",
    "Streams/ListSchemas",
    "Groups/CreateGroup",
    "Groups/GetGroup",
    "Groups/ListGroups",
    "Groups/UpdateGroup",
    "Groups/SeekGroup",
    "Groups/DeleteGroup",
    "Groups/AcquireGroup",
    "Groups/RenewGroup",
    "Groups/ReleaseGroup",
    "Groups/CommitGroup",
    "Pipelines/GetPipeline",
    "Mirrors/QueryMirror",
];
/// The other calls of `Producers` name one that is not the writer's.
const FOR_WRITERS: &[&str] = &["Streams/GetStream", "Streams/CreateStream"];

/// The server serves no path of its own but those quoted here.
const GUARDS_TABLE: &str = include_str!("../../../server/src/security/table.rs");
const PUBLIC_ROUTES: &[&str] = &["GET /healthz", "GET /readyz", "GET /", "GET /console/{*file}"];
const ROUTES_FOR_ANY_TOKEN: &[&str] =
    &["GET /console/api/overview", "GET /console/api/cluster", "GET /console/api/streams"];
/// The console's actions name a group here, which is no sink's.
const ROUTES_FOR_READERS: &[&str] = &[
    "GET /metrics",
    "GET /v1/streams/{stream}",
    "GET /v1/streams/{stream}/records",
    "GET /v1/streams/{stream}/groups/{group}",
    "POST /v1/streams/{stream}/groups/{group}/acquire",
    "POST /v1/streams/{stream}/groups/{group}/commit",
    "GET /console/api/stream",
    "GET /console/api/records",
    "GET /console/api/tables",
    "GET /console/api/history",
    "GET /console/api/move",
    "POST /console/api/seek",
    "POST /console/api/pause",
    "POST /console/api/resume",
];
const ROUTES_FOR_WRITERS: &[&str] = &[
    "GET /v1/streams/{stream}",
    "POST /v1/streams/{stream}/records",
    "POST /v1/debezium/{stream}",
];

struct Rpc {
    path: String,
    /// It says [`VAULT`] wherever it can name something.
    request: Vec<u8>,
}

impl Rpc {
    fn is_among(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.path.ends_with(&format!(".{name}")))
    }
}

fn rpcs() -> Vec<Rpc> {
    let sets = [
        FILE_DESCRIPTOR_SET,
        INTERNAL_DESCRIPTOR_SET,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let files = sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file);
    let files: Vec<_> = files.collect();
    let mut rpcs = Vec::new();
    for file in &files {
        for (service, method) in
            file.service.iter().flat_map(|s| s.method.iter().map(move |m| (s, m)))
        {
            let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
            rpcs.push(Rpc { path, request: naming_the_vault(&files, method.input_type()) });
        }
    }
    rpcs
}

fn naming_the_vault(files: &[FileDescriptorProto], type_name: &str) -> Vec<u8> {
    let mut messages = files.iter().flat_map(|f| f.message_type.iter().map(move |m| (f, m)));
    let found = messages.find(|(f, m)| format!(".{}.{}", f.package(), m.name()) == type_name);
    let mut encoded = Vec::new();
    for field in &found.expect(type_name).1.field {
        let tag = field.number() as u32;
        match (field.r#type(), field.name()) {
            (Type::String, "stream" | "group" | "producer" | "pipeline" | "name" | "id") => {
                string::encode(tag, &VAULT.to_owned(), &mut encoded);
            }
            (Type::Message, "writes") => {
                bytes::encode(tag, &naming_the_vault(files, field.type_name()), &mut encoded);
            }
            _ => {}
        }
    }
    encoded
}

fn mentions_the_vault(answer: &[u8]) -> bool {
    String::from_utf8_lossy(answer).contains(VAULT)
}

/// The binary lists what goes through `Routes`, so the walk is whole only if nothing goes around it.
#[test]
fn only_the_listing_router_adds_routes() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let calls = [".route(", ".route_service(", ".nest(", ".nest_service(", ".fallback_service("];
    let (mut paths, mut adding) = (vec![root.join("cli/src"), root.join("connectors/src")], vec![]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|it| it == "rs") {
            let code = fs::read_to_string(&path).unwrap();
            if code.contains("axum") && calls.iter().any(|call| code.contains(call)) {
                adding.push(path);
            }
        }
    }
    assert_eq!(adding, [root.join("connectors/src/http/routes.rs")]);
}

#[tokio::test]
async fn every_rpc_and_route_refuses_no_token_a_wrong_one_and_too_few_rights() {
    let cluster = secure_node(&["--no-tasks"]).await;
    let admin = cluster.client().await;
    admin.ensure_stream(VAULT).await.unwrap();
    admin.create_group(VAULT, VAULT, Place::Start, GroupConfig::default()).await.unwrap();
    admin.producer(ProducerOptions::named(VAULT)).await.unwrap();
    paused_pipeline(&admin, "vault-pipeline").await;
    // It has every right, so only a look at the names in a request can refuse it.
    let outsider = cluster.token("outsider", &["--admin", "elsewhere*"]).await;
    let reader = cluster.token("reader", &["--read", "*"]).await;
    let writer = cluster.token("writer", &["--write", "*"]).await;
    walk_routes(&cluster, [&outsider, &reader, &writer]).await;
    walk_rpcs(&cluster, [&outsider, &reader, &writer]).await;
}

async fn walk_rpcs(cluster: &Cluster, [outsider, reader, writer]: [&str; 3]) {
    let admin = cluster.token("admin", &["--admin", "*"]).await;
    let client = stranger(cluster.node(0), &cluster.ca_file());
    let node = cluster.node(0).channel();
    let rpcs = rpcs();
    for name in [FOR_ANY_TOKEN, FOR_READERS, FOR_WRITERS, &["Peer/Replicate"]].concat() {
        assert!(rpcs.iter().any(|rpc| rpc.is_among(&[name])), "there is no {name}");
    }

    for rpc @ Rpc { path, request } in &rpcs {
        // No body is ever sent, so these are refused before one is read.
        let callers = [None, Some(WRONG_TOKEN), Some("secret")].map(|token| (&client, token));
        for (channel, token) in callers.into_iter().chain([(&node, Some(WRONG_TOKEN))]) {
            let outcome = call(channel, path, token, None).await;
            assert_eq!(reason(&outcome), Some(Reason::Unauthenticated), "{path}: {outcome:?}");
        }
        for (token, allowed) in [(outsider, &[][..]), (reader, FOR_READERS), (writer, FOR_WRITERS)]
        {
            // A node's certificate adds nothing to a token.
            for channel in [&client, &node] {
                let outcome = call(channel, path, Some(token), Some(request.clone())).await;
                let is_allowed = rpc.is_among(FOR_ANY_TOKEN) || rpc.is_among(allowed);
                let is_denied = reason(&outcome) == Some(Reason::PermissionDenied);
                assert_eq!(is_denied, !is_allowed, "{path}, of {allowed:?}: {outcome:?}");
                let leaks = token != reader && !rpc.is_among(allowed);
                assert!(!(leaks && outcome.is_ok_and(|it| mentions_the_vault(&it))), "{path}");
            }
        }
    }
    // Last, since these take effect.
    for Rpc { path, request } in &rpcs {
        let by_token = call(&client, path, Some(&admin), Some(request.clone())).await;
        let is_for_nodes = path.starts_with("/forebay.internal.");
        assert_eq!(reason(&by_token) == Some(Reason::PermissionDenied), is_for_nodes, "{path}");
        let by_node = call(&node, path, None, Some(request.clone())).await;
        let refusals = [Code::Unimplemented, Code::Unauthenticated, Code::PermissionDenied];
        let code = by_node.err().map_or(Code::Ok, |status| status.code());
        assert!(!refusals.contains(&code), "{path} gives a node {code:?}; is it in the table?");
    }
}

async fn walk_routes(cluster: &Cluster, [outsider, reader, writer]: [&str; 3]) {
    let listed = cluster.cli(["routes"]).succeeds().await;
    let rpcs = rpcs();
    let is_grpc = |text: &str| text == "/forebay.v1." || rpcs.iter().any(|rpc| rpc.path == text);
    let is_route = |text: &&str| text.starts_with('/') && !is_grpc(text);
    let own = GUARDS_TABLE.split('"').skip(1).step_by(2).filter(is_route);
    let own: Vec<_> = own.map(|path| format!("GET {path}")).collect();
    let routes: BTreeSet<_> = listed.text().lines().chain(own.iter().map(String::as_str)).collect();
    let for_all = [PUBLIC_ROUTES, ROUTES_FOR_ANY_TOKEN].concat();
    for route in [&for_all[..], ROUTES_FOR_READERS, ROUTES_FOR_WRITERS].concat() {
        assert!(routes.contains(route), "there is no {route}");
    }
    let http = cluster.http();
    // What no route takes is not served by a fallback either.
    for (path, status) in [
        ("/v1", StatusCode::NOT_FOUND),
        ("/v1/producers/vault/open", StatusCode::METHOD_NOT_ALLOWED),
    ] {
        let response = http.get(format!("{}{path}", cluster.node(0).url())).send().await;
        assert_eq!(response.unwrap().status(), status, "{path}");
    }
    for route in routes {
        let (method, pattern) = route.split_once(' ').unwrap();
        let fill = |part| match part {
            "{*file}" => "route.js",
            part if part.starts_with('{') => VAULT,
            part => part,
        };
        let path = pattern.split('/').map(fill).collect::<Vec<_>>().join("/");
        let query = match path.as_str() {
            path if path.ends_with("/commit") => "?offset=0",
            path if path.starts_with("/console/") => "?stream=vault&group=vault&to=now&table=t",
            _ => "",
        };
        let request = |token: Option<&str>| {
            let url = format!("{}{path}{query}", cluster.node(0).url());
            let mut request = http.request(method.parse().unwrap(), url);
            if method != Method::GET {
                let body = json!({"stream": VAULT, "sink": "out", "group": VAULT, "offset": "0"});
                request = request.header("content-type", "application/json").body(body.to_string());
            }
            token.into_iter().fold(request, |request, token| request.bearer_auth(token))
        };
        for token in [None, Some(WRONG_TOKEN), Some("secret"), Some(outsider)] {
            let response = request(token).send().await.unwrap();
            let (status, body) = (response.status(), response.text().await.unwrap());
            let is_valid = token == Some(outsider);
            let expected = match is_valid {
                _ if PUBLIC_ROUTES.contains(&route) => StatusCode::OK,
                true if ROUTES_FOR_ANY_TOKEN.contains(&route) => StatusCode::OK,
                true => StatusCode::FORBIDDEN,
                false => StatusCode::UNAUTHORIZED,
            };
            assert_eq!(status, expected, "{route} with {token:?}: {body}");
            assert!(
                !(status.is_success() && mentions_the_vault(body.as_bytes())),
                "{route}: {body}"
            );
        }
        // These have the right stream, so a route that asks for the wrong right lets them in.
        for (token, allowed) in [(reader, ROUTES_FOR_READERS), (writer, ROUTES_FOR_WRITERS)] {
            let status = request(Some(token)).send().await.unwrap().status();
            let is_allowed = for_all.contains(&route) || allowed.contains(&route);
            let is_denied = status == StatusCode::FORBIDDEN;
            assert_eq!(is_denied, !is_allowed, "{route}, of {allowed:?}: {status}");
        }
        if !["GET /healthz", "GET /readyz"].contains(&route) {
            let foreign = request(None).header("origin", "https://other.example").send().await;
            assert_eq!(foreign.unwrap().status(), StatusCode::FORBIDDEN, "{route}");
        }
    }
}

//! Counts the calls that clients make, and how they fail.

use std::fmt;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use forebay_proto::ApiError;
use forebay_proto::v1::Reason;
use http_body_util::BodyExt;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tonic::{Code, Status};

use super::page::{Page, enum_label};
use crate::host::Host;
use crate::security::table::{PUBLIC_PREFIX, rule};

/// What nodes and tools say to each other is not counted.
const OTHER_RPC_PREFIXES: [&str; 2] = ["/forebay.internal.", "/grpc."];
/// A request counts toward the first of these that its path starts with.
const ROUTES: [&str; 7] =
    ["/healthz", "/readyz", "/metrics", "/v1/debezium", "/v1", "/console", "/"];

type Counters<const LABELS: usize> = Family<[(&'static str, String); LABELS], Counter>;

#[derive(Default)]
pub(super) struct Calls {
    rpcs: Counters<1>,
    rpc_errors: Counters<2>,
    http: Counters<2>,
}

impl Calls {
    pub fn write(&self, page: &mut Page) -> fmt::Result {
        let help = "gRPC calls. One that is passed on to the leader counts there too.";
        page.meter("forebay_rpc_requests", help, &self.rpcs)?;
        page.meter("forebay_rpc_errors", "gRPC calls that ended in an error.", &self.rpc_errors)?;
        page.meter("forebay_http_requests", "HTTP requests, by their status.", &self.http)
    }

    /// Returns whether `headers` end the call.
    fn note_status(&self, method: &str, headers: &HeaderMap) -> bool {
        let Some(status) = Status::from_header_map(headers) else { return false };
        if status.code() != Code::Ok {
            let reason =
                ApiError::from_status(&status).map_or(Reason::Unspecified, |it| it.reason());
            let reason = enum_label("REASON_", reason.as_str_name());
            self.rpc_errors.get_or_create(&[("method", method.into()), ("reason", reason)]).inc();
        }
        true
    }
}

/// It goes outside the guard, so as to see its refusals.
pub(crate) async fn count_calls(
    State(host): State<Arc<Host>>,
    request: Request,
    next: Next,
) -> Response {
    let (calls, path) = (&host.meters.calls, request.uri().path());
    if OTHER_RPC_PREFIXES.iter().any(|prefix| path.starts_with(prefix)) {
        return next.run(request).await;
    }
    let Some(method) = path.strip_prefix(PUBLIC_PREFIX) else {
        let route = ROUTES.into_iter().find(|route| path.starts_with(route)).unwrap_or("/");
        let response = next.run(request).await;
        let code = response.status().as_str().to_owned();
        calls.http.get_or_create(&[("route", route.into()), ("code", code)]).inc();
        return response;
    };
    let method = if rule(path).is_some() { method } else { "unknown" }.to_owned();
    calls.rpcs.get_or_create(&[("method", method.clone())]).inc();
    let response = next.run(request).await;
    if calls.note_status(&method, response.headers()) {
        return response;
    }
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            if let Some(trailers) = frame.trailers_ref() {
                host.meters.calls.note_status(&method, trailers);
            }
            frame
        }))
    })
}

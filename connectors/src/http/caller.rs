//! The way from a route to its node, and who is asking.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use forebay_client::{Client, Reason};
use tokio::sync::{Semaphore, SetOnce};
use tokio::time::timeout;

use super::Refusal;
use super::body::BUDGET_BYTES;
use crate::v1::Right;

/// A request that comes while the node is starting waits this long for it.
const START_PATIENCE: Duration = Duration::from_secs(10);

/// What every route of one node shares. Clones are cheap.
#[derive(Clone)]
pub struct Gateway {
    client: Arc<SetOnce<Client>>,
    needs_tokens: bool,
    pub(super) body_budget: Arc<Semaphore>,
}

impl Gateway {
    pub fn new(needs_tokens: bool) -> Self {
        let body_budget = Arc::new(Semaphore::new(BUDGET_BYTES));
        Self { client: Arc::default(), needs_tokens, body_budget }
    }

    /// Gives it its client of the node, once that listens.
    pub fn attach(&self, client: Client) {
        let _ = self.client.set(client);
    }

    pub(crate) fn needs_tokens(&self) -> bool {
        self.needs_tokens
    }

    /// A client with the node's own rights, which are all. Check the caller's before using it.
    pub async fn own_client(&self) -> Result<Client, Refusal> {
        let client = timeout(START_PATIENCE, self.client.wait()).await.cloned();
        client.map_err(|_| Refusal::unavailable("this node is starting; try again or try another"))
    }

    /// Refuses a request whose token is needed and missing. One that is wrong fails when it is used.
    pub async fn caller(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        if !self.needs_tokens {
            return Ok(Caller { client: self.own_client().await?, has_token: false });
        }
        let token = bearer(headers).ok_or_else(|| {
            let message = "this cluster needs a token; send `Authorization: Bearer TOKEN`";
            Refusal::new(Reason::Unauthenticated, message)
        })?;
        Ok(Caller { client: self.own_client().await?.with_token(token), has_token: true })
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Gateway {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let gateway = parts.extensions.get::<Self>().cloned();
        gateway.ok_or_else(|| Refusal::new(Reason::Internal, "this route has no gateway"))
    }
}

/// Whoever sent a request.
pub struct Caller {
    client: Client,
    has_token: bool,
}

impl Caller {
    /// A client with the caller's rights and no others.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// For a check that must come before work, such as reading a body.
    pub async fn require(&self, right: Right, stream: &str) -> Result<(), Refusal> {
        if self.has_token {
            self.client.who_am_i().await?.require(right, stream)?;
        }
        Ok(())
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        Gateway::from_request_parts(parts, state).await?.caller(&parts.headers).await
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

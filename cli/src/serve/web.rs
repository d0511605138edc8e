//! The HTTP routes that the binary adds to a node's own, and their way to that node.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use clap::Args;
use forebay_client::{Client, ClientOptions};
use forebay_connectors::debezium::ingest;
use forebay_connectors::http::{Gateway, Refusal, Routes};
use forebay_connectors::signature::Secret;

use crate::{console, output, rest};

const CONNECT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct WebArgs {
    /// A file with the secret that Debezium Server signs its requests with; unsigned ones are refused
    #[arg(long, value_name = "FILE")]
    debezium_secret_file: Option<PathBuf>,
    /// The secret itself; give it through the environment, where `ps` does not show it
    #[arg(
        long,
        value_name = "SECRET",
        conflicts_with = "debezium_secret_file",
        hide_env_values = true
    )]
    debezium_secret: Option<String>,
}

impl WebArgs {
    pub async fn router(self, gateway: Gateway) -> Result<Router> {
        let secret = match &self.debezium_secret_file {
            Some(path) => {
                let text = tokio::fs::read_to_string(path).await;
                Some(text.with_context(|| format!("cannot read {}", path.display()))?)
            }
            None => self.debezium_secret,
        };
        let secret = secret.map(|text| text.trim_start_matches('\u{FEFF}').trim().parse());
        let secret = secret.transpose().context("Debezium's secret is not valid")?;
        let router = routes(secret).into_router(gateway);
        Ok(router.method_not_allowed_fallback(wrong_method).fallback(no_route))
    }
}

fn routes(debezium_secret: Option<Secret>) -> Routes {
    rest::routes().merge(ingest::routes(debezium_secret)).merge(console::routes())
}

pub fn print_routes() -> Result<()> {
    let lines = Vec::from_iter(routes(None).list().iter().map(|(it, path)| format!("{it} {path}")));
    output::print_lines(&lines.join("\n"))
}

/// Gives the gateway its client, once the node at `address` answers, and then tidies up after ingest.
pub async fn attach(gateway: Gateway, address: String, options: ClientOptions) {
    loop {
        match Client::connect_with([&address], options.clone()).await {
            Ok(client) => {
                gateway.attach(client.clone());
                ingest::sweep(client).await;
            }
            Err(error) => tracing::debug!(%error, "the HTTP routes cannot reach their node yet"),
        }
        tokio::time::sleep(CONNECT_INTERVAL).await;
    }
}

async fn no_route(uri: Uri) -> Refusal {
    let message = format!(
        "there is nothing at {}; records are at /v1/streams/STREAM/records, and Debezium posts to \
         /v1/debezium/STREAM",
        uri.path()
    );
    Refusal::invalid(message).with_status(StatusCode::NOT_FOUND)
}

async fn wrong_method(method: Method, uri: Uri) -> Refusal {
    Refusal::invalid(format!("{} does not take {method}; see the Allow header", uri.path()))
        .with_status(StatusCode::METHOD_NOT_ALLOWED)
}

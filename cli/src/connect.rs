//! How a client command finds the cluster, and shows who it is.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use forebay_client::{Client, ClientOptions, Reason, Tls};

use crate::exit::Usage;

#[derive(Args)]
pub struct Servers {
    /// The nodes that a client command may call, as host:port; any one that answers will do
    #[arg(
        long,
        global = true,
        env = "FOREBAY_SERVER",
        default_value = "127.0.0.1:7400",
        value_name = "A,B,C",
        help_heading = "Connection"
    )]
    server: String,
    /// For a secure cluster: a token from `forebay token create`. Others on this machine can see a
    /// flag, so prefer the variable
    #[arg(
        long,
        global = true,
        env = "FOREBAY_TOKEN",
        hide_env_values = true,
        help_heading = "Connection"
    )]
    token: Option<String>,
    /// For a secure cluster: its ca.crt. Without it, an https:// address uses this machine's CAs
    #[arg(
        long,
        global = true,
        env = "FOREBAY_TLS_CA",
        value_name = "FILE",
        help_heading = "Connection"
    )]
    tls_ca: Option<PathBuf>,
    /// In place of --tls-ca: a node's certificates, which make a command with no token an admin's
    #[arg(
        long,
        global = true,
        env = "FOREBAY_TLS_DIR",
        value_name = "DIR",
        help_heading = "Connection"
    )]
    tls_dir: Option<PathBuf>,
}

impl Servers {
    pub fn addresses(&self) -> Result<Vec<String>> {
        let addresses = self.server.split(',').map(str::trim).filter(|address| !address.is_empty());
        let addresses: Vec<_> = addresses.map(str::to_owned).collect();
        if addresses.is_empty() {
            // The default could be the wrong cluster for a script whose variable is unset.
            bail!(Usage::new("--server or FOREBAY_SERVER is empty; give host:port, or several"));
        }
        Ok(addresses)
    }

    pub fn options(&self) -> Result<ClientOptions> {
        let mut options = ClientOptions::default();
        // Also an empty one: a script whose variable is unset must not gain a node's rights.
        if let Some(token) = &self.token {
            options = options.token(token);
        }
        Ok(match (&self.tls_dir, &self.tls_ca) {
            (Some(dir), _) => options.tls(Tls::node_dir(dir).context("--tls-dir")?),
            (None, Some(file)) => options.tls(Tls::ca_file(file).context("--tls-ca")?),
            (None, None) => options,
        })
    }

    pub async fn connect(&self) -> Result<Client> {
        Client::connect_with(self.addresses()?, self.options()?).await.map_err(|error| {
            if error.is_retryable() {
                anyhow!("{error}\nTo call other nodes, give --server or set FOREBAY_SERVER.")
            } else if error.reason() == Some(Reason::InvalidRequest) {
                Usage::new(format!("--server or FOREBAY_SERVER: {error}")).into()
            } else {
                error.into()
            }
        })
    }
}

/// A client's, which `serve` does not take.
pub const CREDENTIAL_FLAGS: [&str; 2] = ["token", "tls-ca"];

/// For `serve`, where these flags would look as if they protected the node. Their variables may well
/// be set in the shell that starts one.
pub fn refuse_credentials(matches: &ArgMatches) -> Result<()> {
    for flag in CREDENTIAL_FLAGS {
        if matches.value_source(&flag.replace('-', "_")) == Some(ValueSource::CommandLine) {
            bail!(Usage::new(format!(
                "--{flag} is for clients, and does not protect a node; secure one with --tls-dir"
            )));
        }
    }
    Ok(())
}

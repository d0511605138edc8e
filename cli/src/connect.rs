//! How a client command finds the cluster.

use anyhow::{Result, anyhow, bail};
use clap::Args;
use forebay_client::Client;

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

    pub async fn connect(&self) -> Result<Client> {
        Client::connect(self.addresses()?).await.map_err(|error| {
            if error.is_retryable() {
                anyhow!("{error}\nTo call other nodes, give --server or set FOREBAY_SERVER.")
            } else {
                Usage::new(format!("--server or FOREBAY_SERVER: {error}")).into()
            }
        })
    }
}

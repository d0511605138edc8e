//! What an operator does to a cluster: replacing, removing and adding nodes, and moving leadership.

use std::time::Duration;

use anyhow::Result;
use forebay_client::{Client, ClientOptions, ClusterStatus};
use rand::prelude::*;
use tokio::time::timeout;

use super::{Fault, Nemesis, hold, names};

const RETRY_FOR: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(8);

impl Nemesis<'_> {
    pub(super) async fn wipe(&self, victim: usize, rng: &mut StdRng) -> Result<()> {
        let _span = self.begin(Fault::Wipe, names(&[victim]));
        self.stop_node(victim).await?;
        hold(rng, 0..1000).await;
        self.restart_empty(victim).await
    }

    pub(super) async fn remove_and_add(&self, victim: usize, rng: &mut StdRng) -> Result<()> {
        let address = self.lab.nodes()[victim].address();
        let returns_empty = rng.random();
        self.removed.borrow_mut().insert(victim);
        let removal = self.operate(async |client| client.remove_member(&address).await).await;
        if removal.is_some() {
            let how = if returns_empty { "empty" } else { "with its data" };
            let detail = format!("{} leaves, and returns {how}", names(&[victim]));
            let _span = self.begin(Fault::Membership, detail);
            hold(rng, 300..2000).await;
            if returns_empty {
                self.stop_node(victim).await?;
                self.restart_empty(victim).await?;
            }
        }
        // If this fails too, `settle` sees to it.
        self.operate(async |client| client.add_member(&address).await).await;
        Ok(())
    }

    pub(super) async fn add_removed_nodes(&self, status: &ClusterStatus) {
        for node in self.removed.clone().into_inner() {
            let address = self.lab.nodes()[node].address();
            if status.members.iter().all(|member| member.address != address) {
                self.operate(async |client| client.add_member(&address).await).await;
            }
        }
    }

    pub(super) async fn transfer_leader(&self, rng: &mut StdRng) -> Result<()> {
        for _ in 0..rng.random_range(1..=3) {
            let Some(&heir) = self.line_up(rng, 1.0).await.last() else { break };
            let address = self.lab.nodes()[heir].address();
            let transfer = async |client: Client| client.transfer_leader(Some(&address)).await;
            if self.operate(transfer).await.is_none() {
                break;
            }
            let _span = self.begin(Fault::TransferLeader, format!("to {}", names(&[heir])));
            hold(rng, 50..500).await;
        }
        Ok(())
    }

    /// Another fault may keep a call from succeeding, so that is no error. Nor does it count.
    async fn operate<T>(
        &self,
        call: impl AsyncFnOnce(Client) -> forebay_client::Result<T>,
    ) -> Option<T> {
        let options = ClientOptions::default().retry_for(RETRY_FOR);
        let attempt = async { call(self.lab.client(options).await?).await };
        timeout(CALL_DEADLINE, attempt).await.ok()?.ok()
    }
}

//! A bank. A customer orders transfers, and two rival tellers post each as a debit and a credit.
//!
//! The postings, the group's offset and the balances (as the group's state) commit together. The
//! tellers are different producers, so only the group's generation keeps them from both posting.

use forebay_client::{GroupCommit, ProducerOptions};
use rand::RngExt;
use serde_json::json;

use super::actor::{Actor, Step};
use super::consumer::Holder;
use crate::history::{Failure, OPENING_BALANCE, Posting};

pub(super) const TRANSFERS: &str = "transfers";
pub(super) const DEBITS: &str = "debits";
pub(super) const CREDITS: &str = "credits";
pub(super) const GROUP: &str = "tellers";
pub(super) const CUSTOMER: &str = "customer";

const ACCOUNTS: usize = 5;

pub(super) async fn order_transfers(actor: &mut Actor) -> Step {
    let producer = actor.open(CUSTOMER, ProducerOptions::named(CUSTOMER)).await?;
    loop {
        let from = actor.rng.random_range(0..ACCOUNTS);
        let to = (from + actor.rng.random_range(1..ACCOUNTS)) % ACCOUNTS;
        let order = json!([from, to, actor.rng.random_range(1..OPENING_BALANCE)]);
        let mut draft = actor.draft(CUSTOMER, producer.epoch());
        draft.add(TRANSFERS, order.to_string().into(), None);
        actor.submit(&producer, &draft).await.answer().await?;
        actor.pause(10..50).await;
    }
}

pub(super) async fn post_transfers(actor: &mut Actor, teller: &str) -> Step {
    let producer = actor.open(teller, ProducerOptions::named(teller)).await?;
    let mut holder = Holder::acquire(actor, TRANSFERS, GROUP).await?;
    // A state that was lost or damaged shows as balances that the postings do not explain.
    let mut balances: [i64; ACCOUNTS] = serde_json::from_slice(&holder.consumer.info().state)
        .unwrap_or([OPENING_BALANCE; ACCOUNTS]);
    loop {
        let orders = holder.poll(actor).await?.records;
        let Some(last) = orders.last() else { continue };
        let mut draft = actor.draft(teller, producer.epoch());
        for order in &orders {
            let (from, to, amount) = read_order(&order.value)?;
            let amount = amount.min(balances[from]);
            for (stream, account, change) in [(DEBITS, from, -amount), (CREDITS, to, amount)] {
                balances[account] += change;
                let posting =
                    Posting { input: order.offset, account, change, balance: balances[account] };
                draft.add(stream, json!(posting).to_string().into(), Some(posting));
            }
        }
        let state = json!(balances).to_string().into();
        draft.carry(GroupCommit { state, ..holder.consumer.stage_commit(last.offset + 1) });
        // A takeover during this pause makes the commit a stale one.
        actor.pause(20..100).await;
        actor.submit(&producer, &draft).await.answer().await?;
    }
}

/// The checker learns of a damaged order from its digest.
fn read_order(value: &[u8]) -> Step<(usize, usize, i64)> {
    let order: Option<(usize, usize, i64)> = serde_json::from_slice(value).ok();
    order.filter(|(from, to, _)| *from.max(to) < ACCOUNTS).ok_or_else(Failure::default)
}

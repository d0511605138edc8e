//! Shows that the checker can fail. Most tests write one small history twice: as a correct cluster
//! would answer, which must pass, and with one flaw, which must give exactly the anomalies named.

mod bank;
mod groups;
mod linearizability;
mod liveness;
mod mirror;
mod output;
mod producers;
mod records;
mod script;
mod transactions;

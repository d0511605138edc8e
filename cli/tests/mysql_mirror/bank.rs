//! A bank in the database [`SHOP`]. Each transfer changes two accounts, and adds its number to a
//! history with no key, where nothing hides a repeat.

use forebay_testkit::{Mysql, Pipeline};

use crate::SHOP;

const ACCOUNTS: usize = 10;

#[derive(Default)]
pub struct Bank {
    transfers: usize,
}

impl Bank {
    pub async fn create(server: &Mysql) -> Self {
        server.create_database(SHOP).await;
        let accounts: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
        let tables = format!(
            "CREATE TABLE accounts (id int PRIMARY KEY, balance int);
             CREATE TABLE history (transfer int);
             INSERT INTO accounts VALUES {}",
            accounts.join(", ")
        );
        server.sql(SHOP, &tables).await;
        Self::default()
    }

    pub async fn transfer(&mut self, server: &Mysql, count: usize) {
        let transfer = |number: usize| {
            let (from, to) = (number % ACCOUNTS, (number + 3) % ACCOUNTS);
            format!(
                "BEGIN;
                 UPDATE accounts SET balance = balance - {number} - 1 WHERE id = {from};
                 UPDATE accounts SET balance = balance + {number} + 1 WHERE id = {to};
                 INSERT INTO history (transfer) VALUES ({number});
                 COMMIT;"
            )
        };
        let script: String = (self.transfers..self.transfers + count).map(transfer).collect();
        server.sql(SHOP, &script).await;
        self.transfers += count;
    }

    /// Checks that the stream has each transfer once, whole and in order, and that no copy helped.
    pub async fn assert_captured(&self, pipeline: Pipeline<'_>) {
        let changes = pipeline.changes(0).await;
        let of = |operation| changes.iter().filter(move |change| change["operation"] == operation);
        let numbers: Vec<_> = of("insert").map(|it| it["after"]["transfer"].as_u64()).collect();
        assert_eq!(numbers, (0..self.transfers as u64).map(Some).collect::<Vec<_>>());
        assert_eq!(of("update").count(), 2 * self.transfers);
        assert_eq!(pipeline.tables_copied_late().await, [].into());
    }
}

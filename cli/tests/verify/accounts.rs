//! The tables that most tests verify, and writes to them.

use std::convert::Infallible;
use std::fmt::Write;
use std::time::Duration;

use forebay_testkit::Database;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use crate::support::numbers;

/// Makes `accounts`, with the ids from 1, and `events`, which has no key.
pub async fn create(database: &Database, rows: u32) {
    let identity =
        if database.is_postgres() { "ALTER TABLE events REPLICA IDENTITY FULL;" } else { "" };
    let script = format!(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int, note varchar(20));
        CREATE TABLE events (kind int, note varchar(20)); {identity}
        INSERT INTO accounts SELECT n, n, 'opened' FROM {};",
        numbers(rows)
    );
    database.sql(&script).await;
}

/// Writes for as long as it is polled. Of the first `rows` accounts it touches only even ones: a
/// few all the time, and others now and then, also in their keys.
pub async fn load(database: &Database, rows: u32) -> Infallible {
    let mut random = StdRng::seed_from_u64(6);
    loop {
        let mut script = String::new();
        for _ in 0..10 {
            let (hot, id) = (2 * random.random_range(1..4), 2 * random.random_range(4..rows / 2));
            let (new, kind) = (rows + 2 * random.random_range(1..20), random.random_range(0..50));
            _ = write!(
                script,
                "UPDATE accounts SET balance = balance + 1 WHERE id = {hot};
                UPDATE accounts SET balance = balance - 1 WHERE id = {id};
                UPDATE accounts SET id = -id WHERE id IN ({id}, -{id});
                DELETE FROM accounts WHERE id = {new};
                INSERT INTO accounts VALUES ({new}, {id}, 'again');
                INSERT INTO events VALUES ({kind}, 'seen');
                DELETE FROM events WHERE kind = {kind} + 1;\n"
            );
        }
        // The pause keeps it below what a limited sink can take.
        tokio::join!(database.sql(&script), sleep(Duration::from_millis(60)));
    }
}

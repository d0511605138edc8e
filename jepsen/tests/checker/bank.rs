use forebay_jepsen::check::Anomaly::*;
use forebay_jepsen::history::{Posting, Write};

use crate::script::{Script, assert_flaw, group_commit, in_doubt};

/// Posts the transfer at offset `input` of `s`: 10 from account 0 to account 1, leaving `balances`.
fn posting(script: &mut Script, input: u64, balances: [i64; 2]) -> Write {
    let mut write = script.draft(&[("other", 1), ("t", 1)]);
    for (account, records) in write.records.values_mut().enumerate() {
        let (change, balance) = ([-10, 10][account], balances[account]);
        records[0].posting = Some(Posting { input, account, change, balance });
    }
    Write { commit: Some(group_commit(1, input, input + 1)), ..write }
}

fn post(script: &mut Script, input: u64, balances: [i64; 2]) {
    let write = posting(script, input, balances);
    script.write(&write);
}

#[test]
fn a_transfer_is_posted_twice() {
    assert_flaw(&[ProcessedTwice, NotLinearizable], |script, flaw| {
        (0..2).for_each(|_| _ = script.append("s"));
        post(script, 0, [90, 110]);
        post(script, if flaw { 0 } else { 1 }, [80, 120]);
    });
}

#[test]
fn the_group_moves_without_the_postings() {
    assert_flaw(&[NeverProcessed], |script, flaw| {
        script.append("s");
        let write = posting(script, 0, [90, 110]);
        script.attempt(&write, in_doubt());
        script.look(1, if flaw { 1 } else { 0 });
    });
}

#[test]
fn a_teller_resumes_from_stale_balances() {
    assert_flaw(&[BankUnbalanced], |script, flaw| {
        (0..2).for_each(|_| _ = script.append("s"));
        post(script, 0, [90, 110]);
        post(script, 1, if flaw { [90, 110] } else { [80, 120] });
    });
}

#[test]
fn a_debit_has_no_credit() {
    assert_flaw(&[TornTransaction, BankUnbalanced], |script, flaw| {
        script.append("s");
        let write = posting(script, 0, [90, 110]);
        script.write_unanswered(&write);
        if flaw {
            script.log("t").clear();
        }
    });
}

#[test]
fn an_account_is_overdrawn() {
    assert_flaw(&[BankUnbalanced], |script, flaw| {
        for count in 1..=if flaw { 11 } else { 10 } {
            script.append("s");
            post(script, count as u64 - 1, [100 - 10 * count, 100 + 10 * count]);
        }
    });
}

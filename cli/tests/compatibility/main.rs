//! What each release stored and promised, in `fixtures/`, against the present code. `make fixtures`
//! makes those of the present version. Those of a release are never changed.

mod api;
mod contents;
mod declared;
mod events;
mod stored;

use std::fs;
use std::path::PathBuf;

/// The directory of each version's fixtures.
fn releases() -> Vec<PathBuf> {
    let all = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compatibility/fixtures"));
    let releases: Vec<_> = all.unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(
        releases.iter().any(|it| it.ends_with(env!("CARGO_PKG_VERSION"))),
        "run `make fixtures`"
    );
    releases
}

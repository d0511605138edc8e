//! What a benchmark writes.

use forebay_client::Bytes;
use rand::Rng;

/// A prime, so that records start at this many different places before one repeats, and far more
/// than any batch holds, so that no compressor finds a match.
const POOL_BYTES: u64 = (1 << 26) - 5;

/// Incompressible records, which cost next to nothing to make again for checking.
pub struct Workload {
    pub record_bytes: usize,
    pub records: u64,
    pub lone_appends: u64,
    pool: Bytes,
}

impl Workload {
    pub fn new(record_bytes: usize, records: u64, lone_appends: u64) -> Self {
        let mut pool = vec![0; POOL_BYTES as usize + record_bytes];
        rand::rng().fill_bytes(&mut pool);
        Self { record_bytes, records, lone_appends, pool: pool.into() }
    }

    /// The value of the record at `index`.
    pub fn value(&self, index: u64) -> Bytes {
        let start = (index % POOL_BYTES * self.record_bytes as u64 % POOL_BYTES) as usize;
        self.pool.slice(start..start + self.record_bytes)
    }
}

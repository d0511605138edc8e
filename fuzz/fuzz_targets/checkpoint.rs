//! No bytes make the checkpoint reader panic, even with the right checksums.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| forebay_server::fuzzing::checkpoint(bytes));

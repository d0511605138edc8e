//! No bytes make the frame decoder panic, and what it accepts encodes to the same bytes again.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| forebay_server::fuzzing::frame(bytes));

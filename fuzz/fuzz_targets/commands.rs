//! No run of commands makes the state machine panic: it would do so on every node, at every start.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| forebay_server::fuzzing::commands(bytes));

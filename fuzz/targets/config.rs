//! From `config.json` to an architecture.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| drop(headwise::fuzzing::family(text)));

//! From `vocab.txt` to tokens.

#![no_main]

libfuzzer_sys::fuzz_target!(|list: &str| drop(headwise::fuzzing::word_pieces(list)));

//! From a SentencePiece model to tokens.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(headwise::fuzzing::sentence_pieces(bytes)));

//! Deletion vectors, with their frame and without.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(tarn_storage::parsers::deletion_vector(bytes)));

//! Iceberg's metadata files.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(tarn_storage::parsers::table_metadata(bytes)));

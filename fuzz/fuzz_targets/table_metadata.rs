//! Iceberg's metadata files.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = tarn_storage::parsers::table_metadata(bytes));

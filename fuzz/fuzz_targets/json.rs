//! The JSON reader.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tarn_fuzz::BENCH.read("json", bytes));

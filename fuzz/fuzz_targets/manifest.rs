//! Iceberg's manifests and manifest lists.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tarn_fuzz::allow_caught_panics();
    let _ = (tarn_storage::parsers::manifest(bytes), tarn_storage::parsers::manifest_list(bytes));
});

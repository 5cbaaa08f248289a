//! The parser. Nothing is run, because a statement can name any file or host.
#![no_main]

libfuzzer_sys::fuzz_target!(|sql: &str| {
    let parse = || (tarn_engine::split_statements(sql), tarn_engine::Statement::parse(sql).is_ok());
    let thread = std::thread::Builder::new().stack_size(tarn_engine::STACK_BYTES);
    std::thread::scope(|scope| drop(thread.spawn_scoped(scope, parse)));
});

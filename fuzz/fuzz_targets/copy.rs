//! `COPY FROM STDIN`. The first byte picks the options.
#![no_main]

use tarn_engine::Statement;

const OPTIONS: [&str; 5] = [
    "FORMAT text",
    "FORMAT csv",
    "FORMAT binary",
    "FORMAT csv, HEADER match, ESCAPE '!', FORCE_NULL (s)",
    "FORMAT text, ON_ERROR ignore",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, data)) = bytes.split_first() else { return };
    let sql = format!("COPY t FROM STDIN ({})", OPTIONS[usize::from(*choice) % OPTIONS.len()]);
    // Two messages, so that a row can straddle them.
    let pieces = Vec::from_iter(data.chunks(data.len() / 2 + 1).map(|piece| Ok(bytes::Bytes::copy_from_slice(piece))));
    tarn_fuzz::BENCH.try_with(async |session| {
        tarn_fuzz::run(session, "BEGIN", &[]).await?;
        session.copy_in(&Statement::parse(&sql)?[0], futures::stream::iter(pieces)).await.map(drop)
    });
});

//! Parameters, as text and in binary. The first byte picks the type and the format.
#![no_main]

use std::sync::LazyLock;

use tarn_engine::{Parameter, SqlType};

static TYPES: LazyLock<Vec<SqlType>> = LazyLock::new(|| (0..5000).filter_map(SqlType::from_oid).collect());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, value)) = bytes.split_first() else { return };
    let ty = &TYPES[usize::from(*choice / 2) % TYPES.len()];
    let parameter = match choice % 2 {
        0 => Parameter::text(Some(ty.clone()), Some(value)),
        _ => Parameter::binary(Some(ty.clone()), ty, Some(value)),
    };
    tarn_fuzz::BENCH.try_with(async |session| tarn_fuzz::run(session, "SELECT $1", &[parameter?]).await);
});

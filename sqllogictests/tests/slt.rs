//! Every file in `slt/`, or just the one that `TARN_SLT` names: once as it is, and once with each
//! off switch off. The answers must be the same.

use std::path::{Path, PathBuf};

fn files() -> Vec<PathBuf> {
    if let Some(path) = std::env::var_os("TARN_SLT") {
        return vec![path.into()];
    }
    let entries = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("slt")).expect("the slt folder");
    entries.map(|entry| entry.expect("a folder entry").path()).collect()
}

async fn run_all(files: Vec<PathBuf>, switched_off: Option<&str>) {
    let mut failures = Vec::new();
    assert!(!files.is_empty());
    for path in files {
        failures.extend(tarn_sqllogictests::run_file(&path, switched_off).await.err().map(|error| error.to_string()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// What `tests/lake` runs again on each kind of catalog.
#[tokio::test]
#[ignore = "the other tests cover these files on the embedded catalog"]
async fn tables_only() {
    let topics = [
        "changes",
        "constraints",
        "evolution",
        "history",
        "lake",
        "layout",
        "materialized_views",
        "merge_on_read",
        "transactions",
    ];
    let is_about_tables = |path: &PathBuf| topics.iter().any(|topic| path.ends_with(format!("{topic}.slt")));
    run_all(files().into_iter().filter(is_about_tables).collect(), None).await;
}

macro_rules! configurations {
    ($($name:ident: $switch:expr,)*) => {
        $(#[tokio::test]
        async fn $name() {
            run_all(files(), $switch).await;
        })*
    };
}

configurations! {
    defaults: None,
    pruning_off: Some("tarn.pruning"),
    tuned_operators_off: Some("tarn.tuned_operators"),
    column_cache_off: Some("tarn.column_cache"),
    rollups_off: Some("tarn.rollups"),
    result_cache_off: Some("tarn.result_cache"),
}

//! The Parquet scan. It prunes manifests, files, row groups, pages and rows, in that order.
//!
//! `provider` plans the files, and `queue` turns them into morsels of one row group, which every thread pulls. `morsel`
//! reads one: the filter columns first, and the others only for the rows that pass. `load` takes each column from the
//! `cache`, from our own decoder (`decode`), or from Arrow's.
//!
//! - Each level drops only what it proves cannot match. Statistics are asked a `predicate` that may hold for more rows
//!   than the filter, but never for fewer.
//! - Runtime filters (`key_filter`) are optional: the join or top N above checks every row again.

mod adapt;
mod cache;
mod conceal;
mod conventions;
pub mod csv;
mod decode;
mod deletes;
mod exec;
mod fetch;
mod footer;
mod forecast;
pub mod json;
mod key_filter;
mod load;
mod meter;
mod metrics;
mod morsel;
mod page_index;
mod page_limit;
mod plain;
mod postponed;
mod predicate;
mod prefetch;
mod provider;
mod queue;
mod row_filter;
mod row_groups;
mod sample;
mod share;
mod targets;
pub mod text_files;
mod top_filter;
mod unstored;

pub use cache::ColumnCache;
pub use csv::CsvOptions;
pub use exec::ScanExec;
pub use footer::FooterCache;
pub use key_filter::{HashedKeys, KeyFilter, KeySet};
pub use meter::{Hidden, Meter, Scanned};
pub use metrics::Counters;
pub use plain::{Format, InputFile, PathKeys, ReadOptions, expand, open_files, spelled_part};
pub use predicate::{to_counter_predicate, to_predicate};
pub use provider::{ScanOptions, Source};
pub use queue::{Batches, Chunks};
pub use sample::SampleCounts;
pub use share::{FileSplit, PortableScan};
pub use targets::Targets;
pub use text_files::{BATCH_ROWS, Guesses};
pub use top_filter::TopFilter;

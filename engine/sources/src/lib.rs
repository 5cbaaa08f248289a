//! Where rows come from. Each source is a DataFusion `TableProvider`, or the rows for one.
//!
//! | Module | Reads |
//! |---|---|
//! | [`scan`] | Iceberg and external tables, and Parquet, CSV and JSON files |
//! | [`history`] | a table's changes, snapshots and files |
//! | [`federation`] | tables of attached databases |
//! | [`copy`] | `COPY`'s formats, which it also writes |
//!
//! A source skips only what it proves cannot match, and charges what it reads to the statement's [`scan::Meter`].

pub mod copy;
pub mod federation;
pub mod history;
pub mod replication;
pub mod scan;

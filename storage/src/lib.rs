//! Tables at rest: Apache Iceberg over Parquet, with no SQL and no query engine.
//!
//! A [`Warehouse`] begins a [`Transaction`], which sees one [`CatalogState`]. A read takes a [`Table`]
//! from it and asks [`Table::plan`] which files a [`Predicate`] may match. A write feeds a
//! [`TableWriter`], gives the table the resulting [`RowChange`], puts the table back, and publishes
//! the transaction's [`Commit`].
//!
//! This crate serves `tarn-engine` and is not a stable interface of its own.

mod catalog;
mod disposal;
mod distinct;
mod error;
mod export;
mod external;
mod iceberg;
mod journal;
mod locks;
mod memory;
mod metadata;
mod network;
mod own_folder;
mod pointer;
mod portable;
mod postgres;
mod postgres_replication;
mod prune;
mod registry;
mod schema;
mod spill;
mod store;
mod transaction;
mod turn_queues;
mod upkeep;
mod value;
mod warehouse;
mod write;

pub use catalog::temporary::TEMPORARY_SCHEMA;
pub use catalog::{
    CatalogState, Dependency, DroppedTable, Materialized, Name, Outcome, Patience, Records, Relation, View, is_rest_url,
};
pub use disposal::drop_elsewhere;
pub use error::{Error, Result};
pub use export::Export;
pub use external::{hive, spark};
pub use iceberg::{
    AddedFile, ColumnMetrics, ColumnSummary, Content, DISTINCT_PREFIX, DataFile, DeleteFile, FieldSummary,
    FileDifference, FileEntry, ManifestFile, Meaning, MovedRows, Operation, Partition, PartitionTerm, PlanCounts,
    Positions, Properties, RowChange, RowPolicy, ScanPlan, SortTerm, Step, Table, TableDefinition, Totals, parsers,
};
pub use journal::{Journal, LOG_FOLDER, Presence, Retention};
pub use memory::{Buffer, Memory};
pub use metadata::{ARCHIVE_KEY, MAIN, Reference, ReferenceKind, Snapshot, SnapshotLogEntry, Transform};
pub use network::{finish_tidying, root_cause, wait_for_none};
pub use pointer::{External, Format as ExternalFormat, Unavailable};
pub use portable::{PortableSchema, PortableTable, Reader};
pub use postgres::{PostgresConnection, connect_postgres};
pub use postgres_replication::{Refusal, ReplicationConnection};
pub use prune::{Bounds, Comparison, Predicate, Test, Zone, parquet_zones};
pub use schema::{DefaultKind, Field, Schema, Type, stored_id};
pub use spill::{SpillFile, SpillSpace};
pub use store::{
    Call, Checksums, Fault, Faults, FileBytes, PlainFile, Prefetch, Store, StoreOptions, Stored, Tail, private,
};
pub use transaction::{Commit, Joining, Transaction, Turns};
pub use upkeep::{Checked, Compaction, FileSizes, Removal, Sweep, Vacuum, VacuumOptions};
pub use value::Value;
pub use warehouse::{Setup, Warehouse};
pub use write::{TableWriter, WriteOptions, ZOrder};

//! Tables at rest: Apache Iceberg over Parquet, with no SQL and no query engine.
//!
//! A read opens a [`Warehouse`], takes one [`CatalogState`], loads a [`Table`] from it and asks
//! [`Table::plan`] which files a [`Predicate`] may match. A write feeds a [`TableWriter`], then
//! hands its files to [`Warehouse::append`], which swaps the table's pointer in the catalog.
//!
//! This crate serves `tarn-engine` and is not a stable interface of its own.

mod catalog;
mod error;
mod iceberg;
mod prune;
mod schema;
mod store;
mod value;
mod warehouse;
mod write;

pub use catalog::{CatalogState, Change, Name, Outcome, Relation, View};
pub use error::{Error, Result};
pub use iceberg::{
    ColumnSummary, DataFile, PartitionTerm, PlanCounts, ScanPlan, SortTerm, Table, TableDefinition, Transform,
};
pub use prune::{Bounds, Comparison, Predicate, Test, Zone, parquet_zones};
pub use schema::{Field, Schema, Type};
pub use store::Store;
pub use value::Value;
pub use warehouse::Warehouse;
pub use write::{TableWriter, WrittenFiles};

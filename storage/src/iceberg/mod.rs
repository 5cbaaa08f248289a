//! The Apache Iceberg table format, version 2.

mod avro;
mod commit;
mod definition;
mod manifest;
mod manifest_list;
mod manifest_writer;
mod metadata;
mod partition;
mod plan;
mod properties;
mod table;
mod transform;

pub(crate) use commit::Append;
pub use definition::{PartitionTerm, SortTerm, TableDefinition};
pub(crate) use manifest_writer::{ColumnMetrics, NewDataFile};
pub(crate) use partition::{PartitionKey, TransformedColumn};
pub use plan::{ColumnSummary, DataFile, PlanCounts, ScanPlan};
pub(crate) use properties::WriteOptions;
pub(crate) use table::MetadataCache;
pub use table::Table;
pub use transform::Transform;

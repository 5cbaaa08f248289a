//! A `WITH` query that runs once, however many times it is read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::{Planner, collect};
use crate::{Error, Result};

type Rows = Arc<(Vec<RecordBatch>, MemoryReservation)>;

pub(crate) struct SharedResult {
    schema: SchemaRef,
    rows: Shared<BoxFuture<'static, Result<Rows>>>,
}

impl SharedResult {
    /// Nothing runs until a reader asks for rows.
    pub(crate) fn new(plan: LogicalPlan, schema: SchemaRef, planner: Arc<dyn Planner>) -> Self {
        Self { schema, rows: async move { collect(planner.as_ref(), plan).await.map(Arc::new) }.boxed().shared() }
    }
}

impl std::fmt::Debug for SharedResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SharedResult")
    }
}

impl PartitionStream for SharedResult {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let batches = stream::once(self.rows.clone())
            .map_ok(|rows| stream::iter(rows.0.clone()).map(Ok::<_, Error>))
            .try_flatten();
        let renamed = batches.map(move |batch| Ok(RecordBatch::try_new(schema.clone(), batch?.into_parts().1)?));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), renamed))
    }
}

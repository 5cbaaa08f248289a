//! A query's rows, each with its place among them. The query is planned by itself, because under a
//! join or a window its rows would be dealt out to threads before they were counted.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryFutureExt};

use super::{Planner, run};

#[derive(Clone)]
pub struct NumberedRows {
    pub plan: LogicalPlan,
    /// The plan's columns, then the number.
    pub schema: SchemaRef,
    pub planner: Arc<dyn Planner>,
}

impl std::fmt::Debug for NumberedRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("NumberedRows")
    }
}

#[async_trait]
impl TableProvider for NumberedRows {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let table = StreamingTable::try_new(self.schema.clone(), vec![Arc::new(self.clone())])?;
        table.scan(state, projection, filters, limit).await
    }
}

impl PartitionStream for NumberedRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let plan = self.plan.clone();
        let planner = self.planner.clone();
        let schema = self.schema.clone();
        let mut next = 0;
        let batches = async move { planner.plan_part(plan).await.map(|plan| run(plan, context)) }.try_flatten_stream();
        let numbered = batches.map(move |batch| {
            let (_, mut columns, rows) = batch?.into_parts();
            columns.push(Arc::new(Int64Array::from_iter_values(next..next + rows as i64)));
            next += rows as i64;
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), numbered))
    }
}

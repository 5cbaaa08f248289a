//! Watches a join's build side go by, and publishes its keys when it ends.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

use crate::scan::{KeyFilter, KeySet};

/// A build side larger than this gets no filter.
const MOST_KEYS: usize = 4 << 20;

/// Its input has one partition, so that the end of the stream is the end of the keys.
#[derive(Debug)]
pub(crate) struct CollectKeysExec {
    pub input: Arc<dyn ExecutionPlan>,
    pub column: usize,
    pub filter: Arc<KeyFilter>,
}

fn add_keys(keys: Option<Vec<i64>>, batch: &RecordBatch, column: usize) -> Result<Option<Vec<i64>>> {
    let Some(mut keys) = keys.filter(|keys| keys.len() <= MOST_KEYS) else { return Ok(None) };
    let values = arrow::compute::cast(batch.column(column), &DataType::Int64)?;
    match values.as_primitive::<Int64Type>() {
        values if values.null_count() == 0 => keys.extend_from_slice(values.values()),
        values => keys.extend(values.iter().flatten()),
    }
    Ok(Some(keys))
}

impl DisplayAs for CollectKeysExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CollectKeys: {}", self.input.schema().field(self.column).name())
    }
}

impl ExecutionPlan for CollectKeysExec {
    fn name(&self) -> &str {
        "CollectKeys"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.remove(0), column: self.column, filter: self.filter.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (column, start) =
            (self.column, (self.input.execute(partition, context)?, Some(Vec::new()), self.filter.clone()));
        let batches = stream::try_unfold(start, move |(mut input, keys, filter)| async move {
            let Some(batch) = input.try_next().await? else {
                keys.iter().for_each(|keys: &Vec<i64>| _ = filter.keys.set(KeySet::new(keys)));
                return Ok(None);
            };
            let keys = add_keys(keys, &batch, column)?;
            Ok(Some((batch, (input, keys, filter))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.fuse())))
    }
}

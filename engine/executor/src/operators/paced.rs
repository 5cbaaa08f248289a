//! DataFusion's projections, filters and aggregates, at the [`Pace`] that their functions' results allow.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::{Pace, SLICE_BYTES, bytes_of, check_stopped};
use tarn_types::kernel::gauges_in_physical;

use super::StreamMapExec;

/// `None` if `node` needs no pacing.
pub fn paced(node: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let mut gauges = Vec::new();
    if node.is::<ProjectionExec>() || node.is::<FilterExec>() || node.is::<AggregateExec>() {
        node.apply_expressions(&mut |expr| {
            gauges.extend(gauges_in_physical(expr)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    if gauges.is_empty() {
        return Ok(None);
    }
    let pace = Arc::new(Pace::of(gauges));
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else {
        let input = StreamMapExec::transparent(node.children()[0].clone(), move |batches| {
            let pace = pace.clone();
            batches.map_ok(move |batch| stream::iter(slices(batch, pace.clone()))).try_flatten().boxed()
        });
        return Ok(Some(node.clone().map_children(|_| Ok(Transformed::yes(input.clone())))?.data));
    };
    let exprs: Arc<[_]> = projection.expr().iter().map(|column| column.expr.clone()).collect();
    let schema = node.schema();
    Ok(Some(StreamMapExec::in_place_of(projection, move |batches| {
        let (exprs, schema, pace) = (exprs.clone(), schema.clone(), pace.clone());
        let each = batches.map_ok(move |batch| {
            let (exprs, schema) = (exprs.clone(), schema.clone());
            let mut results = slices(batch, pace.clone()).map(move |slice| project(&slice?, &exprs, &schema));
            stream::iter(std::iter::from_fn(move || rejoined(&mut results).transpose()))
        });
        each.try_flatten().boxed()
    })))
}

fn slices(batch: RecordBatch, pace: Arc<Pace>) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut rows = 0..0;
    std::iter::from_fn(move || {
        rows = pace.slice_after(&rows, batch.num_rows())?;
        let may_go_on = if rows.start > 0 { check_stopped() } else { Ok(()) };
        Some(may_go_on.map(|()| batch.slice(rows.start, rows.len())))
    })
}

fn project(batch: &RecordBatch, exprs: &[Arc<dyn PhysicalExpr>], schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = exprs.iter().map(|expr| expr.evaluate(batch)?.into_array_of_size(batch.num_rows()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}

/// The next slices as one batch, as far as they are small. Batches may overtake each other, and people expect a few
/// rows to keep their order.
fn rejoined(slices: &mut impl Iterator<Item = Result<RecordBatch>>) -> Result<Option<RecordBatch>> {
    let mut taken = Vec::new();
    let mut bytes = 0;
    while bytes < SLICE_BYTES / 2
        && let Some(slice) = slices.next().transpose()?
    {
        bytes += slice.columns().iter().map(bytes_of).sum::<usize>();
        taken.push(slice);
    }
    Ok(match taken.as_slice() {
        [first, _, ..] => Some(concat_batches(first.schema_ref(), &taken)?),
        _ => taken.pop(),
    })
}

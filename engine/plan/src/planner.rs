//! How a node has a plan of its own run.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tarn_common::memory::{reserve, trimmed};
use tarn_common::{Error, Result};

use super::Recursion;

/// A part's executable plan, which is made when it is first awaited.
pub type Planning = Shared<BoxFuture<'static, Result<Arc<dyn ExecutionPlan>>>>;

/// Plans the parts of a statement that run apart from its main plan.
#[async_trait]
pub trait Planner: Send + Sync {
    async fn plan_part(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>>;

    async fn plan_optimized_part(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>>;

    /// The rows of a recursion whose terms have been optimised. A round runs only when its rows are wanted.
    fn run_recursion(self: Arc<Self>, recursion: Recursion) -> BoxStream<'static, Result<RecordBatch>>;

    fn task_context(&self) -> Arc<TaskContext>;
}

/// Runs a plan's partitions one after another, which keeps the order of a `UNION ALL`.
pub fn run(plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> BoxStream<'static, Result<RecordBatch>> {
    let partitions = stream::iter(0..plan.output_partitioning().partition_count());
    partitions.map(move |partition| plan.execute(partition, context.clone())).try_flatten().map_err(Error::from).boxed()
}

/// Runs `plan` into memory, which is counted against the limit for as long as the reservation lives.
pub(crate) async fn collect(planner: &dyn Planner, plan: LogicalPlan) -> Result<(Vec<RecordBatch>, MemoryReservation)> {
    let context = planner.task_context();
    let reservation = reserve(&context, "a subquery's result");
    let mut batches = run(planner.plan_part(plan).await?, context);
    let mut collected = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let batch = trimmed(batch)?;
        reservation.try_grow(batch.get_array_memory_size())?;
        collected.push(batch);
    }
    Ok((collected, reservation))
}

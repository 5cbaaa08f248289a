//! A plan's rows for a known number of readers. If there are several, it runs once and its rows are kept.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use tarn_common::Result;
use tarn_plan::{PlannedLeaf, SharedResult};

use super::order::{has_order, only_streams};
use super::pipelines::PipelinePlanner;
use crate::pipeline::{Pipeline, PipelineExec, SharedRows, Source};

pub(super) enum Reread {
    Once(LogicalPlan),
    Shared(LogicalPlan, Arc<SharedRows>),
}

impl Reread {
    pub(super) async fn new(planner: &PipelinePlanner<'_>, plan: LogicalPlan, readers: usize) -> Result<Self> {
        if readers <= 1 {
            return Ok(Self::Once(plan));
        }
        let rows = SharedRows::new(planner.pipeline(&plan).await?, has_order(&plan));
        Ok(Self::Shared(plan, rows.into()))
    }

    /// A plan for one of them.
    pub(super) fn read(&self, planner: &PipelinePlanner) -> Result<LogicalPlan> {
        match self {
            Self::Once(plan) => Ok(plan.clone()),
            Self::Shared(plan, rows) => planner.leaf(Pipeline::new(Source::Shared(rows.clone())), plan),
        }
    }
}

/// Of a leaf that only reads them.
pub(super) fn shared_rows(plan: &LogicalPlan) -> Option<Arc<SharedRows>> {
    let pipeline = &PlannedLeaf::of(plan)?.plan.downcast_ref::<PipelineExec>()?.pipeline;
    let Source::Shared(rows) = &pipeline.source else { return None };
    pipeline.steps.is_empty().then(|| rows.clone())
}

/// The same for all readers of a shared `WITH` query, in whichever of the statement's plans they are.
pub(super) fn rows_of_query(query: &SharedResult) -> Arc<SharedRows> {
    let kept = query.kept.get_or_init(|| {
        let rows = Pipeline::new(Source::Part(query.planning.clone()));
        let rows = rows.ordered(only_streams(&query.plan).unwrap_or(false));
        Box::new(Arc::new(SharedRows::new(rows, has_order(&query.plan))))
    });
    kept.downcast_ref::<Arc<SharedRows>>().expect("nothing else is kept there").clone()
}

//! A plan's rows for a known number of readers. If there are several, it runs once and its rows are kept.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use tarn_common::Result;
use tarn_plan::PlannedLeaf;

use super::tuned::Tuner;
use crate::pipeline::{Pipeline, PipelineExec, SharedRows, Source};

pub(super) enum Reread {
    Once(LogicalPlan),
    Shared(LogicalPlan, Arc<SharedRows>),
}

impl Reread {
    pub(super) async fn new(tuner: &Tuner<'_>, plan: LogicalPlan, readers: usize) -> Result<Self> {
        if readers <= 1 {
            return Ok(Self::Once(plan));
        }
        let rows = SharedRows::new(tuner.pipeline(&plan).await?);
        Ok(Self::Shared(plan, rows.into()))
    }

    /// A plan for one of them.
    pub(super) fn read(&self, tuner: &Tuner) -> Result<LogicalPlan> {
        match self {
            Self::Once(plan) => Ok(plan.clone()),
            Self::Shared(plan, rows) => tuner.leaf(Pipeline::new(Source::Shared(rows.clone())), plan),
        }
    }
}

/// Of a leaf that only reads them.
pub(super) fn shared_rows(plan: &LogicalPlan) -> Option<Arc<SharedRows>> {
    let pipeline = &PlannedLeaf::of(plan)?.plan.downcast_ref::<PipelineExec>()?.pipeline;
    let Source::Shared(rows) = &pipeline.source else { return None };
    pipeline.steps.is_empty().then(|| rows.clone())
}

//! Rows that are filtered before anything that a user wrote can see them.
//!
//! An optimiser may run conditions in any order, and one that fails, or calls out, would tell of a
//! row that another removes. So the filtered plan is a table of its own, planned apart. Only conditions that
//! can do neither go inside, where they prune.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Column;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;

use super::build::{filtered, project};
use super::{OpaqueExec, Planner};

pub struct Fence {
    /// Of the table or view, with its schema.
    pub name: String,
    /// Its columns have no table, and no two the same name.
    pub plan: LogicalPlan,
    schema: SchemaRef,
    /// Whether even the conditions that tell nothing stay outside.
    is_closed: bool,
    planner: Arc<dyn Planner>,
}

/// Whether a condition can neither fail nor call out.
pub fn tells_nothing(condition: &Expr) -> bool {
    use Operator::*;
    let may_tell = |part: &Expr| {
        Ok(match part {
            Expr::BinaryExpr(both) => {
                !matches!(both.op, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
            }
            Expr::Like(like) => like.pattern.as_literal().is_none(),
            Expr::Column(_) | Expr::Literal(..) | Expr::InList(_) | Expr::Between(_) | Expr::Not(_) => false,
            Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) | Expr::IsFalse(_) => false,
            _ => true,
        })
    };
    condition.exists(may_tell).is_ok_and(|tells| !tells)
}

impl Fence {
    pub fn new(name: String, plan: LogicalPlan, is_closed: bool, planner: Arc<dyn Planner>) -> Self {
        let fields = plan.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Self { name, schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), plan, is_closed, planner }
    }

    /// What a scan of it runs.
    pub fn narrowed(
        &self,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<LogicalPlan> {
        let mut plan = self.plan.clone();
        if let Some(condition) = conjunction(filters.iter().cloned().map(unnormalize_col)) {
            plan = filtered(plan, [condition])?;
        }
        if let Some(columns) = projection {
            let columns = columns.iter().map(|at| Expr::Column(Column::new_unqualified(self.schema.field(*at).name())));
            plan = project(plan, columns.collect())?;
        }
        if limit.is_some() { LogicalPlanBuilder::from(plan).limit(0, limit)?.build() } else { Ok(plan) }
    }
}

impl std::fmt::Debug for Fence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl TableProvider for Fence {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters
            .iter()
            .map(|filter| if !self.is_closed && tells_nothing(filter) { Exact } else { Unsupported })
            .collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.planner.plan_part(self.narrowed(projection, filters, limit)?).await?;
        let schema =
            projection.map_or(Ok(self.schema.clone()), |columns| self.schema.project(columns).map(Arc::new))?;
        Ok(Arc::new(OpaqueExec::sealed(plan, schema)))
    }
}

//! Runs once an aggregate that a plan has several times, as when a view is joined to itself. This comes
//! after filters have moved down, so uses that want different rows stay apart, and each reads less.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, NullEquality, internal_datafusion_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan};
use parking_lot::Mutex;
use tarn_common::Result;
use tarn_plan::SharedResult;
use tarn_sources::scan::Source;

use crate::pipeline::{Pipeline, SharedRows};

/// All that decides a node's rows, with columns by position, because each use has its own names.
#[derive(PartialEq, Eq, Hash)]
struct Shape {
    kind: Kind,
    exprs: Vec<Expr>,
    inputs: Vec<usize>,
}

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    /// A version of a table, by number, and its columns.
    Scan(usize, Option<Vec<usize>>),
    /// A shared query, by number, and its columns.
    Shared(u64, Option<Vec<usize>>),
    Projection,
    Filter,
    /// With the number of expressions that are keys.
    Aggregate(usize),
    Join(JoinType, NullEquality, bool, usize),
}

/// Gives equal numbers to plans that are sure to have the same rows.
#[derive(Default)]
struct Numbering {
    shapes: HashMap<Shape, usize>,
    versions: Vec<tarn_storage::Table>,
}

pub fn by_position(expr: Expr, inputs: &[Column]) -> Option<Expr> {
    let renamed = expr.transform_up(|part| {
        Ok(match part {
            Expr::Alias(alias) => Transformed::yes(*alias.expr),
            Expr::Column(column) => {
                let position = inputs.iter().position(|input| *input == column);
                let position = position.ok_or_else(|| internal_datafusion_err!("{column} is not an input"))?;
                Transformed::yes(Expr::Column(Column::from_name(position.to_string())))
            }
            other => Transformed::no(other),
        })
    });
    renamed.ok().map(|renamed| renamed.data)
}

impl Numbering {
    #[recursive::recursive]
    fn number(&mut self, plan: &LogicalPlan) -> Option<usize> {
        let inputs: Vec<_> = plan.inputs().into_iter().map(|input| self.number(input)).collect::<Option<_>>()?;
        let exprs = plan.expressions();
        let kind = match plan {
            _ if exprs.iter().any(Expr::is_volatile) => return None,
            LogicalPlan::TableScan(scan)
                if scan.fetch.is_none()
                    && let Some(query) = SharedResult::scanned_by(scan) =>
            {
                Kind::Shared(query.number, scan.projection.clone())
            }
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                let provider = source_as_provider(&scan.source).ok()?;
                let table = provider.downcast_ref::<Source>()?.whole_table()?;
                let known = self.versions.iter().position(|known| known.has_same_rows(table));
                self.versions.extend(known.is_none().then(|| table.clone()));
                Kind::Scan(known.unwrap_or(self.versions.len() - 1), scan.projection.clone())
            }
            LogicalPlan::Projection(_) => Kind::Projection,
            LogicalPlan::Filter(_) => Kind::Filter,
            LogicalPlan::Aggregate(aggregate) => Kind::Aggregate(aggregate.group_expr.len()),
            LogicalPlan::Join(join) => Kind::Join(join.join_type, join.null_equality, join.null_aware, join.on.len()),
            _ => return None,
        };
        let columns: Vec<_> = plan.inputs().iter().flat_map(|input| input.schema().columns()).collect();
        let plain = |expr| if inputs.is_empty() { Some(unnormalize_col(expr)) } else { by_position(expr, &columns) };
        let exprs = exprs.into_iter().map(plain).collect::<Option<_>>()?;
        let next = self.shapes.len();
        Some(*self.shapes.entry(Shape { kind, exprs, inputs }).or_insert(next))
    }
}

/// A plan's repeated aggregates.
#[derive(Default)]
pub(super) struct Common {
    numbering: Mutex<Numbering>,
    /// By number. Empty until its first use has been compiled.
    repeated: HashMap<usize, OnceLock<Arc<SharedRows>>>,
}

impl Common {
    pub(super) fn find(plan: &LogicalPlan) -> Result<Self> {
        let (mut common, mut seen) = (Self::default(), HashSet::new());
        let mut aggregates = 0;
        let has_several = plan.exists(|node| {
            aggregates += usize::from(matches!(node, LogicalPlan::Aggregate(_)));
            Ok(aggregates > 1)
        });
        if !has_several? {
            return Ok(common);
        }
        plan.apply(|node| {
            let is_aggregate = matches!(node, LogicalPlan::Aggregate(_));
            let number = is_aggregate.then(|| common.numbering.get_mut().number(node)).flatten();
            let Some(repeated) = number.filter(|number| !seen.insert(*number)) else {
                return Ok(TreeNodeRecursion::Continue);
            };
            common.repeated.entry(repeated).or_default();
            // What a repeated aggregate reads does not run again.
            Ok(TreeNodeRecursion::Jump)
        })?;
        Ok(common)
    }

    /// The pipeline for an aggregate, which is `compiled` only for its first use.
    pub(super) async fn pipeline(
        &self,
        plan: &LogicalPlan,
        compiled: impl Future<Output = Result<Pipeline>>,
    ) -> Result<Pipeline> {
        let number = (!self.repeated.is_empty()).then(|| self.numbering.lock().number(plan)).flatten();
        let Some(slot) = number.and_then(|number| self.repeated.get(&number)) else { return compiled.await };
        if slot.get().is_none() {
            let _ = slot.set(Arc::new(SharedRows::new(compiled.await?, false)));
        }
        Ok(Pipeline::new(crate::pipeline::Source::Shared(slot.wait().clone())))
    }
}

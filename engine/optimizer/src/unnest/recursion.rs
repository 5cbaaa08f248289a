//! A correlated recursion runs once for all the outer values, with those as further columns of its rows.

use datafusion::common::Column;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use tarn_common::Result;
use tarn_plan::Recursion;
use tarn_plan::build::{columns, project};

use super::domain::{Domain, Parameters};
use super::pull_up::{Correlated, Key};

/// Whether it is part of a recursion's step, and so has other rows in each round.
pub(super) fn reads_work_table(plan: &LogicalPlan) -> bool {
    let mut within = Vec::new();
    let is_free = |node: &LogicalPlan| {
        within.extend(Recursion::of(node).cloned());
        Ok(Recursion::is_any_work_table(node) && !within.iter().any(|own| own.is_work_table(node)))
    };
    plan.exists(is_free).unwrap_or(true)
}

impl Domain<'_> {
    pub(super) fn recursion(&mut self, recursion: &Recursion, parameters: &Parameters) -> Result<Correlated> {
        let first = self.bound_to(&recursion.first, parameters)?;
        let mut keys = first.keys.clone();
        let mut carried = Vec::new();
        for key in &mut keys {
            let column = Column::from_name(self.unnester.new_name("outer value"));
            carried.push((column.clone(), key.inner.get_type(first.plan.schema())?));
            key.inner = Expr::Column(column);
        }
        let mut work_table = None;
        recursion.step.exists(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && recursion.is_work_table(node)
            {
                work_table = Some(recursion.widened_work_table(scan, &carried)?);
            }
            Ok(work_table.is_some())
        })?;
        let known = self.work_tables.len();
        self.work_tables.extend(work_table.map(|plan| (recursion.clone(), plan, keys.clone())));
        let step = self.bound_to(&recursion.step, parameters)?;
        self.work_tables.truncate(known);
        let with_keys = |term: &LogicalPlan, own: Correlated| {
            let named = own
                .keys
                .iter()
                .zip(&carried)
                .map(|(key, (column, _)): (&Key, _)| key.inner.clone().alias(&column.name));
            project(own.plan, columns(term).into_iter().chain(named).collect())
        };
        let plan = recursion.with_terms(with_keys(&recursion.first, first)?, with_keys(&recursion.step, step)?)?;
        Ok(Correlated::keyed(plan, keys))
    }
}

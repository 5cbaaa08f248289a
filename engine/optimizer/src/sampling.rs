//! Checks the estimate of each filtered scan in a large join against a sample of its table.
//!
//! Statistics know nothing of frequent values, `LIKE`, functions, or columns that depend on each other. A sample does,
//! but cannot tell rare from very rare. So the estimate stands where the sample agrees with it, and otherwise moves to
//! the nearest share that the sample allows.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use tarn_common::Result;
use tarn_common::interrupt::Interrupt;
use tarn_sources::scan::{SampleCounts, Source};

use super::estimate;

/// Any order is quick if no scan gives so many rows.
const FEWEST_ROWS: f64 = 50_000.0;

pub(crate) fn rewrite(plan: LogicalPlan, state: &dyn Session) -> Result<LogicalPlan> {
    let is_large = |node: &LogicalPlan| {
        Source::scanned_by(node)
            .is_some_and(|own| own.rows as f64 >= FEWEST_ROWS && estimate::of(node).rows >= FEWEST_ROWS)
    };
    if !plan.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))? || !plan.exists(|node| Ok(is_large(node)))? {
        return Ok(plan);
    }
    let rewritten = plan.transform_up(|node| {
        let corrected = Source::scanned_by(&node).and_then(|source| corrected(&node, source, state));
        Ok(corrected.map_or(Transformed::no(node), |scan| Transformed::yes(LogicalPlan::TableScan(scan))))
    });
    Ok(rewritten?.data)
}

/// The lowest and the highest share of rows that could well have given this trial.
fn plausible(trial: &SampleCounts) -> (f64, f64) {
    let (passed, tried) = (trial.passed as f64, trial.tried as f64);
    if trial.tried == trial.candidates {
        return (passed / tried, passed / tried);
    }
    let error = 2.0 * (passed * (1.0 - passed / tried)).sqrt();
    // Values may be clustered in rows that it was not drawn from.
    let may_have_missed = trial.drawn_from < trial.candidates && trial.passed == 0;
    ((passed - error).max(0.0) / tried, if may_have_missed { 1.0 } else { (passed + error + 2.0) / tried })
}

fn corrected(node: &LogicalPlan, source: &Source, state: &dyn Session) -> Option<TableScan> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    let whole = (!scan.filters.is_empty()).then(|| estimate::of_table(scan, source))?;
    // A range is judged by the column's bounds, since the rows in it often lie together.
    let others = Vec::from_iter(whole.ranges(scan.filters.iter()).1.into_iter().cloned());
    if others.is_empty() {
        return None;
    }
    // A condition that fails on a row of the sample may never meet that row in the query.
    let trial = Interrupt::default().wait_for(source.try_on_sample(state, &scan.filters, &others)).ok()??;
    let estimated = whole.rows * whole.share(scan.filters.iter());
    let within_ranges = (estimated / whole.share(others.iter())).min(trial.candidates as f64);
    let (low, high) = plausible(&trial);
    let rows = estimated.max(within_ranges * low).min(within_ranges * high);
    let mut corrected = (rows != estimated).then(|| source.clone())?;
    corrected.correction = rows.max(1.0) / estimated.max(1.0);
    Some(TableScan { source: provider_as_source(Arc::new(corrected)), ..scan.clone() })
}

//! Proves by its rows that a snapshot whose record has no format holds what the view means today. It does if today's
//! definition gives the same groups for the versions that the record names, whatever query once made them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use tarn_common::Result;
use tarn_plan::build::{filtered, project};
use tarn_storage::Table;
use tarn_types::sum::sum;

use super::definition::Definition;
use super::groups::Groups;
use super::plans::{column, grouped, union};
use super::record::Record;
use crate::Environment;

/// A total of floats depends on the order of the rows, so it need only agree this closely.
const TOLERANCE: f64 = 1e-9;

/// Reads the whole of `tables`, which has one for each of the definition's. False also if a version has expired.
pub(super) fn has_same_groups(
    environment: &Environment,
    definition: &Definition,
    (rollup, record): (&Table, &Record),
    tables: &[Table],
) -> Result<bool> {
    let mut scans = Vec::new();
    for now in tables {
        let Some(then) = record.base(now).and_then(|base| base.version_of(now)) else { return Ok(false) };
        let source = environment.source(environment.hold(then)?)?;
        scans.push(environment.scan_of(&now.name().name, Arc::new(source))?);
    }
    let groups =
        Groups { environment, definition, prefix: String::new(), parts: (0..definition.parts.len()).collect() };
    let differing = differing(&groups, groups.stored(rollup.clone())?, groups.computed(scans)?)?;
    match environment.context.interrupt.wait_for(environment.first_row(differing)) {
        Err(error) if error.is_about_data() => Ok(false),
        row => Ok(row?.is_none()),
    }
}

/// A row for each group that only one side has, or that has other states there.
fn differing(groups: &Groups, stored: LogicalPlan, computed: LogicalPlan) -> Result<LogicalPlan> {
    let signed = |side: LogicalPlan, sign: i64| {
        project(side, groups.parts.iter().map(|part| groups.column(*part)).chain([lit(sign).alias("sign")]).collect())
    };
    let both = union(vec![signed(stored, 1)?, signed(computed, -1)?])?;
    let mut keys = Vec::new();
    let mut differs = sum().call(vec![column("sign")]).not_eq(lit(0_i64));
    for (at, part) in groups.definition.parts.iter().enumerate() {
        let value = groups.column(at);
        if part.kind.is_none() || part.ty != DataType::Float64 {
            keys.push(value);
            continue;
        }
        // This tells a number from NULL, and from NaN or an infinity.
        keys.push((value.clone() - value.clone()).eq(lit(0.0)));
        let low = min(value.clone());
        let high = max(value);
        let is_far = (high.clone() / low.clone()).not_between(lit(1.0 - TOLERANCE), lit(1.0 + TOLERANCE));
        differs = differs.or(low.not_eq(high).and(is_far));
    }
    let name = |at: usize| format!("compared {at}");
    let group_by: Vec<Expr> = (0..keys.len()).map(|at| column(name(at))).collect();
    let keys = keys.into_iter().enumerate().map(|(at, key)| key.alias(name(at))).collect();
    filtered(grouped(groups.environment, both, keys, group_by, vec![differs.alias("differs")])?, [column("differs")])
}

//! Finding the scans that a pipeline's column comes from, for a filter that is known only at run time.
//!
//! A filter may go below an operator only if dropping those rows there drops just the same rows
//! above it.

use std::sync::Arc;

use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::Expr;
use tarn_expression::Expression;
use tarn_sources::scan::ScanExec;
use tarn_types::function::Identity;
use tarn_types::kernel::identify;

use crate::pipeline::{Join, Meter, Pipeline, Source, Step};

/// When a filter is known. One that is known before the source starts can reach into the joins' tables and the groups that
/// a pipeline reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    BeforeTheStart,
    /// That of a later join in this pipeline.
    AfterABuild,
    WhileItRuns,
}

/// The column of floats that `key` is the key of.
pub(super) fn stored_float(key: &Expr, schema: &DFSchema) -> Option<usize> {
    let (Identity::FloatKey, [value]) = identify(key)? else { return None };
    schema.maybe_index_of_column(value.try_as_col()?)
}

/// Each scan, with its output column.
#[recursive::recursive]
pub(super) fn scans_of(pipeline: &mut Pipeline, column: usize, known: Known) -> Option<Vec<(&mut ScanExec, usize)>> {
    use JoinType::*;
    let mut scans = Vec::new();
    let mut column = Some(column);
    let mut steps = pipeline.steps.as_mut_slice();
    while let (Some(at), [earlier @ .., (step, _)]) = (column, steps) {
        column = match step {
            Step::Filter(_) => Some(at),
            Step::Project(exprs) => exprs[at].as_stored_integer(),
            Step::Unnest(unnest) => (!unnest.arrays.contains(&at)).then_some(at),
            Step::Join(join) => {
                let (in_build, in_probe) = match (join.kind, at.checked_sub(join.types[0].len())) {
                    (RightSemi, _) => (build_key(join, earlier, at), Some(at)),
                    (Inner, Some(at)) => (build_key(join, earlier, at), Some(at)),
                    (RightAnti, _) => (None, Some(at)),
                    (RightMark, _) => (None, Some(at).filter(|at| *at < join.types[1].len())),
                    (Right, Some(at)) => (None, Some(at)),
                    (Inner | Left | LeftSemi | LeftAnti, None) => (Some(at), None),
                    _ => (None, None),
                };
                if let Some((join, at)) = Arc::get_mut(join).zip(in_build).filter(|_| known != Known::WhileItRuns)
                    && let Some(own) =
                        Arc::get_mut(&mut join.build).and_then(|own| scans_of(own, at, Known::BeforeTheStart))
                {
                    join.awaits_keys |= known == Known::AfterABuild;
                    scans.extend(own);
                }
                in_probe
            }
        };
        steps = earlier;
    }
    let known = if known == Known::AfterABuild { Known::BeforeTheStart } else { known };
    scans.extend(column.and_then(|column| scans_in(&mut pipeline.source, column, known)).into_iter().flatten());
    (!scans.is_empty()).then_some(scans)
}

/// The build side's column that equals the probe side's `column` in every pair of rows.
fn build_key(join: &Join, earlier: &[(Step, Meter)], column: usize) -> Option<usize> {
    let wanted = origin(earlier, column);
    let is_wanted = |key: &Expression| key.as_stored_integer().is_some_and(|key| origin(earlier, key) == wanted);
    join.build_keys[join.probe_keys.iter().position(is_wanted)?].0.as_stored_integer()
}

/// The earliest column that a column of these steps' result equals, and the number of steps that give it.
fn origin(steps: &[(Step, Meter)], mut column: usize) -> (usize, usize) {
    use JoinType::*;
    for (position, (step, _)) in steps.iter().enumerate().rev() {
        let before = match step {
            Step::Project(exprs) => exprs[column].as_stored_integer(),
            Step::Join(join) if join.kind == Inner => column.checked_sub(join.types[0].len()).or_else(|| {
                let key = join.build_keys.iter().position(|(key, _)| key.as_stored_integer() == Some(column))?;
                join.probe_keys[key].as_stored_integer()
            }),
            Step::Join(join) => matches!(join.kind, RightSemi | RightAnti).then_some(column),
            Step::Filter(_) => Some(column),
            Step::Unnest(_) => None,
        };
        let Some(before) = before else { return (column, position + 1) };
        column = before;
    }
    (column, 0)
}

fn scans_in(source: &mut Source, column: usize, known: Known) -> Option<Vec<(&mut ScanExec, usize)>> {
    let is_early = known == Known::BeforeTheStart;
    match source {
        Source::Scan(scan, _) => Some(vec![(scan, column)]),
        Source::Union(parts) | Source::Append(parts) => {
            Some(parts.iter_mut().filter_map(|part| scans_of(Arc::get_mut(part)?, column, known)).flatten().collect())
        }
        Source::Groups(groups) if is_early => {
            let groups = Arc::get_mut(groups)?;
            scans_of(Arc::get_mut(&mut groups.input)?, groups.keys.get(column)?.0.as_stored_integer()?, known)
        }
        // Whole partitions can go.
        Source::Window(window) if is_early && column < window.passed && window.partition_by.contains(&column) => {
            scans_of(Arc::get_mut(&mut Arc::get_mut(window)?.input)?, column, known)
        }
        _ => None,
    }
}

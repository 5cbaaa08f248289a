//! A join as a step of its right input's pipeline.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{self as logical, ExprSchemable, cast};
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_expression::Expression;
use tarn_optimizer::{HashKey, RangeKey, alternative_keys, hash_keys, range_keys};
use tarn_sources::scan::KeyFilter;

use super::pipelines::{PipelinePlanner, types};
use super::runtime_filters::{Known, scans_of, stored_float};
use crate::pipeline::{Alternative, Bound, Bounds, Join, Pipeline, Step};

fn is_flat(join: &logical::Join, key: &HashKey) -> bool {
    match (key.left.get_type(join.left.schema()), key.right.get_type(join.right.schema())) {
        (Ok(left), Ok(right)) => left == right && !left.is_nested() && !left.is_null(),
        _ => false,
    }
}

pub(super) async fn join(planner: &PipelinePlanner<'_>, join: &logical::Join) -> Result<Pipeline> {
    if join.null_aware || matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark) {
        fail!(INTERNAL, "the optimiser makes no such join");
    }
    let (left, right) = (join.left.schema(), join.right.schema());
    let state = planner.state;
    let (on, others) = hash_keys(join);
    let build = planner.pipeline(&join.left).await?;
    let mut probe = planner.pipeline(&join.right).await?;
    let mut keys = Vec::new();
    let mut key_filters = Vec::new();
    for key in &on {
        let ty = key.left.get_type(left)?;
        // Arrays and rows of one SQL type may differ in the names of their fields.
        let sought =
            if key.right.get_type(right)? == ty { key.right.clone() } else { cast(key.right.clone(), ty.clone()) };
        let probe_key = Expression::new(&sought, right, state)?;
        let column = probe_key.as_stored_integer().or_else(|| stored_float(&sought, right));
        let column = column.filter(|_| Join::needs_partner(join.join_type) && is_flat(join, key));
        key_filters.push(column.and_then(|column| filter_scans(&mut probe, column)));
        keys.push((Expression::new(&key.left, left, state)?, probe_key, ty));
    }
    let alternatives = if on.is_empty() { alternatives(planner, join, &others)? } else { Vec::new() };
    let bounds = bounds(planner, join, &others)?.filter(|_| alternatives.is_empty());
    let conditions = conjunction(others)
        .map_or(Ok(Vec::new()), |filter| Expression::conjuncts(&filter, &left.join(right)?, state))?;
    Ok(probe.then(Step::Join(Arc::new(Join {
        nulls_match: on.iter().map(|key| key.nulls_match).collect(),
        conditions,
        bounds,
        alternatives,
        key_filters,
        ..Join::new(join.join_type, build, [types(left), types(right)], keys)
    }))))
}

fn filter_scans(probe: &mut Pipeline, column: usize) -> Option<Arc<KeyFilter>> {
    let scans = scans_of(probe, column, Known::AfterABuild)?;
    let filter = Arc::new(KeyFilter::default());
    scans.into_iter().for_each(|(scan, column)| scan.add_key_filter(column, filter.clone()));
    Some(filter)
}

fn bounds(planner: &PipelinePlanner, join: &logical::Join, conditions: &[logical::Expr]) -> Result<Option<Bounds>> {
    let bound = |key: RangeKey| {
        Result::<_>::Ok(Bound {
            build: Expression::new(&key.left, join.left.schema(), planner.state)?,
            probe: Expression::new(&key.right, join.right.schema(), planner.state)?,
            is_strict: key.is_strict,
        })
    };
    Ok(match range_keys(join, conditions, Bound::supports) {
        [None, None] => None,
        [upper, lower] => {
            Some(Bounds { upper: upper.map(bound).transpose()?, lower: lower.map(bound).transpose()?, nearest: None })
        }
    })
}

fn alternatives(
    planner: &PipelinePlanner,
    join: &logical::Join,
    conditions: &[logical::Expr],
) -> Result<Vec<Alternative>> {
    let terms = alternative_keys(join, conditions);
    if !terms.iter().flatten().all(|key| is_flat(join, key)) {
        return Ok(Vec::new());
    }
    let alternative = |keys: Vec<HashKey>| {
        Ok(Alternative {
            build_keys: Expression::all(keys.iter().map(|key| &key.left), join.left.schema(), planner.state)?,
            probe_keys: Expression::all(keys.iter().map(|key| &key.right), join.right.schema(), planner.state)?,
            nulls_match: keys.iter().map(|key| key.nulls_match).collect(),
        })
    };
    terms.into_iter().map(alternative).collect()
}

//! View matching: decides whether a rollup can answer a query's block, and rewrites the block over the rollup's
//! columns.
//!
//! The tests are those of Goldstein and Larson, "Optimizing Queries Using Materialized Views" (2001):
//!
//! 1. Each of the rollup's tables is assigned to an input of the query. Other inputs are joined to the rollup's rows.
//! 2. The query's conditions imply the rollup's, given the columns that they make equal.
//! 3. The query's other conditions, and its grouping keys, can be computed from the rollup's keys.
//! 4. Each aggregate can be merged from the stored states, or computed from the keys and the groups' row counts.
//!
//! A state that cannot be merged is used only if the query's groups are exactly the rollup's. A key, state or condition
//! that depends on the time zone is used only in the rollup's zone. Whatever cannot be proved is a [`Mismatch`].

use std::collections::{BTreeSet, HashSet};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use tarn_common::Error;

use super::block::{Block, table_of};
use super::buckets::Buckets;
use super::conditions::{equal_columns, follows};
use super::definition::Definition;
use super::groups::part_column;
use super::shape::{Renaming, origin_of};
use super::states::{StateKind, as_call, derived, merged, weighted};
use crate::Environment;

/// A table that is joined to itself can stand for the rollup's in many ways.
const MOST_ASSIGNMENTS: usize = 24;

/// Why a rollup cannot answer.
#[derive(Clone, Debug)]
pub(super) enum Mismatch {
    Tables,
    Column(Column),
    Call(Box<Expr>),
    Other(&'static str),
    Failure(Error),
}

impl From<Error> for Mismatch {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

/// The block's expressions, over the columns of the rollup's parts and of the inputs that it lacks.
pub(super) struct RollupMatch {
    /// The block's input for each of the rollup's tables.
    pub covered: Vec<usize>,
    pub conditions: Vec<Expr>,
    pub optional_conditions: Vec<Expr>,
    pub keys: Vec<Expr>,
    /// Expressions of aggregate calls.
    pub calls: Vec<Expr>,
    pub parts: BTreeSet<usize>,
}

/// A block, with what every rollup asks of it worked out once.
pub(super) struct Matcher<'a> {
    environment: &'a Environment,
    pub block: &'a Block,
    schema: DFSchema,
    equal: Renaming,
    /// Each column of a table, with its input and field id, and whether a key or a condition uses it.
    used: Vec<(&'a Column, usize, i32, bool)>,
}

struct ExprRewriter<'a> {
    matcher: &'a Matcher<'a>,
    definition: &'a Definition,
    prefix: &'a str,
    covered: &'a [usize],
    /// Within the rollup's rows.
    equal: Renaming,
    /// The parts that mean the same to the query, over its columns.
    parts: Vec<(usize, Expr)>,
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tables => f.write_str("it joins a table that the query does not"),
            Self::Column(column) => write!(f, "it does not keep {column} as the query uses it"),
            Self::Call(call) => write!(f, "it has nothing that gives {call} for these groups"),
            Self::Other(reason) => f.write_str(reason),
            Self::Failure(error) => error.fmt(f),
        }
    }
}

impl<'a> Matcher<'a> {
    pub(super) fn new(environment: &'a Environment, block: &'a Block) -> Self {
        let schema = block.schema();
        let mut used = Vec::new();
        let mut seen = HashSet::new();
        let grouped = block.keys.iter().map(|(_, key)| key).chain(&block.conditions).map(|expr| (expr, true));
        for (expr, is_grouped) in grouped.chain(block.calls.iter().map(|call| (call, false))) {
            let fresh = expr.column_refs().into_iter().filter(|column| seen.insert(*column));
            used.extend(fresh.filter_map(|column| {
                origin_of(&block.inputs, column).map(|(input, id, _)| (column, input, id, is_grouped))
            }));
        }
        Self { environment, block, equal: equal_columns(&block.conditions, &schema), schema, used }
    }

    /// `prefix` starts the names of the parts' columns.
    pub(super) fn answer(&self, definition: &Definition, prefix: &str) -> Result<RollupMatch, Mismatch> {
        let mut assignments = vec![Vec::new()];
        for uuid in &definition.shape.tables {
            let is_it =
                |input: &usize| table_of(&self.block.inputs[*input]).is_some_and(|(_, table)| table.uuid() == uuid);
            let longer = assignments.iter().flat_map(|taken: &Vec<usize>| {
                let free = (0..self.block.inputs.len()).filter(|input| !taken.contains(input) && is_it(input));
                free.map(|input| [taken.as_slice(), &[input]].concat())
            });
            assignments = longer.take(MOST_ASSIGNMENTS).collect();
        }
        let mut first_mismatch = None;
        for covered in assignments {
            match self.check_columns(definition, &covered).and_then(|()| self.answer_over(definition, prefix, covered))
            {
                Ok(answer) => return Ok(answer),
                Err(mismatch) => _ = first_mismatch.get_or_insert(mismatch),
            }
        }
        Err(first_mismatch.unwrap_or(Mismatch::Tables))
    }

    /// Turns most rollups down without a look at an expression.
    fn check_columns(&self, definition: &Definition, covered: &[usize]) -> Result<(), Mismatch> {
        let lacking = self.used.iter().find(|(_, input, id, is_grouped)| {
            let mut origins = definition.shape.origins.values();
            covered.contains(input)
                && !origins.any(|own| covered[own.table] == *input && own.id == *id && own.is_grouped >= *is_grouped)
        });
        lacking.map_or(Ok(()), |(column, ..)| Err(Mismatch::Column((*column).clone())))
    }

    fn answer_over(&self, definition: &Definition, prefix: &str, covered: Vec<usize>) -> Result<RollupMatch, Mismatch> {
        let block = self.block;
        let is_same_zone = definition.zone == self.environment.context.zone;
        let scans: Vec<LogicalPlan> = covered.iter().map(|input| block.inputs[*input].clone()).collect();
        let placed =
            definition.shape.over(&scans).ok_or(Mismatch::Other("this version of its table has other columns"))?;
        let kept = placed.each(&definition.shape.conditions);
        if definition.has_zoned_condition && !is_same_zone {
            return Err(Mismatch::Other("its conditions were met in another time zone"));
        }
        if !kept.iter().all(|condition| follows(condition, &block.conditions, &self.equal, &self.schema)) {
            return Err(Mismatch::Other("its conditions may leave out rows that the query wants"));
        }
        let equal = equal_columns(&kept, &self.schema);
        let usable = definition.parts.iter().enumerate().filter(|(_, part)| is_same_zone || !part.is_zoned);
        let parts = usable.map(|(position, part)| (position, equal.apply(&placed.apply(&part.expr)))).collect();
        let rest: Vec<_> = block.conditions.iter().filter(|own| !follows(own, &kept, &equal, &self.schema)).collect();
        let rewriter = ExprRewriter { matcher: self, definition, prefix, covered: &covered, equal, parts };
        let each =
            |exprs: Vec<&Expr>| exprs.into_iter().map(|expr| rewriter.restate(expr)).collect::<Result<Vec<_>, _>>();
        let conditions = each(rest)?;
        let keys = each(block.keys.iter().map(|(_, key)| key).collect())?;
        let optional_conditions = each(block.optional.iter().map(|(_, condition)| condition).collect())?;
        let is_one_to_one = covered.len() == block.inputs.len()
            && block.optional.is_empty()
            && !block.has_sets
            && (0..definition.rows()).all(|key| keys.contains(&part_column(prefix, key)));
        let calls = block
            .calls
            .iter()
            .map(|call| rewriter.call(call, is_one_to_one).ok_or_else(|| Mismatch::Call(call.clone().into())));
        let calls = calls.collect::<Result<Vec<_>, _>>()?;
        let columns: HashSet<_> = [&conditions, &optional_conditions, &keys, &calls]
            .into_iter()
            .flatten()
            .flat_map(Expr::column_refs)
            .collect();
        let is_used = |part: &usize| part_column(prefix, *part).try_as_col().is_some_and(|own| columns.contains(own));
        let parts = (0..definition.parts.len()).filter(is_used).collect();
        Ok(RollupMatch { covered, conditions, optional_conditions, keys, calls, parts })
    }

    fn range_of(&self, time: &Expr) -> Option<(i64, i64)> {
        let (input, id, _) = origin_of(&self.block.inputs, time.try_as_col()?)?;
        let (_, table) = table_of(&self.block.inputs[input])?;
        let range = self.environment.context.interrupt.wait_for(async { Ok(table.range(id).await?) }).ok()??;
        range.0.try_into().ok().zip(range.1.try_into().ok())
    }
}

impl ExprRewriter<'_> {
    fn column_of(&self, expr: &Expr) -> Option<Expr> {
        self.parts.iter().find(|(_, own)| own == expr).map(|(part, _)| part_column(self.prefix, *part))
    }

    /// An expression of a row, over the keys.
    fn restate(&self, expr: &Expr) -> Result<Expr, Mismatch> {
        let Matcher { environment, schema, .. } = self.matcher;
        let buckets = Buckets { context: &environment.context, schema, range_of: &|time| self.matcher.range_of(time) };
        let keys = || self.parts.iter().take_while(|(part, _)| *part < self.definition.rows());
        let mut lacking = None;
        let restated = self.equal.apply(expr).transform_down(|part| {
            let by_bucket =
                || keys().find_map(|(key, own)| buckets.restate(&part, own, &part_column(self.prefix, *key)));
            if let Some(known) = self.column_of(&part).filter(|_| part.as_literal().is_none()).or_else(by_bucket) {
                return Ok(Transformed::new(known, true, TreeNodeRecursion::Jump));
            }
            lacking = lacking.take().or(part.try_as_col().filter(|column| self.is_covered(column)).cloned());
            Ok(Transformed::no(part))
        });
        let restated = restated.map_err(|_| Mismatch::Other("an expression cannot be restated"))?.data;
        lacking.map_or(Ok(restated), |column| Err(Mismatch::Column(column)))
    }

    fn call(&self, call: &Expr, is_one_to_one: bool) -> Option<Expr> {
        derived(&self.equal.apply(call), &mut |state| {
            let kind = StateKind::of(state, &self.matcher.schema);
            let schema = &self.matcher.schema;
            let from_stored = |state: &Expr, filter| merged(state, kind, filter, &|own| self.column_of(own));
            let over_keys = |mut own: Expr| {
                own = own
                    .map_children(|part| Ok(self.restate(&part).map_or(Transformed::no(part), Transformed::yes)))
                    .ok()?
                    .data;
                let rows = part_column(self.prefix, self.definition.rows());
                (!own.column_refs().into_iter().any(|column| self.is_covered(column)))
                    .then(|| weighted(&own, kind, &state.get_type(schema).ok()?, rows))?
            };
            let filtered_by_keys = || {
                let mut unfiltered = as_call(state)?.clone();
                let filter = self.restate(&*unfiltered.params.filter.take()?).ok()?;
                from_stored(&Expr::AggregateFunction(unfiltered), Some(filter))
            };
            match kind {
                StateKind::Final => {
                    over_keys(state.clone()).or_else(|| from_stored(state, None).filter(|_| is_one_to_one))
                }
                _ => from_stored(state, None).or_else(filtered_by_keys).or_else(|| over_keys(state.clone())),
            }
        })
    }

    /// Whether it belongs to a table that the rollup stands in for.
    fn is_covered(&self, column: &Column) -> bool {
        self.covered.iter().any(|input| self.matcher.block.inputs[*input].schema().has_column(column))
    }
}

//! One task of one stage, as the coordinator sends it, and the plan that a worker makes of it.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan, TableScanBuilder, lit};
use serde::{Deserialize, Serialize};
use tarn_common::Result;
use tarn_plan::build::project;
use tarn_plan::{OpaqueExec, leaf_in_place_of};
use tarn_sources::scan::{PortableScan, ScanOptions, Source};
use tarn_storage::Reader;
use tarn_types::window::FrameOptions;

use super::expressions::{EncodedExpr, protocol_error};
use crate::planner::StatementPlanner;
use crate::resources::Switches;

/// The statement's settings and limits, as far as they bind a worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TaskSettings {
    pub switches: Switches,
    pub scan_bytes: Option<u64>,
    pub memory: Option<u64>,
    pub is_low_priority: bool,
}

/// Each takes its inputs from a stack, and leaves its rows there. Columns are known by position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Operation {
    /// The next of the task's scans. Its filters know columns by name.
    Scan {
        projection: Vec<usize>,
        filters: Vec<EncodedExpr>,
        limit: Option<usize>,
    },
    /// The next of the stage's exchanges.
    Exchange,
    Filter(EncodedExpr),
    Project(Vec<EncodedExpr>),
    Join {
        kind: String,
        keys: Vec<(EncodedExpr, EncodedExpr)>,
        condition: Option<EncodedExpr>,
        matches_nulls: bool,
    },
    Aggregate {
        keys: Vec<EncodedExpr>,
        calls: Vec<EncodedExpr>,
    },
    /// Adds a column for each call. All rows of a partition are on one worker.
    Window(Vec<(EncodedExpr, FrameOptions)>),
    /// Each key says whether it ascends, and whether NULLs come first.
    Top {
        keys: Vec<(EncodedExpr, bool, bool)>,
        count: usize,
    },
    Limit(usize),
    Union(usize),
    /// Rows under a policy. Nothing above may be moved beneath it.
    Fence,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TaskSpec {
    pub terms: TaskSettings,
    /// Then it is one scan, whose rows end with their address, and come in that order.
    pub is_ordered: bool,
    pub operations: Vec<Operation>,
    pub scans: Vec<PortableScan>,
}

/// What a worker builds a plan with.
pub(super) struct Builder<'a> {
    pub planner: &'a StatementPlanner,
    pub reader: &'a Reader,
    pub options: ScanOptions,
    pub exchanges: std::vec::IntoIter<Arc<dyn TableProvider>>,
}

/// Gives each expression a name that no other in the plan has.
fn named(exprs: impl IntoIterator<Item = Expr>, step: usize, first: usize) -> Vec<Expr> {
    exprs.into_iter().zip(first..).map(|(expr, position)| expr.alias(format!("s{step}c{position}"))).collect()
}

fn decode_all(packed: &[EncodedExpr], inputs: &[Column]) -> Result<Vec<Expr>> {
    packed.iter().map(|own| own.decode_over(inputs)).collect()
}

fn join(operation: &Operation, left: LogicalPlan, right: LogicalPlan) -> Result<LogicalPlan> {
    let Operation::Join { kind, keys, condition, matches_nulls } = operation else {
        return Err(protocol_error("it is no join"));
    };
    let both = [left.schema().columns(), right.schema().columns()].concat();
    let keys = keys.iter().map(|(left, right)| Ok((left.decode_over(&both)?, right.decode_over(&both)?)));
    let keys = keys.collect::<Result<_>>()?;
    let condition = decode_all(condition.as_slice(), &both)?.pop();
    let nulls = if *matches_nulls { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing };
    let left = left.into();
    let right = right.into();
    let kind = kind.parse::<JoinType>()?;
    Ok(LogicalPlan::Join(logical::Join::try_new(left, right, keys, condition, kind, JoinConstraint::On, nulls, false)?))
}

impl Builder<'_> {
    pub(super) async fn build(mut self, task_spec: TaskSpec) -> Result<LogicalPlan> {
        let mut stack = Vec::<LogicalPlan>::new();
        let mut scans = task_spec.scans.into_iter();
        let missing = || protocol_error("an input is missing");
        for (step, operation) in task_spec.operations.iter().enumerate() {
            let table = |provider| TableScanBuilder::new(format!("s{step}"), provider_as_source(provider));
            let plan = match operation {
                Operation::Scan { projection, filters, limit } => {
                    let scan = scans.next().ok_or_else(missing)?;
                    let options = self.options.clone();
                    let source = Source::of_portable(scan, task_spec.is_ordered, self.reader, options).await?;
                    let address = task_spec.is_ordered.then(|| source.types.len() - 1);
                    let scan = table(Arc::new(source) as _)
                        .with_projection(Some(projection.iter().copied().chain(address).collect()))
                        .with_filters(filters.iter().map(EncodedExpr::decode).collect::<Result<_>>()?);
                    LogicalPlan::TableScan(scan.with_fetch(*limit).build()?)
                }
                Operation::Exchange => {
                    LogicalPlan::TableScan(table(self.exchanges.next().ok_or_else(missing)?).build()?)
                }
                Operation::Join { .. } => {
                    let (right, left) = stack.pop().zip(stack.pop()).ok_or_else(missing)?;
                    join(operation, left, right)?
                }
                Operation::Union(count) => {
                    let inputs = stack.split_off(stack.len().checked_sub(*count).ok_or_else(missing)?).into_iter();
                    let alike = inputs.map(|input| {
                        let columns = named(input.schema().columns().into_iter().map(Expr::Column), step, 0);
                        project(input, columns).map(Arc::new)
                    });
                    LogicalPlan::Union(logical::Union::try_new(alike.collect::<Result<_>>()?)?)
                }
                other => self.over(other, step, stack.pop().ok_or_else(missing)?).await?,
            };
            stack.push(plan);
        }
        stack.pop().ok_or_else(missing)
    }

    async fn over(&self, operation: &Operation, step: usize, input: LogicalPlan) -> Result<LogicalPlan> {
        let columns = input.schema().columns();
        let input = Arc::new(input);
        Ok(match operation {
            Operation::Filter(condition) => {
                LogicalPlan::Filter(logical::Filter::try_new(condition.decode_over(&columns)?, input)?)
            }
            Operation::Project(exprs) => project(input, named(decode_all(exprs, &columns)?, step, 0))?,
            Operation::Aggregate { keys, calls } => {
                let (keys, first_call) = (named(decode_all(keys, &columns)?, step, 0), keys.len());
                let calls = named(decode_all(calls, &columns)?, step, first_call);
                LogicalPlan::Aggregate(logical::Aggregate::try_new(input, keys, calls)?)
            }
            Operation::Window(calls) => {
                let calls = calls.iter().map(|(call, options)| match call.decode_over(&columns)? {
                    Expr::WindowFunction(mut call) => {
                        call.fun = options.carried_by(call.fun);
                        Ok(Expr::WindowFunction(call))
                    }
                    _ => Err(protocol_error("it is no window function")),
                });
                let calls = named(calls.collect::<Result<Vec<_>>>()?, step, 0);
                LogicalPlan::Window(logical::Window::try_new(calls, input)?)
            }
            Operation::Top { keys, count } => {
                let keys = keys
                    .iter()
                    .map(|(key, ascends, nulls_first)| Ok(key.decode_over(&columns)?.sort(*ascends, *nulls_first)));
                LogicalPlan::Sort(logical::Sort { expr: keys.collect::<Result<_>>()?, input, fetch: Some(*count) })
            }
            Operation::Limit(count) => {
                LogicalPlan::Limit(logical::Limit { skip: None, fetch: Some(lit(*count as i64).into()), input })
            }
            Operation::Fence => {
                let inside = self.planner.plan_as_it_is(input.as_ref().clone(), false).await?;
                leaf_in_place_of(&input, |schema| Ok(Arc::new(OpaqueExec::sealed(inside, schema))))?
            }
            _ => return Err(protocol_error("an operation has the wrong inputs")),
        })
    }
}

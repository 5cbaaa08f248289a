//! A subquery as a function of the outer values that it refers to. The optimiser turns a correlated one into joins,
//! unless it is volatile. Such a one is planned and run for each outer row, and an uncorrelated one runs once.

use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, ListArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility, lit,
};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use quick_cache::sync::Cache;
use tarn_common::Result;
use tarn_common::error::too_many_rows;
use tarn_common::interrupt::Interrupt;
use tarn_types::kernel::array_of;
use tarn_types::repeated::is_random;

use super::shared::pin_shared_queries;
use super::value_set::ValueSet;
use super::{Planner, Planning, collect};

/// Answers kept for repeated outer values. A set can be large, so few of those are.
const CACHED_VALUES: usize = 100_000;
const CACHED_SETS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum SubplanKind {
    Scalar,
    Exists,
    Array,
    /// The call's last argument is the value sought.
    In,
    /// The right side of a [`DependentJoin`](crate::DependentJoin), which is never called.
    Rows,
}

enum Answer {
    Value(ScalarValue),
    Set(ValueSet),
}

type PendingAnswer = Shared<BoxFuture<'static, Result<Arc<Answer>>>>;

pub struct Subplan {
    pub kind: SubplanKind,
    pub plan: LogicalPlan,
    /// The placeholders in `plan` that the call's first arguments fill.
    pub parameters: Vec<String>,
    /// Each outer row needs a run of its own.
    pub is_random: bool,
    /// Whether running its plan can raise an error. The optimiser works that out only once.
    pub may_fail: OnceLock<bool>,
    /// Whether a join has been planned to answer a call.
    is_joined: AtomicBool,
    /// The [`correlated_calls`] in its plan.
    calls_within: usize,
    name: String,
    pub result: DataType,
    signature: Signature,
    pub planner: Arc<dyn Planner>,
    interrupt: Interrupt,
    answers: Cache<Vec<ScalarValue>, PendingAnswer>,
}

type References = BTreeMap<String, Option<FieldRef>>;

fn note_references(expr: &Expr, found: &mut References) -> DataFusionResult<TreeNodeRecursion> {
    expr.apply(|part| {
        if let Expr::Placeholder(placeholder) = part
            && !placeholder.id.starts_with('$')
        {
            found.insert(placeholder.id.clone(), placeholder.field.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })
}

/// The placeholders that stand for columns of enclosing queries, with their types.
pub fn outer_references(plan: &LogicalPlan) -> Result<References> {
    let mut found = References::new();
    plan.apply(|node| node.apply_expressions(|expr| note_references(expr, &mut found)))?;
    Ok(found)
}

/// As [`outer_references`].
pub fn references_in(exprs: &[Expr]) -> Result<References> {
    let mut found = References::new();
    exprs.iter().try_for_each(|expr| note_references(expr, &mut found).map(drop))?;
    Ok(found)
}

/// Fills the placeholders that `value_of` knows.
pub fn substitute(expr: Expr, value_of: impl Fn(&str) -> Option<Expr>) -> DataFusionResult<Transformed<Expr>> {
    expr.transform_up(|part| {
        let value = if let Expr::Placeholder(placeholder) = &part { value_of(&placeholder.id) } else { None };
        Ok(value.map_or(Transformed::no(part), Transformed::yes))
    })
}

/// Whether a second run could give other values.
pub fn draws_randomly(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(node.expressions().iter().any(is_random))).unwrap_or(true)
}

/// How often it calls a correlated subquery, at any depth. Unnesting makes joins for each call.
pub fn correlated_calls(plan: &LogicalPlan) -> usize {
    let mut calls = 0_usize;
    let mut count = |part: &Expr| {
        if let Some((subplan, _)) = Subplan::of(part).filter(|(own, _)| own.is_unnestable()) {
            calls = calls.saturating_add(subplan.calls_within).saturating_add(1);
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| node.apply_expressions(|expr| expr.apply(&mut count))).map_or(usize::MAX, |_| calls)
}

impl Subplan {
    /// `name` is unique within the statement.
    pub fn new(
        name: String,
        kind: SubplanKind,
        plan: LogicalPlan,
        parameters: Vec<String>,
        result: DataType,
        planner: Arc<dyn Planner>,
        interrupt: Interrupt,
    ) -> Self {
        // Volatile, so that the optimiser neither runs it while planning nor moves it.
        let signature = Signature::user_defined(Volatility::Volatile);
        let answers =
            Cache::new(if kind == SubplanKind::In || parameters.is_empty() { CACHED_SETS } else { CACHED_VALUES });
        let is_random = !parameters.is_empty() && draws_randomly(&plan);
        Self {
            calls_within: correlated_calls(&plan),
            kind,
            plan,
            parameters,
            is_random,
            may_fail: OnceLock::new(),
            is_joined: false.into(),
            name,
            result,
            signature,
            planner,
            interrupt,
            answers,
        }
    }

    /// The subplan that `expr` calls, and the arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    /// Whether the optimiser turns it into joins.
    pub fn is_unnestable(&self) -> bool {
        !self.parameters.is_empty() && !self.is_random && !matches!(self.kind, SubplanKind::In | SubplanKind::Array)
    }

    /// The members of an uncorrelated `IN`, for a join that answers it. Only the first to ask gets them: a plan that
    /// is made again and again is better off with the call, which keeps its set.
    pub fn members_to_join(&self) -> Option<Planning> {
        let is_steady = self.kind == SubplanKind::In && self.parameters.is_empty() && !draws_randomly(&self.plan);
        (is_steady && !self.is_joined.swap(true, Relaxed)).then_some(())?;
        let planner = self.planner.clone();
        let plan = self.plan.clone();
        Some(async move { planner.plan_part(plan).await }.boxed().shared())
    }

    /// The value of a scalar subquery that refers to no outer one. This runs it, once.
    pub fn constant_value(&self) -> Option<ScalarValue> {
        let is_constant = self.kind == SubplanKind::Scalar && self.parameters.is_empty();
        match is_constant.then(|| self.answer(Vec::new()))?.ok()?.as_ref() {
            Answer::Value(value) => Some(value.clone()),
            Answer::Set(_) => None,
        }
    }

    /// Whether `rows`, for which it would be called, are known to be none. This runs them, as far as their first.
    pub fn has_no_callers(&self, rows: LogicalPlan) -> Result<bool> {
        pin_shared_queries(&rows)?;
        let answer =
            self.interrupt.wait_for(compute(SubplanKind::Exists, rows, DataType::Boolean, self.planner.clone()));
        Ok(matches!(answer, Ok(Answer::Value(ScalarValue::Boolean(Some(false))))))
    }

    fn answer(&self, outer: Vec<ScalarValue>) -> Result<Arc<Answer>> {
        let start = || {
            if !outer.is_empty() {
                pin_shared_queries(&self.plan)?;
            }
            let values: HashMap<_, _> =
                self.parameters.iter().map(String::as_str).zip(outer.iter().cloned().map(lit)).collect();
            let plan = self
                .plan
                .clone()
                .transform_up(|node| node.map_expressions(|expr| substitute(expr, |id| values.get(id).cloned())))?
                .data;
            let (kind, result, planner) = (self.kind.clone(), self.result.clone(), self.planner.clone());
            Result::<_>::Ok(async move { compute(kind, plan, result, planner).await.map(Arc::new) }.boxed().shared())
        };
        self.interrupt.wait_for(if self.is_random {
            start()?
        } else {
            self.answers.get_or_insert_with(&outer, start)?
        })
    }

    fn evaluate(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (outer, sought) = arguments.split_at(self.parameters.len());
        // Without outer values, one answer serves the whole batch.
        let step = if outer.is_empty() { rows.max(1) } else { 1 };
        let mut parts = Vec::new();
        for row in (0..rows).step_by(step) {
            let values =
                outer.iter().map(|column| ScalarValue::try_from_array(column, row)).collect::<Result<_, _>>()?;
            parts.push(match self.answer(values)?.as_ref() {
                Answer::Value(value) => value.to_array_of_size(step)?,
                Answer::Set(set) => Arc::new(set.contains(&sought[0].slice(row, step))?),
            });
        }
        concatenate(&parts, &self.result)
    }
}

fn concatenate(parts: &[ArrayRef], ty: &DataType) -> Result<ArrayRef> {
    if parts.is_empty() {
        Ok(new_empty_array(ty))
    } else {
        Ok(arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

async fn compute(kind: SubplanKind, plan: LogicalPlan, result: DataType, planner: Arc<dyn Planner>) -> Result<Answer> {
    let element_type = plan.schema().fields().first().map_or(DataType::Null, |field| field.data_type().clone());
    let plan = match kind {
        SubplanKind::Exists => LogicalPlanBuilder::from(plan).limit(0, Some(1))?.project([lit(true)])?.build()?,
        SubplanKind::Scalar => LogicalPlanBuilder::from(plan).limit(0, Some(2))?.build()?,
        SubplanKind::In => return ValueSet::of(planner.as_ref(), plan).await.map(Answer::Set),
        _ => plan,
    };
    let (batches, _memory) = collect(planner.as_ref(), plan).await?;
    let values = concatenate(&batches.iter().map(|batch| batch.column(0).clone()).collect::<Vec<_>>(), &element_type)?;
    let value = match (kind, &result) {
        (SubplanKind::Exists, _) => return Ok(Answer::Value((!values.is_empty()).into())),
        (SubplanKind::Array, DataType::List(field)) => {
            Arc::new(ListArray::try_new(field.clone(), OffsetBuffer::from_lengths([values.len()]), values, None)?)
        }
        _ if values.len() > 1 => return Err(too_many_rows()),
        _ if values.is_empty() => array_of(&result, std::iter::once(Ok(ScalarValue::Null)))?,
        _ => values,
    };
    Ok(Answer::Value(ScalarValue::try_from_array(&value, 0)?.compacted()))
}

impl ScalarUDFImpl for Subplan {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> DataFusionResult<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let arguments =
            call.args.iter().map(|argument| argument.to_array(call.number_rows)).collect::<Result<Vec<_>, _>>()?;
        Ok(ColumnarValue::Array(self.evaluate(&arguments, call.number_rows)?))
    }
}

impl std::fmt::Debug for Subplan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Subplan {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Subplan {}

impl Hash for Subplan {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

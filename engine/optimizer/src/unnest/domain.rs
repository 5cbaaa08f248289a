//! The outer rows of a subquery, and their distinct values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, HashMap, JoinType};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarUDF, Volatility, create_udf, lit,
};
use tarn_common::Result;
use tarn_plan::build::{columns, filtered, grouped, joined, project};
use tarn_plan::{Planner, Recursion, Subplan, run_once, substitute};

use super::Unnester;
use super::plans::{if_else, may_fail, only_if};
use super::pull_up::{Correlated, Key};
use crate::expressions::covers;

/// The plan that subqueries are being joined onto.
pub(super) struct Outer {
    pub plan: LogicalPlan,
    /// A part of `plan` that gives the same rows each time that it is read.
    repeatable: Option<LogicalPlan>,
    pub joined: Vec<JoinedSubquery>,
}

pub(super) struct JoinedSubquery {
    pub call: Expr,
    /// The rows for which `value` is right.
    pub guard: Guard,
    pub value: Expr,
}

impl Outer {
    pub(super) fn new(plan: LogicalPlan) -> Self {
        Self { plan, repeatable: None, joined: Vec::new() }
    }

    pub(super) fn is_copied(&self) -> bool {
        self.repeatable.is_some()
    }

    /// The same rows again, with the columns that `exprs` use.
    pub(super) fn copy(
        &mut self,
        exprs: &[Expr],
        unnester: &Unnester,
        planner: &Arc<dyn Planner>,
    ) -> Result<LogicalPlan> {
        if let Some(copy) = self.repeatable.as_ref().filter(|own| exprs.iter().all(|expr| covers(own.schema(), expr))) {
            return Ok(copy.clone());
        }
        if !super::recursion::reads_work_table(&self.plan) {
            self.plan = run_once(self.plan.clone(), planner.clone(), &unnester.new_name("outer rows"))?;
        }
        Ok(self.repeatable.insert(self.plan.clone()).clone())
    }
}

/// The conditions under which an expression is evaluated. Each is evaluated only if those before it are true.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Guard(Vec<Expr>);

impl Guard {
    pub(super) fn and(&self, condition: Expr) -> Self {
        Self(self.0.iter().cloned().chain([condition]).collect())
    }

    pub(super) fn implies(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    pub(super) fn condition(&self) -> Option<Expr> {
        self.0.iter().cloned().reduce(|earlier, next| match may_fail(&next) {
            true => if_else(earlier, next, lit(false)),
            false => earlier.and(next),
        })
    }
}

/// Turns values into bytes that are equal only if the values are the same, and back. SQL's equality would merge -0 with
/// 0, which a subquery can tell apart, and some types have none.
#[derive(Clone)]
struct Encoding {
    encode: Arc<ScalarUDF>,
    decode: Arc<ScalarUDF>,
}

impl Encoding {
    fn needed_for(ty: &DataType) -> Result<Option<Self>> {
        if !ty.is_floating() && !ty.is_nested() {
            return Ok(None);
        }
        let converter = Arc::new(RowConverter::new(vec![SortField::new(ty.clone())])?);
        let function = |name, from: &DataType, to: &DataType, body: fn(&RowConverter, ArrayRef) -> Result<ArrayRef>| {
            let converter = converter.clone();
            let call = move |arguments: &[ColumnarValue]| {
                Ok(ColumnarValue::Array(body(&converter, ColumnarValue::values_to_arrays(arguments)?.remove(0))?))
            };
            Arc::new(create_udf(name, vec![from.clone()], to.clone(), Volatility::Immutable, Arc::new(call)))
        };
        let encode = function("to_bytes", ty, &DataType::Binary, |converter, values| {
            Ok(Arc::new(converter.convert_columns(&[values])?.try_into_binary()?))
        });
        let decode = function("from_bytes", &DataType::Binary, ty, |converter, bytes| {
            // An outer join's padding is NULL, which no encoding is.
            let bytes = bytes.as_binary::<i32>();
            let parser = converter.parser();
            let values = converter.convert_rows(bytes.iter().flatten().map(|row| parser.parse(row)))?.remove(0);
            let mut present = 0..;
            let places: UInt32Array = bytes.iter().map(|row| row.and_then(|_| present.next())).collect();
            Ok(take(&values, &places, None)?)
        });
        Ok(Some(Self { encode, decode }))
    }
}

/// What one call of a subquery is made for.
pub(super) struct Domain<'a> {
    pub unnester: &'a Unnester,
    pub outer: &'a mut Outer,
    /// The recursions whose steps are being unnested, each with its widened work table and the keys in that.
    pub work_tables: Vec<(Recursion, LogicalPlan, Vec<Key>)>,
    guard: &'a Guard,
    planner: Arc<dyn Planner>,
    arguments: HashMap<String, Expr>,
    encodings: HashMap<String, Option<Encoding>>,
}

pub(super) type Parameters = BTreeMap<String, Option<FieldRef>>;

impl<'a> Domain<'a> {
    pub(super) fn new(
        unnester: &'a Unnester,
        outer: &'a mut Outer,
        guard: &'a Guard,
        subplan: &Subplan,
        arguments: &[Expr],
    ) -> Self {
        let arguments = subplan.parameters.iter().cloned().zip(arguments.iter().cloned()).collect();
        Self {
            unnester,
            outer,
            work_tables: Vec::new(),
            guard,
            planner: subplan.planner.clone(),
            arguments,
            encodings: HashMap::new(),
        }
    }

    pub(super) fn is_guarded(&self) -> bool {
        !self.guard.0.is_empty()
    }

    /// Whether the outer rows may well match only a few of the subquery's.
    pub(super) fn is_selective(&self) -> bool {
        let removes_rows = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Limit(_)));
        self.outer.plan.exists(removes_rows).unwrap_or(true)
    }

    pub(super) fn outer_copy(&mut self) -> Result<LogicalPlan> {
        let all = columns(&self.outer.plan);
        self.outer.copy(&all, self.unnester, &self.planner)
    }

    /// `expr` over the outer rows' columns.
    pub(super) fn for_outer_row(&self, expr: Expr) -> Result<Expr> {
        Ok(substitute(expr, |id| self.arguments.get(id).cloned())?.data)
    }

    /// A row for each distinct set of values of `parameters`, and the keys that tell which.
    pub(super) fn values(&mut self, parameters: &Parameters) -> Result<(LogicalPlan, Vec<Key>)> {
        let mut definitions = Vec::new();
        let mut keys = Vec::new();
        for (id, field) in parameters {
            let parameter = Expr::Placeholder(Placeholder::new_with_field(id.clone(), field.clone()));
            if !self.encodings.contains_key(id) {
                self.encodings.insert(id.clone(), Encoding::needed_for(&parameter.get_type(&DFSchema::empty())?)?);
            }
            let encoding = self.encodings[id].as_ref();
            let outer = encoding.map_or(parameter.clone(), |own| own.encode.call(vec![parameter]));
            let value = self.for_outer_row(outer.clone())?;
            let (definition, inner) = self.unnester.named("outer value", value);
            definitions.push(definition);
            let decode = encoding.map(|own| own.decode.clone());
            keys.push(Key { inner, outer, matches_null: true, parameter: Some((id.clone(), decode)) });
        }
        let guard = Vec::from_iter(self.guard.condition());
        let rows = self.outer.copy(&[definitions.as_slice(), &guard].concat(), self.unnester, &self.planner)?;
        let values = project(filtered(rows, guard)?, definitions)?;
        Ok((grouped(values, keys.iter().map(|key| key.inner.clone()).collect(), Vec::new())?, keys))
    }

    /// Joins the subquery's rows onto the outer ones, and unnests the subqueries within it.
    pub(super) fn join(&mut self, inner: Correlated, kind: JoinType) -> Result<()> {
        let guard = self.guard.condition();
        let guarded = |expr: Expr| match &guard {
            Some(guard) if may_fail(&expr) => only_if(guard.clone(), expr),
            _ => expr,
        };
        let mut conditions = Vec::new();
        for key in &inner.keys {
            conditions.push(key.compared_with(guarded(self.for_outer_row(key.outer.clone())?)));
        }
        for condition in inner.residual {
            conditions.push(guarded(self.for_outer_row(condition)?));
        }
        self.outer.plan = joined(self.outer.plan.clone(), self.unnester.rewrite(inner.plan)?, kind, conditions)?;
        Ok(())
    }
}

/// What to group and join by, so that only the very same values meet.
pub(super) fn exact_key(value: Expr, ty: &DataType) -> Result<Expr> {
    Ok(Encoding::needed_for(ty)?.map_or(value.clone(), |own| own.encode.call(vec![value])))
}

//! Pulls a subquery's correlated conditions up through its operators.
//!
//! An equality passes any operator, by becoming one more key of its groups or partitions. Where that is not enough, the
//! rows are joined with the domain, which leaves only equalities.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, HashMap, JoinType};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, Join, Limit, LogicalPlan, Operator, ScalarUDF, SkipType, Union, Window,
    WindowFrame, binary_expr, lit,
};
use tarn_common::Result;
use tarn_plan::build::{columns, extended, filtered, joined, project};
use tarn_plan::{DependentJoin, Ordered, Recursion, outer_references, references_in, substitute, with_order_columns};
use tarn_types::window::{Over, row_number};

use super::calls_subplan;
use super::domain::{Domain, Parameters};
use super::expressions::as_conjuncts;
use super::plans::{columns_in, if_else, is_correlated, is_unit, may_fail, only_if, unknown, unnested_from};
use crate::expressions::replace_columns;

/// An equality between the subquery's rows and the outer values.
#[derive(Clone)]
pub(super) struct Key {
    pub inner: Expr,
    pub outer: Expr,
    pub matches_null: bool,
    /// The parameter whose very value `inner` has, once the function, if any, has decoded it.
    pub parameter: Option<(String, Option<Arc<ScalarUDF>>)>,
}

impl Key {
    fn of(condition: &Expr, plan: &LogicalPlan) -> Option<Self> {
        let Expr::BinaryExpr(both) = condition else { return None };
        let (inner, outer) =
            if is_correlated(&both.left) { (&both.right, &both.left) } else { (&both.left, &both.right) };
        let ty = inner.get_type(plan.schema()).ok()?;
        let is_key = matches!(both.op, Operator::Eq | Operator::IsNotDistinctFrom)
            && !is_correlated(inner)
            && inner.any_column_refs()
            && !outer.any_column_refs()
            && !ty.is_nested()
            && outer.get_type(plan.schema()).ok()? == ty;
        // The binder compares any type whose equal values can differ through a function.
        let parameter = if let Expr::Placeholder(own) = &**outer { Some((own.id.clone(), None)) } else { None };
        let matches_null = both.op == Operator::IsNotDistinctFrom;
        is_key.then(|| Self { inner: (**inner).clone(), outer: (**outer).clone(), matches_null, parameter })
    }

    pub(super) fn compared_with(&self, value: Expr) -> Expr {
        binary_expr(
            value,
            if self.matches_null { Operator::IsNotDistinctFrom } else { Operator::Eq },
            self.inner.clone(),
        )
    }
}

/// An ordinary plan. The subquery's rows for some outer values are those of its rows that meet the conditions.
pub(super) struct Correlated {
    pub plan: LogicalPlan,
    pub keys: Vec<Key>,
    /// The other conditions.
    pub residual: Vec<Expr>,
    /// Whether every row belongs to a value of the domain.
    pub is_restricted: bool,
    /// Whether no outer values have two rows.
    pub is_single: bool,
}

impl Correlated {
    pub(super) fn keyed(plan: LogicalPlan, keys: Vec<Key>) -> Self {
        Self { plan, keys, residual: Vec::new(), is_restricted: true, is_single: false }
    }

    pub(super) fn conditions(&self) -> Vec<Expr> {
        let keys = self.keys.iter().map(|key| key.compared_with(key.outer.clone()));
        keys.chain(self.residual.iter().cloned()).collect()
    }

    pub(super) fn key_columns(&self) -> Vec<Expr> {
        self.keys.iter().map(|key| key.inner.clone()).collect()
    }

    pub(super) fn has_inequality(&self) -> bool {
        self.residual.iter().any(Expr::any_column_refs)
    }

    /// Replaces each parameter that a key gives the value of.
    pub(super) fn substituted(&self, expr: Expr) -> Result<Expr> {
        let value = |id: &str| {
            self.keys.iter().find_map(|key| {
                let (_, decode) = key.parameter.as_ref().filter(|(own, _)| own == id)?;
                Some(decode.as_ref().map_or(key.inner.clone(), |decode| decode.call(vec![key.inner.clone()])))
            })
        };
        Ok(substitute(expr, value)?.data)
    }

    pub(super) fn all_substituted(&self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.substituted(expr)).collect()
    }

    /// Computes `exprs`, and keeps the columns that the conditions need.
    fn projected(self, mut exprs: Vec<Expr>) -> Result<Self> {
        let kept = columns_in(self.keys.iter().map(|key| &key.inner).chain(&self.residual));
        let kept = Vec::from_iter(kept.into_iter().map(Expr::Column).filter(|column| !exprs.contains(column)));
        exprs.extend(kept);
        Ok(Self { plan: project(self.plan, exprs)?, ..self })
    }
}

impl Domain<'_> {
    #[recursive::recursive]
    pub(super) fn pull_up(&mut self, plan: &LogicalPlan) -> Result<Correlated> {
        let work_table = |node: &LogicalPlan| self.work_tables.iter().find(|(own, ..)| own.is_work_table(node));
        if let Some((_, widened, keys)) = work_table(plan) {
            return Ok(Correlated::keyed(widened.clone(), keys.clone()));
        }
        if outer_references(plan)?.is_empty() && !plan.exists(|node| Ok(work_table(node).is_some()))? {
            let is_single = plan.max_rows().is_some_and(|rows| rows <= 1);
            return Ok(Correlated { is_restricted: false, is_single, ..Correlated::keyed(plan.clone(), Vec::new()) });
        }
        match plan {
            LogicalPlan::Filter(filter) => {
                let input = self.pull_up(&filter.input)?;
                self.filter(input, split_conjunction_owned(filter.predicate.clone()))
            }
            LogicalPlan::Projection(projection) => {
                let input = self.input_for(&projection.input, &projection.expr)?;
                let exprs = input.all_substituted(projection.expr.clone())?;
                input.projected(exprs)
            }
            // Whatever needs the order has been given it as columns.
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.pull_up(&sort.input),
            LogicalPlan::Unnest(unnest) => {
                let input = self.pull_up(&unnest.input)?;
                Ok(Correlated { plan: unnested_from(input.plan, unnest)?, is_single: false, ..input })
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Join(join) => self.pull_up_join(join, &outer_references(plan)?),
            LogicalPlan::Union(union) => self.union(union, &outer_references(plan)?),
            _ if let Some(join) = DependentJoin::of(plan) => {
                let input = self.input_for(&join.input, std::slice::from_ref(&join.call))?;
                let call = input.substituted(join.call.clone())?;
                Ok(Correlated { plan: DependentJoin::plan(input.plan, call, join.kind)?, is_single: false, ..input })
            }
            _ if let Some(recursion) = Recursion::of(plan) => self.recursion(recursion, &outer_references(plan)?),
            other => Err(unknown(other)),
        }
    }

    /// Joins the rows with the domain of their conditions' parameters and of `more`.
    pub(super) fn bind(&mut self, inner: Correlated, more: &Parameters) -> Result<Correlated> {
        self.bind_as(inner, more, JoinType::Inner)
    }

    pub(super) fn bind_as(&mut self, inner: Correlated, more: &Parameters, kind: JoinType) -> Result<Correlated> {
        let conditions = inner.conditions();
        let mut parameters = references_in(&conditions)?;
        parameters.extend(more.clone());
        let (values, keys) = self.values(&parameters)?;
        let mut bound = Correlated::keyed(values, keys);
        let conditions = bound.all_substituted(conditions)?;
        bound.plan = match is_unit(&inner.plan) && kind == JoinType::Inner {
            true => filtered(bound.plan, conditions)?,
            false => joined(bound.plan, inner.plan, kind, conditions)?,
        };
        for key in bound.keys.iter_mut().filter(|_| kind != JoinType::Left) {
            key.matches_null = !inner.keys.iter().any(|own| !own.matches_null && own.outer == key.outer);
        }
        Ok(Correlated { is_single: inner.is_single, ..bound })
    }

    /// With a key for just each of `parameters`, in their order.
    pub(super) fn bound_to(&mut self, plan: &LogicalPlan, parameters: &Parameters) -> Result<Correlated> {
        let inner = self.pull_up(plan)?;
        let own = inner.keys.iter().map(|key| key.parameter.as_ref().map(|(id, _)| id));
        let is_bound = inner.is_restricted && inner.residual.is_empty() && own.eq(parameters.keys().map(Some));
        let mut inner = if is_bound { inner } else { self.bind(inner, parameters)? };
        inner.keys.iter_mut().for_each(|key| key.matches_null = true);
        Ok(inner)
    }

    /// Rows on which `exprs` can be evaluated, once they are substituted.
    fn ready_for(&mut self, inner: Correlated, exprs: &[Expr]) -> Result<Correlated> {
        let has_conditions = !inner.keys.is_empty() || !inner.residual.is_empty();
        let lacks_values = inner.all_substituted(exprs.to_vec())?.iter().any(is_correlated);
        match lacks_values || has_conditions && !inner.is_restricted && exprs.iter().any(may_fail) {
            true => self.bind(inner, &references_in(exprs)?),
            false => Ok(inner),
        }
    }

    pub(super) fn input_for(&mut self, input: &LogicalPlan, exprs: &[Expr]) -> Result<Correlated> {
        let input = self.pull_up(input)?;
        self.ready_for(input, exprs)
    }

    /// Rows that can be grouped by their keys, each of which is then a new column.
    pub(super) fn partitioned(&mut self, inner: Correlated) -> Result<Correlated> {
        // A join passes only a plain integer key down to the scan, so nothing else would keep the groups few.
        let is_passed = |key: &Key| {
            key.inner.try_as_col().is_some() && key.inner.get_type(inner.plan.schema()).is_ok_and(|ty| ty.is_integer())
        };
        let is_wasteful =
            !inner.is_restricted && !inner.keys.is_empty() && !inner.keys.iter().any(is_passed) && self.is_selective();
        let inner = if inner.has_inequality() || is_wasteful { self.bind(inner, &Parameters::new())? } else { inner };
        self.with_key_columns(inner)
    }

    pub(super) fn with_key_columns(&self, mut inner: Correlated) -> Result<Correlated> {
        let mut definitions = Vec::new();
        for key in &mut inner.keys {
            let (definition, column) = self.unnester.named("key", key.inner.clone());
            definitions.push(definition);
            key.inner = column;
        }
        Ok(Correlated { plan: extended(inner.plan, definitions)?, ..inner })
    }

    /// Keeps the conditions and `exprs`, with every column that they use under a new name. A subquery that is joined
    /// twice then does not meet its own columns.
    pub(super) fn renamed(&self, mut inner: Correlated, exprs: &mut [Expr]) -> Result<Correlated> {
        let mut all =
            Vec::from_iter(inner.keys.iter_mut().map(|key| &mut key.inner).chain(&mut inner.residual).chain(exprs));
        let mut definitions = Vec::new();
        let mut renames = HashMap::new();
        for column in columns_in(all.iter().map(|expr| &**expr)) {
            let (definition, renamed) = self.unnester.named("inner value", Expr::Column(column.clone()));
            definitions.push(definition);
            renames.insert(column, renamed);
        }
        for expr in &mut all {
            **expr = replace_columns(std::mem::take(*expr), &renames)?;
        }
        Ok(Correlated { plan: project(inner.plan, definitions)?, ..inner })
    }

    fn filter(&mut self, inner: Correlated, conjuncts: Vec<Expr>) -> Result<Correlated> {
        let (with_subplans, mut plain): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(|conjunct| {
            calls_subplan(conjunct) && (is_correlated(conjunct) || super::calls_correlated(conjunct))
        });
        // The guard may let no row through, and then even a condition that is written first must not fail.
        if self.is_guarded() {
            plain.sort_by_cached_key(may_fail);
        }
        let mut inner = inner;
        let mut local = Vec::new();
        for conjunct in plain {
            let mut conjunct = inner.substituted(conjunct)?;
            let earlier = conjunction(inner.conditions()).filter(|_| may_fail(&conjunct) && !inner.is_restricted);
            match (Key::of(&conjunct, &inner.plan).filter(|_| is_correlated(&conjunct)), earlier) {
                (Some(key), None) => inner.keys.push(key),
                (Some(mut key), Some(_)) if !may_fail(&key.inner) => {
                    let on_outer = inner.residual.iter().filter(|condition| !condition.any_column_refs());
                    if let Some(on_outer) = conjunction(on_outer.cloned()) {
                        key.outer = only_if(on_outer, key.outer);
                    }
                    inner.keys.push(key);
                }
                (_, None) if !is_correlated(&conjunct) => {
                    local.push(conjunct);
                    continue;
                }
                _ if is_correlated(&conjunct) && conjunct.any_column_refs() => inner.residual.push(conjunct),
                (_, earlier) => {
                    // It stays in the join, where it sees only the rows that the conditions before it let through.
                    conjunct = earlier.map_or(conjunct.clone(), |earlier| only_if(earlier, conjunct));
                    inner.residual.push(conjunct);
                }
            }
            inner.is_restricted = false;
        }
        inner.plan = filtered(inner.plan, local)?;
        let mut rest = Vec::new();
        for conjunct in with_subplans.into_iter().flat_map(as_conjuncts) {
            match self.as_distinct_keys(&inner.substituted(conjunct.clone())?) {
                Some((keys, conditions)) => {
                    inner.plan = joined(inner.plan, keys, JoinType::Inner, Vec::new())?;
                    inner = self.filter(Correlated { is_single: false, ..inner }, conditions)?;
                }
                None => rest.push(conjunct),
            }
        }
        let inner = self.ready_for(inner, &rest)?;
        let with_subplans = inner.all_substituted(rest)?;
        Ok(Correlated { plan: filtered(inner.plan, with_subplans)?, ..inner })
    }

    /// A join's keys do not reach a scan through a sort, so the rows are thinned before it.
    pub(super) fn partitioned_for_sort(&mut self, inner: Correlated) -> Result<Correlated> {
        let is_wasteful = !inner.is_restricted && !inner.keys.is_empty() && self.is_selective();
        let inner = if is_wasteful { self.bind(inner, &Parameters::new())? } else { inner };
        self.partitioned(inner)
    }

    fn window(&mut self, window: &Window) -> Result<Correlated> {
        let input = self.input_for(&window.input, &window.window_expr)?;
        let input = self.partitioned_for_sort(input)?;
        let by_keys = |mut part: Expr| {
            let Expr::WindowFunction(call) = &mut part else { return Ok(Transformed::no(part)) };
            call.params.partition_by.splice(..0, input.key_columns());
            Ok(Transformed::yes(part))
        };
        let calls = input.all_substituted(window.window_expr.clone())?.into_iter();
        let calls = calls.map(|call| Ok(call.transform_up(by_keys)?.data)).collect::<Result<_>>()?;
        Ok(Correlated { plan: LogicalPlan::Window(Window::try_new(calls, input.plan.into())?), ..input })
    }

    /// A top N for each group.
    fn limit(&mut self, limit: &Limit) -> Result<Correlated> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(unknown(&LogicalPlan::Limit(limit.clone())));
        };
        let ordered = with_order_columns(&limit.input, &|hint| self.unnester.new_name(hint))?;
        let Ordered { plan, keys } =
            ordered.unwrap_or_else(|| Ordered { plan: (*limit.input).clone(), keys: Vec::new() });
        let input = self.pull_up(&plan)?;
        if input.is_single && skip == 0 && fetch != Some(0) {
            return Ok(input);
        }
        let input = self.partitioned_for_sort(input)?;
        let over = Over::new(input.key_columns(), keys, WindowFrame::new(None));
        // Without its cast, so that the filter is on the window's own column.
        let call = match row_number(over).expr {
            Expr::Cast(cast) => *cast.expr,
            call => call,
        };
        let (call, number) = self.unnester.named("row number", call);
        let bounds = [
            (skip > 0).then(|| number.clone().gt(lit(skip as u64))),
            fetch.map(|fetch| number.lt_eq(lit((skip + fetch) as u64))),
        ];
        let numbered = LogicalPlan::Window(Window::try_new(vec![call], input.plan.into())?);
        let plan = filtered(numbered, bounds.into_iter().flatten())?;
        Ok(Correlated { plan, is_single: fetch.is_some_and(|fetch| fetch <= 1), ..input })
    }

    fn pull_up_join(&mut self, join: &Join, parameters: &Parameters) -> Result<Correlated> {
        let on = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let mut conjuncts = Vec::from_iter(on.chain(join.filter.clone().into_iter().flat_map(split_conjunction_owned)));
        let (left, right, kind) = match join.join_type {
            JoinType::Full => return self.full_join(join, conjuncts, parameters),
            kind @ (JoinType::Right | JoinType::RightSemi | JoinType::RightAnti) => {
                (&join.right, &join.left, kind.swap())
            }
            kind => (&join.left, &join.right, kind),
        };
        let mut left = self.pull_up(left)?;
        let mut right = self.pull_up(right)?;
        if kind == JoinType::Inner {
            if right.is_restricted && !left.is_restricted {
                std::mem::swap(&mut left, &mut right);
            }
            let (correlated, own): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(is_correlated);
            let conditions = [right.conditions(), correlated].concat();
            let both = Correlated { plan: joined(left.plan, right.plan, kind, own)?, is_single: false, ..left };
            return self.filter(both, conditions);
        }
        conjuncts.splice(..0, right.conditions());
        let left = self.ready_for(left, &conjuncts)?;
        let conjuncts = left.all_substituted(conjuncts)?;
        Ok(Correlated { plan: joined(left.plan, right.plan, kind, conjuncts)?, is_single: false, ..left })
    }

    fn full_join(&mut self, join: &Join, conjuncts: Vec<Expr>, parameters: &Parameters) -> Result<Correlated> {
        let left = self.bound_to(&join.left, parameters)?;
        let right = self.bound_to(&join.right, parameters)?;
        let pairs = || left.keys.iter().zip(&right.keys);
        let same = pairs().map(|(left, right)| right.compared_with(left.inner.clone()));
        let conjuncts = Vec::from_iter(same.chain(left.all_substituted(conjuncts)?));
        let of_either = |(left, right): (&Key, &Key)| Key {
            inner: if_else(left.inner.clone().is_not_null(), left.inner.clone(), right.inner.clone()),
            ..left.clone()
        };
        let keys = pairs().map(of_either).collect();
        self.with_key_columns(Correlated::keyed(joined(left.plan, right.plan, JoinType::Full, conjuncts)?, keys))
    }

    fn union(&mut self, union: &Union, parameters: &Parameters) -> Result<Correlated> {
        let mut branches = union.inputs.iter().map(|input| self.pull_up(input)).collect::<Result<Vec<_>>>()?;
        let shape = |own: &Correlated| Vec::from_iter(own.keys.iter().map(|key| (key.outer.clone(), key.matches_null)));
        if !branches.iter().all(|own| own.residual.is_empty() && shape(own) == shape(&branches[0])) {
            branches = branches.into_iter().map(|own| self.bind(own, parameters)).collect::<Result<_>>()?;
            branches.iter_mut().flat_map(|own| &mut own.keys).for_each(|key| key.matches_null = true);
        }
        let mut keys = branches[0].keys.clone();
        keys.iter_mut().for_each(|key| key.inner = Expr::Column(Column::from_name(self.unnester.new_name("key"))));
        let names = Vec::from_iter(
            union.schema.columns().into_iter().chain(keys.iter().filter_map(|key| key.inner.try_as_col().cloned())),
        );
        let is_restricted = branches.iter().all(|own| own.is_restricted);
        let aligned = union.inputs.iter().zip(branches).map(|(input, own)| {
            let exprs = columns(input).into_iter().chain(own.key_columns()).zip(&names);
            project(own.plan, exprs.map(|(expr, name)| expr.alias(&name.name)).collect()).map(Arc::new)
        });
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(aligned.collect::<Result<_>>()?)?);
        Ok(Correlated { is_restricted, ..Correlated::keyed(plan, keys) })
    }
}

//! `OVER` clauses, and the plan nodes that compute window functions.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::utils::find_window_exprs;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, lit,
};
use sqlparser::ast;
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_parser::{Mark, name_of};
use tarn_plan::build::project;
use tarn_types::cast::{cast, cast_as_written};
use tarn_types::coerce::{is_implicit, settle};
use tarn_types::compare::key;
use tarn_types::datetime::{Zone, interval};
use tarn_types::numeric::MAX_DIGITS;
use tarn_types::repeated::is_random;
use tarn_types::window::{Exclusion, FrameOptions, Over, row_number};
use tarn_types::{Numeric, SqlType, Typed};

use super::Binder;
use super::expr::ExprScope;
use super::query::sort_key;

/// A window's clauses, gathered from it and the named windows that it extends.
#[derive(Default)]
struct Clauses<'q> {
    partition_by: &'q [ast::Expr],
    order_by: &'q [ast::OrderByExpr],
    frame: Option<&'q ast::WindowFrame>,
    exclusion: Option<Exclusion>,
}

fn named<'q>(name: &ast::Ident, defined: &'q [ast::NamedWindowDefinition]) -> Result<Clauses<'q>> {
    let Some(position) = defined.iter().position(|window| name_of(&window.0) == name_of(name)) else {
        fail!(UNKNOWN_OBJECT, "window \"{}\" does not exist", name_of(name));
    };
    match &defined[position].1 {
        ast::NamedWindowExpr::NamedWindow(other) => named(other, &defined[..position]),
        ast::NamedWindowExpr::WindowSpec(spec) => gather(spec, &defined[..position]),
    }
}

fn gather<'q>(spec: &'q ast::WindowSpec, defined: &'q [ast::NamedWindowDefinition]) -> Result<Clauses<'q>> {
    let marks = [
        (Mark::ExcludeRow, Exclusion::CurrentRow),
        (Mark::ExcludeGroup, Exclusion::Group),
        (Mark::ExcludeTies, Exclusion::Ties),
    ];
    let is_marked =
        |mark: Mark| matches!(spec.partition_by.first(), Some(ast::Expr::Identifier(name)) if mark.is(name));
    let exclusion = marks.into_iter().find(|(mark, _)| is_marked(*mark)).map(|(_, exclusion)| exclusion);
    let partition_by = &spec.partition_by[usize::from(exclusion.is_some())..];
    let own = Clauses { partition_by, order_by: &spec.order_by, frame: spec.window_frame.as_ref(), exclusion };
    let Some(name) = &spec.window_name else { return Ok(own) };
    let base = named(name, defined)?;
    if !own.partition_by.is_empty() || base.frame.is_some() || !(own.order_by.is_empty() || base.order_by.is_empty()) {
        fail!(WINDOWING_ERROR, "cannot override a clause of window \"{}\"", name_of(name));
    }
    Ok(Clauses {
        partition_by: base.partition_by,
        order_by: if own.order_by.is_empty() { base.order_by } else { own.order_by },
        ..own
    })
}

fn has_range_offset(frame: &ast::WindowFrame) -> bool {
    use ast::WindowFrameBound::{Following, Preceding};
    let mut bounds = std::iter::once(&frame.start_bound).chain(&frame.end_bound);
    frame.units == ast::WindowFrameUnits::Range
        && bounds.any(|own| matches!(own, Preceding(Some(_)) | Following(Some(_))))
}

impl<'q> Binder<'q> {
    pub(crate) fn over(&mut self, window: &'q ast::WindowType, place: &ExprScope<'_, 'q>) -> Result<Over> {
        let Some(defined) = place.windows else {
            fail!(WINDOWING_ERROR, "window functions are not allowed in {}", place.clause)
        };
        let clauses = match window {
            ast::WindowType::NamedWindow(name) => named(name, defined)?,
            ast::WindowType::WindowSpec(spec) => gather(spec, defined)?,
        };
        let inner = ExprScope { windows: None, allows_sets: false, clause: "window definitions", ..*place };
        let mut value = |expr| self.expr(expr, &inner).and_then(|value| settle(self.context, value));
        let partition_by =
            clauses.partition_by.iter().map(|expr| Ok(key(value(expr)?)?.expr)).collect::<Result<_>>()?;
        let mut ordered = clauses.order_by.iter().map(|item| value(&item.expr)).collect::<Result<Vec<_>>>()?;
        // DataFusion takes a bound that overflows for no bound at all, which lets in the NULLs.
        if let [key] = ordered.as_mut_slice()
            && key.ty.is_integer()
            && clauses.frame.is_some_and(has_range_offset)
        {
            let wider =
                if key.ty == SqlType::Int8 { SqlType::Numeric(Numeric::exact(MAX_DIGITS, 0)) } else { SqlType::Int8 };
            *key = cast(self.context, key.clone(), &wider)?;
        }
        let mut order_by = ordered
            .iter()
            .zip(clauses.order_by)
            .map(|(value, item)| sort_key(value.clone(), item))
            .collect::<Result<Vec<_>>>()?;
        let frame = match clauses.frame {
            Some(frame) => self.frame(frame, &ordered)?,
            None => WindowFrame::new((!ordered.is_empty()).then_some(false)),
        };
        if order_by.is_empty() && frame.units != WindowFrameUnits::Rows {
            order_by.push(lit(1_u64).sort(true, false));
        }
        let is_zoned = matches!(self.context.zone, Zone::Named(_))
            && ordered.first().is_some_and(|key| key.ty == SqlType::Timestamptz)
            && clauses.frame.is_some_and(has_range_offset);
        let options = FrameOptions { exclusion: clauses.exclusion, zone: is_zoned.then_some(self.context.zone) };
        Ok(Over { options, ..Over::new(partition_by, order_by, frame) })
    }

    fn frame(&mut self, frame: &'q ast::WindowFrame, ordered: &[Typed]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::{CurrentRow, Following, Preceding};
        let units = match frame.units {
            ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
            ast::WindowFrameUnits::Range => WindowFrameUnits::Range,
            ast::WindowFrameUnits::Groups if ordered.is_empty() => {
                fail!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause")
            }
            ast::WindowFrameUnits::Groups => WindowFrameUnits::Groups,
        };
        let start = &frame.start_bound;
        let end = frame.end_bound.as_ref().unwrap_or(&CurrentRow);
        if matches!(
            (start, end),
            (Following(None), _)
                | (_, Preceding(None))
                | (CurrentRow, Preceding(_))
                | (Following(_), Preceding(_) | CurrentRow)
        ) {
            fail!(WINDOWING_ERROR, "a window frame cannot end before it starts");
        }
        let mut bound = |bound: &'q ast::WindowFrameBound| {
            let (Preceding(offset) | Following(offset)) = bound else { return Ok(WindowFrameBound::CurrentRow) };
            let offset = match offset {
                None => ScalarValue::UInt64(None),
                Some(offset) if units == WindowFrameUnits::Range => self.range_offset(offset, ordered)?,
                Some(offset) => ScalarValue::UInt64(Some(
                    self.constant_count(offset, "a frame's offset", SqlState::INVALID_FRAME_OFFSET)?
                        .or(self.environment.parameters.values.is_none().then_some(0))
                        .ok_or_else(|| SqlState::NULL_NOT_ALLOWED.error("a frame's offset must not be null"))?
                        as u64,
                )),
            };
            Result::<_>::Ok(if matches!(bound, Preceding(_)) {
                WindowFrameBound::Preceding(offset)
            } else {
                WindowFrameBound::Following(offset)
            })
        };
        Ok(WindowFrame::new_bounds(units, bound(start)?, bound(end)?))
    }

    fn range_offset(&mut self, offset: &'q ast::Expr, ordered: &[Typed]) -> Result<ScalarValue> {
        let [ordered] = ordered else {
            fail!(WINDOWING_ERROR, "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column")
        };
        let offset = self.expr(offset, &ExprScope::plain(&[], "a frame's offset"))?;
        let ty = if ordered.ty.is_instant() { SqlType::Interval } else { ordered.ty.clone() };
        let refusal = || unsupported(format!("this RANGE offset for a column of type {}", ordered.ty.name()));
        if !(ty.is_number() || ordered.ty.is_instant())
            || !(is_implicit(&offset.ty, &ty) || offset.ty.is_integer() && ty.is_integer())
        {
            return Err(refusal());
        }
        // So that a quoted number is not rounded unseen.
        let offset = match (&offset.ty, &ty) {
            (SqlType::Unknown, SqlType::Numeric(_)) => cast_as_written(self.context, offset, &SqlType::NUMERIC)?,
            _ => offset,
        };
        let value = cast(self.context, offset.clone(), &ty)?;
        let literal = value.literal().ok_or_else(refusal)?;
        // DataFusion would round the offset to the column's type.
        let is_rounded =
            matches!(offset.ty, SqlType::Numeric(_)) && cast(self.context, value.clone(), &offset.ty)? != offset;
        let has_time = matches!(literal, ScalarValue::IntervalMonthDayNano(Some(v)) if v.nanoseconds != 0);
        if is_rounded || ordered.ty == SqlType::Date && has_time {
            return Err(refusal());
        }
        let is_invalid = match literal {
            ScalarValue::IntervalMonthDayNano(Some(value)) => interval::span(*value) < 0,
            ScalarValue::Float32(Some(value)) => value.is_nan() || *value < 0.0,
            ScalarValue::Float64(Some(value)) => value.is_nan() || *value < 0.0,
            other => other.is_null() || *other < ScalarValue::new_zero(&other.data_type())?,
        };
        if is_invalid {
            fail!(INVALID_FRAME_OFFSET, "invalid preceding or following size in window function");
        }
        Ok(literal.clone())
    }

    /// Computes the window functions in `exprs`, and restates `exprs` over their results.
    pub(crate) fn compute_windows(&self, mut plan: LogicalPlan, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
        let calls: Vec<_> = find_window_exprs(exprs.iter().map(|expr| &**expr))
            .into_iter()
            .map(|call| (call, self.new_column("window")))
            .collect();
        let keys = |call: &Expr| {
            if let Expr::WindowFunction(call) = call {
                Some((call.params.partition_by.clone(), call.params.order_by.clone()))
            } else {
                None
            }
        };
        let mut ordered: Vec<_> = calls.iter().map(|(call, _)| call.clone()).collect();
        plan = self.inherit_order(plan, &mut ordered)?;
        plan = self.compute_inputs(plan, &mut ordered)?;
        let mut remaining: Vec<_> = ordered.iter().zip(calls.iter().map(|(_, column)| column)).collect();
        // The calls of one node share one sort.
        while let Some(shared) = remaining.first().map(|(call, _)| keys(call)) {
            let together = remaining
                .extract_if(.., |(call, _)| keys(call) == shared)
                .map(|(call, column)| call.clone().alias(&column.name));
            plan = LogicalPlan::Window(Window::try_new(together.collect(), plan.into())?);
        }
        for expr in exprs.iter_mut().filter(|_| !calls.is_empty()) {
            let computed = |part: &Expr| {
                calls.iter().find(|(call, _)| call == part).map(|(_, column)| Expr::Column(column.clone()))
            };
            **expr = std::mem::take(*expr)
                .transform_down(|part| Ok(computed(&part).map_or(Transformed::no(part), Transformed::yes)))?
                .data;
        }
        Ok(plan)
    }

    /// Keys and arguments become columns, so that what they are computed from need not be sorted.
    fn compute_inputs(&self, plan: LogicalPlan, calls: &mut [Expr]) -> Result<LogicalPlan> {
        let mut computed: Vec<(Expr, Column)> = Vec::new();
        for call in calls {
            let Expr::WindowFunction(call) = call else { continue };
            let params = &mut call.params;
            // DataFusion refuses a RANGE over other types. Without offsets, GROUPS means the same.
            if let (WindowFrameUnits::Range, [key, ..]) = (params.window_frame.units, params.order_by.as_slice())
                && let ty = key.expr.get_type(plan.schema())?
                && !(ty.is_numeric() || matches!(ty, DataType::Date32 | DataType::Timestamp(..)))
            {
                params.window_frame.units = WindowFrameUnits::Groups;
            }
            let sorted = params.order_by.iter_mut().map(|sort| &mut sort.expr);
            let keys = params.partition_by.iter_mut().chain(sorted).map(|key| (key, true));
            let arguments = params.args.iter_mut().chain(params.filter.as_deref_mut()).map(|own| (own, false));
            for (key, is_key) in keys.chain(arguments) {
                if !matches!(key, Expr::Column(_) | Expr::Literal(..)) {
                    // Equal windows are one window, but each call draws its own arguments.
                    let known = computed.iter().find(|(own, _)| own == key && (is_key || !is_random(key)));
                    let known = known.map(|(_, column)| column.clone());
                    let column = known.unwrap_or_else(|| {
                        computed.push((key.clone(), self.new_column("key")));
                        computed[computed.len() - 1].1.clone()
                    });
                    *key = Expr::Column(column);
                }
            }
        }
        if computed.is_empty() {
            return Ok(plan);
        }
        let kept = plan.schema().columns().into_iter().map(Expr::Column);
        project(plan, kept.chain(computed.into_iter().map(|(key, column)| key.alias(column.name))).collect())
    }

    /// Numbers the rows from 1 within each set of equal `keys`.
    pub(crate) fn number_rows(
        &self,
        plan: LogicalPlan,
        keys: Vec<Expr>,
        order_by: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Typed)> {
        let mut number = row_number(Over::new(keys, order_by, WindowFrame::new(None)));
        Ok((self.compute_windows(plan, &mut [&mut number.expr])?, number))
    }
}

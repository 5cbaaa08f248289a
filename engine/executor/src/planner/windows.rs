//! A window or a sort as our operator.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::expr::{self, NullTreatment};
use datafusion::logical_expr::{
    self as logical, Expr, ExprSchemable, LogicalPlan, SortExpr, WindowFrameBound, WindowFrameUnits,
};
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_expression::Expression;
use tarn_optimizer::estimate;
use tarn_sources::scan::TopFilter;
use tarn_types::datetime::Zone;
use tarn_types::function::{AggregateKind, WindowKind};
use tarn_types::integer_of;
use tarn_types::kernel::gauges_in;
use tarn_types::window::FrameOptions;

use super::order::has_order;
use super::pipelines::PipelinePlanner;
use super::runtime_filters::{Known, scans_of, stored_float};
use crate::pipeline::{
    Edge, Frame, Meter, Pipeline, RangeOffset, Sequence, Source, Step, Thinning, Top, Window, WindowCall,
    WindowFunction,
};
use crate::row_order::RowOrder;

/// Beyond this, a top N rejects too little to be worth keeping track of.
pub(super) const LARGEST_TOP: usize = 100_000;

pub fn as_window_call(expr: &Expr) -> Option<&expr::WindowFunction> {
    match expr {
        Expr::Alias(alias) => as_window_call(&alias.expr),
        Expr::WindowFunction(call) => Some(call),
        _ => None,
    }
}

pub(super) fn ignores_nulls(call: &expr::WindowFunction) -> bool {
    call.params.null_treatment == Some(NullTreatment::IgnoreNulls)
}

/// The input's columns, and then the keys and arguments that are computed from them.
struct Columns<'a> {
    input: &'a LogicalPlan,
    computed: Vec<&'a Expr>,
}

impl<'a> Columns<'a> {
    fn position(&mut self, expr: &'a Expr) -> usize {
        let schema = self.input.schema();
        expr.try_as_col().and_then(|column| schema.maybe_index_of_column(column)).unwrap_or_else(|| {
            let known = self.computed.iter().position(|own| *own == expr && !expr.is_volatile());
            self.computed.extend(known.is_none().then_some(expr));
            schema.fields().len() + known.unwrap_or(self.computed.len() - 1)
        })
    }

    fn sort_key(&mut self, key: &'a SortExpr) -> (usize, SortOptions) {
        (self.position(&key.expr), SortOptions::new(!key.asc, key.nulls_first))
    }

    fn edge(&mut self, bound: &WindowFrameBound, call: &'a expr::WindowFunction) -> Result<Edge> {
        let units = call.params.window_frame.units;
        let steps = |count| if units == WindowFrameUnits::Rows { Edge::Rows(count) } else { Edge::Groups(count) };
        let is_preceding = matches!(bound, WindowFrameBound::Preceding(_));
        Ok(match bound {
            _ if bound.is_unbounded() => Edge::Partition,
            WindowFrameBound::CurrentRow => steps(0),
            WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => {
                if let (WindowFrameUnits::Range, [key, ..]) = (units, call.params.order_by.as_slice()) {
                    let (key, options) = self.sort_key(key);
                    let zone = FrameOptions::of(&call.fun).zone.unwrap_or(Zone::Fixed(0));
                    return RangeOffset::new(key, options, offset, is_preceding, zone).map(Edge::Range);
                }
                let count = isize::try_from(u64::try_from(offset.clone())?).unwrap_or(isize::MAX);
                steps(if is_preceding { -count } else { count })
            }
        })
    }

    fn call(&mut self, call: &'a expr::WindowFunction, ty: &DataType) -> Result<WindowCall> {
        let Some(kind) = WindowKind::of(&call.fun) else { fail!(INTERNAL, "{} is no window function", call.fun) };
        let params = &call.params;
        let constant = |position: usize| match params.args.get(position).and_then(Expr::as_literal).and_then(integer_of)
        {
            Some(count) => Result::<_>::Ok(count as isize),
            None => fail!(INTERNAL, "{} lacks its constant", call.fun),
        };
        let nth = |skipped, from_end| WindowFunction::Nth { skipped, from_end };
        let between = |start, end| Some(Frame { start, end, exclusion: None });
        let unframed = || between(Edge::Partition, Edge::Partition);
        let (function, frame) = match kind {
            WindowKind::RowNumber => (WindowFunction::RowNumber, unframed()),
            WindowKind::Rank => (WindowFunction::Rank, unframed()),
            WindowKind::DenseRank => (WindowFunction::DenseRank, unframed()),
            WindowKind::PercentRank => (WindowFunction::PercentRank, unframed()),
            WindowKind::CumeDist => (WindowFunction::CumeDist, unframed()),
            WindowKind::Ntile => (WindowFunction::Ntile(constant(0)?.unsigned_abs()), unframed()),
            WindowKind::Lag | WindowKind::Lead => {
                match if kind == WindowKind::Lag { -constant(1)? } else { constant(1)? } {
                    0 => (nth(0, false), between(Edge::Rows(0), Edge::Rows(0))),
                    ahead @ 1.. => (nth(ahead.unsigned_abs() - 1, false), between(Edge::Rows(1), Edge::Partition)),
                    behind => (nth(behind.unsigned_abs() - 1, true), between(Edge::Partition, Edge::Rows(-1))),
                }
            }
            WindowKind::FirstValue => (nth(0, false), None),
            WindowKind::LastValue => (nth(0, true), None),
            WindowKind::NthValue => (nth(constant(1)?.unsigned_abs() - 1, false), None),
            WindowKind::Aggregate(kind) => (WindowFunction::Aggregate(kind), None),
        };
        let frame = match frame {
            Some(frame) => frame,
            None => Frame {
                start: self.edge(&params.window_frame.start_bound, call)?,
                end: self.edge(&params.window_frame.end_bound, call)?,
                exclusion: FrameOptions::of(&call.fun).exclusion,
            },
        };
        let (arguments, skips_nulls) = match (function, params.args.as_slice()) {
            (WindowFunction::Aggregate(AggregateKind::Count), [Expr::Literal(value, _)]) if !value.is_null() => {
                (0, true)
            }
            (WindowFunction::Aggregate(kind), all) => (all.len(), kind != AggregateKind::ArrayAgg),
            (WindowFunction::Nth { .. }, _) => (1, ignores_nulls(call)),
            _ => (0, false),
        };
        Ok(WindowCall {
            function,
            frame,
            arguments: params.args[..arguments].iter().map(|argument| self.position(argument)).collect(),
            filter: params.filter.as_deref().map(|filter| self.position(filter)),
            skips_nulls,
            ty: ty.clone(),
        })
    }

    /// `input` gives the rows of its own input.
    fn into_window(
        mut self,
        planner: &PipelinePlanner,
        mut input: Pipeline,
        (partition_by, order_by): Keys<'a>,
        calls: Vec<WindowCall>,
    ) -> Result<Window> {
        let partition_by = partition_by.into_iter().map(|key| self.position(key)).collect();
        let order_by = order_by.into_iter().map(|key| self.sort_key(key)).collect();
        let schema = self.input.schema();
        let passed = schema.fields().len();
        let mut types = Vec::from_iter(schema.fields().iter().map(|field| field.data_type().clone()));
        types.extend(self.computed.iter().map(|expr| expr.get_type(schema)).collect::<Result<Vec<_>, _>>()?);
        if !self.computed.is_empty() {
            input.pace.heed(gauges_in(self.computed.iter().copied())?);
            let computed = Expression::all(self.computed, schema, planner.state)?;
            input = input.then(Step::Project((0..passed).map(Expression::column).chain(computed).collect()));
        }
        Ok(Window {
            input: input.into(),
            types,
            passed,
            partition_by,
            order_by,
            calls,
            top: None,
            expects_to_spill: false,
            fetch: usize::MAX,
            meter: Meter::default(),
            file: Default::default(),
        })
    }
}

type Keys<'a> = (Vec<&'a Expr>, Vec<&'a SortExpr>);

/// Those in which rows can differ.
fn keys<'a>(partition_by: &'a [Expr], order_by: &'a [SortExpr]) -> Keys<'a> {
    let orders = |key: &&SortExpr| key.expr.as_literal().is_none() && !partition_by.contains(&key.expr);
    (partition_by.iter().filter(|key| key.as_literal().is_none()).collect(), order_by.iter().filter(orders).collect())
}

fn starting_with(window: Window) -> Pipeline {
    Pipeline::new(Source::Window(Arc::new(window)))
}

/// Has the scans of the first key skip what cannot be among the first rows. Gives whether one counts those itself.
fn filter_scans(input: &mut Pipeline, sort: &logical::Sort, key: &Expr, filter: &Arc<TopFilter>) -> bool {
    let schema = sort.input.schema();
    let Some(column) =
        key.try_as_col().map_or_else(|| stored_float(key, schema), |own| schema.maybe_index_of_column(own))
    else {
        return false;
    };
    let keeps_all =
        matches!(input.source, Source::Scan(..)) && input.steps.iter().all(|(own, _)| matches!(own, Step::Project(_)));
    let Some(scans) = scans_of(input, column, Known::WhileItRuns) else { return false };
    scans.into_iter().for_each(|(scan, column)| scan.add_top_filter(column, filter.clone(), keeps_all));
    keeps_all
}

pub(super) fn may_fit(planner: &PipelinePlanner, rows: &LogicalPlan) -> bool {
    /// A guess at a value that has no fixed size.
    const TEXT_BYTES: usize = 48;
    let MemoryLimit::Finite(limit) = planner.statement.task_context.memory_pool().memory_limit() else { return true };
    let widths = rows.schema().fields().iter().map(|field| field.data_type().primitive_width());
    let width: usize = widths.map(|width| width.map_or(TEXT_BYTES, |own| own.min(8))).sum();
    estimate::of(rows).rows * ((3 * width + RowOrder::BYTES_A_ROW) as f64) < limit as f64 / 3.0 * 2.0
}

/// `input` gives the rows of the sort's input.
pub(super) fn sort(planner: &PipelinePlanner, sort: &logical::Sort, mut input: Pipeline) -> Result<Pipeline> {
    let keys = keys(&[], &sort.expr);
    let top = sort.fetch.filter(|count| (1..=LARGEST_TOP).contains(count)).zip(keys.1.first()).map(|(count, first)| {
        let filter = Arc::new(TopFilter::new(count, SortOptions::new(!first.asc, first.nulls_first)));
        (count, filter_scans(&mut input, sort, &first.expr, &filter), filter)
    });
    let window = Columns { input: &sort.input, computed: Vec::new() }.into_window(planner, input, keys, Vec::new())?;
    let top = top.map(|(count, is_counted_by_scan, filter)| {
        let order = window.order_by.clone();
        Thinning::Top(Arc::new(Top { count, order, filter, is_counted_by_scan, meter: Meter::default() }))
    });
    let expects_to_spill = top.is_none() && !may_fit(planner, &sort.input);
    Ok(starting_with(Window { top, expects_to_spill, fetch: sort.fetch.unwrap_or(usize::MAX), ..window }))
}

/// `input` gives the rows of the window's input.
pub(super) fn window(planner: &PipelinePlanner, window: &logical::Window, input: Pipeline) -> Result<Pipeline> {
    let written = Vec::from_iter(window.window_expr.iter().filter_map(as_window_call));
    let all_keys = Vec::from_iter(written.iter().map(|call| keys(&call.params.partition_by, &call.params.order_by)));
    if written.len() != window.window_expr.len()
        || all_keys.is_empty()
        || all_keys.iter().any(|own| *own != all_keys[0])
    {
        fail!(INTERNAL, "the calls of a window do not share their keys");
    }
    let keys = all_keys[0].clone();
    let mut columns = Columns { input: &window.input, computed: Vec::new() };
    let results = window.schema.fields().iter().skip(window.input.schema().fields().len());
    let calls = written.into_iter().zip(results).map(|(call, result)| columns.call(call, result.data_type()));
    let calls = calls.collect::<Result<Vec<_>>>()?;

    // Without keys, people rely on the order that the rows come in.
    let has_keys = !keys.0.is_empty() || !keys.1.is_empty();
    if !has_keys && calls.iter().all(|call| call.function == WindowFunction::RowNumber) {
        return Ok(Sequence::pipeline(input, Sequence::ALL, calls.len()));
    }
    columns.into_window(planner, input.ordered(!has_keys && has_order(&window.input)), keys, calls).map(starting_with)
}

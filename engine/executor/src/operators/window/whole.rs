//! Window functions that need a whole partition, such as `sum(x) OVER (PARTITION BY k)`. DataFusion's operator holds
//! all of its input. This one holds a partition, and puts a large one on disk: an aggregate of the whole of it then
//! takes a pass, and another function keeps only the columns that it reads in memory.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::window::PlainAggregateWindowExpr;
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tarn_common::memory::{SLICE_BYTES, Spool, bytes_of, check_stopped, on_this_account, reserve, trimmed};
use tarn_common::{Error, Result};

use super::columnar::{Function, RunningState, SortedRows};
use super::lists::{ArrayAggWindow, Lists};
use super::{WindowCalls, extended};
use crate::operators::StreamMapExec;
use crate::operators::stream_map::Batches;

/// A partition of more rows is not copied into one batch.
const SMALL_ROWS: usize = 64 << 10;
const PURPOSE: &str = "a window's partition";

struct Window {
    functions: Vec<Arc<dyn WindowExpr>>,
    /// Our own form of each, if it has one.
    columnar: Vec<Option<Function>>,
    collectors: Vec<Option<ArrayAggWindow>>,
    /// DataFusion does not tell which columns a `FILTER` reads.
    may_filter: bool,
    input: SchemaRef,
    output: SchemaRef,
}

/// A function's results for some whole partitions.
enum Values {
    Same(ScalarValue),
    Each(ArrayRef),
    Lists(Lists),
}

impl Values {
    fn at(&self, rows: Range<usize>) -> Result<ArrayRef> {
        match self {
            Self::Same(value) => Ok(value.to_array_of_size(rows.len())?),
            Self::Each(all) => Ok(all.slice(rows.start, rows.len())),
            Self::Lists(lists) => lists.arrays(rows),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Same(_) => 0,
            Self::Each(all) => all.get_array_memory_size(),
            Self::Lists(lists) => lists.bytes(),
        }
    }
}

/// The first of `rows`, as many as have arrays that fit in one batch.
fn fitting(results: &[Values], rows: Range<usize>) -> Range<usize> {
    let lists =
        Vec::from_iter(results.iter().filter_map(|own| if let Values::Lists(own) = own { Some(own) } else { None }));
    let mut bytes = 0;
    let is_last = |row: &usize| {
        bytes += lists.iter().map(|own| own.bytes_at(*row)).sum::<usize>();
        bytes >= SLICE_BYTES
    };
    rows.start..rows.clone().find(is_last).map_or(rows.end, |last| last + 1)
}

/// The first and the last of a batch.
type Keys = [Option<OwnedRow>; 2];
/// The partition that the last batch ended in. It has no key if all rows are one partition.
type Open = Option<(Option<OwnedRow>, Spool)>;

pub(super) fn operator(
    operator: &dyn ExecutionPlan,
    functions: &[Arc<dyn WindowExpr>],
    calls: &WindowCalls,
) -> Arc<dyn ExecutionPlan> {
    let input = operator.children()[0].schema();
    let output = operator.schema();
    let collectors = functions.iter().map(|expr| calls.collector(expr, &input)).collect();
    let may_filter = functions.iter().any(|expr| calls.unfiltered(expr.as_ref()).is_none());
    let columnar = functions.iter().map(|expr| calls.columnar(expr)).collect();
    let window = Arc::new(Window { functions: functions.to_vec(), columnar, collectors, may_filter, input, output });
    StreamMapExec::in_place_of(operator, move |batches, task| {
        let steps = stream::try_unfold(Some((batches, None, window.clone(), task)), |state| async move {
            let Some((mut batches, mut open, window, task)) = state else { return Ok::<_, Error>(None) };
            Ok(Some(match batches.try_next().await? {
                Some(batch) => (window.take(&batch, &mut open, &task)?, Some((batches, open, window, task))),
                None => (window.close(open, &task)?, None),
            }))
        });
        steps.try_flatten().boxed()
    })
}

fn joined(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(concat(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)))?)
}

impl Window {
    /// The rows of each partition in the batch, and the first and last keys.
    fn partitions(&self, batch: &RecordBatch) -> Result<(Vec<Range<usize>>, Keys)> {
        let keys = self.functions[0].partition_by().iter();
        let rows = batch.num_rows();
        let keys = keys.map(|key| key.evaluate(batch)?.into_array(rows)).collect::<Result<Vec<_>, _>>()?;
        if keys.is_empty() {
            return Ok((std::iter::once(0..rows).collect(), [None, None]));
        }
        let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let key_of = |row| {
            let own = Vec::from_iter(keys.iter().map(|key| key.slice(row, 1)));
            converter.convert_columns(&own).map(|rows| Some(rows.row(0).owned()))
        };
        Ok((partition(&keys)?.ranges(), [key_of(0)?, key_of(rows - 1)?]))
    }

    /// Gives the partitions that the batch completes.
    fn take(self: &Arc<Self>, batch: &RecordBatch, open: &mut Open, task: &Arc<TaskContext>) -> Result<Batches> {
        if batch.num_rows() == 0 {
            return Ok(stream::empty().boxed());
        }
        let (mut partitions, [first_key, last_key]) = self.partitions(batch)?;
        let part = |rows: Range<usize>| batch.slice(rows.start, rows.len());
        if let Some((_, spool)) = open.as_mut().filter(|(key, _)| *key == first_key) {
            spool.push(part(partitions.remove(0)))?;
        }
        let Some(last) = partitions.pop() else { return Ok(stream::empty().boxed()) };
        let mut spool = Spool::new(task, PURPOSE);
        spool.push(part(last))?;
        let earlier = self.close(open.replace((last_key, spool)), task)?;
        Ok(if partitions.is_empty() { earlier } else { earlier.chain(self.of_whole(batch, &partitions)?).boxed() })
    }

    /// `partitions` follow each other, and there is at least one.
    fn of_whole(&self, batch: &RecordBatch, partitions: &[Range<usize>]) -> Result<Batches> {
        let first = partitions[0].start;
        let all = batch.slice(first, partitions.iter().map(Range::len).sum());
        let partitions = Vec::from_iter(partitions.iter().map(|rows| rows.start - first..rows.end - first));
        let sorted_rows = SortedRows::new(&all, self.functions[0].as_ref(), self.columnar.iter().flatten())?;
        let results = self.functions.iter().enumerate().map(|(at, function)| {
            Ok(match (&self.columnar[at], &self.collectors[at]) {
                (Some(columnar), _) => Values::Each(columnar.evaluate(&sorted_rows, &mut RunningState::default())?),
                (_, Some(collector)) => Values::Lists(collector.evaluate(&all, &partitions)?),
                _ => {
                    let each = partitions.iter().map(|rows| function.evaluate(&all.slice(rows.start, rows.len())));
                    Values::Each(joined(&each.collect::<Result<Vec<_>, _>>()?)?)
                }
            })
        });
        let results = results.collect::<Result<_>>()?;
        Ok(self.with_results(all.clone(), results, 0))
    }

    /// The batch with its results, which start at `first_row` of theirs. Arrays can make that many batches.
    fn with_results(&self, batch: RecordBatch, results: Arc<[Values]>, first_row: usize) -> Batches {
        let output = self.output.clone();
        let last_row = first_row + batch.num_rows();
        let mut rows = first_row..first_row;
        let slices = std::iter::from_fn(move || {
            rows = (rows.end < last_row).then(|| fitting(&results, rows.end..last_row))?;
            let columns = results.iter().map(|values| values.at(rows.clone()));
            Some(extended(batch.slice(rows.start - first_row, rows.len()), &output, columns))
        });
        stream::iter(slices).map(|slice| check_stopped().and(slice)).boxed()
    }

    fn close(self: &Arc<Self>, open: Open, task: &Arc<TaskContext>) -> Result<Batches> {
        let Some((_, spool)) = open else { return Ok(stream::empty().boxed()) };
        match spool.in_memory().filter(|_| spool.rows() <= SMALL_ROWS) {
            Some(batches) => {
                self.of_whole(&concat_batches(&self.input, batches)?, std::slice::from_ref(&(0..spool.rows())))
            }
            None => Ok(self.clone().of_large(Arc::new(spool), task.clone()).try_flatten_stream().boxed()),
        }
    }

    async fn of_large(self: Arc<Self>, spool: Arc<Spool>, task: Arc<TaskContext>) -> Result<Batches> {
        let mut results = Vec::new();
        let memory = reserve(&task, PURPOSE);
        let mut next_row = 0;
        for (function, collector) in self.functions.iter().zip(&self.collectors) {
            let frame = function.get_window_frame();
            let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
            let is_total = is_whole && !self.may_filter && collector.is_none();
            let values = match function.as_any().downcast_ref::<PlainAggregateWindowExpr>().filter(|_| is_total) {
                Some(aggregate) => Values::Same(total(aggregate, spool.clone(), &task).await?),
                None => self.of_each_row(function.clone(), collector.clone(), spool.clone(), &task).await?,
            };
            memory.try_grow(values.bytes())?;
            results.push(values);
        }
        let results: Arc<[Values]> = results.into();
        let batches = spool.read().map_ok(move |batch| {
            let first_row = next_row;
            let _counted = &memory;
            next_row += batch.num_rows();
            self.with_results(batch, results.clone(), first_row)
        });
        Ok(batches.try_flatten().boxed())
    }

    async fn of_each_row(
        &self,
        function: Arc<dyn WindowExpr>,
        collector: Option<ArrayAggWindow>,
        spool: Arc<Spool>,
        task: &TaskContext,
    ) -> Result<Values> {
        let used = function.expressions().into_iter().chain(function.order_by().iter().map(|key| key.expr.clone()));
        let used = used.chain(collector.as_ref().and_then(ArrayAggWindow::filter).cloned());
        let used = BTreeSet::from_iter(used.flat_map(|expr| collect_columns(&expr)).map(|column| column.index()));
        let reads_all = self.may_filter && collector.is_none();
        let read = Vec::from_iter((0..self.input.fields().len()).filter(|at| reads_all || used.contains(at)));
        let rows = spool.rows();
        let memory = reserve(task, PURPOSE);
        let mut batches = spool.read();
        let mut pieces = vec![Vec::new(); self.input.fields().len()];
        while let Some(batch) = batches.try_next().await? {
            for (at, array) in read.iter().zip(trimmed(batch.project(&read)?)?.into_parts().1) {
                memory.try_grow(bytes_of(&array))?;
                pieces[*at].push(array);
            }
        }
        let evaluate = move || {
            let whole = |own: Vec<ArrayRef>| {
                if own.is_empty() { Ok(Arc::new(NullArray::new(rows)) as _) } else { joined(&own) }
            };
            let columns = pieces.into_iter().map(whole).collect::<Result<Vec<_>>>()?;
            let _counted = memory;
            let fields = Vec::from_iter(columns.iter().map(|array| Field::new("", array.data_type().clone(), true)));
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let all = RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)?;
            Ok(match collector {
                Some(collector) => Values::Lists(collector.evaluate(&all, std::slice::from_ref(&(0..rows)))?),
                None => Values::Each(function.evaluate(&all)?),
            })
        };
        tokio::task::spawn_blocking(on_this_account(evaluate)).await?
    }
}

async fn total(function: &PlainAggregateWindowExpr, spool: Arc<Spool>, task: &TaskContext) -> Result<ScalarValue> {
    let mut accumulator = function.get_aggregate_expr().create_accumulator()?;
    let memory = reserve(task, PURPOSE);
    let mut batches = spool.read();
    while let Some(batch) = batches.try_next().await? {
        accumulator.update_batch(&function.evaluate_args(&batch)?)?;
        memory.try_resize(accumulator.size())?;
    }
    Ok(accumulator.evaluate()?)
}

//! The scheduler. It runs a pipeline in three phases:
//!
//! 1. The joins' hash tables are built, last join first, so that its keys can filter the other build sides. A build that
//!    waits for no keys, and is too small to occupy all threads, runs beside the others.
//! 2. Every thread pushes chunks from the source through the steps. If they lead to an [`Output`], and the source has
//!    an order, the results leave in that order.
//! 3. Each join, in order, sends its remaining rows through the steps after it: the build rows of an outer, semi or
//!    anti join, or the whole result of a join that spilled. All of a join's probes have finished by then.
//!
//! A phase with work for only one thread runs on the caller's, without a task.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_common::cpu_time::Phase;
use tarn_common::memory::spill_space;
use tarn_sources::scan::Chunks;
use tarn_storage::SpillFile;
use tarn_vector::Chunk;

use super::built::{BuiltPipeline, scanned};
use super::join::BuildSide;
use super::output::{Output, rows_of};
use super::tasks::shared_if_long;
use super::{Pipeline, PipelineExec, Source, Step};

/// About a row group.
const MORSEL_ROWS: u64 = 128 << 10;
/// With fewer for each thread, some threads are idle for much of a scan.
const MORSELS_TO_BALANCE: u64 = 4;
/// A scan gets another thread for every so many rows.
const FEWEST_SHARED_ROWS: u64 = 16 << 10;

#[derive(Clone)]
pub(super) struct Context {
    pub task: Arc<TaskContext>,
    pub threads: usize,
}

impl Context {
    pub(super) fn spill_file(&self, slot: &LazySpillFile) -> Result<Arc<SpillFile>> {
        slot.0.get_or_init(|| Ok(Arc::new(spill_space(&self.task).create()?))).clone()
    }
}

/// The one file that all of an operator's threads spill to, once any has.
#[derive(Default)]
pub struct LazySpillFile(OnceLock<Result<Arc<SpillFile>>>);

impl LazySpillFile {
    pub fn bytes(&self) -> u64 {
        self.0.get().and_then(|file| file.as_ref().ok()).map_or(0, |file| file.length())
    }
}

/// Parts of a source's rows, which are computed by whichever thread reads them.
pub(super) type Morsels = stream::BoxStream<'static, Result<Chunks>>;

/// Each thread has its own.
pub(super) trait Sink: Send + 'static {
    fn accept(&mut self, chunk: Chunk) -> impl Future<Output = Result<()>> + Send;

    /// Whether it wants no more rows. It is then so for all threads, because a join's last rows could be wrong.
    fn is_full(&self) -> bool {
        false
    }

    fn as_output(&self) -> Option<&Output> {
        None
    }
}

/// Made only as threads need them. There is at least one.
pub(super) struct Sinks<'a, S> {
    pub made: Vec<S>,
    new: &'a (dyn Fn() -> Result<S> + Sync),
}

impl<'a, S> Sinks<'a, S> {
    pub(super) fn new(new: &'a (dyn Fn() -> Result<S> + Sync)) -> Result<Self> {
        Ok(Self { made: vec![new()?], new })
    }

    /// Whoever takes them puts them back.
    pub(super) fn take(&mut self, count: usize) -> Result<Vec<S>> {
        (0..count).map(|_| self.made.pop().map_or_else(self.new, Ok)).collect()
    }
}

/// Sends every row of the pipeline to one of the sinks that `new_sink` makes.
pub(super) fn run<'a, S: Sink>(
    pipeline: &'a Arc<Pipeline>,
    context: &'a Context,
    new_sink: impl Fn() -> Result<S> + Send + Sync + 'a,
) -> BoxFuture<'a, Result<Vec<S>>> {
    async move {
        if !pipeline.is_ordered {
            return Ok(feed(pipeline, None, context, Sinks::new(&new_sink)?).await?.made);
        }
        let mut sink = new_sink()?;
        let mut chunks = rows_of(pipeline.clone(), context.clone());
        while !sink.is_full()
            && let Some(chunk) = chunks.try_next().await?
        {
            sink.accept(chunk).await?;
        }
        Ok(vec![sink])
    }
    .boxed()
}

/// Sends every row of the pipeline through the steps that come `after` it, to one of the sinks.
pub(super) fn feed<'a, 's: 'a, S: Sink>(
    pipeline: &'a Arc<Pipeline>,
    after: Option<&'a BuiltPipeline>,
    context: &'a Context,
    mut sinks: Sinks<'s, S>,
) -> BoxFuture<'a, Result<Sinks<'s, S>>> {
    async move {
        let tables = build_tables(pipeline, context).await?;
        let needs_source = !tables.iter().flatten().any(BuildSide::rejects_everything);
        let ready = Arc::new(BuiltPipeline::new(pipeline.clone(), tables, after));
        if needs_source {
            sinks = feed_from_source(pipeline, &ready, context, sinks).await?;
        }
        for (position, table) in ready.tables() {
            let sources = match table {
                BuildSide::Whole(table) => readers(table.clone().remaining_rows(), context.threads).await?,
                BuildSide::Spilled(spilled) => spilled.joined(),
                _ => continue,
            };
            sinks = ready.in_parallel(sources, position + 1, sinks).await?;
        }
        Ok(sinks)
    }
    .boxed()
}

/// By step. It stops at a table that rejects every row.
pub(super) async fn build_tables(pipeline: &Pipeline, context: &Context) -> Result<Vec<Option<BuildSide>>> {
    let joins = pipeline.steps.iter().enumerate().rev().filter_map(|(position, (step, _))| match step {
        Step::Join(join) => Some((position, join)),
        _ => None,
    });
    let most_rows = MORSEL_ROWS * (context.threads as u64 - 1);
    let phase = Phase::start();
    let started = Vec::from_iter(joins.enumerate().map(|(turn, (position, join))| {
        let is_early = turn > 0 && !join.awaits_keys && rows_scanned(&join.build).is_some_and(|own| own < most_rows);
        let task = is_early.then(|| {
            let join = join.clone();
            let context = context.clone();
            SpawnedTask::spawn(phase.worker(async move { join.build(&context).await }))
        });
        (position, join, task)
    }));
    let mut tables = vec![None; pipeline.steps.len()];
    for (position, join, task) in started {
        let table = match task {
            Some(task) => task.await??,
            None => join.build(context).await?,
        };
        if tables[position].insert(table).rejects_everything() {
            break;
        }
    }
    Ok(tables)
}

/// At most, by all that it needs. `None` if it reads anything but tables.
#[recursive::recursive]
fn rows_scanned(pipeline: &Pipeline) -> Option<u64> {
    pipeline.steps.iter().try_fold(rows_in(&pipeline.source)?, |all, (step, _)| match step {
        Step::Join(join) => Some(all.saturating_add(rows_scanned(&join.build)?)),
        _ => Some(all),
    })
}

fn rows_in(source: &Source) -> Option<u64> {
    match source {
        Source::Scan(scan, _) => Some(scan.most_rows()),
        Source::Groups(groups) => rows_scanned(&groups.input),
        Source::Union(parts) => parts.iter().try_fold(0_u64, |all, part| Some(all.saturating_add(rows_scanned(part)?))),
        _ => None,
    }
}

async fn feed_from_source<'s, S: Sink>(
    pipeline: &Pipeline,
    ready: &Arc<BuiltPipeline>,
    context: &Context,
    sinks: Sinks<'s, S>,
) -> Result<Sinks<'s, S>> {
    let output = sinks.made[0].as_output().filter(|_| ready.keeps_order()).cloned();
    let threads = context.threads;
    let in_order = match &pipeline.source {
        Source::Part(planning) => {
            let part = PipelineExec::pipeline_of(&planning.clone().await?)?;
            return feed(&part, Some(ready), context, sinks).await;
        }
        Source::Scan(..) | Source::Union(_) if output.is_none() => {
            let worthwhile = rows_in(&pipeline.source).map_or(u64::MAX, |rows| rows / FEWEST_SHARED_ROWS + 1);
            let readers = (0..worthwhile.min(threads as u64)).map(|_| scanned(pipeline));
            return ready.in_parallel(readers.collect(), 0, sinks).await;
        }
        Source::Append(parts) | Source::Union(parts) => return feed_in_turn(parts, ready, context, sinks).await,
        Source::Groups(aggregation) => return ready.in_parallel(aggregation.groups(context).await?, 0, sinks).await,
        Source::Window(window) => {
            return feed_morsels(window.morsels(context).await?, ready, output, context, sinks).await;
        }
        Source::Shared(rows) => return feed_morsels(rows.morsels(context).await?, ready, output, context, sinks).await,
        Source::Scan(scan, _) => scan.batches_in_order().map_ok(Chunk::of_batch).boxed(),
        Source::Foreign(plan, _) => tarn_plan::run(plan.clone(), context.task.clone()).map_ok(Chunk::of_batch).boxed(),
        Source::Sequence(sequence) => sequence.clone().chunks(context),
        Source::Metadata(row) => stream::iter([Ok(row.clone())]).boxed(),
    };
    match output {
        Some(output) => output.send_chunks(ready, in_order, threads).await.map(|()| sinks),
        None => ready.in_parallel(shared_if_long(in_order, threads).await?, 0, sinks).await,
    }
}

/// The parts' rows come one part after another, but small aggregates run ahead of their turn.
async fn feed_in_turn<'s, S: Sink>(
    parts: &[Arc<Pipeline>],
    ready: &Arc<BuiltPipeline>,
    context: &Context,
    mut sinks: Sinks<'s, S>,
) -> Result<Sinks<'s, S>> {
    let phase = Phase::start();
    let start = |part: &Arc<Pipeline>| {
        let Source::Groups(aggregation) = &part.source else { return None };
        // A join after it would filter its scans.
        let has_join = part.steps.iter().any(|(step, _)| matches!(step, Step::Join(_)));
        let is_small = rows_scanned(&aggregation.input)? < MORSELS_TO_BALANCE * MORSEL_ROWS * context.threads as u64;
        let aggregation = aggregation.clone();
        let context = context.clone();
        let groups = async move { aggregation.groups(&context).await };
        (is_small && !has_join).then(|| SpawnedTask::spawn(phase.worker(groups)))
    };
    let mut started = VecDeque::new();
    for (number, part) in parts.iter().enumerate() {
        started.extend(parts[number..].iter().take(2 * context.threads).skip(started.len()).map(start));
        sinks = match started.pop_front().flatten() {
            Some(groups) => {
                let steps = Arc::new(BuiltPipeline::new(part.clone(), Vec::new(), Some(ready)));
                steps.in_parallel(groups.await??, 0, sinks).await?
            }
            None => feed(part, Some(ready), context, sinks).await?,
        };
    }
    Ok(sinks)
}

async fn feed_morsels<'s, S: Sink>(
    morsels: Morsels,
    ready: &Arc<BuiltPipeline>,
    output: Option<Output>,
    context: &Context,
    sinks: Sinks<'s, S>,
) -> Result<Sinks<'s, S>> {
    if let Some(output) = output {
        return output.send_morsels(ready, morsels, context.threads).await.map(|()| sinks);
    }
    ready.in_parallel(readers(morsels, context.threads).await?, 0, sinks).await
}

/// The chunks of the morsels that each thread takes.
async fn readers(morsels: Morsels, threads: usize) -> Result<Vec<Chunks>> {
    Ok(shared_if_long(morsels, threads).await?.into_iter().map(|morsels| morsels.try_flatten().boxed()).collect())
}

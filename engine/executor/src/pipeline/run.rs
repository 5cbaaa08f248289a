//! Runs a pipeline, in three phases:
//!
//! 1. The joins' hash tables are built, last join first, so that its keys can filter the other build sides.
//! 2. Every thread pushes chunks from the source through the steps.
//! 3. Each join, in order, sends its remaining rows through the steps after it: the build rows of an outer, semi or
//!    anti join, or the whole result of a join that spilled. All of a join's probes have finished by then.
//!
//! A probe gives its matches one chunk at a time, so a join that multiplies rows takes no more memory for that.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::UInt64Array;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tarn_common::memory::{on_this_account, spill_space};
use tarn_common::{Result, SqlState};
use tarn_expression::Expression;
use tarn_sources::scan::Chunks;
use tarn_storage::SpillFile;
use tarn_vector::{Chunk, Vector};
use tokio_util::sync::CancellationToken;

use super::join::{BuildSide, JoinSink, Probe};
use super::unnest::Unnesting;
use super::{Meter, Pipeline, Source, Step};

/// Cooperative scheduling: a task yields after each slice, so that a cancel or another statement can run.
pub(super) struct TimeSlice(Instant);

impl TimeSlice {
    const LENGTH: Duration = Duration::from_millis(10);

    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    pub(super) async fn yield_if_due(&mut self) {
        if self.0.elapsed() > Self::LENGTH {
            tokio::task::yield_now().await;
            *self = Self::start();
        }
    }
}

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
}

/// Tells work that runs [`offload`] whether anyone still waits for it.
#[derive(Clone, Default)]
pub(super) struct Cancellation(CancellationToken);

impl Cancellation {
    pub(super) fn check(&self) -> Result<()> {
        if self.0.is_cancelled() { Err(SqlState::CANCELLED.error("nobody waits for the result")) } else { Ok(()) }
    }
}

/// Runs one long piece of work where it holds up neither a cancel nor other statements.
pub(super) async fn offload<T: Send + 'static>(
    is_long: bool,
    work: impl FnOnce(&Cancellation) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancellation = Cancellation::default();
    let _until_dropped = cancellation.0.clone().drop_guard();
    if is_long {
        tokio::task::spawn_blocking(on_this_account(move || work(&cancellation))).await?
    } else {
        work(&cancellation)
    }
}

/// A task for each item, if the work `is_long` enough to be worth that.
pub(super) async fn each_in_parallel<T, U: Send + 'static, F: Future<Output = Result<U>> + Send + 'static>(
    items: Vec<T>,
    is_long: bool,
    work: impl Fn(T) -> F,
) -> Result<Vec<U>> {
    let works = Vec::from_iter(items.into_iter().map(work));
    if !is_long {
        return try_join_all(works).await;
    }
    let tasks = Vec::from_iter(works.into_iter().map(SpawnedTask::spawn));
    try_join_all(tasks.into_iter().map(|task| async { task.await? })).await
}

/// Lets `threads` readers take turns at one stream.
pub(super) fn shared<T: Send + 'static>(
    items: stream::BoxStream<'static, T>,
    threads: usize,
) -> Vec<stream::BoxStream<'static, T>> {
    let items = Arc::new(tokio::sync::Mutex::new(items.fuse()));
    let reader = |_| {
        stream::unfold(items.clone(), |items| async move {
            items.clone().lock().await.next().await.map(|item| (item, items))
        })
    };
    (0..threads).map(reader).map(StreamExt::boxed).collect()
}

/// A pipeline's steps, and then those of the pipelines that it is appended to.
pub(super) struct BuiltPipeline {
    /// The first is its own.
    pipelines: Vec<Arc<Pipeline>>,
    stages: Vec<Stage>,
}

#[derive(Clone)]
struct Stage {
    pipeline: Arc<Pipeline>,
    step: usize,
    /// Of a join.
    table: Option<BuildSide>,
}

impl Stage {
    fn step(&self) -> &(Step, Meter) {
        &self.pipeline.steps[self.step]
    }
}

/// A step's work on one chunk, of which it can make any number of rows. It gives them a chunk at a time.
enum Expansion {
    Probe(Probe),
    Unnest(Unnesting),
}

/// Where a chunk goes after the steps that it has been through.
enum Destination {
    Sink(Chunk),
    /// The step of a join whose table is on disk.
    Spilled(usize, Chunk),
    /// An expansion has it, or no row is left.
    Nowhere,
}

/// What is left of a chunk that had more rows than its pipeline's pace allows.
struct DeferredRows {
    chunk: Chunk,
    next_step: usize,
    rows_before: usize,
    /// Its turn comes when the rows before it have been through the expansions that they open.
    open_expansions: usize,
}

/// Sends every row of the pipeline to one of the sinks that `new_sink` makes.
pub(super) fn run<'a, S: Sink>(
    pipeline: &'a Arc<Pipeline>,
    context: &'a Context,
    new_sink: impl Fn() -> Result<S> + Send + 'a,
) -> BoxFuture<'a, Result<Vec<S>>> {
    async move {
        let sinks = (0..context.threads).map(|_| new_sink()).collect::<Result<_>>()?;
        feed(pipeline, None, context, sinks).await
    }
    .boxed()
}

/// Sends every row of the pipeline through the steps that come `after` it, to one of the sinks.
fn feed<'a, S: Sink>(
    pipeline: &'a Arc<Pipeline>,
    after: Option<&'a BuiltPipeline>,
    context: &'a Context,
    mut sinks: Vec<S>,
) -> BoxFuture<'a, Result<Vec<S>>> {
    async move {
        // The last join first, so that its keys can thin out the tables of the earlier ones.
        let mut tables = vec![None; pipeline.steps.len()];
        let mut first_needed = None;
        for (position, (step, _)) in pipeline.steps.iter().enumerate().rev() {
            let Step::Join(join) = step else { continue };
            let table = tables[position].insert(join.build(context).await?);
            if matches!(table, BuildSide::Whole(table) if table.rejects_everything()) {
                first_needed = Some(position);
                break;
            }
        }
        let ready = Arc::new(BuiltPipeline::new(pipeline.clone(), tables, after));
        match &pipeline.source {
            _ if first_needed.is_some() => {}
            Source::Append(parts) => {
                for part in parts {
                    sinks = feed(part, Some(&ready), context, sinks).await?;
                }
            }
            _ => sinks = ready.in_parallel(open(pipeline, context).await?, 0, sinks).await?,
        }
        for (position, stage) in ready.stages[..pipeline.steps.len()].iter().enumerate() {
            let sources = match &stage.table {
                Some(BuildSide::Whole(table)) if let Some(rest) = table.remaining_rows() => {
                    shared(stream::iter(rest).map(Ok).boxed(), context.threads)
                }
                Some(BuildSide::Spilled(spilled)) => spilled.joined(),
                _ => continue,
            };
            sinks = ready.in_parallel(sources, position + 1, sinks).await?;
        }
        Ok(sinks)
    }
    .boxed()
}

/// A stream of the source's rows for each thread.
async fn open(pipeline: &Pipeline, context: &Context) -> Result<Vec<Chunks>> {
    Ok(match &pipeline.source {
        Source::Scan(..) | Source::Union(_) => (0..context.threads).map(|_| scanned(pipeline)).collect(),
        Source::Groups(aggregation) => aggregation.groups(context).await?,
        Source::Window(window) => {
            let readers = shared(window.morsels(context).await?, context.threads);
            readers.into_iter().map(|morsels| morsels.try_flatten().boxed()).collect()
        }
        Source::Ordered(plan) => {
            vec![tarn_plan::run(plan.clone(), context.task.clone()).map_ok(Chunk::of_batch).boxed()]
        }
        Source::Shared(rows) => rows.read(context).await?,
        Source::Metadata(row) => vec![stream::iter([Ok(row.clone())]).boxed()],
        Source::Foreign(plan) => {
            let open = |partition| -> Result<Chunks> {
                Ok(plan.execute(partition, context.task.clone())?.map_ok(Chunk::of_batch).err_into().boxed())
            };
            let count = plan.output_partitioning().partition_count();
            if count == 1 {
                return Ok(shared(open(0)?, context.threads));
            }
            // All are read at once, because one may wait for another to be.
            let share = |first| (first..count).step_by(context.threads).map(open).collect::<Result<Vec<_>>>();
            let shares = (0..context.threads).map(|first| Ok(stream::select_all(share(first)?).boxed()));
            shares.collect::<Result<_>>()?
        }
        Source::Append(_) => return Err(SqlState::INTERNAL.error("appended rows have no stream of their own")),
    })
}

/// What the filters and projections of a union's part make of some of its source's rows.
fn through_steps(pipeline: Arc<Pipeline>, chunks: Chunks) -> Chunks {
    let start = (chunks, BuiltPipeline::new(pipeline, Vec::new(), None));
    let results = stream::try_unfold(start, |(mut chunks, ready): (Chunks, BuiltPipeline)| async move {
        let started = Instant::now();
        let Some(chunk) = chunks.try_next().await? else { return Result::<_>::Ok(None) };
        if let Source::Scan(_, meter) = &ready.pipelines[0].source {
            meter.add(chunk.len, started);
        }
        let reached = ready.advance(chunk, 0, &mut Vec::new())?;
        let chunk = if let Destination::Sink(chunk) = reached { chunk } else { Chunk::default() };
        Ok(Some((chunk, (chunks, ready))))
    });
    results.boxed()
}

/// One thread's share of a source that is a scan or a union.
#[recursive::recursive]
fn scanned(pipeline: &Pipeline) -> Chunks {
    let of_part = |part: Arc<Pipeline>| through_steps(part.clone(), scanned(&part));
    match &pipeline.source {
        Source::Scan(scan, _) => scan.chunks(),
        Source::Union(parts) => stream::iter(parts.clone()).flat_map(of_part).boxed(),
        _ => stream::iter([Err(SqlState::INTERNAL.error("a part of a union is not a scan"))]).boxed(),
    }
}

impl BuiltPipeline {
    /// `tables` are by step, and may be left out if it has no join.
    pub(super) fn new(pipeline: Arc<Pipeline>, tables: Vec<Option<BuildSide>>, after: Option<&Self>) -> Self {
        let own = (0..pipeline.steps.len()).zip(tables.into_iter().chain(std::iter::repeat(None)));
        let own = own.map(|(step, table)| Stage { pipeline: pipeline.clone(), step, table });
        Self {
            stages: own.chain(after.iter().flat_map(|after| after.stages.clone())).collect(),
            pipelines: [pipeline].into_iter().chain(after.iter().flat_map(|after| after.pipelines.clone())).collect(),
        }
    }

    pub(super) fn has_join(&self) -> bool {
        self.stages.iter().any(|stage| stage.table.is_some())
    }

    pub(super) async fn in_parallel<S: Sink>(
        self: &Arc<Self>,
        sources: Vec<Chunks>,
        first_step: usize,
        sinks: Vec<S>,
    ) -> Result<Vec<S>> {
        let sources = sources.into_iter().chain(std::iter::repeat_with(|| stream::empty().boxed()));
        let readers = Vec::from_iter(sources.zip(sinks));
        each_in_parallel(readers, true, |(source, sink)| self.clone().work(source, first_step, sink)).await
    }

    pub(super) async fn work<S: Sink>(
        self: Arc<Self>,
        mut source: Chunks,
        first_step: usize,
        mut sink: S,
    ) -> Result<S> {
        let mut expansions = Vec::<(usize, Expansion)>::new();
        let mut time_slice = TimeSlice::start();
        let mut parked = BTreeMap::<usize, JoinSink>::new();
        let mut deferred = Vec::<DeferredRows>::new();
        while !sink.is_full() {
            time_slice.yield_if_due().await;
            let started = Instant::now();
            let rest = deferred.pop_if(|rest| rest.open_expansions == expansions.len());
            let (next_step, mut chunk) = match (rest, expansions.last_mut()) {
                (Some(rest), _) => {
                    self.pipelines.iter().for_each(|own| own.pace.advance(rest.rows_before));
                    (rest.next_step, rest.chunk)
                }
                (None, Some((position, expansion))) => {
                    let position = *position;
                    let made = match expansion {
                        Expansion::Probe(probe) => probe.next()?,
                        Expansion::Unnest(unnesting) => unnesting.next(),
                    };
                    self.stages[position].step().1.add(made.as_ref().map_or(0, |chunk| chunk.len), started);
                    let Some(made) = made else {
                        expansions.pop();
                        continue;
                    };
                    (position + 1, made)
                }
                (None, None) => {
                    let Some(chunk) = source.try_next().await? else { break };
                    match (&self.pipelines[0].source, first_step.checked_sub(1)) {
                        // A join's last rows, or those that it has read back from disk.
                        (_, Some(join)) => self.stages[join].step().1.add(chunk.len, started),
                        (Source::Scan(_, meter), None) => meter.add(chunk.len, started),
                        _ => {}
                    }
                    (first_step, chunk)
                }
            };
            let rows = self.pipelines.iter().map(|own| own.pace.rows()).fold(usize::MAX, usize::min);
            if chunk.len > rows {
                let rest = chunk.select((rows as u32..chunk.len as u32).collect());
                deferred.push(DeferredRows {
                    chunk: rest,
                    next_step,
                    rows_before: rows,
                    open_expansions: expansions.len(),
                });
                chunk = chunk.select((0..rows as u32).collect());
            }
            match self.advance(chunk, next_step, &mut expansions)? {
                Destination::Sink(chunk) => sink.accept(chunk).await?,
                Destination::Spilled(position, chunk)
                    if let Some(BuildSide::Spilled(join)) = &self.stages[position].table =>
                {
                    parked.entry(position).or_insert_with(|| join.collector()).accept(chunk).await?
                }
                _ => {}
            }
        }
        for (position, rows) in parked {
            if let Some(BuildSide::Spilled(join)) = &self.stages[position].table {
                join.take(rows).await?;
            }
        }
        Ok(sink)
    }

    /// Takes the chunk through the steps, to their end or to the next that expands it.
    fn advance(
        &self,
        mut chunk: Chunk,
        first_step: usize,
        expansions: &mut Vec<(usize, Expansion)>,
    ) -> Result<Destination> {
        for (position, (step, meter)) in self.stages.iter().map(Stage::step).enumerate().skip(first_step) {
            if chunk.len == 0 {
                break;
            }
            let started = Instant::now();
            chunk = match step {
                Step::Filter(conditions) => Expression::filter(conditions, chunk)?,
                Step::Project(exprs) => Chunk {
                    vectors: exprs.iter().map(|expr| expr.evaluate(&chunk)).collect::<Result<_>>()?,
                    len: chunk.len,
                },
                Step::Number(count) => {
                    let before = count.fetch_add(chunk.len as u64, Ordering::Relaxed);
                    let numbers = UInt64Array::from_iter_values(before + 1..=before + chunk.len as u64);
                    chunk.vectors.push(Vector::of_array(Arc::new(numbers)));
                    chunk
                }
                Step::Unnest(unnest) => {
                    expansions.push((position, Expansion::Unnest(Unnesting::new(unnest, chunk)?)));
                    meter.add(0, started);
                    return Ok(Destination::Nowhere);
                }
                Step::Join(_) => {
                    match &self.stages[position].table {
                        Some(BuildSide::Whole(table)) => {
                            expansions.push((position, Expansion::Probe(Probe::new(table.clone(), chunk)?)))
                        }
                        Some(BuildSide::Spilled(_)) => return Ok(Destination::Spilled(position, chunk)),
                        None => {}
                    }
                    meter.add(0, started);
                    return Ok(Destination::Nowhere);
                }
            };
            meter.add(chunk.len, started);
        }
        Ok(if chunk.len > 0 { Destination::Sink(chunk) } else { Destination::Nowhere })
    }
}

//! A pipeline whose joins' tables are built, and one thread's loop through its steps.
//!
//! A probe gives its matches one chunk at a time, so a join that multiplies rows takes no more memory for that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::JoinType;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::{Result, SqlState};
use tarn_expression::Expression;
use tarn_sources::scan::Chunks;
use tarn_vector::Chunk;

use super::join::{BuildSide, JoinSink, Probe};
use super::run::{Sink, Sinks};
use super::tasks::{TimeSlice, each_in_parallel};
use super::unnest::Unnesting;
use super::{Meter, Pipeline, Source, Step};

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
pub(super) fn scanned(pipeline: &Pipeline) -> Chunks {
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

    /// Of its own steps.
    pub(super) fn tables(&self) -> impl Iterator<Item = (usize, &BuildSide)> {
        let own = self.stages[..self.pipelines[0].steps.len()].iter().enumerate();
        own.filter_map(|(position, stage)| Some((position, stage.table.as_ref()?)))
    }

    /// Whether its steps give their rows in the order in which they get them.
    pub(super) fn keeps_order(&self) -> bool {
        self.stages.iter().all(|stage| match &stage.step().0 {
            Step::Join(join) => join.kind == JoinType::RightMark && !matches!(stage.table, Some(BuildSide::Spilled(_))),
            _ => true,
        })
    }

    /// Whether chunks that keep their order are worth a task each.
    pub(super) fn is_worth_tasks(&self) -> bool {
        let computes = |stage: &Stage| match &stage.step().0 {
            Step::Project(exprs) => exprs.iter().any(|expr| expr.as_column().is_none()),
            _ => true,
        };
        self.stages.iter().any(computes)
    }

    pub(super) fn is_volatile(&self) -> bool {
        self.pipelines.iter().any(|own| own.is_volatile)
    }

    /// A thread for each source.
    pub(super) async fn in_parallel<'s, S: Sink>(
        self: &Arc<Self>,
        sources: Vec<Chunks>,
        first_step: usize,
        mut sinks: Sinks<'s, S>,
    ) -> Result<Sinks<'s, S>> {
        let readers = Vec::from_iter(sinks.take(sources.len())?.into_iter().zip(sources));
        let work = |(sink, source)| self.clone().work(source, first_step, sink);
        sinks.made.extend(each_in_parallel(readers, true, work).await?);
        Ok(sinks)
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
                        (Source::Scan(_, meter) | Source::Foreign(_, meter), None) => meter.add(chunk.len, started),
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
                        Some(BuildSide::Failed(error)) => return Err(error.clone()),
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

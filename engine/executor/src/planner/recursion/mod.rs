//! Runs a recursive query by semi-naive evaluation: each round's step reads only the rows that the round before added.
//!
//! A round runs only when its reader is likely to want it, and its error is raised only after all earlier rows have
//! been read. So a `LIMIT` ends a recursion that would not end by itself.

mod seen;
mod step;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNodeCore};
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::memory::{Spool, assured_bytes};
use tarn_common::{Error, Result};
use tarn_plan::{Planner, Recursion};
use tarn_sources::scan::Batches;
use tarn_vector::CHUNK_ROWS;

use super::StatementPlanner;
use seen::{KEY_OVERHEAD_BYTES, SeenRows};
use step::RecursiveStep;

/// Short rounds are sent on together: as many as this part of those before them, within a chunk and a turn.
const AHEAD_PART: usize = 8;
const TURN: Duration = Duration::from_millis(5);
/// So many rows' keys are looked for on disk in less time than a cancel may wait.
const MOST_CHECKED_ROWS: usize = 256 << 10;
const PURPOSE: &str = "a round of a recursive query";

struct Rounds {
    planner: Arc<StatementPlanner>,
    first: LogicalPlan,
    step: RecursiveStep,
    schema: SchemaRef,
    /// `None` before the first round.
    last: Option<Arc<Spool>>,
    count: usize,
    seen: Option<SeenRows>,
    failure: Option<Error>,
}

pub(super) fn run(planner: Arc<StatementPlanner>, recursion: Recursion) -> Batches {
    let batches = |rounds: Rounds| {
        stream::try_unfold(rounds, |mut rounds| async move {
            tokio::task::yield_now().await;
            Result::<_>::Ok(rounds.next_rows().await?.map(|rows| (rows, rounds)))
        })
    };
    stream::iter([Rounds::new(planner, recursion)]).map_ok(batches).try_flatten().try_flatten().boxed()
}

/// Plans and runs a term that has been optimised. Its rows get `schema`.
async fn collect(planner: &StatementPlanner, term: LogicalPlan, schema: &SchemaRef) -> Result<Spool> {
    let mut batches = tarn_plan::run(planner.plan_optimized_part(term).await?, planner.task_context());
    let mut collected = Spool::new(&planner.task_context, PURPOSE);
    while let Some(batch) = batches.try_next().await? {
        collected.push(RecordBatch::try_new(schema.clone(), batch.into_parts().1)?)?;
    }
    Ok(collected)
}

fn joined(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    Ok(if let [only] = batches { only.clone() } else { concat_batches(schema, batches)? })
}

/// A round's batches, if they are few enough rows to be one.
fn if_short(round: &Spool) -> Option<&[RecordBatch]> {
    round.in_memory().filter(|_| round.rows() <= CHUNK_ROWS)
}

impl Rounds {
    fn new(planner: Arc<StatementPlanner>, recursion: Recursion) -> Result<Self> {
        Ok(Self {
            first: recursion.first.clone(),
            schema: recursion.schema().inner().clone(),
            last: None,
            count: 0,
            seen: recursion.is_distinct.then(|| SeenRows::new(&recursion, planner.task_context())).transpose()?,
            failure: None,
            step: RecursiveStep::new(&planner, recursion)?,
            planner,
        })
    }

    /// The rows of the next round, or of several short ones.
    async fn next_rows(&mut self) -> Result<Option<Batches>> {
        let started = Instant::now();
        let mut short = Vec::new();
        let mut long = None;
        let mut rows = 0;
        for _ in 0..=self.count / AHEAD_PART {
            if self.failure.is_some() || self.last.as_ref().is_some_and(|last| last.rows() == 0) {
                break;
            }
            match self.next_round().await {
                Ok(round) => {
                    rows += round.rows();
                    match if_short(&round) {
                        Some(batches) => short.extend_from_slice(batches),
                        None => long = Some(round.read()),
                    }
                }
                Err(error) => self.failure = Some(error),
            }
            if rows >= CHUNK_ROWS || long.is_some() || started.elapsed() > TURN {
                break;
            }
        }
        if rows == 0 {
            return self.failure.take().map_or(Ok(None), Err);
        }
        let short = (!short.is_empty()).then(|| joined(&self.schema, &short));
        Ok(Some(stream::iter(short).chain(stream::iter(long).flatten()).boxed()))
    }

    async fn next_round(&mut self) -> Result<Arc<Spool>> {
        let mut rows = match self.last.take() {
            None => collect(&self.planner, self.first.clone(), &self.schema).await?,
            Some(last) => self.step.run(&self.planner, last, &self.schema).await?,
        };
        if let Some(seen) = &mut self.seen {
            rows = only_new(&self.planner, seen, rows).await?;
        }
        self.count += 1;
        Ok(self.last.insert(rows.into()).clone())
    }
}

async fn only_new(planner: &StatementPlanner, seen: &mut SeenRows, round: Spool) -> Result<Spool> {
    let mut new_rows = Spool::new(&planner.task_context, PURPOSE);
    let mut left = round.rows();
    let mut batches = Arc::new(round).read();
    let mut waiting = Vec::new();
    let (mut rows, mut bytes) = (0, 0);
    while let Some(batch) = batches.try_next().await? {
        left -= batch.num_rows();
        rows += batch.num_rows();
        bytes += 2 * batch.get_array_memory_size() + KEY_OVERHEAD_BYTES * batch.num_rows();
        waiting.push(batch);
        if left == 0
            || !seen.has_spilled()
            || rows >= MOST_CHECKED_ROWS
            || bytes >= assured_bytes(&planner.task_context)
        {
            let checked = seen.only_new(&std::mem::take(&mut waiting)).await?;
            checked.into_iter().filter(|own| own.num_rows() > 0).try_for_each(|own| new_rows.push(own))?;
            (rows, bytes) = (0, 0);
        }
    }
    Ok(new_rows)
}

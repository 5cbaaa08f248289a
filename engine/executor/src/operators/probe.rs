//! Sits on an operator for `EXPLAIN`, and measures its rows and its own time.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, stream};

use super::StreamMapExec;
use super::stream_map::Batches;

thread_local! {
    /// The time that the operators under the one being polled have taken in this poll.
    static INPUTS_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Default)]
pub struct Probe {
    /// Set on top of a whole plan. Such a probe measures nothing.
    pub planned_from: Option<LogicalPlan>,
    rows: AtomicU64,
    nanos: AtomicU64,
}

impl Probe {
    pub fn labelling(plan: Arc<dyn ExecutionPlan>, logical: LogicalPlan) -> Arc<dyn ExecutionPlan> {
        let probe = Arc::new(Self { planned_from: Some(logical), ..Self::default() });
        StreamMapExec::probed(plan, Some(probe), |batches| batches)
    }

    pub fn measuring(operator: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        // Other threads or machines do the work of these, so their time is how long their rows are waited for.
        let is_waited_for = matches!(operator.name(), "Scan" | "Remote" | "Opaque") && operator.children().is_empty();
        let probe = Arc::<Self>::default();
        StreamMapExec::probed(operator, Some(probe.clone()), move |batches| {
            probe.clone().measure(batches, is_waited_for)
        })
    }

    pub fn of(operator: &dyn ExecutionPlan) -> Option<&Self> {
        operator.downcast_ref::<StreamMapExec>()?.probe.as_deref()
    }

    pub fn rows(&self) -> Option<u64> {
        self.planned_from.is_none().then(|| self.rows.load(Relaxed))
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    fn measure(self: Arc<Self>, mut batches: Batches, is_waited_for: bool) -> Batches {
        let mut waiting_since = None::<Instant>;
        let measured = stream::poll_fn(move |context| {
            let siblings_time = INPUTS_TIME.take();
            let started = Instant::now();
            let polled = batches.poll_next_unpin(context);
            let time = started.elapsed();
            let own_time = time.saturating_sub(INPUTS_TIME.replace(siblings_time + time));
            let wait = waiting_since.map_or(Duration::ZERO, |since| started.duration_since(since));
            waiting_since = (is_waited_for && polled.is_pending()).then(Instant::now);
            self.nanos.fetch_add((own_time + wait).as_nanos() as u64, Relaxed);
            polled.map_ok(|batch| {
                self.rows.fetch_add(batch.num_rows() as u64, Relaxed);
                batch
            })
        });
        measured.boxed()
    }
}

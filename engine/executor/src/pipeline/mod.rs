//! Push-based, vectorised execution, scheduled as in Leis et al., "Morsel-Driven Parallelism" (2014).
//!
//! ```text
//! Source -> Step -> Step -> ... -> Sink
//! scan      filter, project,       a join's build side, an aggregate's
//! groups    join probe, unnest     groups, or the statement's output
//! ```
//!
//! Every thread runs the whole [`Pipeline`]: it pulls a chunk from the source and pushes it through the steps into a
//! sink of its own. Steps pass on selections of the same columns, and do not copy rows. Hash join builds, aggregates,
//! sorts and windows are the pipeline breakers: each has an input pipeline, which runs to its end first.
//!
//! Rows that leave through `output` keep their source's order, unless that is an aggregate or they pass a join other than
//! a mark join. A pipeline can run only once, because its scans' queues and runtime filters are used up.

mod aggregate;
mod built;
mod exec;
mod external_sort;
mod group_top;
mod join;
mod output;
mod partitions;
mod repeated;
mod run;
mod sequence;
mod shared;
mod spill;
mod tasks;
mod top;
mod unnest;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use tarn_common::memory::Pace;
use tarn_expression::Expression;
use tarn_plan::Planning;
use tarn_sources::scan::ScanExec;
use tarn_vector::Chunk;

pub use aggregate::{Aggregation, Call, Collection, Function, Reduction};
pub use exec::PipelineExec;
pub use group_top::{GroupTop, Ranking};
pub use join::{Alternative, Bound, Bounds, Join};
pub use repeated::RepeatedPipeline;
pub use sequence::Sequence;
pub use shared::SharedRows;
pub use top::Top;
pub use unnest::Unnest;
pub use window::{Edge, Frame, RangeOffset, Thinning, Window, WindowCall, WindowFunction};

/// How many hash slots are loaded ahead of the searches that need them.
const WARMED_AT_ONCE: usize = 256;

pub struct Pipeline {
    pub source: Source,
    pub steps: Vec<(Step, Meter)>,
    /// For what its steps and its sink compute.
    pub pace: Pace,
    /// Whether one sink must get all of its rows, in their order.
    pub is_ordered: bool,
    /// Whether a step draws random values, has an effect or calls a subquery.
    pub is_volatile: bool,
    /// For `EXPLAIN`: the plan's nodes, each with the number of steps after which its rows are made.
    nodes: Vec<(usize, LogicalPlan)>,
}

pub enum Source {
    Scan(ScanExec, Meter),
    /// The rows of any other table, in the order of its partitions.
    Foreign(Arc<dyn ExecutionPlan>, Meter),
    /// A pipeline that is planned only when its rows are needed.
    Part(Planning),
    Sequence(Arc<Sequence>),
    Groups(Arc<Aggregation>),
    Window(Arc<Window>),
    Shared(Arc<SharedRows>),
    /// Each is a scan or a union, with only filters and projections.
    Union(Vec<Arc<Pipeline>>),
    /// Each starts when the one before it has ended.
    Append(Vec<Arc<Pipeline>>),
    /// The one row that a table's metadata gives.
    Metadata(Chunk),
}

pub enum Step {
    Filter(Vec<Expression>),
    Project(Vec<Expression>),
    Join(Arc<Join>),
    Unnest(Unnest),
}

impl Pipeline {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            steps: Vec::new(),
            pace: Pace::default(),
            is_ordered: false,
            is_volatile: false,
            nodes: Vec::new(),
        }
    }

    pub fn foreign(plan: Arc<dyn ExecutionPlan>) -> Self {
        Self::new(Source::Foreign(plan, Meter::default()))
    }

    pub fn ordered(self, is_ordered: bool) -> Self {
        Self { is_ordered, ..self }
    }

    pub fn then(mut self, step: Step) -> Self {
        self.steps.push((step, Meter::default()));
        self
    }

    /// For one that ends with an as-of join and projections: each probe row needs only so many partners.
    pub fn keep_nearest(&mut self, count: usize) {
        if let Some((Step::Join(join), _)) = self.steps.iter_mut().rfind(|(step, _)| !matches!(step, Step::Project(_)))
            && let Some(bounds) = Arc::get_mut(join).and_then(|join| join.bounds.as_mut())
        {
            bounds.nearest = Some(count);
        }
    }

    /// Any `rows` of its rows will do.
    pub fn needing_only(mut self, rows: usize) -> Self {
        if let Source::Groups(groups) = &mut self.source
            && self.steps.iter().all(|(step, _)| matches!(step, Step::Project(_)))
            && let Some(groups) = Arc::get_mut(groups).filter(|groups| groups.calls.is_empty())
        {
            groups.enough = Some(rows);
        }
        self
    }

    /// Notes that its rows, as it now stands, are those of `node`.
    pub fn giving(mut self, node: Option<LogicalPlan>) -> Self {
        self.nodes.extend(node.map(|node| (self.steps.len(), node)));
        self
    }

    /// The lowest node whose rows those after so many steps are.
    pub fn node_after(&self, steps: usize) -> Option<&LogicalPlan> {
        self.nodes.iter().find(|(own, _)| *own == steps).map(|(_, node)| node)
    }
}

/// An operator's rows out and time, over all threads.
#[derive(Default)]
pub struct Meter {
    rows: AtomicU64,
    nanos: AtomicU64,
}

impl Meter {
    fn add(&self, rows: usize, since: Instant) {
        self.rows.fetch_add(rows as u64, Ordering::Relaxed);
        self.nanos.fetch_add(since.elapsed().as_nanos() as u64, Ordering::Relaxed);
    }

    pub fn rows(&self) -> u64 {
        self.rows.load(Ordering::Relaxed)
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Ordering::Relaxed))
    }
}

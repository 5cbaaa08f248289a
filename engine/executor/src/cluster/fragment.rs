//! A plan fragment: a subtree whose rows are spread over the workers, with what it costs to run it there.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use tarn_sources::scan::Source;
use tarn_storage::DataFile;

use super::expressions::EncodedExpr;
use super::task_spec::Operation;

/// Costs are in stored bytes scanned. These are what it costs to send a row, and to start on a query.
const ROW_COST: f64 = 24.0;
pub(super) const START_COST: f64 = 4e6;

#[derive(Clone, Debug)]
pub(super) enum ExchangeKind {
    /// Every worker gets every row.
    Broadcast,
    /// Rows that are equal in these columns go to one worker.
    Shuffle(Vec<usize>),
}

pub(super) enum FragmentKind {
    Operation(Operation),
    /// With the bytes that it is expected to read.
    Scan(Operation, Box<Source>, Vec<DataFile>, u64),
    Exchange(ExchangeKind),
}

/// The node of the plan, or the exchange, that a fragment stands for.
#[derive(Clone)]
pub(crate) enum FragmentRole {
    Node(Arc<LogicalPlan>),
    /// A scan, with its number of files.
    Scan(Arc<LogicalPlan>, u64),
    /// What each worker does of a node that is finished later.
    Partial(Arc<LogicalPlan>),
    Broadcast,
    Shuffle,
}

/// A fragment as `EXPLAIN` may show it.
pub(crate) struct FragmentOutline {
    pub purpose: FragmentRole,
    pub rows: f64,
    pub inputs: Vec<FragmentOutline>,
}

pub(super) struct Fragment {
    pub work: FragmentKind,
    pub inputs: Vec<Arc<Fragment>>,
    pub types: Vec<DataType>,
    /// An estimate.
    pub rows: f64,
    /// `None` if it only serves an exchange.
    purpose: Option<FragmentRole>,
    /// Of it and its inputs: what one machine would pay, what the workers share, and what each of them pays in full.
    costs: [f64; 3],
}

impl Fragment {
    pub(super) fn new(
        work: FragmentKind,
        inputs: Vec<Arc<Self>>,
        types: Vec<DataType>,
        rows: f64,
        purpose: Option<FragmentRole>,
    ) -> Arc<Self> {
        let own = match &work {
            FragmentKind::Scan(.., bytes) => [*bytes as f64, *bytes as f64, 0.0],
            FragmentKind::Exchange(ExchangeKind::Shuffle(_)) => [0.0, ROW_COST * rows, 0.0],
            FragmentKind::Exchange(ExchangeKind::Broadcast) => [0.0, 0.0, ROW_COST * rows],
            FragmentKind::Operation(_) => [0.0; 3],
        };
        let costs = std::array::from_fn(|at| own[at] + inputs.iter().map(|input| input.costs[at]).sum::<f64>());
        Arc::new(Self { work, inputs, types, rows, purpose, costs })
    }

    pub(super) fn then(
        self: Arc<Self>,
        operation: Operation,
        types: Vec<DataType>,
        rows: f64,
        purpose: Option<FragmentRole>,
    ) -> Arc<Self> {
        Self::new(FragmentKind::Operation(operation), vec![self], types, rows, purpose)
    }

    pub(super) fn moved(self: Arc<Self>, movement: ExchangeKind) -> Arc<Self> {
        let purpose =
            if let ExchangeKind::Broadcast = movement { FragmentRole::Broadcast } else { FragmentRole::Shuffle };
        let types = self.types.clone();
        let rows = self.rows;
        Self::new(FragmentKind::Exchange(movement), vec![self], types, rows, Some(purpose))
    }

    /// By expressions over its columns, which travel as more columns.
    pub(super) fn shuffled_by(self: Arc<Self>, keys: Vec<(EncodedExpr, DataType)>) -> Option<Arc<Self>> {
        let (types, rows, (keys, key_types)): (_, _, (Vec<_>, Vec<_>)) =
            (self.types.clone(), self.rows, keys.into_iter().unzip());
        let own = (0..types.len()).map(EncodedExpr::column).collect::<Option<Vec<_>>>()?;
        let (mut all, mut all_types) = (own.clone(), types.clone());
        let mut place_of = |key: EncodedExpr, ty| {
            all.iter()
                .position(|known| *known == key)
                .unwrap_or_else(|| (all.push(key), all_types.push(ty), all.len() - 1).2)
        };
        let is_hashable = !keys.is_empty() && !key_types.iter().any(|ty| ty.is_nested() || ty.is_null());
        let movement =
            ExchangeKind::Shuffle(keys.into_iter().zip(key_types).map(|(key, ty)| place_of(key, ty)).collect());
        let keyed = is_hashable.then(|| self.then(Operation::Project(all), all_types, rows, None))?;
        Some(keyed.moved(movement).then(Operation::Project(own), types, rows, None))
    }

    /// Whether its rows reach the coordinator sooner than it could make them. That counts as one more worker, for
    /// being left free.
    pub(super) fn pays(&self, workers: usize) -> bool {
        let [alone, shared, each] = self.costs;
        START_COST + shared / (workers + 1) as f64 + each + ROW_COST * self.rows < alone
    }

    /// Nothing of what is inside a fence.
    #[recursive::recursive]
    pub(super) fn outline(&self) -> Vec<FragmentOutline> {
        let shown = self.inputs.iter().filter(|_| !matches!(self.work, FragmentKind::Operation(Operation::Fence)));
        let inputs = shown.flat_map(|input| input.outline()).collect();
        match self.purpose.clone() {
            Some(purpose) => vec![FragmentOutline { purpose, rows: self.rows, inputs }],
            None => inputs,
        }
    }
}

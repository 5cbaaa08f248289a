//! A part of a plan whose rows are spread over the workers, and what it costs to run it there.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use tarn_sources::scan::Source;
use tarn_storage::DataFile;

use super::expressions::Packed;
use super::parcel::Operation;

/// Costs are in stored bytes scanned. These are what it costs to send a row, and to start on a query.
const ROW_COST: f64 = 24.0;
pub(super) const START_COST: f64 = 4e6;

#[derive(Clone, Debug)]
pub(super) enum Movement {
    /// Every worker gets every row.
    Broadcast,
    /// Rows that are equal in these columns go to one worker.
    Shuffle(Vec<usize>),
}

pub(super) enum Work {
    Operation(Operation),
    /// With the bytes that it is expected to read.
    Scan(Operation, Box<Source>, Vec<DataFile>, u64),
    Exchange(Movement),
}

/// What a part is there for.
#[derive(Clone)]
pub(crate) enum Purpose {
    Node(Arc<LogicalPlan>),
    /// A scan, with its number of files.
    Scan(Arc<LogicalPlan>, u64),
    /// What each worker does of a node that is finished later.
    Partial(Arc<LogicalPlan>),
    Broadcast,
    Shuffle,
}

/// A part as `EXPLAIN` may show it.
pub(crate) struct Outline {
    pub purpose: Purpose,
    pub rows: f64,
    pub inputs: Vec<Outline>,
}

pub(super) struct Part {
    pub work: Work,
    pub inputs: Vec<Arc<Part>>,
    pub types: Vec<DataType>,
    /// An estimate.
    pub rows: f64,
    /// `None` if it only serves an exchange.
    purpose: Option<Purpose>,
    /// Of it and its inputs: what one machine would pay, what the workers share, and what each of them pays in full.
    costs: [f64; 3],
}

impl Part {
    pub(super) fn new(
        work: Work,
        inputs: Vec<Arc<Self>>,
        types: Vec<DataType>,
        rows: f64,
        purpose: Option<Purpose>,
    ) -> Arc<Self> {
        let own = match &work {
            Work::Scan(.., bytes) => [*bytes as f64, *bytes as f64, 0.0],
            Work::Exchange(Movement::Shuffle(_)) => [0.0, ROW_COST * rows, 0.0],
            Work::Exchange(Movement::Broadcast) => [0.0, 0.0, ROW_COST * rows],
            Work::Operation(_) => [0.0; 3],
        };
        let costs = std::array::from_fn(|at| own[at] + inputs.iter().map(|input| input.costs[at]).sum::<f64>());
        Arc::new(Self { work, inputs, types, rows, purpose, costs })
    }

    pub(super) fn then(
        self: Arc<Self>,
        operation: Operation,
        types: Vec<DataType>,
        rows: f64,
        purpose: Option<Purpose>,
    ) -> Arc<Self> {
        Self::new(Work::Operation(operation), vec![self], types, rows, purpose)
    }

    pub(super) fn moved(self: Arc<Self>, movement: Movement) -> Arc<Self> {
        let purpose = if let Movement::Broadcast = movement { Purpose::Broadcast } else { Purpose::Shuffle };
        let types = self.types.clone();
        let rows = self.rows;
        Self::new(Work::Exchange(movement), vec![self], types, rows, Some(purpose))
    }

    /// By expressions over its columns, which travel as more columns.
    pub(super) fn shuffled_by(self: Arc<Self>, keys: Vec<(Packed, DataType)>) -> Option<Arc<Self>> {
        let (types, rows, (keys, key_types)): (_, _, (Vec<_>, Vec<_>)) =
            (self.types.clone(), self.rows, keys.into_iter().unzip());
        let own = (0..types.len()).map(Packed::column).collect::<Option<Vec<_>>>()?;
        let (mut all, mut all_types) = (own.clone(), types.clone());
        let mut place_of = |key: Packed, ty| {
            all.iter()
                .position(|known| *known == key)
                .unwrap_or_else(|| (all.push(key), all_types.push(ty), all.len() - 1).2)
        };
        let is_hashable = !keys.is_empty() && !key_types.iter().any(|ty| ty.is_nested() || ty.is_null());
        let movement = Movement::Shuffle(keys.into_iter().zip(key_types).map(|(key, ty)| place_of(key, ty)).collect());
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
    pub(super) fn outline(&self) -> Vec<Outline> {
        let shown = self.inputs.iter().filter(|_| !matches!(self.work, Work::Operation(Operation::Fence)));
        let inputs = shown.flat_map(|input| input.outline()).collect();
        match self.purpose.clone() {
            Some(purpose) => vec![Outline { purpose, rows: self.rows, inputs }],
            None => inputs,
        }
    }
}

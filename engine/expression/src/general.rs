//! Any expression, on DataFusion's evaluator. One that depends on a single column of few values runs
//! once for each of those, and not once a row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;
use tarn_common::Result;
use tarn_common::columns::ColumnIndex;
use tarn_common::memory::{Pace, check_stopped};
use tarn_types::kernel::{any_kernel, gauges_in};
use tarn_vector::kernels::Kernels;
use tarn_vector::{
    Chunk, Column, Data, Integers, SelectedRows, SelectionVector, Vector, bits_at, positions, widen, with_offsets,
};

use super::memo::Memo;

/// A table this small is worth computing however few rows ask for it.
const SMALL_TABLE_ENTRIES: usize = 256;
/// A table has no more entries than so many chunks have rows.
const MOST_CHUNKS_AHEAD: usize = 16;
/// Enough for each thread to find its own, or a neighbour's.
const TABLES_KEPT: usize = 16;

pub(crate) struct FallbackExpr {
    /// The chunk's columns that it reads.
    pub columns: Vec<usize>,
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    /// Whether it may be run on values that no row has.
    may_tabulate: bool,
    tables: Mutex<Vec<(Domain, Option<Arc<LookupTable>>)>>,
    memo: Memo,
    pace: Pace,
}

#[derive(Clone)]
enum Domain {
    Entries(Arc<Column>),
    Range(i64, i64),
}

/// The result for each value of a domain, and last for NULL.
struct LookupTable {
    results: Arc<Column>,
    /// Which results are true.
    truths: BooleanBuffer,
    /// The value of the first entry, for a range.
    first: i64,
}

pub(crate) fn truths(verdicts: &dyn Array) -> BooleanBuffer {
    let Some(verdicts) = verdicts.as_boolean_opt() else { return BooleanBuffer::new_unset(verdicts.len()) };
    verdicts.nulls().map_or(verdicts.values().clone(), |nulls| verdicts.values() & nulls.inner())
}

/// Whether running it more or less often than written makes no difference but in time.
pub(crate) fn is_pure(expr: &Expr) -> bool {
    // A subquery counts as volatile.
    !expr.is_volatile()
}

impl Domain {
    fn of(vector: &Vector) -> Option<Self> {
        match &vector.column.data {
            Data::Integers { bounds: (low, high), .. } => Some(Self::Range(*low, *high)),
            _ => vector.entries().cloned().map(Self::Entries),
        }
    }

    fn size(&self) -> u64 {
        match self {
            Self::Entries(entries) => entries.len() as u64,
            Self::Range(low, high) => high.abs_diff(*low).saturating_add(1),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Entries(a), Self::Entries(b)) => Arc::ptr_eq(a, b),
            (Self::Range(low, high), Self::Range(own_low, own_high)) => low <= own_low && own_high <= high,
            _ => false,
        }
    }
}

impl FallbackExpr {
    pub(crate) fn new(expr: &Expr, input: &ColumnIndex, state: &dyn Session) -> Result<Self> {
        let columns = expr.column_refs().into_iter().map(|column| input.position(column));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let fields = columns.iter().map(|column| {
            let (table, field) = input.schema().qualified_field(*column);
            (table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
        });
        let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
        let physical = state.create_physical_expr(expr.clone(), &schema)?;
        Ok(Self {
            columns,
            expr: physical,
            schema: schema.inner().clone(),
            may_tabulate: is_pure(expr) && !any_kernel(expr, |properties| properties.may_swell),
            tables: Mutex::default(),
            memo: Memo::default(),
            pace: Pace::of(gauges_in([expr])?),
        })
    }

    fn run(&self, vectors: Vec<Vector>, len: usize) -> Result<ArrayRef> {
        let batch = Chunk { vectors, len }.to_batch(&self.schema)?;
        if len <= self.pace.rows() {
            return Ok(self.expr.evaluate(&batch)?.into_array(len)?);
        }
        let mut results = Vec::new();
        let mut rows = 0..0;
        while let Some(next) = self.pace.slice_after(&rows, len) {
            check_stopped()?;
            rows = next;
            results.push(self.expr.evaluate(&batch.slice(rows.start, rows.len()))?.into_array(rows.len())?);
        }
        Ok(concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?)
    }

    fn run_on(&self, chunk: &Chunk) -> Result<Vector> {
        let arguments = Vec::from_iter(self.columns.iter().map(|column| chunk.vectors[*column].clone()));
        let known = self.may_tabulate.then(|| self.memo.recall(&arguments, |all, len| self.run(all, len)));
        known.flatten().map_or_else(|| self.run(arguments, chunk.len).map(Vector::of_array), Ok)
    }

    /// `None` if it fails, perhaps on a value that no row has. The rows themselves then decide.
    fn compute(&self, domain: &Domain) -> Option<Arc<LookupTable>> {
        let ty = self.schema.field(0).data_type();
        let (values, first) = match domain {
            Domain::Entries(entries) => (Vector::whole(entries.clone()).to_array().ok()?, 0),
            Domain::Range(low, high) => (Integers::new((*low..=*high).collect(), None).into_array(ty), *low),
        };
        let values = concat(&[&values, &new_null_array(ty, 1)]).ok()?;
        let results = self.run(vec![Vector::of_array(values.clone())], values.len()).ok()?;
        Some(Arc::new(LookupTable { truths: truths(&results), results: Arc::new(Column::narrowed(results)), first }))
    }

    fn table<'a>(&self, chunk: &'a Chunk) -> Option<(Arc<LookupTable>, &'a Vector)> {
        let ([column], true) = (self.columns.as_slice(), self.may_tabulate) else { return None };
        let vector = &chunk.vectors[*column];
        // The chunks that follow a range of a column's rows mostly have the rest of them.
        let is_range = !matches!(vector.rows, SelectedRows::Picked(_));
        let expected = if is_range { (vector.column.len() / 2).min(MOST_CHUNKS_AHEAD * chunk.len) } else { 0 };
        let most = SMALL_TABLE_ENTRIES.max(chunk.len).max(expected);
        let domain = Domain::of(vector)?;
        if let Some((_, table)) = self.tables.lock().iter().rev().find(|(known, _)| known.covers(&domain)) {
            return Some((table.clone()?, vector));
        }
        let table = (domain.size() <= most as u64).then(|| self.compute(&domain))?;
        let mut tables = self.tables.lock();
        if tables.len() == TABLES_KEPT {
            tables.remove(0);
        }
        tables.push((domain, table.clone()));
        Some((table?, vector))
    }

    pub(crate) fn evaluate(&self, chunk: &Chunk) -> Result<Vector> {
        Ok(match self.table(chunk) {
            Some((table, vector)) => Vector::picked(table.results.clone(), SelectionVector::of(table.places(vector))),
            None => self.run_on(chunk)?,
        })
    }

    /// Where it is true, and whether a table told.
    pub(crate) fn test(&self, chunk: &Chunk) -> Result<(BooleanBuffer, bool)> {
        Ok(match self.table(chunk) {
            Some((table, vector)) => (table.test(vector), true),
            None => (truths(&self.run_on(chunk)?.to_array()?), false),
        })
    }
}

impl LookupTable {
    fn places(&self, vector: &Vector) -> Vec<u32> {
        let mut places = match &vector.column.data {
            Data::Integers { base, offsets, .. } => {
                let shift = base.wrapping_sub(self.first);
                with_offsets!(offsets, offsets => vector.gather(offsets, move |offset| widen(offset).wrapping_add(shift) as u32))
            }
            _ => vector.codes().into(),
        };
        for nulls in vector.nulls().iter() {
            (!nulls.inner()).set_indices().for_each(|row| places[row] = self.truths.len() as u32 - 1);
        }
        places
    }

    fn test(&self, vector: &Vector) -> BooleanBuffer {
        /// Up to this many comparisons beat a lookup.
        const FEW: usize = 8;
        let Data::Codes { codes, .. } = &vector.column.data else { return bits_at(&self.truths, &self.places(vector)) };
        let codes = vector.own_offsets(codes);
        let entries = self.truths.slice(0, self.truths.len() - 1);
        let among = |entries: &BooleanBuffer| codes.one_of(positions(entries).into_iter().map(i64::from));
        let passing = match entries.count_set_bits() {
            ..=FEW => among(&entries),
            count if entries.len() - count <= FEW => !&among(&!&entries),
            _ => {
                let members: Vec<_> = entries.bit_chunks().iter_padded().collect();
                with_offsets!(&codes, codes => Kernels::best().in_bitmap(codes, 0, &members))
            }
        };
        match vector.nulls() {
            Some(nulls) if self.truths.value(entries.len()) => &passing | &!nulls.inner(),
            _ => vector.without_nulls(passing),
        }
    }
}

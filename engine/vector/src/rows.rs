//! A [`Vector`]: a column with a selection of its rows, which is a range, a bit mask or a selection vector.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::kernels::cmp;
use arrow::compute::take;
use arrow::datatypes::DataType;
use tarn_common::Result;

use super::{Column, Data, Integers, Offset, Offsets, with_offsets, with_width};
use crate::kernels::{self, Kernels, Relation};

/// A column this short is treated as a dictionary, of which its picked rows are codes.
const SHORT_COLUMN_ROWS: usize = 1024;

pub struct SelectionVector {
    pub rows: ScalarBuffer<u32>,
    /// Unset where an outer join found no row. The row named there is any that exists.
    pub present: Option<NullBuffer>,
}

/// A bit mask that keeps most of a range of rows. A kernel copies those faster than by a selection vector.
pub struct Mask {
    pub start: usize,
    /// A bit for each row from `start`.
    pub kept: BooleanBuffer,
    /// Made only for what needs single rows.
    pub picks: OnceLock<Arc<SelectionVector>>,
}

#[derive(Clone)]
pub enum SelectedRows {
    From(usize),
    Masked(Arc<Mask>),
    Picked(Arc<SelectionVector>),
}

#[derive(Clone)]
pub struct Vector {
    pub column: Arc<Column>,
    pub rows: SelectedRows,
    pub len: usize,
}

/// The places of the set bits.
pub fn positions(bits: &BooleanBuffer) -> Vec<u32> {
    Kernels::best().positions(bits)
}

pub fn bits_at(bits: &BooleanBuffer, rows: &[u32]) -> BooleanBuffer {
    let buffer = bits.inner();
    if buffer.as_ptr().cast::<u64>().is_aligned() && buffer.len().is_multiple_of(size_of::<u64>()) {
        return Kernels::best().in_bitmap(rows, -(bits.offset() as i64), buffer.typed_data());
    }
    // The kernel needs whole words, which are not worth copying for a few rows.
    if rows.len() < bits.len() / 32 {
        return BooleanBuffer::collect_bool(rows.len(), |at| bits.value(rows[at] as usize));
    }
    Kernels::best().in_bitmap(rows, 0, &Vec::from_iter(bits.bit_chunks().iter_padded()))
}

impl SelectionVector {
    pub fn of(rows: Vec<u32>) -> Arc<Self> {
        Arc::new(Self { rows: rows.into(), present: None })
    }
}

impl Mask {
    pub fn picks(&self) -> &Arc<SelectionVector> {
        self.picks.get_or_init(|| {
            SelectionVector::of(positions(&self.kept).into_iter().map(|row| row + self.start as u32).collect())
        })
    }
}

impl Vector {
    pub fn whole(column: Arc<Column>) -> Self {
        Self::range(column.clone(), 0, column.len())
    }

    pub fn range(column: Arc<Column>, start: usize, len: usize) -> Self {
        Self { column, rows: SelectedRows::From(start), len }
    }

    pub fn picked(column: Arc<Column>, picks: Arc<SelectionVector>) -> Self {
        Self { column, len: picks.rows.len(), rows: SelectedRows::Picked(picks) }
    }

    pub fn of_array(array: ArrayRef) -> Self {
        Self::whole(Arc::new(Column::of_array(array)))
    }

    pub fn null(ty: &DataType, len: usize) -> Self {
        Self::picked(Arc::new(Column::null(ty)), SelectionVector::of(vec![0; len]))
    }

    /// NULL wherever `kept` is not set.
    pub fn only_where(&self, kept: BooleanBuffer) -> Self {
        let (rows, present) = match &self.rows {
            SelectedRows::From(start) => ((*start as u32..(*start + self.len) as u32).collect(), None),
            SelectedRows::Masked(mask) => (mask.picks().rows.clone(), None),
            SelectedRows::Picked(picks) => (picks.rows.clone(), picks.present.as_ref()),
        };
        let present = NullBuffer::union(present, Some(&NullBuffer::new(kept)));
        Self::picked(self.column.clone(), Arc::new(SelectionVector { rows, present }))
    }

    pub fn nulls(&self) -> Option<NullBuffer> {
        let own = self.column.nulls.as_ref();
        let nulls = match &self.rows {
            SelectedRows::From(start) => own.map(|nulls| nulls.slice(*start, self.len)),
            SelectedRows::Masked(mask) => own.map(|nulls| bits_at(nulls.inner(), &mask.picks().rows).into()),
            SelectedRows::Picked(picks) => NullBuffer::union(
                own.map(|nulls| bits_at(nulls.inner(), &picks.rows).into()).as_ref(),
                picks.present.as_ref(),
            ),
        };
        nulls.filter(|nulls| nulls.null_count() > 0)
    }

    /// `convert` of each of its rows of `values`.
    #[inline(always)]
    pub fn gather<T: Offset, Out>(&self, values: &[T], convert: impl Fn(T) -> Out) -> Vec<Out> {
        match &self.rows {
            SelectedRows::From(start) => Kernels::best().run(
                #[inline(always)]
                || kernels::map(&values[*start..*start + self.len], convert),
            ),
            SelectedRows::Masked(mask) => {
                Kernels::best().compress(&values[mask.start..][..mask.kept.len()], &mask.kept, convert)
            }
            SelectedRows::Picked(picks) => picks.rows.iter().map(|row| convert(values[*row as usize])).collect(),
        }
    }

    /// `None` unless every value is a 64-bit integer.
    pub fn integers(&self) -> Option<Integers> {
        let (values, bounds) = match (&self.column.data, &self.rows) {
            (Data::Integers { offsets: Offsets::Wide(values), bounds, .. }, SelectedRows::From(start)) => {
                (values.slice(*start, self.len), *bounds)
            }
            (Data::Integers { base, offsets, bounds }, _) => {
                let base = *base;
                (
                    with_offsets!(offsets, values => self.gather(values, move |offset| base + widen(offset))).into(),
                    *bounds,
                )
            }
            _ if self.column.ty.is_primitive() && !self.column.ty.is_floating() => {
                return Integers::of_array(&self.to_array().ok()?);
            }
            _ => return None,
        };
        Some(Integers { values, bounds, nulls: self.nulls() })
    }

    /// The few values that its rows are drawn from, if there are such.
    pub fn entries(&self) -> Option<&Arc<Column>> {
        match (&self.column.data, &self.rows) {
            (Data::Codes { entries, .. }, _) => Some(entries),
            (Data::Array(array), SelectedRows::Picked(_)) if (1..=SHORT_COLUMN_ROWS).contains(&array.len()) => {
                Some(&self.column)
            }
            _ => None,
        }
    }

    /// Each row's place among [`Self::entries`]. A NULL has any.
    pub fn codes(&self) -> ScalarBuffer<u32> {
        match (&self.column.data, &self.rows) {
            (Data::Codes { codes, .. }, _) => {
                with_offsets!(codes, codes => self.gather(codes, |code| widen(code) as u32)).into()
            }
            (_, SelectedRows::Picked(picks)) => picks.rows.clone(),
            (_, SelectedRows::Masked(mask)) => mask.picks().rows.clone(),
            (_, SelectedRows::From(start)) => (*start as u32..(*start + self.len) as u32).collect(),
        }
    }

    pub fn to_array(&self) -> Result<ArrayRef> {
        Ok(match (&self.column.data, &self.rows) {
            (Data::Array(array), SelectedRows::From(start)) => array.slice(*start, self.len),
            (Data::Array(_), SelectedRows::Masked(mask)) => {
                Self::picked(self.column.clone(), mask.picks().clone()).to_array()?
            }
            (Data::Array(array), SelectedRows::Picked(picks)) => {
                take(array, &UInt32Array::new(picks.rows.clone(), picks.present.clone()), None)?
            }
            (Data::Codes { entries, .. }, _) => {
                Self::picked(entries.clone(), Arc::new(SelectionVector { rows: self.codes(), present: self.nulls() }))
                    .to_array()?
            }
            (Data::Integers { .. }, _) => self.integers().expect("packed integers").into_array(&self.column.ty),
        })
    }

    /// The same values side by side, if they are integers or codes.
    pub fn gathered(&self) -> Self {
        let data = match (&self.column.data, &self.rows) {
            (Data::Array(_), _) | (_, SelectedRows::From(_)) => return self.clone(),
            (Data::Integers { base, offsets, bounds }, _) => {
                Data::Integers { base: *base, offsets: self.own_offsets(offsets), bounds: *bounds }
            }
            (Data::Codes { codes, entries }, _) => {
                Data::Codes { codes: self.own_offsets(codes), entries: entries.clone() }
            }
        };
        Self::whole(Arc::new(Column { ty: self.column.ty.clone(), data, nulls: self.nulls() }))
    }

    /// Its rows as a column of their own, for keeping.
    pub fn compact(&self) -> Result<Column> {
        let ty = self.column.ty.clone();
        if let Some(mut integers) = self.integers() {
            // The whole column's bounds can be far wider, and a join prunes its other side by these.
            integers.bounds = Kernels::best().bounds(&integers.values).unwrap_or(integers.bounds);
            return Ok(Column::packed(ty, integers));
        }
        if let Some(entries) = self.entries() {
            let codes = with_width!(entries.len() as u64, T => T::offsets(self.codes().iter().map(|code| T::narrow((*code).into())).collect()));
            return Ok(Column { ty, data: Data::Codes { codes, entries: entries.clone() }, nulls: self.nulls() });
        }
        let array = self.to_array()?;
        // A few rows must not keep all their neighbours' text alive.
        let is_sparse = matches!(&self.rows, SelectedRows::Picked(picks)
            if picks.rows.first().zip(picks.rows.last()).is_some_and(|(first, last)| first.abs_diff(*last) as usize > 4 * self.len || self.len < 64));
        Ok(Column::of_array(
            array.as_string_view_opt().filter(|_| is_sparse).map_or(array.clone(), |texts| Arc::new(texts.gc())),
        ))
    }

    /// Which rows are not NULL, and lie in `low..=high`.
    pub fn between(&self, low: i128, high: i128) -> Option<BooleanBuffer> {
        fn test<T: Offset>(values: &[T], low: i128, high: i128) -> BooleanBuffer {
            let (low, high) = (low.max(T::RANGE.0.into()), high.min(T::RANGE.1.into()));
            match low <= high {
                true => Kernels::best().between(values, T::narrow(low as i64), T::narrow(high as i64)),
                false => BooleanBuffer::new_unset(values.len()),
            }
        }
        if let Data::Integers { bounds, .. } = self.column.data
            && low <= bounds.0.into()
            && high >= bounds.1.into()
        {
            return Some(self.without_nulls(BooleanBuffer::new_set(self.len)));
        }
        self.test_offsets(|offsets, base| {
            with_offsets!(offsets, values => test(values, low.saturating_sub(base.into()), high.saturating_sub(base.into())))
        })
    }

    /// Which rows are not NULL, and are in the sorted `list`, or if `negated` are not.
    pub fn one_of(&self, list: &[i128], negated: bool) -> Option<BooleanBuffer> {
        self.test_offsets(|offsets, base| {
            let found = offsets.one_of(list.iter().filter_map(|item| (item - i128::from(base)).try_into().ok()));
            if negated { !&found } else { found }
        })
    }

    /// Which rows are not NULL, and have their bit set in `members`, whose first stands for `first`.
    pub fn in_bitmap(&self, first: i64, members: &[u64]) -> Option<BooleanBuffer> {
        self.test_offsets(|offsets, base| with_offsets!(offsets, values => Kernels::best().in_bitmap(values, first.saturating_sub(base), members)))
    }

    /// Ignores NULLs. Both sides are brought to the narrowest width that holds them together.
    pub fn compare(&self, relation: Relation, other: &Self) -> Option<BooleanBuffer> {
        let (
            Data::Integers { base, offsets, bounds },
            Data::Integers { base: other_base, offsets: other_offsets, bounds: other_bounds },
        ) = (&self.column.data, &other.column.data)
        else {
            if let (Some(left), Some(right)) = (self.integers(), other.integers()) {
                return Some(Kernels::best().compare(&left.values, relation, &right.values));
            }
            let compare = if let Relation::Equal = relation { cmp::eq } else { cmp::lt };
            return Some(compare(&self.to_array().ok()?, &other.to_array().ok()?).ok()?.into_parts().0);
        };
        let (low, high) = (bounds.0.min(other_bounds.0), bounds.1.max(other_bounds.1));
        Some(with_width!(high.abs_diff(low), T => {
            let rebased = |vector: &Self, offsets: &Offsets, base: i64| {
                let shift = base.wrapping_sub(T::base(low));
                with_offsets!(offsets, values => vector.gather(values, move |offset| T::narrow(widen(offset).wrapping_add(shift))))
            };
            Kernels::best().compare(&rebased(self, offsets, *base), relation, &rebased(other, other_offsets, *other_base))
        }))
    }

    /// Runs `test` on its rows in their stored width.
    fn test_offsets(&self, test: impl FnOnce(&Offsets, i64) -> BooleanBuffer) -> Option<BooleanBuffer> {
        let passing = match &self.column.data {
            Data::Integers { base, offsets, .. } => test(&self.own_offsets(offsets), *base),
            _ => test(&Offsets::Wide(self.integers()?.values), 0),
        };
        Some(self.without_nulls(passing))
    }

    pub fn own_offsets(&self, all: &Offsets) -> Offsets {
        match (all, &self.rows) {
            (Offsets::U8(values), SelectedRows::From(start)) => Offsets::U8(values.slice(*start, self.len)),
            (Offsets::U16(values), SelectedRows::From(start)) => Offsets::U16(values.slice(*start, self.len)),
            (Offsets::U32(values), SelectedRows::From(start)) => Offsets::U32(values.slice(*start, self.len)),
            (Offsets::Wide(values), SelectedRows::From(start)) => Offsets::Wide(values.slice(*start, self.len)),
            _ => with_offsets!(all, values => Offset::offsets(self.gather(values, |offset| offset))),
        }
    }

    pub fn without_nulls(&self, passing: BooleanBuffer) -> BooleanBuffer {
        self.nulls().map_or(passing.clone(), |nulls| &passing & nulls.inner())
    }
}

#[inline(always)]
pub fn widen(offset: impl Offset) -> i64 {
    offset.into()
}

impl Offsets {
    /// `list` ascends.
    pub fn one_of(&self, list: impl Iterator<Item = i64>) -> BooleanBuffer {
        fn test<T: Offset>(values: &[T], list: impl Iterator<Item = i64>) -> BooleanBuffer {
            let list: Vec<_> = list.filter(|item| (T::RANGE.0..=T::RANGE.1).contains(item)).map(T::narrow).collect();
            Kernels::best().one_of(values, &list)
        }
        with_offsets!(self, values => test(values, list))
    }
}

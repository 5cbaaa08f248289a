//! A column's storage: frame-of-reference integers, dictionary codes, or an Arrow array.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::{ArrowNativeTypeOp, DataType};
use rayon::prelude::*;
use tarn_common::Result;

use super::{Integers, Vector};
use crate::kernels::{self, Kernels};
use crate::widen;

/// Picking rows from a text array copies its list of buffers, however few the rows.
const MOST_TEXT_BUFFERS: usize = 32;

/// More integers are joined on all threads.
const PARALLEL_ROWS: usize = 512 << 10;

pub struct Column {
    pub ty: DataType,
    pub data: Data,
    pub nulls: Option<NullBuffer>,
}

pub enum Data {
    /// Each value is `base` plus its offset. Every slot lies within `bounds`, a NULL's too.
    Integers {
        base: i64,
        offsets: Offsets,
        bounds: (i64, i64),
    },
    /// Each value is one of `entries`, which is an [`Data::Array`] with at least one row.
    Codes {
        codes: Offsets,
        entries: Arc<Column>,
    },
    Array(ArrayRef),
}

pub enum Offsets {
    U8(ScalarBuffer<u8>),
    U16(ScalarBuffer<u16>),
    U32(ScalarBuffer<u32>),
    /// From a base of 0.
    Wide(ScalarBuffer<i64>),
}

pub trait Offset: ArrowNativeTypeOp + Into<i64> + TryFrom<i64> + fearless_simd::SimdIntElement {
    const RANGE: (i64, i64);
    /// Keeps the low bits.
    fn narrow(value: i64) -> Self;
    fn offsets(values: Vec<Self>) -> Offsets;

    /// The base for values from `low` up.
    fn base(low: i64) -> i64 {
        if Self::RANGE.0 == 0 { low } else { 0 }
    }
}

macro_rules! offset_types {
    ($($ty:ty: $variant:ident),*) => {$(
        impl Offset for $ty {
            const RANGE: (i64, i64) = (<$ty>::MIN as i64, <$ty>::MAX as i64);

            #[inline(always)]
            fn narrow(value: i64) -> Self {
                value as Self
            }

            fn offsets(values: Vec<Self>) -> Offsets {
                Offsets::$variant(values.into())
            }
        }
    )*};
}
offset_types!(u8: U8, u16: U16, u32: U32, i64: Wide);

/// Evaluates `$body` with `$values` as the buffer of whichever width `$offsets` has.
#[macro_export]
macro_rules! with_offsets {
    ($offsets:expr, $values:ident => $body:expr) => {
        match $offsets {
            $crate::Offsets::U8($values) => $body,
            $crate::Offsets::U16($values) => $body,
            $crate::Offsets::U32($values) => $body,
            $crate::Offsets::Wide($values) => $body,
        }
    };
}

/// Evaluates `$body` with `$T` as the narrowest [`Offset`] that reaches `$span`.
#[macro_export]
macro_rules! with_width {
    ($span:expr, $T:ident => $body:expr) => {
        match $span {
            0..0x100_u64 => $crate::with_width!(@ u8, $T, $body),
            0x100..0x1_0000 => $crate::with_width!(@ u16, $T, $body),
            0x1_0000..0x1_0000_0000 => $crate::with_width!(@ u32, $T, $body),
            _ => $crate::with_width!(@ i64, $T, $body),
        }
    };
    (@ $concrete:ty, $T:ident, $body:expr) => {{
        type $T = $concrete;
        $body
    }};
}

fn append_rebased<T: Offset, Piece: Offset>(all: &mut Vec<T>, piece: &[Piece], shift: i64) {
    Kernels::best().run(
        #[inline(always)]
        || all.extend(piece.iter().map(|offset| T::narrow((*offset).into().wrapping_add(shift)))),
    );
}

fn rebased<'a, T: Offset>(pieces: impl Iterator<Item = (&'a Offsets, i64)>, base: i64, rows: usize) -> Offsets {
    let mut all = Vec::<T>::with_capacity(rows);
    pieces.for_each(
        |(piece, own)| with_offsets!(piece, values => append_rebased(&mut all, values, own.wrapping_sub(base))),
    );
    T::offsets(all)
}

/// As [`rebased`], on all threads. It stops once `check_cancelled` fails.
fn rebased_in_parallel<T: Offset>(
    pieces: Vec<(&Offsets, i64)>,
    base: i64,
    rows: usize,
    check_cancelled: impl Fn() -> Result<()> + Sync,
) -> Result<Offsets> {
    let mut all = Vec::new();
    all.par_extend(rayon::iter::repeat_n(T::default(), rows).with_min_len(PARALLEL_ROWS / 4));
    let mut rest = all.as_mut_slice();
    let slots = pieces.iter().map(|(piece, _)| rest.split_off_mut(..with_offsets!(piece, values => values.len())));
    Vec::from_iter(slots.flatten()).into_par_iter().zip(pieces).try_for_each(|(slots, (piece, own))| {
        let shift = own.wrapping_sub(base);
        with_offsets!(piece, values => Kernels::best().run(
            #[inline(always)]
            || kernels::map_into(values, slots, |offset| T::narrow(widen(offset).wrapping_add(shift))),
        ));
        check_cancelled()
    })?;
    Ok(T::offsets(all))
}

/// The pieces' codes into their dictionaries laid end to end, if all have one and those are short.
fn joint_codes(ty: &DataType, pieces: &[Column], rows: usize) -> Result<Option<Data>> {
    let mut dictionaries = Vec::new();
    let mut firsts = HashMap::new();
    let mut parts = Vec::new();
    let mut count = 0;
    for piece in pieces {
        let Data::Codes { codes, entries } = &piece.data else { return Ok(None) };
        let first = firsts.entry(Arc::as_ptr(entries)).or_insert_with(|| {
            count += dictionaries.push_mut(entries.clone()).len();
            count - entries.len()
        });
        parts.push((codes, *first as i64));
    }
    let entries = match dictionaries.as_slice() {
        [only] => only.clone(),
        _ if count > rows / 8 => return Ok(None),
        _ => {
            let arrays = dictionaries.into_iter().map(|own| Vector::whole(own).to_array().map(Column::of_array));
            Arc::new(Column::concat(ty, arrays.collect::<Result<_>>()?, || Ok(()))?)
        }
    };
    Ok(Some(Data::Codes { codes: with_width!(count as u64, T => rebased::<T>(parts.into_iter(), 0, rows)), entries }))
}

impl Column {
    pub fn of_array(array: ArrayRef) -> Self {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Self { ty: array.data_type().clone(), data: Data::Array(array), nulls }
    }

    pub fn null(ty: &DataType) -> Self {
        Self::of_array(new_null_array(ty, 1))
    }

    /// As they are, for values that will soon be gone.
    pub fn of_integers(ty: DataType, Integers { values, bounds, nulls }: Integers) -> Self {
        Self { ty, data: Data::Integers { base: 0, offsets: Offsets::Wide(values), bounds }, nulls }
    }

    pub fn packed(ty: DataType, Integers { values, bounds, nulls }: Integers) -> Self {
        let rows = values.len();
        let wide = Offsets::Wide(values);
        let (base, offsets) = with_width!(bounds.1.abs_diff(bounds.0), T => {
            (T::base(bounds.0), rebased::<T>([(&wide, 0)].into_iter(), T::base(bounds.0), rows))
        });
        Self { ty, data: Data::Integers { base, offsets, bounds }, nulls }
    }

    /// Packed, if it holds integers.
    pub fn narrowed(array: ArrayRef) -> Self {
        Integers::of_array(&array)
            .map_or_else(|| Self::of_array(array.clone()), |values| Self::packed(array.data_type().clone(), values))
    }

    pub fn len(&self) -> usize {
        match &self.data {
            Data::Integers { offsets, .. } | Data::Codes { codes: offsets, .. } => {
                with_offsets!(offsets, values => values.len())
            }
            Data::Array(array) => array.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Leaves out a dictionary, and the parts of buffers that no row uses.
    pub fn own_bytes(&self) -> usize {
        match &self.data {
            Data::Integers { offsets, .. } | Data::Codes { codes: offsets, .. } => {
                with_offsets!(offsets, values => values.inner().len())
            }
            Data::Array(array) => tarn_common::memory::bytes_of(array),
        }
    }

    /// All the memory that it keeps alive.
    pub fn bytes(&self) -> usize {
        self.nulls.as_ref().map_or(0, |nulls| nulls.buffer().capacity())
            + match &self.data {
                Data::Integers { .. } => self.own_bytes(),
                Data::Codes { entries, .. } => self.own_bytes() + entries.bytes(),
                Data::Array(array) => array.get_array_memory_size(),
            }
    }

    /// With each row at its one of `places`, and packed. Reading in order and writing to a few
    /// hundred spots stays in the processor's cache, where picking the rows would not.
    pub fn scattered(&self, places: &[u32]) -> Result<Self> {
        fn scatter<T: Copy + Default>(values: impl Iterator<Item = T>, places: &[u32]) -> Vec<T> {
            let mut all = vec![T::default(); places.len()];
            values.zip(places).for_each(|(value, place)| all[*place as usize] = value);
            all
        }
        let data = match &self.data {
            Data::Integers { base, offsets, bounds } => with_width!(bounds.1.abs_diff(bounds.0), T => {
                let shift = base.wrapping_sub(T::base(bounds.0));
                let narrow = |offset| T::narrow(i64::wrapping_add(offset, shift));
                let all = with_offsets!(offsets, own => scatter(own.iter().map(|offset| narrow(widen(*offset))), places));
                Data::Integers { base: T::base(bounds.0), offsets: T::offsets(all), bounds: *bounds }
            }),
            Data::Codes { codes, entries } => with_width!(entries.len() as u64, T => {
                let all = with_offsets!(codes, own => scatter(own.iter().map(|code| T::narrow(widen(*code))), places));
                Data::Codes { codes: T::offsets(all), entries: entries.clone() }
            }),
            Data::Array(array) => Data::Array(take(array, &UInt32Array::from(scatter(0.., places)), None)?),
        };
        let nulls = self.nulls.as_ref().map(|nulls| {
            let mut words = vec![0_u64; places.len().div_ceil(64)];
            nulls.valid_indices().for_each(|row| words[places[row] as usize / 64] |= 1 << (places[row] % 64));
            NullBuffer::new(BooleanBuffer::new(words.into(), 0, places.len()))
        });
        Ok(Self { ty: self.ty.clone(), data, nulls })
    }

    /// Has at least one row, so that an absent row has something to point at.
    /// It stops once `check_cancelled` fails.
    pub fn concat(ty: &DataType, pieces: Vec<Self>, check_cancelled: impl Fn() -> Result<()> + Sync) -> Result<Self> {
        if pieces.is_empty() {
            return Ok(Self::null(ty));
        }
        let rows = pieces.iter().map(Self::len).sum();
        let nulls = || {
            pieces.iter().any(|piece| piece.nulls.is_some()).then(|| {
                let mut all = arrow::array::BooleanBufferBuilder::new(rows);
                for piece in &pieces {
                    match &piece.nulls {
                        Some(nulls) => all.append_buffer(nulls.inner()),
                        None => all.append_n(piece.len(), true),
                    }
                }
                NullBuffer::new(all.finish())
            })
        };
        let integers = pieces.iter().map(|piece| match &piece.data {
            Data::Integers { base, offsets, bounds } => Some((offsets, *base, *bounds)),
            _ => None,
        });
        if let Some(parts) = integers.collect::<Option<Vec<_>>>() {
            let bounds = parts.iter().fold(parts[0].2, |all, (.., own)| (all.0.min(own.0), all.1.max(own.1)));
            let parts = parts.iter().map(|part| (part.0, part.1));
            let (base, offsets) = with_width!(bounds.1.abs_diff(bounds.0), T => {
                let base = T::base(bounds.0);
                match rows > PARALLEL_ROWS {
                    true => (base, rebased_in_parallel::<T>(parts.collect(), base, rows, check_cancelled)?),
                    false => (base, rebased::<T>(parts, base, rows)),
                }
            });
            return Ok(Self { ty: ty.clone(), data: Data::Integers { base, offsets, bounds }, nulls: nulls() });
        }
        if let Some(data) = joint_codes(ty, &pieces, rows)? {
            return Ok(Self { ty: ty.clone(), data, nulls: nulls() });
        }
        let arrays =
            pieces.into_iter().map(|piece| check_cancelled().and_then(|()| Vector::whole(Arc::new(piece)).to_array()));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let all = concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        check_cancelled()?;
        let scattered = all.as_string_view_opt().filter(|texts| texts.data_buffers().len() > MOST_TEXT_BUFFERS);
        Ok(Self::of_array(scattered.map_or(all.clone(), |texts| Arc::new(texts.gc()))))
    }
}

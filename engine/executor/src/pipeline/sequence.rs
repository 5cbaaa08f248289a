//! A pipeline's rows one after another, for what must count them: `LIMIT`, `OFFSET` and `row_number() OVER ()`.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::UInt64Array;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_sources::scan::Chunks;
use tarn_vector::{Chunk, Vector};

use super::output::rows_of;
use super::run::Context;
use super::{Meter, Pipeline, Source};

pub struct Sequence {
    pub input: Arc<Pipeline>,
    /// The positions of the rows that it gives.
    pub wanted: Range<usize>,
    /// How many columns it adds, each with the row's number.
    pub numbers: usize,
    pub meter: Meter,
}

impl Sequence {
    pub const ALL: Range<usize> = 0..usize::MAX;

    pub fn pipeline(input: Pipeline, wanted: Range<usize>, numbers: usize) -> Pipeline {
        Pipeline::new(Source::Sequence(Arc::new(Self {
            input: input.into(),
            wanted,
            numbers,
            meter: Meter::default(),
        })))
    }

    /// The input stops as soon as it has given enough.
    pub(super) fn chunks(self: Arc<Self>, context: &Context) -> Chunks {
        let input = (!self.wanted.is_empty()).then(|| rows_of(self.input.clone(), context.clone()));
        let parts = stream::try_unfold((self, input, 0), |(this, input, position)| async move {
            let Some(mut input) = input else { return Result::<_>::Ok(None) };
            let Some(chunk) = input.try_next().await? else { return Ok(None) };
            let end = position + chunk.len;
            let part = this.wanted_part(chunk, position);
            let input = (end < this.wanted.end).then_some(input);
            Ok(Some((part, (this, input, end))))
        });
        parts.boxed()
    }

    /// Of a chunk of whole arrays, whose first row is at `position`.
    fn wanted_part(&self, chunk: Chunk, position: usize) -> Chunk {
        let started = Instant::now();
        let [start, end] = [self.wanted.start, self.wanted.end].map(|own| own.saturating_sub(position).min(chunk.len));
        let len = end - start;
        let mut vectors = Vec::from_iter(chunk.vectors.into_iter().map(|own| Vector::range(own.column, start, len)));
        let numbers = || UInt64Array::from_iter_values((start + 1..=end).map(|row| (position + row) as u64));
        vectors.extend((0..self.numbers).map(|_| Vector::of_array(Arc::new(numbers()))));
        self.meter.add(len, started);
        Chunk { vectors, len }
    }
}

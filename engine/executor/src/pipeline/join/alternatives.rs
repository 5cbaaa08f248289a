//! For a join on an `OR` of equalities: an index for each of its terms.
//!
//! This only proposes pairs, and the join's conditions still test them. A pair whose words agree in several terms is
//! proposed by the first of those.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use tarn_common::Result;
use tarn_expression::Expression;
use tarn_vector::{Chunk, Column};

use super::candidates::{ByKey, Pairs};
use super::index::JoinIndex;
use super::keys::{KeyPacker, NO_KEY};
use crate::pipeline::tasks::Cancellation;

/// The equalities of one term.
pub struct Alternative {
    pub build_keys: Vec<Expression>,
    pub probe_keys: Vec<Expression>,
    pub nulls_match: Vec<bool>,
}

pub(super) struct AlternativeIndex {
    packer: KeyPacker,
    index: JoinIndex,
    /// By build row.
    words: Vec<u64>,
}

impl AlternativeIndex {
    pub(super) const MOST_BYTES_A_ROW: usize = JoinIndex::MOST_BYTES_A_ROW + 32;

    /// `None` if a key cannot be computed for some row, which the conditions may yet guard against.
    pub(super) fn new(
        term: &Alternative,
        (columns, rows): (&[Arc<Column>], usize),
        cancellation: &Cancellation,
    ) -> Result<Option<Self>> {
        let mut keys = Vec::new();
        for key in &term.build_keys {
            let mut pieces = Vec::new();
            for chunk in Chunk::all_of(columns.to_vec(), rows) {
                cancellation.check()?;
                let Ok(values) = key.evaluate(&chunk) else { return Ok(None) };
                pieces.push(values.compact()?);
            }
            let Some(ty) = pieces.first().map(|piece| piece.ty.clone()) else { return Ok(None) };
            keys.push(Arc::new(Column::concat(&ty, pieces, || cancellation.check())?));
        }
        let packer = KeyPacker::new(&keys, &term.nulls_match);
        let index = JoinIndex::new(&packer, (&keys, rows), true, cancellation)?;
        Ok(Some(Self { index, words: packer.words_in(&keys, 0..rows)?, packer }))
    }

    pub(super) fn bytes(&self) -> usize {
        self.index.bytes() + size_of_val(self.words.as_slice())
    }
}

/// Each probe row with the build rows that have its word in any term.
pub(super) struct ByAlternatives {
    /// By term, then by probe row.
    words: Vec<Vec<u64>>,
    term: usize,
    candidates: ByKey,
}

impl ByAlternatives {
    /// `None` as for [`AlternativeIndex::new`], and without terms.
    pub(super) fn new(terms: &[Alternative], indexes: &[AlternativeIndex], chunk: &Chunk) -> Option<Self> {
        let words_of = |(term, own): (&Alternative, &AlternativeIndex)| {
            let keys = term.probe_keys.iter().map(|key| key.evaluate(chunk).ok()).collect::<Option<Vec<_>>>()?;
            own.packer.words(&keys, chunk.len).ok()
        };
        let words = terms.iter().zip(indexes).map(words_of).collect::<Option<Vec<_>>>()?;
        Some(Self { candidates: ByKey::new(indexes.first()?.index.find(&words[0])), term: 0, words })
    }

    pub(super) fn any_left(&self) -> bool {
        self.term + 1 < self.words.len() || self.candidates.any_left()
    }

    pub(super) fn next(&mut self, indexes: &[AlternativeIndex], is_settled: impl Fn(u32) -> bool) -> Pairs {
        if !self.candidates.any_left() {
            self.term += 1;
            self.candidates = ByKey::new(indexes[self.term].index.find(&self.words[self.term]));
        }
        let mut pairs = self.candidates.next(&indexes[self.term].index, is_settled);
        for (earlier, words) in indexes.iter().zip(&self.words).take(self.term) {
            pairs.keep(&BooleanBuffer::collect_bool(pairs.build.len(), |at| {
                let word = words[pairs.probe[at] as usize];
                word == NO_KEY || word != earlier.words[pairs.build[at] as usize]
            }));
        }
        pairs
    }
}

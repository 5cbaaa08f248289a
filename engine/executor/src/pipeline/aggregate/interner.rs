//! A number for each distinct value of a key that has no short, fixed size.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::hash_utils::RandomState;
use tarn_common::Result;
use tarn_vector::kernels::Texts;
use tarn_vector::{Chunk, Column, Integers, ReuseDetector, SelectionVector, Vector, positions};

use super::slots::{find_or_add, home, mix, reserve, warm};
use crate::pipeline::WARMED_AT_ONCE;

/// A dictionary with more entries for each row in hand is not worth a table of their numbers.
const MOST_ENTRIES_A_ROW: usize = 32;
const UNTRANSLATED: u32 = u32::MAX;

pub(super) struct Interner {
    values: Values,
    hashes: Vec<u64>,
    slots: Vec<u64>,
    /// The last dictionary seen, and the number of each of its entries that has been used.
    translation: Option<(Arc<Column>, Vec<u32>)>,
    revisits: ReuseDetector,
    /// Whether a value may get a second number, which saves looking for its first.
    pub only_copies: bool,
}

enum Values {
    Texts(Texts),
    /// Anything else, in Arrow's row form.
    Rows(RowConverter, arrow::row::Rows),
}

fn hash_of(bytes: &[u8]) -> u64 {
    let mut hasher = RandomState::default().build_hasher();
    hasher.write(bytes);
    mix(hasher.finish(), bytes.len() as u64)
}

impl Interner {
    /// No slot leads to it.
    pub(super) const NULL: i64 = 0;

    pub(super) fn new(ty: &DataType) -> Result<Self> {
        let values = match ty {
            DataType::Utf8View => {
                let mut texts = Texts::default();
                texts.push("");
                Values::Texts(texts)
            }
            _ => {
                let converter = RowConverter::new(vec![SortField::new(ty.clone())])?;
                let null = converter.convert_columns(&[new_null_array(ty, 1)])?;
                Values::Rows(converter, null)
            }
        };
        Ok(Self {
            values,
            hashes: vec![0],
            slots: Vec::new(),
            translation: None,
            revisits: ReuseDetector::default(),
            only_copies: false,
        })
    }

    pub(super) fn count(&self) -> usize {
        self.hashes.len()
    }

    pub(super) fn hash(&self, number: i64) -> u64 {
        self.hashes[number as usize]
    }

    pub(super) fn bytes(&self) -> usize {
        8 * (self.hashes.capacity() + self.slots.len())
            + self.translation.as_ref().map_or(0, |(_, table)| 4 * table.len())
            + match &self.values {
                Values::Texts(texts) => texts.bytes(),
                Values::Rows(_, rows) => rows.size(),
            }
    }

    pub(super) fn numbers(&mut self, vector: &Vector) -> Result<Integers> {
        let is_known = |entries| self.translation.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, entries));
        let most_entries = MOST_ENTRIES_A_ROW * vector.len;
        let entries = vector.entries().filter(|entries| entries.len() <= most_entries || is_known(entries));
        // A join's table serves as the dictionary of its own rows.
        let table = || self.revisits.note(vector).then(|| vector.entries().unwrap_or(&vector.column));
        let numbers = match entries.or_else(table) {
            Some(entries) => self.translate(entries, vector)?,
            None if let Some(nulls) = vector.nulls().filter(|nulls| 4 * nulls.null_count() > vector.len) => {
                let rows = positions(nulls.inner());
                let values = Chunk { vectors: vec![vector.clone()], len: vector.len }.select(rows.clone());
                let mut numbers = vec![Self::NULL; vector.len];
                let found = self.intern(&values.vectors[0].to_array()?)?;
                rows.into_iter().zip(found).for_each(|(row, number)| numbers[row as usize] = number);
                numbers
            }
            None => self.intern(&vector.to_array()?)?,
        };
        Ok(Integers { values: numbers.into(), bounds: (0, self.hashes.len() as i64 - 1), nulls: None })
    }

    fn translate(&mut self, entries: &Arc<Column>, vector: &Vector) -> Result<Vec<i64>> {
        let known = self.translation.take().filter(|(known, _)| Arc::ptr_eq(known, entries));
        let codes = vector.codes();
        let mut table = known.map_or_else(|| vec![UNTRANSLATED; entries.len()], |(_, table)| table);
        let mut numbers: Vec<_> = codes.iter().map(|code| i64::from(table[*code as usize])).collect();
        if tarn_vector::kernels::Kernels::best()
            .bounds(&numbers)
            .is_some_and(|(_, largest)| largest == i64::from(UNTRANSLATED))
        {
            let mut new = Vec::new();
            for code in &codes {
                if table[*code as usize] == UNTRANSLATED {
                    table[*code as usize] = 0;
                    new.push(*code);
                }
            }
            let found = self.intern(&Vector::picked(entries.clone(), SelectionVector::of(new.clone())).to_array()?)?;
            new.iter().zip(found).for_each(|(code, number)| table[*code as usize] = number as u32);
            numbers = codes.iter().map(|code| i64::from(table[*code as usize])).collect();
        }
        vector
            .nulls()
            .iter()
            .for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| numbers[row] = Self::NULL));
        self.translation = Some((entries.clone(), table));
        Ok(numbers)
    }

    fn intern(&mut self, array: &ArrayRef) -> Result<Vec<i64>> {
        let (rows, nulls) = (array.len(), array.logical_nulls());
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let Self { values, hashes: known, slots, only_copies, .. } = self;
        let mut numbers = Vec::with_capacity(rows);
        let searches = !*only_copies;
        if searches {
            reserve(slots, known.len() + rows);
        }
        let mut number_of = |slots: &mut [u64], row, hash, is_it: &dyn Fn(usize) -> bool| {
            let number = match searches {
                _ if is_null(row) => Self::NULL as usize,
                true => find_or_add(slots, hash, known.len(), is_it),
                false => known.len(),
            };
            numbers.push(number as i64);
            let is_new = number == known.len();
            known.extend(is_new.then_some(hash));
            is_new
        };
        match values {
            Values::Texts(texts) => {
                let given = array.as_string_view();
                let hashes: Vec<_> = (0..rows).map(|row| hash_of(given.value(row).as_bytes())).collect();
                for (first, hashes) in (0..).step_by(WARMED_AT_ONCE).zip(hashes.chunks(WARMED_AT_ONCE)) {
                    warm(slots, hashes);
                    if searches && texts.len() > 1 << 13 {
                        // The same for the texts that the slots lead to.
                        texts.warm(
                            hashes
                                .iter()
                                .map(|hash| (slots[home(*hash, slots.len())] as u32).saturating_sub(1) as usize),
                        );
                    }
                    for (row, hash) in (first..).zip(hashes) {
                        let text = given.value(row);
                        if number_of(slots, row, *hash, &|number| texts.get(number) == text.as_bytes()) {
                            texts.push(text);
                        }
                    }
                }
            }
            Values::Rows(converter, all) => {
                for (row, given) in converter.convert_columns(std::slice::from_ref(array))?.iter().enumerate() {
                    if number_of(slots, row, hash_of(given.data()), &|number| all.row(number) == given) {
                        all.push(given);
                    }
                }
            }
        }
        Ok(numbers)
    }

    /// By number.
    pub(super) fn into_values(self) -> Result<ArrayRef> {
        Ok(match self.values {
            Values::Texts(texts) => Arc::new(texts.finish()),
            Values::Rows(converter, rows) => converter.convert_rows(&rows)?.remove(0),
        })
    }
}

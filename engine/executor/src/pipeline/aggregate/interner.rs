//! A number for each distinct value of a key that has no short, fixed size.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::hash_utils::RandomState;
use tarn_common::Result;
use tarn_vector::kernels::{Texts, is_inline};
use tarn_vector::{Chunk, Column, Integers, ReuseDetector, SelectionVector, Vector, positions};

use super::lists::ListCodec;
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
    Lists(ListCodec, ByteStrings),
    /// Anything else, in Arrow's row form.
    Rows(RowConverter, arrow::row::Rows),
}

struct ByteStrings {
    bytes: Vec<u8>,
    /// Starts with 0.
    ends: Vec<usize>,
}

impl ByteStrings {
    fn get(&self, number: usize) -> &[u8] {
        &self.bytes[self.ends[number]..self.ends[number + 1]]
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }
}

/// Gives one chunk's rows their numbers.
struct Numbering<'a> {
    slots: &'a mut [u64],
    /// Each number's hash.
    known: &'a mut Vec<u64>,
    numbers: Vec<i64>,
    searches: bool,
}

impl Numbering<'_> {
    /// Numbers the next row. The caller must keep a new value.
    #[inline(always)]
    fn is_new(&mut self, is_null: bool, hash: u64, is_it: impl Fn(usize) -> bool) -> bool {
        let number = match self.searches {
            _ if is_null => Interner::NULL as usize,
            true => find_or_add(self.slots, hash, self.known.len(), is_it),
            false => self.known.len(),
        };
        self.numbers.push(number as i64);
        let is_new = number == self.known.len();
        if is_new {
            self.known.push(hash);
        }
        is_new
    }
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
            DataType::Utf8View => Values::Texts(Texts::default()),
            _ if let Some(codec) = ListCodec::new(ty) => {
                Values::Lists(codec, ByteStrings { bytes: Vec::new(), ends: vec![0, 0] })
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
                Values::Lists(_, all) => all.bytes.capacity() + 8 * all.ends.capacity(),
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
        let numbers = Vec::with_capacity(rows);
        let searches = !*only_copies;
        if searches {
            reserve(slots, known.len() + rows);
        }
        let mut numbering = Numbering { slots, known, numbers, searches };
        match values {
            Values::Texts(texts) => {
                let given = array.as_string_view();
                let hash = |(row, view): (usize, &u128)| match is_inline(*view) {
                    true => mix(mix(0, *view as u64), (*view >> 64) as u64),
                    false => hash_of(given.value(row).as_bytes()),
                };
                let hashes = Vec::from_iter(given.views().iter().enumerate().map(hash));
                for (first, hashes) in (0..).step_by(WARMED_AT_ONCE).zip(hashes.chunks(WARMED_AT_ONCE)) {
                    let slots = &*numbering.slots;
                    warm(slots, hashes);
                    if searches && texts.count() > 1 << 13 {
                        // The same for the texts that the slots lead to.
                        let held = |hash: &u64| (slots[home(*hash, slots.len())] as u32).saturating_sub(1) as usize;
                        texts.warm(hashes.iter().map(held));
                    }
                    for (row, hash) in (first..).zip(hashes) {
                        if numbering.is_new(is_null(row), *hash, |number| texts.equals(number, given, row)) {
                            texts.push(given, row);
                        }
                    }
                }
            }
            Values::Lists(codec, all) => {
                let mut given = ByteStrings { bytes: Vec::new(), ends: vec![0] };
                codec.encode(array.as_list(), &mut given.bytes, &mut given.ends);
                let hashes = Vec::from_iter(given.iter().map(hash_of));
                for (row, list) in given.iter().enumerate() {
                    if row % WARMED_AT_ONCE == 0 {
                        warm(numbering.slots, &hashes[row..rows.min(row + WARMED_AT_ONCE)]);
                    }
                    if numbering.is_new(is_null(row), hashes[row], |number| all.get(number) == list) {
                        all.bytes.extend_from_slice(list);
                        all.ends.push(all.bytes.len());
                    }
                }
            }
            Values::Rows(converter, all) => {
                for (row, given) in converter.convert_columns(std::slice::from_ref(array))?.iter().enumerate() {
                    if numbering.is_new(is_null(row), hash_of(given.data()), |number| all.row(number) == given) {
                        all.push(given);
                    }
                }
            }
        }
        Ok(numbering.numbers)
    }

    /// By number.
    pub(super) fn into_values(self) -> Result<ArrayRef> {
        Ok(match self.values {
            Values::Texts(texts) => Arc::new(texts.finish()),
            Values::Lists(codec, all) => codec.decode(all.iter())?,
            Values::Rows(converter, rows) => converter.convert_rows(&rows)?.remove(0),
        })
    }
}

//! Maps keys, as rows of 64-bit words, to group numbers in order of first appearance.
//!
//! Ascending keys need no index. Once the keys seen so far call for one, it is a directly addressed array if their
//! ranges are small, and otherwise a hash table. A group keeps its number when the index changes.

use tarn_vector::Integers;
use tarn_vector::kernels::{self, Kernels};

use super::slots::{find_or_add, home, mix, place, reserve, warm};
use crate::pipeline::WARMED_AT_ONCE;

/// Clearing this many slots costs less than hashing a row.
const SLOTS_A_ROW: u64 = 32;
/// An array this long is cheap enough however few groups it turns out to hold, once there are rows to pay for it.
const ALWAYS_DENSE_SLOTS: u64 = 1 << 22;
/// And one this long beats a hash table that has outgrown the processor's cache.
const RETRIED_DENSE_SLOTS: u64 = 1 << 24;
const MOST_DENSE_SLOTS: u64 = 1 << 28;
/// Keys whose range keeps widening get a hash table in the end.
const MOST_LAYOUTS: usize = 48;

pub(super) struct GroupMap {
    width: usize,
    /// The groups' keys, in row-major order.
    words: Vec<i64>,
    bounds: Vec<(i64, i64)>,
    index: GroupIndex,
    layouts: usize,
    /// Runs of equal keys count once.
    lookups: u64,
}

enum GroupIndex {
    /// Every row is a new group, for a later merge to put together. The groups' words are here instead, by column.
    Passthrough(Vec<Vec<i64>>),
    /// One word that has never gone down, so a group is either the last or new.
    Ascending,
    /// For each word, its lowest value and the number of values that there is room for. A slot
    /// holds a group's number plus 1, so that 0 is empty.
    Dense {
        layout: Vec<(i64, u64)>,
        slots: Vec<u32>,
    },
    Hashed(Vec<u64>),
}

fn holds(layout: &[(i64, u64)], bounds: impl Iterator<Item = (i64, i64)>) -> bool {
    layout.iter().zip(bounds).all(|((first, room), (low, high))| low >= *first && high.abs_diff(*first) < *room)
}

impl GroupMap {
    pub(super) fn new(width: usize) -> Self {
        Self {
            width,
            words: Vec::new(),
            bounds: vec![(i64::MAX, i64::MIN); width],
            index: GroupIndex::Ascending,
            layouts: 0,
            lookups: 0,
        }
    }

    /// Before it has a group. It makes room for so many `rows`.
    pub(super) fn stop_grouping(&mut self, rows: usize) {
        debug_assert!(self.words.is_empty());
        self.index = GroupIndex::Passthrough((0..self.width).map(|_| Vec::with_capacity(rows)).collect());
    }

    pub(super) fn is_hashed(&self) -> bool {
        matches!(self.index, GroupIndex::Hashed(_))
    }

    pub(super) fn is_ascending(&self) -> bool {
        matches!(self.index, GroupIndex::Ascending)
    }

    /// Gives up the hash table for an array, if the words leave room for one.
    pub(super) fn retry_dense(&mut self) {
        if let Some(dense) = self.dense_index(RETRIED_DENSE_SLOTS) {
            self.index = dense;
        }
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn count(&self) -> usize {
        if let GroupIndex::Passthrough(columns) = &self.index {
            columns[0].len()
        } else {
            self.words.len() / self.width
        }
    }

    pub(super) fn bytes(&self) -> usize {
        8 * self.words.capacity()
            + match &self.index {
                GroupIndex::Passthrough(columns) => 8 * columns.len() * columns[0].len(),
                GroupIndex::Ascending => 0,
                GroupIndex::Dense { slots, .. } => 4 * slots.len(),
                GroupIndex::Hashed(slots) => 8 * slots.len(),
            }
    }

    /// One word of each group.
    pub(super) fn column(&self, word: usize) -> impl Iterator<Item = i64> {
        let (all, step) = match &self.index {
            GroupIndex::Passthrough(columns) => (&columns[word][..], 1),
            _ => (self.words.get(word..).unwrap_or_default(), self.width),
        };
        all.chunks(step).map(|words| words[0])
    }

    fn words(&self) -> impl Iterator<Item = &[i64]> {
        self.words.chunks_exact(self.width)
    }

    /// The bounds of a single word that has needed no hash table.
    pub(super) fn unhashed_bounds(&self) -> Option<(i64, i64)> {
        (self.width == 1 && !matches!(self.index, GroupIndex::Passthrough(_) | GroupIndex::Hashed(_)))
            .then(|| self.bounds[0])
    }

    pub(super) fn into_words(self) -> Vec<Integers> {
        let column = |word: usize, values: Vec<i64>| {
            let (low, high) = self.bounds[word];
            Integers { values: values.into(), bounds: if low <= high { (low, high) } else { (0, 0) }, nulls: None }
        };
        let columns = match self.index {
            GroupIndex::Passthrough(columns) => columns,
            _ if self.width == 1 => vec![self.words],
            _ => (0..self.width).map(|word| self.column(word).collect()).collect(),
        };
        columns.into_iter().enumerate().map(|(word, values)| column(word, values)).collect()
    }

    /// Gives every group a last word of 0.
    pub(super) fn add_word(&mut self) {
        self.words = self.words().flat_map(|words| words.iter().copied().chain([0])).collect();
        self.width += 1;
        self.bounds.push((0, 0));
        match &mut self.index {
            GroupIndex::Passthrough(columns) => columns.push(vec![0; columns[0].len()]),
            other => *other = GroupIndex::Ascending,
        }
    }

    /// `columns` has one entry for each word, and at least one row.
    pub(super) fn assign(&mut self, columns: &[Integers]) -> Vec<u32> {
        let is_held = matches!(&self.index, GroupIndex::Dense { layout, .. } if holds(layout, columns.iter().map(|column| column.bounds)));
        for (all, column) in self.bounds.iter_mut().zip(columns) {
            // Bounds that are given can be far wider than the values.
            let own =
                if is_held { column.bounds } else { Kernels::best().bounds(&column.values).unwrap_or(column.bounds) };
            *all = (all.0.min(own.0), all.1.max(own.1));
        }
        let rows_before = self.lookups;
        self.lookups += columns[0].values.len() as u64;
        let affordable = 4096 + SLOTS_A_ROW * self.lookups;
        if self.is_hashed()
            && self.lookups.leading_zeros() < rows_before.leading_zeros()
            && let Some(dense) = self.dense_index(affordable.min(ALWAYS_DENSE_SLOTS))
        {
            self.index = dense;
        }
        let fits = match (&self.index, columns) {
            (GroupIndex::Ascending, [only]) => {
                let rises =
                    |values: &[i64]| values.iter().zip(&values[1..]).fold(true, |rises, (a, b)| rises & (a <= b));
                self.words.last().is_none_or(|last| *last <= only.values[0])
                    && Kernels::best().run(
                        #[inline(always)]
                        || rises(&only.values),
                    )
            }
            (GroupIndex::Ascending, _) => false,
            (GroupIndex::Dense { layout, .. }, _) => holds(layout, self.bounds.iter().copied()),
            (GroupIndex::Passthrough(_) | GroupIndex::Hashed(_), _) => true,
        };
        if !fits {
            let seen = (self.count() + columns[0].values.len()) as u64;
            let held = if let GroupIndex::Dense { slots, .. } = &self.index { slots.len() as u64 } else { 0 };
            let usual = if held > ALWAYS_DENSE_SLOTS { RETRIED_DENSE_SLOTS } else { ALWAYS_DENSE_SLOTS };
            let most = usual.min(affordable.max(2 * held)).max(8 * seen).min(MOST_DENSE_SLOTS);
            self.index = self.dense_index(most).unwrap_or_else(|| self.hashed_index());
        }
        match &mut self.index {
            GroupIndex::Ascending => assign_ascending(&mut self.words, &columns[0].values),
            GroupIndex::Dense { layout, slots } => assign_dense(&mut self.words, layout, slots, columns),
            // With the width a constant, words are compared and copied without a loop.
            GroupIndex::Hashed(slots) => match self.width {
                1 => assign_hashed(&mut self.words, slots, &columns[0].values, 1),
                2 => assign_hashed(&mut self.words, slots, &interleaved(columns), 2),
                3 => assign_hashed(&mut self.words, slots, &interleaved(columns), 3),
                width => assign_hashed(&mut self.words, slots, &interleaved(columns), width),
            },
            GroupIndex::Passthrough(held) => {
                let first = held[0].len() as u32;
                held.iter_mut().zip(columns).for_each(|(held, own)| held.extend_from_slice(&own.values));
                (first..held[0].len() as u32).collect()
            }
        }
    }

    /// Of at `most` this many slots.
    fn dense_index(&mut self, most: u64) -> Option<GroupIndex> {
        // With room to grow at both ends, if that can be had.
        let (layout, size) = [2, 16].into_iter().find_map(|share| {
            let layout = self.bounds.iter().map(|(low, high)| {
                let span = high.abs_diff(*low).checked_add(1)?;
                let first = low.checked_sub_unsigned(span / 32)?;
                Some((first, span.checked_add(span / 32 + span / share)?))
            });
            let layout = layout.collect::<Option<Vec<_>>>()?;
            let size = layout.iter().try_fold(1_u64, |size, (_, room)| size.checked_mul(*room))?;
            (size <= most && self.layouts < MOST_LAYOUTS).then_some((layout, size))
        })?;
        self.layouts += 1;
        let mut slots = vec![0; size as usize];
        for (words, slot) in self.words().zip(1..) {
            slots[words.iter().zip(&layout).fold(0, |at, (word, (first, room))| at * room + word.abs_diff(*first))
                as usize] = slot;
        }
        Some(GroupIndex::Dense { layout, slots })
    }

    fn hashed_index(&self) -> GroupIndex {
        let mut slots = Vec::new();
        reserve(&mut slots, self.count().max(1));
        for (words, slot) in self.words().zip(1..) {
            place(&mut slots, hash_of(words) >> 32 << 32 | slot);
        }
        GroupIndex::Hashed(slots)
    }
}

fn assign_ascending(words: &mut Vec<i64>, values: &[i64]) -> Vec<u32> {
    if words.is_empty() {
        words.push(values[0]);
    }
    let mut group = words.len() - 1;
    let mut last = words[words.len() - 1];
    words.resize(words.len() + values.len(), 0);
    let groups = values.iter().map(|value| {
        group += usize::from(*value != last);
        (words[group], last) = (*value, *value);
        group as u32
    });
    let groups = groups.collect();
    words.truncate(group + 1);
    groups
}

fn assign_dense(words: &mut Vec<i64>, layout: &[(i64, u64)], slots: &mut [u32], columns: &[Integers]) -> Vec<u32> {
    let mut places = Vec::new();
    for (column, &(first, room)) in columns.iter().zip(layout) {
        let digit = move |value: i64| value.wrapping_sub(first) as u32;
        places = Kernels::best().run(
            #[inline(always)]
            || match places.is_empty() {
                true => kernels::map(&column.values, digit),
                false => kernels::zip(&places, &column.values, |place: u32, value| place * room as u32 + digit(value)),
            },
        );
    }
    // Most rows find a group, and looking them all up first needs no branch.
    let mut groups = kernels::map(&places, |place| slots[place as usize].wrapping_sub(1));
    let mut count = (words.len() / columns.len()) as u32;
    for row in tarn_vector::positions(&Kernels::best().between(&groups, u32::MAX, u32::MAX)) {
        let slot = &mut slots[places[row as usize] as usize];
        if *slot == 0 {
            count += 1;
            *slot = count;
            words.extend(columns.iter().map(|column| column.values[row as usize]));
        }
        groups[row as usize] = *slot - 1;
    }
    groups
}

/// The words in row-major order.
fn interleaved(columns: &[Integers]) -> Vec<i64> {
    let mut rows = vec![0; columns.len() * columns[0].values.len()];
    for (word, column) in columns.iter().enumerate() {
        rows.chunks_exact_mut(columns.len()).zip(&column.values).for_each(|(row, value)| row[word] = *value);
    }
    rows
}

#[inline(always)]
fn hash_of(words: &[i64]) -> u64 {
    words.iter().fold(0, |hash, word| mix(hash, *word as u64))
}

#[inline(always)]
fn assign_hashed(words: &mut Vec<i64>, slots: &mut Vec<u64>, rows: &[i64], width: usize) -> Vec<u32> {
    let mut groups = vec![0; rows.len() / width];
    let mut count = words.len() / width;
    reserve(slots, count + groups.len());
    let mut hashes = [0; WARMED_AT_ONCE];
    for (rows, groups) in rows.chunks(WARMED_AT_ONCE * width).zip(groups.chunks_mut(WARMED_AT_ONCE)) {
        let hashes = &mut hashes[..groups.len()];
        hashes.iter_mut().zip(rows.chunks_exact(width)).for_each(|(hash, row)| *hash = hash_of(row));
        warm(slots, hashes);
        if count > 1 << 17 {
            // The same for the words that the slots lead to.
            let first_word =
                |hash: &u64| words.get((slots[home(*hash, slots.len())] as u32).saturating_sub(1) as usize * width);
            std::hint::black_box(hashes.iter().filter_map(first_word).fold(0, |all, word| all ^ word));
        }
        for ((row, hash), group) in rows.chunks_exact(width).zip(hashes).zip(groups) {
            let is_it = |group: usize| words[group * width..][..width].iter().zip(row).all(|(a, b)| a == b);
            *group = find_or_add(slots, *hash, count, is_it) as u32;
            if *group as usize == count {
                words.extend_from_slice(row);
                count += 1;
            }
        }
    }
    groups
}

//! Numbering the distinct rows of some 64-bit words. The index starts as none at all, and gives way
//! to an array and then to a hash table only when the words seen so far call for it.

use crate::kernels::{self, Kernels};
use crate::pipeline::WARMED_AT_ONCE;
use crate::vector::Integers;

/// An array this long is cheap enough however few groups it turns out to hold.
const ALWAYS_DENSE_SLOTS: u64 = 1 << 22;
const MOST_DENSE_SLOTS: u64 = 1 << 28;
/// Keys whose range keeps widening get a hash table in the end.
const MOST_LAYOUTS: usize = 48;

pub(super) struct Groups {
    width: usize,
    /// A group after another.
    words: Vec<i64>,
    bounds: Vec<(i64, i64)>,
    index: Index,
    layouts: usize,
}

/// A slot holds a group's number plus 1, so that 0 is empty.
enum Index {
    /// One word that has never gone down, so a group is either the last or new.
    Ascending,
    /// For each word, its lowest value and the number of values that there is room for.
    Dense { layout: Vec<(i64, u64)>, slots: Vec<u32> },
    /// A slot's upper half is that of its group's hash.
    Hashed(Vec<u64>),
}

#[inline(always)]
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
pub(super) fn home(hash: u64, slots: usize) -> usize {
    (hash >> (64 - slots.trailing_zeros())) as usize
}

/// Loads the slots that `hashes` start at. Those loads do not wait for each other, as searches would.
pub(super) fn warm(slots: &[u64], hashes: &[u64]) {
    const CACHED_SLOTS: usize = 1 << 15;
    if slots.len() > CACHED_SLOTS {
        std::hint::black_box(hashes.iter().fold(0, |all, hash| all ^ slots[home(*hash, slots.len())]));
    }
}

/// Makes room in a table of tagged numbers for `entries`. The tag is the hash's upper half.
pub(super) fn reserve(slots: &mut Vec<u64>, entries: usize) {
    if 2 * entries > slots.len() && slots.len() < 1 << 32 {
        let old = std::mem::replace(slots, vec![0; (3 * entries).next_power_of_two().clamp(16, 1 << 32)]);
        old.into_iter().filter(|slot| *slot != 0).for_each(|slot| place(slots, slot));
    }
}

fn place(slots: &mut [u64], slot: u64) {
    let mut at = home(slot, slots.len());
    while slots[at] != 0 {
        at = (at + 1) & (slots.len() - 1);
    }
    slots[at] = slot;
}

/// The number of the entry that `is_it`, after adding `new` if there is none.
#[inline(always)]
pub(super) fn find_or_add(slots: &mut [u64], hash: u64, new: usize, is_it: impl Fn(usize) -> bool) -> usize {
    let mut at = home(hash, slots.len());
    loop {
        match slots[at] {
            0 => {
                slots[at] = hash >> 32 << 32 | (new as u64 + 1);
                return new;
            }
            slot if slot >> 32 == hash >> 32 && is_it(slot as u32 as usize - 1) => return slot as u32 as usize - 1,
            _ => at = (at + 1) & (slots.len() - 1),
        }
    }
}

fn holds(layout: &[(i64, u64)], bounds: impl Iterator<Item = (i64, i64)>) -> bool {
    layout.iter().zip(bounds).all(|((first, room), (low, high))| low >= *first && high.abs_diff(*first) < *room)
}

impl Groups {
    pub(super) fn new(width: usize) -> Self {
        Self {
            width,
            words: Vec::new(),
            bounds: vec![(i64::MAX, i64::MIN); width],
            index: Index::Ascending,
            layouts: 0,
        }
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn count(&self) -> usize {
        self.words.len() / self.width
    }

    pub(super) fn bytes(&self) -> usize {
        8 * self.words.capacity()
            + match &self.index {
                Index::Ascending => 0,
                Index::Dense { slots, .. } => 4 * slots.len(),
                Index::Hashed(slots) => 8 * slots.len(),
            }
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &[i64]> {
        self.words.chunks_exact(self.width)
    }

    /// The bounds of a single word that has needed no hash table.
    pub(super) fn orderly_bounds(&self) -> Option<(i64, i64)> {
        (self.width == 1 && !matches!(self.index, Index::Hashed(_))).then(|| self.bounds[0])
    }

    pub(super) fn into_words(self) -> Vec<Integers> {
        let column = |word: usize, values: Vec<i64>| {
            let (low, high) = self.bounds[word];
            Integers { values: values.into(), bounds: if low <= high { (low, high) } else { (0, 0) }, nulls: None }
        };
        match self.width {
            1 => vec![column(0, self.words)],
            width => (0..width)
                .map(|word| column(word, self.words.iter().skip(word).step_by(width).copied().collect()))
                .collect(),
        }
    }

    /// Gives every group a last word of 0.
    pub(super) fn add_word(&mut self) {
        self.words = self.words().flat_map(|words| words.iter().copied().chain([0])).collect();
        self.width += 1;
        self.bounds.push((0, 0));
        self.index = Index::Ascending;
    }

    /// `columns` has one entry for each word, and at least one row.
    pub(super) fn assign(&mut self, columns: &[Integers]) -> Vec<u32> {
        let is_held = matches!(&self.index, Index::Dense { layout, .. } if holds(layout, columns.iter().map(|column| column.bounds)));
        for (all, column) in self.bounds.iter_mut().zip(columns) {
            // Bounds that are given can be far wider than the values.
            let own =
                if is_held { column.bounds } else { Kernels::best().bounds(&column.values).unwrap_or(column.bounds) };
            *all = (all.0.min(own.0), all.1.max(own.1));
        }
        let fits = match (&self.index, columns) {
            (Index::Ascending, [only]) => {
                let rises =
                    |values: &[i64]| values.iter().zip(&values[1..]).fold(true, |rises, (a, b)| rises & (a <= b));
                self.words.last().is_none_or(|last| *last <= only.values[0])
                    && Kernels::best().run(
                        #[inline(always)]
                        || rises(&only.values),
                    )
            }
            (Index::Ascending, _) => false,
            (Index::Dense { layout, .. }, _) => holds(layout, self.bounds.iter().copied()),
            (Index::Hashed(_), _) => true,
        };
        if !fits {
            self.index = self.dense_index(columns[0].values.len()).unwrap_or_else(|| self.hashed_index());
        }
        match &mut self.index {
            Index::Ascending => assign_ascending(&mut self.words, &columns[0].values),
            Index::Dense { layout, slots } => assign_dense(&mut self.words, layout, slots, columns),
            Index::Hashed(slots) => assign_hashed(&mut self.words, slots, columns),
        }
    }

    fn dense_index(&mut self, rows: usize) -> Option<Index> {
        self.layouts += 1;
        let seen = (self.count() + rows) as u64;
        let most = ALWAYS_DENSE_SLOTS.min(4096 + 1024 * seen).max(8 * seen).min(MOST_DENSE_SLOTS);
        // With room to grow at both ends, if that can be had.
        let (layout, size) = [2, 16].into_iter().find_map(|share| {
            let layout = self.bounds.iter().map(|(low, high)| {
                let span = high.abs_diff(*low).checked_add(1)?;
                let first = low.checked_sub_unsigned(span / 32)?;
                Some((first, span.checked_add(span / 32 + span / share)?))
            });
            let layout = layout.collect::<Option<Vec<_>>>()?;
            let size = layout.iter().try_fold(1_u64, |size, (_, room)| size.checked_mul(*room))?;
            (size <= most && self.layouts <= MOST_LAYOUTS).then_some((layout, size))
        })?;
        let mut slots = vec![0; size as usize];
        for (words, slot) in self.words().zip(1..) {
            slots[words.iter().zip(&layout).fold(0, |at, (word, (first, room))| at * room + word.abs_diff(*first))
                as usize] = slot;
        }
        Some(Index::Dense { layout, slots })
    }

    fn hashed_index(&self) -> Index {
        let mut slots = Vec::new();
        reserve(&mut slots, self.count().max(1));
        for (words, slot) in self.words().zip(1..) {
            place(&mut slots, words.iter().fold(0, |hash, word| mix(hash, *word as u64)) >> 32 << 32 | slot);
        }
        Index::Hashed(slots)
    }
}

fn assign_ascending(words: &mut Vec<i64>, values: &[i64]) -> Vec<u32> {
    if words.is_empty() {
        words.push(values[0]);
    }
    let (mut group, mut last) = (words.len() - 1, words[words.len() - 1]);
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
    for row in crate::vector::positions(&Kernels::best().between(&groups, u32::MAX, u32::MAX)) {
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

fn assign_hashed(words: &mut Vec<i64>, slots: &mut Vec<u64>, columns: &[Integers]) -> Vec<u32> {
    let (width, rows) = (columns.len(), columns[0].values.len());
    let mut hashes = vec![0; rows];
    columns.iter().for_each(|column| {
        hashes.iter_mut().zip(&column.values).for_each(|(hash, word)| *hash = mix(*hash, *word as u64))
    });
    let (mut groups, mut count) = (Vec::with_capacity(rows), words.len() / width);
    reserve(slots, count + rows);
    for hashes in hashes.chunks(WARMED_AT_ONCE) {
        warm(slots, hashes);
        if count > 1 << 15 {
            // The same for the words that the slots lead to.
            let first_word =
                |hash: &u64| words.get((slots[home(*hash, slots.len())] as u32).saturating_sub(1) as usize * width);
            std::hint::black_box(hashes.iter().filter_map(first_word).fold(0, |all, word| all ^ word));
        }
        for hash in hashes {
            let row = groups.len();
            let is_it = |group: usize| {
                words[group * width..][..width].iter().zip(columns).all(|(word, column)| *word == column.values[row])
            };
            let group = find_or_add(slots, *hash, count, is_it);
            if group == count {
                words.extend(columns.iter().map(|column| column.values[row]));
                count += 1;
            }
            groups.push(group as u32);
        }
    }
    groups
}

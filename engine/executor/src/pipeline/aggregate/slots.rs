//! An open-addressing table of numbered entries that are kept elsewhere. A slot holds the upper half
//! of its entry's hash, and the entry's number plus 1, so that 0 is empty.

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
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

pub(super) fn reserve(slots: &mut Vec<u64>, entries: usize) {
    if 2 * entries > slots.len() && slots.len() < 1 << 32 {
        let old = std::mem::replace(slots, vec![0; (3 * entries).next_power_of_two().clamp(16, 1 << 32)]);
        old.into_iter().filter(|slot| *slot != 0).for_each(|slot| place(slots, slot));
    }
}

pub(super) fn place(slots: &mut [u64], slot: u64) {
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

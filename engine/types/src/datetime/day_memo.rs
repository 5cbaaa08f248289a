//! A calendar function of a timestamp depends only on its day, and a column has few days.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tarn_common::Result;

/// Days that are less than 44 years apart never share a slot.
const SLOTS: usize = 1 << 14;

/// The results of one function of a day, shared by all threads. A slot has a day and its result in one word.
#[derive(Default)]
pub(super) struct DayMemo(OnceLock<Box<[AtomicU64]>>);

impl DayMemo {
    /// `day` is that of a timestamp, so its tag is never an empty slot's 0.
    #[inline]
    pub(super) fn get(&self, day: i32, compute: impl FnOnce(i32) -> Result<i32>) -> Result<i32> {
        let slots = self.0.get_or_init(|| std::iter::repeat_with(AtomicU64::default).take(SLOTS).collect());
        let slot = &slots[day as usize % SLOTS];
        let tag = u64::from((day ^ i32::MIN) as u32);
        match slot.load(Relaxed) {
            known if known >> 32 == tag => Ok(known as i32),
            _ => compute(day).inspect(|result| slot.store(tag << 32 | u64::from(*result as u32), Relaxed)),
        }
    }
}

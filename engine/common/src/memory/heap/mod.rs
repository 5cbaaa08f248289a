//! What the process has really allocated, and for whom, whether or not it was reserved.
//!
//! An allocator can neither unwind nor fail without ending the process, so this one refuses nothing. It counts, and
//! past a mark it serves allocations from a file, which keeps them out of resident memory until the
//! [watchdog](super::watchdog) has stopped their statement.
//!
//! The count is a sample, as in tcmalloc's heap profiler: one allocation in every so many bytes is recorded with its
//! owner, and stands for all those bytes until it is freed. Any other costs a subtraction, and its release one look at
//! a small table. Nothing here may allocate, panic, or take a lock that its caller might hold.

#![allow(unsafe_code, reason = "a bridge to the allocator and to mapped files")]

mod overflow;
mod resident;
mod samples;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::fs::File;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

/// At the limit, about this many samples are live, so the count is good to a percent or two.
const SAMPLES_AT_LIMIT: usize = 4096;
const SHORTEST_INTERVAL_BYTES: usize = 64 << 10;
/// About what the allocator beneath adds to a small allocation by rounding it up.
const ROUNDING_BYTES: usize = 8;
/// Light statements stay in memory for this much longer, so that they do not pay for a heavy one.
const GRACE_BYTES: usize = 16 << 20;

/// The bytes that one owner has allocated and nobody has freed.
pub(super) type Tally = Arc<AtomicUsize>;

/// Set by the first allocation, if the allocator is ours.
static PURGE: OnceLock<fn()> = OnceLock::new();
/// Zero until the count starts.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);
static ON_DISK: AtomicUsize = AtomicUsize::new(0);
/// The most that the allocator beneath can be holding: what was live at its last purge, and all that it has given since.
static TOUCHED: AtomicUsize = AtomicUsize::new(0);
/// As last measured, and the bytes allocated since. Half-empty pages can make it twice what is live.
static RESIDENT: AtomicUsize = AtomicUsize::new(0);
static UNMEASURED: AtomicUsize = AtomicUsize::new(0);
static WATCHDOG: OnceLock<Thread> = OnceLock::new();

struct Local {
    /// The bytes until the next sample.
    countdown: Cell<isize>,
    /// Whether memory was full at the last look, so that every allocation must look again.
    is_full: Cell<bool>,
    random: Cell<u32>,
    /// Null, or the inside of a [`Tally`] that [`with_owner`] keeps alive.
    owner: Cell<*const AtomicUsize>,
}

thread_local! {
    static LOCAL: Local = const {
        Local { countdown: Cell::new(0), is_full: Cell::new(false), random: Cell::new(1), owner: Cell::new(ptr::null()) }
    };
}

/// The heap sizes that trigger an action, lowest first. Together they keep resident memory under 1.3 times
/// the limit plus 200 MB.
#[derive(Clone, Copy)]
pub(super) struct Watermarks {
    pub limit: usize,
}

impl Watermarks {
    /// `None` unless the heap is being counted.
    pub(super) fn current() -> Option<Self> {
        Some(Self { limit: LIMIT.load(Relaxed) }).filter(|marks| marks.limit > 0)
    }

    /// Caches shrink, and what can spill does.
    pub(super) fn crowded(self) -> usize {
        self.limit + (32 << 20)
    }

    /// A statement is stopped.
    pub(super) fn overdrawn(self) -> usize {
        self.limit + self.limit / 10 + (48 << 20)
    }

    /// Allocations go to disk.
    fn full(self) -> usize {
        self.limit + self.limit / 20 * 3 + (64 << 20)
    }

    /// Freed pages go back to the system.
    fn stale(self) -> usize {
        self.full() + 2 * GRACE_BYTES
    }

    /// Allocations also go to disk at this much resident memory.
    fn resident(self) -> usize {
        self.limit + self.limit / 4 + (128 << 20)
    }

    fn is_full_with(self, bytes: usize, grace: usize) -> bool {
        IN_MEMORY.load(Relaxed) + bytes > self.full() + grace
            || RESIDENT.load(Relaxed) + bytes > self.resident() + grace
    }

    /// A statement that holds less is never at fault.
    pub(super) fn light(self) -> usize {
        (self.limit / 256).max(4 << 20)
    }

    fn interval(self) -> usize {
        (self.limit / SAMPLES_AT_LIMIT).max(SHORTEST_INTERVAL_BYTES)
    }
}

pub(super) fn is_installed() -> bool {
    PURGE.get().is_some()
}

/// Starts the count. `watchdog` is unparked whenever the heap grows past [`Watermarks::crowded`].
pub(super) fn start(watchdog: Thread, overflow: Option<File>, most_on_disk: Option<u64>) {
    WATCHDOG.get_or_init(|| watchdog);
    resident::open();
    if let Some(file) = overflow {
        overflow::open(file, most_on_disk);
    }
}

pub(super) fn set_limit(limit: usize) {
    LIMIT.store(limit.max(1), Relaxed);
}

/// All that is allocated, in memory or on disk.
pub(super) fn total() -> usize {
    IN_MEMORY.load(Relaxed) + ON_DISK.load(Relaxed)
}

/// What this thread allocates during `work` is added to `owner`, until it is freed on any thread.
pub(super) fn with_owner<T>(owner: &Tally, work: impl FnOnce() -> T) -> T {
    struct Restore(*const AtomicUsize);
    impl Drop for Restore {
        fn drop(&mut self) {
            LOCAL.with(|local| local.owner.set(self.0));
        }
    }
    let _restore = Restore(LOCAL.with(|local| local.owner.replace(Arc::as_ptr(owner))));
    work()
}

impl Local {
    /// The bytes that an allocation stands for, once it has been counted down. A large one stands for itself.
    fn weigh(&self, bytes: usize, interval: usize) -> usize {
        if bytes < 2 * interval {
            return self.points_passed(interval) * interval;
        }
        self.countdown.set(self.countdown.get().saturating_add_unsigned(bytes + ROUNDING_BYTES));
        bytes
    }

    /// How many sampling points the countdown has passed. Their distances vary, so that no pattern of allocations can
    /// keep in step with them.
    fn points_passed(&self, interval: usize) -> usize {
        let mut countdown = self.countdown.get();
        let mut points = 0;
        while countdown < 0 {
            let random = self.random.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            self.random.set(random);
            countdown += (interval / 2 + interval / 256 * (random >> 24) as usize) as isize;
            points += 1;
        }
        self.countdown.set(countdown);
        points
    }

    fn owner(&self) -> Option<&AtomicUsize> {
        // SAFETY: see the field.
        unsafe { self.owner.get().as_ref() }
    }

    fn shared_owner(&self) -> Option<Tally> {
        let owner = self.owner.get();
        // SAFETY: it came from `Arc::as_ptr` of a live `Tally`, and the new one gets a count of its own.
        (!owner.is_null()).then(|| unsafe {
            Arc::increment_strong_count(owner);
            Arc::from_raw(owner)
        })
    }
}

/// Whether the allocation needs no more than this.
#[inline(always)]
fn count_down(bytes: usize) -> bool {
    LOCAL.with(|local| {
        let left = local.countdown.get().saturating_sub_unsigned(bytes + ROUNDING_BYTES);
        local.countdown.set(left);
        left >= 0 && !local.is_full.get()
    })
}

fn count_of(address: *mut u8) -> &'static AtomicUsize {
    if overflow::contains(address) { &ON_DISK } else { &IN_MEMORY }
}

/// Before the address can be given out again.
#[inline(always)]
fn forget(address: *mut u8) {
    if samples::may_hold(address.addr()) {
        forget_sample(address);
    }
}

#[inline(never)]
fn forget_sample(address: *mut u8) {
    let Some((bytes, owner)) = samples::remove(address.addr()) else { return };
    count_of(address).fetch_sub(bytes, Relaxed);
    if let Some(owner) = owner {
        owner.fetch_sub(bytes, Relaxed);
    }
}

/// A global allocator that holds the process to [`Options::memory_limit`](crate::Options::memory_limit), whatever its
/// statements do. Without it, only the memory that operators reserve is limited.
pub struct Allocator<A> {
    inner: A,
    purge: fn(),
}

impl<A: GlobalAlloc> Allocator<A> {
    /// `purge` has `inner` give its freed pages back to the system. It must not allocate or panic.
    pub const fn new(inner: A, purge: fn()) -> Self {
        Self { inner, purge }
    }

    /// An allocation that is sampled, or may have to go to disk. `in_memory` makes it otherwise.
    #[cold]
    fn place(&self, layout: Layout, in_memory: impl FnOnce() -> *mut u8) -> *mut u8 {
        LOCAL.with(|local| {
            let Some(marks) = Watermarks::current() else {
                PURGE.get_or_init(|| self.purge);
                local.countdown.set(SHORTEST_INTERVAL_BYTES as isize);
                return in_memory();
            };
            let bytes = local.weigh(layout.size(), marks.interval());
            if bytes > 0 {
                make_way(bytes, marks);
            }
            let owned = local.owner().map_or(0, |owner| owner.load(Relaxed));
            let grace = if owned + layout.size() < marks.light() { GRACE_BYTES } else { 0 };
            local.is_full.set(marks.is_full_with(marks.interval(), 0));
            let on_disk = marks.is_full_with(bytes.max(layout.size()), grace).then(|| overflow::allocate(layout));
            let address = on_disk.flatten().unwrap_or_else(in_memory);
            if bytes > 0 && !address.is_null() {
                record(address, bytes, local.shared_owner(), marks);
            }
            address
        })
    }
}

/// Before `bytes` are allocated, makes sure that freed pages do not crowd them out.
fn make_way(bytes: usize, marks: Watermarks) {
    let is_stale = TOUCHED.fetch_add(bytes, Relaxed).saturating_add(bytes) > marks.stale();
    if is_stale {
        purge();
        // No less than a step from the mark, or a heap with no disk to go to would be purged at every sample.
        TOUCHED.store((IN_MEMORY.load(Relaxed) + bytes).min(marks.stale() - GRACE_BYTES), Relaxed);
    }
    if is_stale || UNMEASURED.fetch_add(bytes, Relaxed).saturating_add(bytes) > marks.light() / 2 {
        UNMEASURED.store(0, Relaxed);
        measure(marks);
    }
}

fn purge() {
    if let Some(purge) = PURGE.get() {
        purge();
    }
}

/// Notes the resident memory, after a purge if it is high. Gives whether it still is.
pub(super) fn measure(marks: Watermarks) -> bool {
    let is_high = || {
        // Only a debug build has more code, which would leave nothing of a small limit.
        let most_code = marks.limit.max(64 << 20);
        let bytes = resident::now().map_or(0, |resident| resident.anonymous + resident.of_files.min(most_code));
        RESIDENT.store(bytes, Relaxed);
        bytes + GRACE_BYTES > marks.resident()
    };
    is_high() && {
        purge();
        is_high()
    }
}

fn record(address: *mut u8, bytes: usize, owner: Option<Tally>, marks: Watermarks) {
    if samples::insert(address.addr(), bytes, owner.clone()) {
        count_of(address).fetch_add(bytes, Relaxed);
        if let Some(owner) = owner {
            owner.fetch_add(bytes, Relaxed);
        }
    }
    if total() > marks.crowded()
        && let Some(watchdog) = WATCHDOG.get()
    {
        watchdog.unpark();
    }
}

// SAFETY: each block comes from `inner` or from the overflow file, and goes back to where its address says it is from.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let in_memory = || unsafe { self.inner.alloc(layout) };
        if count_down(layout.size()) { in_memory() } else { self.place(layout, in_memory) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on. The file gives only zeros.
        let in_memory = || unsafe { self.inner.alloc_zeroed(layout) };
        if count_down(layout.size()) { in_memory() } else { self.place(layout, in_memory) }
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        forget(address);
        if overflow::contains(address) {
            overflow::free(address, layout);
        } else {
            // SAFETY: it is not the file's, so it is `inner`'s.
            unsafe { self.inner.dealloc(address, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size suits the alignment.
        let resized = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        if count_down(size) && !overflow::contains(address) {
            forget(address);
            // SAFETY: the block is `inner`'s.
            return unsafe { self.inner.realloc(address, layout, size) };
        }
        // SAFETY: the new block is apart from the old, and both hold the bytes that are copied.
        unsafe {
            let moved = self.place(resized, || self.inner.alloc(resized));
            if !moved.is_null() {
                ptr::copy_nonoverlapping(address, moved, layout.size().min(size));
                self.dealloc(address, layout);
            }
            moved
        }
    }
}

//! What a statement's scans have read, and the limit on that.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarn_common::units::readable_size;
use tarn_common::{Result, SqlState};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Scanned {
    pub files: u64,
    /// The stored size of the column chunks, cached or not.
    pub bytes: u64,
}

/// What a table's statistics cover and the caller may not see. The later kind includes the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hidden {
    /// Rows that are deleted, but still in the files.
    DeletedRows,
    /// Any of its rows.
    Rows,
}

/// How far the scans and loads that have begun have come through their files' bytes.
#[derive(Default)]
pub struct Progress {
    expected: AtomicU64,
    done: AtomicU64,
}

impl Progress {
    pub fn expect(&self, bytes: u64) {
        self.expected.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }

    /// The bytes that are done, and all of them if that is known.
    pub fn bytes(&self) -> (u64, Option<u64>) {
        let expected = Some(self.expected.load(Ordering::Relaxed)).filter(|bytes| *bytes > 0);
        (self.done.load(Ordering::Relaxed).min(expected.unwrap_or(u64::MAX)), expected)
    }
}

#[derive(Default)]
pub struct Meter {
    pub limit: Option<u64>,
    pub progress: Progress,
    tables: Mutex<BTreeMap<String, Scanned>>,
    concealed: Mutex<BTreeMap<String, Hidden>>,
}

fn total(tables: &BTreeMap<String, Scanned>) -> u64 {
    tables.values().map(|own| own.bytes).fold(0, u64::saturating_add)
}

impl Meter {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, ..Self::default() }
    }

    /// From now on, a plan's scans of the table are charged when it is admitted, and not for what they read.
    pub fn conceal(&self, table: &str, hidden: Hidden) {
        self.concealed.lock().entry(table.to_owned()).and_modify(|own| *own = hidden.max(*own)).or_insert(hidden);
    }

    pub fn hidden(&self, table: &str) -> Option<Hidden> {
        self.concealed.lock().get(table).copied()
    }

    pub fn conceals(&self, table: &str) -> bool {
        self.hidden(table).is_some()
    }

    pub fn conceals_any(&self) -> bool {
        !self.concealed.lock().is_empty()
    }

    /// Comes before the read, which must not happen if this fails.
    pub fn charge(&self, table: &str, more: Scanned) -> Result<()> {
        let mut tables = self.tables.lock();
        if let Some(limit) = self.limit
            && let needed = total(&tables).saturating_add(more.bytes)
            && needed > limit
        {
            let (needed, limit) = (readable_size(needed), readable_size(limit));
            return Err(SqlState::OVER_BUDGET
                .error(format!("this query would scan at least {needed}, and the limit is {limit}"))
                .with_hint(format!("Read less of {table}.")));
        }
        let own = match tables.get_mut(table) {
            Some(own) => own,
            None => tables.entry(table.to_owned()).or_default(),
        };
        (own.files, own.bytes) = (own.files + more.files, own.bytes.saturating_add(more.bytes));
        Ok(())
    }

    /// Takes back a charge that was only expected.
    pub fn refund(&self, table: &str, less: Scanned) {
        if let Some(own) = self.tables.lock().get_mut(table) {
            (own.files, own.bytes) = (own.files.saturating_sub(less.files), own.bytes.saturating_sub(less.bytes));
        }
    }

    pub fn bytes(&self) -> u64 {
        total(&self.tables.lock())
    }

    pub fn by_table(&self) -> BTreeMap<String, Scanned> {
        self.tables.lock().clone()
    }
}

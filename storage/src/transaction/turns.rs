//! Writers of a table take turns, in this process and across processes, rather than racing and
//! retrying. Correctness never rests on a turn: the catalog's swap decides.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use super::Transaction;
use crate::locks::Held;
use crate::store::{Access, Place};
use crate::{Relation, Warehouse};

/// After this, a process that has stalled is no longer waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A statement that keeps its turns through a retry cannot lose to another tarn writer again.
#[derive(Default)]
pub struct Turns {
    folders: BTreeSet<Place>,
    held: Vec<(Option<Held>, OwnedMutexGuard<()>)>,
}

impl Turns {
    pub fn has_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Waits for the turn of every table that `transaction` changes.
    pub async fn take_for(&mut self, transaction: &Transaction) {
        let changed = transaction.touched.iter().filter_map(|name| transaction.base.relations.get(name));
        self.take(&transaction.warehouse, changed.filter_map(Relation::metadata_location).collect()).await;
    }

    pub(crate) async fn take(&mut self, warehouse: &Warehouse, metadata_locations: Vec<&String>) {
        let folder = |location: &String| warehouse.store().place(location).ok()?.parent();
        let folders: BTreeSet<_> = metadata_locations.into_iter().filter_map(folder).collect();
        if folders.is_subset(&self.folders) {
            return;
        }
        // Always from none and in order, so that two writers never wait for each other.
        *self = Self::default();
        for folder in &folders {
            let first_here = warehouse.queues.queue(folder).lock_owned().await;
            let lock =
                tokio::time::timeout(LONGEST_WAIT, warehouse.registry.locks.take(folder, Access::Exclusive)).await;
            self.held.push((lock.ok().and_then(Result::ok), first_here));
        }
        self.folders = folders;
    }
}

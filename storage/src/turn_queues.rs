//! This process's writers of each table, in line for its turn or for its next group commit.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;

use crate::store::Place;

/// By the table's metadata folder. What a queue guards lasts while anyone is in it.
pub(crate) struct Queues<T>(parking_lot::Mutex<HashMap<Place, Weak<Mutex<T>>>>);

impl<T> Default for Queues<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T: Default> Queues<T> {
    pub(crate) fn queue(&self, folder: &Place) -> Arc<Mutex<T>> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(folder).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(folder.clone(), Arc::downgrade(&queue));
        queue
    }
}

//! This process's writers of each table, in line for its turn.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;

use crate::store::Place;

/// By the table's metadata folder.
#[derive(Default)]
pub(crate) struct TurnQueues(parking_lot::Mutex<HashMap<Place, Weak<Mutex<()>>>>);

impl TurnQueues {
    pub(crate) fn queue(&self, folder: &Place) -> Arc<Mutex<()>> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(folder).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(folder.clone(), Arc::downgrade(&queue));
        queue
    }
}

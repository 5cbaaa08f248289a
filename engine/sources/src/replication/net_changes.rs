//! What a run of changes does to one table in all: it may empty it, removes some stored rows, and adds others.

use std::collections::HashMap;

use super::{Cell, Tuple};

/// The texts of a row's key.
pub type Key = Vec<String>;

#[derive(Default)]
pub struct NetChanges {
    pub is_truncated: bool,
    /// Each is the key of one stored row.
    pub removed: Vec<Key>,
    /// Each with the place in `removed` of the stored row that has its unchanged values. `None` once it is deleted.
    pub added: Vec<Option<(Tuple, Option<usize>)>>,
    /// The place in `added` of each key's row.
    places: HashMap<Key, usize>,
}

impl NetChanges {
    pub fn truncate(&mut self) {
        *self = Self { is_truncated: true, ..Self::default() };
    }

    /// A table without a key has only inserts.
    pub fn insert(&mut self, key: Option<Key>, row: Tuple) {
        self.add(key, row, None);
    }

    fn add(&mut self, key: Option<Key>, row: Tuple, origin: Option<usize>) {
        self.places.extend(key.map(|key| (key, self.added.len())));
        self.added.push(Some((row, origin)));
    }

    /// Gives the row if it is not yet stored, and its origin.
    fn remove(&mut self, key: Key) -> (Option<Tuple>, Option<usize>) {
        match self.places.remove(&key).and_then(|place| self.added[place].take()) {
            Some((row, origin)) => (Some(row), origin),
            None => {
                self.removed.push(key);
                (None, Some(self.removed.len() - 1))
            }
        }
    }

    pub fn delete(&mut self, key: Key) {
        self.remove(key);
    }

    pub fn update(&mut self, (old_key, new_key): (Key, Key), mut row: Tuple) {
        let (earlier, origin) = self.remove(old_key);
        for (cell, earlier) in row.iter_mut().zip(earlier.into_iter().flatten()) {
            if *cell == Cell::Unchanged {
                *cell = earlier;
            }
        }
        self.add(Some(new_key), row, origin);
    }
}

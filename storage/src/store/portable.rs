//! How a store resolves locations, in a form that another process can take up.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::outside::Outside;
use super::{Homes, Place, Store};
use crate::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PortableStore {
    root: String,
    known_roots: Vec<String>,
    folder: PathBuf,
    /// Set for an external table.
    may_read_warehouse: Option<bool>,
    moved: Option<(PathBuf, String)>,
}

impl Store {
    pub(crate) fn portable(&self) -> PortableStore {
        let (may_read_warehouse, moved) = match &*self.outside {
            Outside::No => (None, None),
            Outside::Yes { may_read_warehouse, moved } => (Some(*may_read_warehouse), moved.clone()),
        };
        PortableStore {
            root: self.root().location(),
            known_roots: self.known_roots().iter().map(Place::location).collect(),
            folder: self.local_folder().into(),
            may_read_warehouse,
            moved: moved.map(|(recorded, present)| (recorded, present.location())),
        }
    }

    /// With this one's clients and caches. `root` is where the other's warehouse is here, if not in the same place.
    pub(crate) fn like(&self, other: PortableStore, root: Option<&Place>) -> Result<Self> {
        let homes = Homes {
            root: root.cloned().map_or_else(|| Place::parse(&other.root), Ok)?,
            known_roots: other.known_roots.iter().map(|root| Place::parse(root)).collect::<Result<_>>()?,
            folder: other.folder,
        };
        let moved = other.moved.map(|(recorded, present)| Place::parse(&present).map(|present| (recorded, present)));
        let outside = match other.may_read_warehouse {
            Some(may_read_warehouse) => Outside::Yes { may_read_warehouse, moved: moved.transpose()? },
            None => Outside::No,
        };
        Ok(Self { outside: outside.into(), ..Self::new(homes, self.buckets.clone(), self.faults.clone()) })
    }
}

//! The state after a commit of our own, without reading the whole catalog again. It is right only if nobody else has
//! committed since the state was read, which each database tells in its own way.

use std::sync::Arc;

use super::changes::has_schema;
use super::layout::Sql;
use super::{CatalogState, Change};
use crate::Result;

pub(super) struct Patch(Vec<Change>);

impl Patch {
    /// Asked just before `changes` commit. `None` if they change the schemas, or are not known.
    pub(super) fn of(sql: &dyn Sql, changes: Option<&[Change]>) -> Result<Option<Self>> {
        for change in changes.unwrap_or_default() {
            match change {
                Change::CreateSchema(_) | Change::DropSchema(_) | Change::CommentOnSchema(..) => return Ok(None),
                // Another engine's schema may exist only by having tables.
                Change::Set { name, new: None, .. } if !has_schema(sql, &name.schema)? => return Ok(None),
                _ => {}
            }
        }
        Ok(changes.map(|changes| Self(changes.to_vec())))
    }

    pub(super) fn apply(self, state: &mut Arc<CatalogState>) {
        for change in self.0 {
            match change {
                Change::Set { old, new, .. } if old == new => {}
                Change::Set { name, new: Some(new), .. } => _ = Arc::make_mut(state).relations.insert(name, new),
                Change::Set { name, new: None, .. } => _ = Arc::make_mut(state).relations.remove(&name),
                Change::RememberDropped(table) => _ = Arc::make_mut(state).dropped.insert(table),
                Change::ForgetDropped(table) => _ = Arc::make_mut(state).dropped.remove(&table),
                Change::Record { old, new, .. } if old == new => {}
                Change::Record { key, new, .. } => {
                    let records = Arc::make_mut(&mut Arc::make_mut(state).records);
                    match new {
                        Some(value) => records.insert(key, value),
                        None => records.remove(&key),
                    };
                }
                Change::CreateSchema(_) | Change::DropSchema(_) | Change::CommentOnSchema(..) => {}
            }
        }
    }
}

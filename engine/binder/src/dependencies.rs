//! What a view's text depends on, and how that text keeps its meaning while tables and columns are
//! renamed and added.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tarn_common::Result;
use tarn_common::error::fail;
use tarn_parser::WrittenName;
use tarn_storage::{Dependency, Name};
use tarn_types::catalog::find_table;

use super::{Binder, Output, Relation};

/// A column's name, its id, and whether the query uses it.
type TrackedColumn = (String, i32, Arc<AtomicBool>);

#[derive(Default)]
pub(crate) struct Dependencies(BTreeMap<Name, Vec<TrackedColumn>>);

impl Dependencies {
    pub(crate) fn finish(self) -> Vec<Dependency> {
        let each = self.0.into_iter().map(|(name, columns)| Dependency {
            name,
            written: None,
            used: columns
                .iter()
                .filter(|(.., is_used)| is_used.load(Ordering::Relaxed))
                .map(|(_, id, _)| *id)
                .collect(),
            columns: columns.into_iter().map(|(name, id, _)| (name, id)).collect(),
        });
        each.collect()
    }
}

impl Binder<'_> {
    /// In a view, a name means what it meant when the view was created.
    pub(crate) fn resolve(&mut self, written: &WrittenName) -> Option<Name> {
        if let Some(view) = self.view {
            let then = Name::new(written.schema.as_ref().or(view.resolved_names.get(&written.name))?, &written.name);
            let needed = view.depends_on.iter().find(|needed| *needed.written.as_ref().unwrap_or(&needed.name) == then);
            return needed.map(|needed| needed.name.clone()).or(find_table(&then).map(|_| then));
        }
        let name = self.context.objects.resolve(written.schema.as_deref(), &written.name)?;
        self.resolved_names.extend(written.schema.is_none().then(|| (name.name.clone(), name.schema.clone())));
        if find_table(&name).is_none() {
            self.dependencies.0.entry(name.clone()).or_default();
        }
        Some(name)
    }

    /// In a view, gives `relation` the columns that the text knows. Elsewhere, watches which of them
    /// are used. `ids` tell its first columns apart whatever they are called.
    pub(crate) fn as_dependency(&mut self, name: &Name, mut relation: Relation, ids: Vec<i32>) -> Result<Relation> {
        let Some(view) = self.view else {
            let watched = self.dependencies.0.entry(name.clone()).or_default();
            if watched.is_empty() {
                watched.extend(
                    relation.columns.iter().zip(ids).map(|(column, id)| (column.name.clone(), id, Arc::default())),
                );
            }
            relation
                .columns
                .iter_mut()
                .zip(watched)
                .for_each(|(column, (.., is_used))| column.is_used = Some(is_used.clone()));
            return Ok(relation);
        };
        let needed = view.depends_on.iter().find(|needed| needed.name == *name && !needed.columns.is_empty());
        let Some(needed) = needed else { return Ok(relation) };
        let known = needed.columns.iter().map(|(column, id)| {
            let position = match ids.iter().position(|present| present == id) {
                Some(position) => position,
                None if needed.used.contains(id) => {
                    fail!(UNKNOWN_COLUMN, "a view needs column \"{column}\", which this version of \"{name}\" lacks")
                }
                // Nothing reads it, but it keeps the others in their places.
                None => 0,
            };
            Ok(Output { name: column.clone(), ..relation.columns[position].clone() })
        });
        let system = relation.columns[ids.len()..].iter().cloned().map(Ok);
        Ok(Relation { columns: known.chain(system).collect::<Result<_>>()?, ..relation })
    }
}

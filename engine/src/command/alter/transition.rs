//! Giving a table new columns, and bringing along all that names the old ones: its layout, its
//! constraints, its defaults and its views.

use std::collections::HashMap;

use tarn_binder::{bind_default, columns_in_check, view_columns};
use tarn_common::{Error, Result, SqlState};
use tarn_parser::with_columns_renamed;
use tarn_storage::{Field, Name, Properties, Schema, Table, View};
use tarn_types::rules::{self, Constraint};
use tarn_types::stored::from_storage;

use super::TableAlteration;
use crate::command::access::{check_not_read_by_policies, check_still_apply};
use crate::command::drop::with_dependents;
use crate::command::{constraints, options};

/// What each old field has become, by id.
struct Successors<'a>(HashMap<i32, &'a Field>);

impl<'a> Successors<'a> {
    /// The parts of a rewritten column all have new ids, and are followed by their names.
    fn find(&mut self, old: &[Field], new: &'a [Field], table: &Table, by_name: bool) {
        for field in old {
            let is_it = |new: &&Field| {
                if by_name {
                    new.name == field.name
                } else {
                    rules::first_id(table, new) == rules::first_id(table, field)
                }
            };
            if let Some(next) = new.iter().find(is_it) {
                self.0.insert(field.id, next);
                self.find(field.ty.children(), next.ty.children(), table, next.id != field.id);
            }
        }
    }

    fn id(&self, old: i32) -> Option<i32> {
        self.0.get(&old).map(|field| field.id)
    }

    /// Whether all of the field is still there, with its type.
    fn keeps(&self, field: &Field, before: &Table, after: &Table) -> bool {
        self.0.get(&field.id).is_some_and(|new| {
            new.id == field.id
                && field.ty.children().iter().all(|part| self.keeps(part, before, after))
                && (!field.ty.is_primitive()
                    || from_storage(field, before.properties()) == from_storage(new, after.properties()))
        })
    }
}

fn needed_by(subject: &str, user: String, hint: &str) -> Error {
    SqlState::DEPENDENT_OBJECTS
        .error(format!("cannot drop or change {subject} because {user} depends on it"))
        .with_hint(hint)
}

impl TableAlteration<'_> {
    /// `before` is the table as it was before the statement touched any property.
    pub(super) fn transition(&mut self, before: &Table, schema: Schema, cascade: bool) -> Result<()> {
        let mut successors = Successors(HashMap::new());
        successors.find(&before.schema().fields, &schema.fields, &self.table, false);
        let working_views = self.views_that_work();

        let mut next = schema.clone();
        let identifiers =
            before.schema().identifier_ids().into_iter().map(|id| successors.id(id)).collect::<Option<Vec<_>>>();
        constraints::set_identifiers(&mut next, &identifiers.unwrap_or_default());
        self.table.set_schema(next)?;
        options::check_column_names(&self.table)?;
        self.carry_layout(before, &successors)?;
        self.carry_constraints(before, &successors)?;
        let lost = before.schema().fields.iter().filter(|field| successors.id(field.id).is_none());
        self.keep_rules_of(before, &Vec::from_iter(lost.map(|field| rules::first_id(before, field))))?;
        self.carry_defaults(before, &successors)?;
        self.transaction.put_table(self.table.clone());

        let after = self.environment.after(self.transaction);
        check_still_apply((self.environment, before), (&after, &self.table))?;
        let changed = before.schema().fields.iter().filter(|field| !successors.keeps(field, before, &self.table));
        let changed: Vec<_> = changed.map(|field| field.id).collect();
        check_not_read_by_policies(self.environment, std::slice::from_ref(before.name()), Some(&changed))?;
        for (name, view) in working_views {
            let needed = view.depends_on.iter().filter(|needed| needed.name == *before.name());
            let is_used = |field: &&Field| needed.clone().any(|needed| needed.used.contains(&field.id));
            let lost = before
                .schema()
                .fields
                .iter()
                .filter(is_used)
                .find(|field| !successors.keeps(field, before, &self.table));
            let subject = match lost {
                Some(field) => format!("column \"{}\"", field.name),
                None if view_columns(&after, &name, &view).is_ok() => continue,
                None => format!("that part of \"{}\"", self.own_name()),
            };
            if !cascade {
                let kind = if view.materialized.is_some() { "materialized view" } else { "view" };
                return Err(needed_by(&subject, format!("{kind} {name}"), "Drop the view first, or use CASCADE."));
            }
            for doomed in with_dependents(self.transaction.state(), [&name]) {
                self.notices.push(format!("drop cascades to view {doomed}"));
                self.transaction.drop_relation(&doomed);
            }
        }
        Ok(())
    }

    /// The views over the table, directly or not. One that is already broken is no reason to refuse.
    fn views_that_work(&self) -> Vec<(Name, View)> {
        let now = self.environment.after(self.transaction);
        let state = self.transaction.state();
        let views = with_dependents(state, [self.table.name()]).into_iter().rev().filter_map(|name| {
            let view = state.relations.get(&name)?.definition().filter(|_| name != *self.table.name())?;
            view_columns(&now, &name, view).ok().map(|_| (name, view.clone()))
        });
        views.collect()
    }

    fn carry_layout(&mut self, before: &Table, successors: &Successors) -> Result<()> {
        let follow = |id: &mut i32, user: &str, hint| {
            let name = before.field(*id).map_or("", |field| &field.name);
            *id = successors.id(*id).ok_or_else(|| needed_by(&format!("column \"{name}\""), user.into(), hint))?;
            Result::<_>::Ok(())
        };
        let mut partitioning = before.partitioned_by()?;
        let mut order = before.sorted_by();
        for term in &mut partitioning {
            follow(&mut term.source_id, "the table's partitioning", "Use DROP PARTITION FIELD first.")?;
        }
        for term in &mut order {
            follow(&mut term.source_id, "the table's sort order", "Change sorted_by first.")?;
        }
        if partitioning != before.partitioned_by()? {
            self.table.set_partitioning(&partitioning)?;
        }
        if order != before.sorted_by() {
            self.table.set_sort_order(&order)?;
        }

        let bloom_key = |field: &Field| format!("{}{}", Properties::BLOOM_FILTER_PREFIX, field.name);
        let columns = &before.schema().fields;
        let properties = self.table.properties_mut()?;
        let filters: Vec<_> =
            columns.iter().filter_map(|field| Some((field.id, properties.remove(&bloom_key(field))?))).collect();
        for (id, value) in filters {
            properties
                .extend(successors.0.get(&id).filter(|new| new.ty.is_primitive()).map(|new| (bloom_key(new), value)));
        }
        Ok(())
    }

    /// As in PostgreSQL, a constraint goes with any of its columns.
    fn carry_constraints(&mut self, before: &Table, successors: &Successors) -> Result<()> {
        for (name, mut constraint) in rules::constraints(before)? {
            let columns = &before.schema().fields;
            let key = rules::constraint_key(&name);
            let is_stored = self.table.properties_mut()?.remove(&key).is_some();
            let ids = match &constraint {
                Constraint::Key(key) => key.fields.clone(),
                Constraint::Check(check) => {
                    let used = columns_in_check(self.environment, before, check)
                        .map_err(|error| in_constraint(&name, error))?;
                    used.into_iter().map(|column| columns[column].id).collect()
                }
            };
            let Some(ids) = ids.into_iter().map(|id| successors.id(id)).collect() else {
                self.notices.push(format!("constraint \"{name}\" is dropped with its column"));
                continue;
            };
            match &mut constraint {
                Constraint::Key(key) => key.fields = ids,
                Constraint::Check(check) => {
                    check.sql = with_columns_renamed(&check.sql, |name| {
                        let new = successors.0.get(&columns.iter().find(|field| field.name == name)?.id)?;
                        (new.name != name).then(|| new.name.clone())
                    })?;
                    columns_in_check(self.environment, &self.table, check)
                        .map_err(|error| in_constraint(&name, error))?;
                }
            }
            if is_stored {
                rules::store(&mut self.table, key, &constraint)?;
            }
        }
        Ok(())
    }

    fn carry_defaults(&mut self, before: &Table, successors: &Successors) -> Result<()> {
        for field in &before.schema().fields {
            let Some(new) = successors.0.get(&field.id).filter(|new| new.id != field.id) else { continue };
            let Some(default) = rules::default_of(before, field)? else { continue };
            rules::store(&mut self.table, rules::default_key(new.id), &default)?;
            bind_default(self.environment, &self.table, new).map_err(|error| {
                let message = format!("the default of column \"{}\" does not fit its new type: {error}", field.name);
                SqlState::TYPE_MISMATCH.error(message).with_hint("Drop the default first.")
            })?;
        }
        Ok(())
    }
}

fn in_constraint(name: &str, error: Error) -> Error {
    error
        .state
        .error(format!("check constraint \"{name}\" would not work: {error}"))
        .with_hint("Drop the constraint first.")
}

//! What a role sees in the place of a column: a mask's value, or NULL if the column is not granted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::logical_expr::{Case, Expr, LogicalPlan, Operator};
use tarn_common::Result;
use tarn_common::access::{Mask, Privilege, denied};
use tarn_storage::Table;
use tarn_types::compare::{compare, join_terms};
use tarn_types::{Typed, rules};

use super::guard::GuardedRelation;
use super::{Binder, Output, Relation};

type OnUse = Arc<dyn Fn() + Send + Sync>;

/// A mask that binds someone on the way to a column.
struct ApplicableMask<'a> {
    name: &'a String,
    mask: &'a Mask,
    is_of_tag: bool,
    /// The other column of the same name that it was made for, if not for this one.
    successor: Option<i32>,
}

/// Every name that a column has had, by the id that its controls know it by.
fn names_of(table: &Table, id: i32) -> BTreeSet<&String> {
    let fields = table.schemas().flat_map(|schema| &schema.fields);
    fields.filter(|field| rules::first_id(table, field) == id).map(|field| &field.name).collect()
}

impl<'q> Binder<'q> {
    /// For each column of a version, the masked columns that have taken its place under one of its names.
    pub(crate) fn successors(&self, guarded: &GuardedRelation, version: &Table) -> BTreeMap<i32, Vec<i32>> {
        let is_past = version.branch().is_none();
        let masked = BTreeSet::from_iter(self.masked_columns(guarded).map(|(id, _)| id));
        if masked.iter().all(|id| !is_past && guarded.ids.contains(id)) {
            return BTreeMap::new();
        }
        // An open transaction's metadata may be older than the masked column.
        let environment = self.environment.for_policy(self.context.zone);
        let today = environment.name_of(version.uuid(), version.name()).and_then(|name| environment.load_table(&name));
        let today = today.as_ref().unwrap_or(version);
        let successors_of = |own: i32, name: &String| {
            let names = names_of(today, own);
            let is_dropped = today.schema().fields.iter().all(|field| rules::first_id(today, field) != own);
            let succeeds = |other: &i32| {
                let their_names = names_of(today, *other);
                let is_later = *other > own && !guarded.ids.contains(other);
                // `RESTORE` can bring a column back in the place of a masked one.
                is_later && their_names.contains(name)
                    || !their_names.is_disjoint(&names)
                        && (is_dropped || is_later && (is_past || version.field(*other).is_none()))
            };
            masked.iter().copied().filter(|other| *other != own).filter(succeeds).collect()
        };
        let columns = guarded.ids.iter().zip(&version.schema().fields);
        columns.map(|(id, field)| (*id, successors_of(*id, &field.name))).collect()
    }

    /// Present or dropped, each with its mask's name.
    fn masked_columns<'a>(&'a self, guarded: &'a GuardedRelation) -> impl Iterator<Item = (i32, &'a String)> {
        let controls = guarded.controls;
        let tagged = controls.tags.iter().filter_map(|(column, _)| *column);
        let all = controls.masks.values().map(|mask| mask.column).chain(tagged);
        all.filter_map(|id| Some((id, self.rules().mask(&self.rights.bound, controls, id)?.0)))
    }

    /// The masked columns that this version lacks.
    pub(crate) fn absent_masked_columns<'a>(
        &'a self,
        guarded: &'a GuardedRelation,
    ) -> impl Iterator<Item = (i32, &'a String)> {
        self.masked_columns(guarded).filter(|(id, _)| !guarded.ids.contains(id))
    }

    /// Each role's own, without repeats.
    fn coverings<'a>(&'a self, guarded: &'a GuardedRelation, id: i32) -> Vec<ApplicableMask<'a>> {
        let mut all = Vec::<ApplicableMask>::new();
        for role in &self.rights.bound {
            let successors = guarded.successors.get(&id).into_iter().flatten().copied().map(Some);
            let found = [None].into_iter().chain(successors).find_map(|successor| {
                let (name, mask, is_of_tag) = self.rules().mask(&[*role], guarded.controls, successor.unwrap_or(id))?;
                Some(ApplicableMask { name, mask, is_of_tag, successor })
            });
            all.extend(found.filter(|found| all.iter().all(|own| !std::ptr::eq(own.mask, found.mask))));
        }
        all
    }

    /// It is NULL where the mask does not fit this version of the row.
    fn masked_value(
        &self,
        guarded: &GuardedRelation,
        row: &[Output],
        position: usize,
        covering: &ApplicableMask,
    ) -> Result<Typed> {
        let ty = &row[position].ty;
        let value = match covering.successor {
            _ if covering.is_of_tag => self.mask_of_tag(guarded, &row[position], covering.mask)?,
            None => self.clause(guarded, row, &covering.mask.value, ty)?,
            Some(successor) => {
                let mut as_later = guarded.clone();
                match guarded.ids.iter().position(|id| *id == successor) {
                    Some(other) => as_later.ids.swap(position, other),
                    None => as_later.ids[position] = successor,
                }
                let value = self.clause(&as_later, row, &covering.mask.value, ty);
                value.or_else(|_| self.context.interrupt.check().map(|()| None))?
            }
        };
        value.map_or_else(|| Typed::null(ty.clone()), Ok)
    }

    /// Of several roles' masks, the one that shows least: whose value every other role could work out from what it
    /// sees itself. It is NULL if there is none. `plan` gains the columns that the value needs.
    fn strictest(
        &self,
        guarded: &GuardedRelation,
        plan: &mut LogicalPlan,
        row: &[Output],
        position: usize,
        coverings: &[ApplicableMask],
    ) -> Result<Typed> {
        let values = coverings.iter().map(|covering| self.masked_value(guarded, row, position, covering));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        if values.len() == 1 {
            return Ok(values.remove(0));
        }
        let (extended, columns) =
            self.extend(plan.clone(), "masked", values.into_iter().map(|own| own.expr).collect())?;
        *plan = extended;
        let ty = &row[position].ty;
        let seen: Vec<_> = columns.into_iter().map(|column| Output { column, ..row[position].clone() }).collect();
        let mut cases = Vec::new();
        for (covering, own) in coverings.iter().zip(&seen) {
            let mut terms = Vec::new();
            for other in seen.iter().filter(|other| other.column != own.column) {
                let mut others_row = row.to_vec();
                others_row[position] = other.clone();
                let derived = self.masked_value(guarded, &others_row, position, covering)?;
                // A type that has no equality cannot show that.
                let Ok(is_same) = compare(self.context, derived, Operator::Eq, own.value()) else {
                    return Typed::null(ty.clone());
                };
                terms.push(is_same.expr);
            }
            cases.push((Box::new(join_terms(terms, Operator::And)), Box::new(own.value().expr)));
        }
        Ok(Typed::new(Expr::Case(Case::new(None, cases, None)), ty.clone()))
    }

    fn note_on_use(&self, labels: Vec<String>, reads_tables: bool) -> OnUse {
        let sources = self.environment.sources.clone();
        Arc::new(move || {
            let mut sources = sources.lock();
            sources.policies.extend(labels.iter().cloned());
            sources.is_masked = true;
            sources.is_fenced |= reads_tables;
        })
    }

    /// Puts each mask in its column's place. A column that is not granted becomes NULL, and is an error to use.
    pub(crate) fn visible_columns(&self, guarded: &GuardedRelation, rows: Relation) -> Result<Relation> {
        let rules = self.rules();
        let table = &guarded.name;
        let mut replaced = Vec::new();
        let Relation { mut plan, mut columns } = rows;
        for (position, column) in columns.iter().enumerate() {
            let id = guarded.ids.get(position).copied();
            let coverings = id.map_or_else(Vec::new, |id| self.coverings(guarded, id));
            // What a version has past the table's columns is part of the whole table.
            if !rules.allows(self.rights.holder, Privilege::Select, guarded.controls, id)
                && (id.is_some() || column.is_system)
            {
                let denial = self.denial.clone();
                let error = denied(format!("for column {} of table {}", column.name, table.name));
                let on_use: OnUse = Arc::new(move || _ = denial.set(error.clone()));
                replaced.push((position, Typed::null(column.ty.clone())?, on_use));
            } else if guarded.repeating.contains(&column.name) && rules.masks_any(&self.rights.bound, guarded.controls)
            {
                let on_use = self.note_on_use(vec![format!("the masks on {table}")], false);
                replaced.push((position, Typed::null(column.ty.clone())?, on_use));
            } else if !coverings.is_empty() {
                let value = self.strictest(guarded, &mut plan, &columns, position, &coverings)?;
                let labels = coverings.iter().map(|own| format!("mask {} on {table}", own.name)).collect();
                let reads_tables = coverings.iter().any(|own| !own.mask.value.depends_on.is_empty());
                replaced.push((position, value, self.note_on_use(labels, reads_tables)));
            }
        }
        let (plan, shown) =
            self.extend(plan, "shown", replaced.iter().map(|(_, value, _)| value.expr.clone()).collect())?;
        for ((position, _, on_use), column) in replaced.into_iter().zip(shown) {
            (columns[position].column, columns[position].on_use) = (column, Some(on_use));
        }
        Ok(Relation { plan, columns })
    }
}

//! The constraints that went with a dropped column. They are kept, so that a `RESTORE` which brings the column back
//! brings them too.

use serde::{Deserialize, Serialize};
use tarn_binder::columns_in_check;
use tarn_common::{Result, SqlState};
use tarn_parser::with_columns_renamed;
use tarn_storage::{Field, Table};
use tarn_types::rules::{self, Constraint, first_id};

use super::TableAlteration;
use crate::command::constraints;

const CONSTRAINT_PREFIX: &str = "tarn.dropped-constraint.";

/// Holds whether the column was `NOT NULL`, and shows that its constraints were kept.
fn column_key(first_id: i32) -> String {
    format!("tarn.dropped-column.{first_id}")
}

#[derive(Serialize, Deserialize)]
struct DroppedConstraint {
    name: String,
    constraint: Constraint,
    /// The first id of each that it uses, and its name then.
    columns: Vec<(i32, String)>,
}

/// By the id that it first had.
pub(super) fn column_of(table: &Table, id: i32) -> Option<&Field> {
    table.schema().fields.iter().find(|field| first_id(table, field) == id)
}

impl TableAlteration<'_> {
    /// `lost` are the first ids of columns that `before` has.
    pub(super) fn keep_rules_of(&mut self, before: &Table, lost: &[i32]) -> Result<()> {
        let fields = &before.schema().fields;
        for field in lost.iter().filter_map(|id| column_of(before, *id)) {
            rules::store(&mut self.table, column_key(first_id(before, field)), &field.required)?;
        }
        for (name, constraint) in rules::constraints(before)?.into_iter().filter(|_| !lost.is_empty()) {
            let positions = match &constraint {
                Constraint::Key(key) => rules::positions(before, &key.fields).unwrap_or_default(),
                Constraint::Check(check) => columns_in_check(self.environment, before, check)?,
            };
            let used = positions.into_iter().map(|position| &fields[position]);
            let columns = Vec::from_iter(used.map(|field| (first_id(before, field), field.name.clone())));
            if columns.iter().any(|(id, _)| lost.contains(id)) {
                let ids = Vec::from_iter(columns.iter().map(|(id, _)| id.to_string())).join("-");
                let key = format!("{CONSTRAINT_PREFIX}{ids}.{name}");
                rules::store(&mut self.table, key, &DroppedConstraint { name, constraint, columns })?;
            }
        }
        Ok(())
    }

    /// Whether a dropped column was `NOT NULL`. If an earlier version or another engine dropped it, its rules are first
    /// taken from the last metadata file that had it.
    pub(super) async fn recall_column(&mut self, id: i32, name: &str) -> Result<bool> {
        let mut commits = 0;
        loop {
            if let Some(required) = self.table.properties().get(&column_key(id)) {
                return Ok(required == "true");
            }
            commits += 1;
            let Some(earlier) = self.table.before_commits(commits).await? else {
                let message =
                    format!("cannot bring back column \"{name}\", because its constraints are no longer known");
                let hint = "Copy the version instead, with CREATE TABLE ... AS SELECT * FROM ... FOR VERSION AS OF ...";
                return Err(SqlState::WRONG_STATE.error(message).with_hint(hint));
            };
            if column_of(&earlier, id).is_some() {
                self.keep_rules_of(&earlier, &[id])?;
            }
        }
    }

    /// For the columns with these first ids, which the table has again. A constraint waits until all of its are back.
    pub(super) fn reinstate_rules_of(&mut self, returned: &[i32]) -> Result<()> {
        let kept = self.table.properties().iter().filter(|(key, _)| key.starts_with(CONSTRAINT_PREFIX));
        let kept = kept.map(|(key, text)| Ok((key.clone(), rules::read::<DroppedConstraint>(&self.table, key, text)?)));
        for (key, dropped) in kept.collect::<Result<Vec<_>>>()? {
            let columns: Option<Vec<_>> =
                dropped.columns.iter().map(|(id, _)| column_of(&self.table, *id).cloned()).collect();
            if let Some(columns) = columns.filter(|_| dropped.columns.iter().any(|(id, _)| returned.contains(id))) {
                self.table.properties_mut()?.remove(&key);
                self.reinstate(dropped, &columns)?;
            }
        }
        for id in returned {
            self.table.properties_mut()?.remove(&column_key(*id));
        }
        Ok(())
    }

    /// `columns` are those that it uses, as they are now.
    fn reinstate(&mut self, dropped: DroppedConstraint, columns: &[Field]) -> Result<()> {
        let mut constraint = dropped.constraint;
        let name = constraints::free_name(&self.table, dropped.name)?;
        match &mut constraint {
            Constraint::Check(check) => {
                check.sql = with_columns_renamed(&check.sql, |then| {
                    let now = &columns[dropped.columns.iter().position(|(_, own)| own == then)?].name;
                    (now != then).then(|| now.clone())
                })?;
            }
            Constraint::Key(key) => {
                key.fields = columns.iter().map(|field| field.id).collect();
                if key.primary && rules::primary_key(&self.table)?.is_some() {
                    key.primary = false;
                    self.notices
                        .push(format!("\"{name}\" comes back as a unique key, because there is another primary key"));
                }
            }
        }
        constraints::store(&mut self.table, &name, &constraint)
    }
}

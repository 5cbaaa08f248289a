//! Privileges, row policies and masks, put directly over each table and beneath all that a user wrote.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use tarn_storage::{Name, Snapshot, TEMPORARY_SCHEMA, Table, View};

use super::select::filtered;
use super::{Binder, Environment, Output, Relation, missing_controls};
use crate::access::{Caller, Clause, Controls, Key, Policy, Privilege, RoleId, Rules, Standing, denied};
use crate::operators::Fence;
use crate::postgres::compare::join_terms;
use crate::postgres::{Typed, rules};
use crate::{Result, SqlState};

/// Under whose rules the text that is being bound reads.
#[derive(Clone)]
pub(super) struct Rights {
    /// Whose privileges count: the caller's, or in a view its owner's.
    pub holder: RoleId,
    /// Everyone on the way here whom a policy could bind.
    pub bound: Vec<RoleId>,
}

impl Rights {
    pub(super) fn of(caller: &Caller) -> Self {
        Self::of_role(&caller.rules, caller.login).handed_to(&caller.rules, caller.role)
    }

    pub(super) fn of_role(rules: &Rules, role: RoleId) -> Self {
        Self { holder: role, bound: Vec::new() }.handed_to(rules, role)
    }

    pub(super) fn handed_to(mut self, rules: &Rules, holder: RoleId) -> Self {
        self.bound.extend((!rules.is_superuser(holder) && !self.bound.contains(&holder)).then_some(holder));
        Self { holder, ..self }
    }
}

/// A table or view, with what is set on it.
#[derive(Clone)]
pub(super) struct Guarded<'a> {
    pub name: Name,
    pub controls: &'a Controls,
    /// Of its first columns. Any after those are system columns.
    pub ids: Vec<i32>,
    /// The names of those that repeat the values of others.
    pub repeating: Vec<String>,
}

impl Environment {
    /// `None` for a temporary one, which is all the connection's own.
    pub(crate) fn controls(&self, name: &Name, identity: &str) -> Option<&Controls> {
        (name.schema != TEMPORARY_SCHEMA).then(|| self.context.caller().rules.relation(identity))
    }

    pub(crate) fn check_schema(&self, role: RoleId, privilege: Privilege, schema: &str) -> Result<()> {
        let rules = &self.context.caller().rules;
        match schema == TEMPORARY_SCHEMA || rules.allows(role, privilege, rules.schema(schema), None) {
            true => Ok(()),
            false => Err(denied(format!("for schema {schema}"))),
        }
    }
}

/// Whether a table's counts and sizes tell the caller nothing of hidden rows.
pub(crate) fn sees_counts(environment: &Environment, table: &Table) -> bool {
    let (caller, name) = (environment.context.caller(), table.name());
    let may_read =
        |view| environment.describing_views(|| Binder::new(environment).check_may_read_rollup(name, view)).is_ok();
    caller.is_superuser()
        || environment.controls(name, table.uuid()).is_none_or(|controls| caller.sees_all_rows(controls))
            && environment.context.objects.state.rollup(name).is_none_or(|view| !environment.is_probe && may_read(view))
}

impl<'q> Binder<'q> {
    pub(super) fn rules(&self) -> &'q Rules {
        &self.context.objects.caller.rules
    }

    /// `None` if nothing can restrict it.
    pub(super) fn guarded(
        &self,
        name: &Name,
        identity: &str,
        ids: impl FnOnce() -> Vec<i32>,
    ) -> Result<Option<Guarded<'q>>> {
        let controls = self.environment.controls(name, identity).filter(|_| !self.rights.bound.is_empty());
        let Some(controls) = controls else { return Ok(None) };
        self.environment.check_schema(self.rights.holder, Privilege::Usage, &name.schema)?;
        let mut sources = self.environment.sources.lock();
        sources.roles.extend(&self.rights.bound);
        sources.keys.extend([Key::Schema(&name.schema), Key::Relation(identity)].map(Key::text));
        Ok(Some(Guarded { name: name.clone(), controls, ids: ids(), repeating: Vec::new() }))
    }

    pub(super) fn guarded_table(&self, table: &Table) -> Result<Option<Guarded<'q>>> {
        let guarded = self.guarded(table.name(), table.uuid(), || rules::first_ids(table))?;
        let Some(guarded) = guarded.clone().filter(|_| table.external().is_some()) else { return Ok(guarded) };
        // Its engine may have renamed the column, or given it a new id, and its values would show unmasked.
        let tagged = guarded.controls.tags.iter().filter_map(|(column, _)| *column);
        let mut lost = guarded
            .controls
            .masks
            .values()
            .map(|mask| mask.column)
            .chain(tagged)
            .filter(|id| !guarded.ids.contains(id));
        if let Some((mask, ..)) = lost.find_map(|id| self.rules().mask(&self.rights.bound, guarded.controls, id)) {
            return Err(denied(format!("for this version of {}, which lacks the column of mask {mask}", guarded.name))
                .with_hint("Its owner can drop the mask and create it again, or the table if a tag is what is lost."));
        }
        let repeating = table.schema().fields.iter().map(|field| &field.name).filter(|name| table.repeats_others(name));
        Ok(Some(Guarded { repeating: repeating.cloned().collect(), ..guarded }))
    }

    /// Comes before any version is looked for, because that error would tell of the table's history.
    pub(super) fn check_may_read(&self, name: &Name, identity: &str) -> Result<()> {
        if let Some(Guarded { controls, .. }) = self.guarded(name, identity, Vec::new)? {
            if !self.rules().allows_on_any_column(self.rights.holder, Privilege::Select, controls) {
                return Err(denied(format!("for table {}", name.name)));
            }
            let sees_all = |role: &RoleId| self.rules().allows(*role, Privilege::Select, controls, None);
            self.borrows_rights.set(self.borrows_rights.get() || !self.rights.bound.iter().all(sees_all));
        }
        match self.environment.controls(name, identity).and_then(|controls| controls.status.as_ref()) {
            Some(_) if !self.environment.heeds_contracts() => Ok(()),
            Some(status) if status.standing != Standing::Stale => Err(SqlState::DENIED.error(status.of(name))),
            status => {
                status.inspect(|status| self.context.notice(status.of(name)));
                Ok(())
            }
        }
    }

    pub(super) fn check_may_read_table(&self, name: &Name) -> Result<()> {
        let table = self.environment.load_table(name)?;
        self.check_may_read(name, table.uuid())?;
        self.check_is_ready(&table)
    }

    pub(super) fn check_is_ready(&self, table: &Table) -> Result<()> {
        let name = table.name();
        let is_exempt = || name.schema == TEMPORARY_SCHEMA || self.context.objects.state.rollup(name).is_some();
        if !self.context.caller().needs_ready_tables || !self.environment.heeds_contracts() || is_exempt() {
            return Ok(());
        }
        // The answer depends on the time, whatever the versions.
        self.context.note_unrepeatable();
        match missing_controls(table)?.join(", ") {
            missing if missing.is_empty() => Ok(()),
            missing => Err(denied(format!("for table {}: it is not ready, for lack of {missing}", name.name))
                .with_hint("system.tables shows which tables are agent_ready.")),
        }
    }

    pub(super) fn hides_rows(&self, guarded: &Guarded) -> bool {
        self.rights.bound.iter().any(|role| self.rules().hides_rows(*role, guarded.controls))
    }

    /// For what shows a table's statistics.
    pub(super) fn check_sees_everything(&self, table: &Table, what: &dyn std::fmt::Display) -> Result<()> {
        match self.guarded_table(table)? {
            Some(own)
                if self.hides_rows(&own)
                    || self.rules().masks_any(&self.rights.bound, own.controls)
                    || !self.rules().allows(self.rights.holder, Privilege::Select, own.controls, None) =>
            {
                Err(denied(format!("for {what}, which would show hidden rows or columns of {}", own.name.name)))
            }
            _ => Ok(()),
        }
    }

    /// A rollup's rows were computed from whole tables, so only those whom nothing binds there may read them.
    pub(super) fn check_may_read_rollup(&self, name: &Name, view: &View) -> Result<()> {
        if self.rights.bound.is_empty() && !self.rules().has_statuses || self.environment.is_under_past_rules() {
            return Ok(());
        }
        let environment = self.environment.for_probe();
        let (name, view) = match &view.materialized {
            Some(own) if self.environment.viewpoint.pins.is_some() => {
                let name = match environment.name_of(&own.table_uuid, name) {
                    Err(_) if self.rights.bound.is_empty() => return Ok(()),
                    found => found?,
                };
                (name.clone(), environment.context.objects.view(&name).unwrap_or(view))
            }
            _ => (name.clone(), view),
        };
        let binder = Binder { rights: self.rights.clone(), depth: self.depth, ..Binder::new(&environment) };
        match binder.expand_view(&name, view) {
            Err(error) if error.state == SqlState::DENIED || !self.rights.bound.is_empty() => return Err(error),
            _ => {}
        }
        let found = environment.sources.lock().clone();
        if let Some(policy) = found.policies.first() {
            return Err(denied(format!("for materialized view {}, whose rows are not subject to {policy}", name.name))
                .with_hint("Query its tables instead."));
        }
        // A replay heeds no other status.
        for table in found.tables.iter().filter(|_| self.environment.viewpoint.pins.is_some()) {
            let status = self.rules().relation(table.uuid()).status.as_ref();
            if let Some(status) = status.filter(|status| status.standing == Standing::Blocked) {
                return Err(SqlState::DENIED.error(status.of(table.name())));
            }
        }
        let mut sources = self.environment.sources.lock();
        sources.roles.extend(found.roles);
        sources.keys.extend(found.keys);
        Ok(())
    }

    /// Rows that a rollup stored before a view beneath it was replaced come from tables that its query no longer shows.
    pub(super) fn check_may_read_stored_rows(&self, table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<()> {
        let (rules, bound, name) = (self.rules(), &self.rights.bound, table.name());
        if bound.is_empty()
            || self.environment.is_under_past_rules()
            || self.context.objects.state.rollup(name).is_none()
        {
            return Ok(());
        }
        let binds = |uuid: &str| {
            let controls = rules.relation(uuid);
            rules.masks_any(bound, controls) || bound.iter().any(|role| rules.hides_rows(*role, controls))
        };
        let today = self.environment.for_probe();
        match today.services.has_former_rows(&today, &today.name_of(table.uuid(), name)?, snapshots, &binds) {
            true => Err(denied(format!(
                "for these rows of materialized view {}, which an earlier query made from a table with policies",
                name.name
            ))
            .with_hint("Refresh it, and read its present.")),
            false => Ok(()),
        }
    }

    /// What the row policies for `command` demand of `row`. `None` if none binds.
    pub(super) fn policy_condition(
        &self,
        guarded: &Guarded,
        row: &[Output],
        command: Privilege,
        clause_of: fn(&Policy) -> Option<&Clause>,
    ) -> Result<Option<Expr>> {
        let (rules, table, mut terms) = (self.rules(), &guarded.name, Vec::new());
        let bound = self.rights.bound.iter().filter(|role| rules.hides_rows(**role, guarded.controls));
        let names_for = |role: &RoleId| {
            let own = guarded.controls.policies.iter().filter(|(_, policy)| {
                policy.command.is_none_or(|own| own == command) && rules.names_any(*role, &policy.roles)
            });
            own.map(|(name, _)| name).collect::<Vec<_>>()
        };
        for names in bound.map(names_for).collect::<BTreeSet<_>>() {
            let mut permitted = Vec::new();
            for (name, policy) in names.into_iter().map(|name| (name, &guarded.controls.policies[name])) {
                let Some(clause) = clause_of(policy) else { continue };
                self.environment.sources.lock().policies.insert(format!("policy {name} on {table}"));
                let Some(holds) = self.clause(guarded, row, clause, &crate::SqlType::Bool)? else {
                    return Err(denied(format!(
                        "for this version of {table}, which lacks a column that policy {name} uses"
                    )));
                };
                if policy.is_restrictive { &mut terms } else { &mut permitted }.push(holds.expr);
            }
            if permitted.is_empty() {
                self.environment.sources.lock().policies.insert(format!("row security on {table}"));
                permitted.push(lit(false));
            }
            terms.push(join_terms(permitted, Operator::Or));
        }
        Ok((!terms.is_empty()).then(|| join_terms(terms, Operator::And)))
    }

    /// Only the rows that each of `commands` may reach.
    pub(super) fn visible_rows(&self, guarded: &Guarded, rows: Relation, commands: &[Privilege]) -> Result<Relation> {
        let mut terms = Vec::new();
        for command in commands {
            terms.extend(self.policy_condition(guarded, &rows.columns, *command, |policy| policy.using.as_ref())?);
        }
        if terms.is_empty() {
            return Ok(rows);
        }
        let plan = filtered(rows.plan, join_terms(terms, Operator::And))?;
        self.fenced(&guarded.name, Relation { plan, ..rows })
    }

    fn fenced(&self, name: &Name, rows: Relation) -> Result<Relation> {
        self.environment.sources.lock().is_fenced = true;
        let inside = self.project(rows.plan.clone(), rows.values())?;
        let fence = Fence::new(name.to_string(), inside.plan, self.environment.planner.clone());
        let plan = self.environment.scan_of("visible", Arc::new(fence))?;
        let columns = rows.columns.into_iter().zip(plan.schema().columns());
        Ok(Relation { columns: columns.map(|(own, column)| Output { column, key: None, ..own }).collect(), plan })
    }

    /// For a view through which someone reads a table that they could not read themselves.
    pub(super) fn fenced_if_it_hides_rows(&self, name: &Name, rows: Relation) -> Result<Relation> {
        use LogicalPlan::{Aggregate, Projection, Sort, TableScan, Union};
        let hides =
            |node: &LogicalPlan| Ok(!matches!(node, Projection(_) | TableScan(_) | Sort(_) | Union(_) | Aggregate(_)));
        if rows.plan.exists(hides)? { self.fenced(name, rows) } else { Ok(rows) }
    }

    /// Puts each mask in its column's place. A column that is not granted becomes NULL, and is an error to use.
    pub(super) fn visible_columns(&self, guarded: &Guarded, rows: Relation) -> Result<Relation> {
        let (rules, table, mut replaced) = (self.rules(), &guarded.name, Vec::new());
        for (position, column) in rows.columns.iter().enumerate() {
            let id = guarded.ids.get(position).copied();
            // What a version has past the table's columns is part of the whole table.
            if !rules.allows(self.rights.holder, Privilege::Select, guarded.controls, id)
                && (id.is_some() || column.is_system)
            {
                let (denial, error) =
                    (self.denial.clone(), denied(format!("for column {} of table {}", column.name, table.name)));
                let on_use: Arc<dyn Fn() + Send + Sync> = Arc::new(move || _ = denial.set(error.clone()));
                replaced.push((position, Typed::null(column.ty.clone())?, on_use));
            } else if guarded.repeating.contains(&column.name) && rules.masks_any(&self.rights.bound, guarded.controls)
            {
                let (sources, label) = (self.environment.sources.clone(), format!("the masks on {table}"));
                let on_use = Arc::new(move || _ = sources.lock().policies.insert(label.clone()));
                replaced.push((position, Typed::null(column.ty.clone())?, on_use));
            } else if let Some(id) = id
                && let Some((name, mask, is_of_tag)) = rules.mask(&self.rights.bound, guarded.controls, id)
            {
                let value = match is_of_tag {
                    true => self.mask_of_tag(guarded, column, mask)?,
                    false => self.clause(guarded, &rows.columns, &mask.value, &column.ty)?,
                };
                let (sources, label) = (self.environment.sources.clone(), format!("mask {name} on {table}"));
                let reads_tables = !mask.value.depends_on.is_empty();
                let on_use = Arc::new(move || {
                    let mut sources = sources.lock();
                    sources.policies.insert(label.clone());
                    sources.is_fenced |= reads_tables;
                });
                replaced.push((position, value.map_or_else(|| Typed::null(column.ty.clone()), Ok)?, on_use));
            }
        }
        let (plan, shown) =
            self.extend(rows.plan, "shown", replaced.iter().map(|(_, value, _)| value.expr.clone()).collect())?;
        let mut columns = rows.columns;
        for ((position, _, on_use), column) in replaced.into_iter().zip(shown) {
            (columns[position].column, columns[position].on_use) = (column, Some(on_use));
        }
        Ok(Relation { plan, columns })
    }

    /// Fails if a column that is not granted has been used.
    pub(super) fn check_columns_used(&self) -> Result<()> {
        self.denial.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(super) fn check_may_read_files(&self) -> Result<()> {
        self.environment.sources.lock().roles.extend(&self.rights.bound);
        self.rules().check_may_use_files(self.rights.holder, crate::access::READS_FILES)
    }
}

//! Enforces privileges and row policies, directly over each table and beneath all that a user wrote.
//!
//! - Privileges are checked for the caller, or inside a view for its owner. Policies apply for the caller and for each
//!   view owner on the way, so a view does not lift them. `Rights` tracks both.
//! - For each of those roles, permissive policies are joined by `OR` and restrictive ones by `AND`, as in PostgreSQL. A
//!   role under row security that has no permissive policy sees no rows.
//! - The filtered table becomes a `Fence`: a security barrier that is planned apart, so that a user's expression cannot
//!   run on a hidden row. Its scans are concealed, so that their costs and counts do not reveal one either.
//! - Privileges are checked before a version is looked up, because that error would reveal the table's history.
//! - The roles and records that decided access are noted in `Sources`, so that a stored result can be withdrawn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use tarn_common::access::{Caller, Clause, Controls, Key, Policy, Privilege, RoleId, Rules, StatusKind, denied};
use tarn_common::{Result, SqlState};
use tarn_plan::Fence;
use tarn_plan::build::filtered;
use tarn_sources::scan::Hidden;
use tarn_storage::{Name, Snapshot, TEMPORARY_SCHEMA, Table, View};
use tarn_types::compare::join_terms;
use tarn_types::rules;

use super::{Binder, Environment, Output, Relation, missing_controls};

/// The roles whose privileges and policies apply to the text that is being bound.
#[derive(Clone)]
pub(crate) struct Rights {
    /// Whose privileges count: the caller's, or in a view its owner's.
    pub holder: RoleId,
    /// Everyone on the way here whom a policy could bind.
    pub bound: Vec<RoleId>,
    /// A view on the way here whose reader lacks `HISTORY` on it.
    pub present_only: Option<Name>,
}

impl Rights {
    pub(crate) fn of(caller: &Caller) -> Self {
        Self::of_role(&caller.rules, caller.login).handed_to(&caller.rules, caller.role)
    }

    pub(crate) fn of_role(rules: &Rules, role: RoleId) -> Self {
        Self { holder: role, bound: Vec::new(), present_only: None }.handed_to(rules, role)
    }

    pub(crate) fn handed_to(mut self, rules: &Rules, holder: RoleId) -> Self {
        self.bound.extend((!rules.is_superuser(holder) && !self.bound.contains(&holder)).then_some(holder));
        Self { holder, ..self }
    }
}

/// A table or view, with what is set on it.
#[derive(Clone)]
pub(crate) struct GuardedRelation<'a> {
    pub name: Name,
    pub controls: &'a Controls,
    /// Of its first columns. Any after those are system columns.
    pub ids: Vec<i32>,
    /// The names of those that repeat the values of others.
    pub repeating: Vec<String>,
    /// In an old version, the masked columns that have since had each one's name.
    pub successors: BTreeMap<i32, Vec<i32>>,
}

impl Environment {
    /// `None` for a temporary one, which is all the connection's own.
    pub fn controls(&self, name: &Name, identity: &str) -> Option<&Controls> {
        (name.schema != TEMPORARY_SCHEMA).then(|| self.context.caller().rules.relation(identity))
    }

    /// Whether the caller itself may read a table's past. What it is told of a cost is the same through any view.
    pub(crate) fn sees_history(&self, table: &Table) -> bool {
        let caller = self.context.caller();
        let controls = self.controls(table.name(), table.uuid());
        controls.is_none_or(|controls| caller.rules.allows(caller.role, Privilege::History, controls, None))
    }

    /// Conceals the table's scans if its files hold deleted rows that the caller may not see, and says whether they do.
    pub async fn conceal_deleted_rows(&self, table: &Table) -> Result<bool> {
        let is_hidden = !self.sees_history(table) && table.may_hold_deleted_rows().await?;
        if is_hidden {
            self.scan.meter.conceal(&table.name().to_string(), Hidden::DeletedRows);
        }
        Ok(is_hidden)
    }

    pub fn check_schema(&self, role: RoleId, privilege: Privilege, schema: &str) -> Result<()> {
        let rules = &self.context.caller().rules;
        match schema == TEMPORARY_SCHEMA || rules.allows(role, privilege, rules.schema(schema), None) {
            true => Ok(()),
            false => Err(denied(format!("for schema {schema}"))),
        }
    }
}

fn lacks_history(name: &Name) -> tarn_common::Error {
    denied(format!("for the past versions, tags and branches of {}", name.name))
        .with_hint(format!("Its owner can GRANT HISTORY ON {name}."))
}

/// Whether a table's counts and sizes tell the caller nothing of hidden rows.
pub fn sees_counts(environment: &Environment, table: &Table) -> bool {
    let caller = environment.context.caller();
    let name = table.name();
    let may_read =
        |view| environment.describing_views(|| Binder::new(environment).check_may_read_rollup(name, view)).is_ok();
    caller.is_superuser()
        || environment.controls(name, table.uuid()).is_none_or(|controls| caller.sees_all_rows(controls))
            && environment.context.objects.state.rollup(name).is_none_or(|view| !environment.is_probe && may_read(view))
}

impl<'q> Binder<'q> {
    pub(crate) fn rules(&self) -> &'q Rules {
        &self.context.objects.caller.rules
    }

    /// `None` if nothing can restrict it.
    pub(crate) fn guarded(
        &self,
        name: &Name,
        identity: &str,
        ids: impl FnOnce() -> Vec<i32>,
    ) -> Result<Option<GuardedRelation<'q>>> {
        self.environment.sources.lock().keys.insert(Key::Relation(identity).text());
        let controls = self.environment.controls(name, identity).filter(|_| !self.rights.bound.is_empty());
        let Some(controls) = controls else { return Ok(None) };
        self.environment.check_schema(self.rights.holder, Privilege::Usage, &name.schema)?;
        let mut sources = self.environment.sources.lock();
        sources.roles.extend(&self.rights.bound);
        sources.keys.insert(Key::Schema(&name.schema).text());
        Ok(Some(GuardedRelation {
            name: name.clone(),
            controls,
            ids: ids(),
            repeating: Vec::new(),
            successors: BTreeMap::new(),
        }))
    }

    pub(crate) fn guarded_table(&self, table: &Table) -> Result<Option<GuardedRelation<'q>>> {
        let Some(guarded) = self.guarded(table.name(), table.uuid(), || rules::first_ids(table))? else {
            return Ok(None);
        };
        if table.external().is_none() {
            return Ok(Some(GuardedRelation { successors: self.successors(&guarded, table), ..guarded }));
        }
        // Its engine may have renamed the column, or given it a new id, and its values would show unmasked.
        if let Some((_, mask)) = self.absent_masked_columns(&guarded).next() {
            return Err(denied(format!("for this version of {}, which lacks the column of mask {mask}", guarded.name))
                .with_hint("Its owner can drop the mask and create it again, or the table if a tag is what is lost."));
        }
        let repeating = table.schema().fields.iter().map(|field| &field.name).filter(|name| table.repeats_others(name));
        Ok(Some(GuardedRelation { repeating: repeating.cloned().collect(), ..guarded }))
    }

    /// Comes before any version is looked for, because that error would tell of the table's history.
    pub(crate) fn check_may_read(&self, name: &Name, identity: &str) -> Result<()> {
        if let Some(GuardedRelation { controls, .. }) = self.guarded(name, identity, Vec::new)? {
            if !self.rules().allows_on_any_column(self.rights.holder, Privilege::Select, controls) {
                return Err(denied(format!("for table {}", name.name)));
            }
            let sees_all = |role: &RoleId| self.rules().allows(*role, Privilege::Select, controls, None);
            self.borrows_rights.set(self.borrows_rights.get() || !self.rights.bound.iter().all(sees_all));
        }
        match self.environment.controls(name, identity).and_then(|controls| controls.status.as_ref()) {
            Some(_) if !self.environment.heeds_contracts() => Ok(()),
            Some(status) if status.standing != StatusKind::Stale => Err(SqlState::DENIED.error(status.of(name))),
            status => {
                status.inspect(|status| self.context.notice(status.of(name)));
                Ok(())
            }
        }
    }

    /// For a version that the text names. Comes before that is looked for, as [`Self::check_may_read`] does.
    pub(crate) fn check_may_read_history(&self, table: &Table) -> Result<()> {
        let guarded = self.guarded(table.name(), table.uuid(), Vec::new)?;
        match guarded.filter(|_| !self.environment.is_under_past_rules()) {
            Some(own) if !self.rules().allows(self.rights.holder, Privilege::History, own.controls, None) => {
                Err(lacks_history(&own.name))
            }
            _ => Ok(()),
        }
    }

    /// For a version that the session's settings choose. The owner of a view on the way has not chosen it.
    pub(crate) fn check_may_travel_in(&self, table: &Table) -> Result<()> {
        match &self.rights.present_only {
            _ if self.environment.is_describing_views() || self.environment.is_under_past_rules() => Ok(()),
            Some(view) => Err(lacks_history(view)),
            None => self.check_may_read_history(table),
        }
    }

    pub(crate) fn check_may_read_table(&self, name: &Name) -> Result<()> {
        let table = self.environment.load_table(name)?;
        self.check_may_read(name, table.uuid())?;
        self.check_is_ready(&table)
    }

    pub(crate) fn check_is_ready(&self, table: &Table) -> Result<()> {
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

    pub(crate) fn hides_rows(&self, guarded: &GuardedRelation) -> bool {
        self.rights.bound.iter().any(|role| self.rules().hides_rows(*role, guarded.controls))
    }

    /// For what shows a table's statistics.
    pub(crate) fn check_sees_everything(&self, table: &Table, what: &dyn std::fmt::Display) -> Result<()> {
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
    pub(crate) fn check_may_read_rollup(&self, name: &Name, view: &View) -> Result<()> {
        self.note_keys_beneath(view);
        if self.rights.bound.is_empty() && !self.rules().has_statuses || self.environment.is_under_past_rules() {
            return Ok(());
        }
        let environment = self.environment.for_probe();
        let (name, view) = match &view.materialized {
            Some(own) if self.environment.read_view.pins.is_some() => {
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
        for table in found.tables.iter().filter(|_| self.environment.read_view.pins.is_some()) {
            let status = self.rules().relation(table.uuid()).status.as_ref();
            if let Some(status) = status.filter(|status| status.standing == StatusKind::Blocked) {
                return Err(SqlState::DENIED.error(status.of(table.name())));
            }
        }
        let mut sources = self.environment.sources.lock();
        sources.roles.extend(found.roles);
        sources.keys.extend(found.keys);
        Ok(())
    }

    /// So that a stored result of a rollup is withdrawn when one of its tables is blocked.
    fn note_keys_beneath(&self, view: &View) {
        let mut next = vec![view];
        let mut seen = BTreeSet::new();
        while let Some(view) = next.pop() {
            for name in view.depends_on.iter().map(|needed| &needed.name).filter(|name| seen.insert(*name)) {
                let key = self.environment.identity_of(name).map(|identity| Key::Relation(&identity).text());
                self.environment.sources.lock().keys.extend(key);
                next.extend(self.context.objects.state.relations.get(name).and_then(|own| own.definition()));
            }
        }
    }

    /// Rows that a rollup stored before a view beneath it was replaced come from tables that its query no longer shows.
    pub(crate) fn check_may_read_stored_rows(&self, table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<()> {
        let rules = self.rules();
        let bound = &self.rights.bound;
        let name = table.name();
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
    pub(crate) fn policy_condition(
        &self,
        guarded: &GuardedRelation,
        row: &[Output],
        command: Privilege,
        clause_of: fn(&Policy) -> Option<&Clause>,
    ) -> Result<Option<Expr>> {
        let rules = self.rules();
        let table = &guarded.name;
        let mut terms = Vec::new();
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
                let Some(holds) = self.clause(guarded, row, clause, &tarn_types::SqlType::Bool)? else {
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
    pub(crate) fn visible_rows(
        &self,
        guarded: &GuardedRelation,
        rows: Relation,
        commands: &[Privilege],
    ) -> Result<Relation> {
        let mut terms = Vec::new();
        for command in commands {
            terms.extend(self.policy_condition(guarded, &rows.columns, *command, |policy| policy.using.as_ref())?);
        }
        if terms.is_empty() {
            return Ok(rows);
        }
        let plan = filtered(rows.plan, [join_terms(terms, Operator::And)])?;
        self.fenced(&guarded.name, Relation { plan, ..rows })
    }

    fn fenced(&self, name: &Name, rows: Relation) -> Result<Relation> {
        self.environment.sources.lock().is_fenced = true;
        self.environment.scan.meter.conceal(&name.to_string(), Hidden::Rows);
        let inside = self.project(rows.plan.clone(), rows.values())?;
        let is_closed = super::remote::hides_remote_rows(&inside.plan);
        let fence = Fence::new(name.to_string(), inside.plan, is_closed, self.environment.planner.clone());
        let plan = self.environment.scan_of("visible", Arc::new(fence))?;
        let columns = rows.columns.into_iter().zip(plan.schema().columns());
        Ok(Relation { columns: columns.map(|(own, column)| Output { column, key: None, ..own }).collect(), plan })
    }

    /// For a view through which someone reads a table that they could not read themselves.
    pub(crate) fn fenced_if_it_hides_rows(&self, name: &Name, rows: Relation) -> Result<Relation> {
        use LogicalPlan::{Aggregate, Projection, Sort, TableScan, Union};
        let hides =
            |node: &LogicalPlan| Ok(!matches!(node, Projection(_) | TableScan(_) | Sort(_) | Union(_) | Aggregate(_)));
        if rows.plan.exists(hides)? { self.fenced(name, rows) } else { Ok(rows) }
    }

    /// Fails if a column that is not granted has been used.
    pub(crate) fn check_columns_used(&self) -> Result<()> {
        self.denial.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(crate) fn check_may_read_files(&self) -> Result<()> {
        self.environment.sources.lock().roles.extend(&self.rights.bound);
        self.rules().check_may_use_files(self.rights.holder, tarn_common::access::READS_FILES)
    }
}

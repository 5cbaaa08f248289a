//! What one statement is bound against: a pinned catalog, settings and parameters.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Aggregate, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tarn_common::access::{Caller, RoleId};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Error, Result, SqlState};
use tarn_parser::{WrittenName, too_deep};
use tarn_plan::Planner;
use tarn_sources::federation::Link;
use tarn_sources::scan::{Batches, ScanOptions, Source};
use tarn_storage::{Name, Relation, Snapshot, Table, Transaction, View};
use tarn_types::datetime::Zone;
use tarn_types::{Context, SqlType};

use super::Pin;

/// Views and `WITH` queries are expanded at each use, which can multiply.
const MOST_TABLE_USES: usize = 10_000;

/// The declared type of each of `$1`, `$2`..., and its text unless the statement is only described.
#[derive(Clone, Default)]
pub struct Parameters {
    pub types: Vec<Option<SqlType>>,
    pub values: Option<Vec<Option<String>>>,
}

/// Which version of each table a statement sees, and which tables it has looked at.
#[derive(Clone)]
pub struct ReadView {
    pub transaction: Transaction,
    /// `tarn.branch`
    pub branch: Option<String>,
    /// `tarn.as_of`
    pub as_of_ms: Option<i64>,
    pub reads: Reads,
    /// For a statement that is replayed. They overrule the branch and the time.
    pub pins: Option<Arc<[Pin]>>,
}

/// What policies see, wherever in time the statement itself looks.
#[derive(Clone)]
pub struct PolicyView {
    pub transaction: Transaction,
    /// In microseconds.
    pub now: i64,
    pub settings: Arc<BTreeMap<String, String>>,
    /// Only for a replay under the rules of its own time.
    pub pins: Option<Arc<[Pin]>>,
}

pub type Reads = Arc<Mutex<BTreeSet<Name>>>;

/// What binding has found that a statement reads, in order.
#[derive(Clone, Default)]
pub struct Sources {
    pub tables: Vec<Table>,
    pub pins: Vec<Pin>,
    pub views: Vec<(Name, View)>,
    /// Those that it names, and not those that answer for it.
    pub rollups: Vec<(Name, View)>,
    /// By the attachment's name.
    pub remotes: BTreeMap<String, Arc<Link>>,
    /// The row policies and masks that were applied.
    pub policies: BTreeSet<String>,
    /// The roles, and the keys of the other records, that decided what it may see.
    pub roles: BTreeSet<RoleId>,
    pub keys: BTreeSet<String>,
    /// Whether rows are hidden from it somewhere, so that it must not learn how many.
    pub is_fenced: bool,
    /// Whether it uses a masked column. It must not see the mask's expression, which may hold a salt.
    pub is_masked: bool,
}

/// Its rows, and the types of its columns.
pub type SystemTable = (Arc<dyn TableProvider>, Vec<SqlType>);

/// What keeps the names in one plan apart.
#[derive(Default)]
struct Names {
    last_number: AtomicUsize,
    table_labels: Mutex<HashSet<String>>,
    written: Mutex<HashSet<String>>,
}

/// What binding needs of the layers above it.
pub trait Services: Send + Sync {
    /// Another plan with the same columns and rows, if there is a better one.
    fn rewrite(&self, environment: &Environment, aggregate: &Aggregate) -> Result<Option<LogicalPlan>>;

    /// Whether any of a rollup's `snapshots` was made, for another query than today's, from a table whose UUID `counts`.
    fn has_former_rows(
        &self,
        environment: &Environment,
        name: &Name,
        snapshots: &[Arc<Snapshot>],
        counts: &dyn Fn(&str) -> bool,
    ) -> bool;

    /// `None` if the schema `system` has no such table.
    fn system_table(&self, environment: &Environment, name: &str) -> Option<Result<SystemTable>>;
}

pub struct Environment {
    pub context: Context,
    pub read_view: ReadView,
    pub scan: ScanOptions,
    pub planner: Arc<dyn Planner>,
    pub parameters: Parameters,
    pub services: Arc<dyn Services>,
    /// Whether what is bound is going to run, so that its aggregates are worth rewriting.
    pub rewrites: bool,
    pub sources: Arc<Mutex<Sources>>,
    pub(crate) is_for_policy: bool,
    pub(crate) is_probe: bool,
    policy_view: PolicyView,
    ignores_contracts: bool,
    highest_parameter: AtomicUsize,
    names: Arc<Names>,
    is_describing_views: AtomicBool,
}

pub(crate) fn no_such_table(written: &WrittenName) -> Error {
    if written.schema.as_deref() == Some("system") || written.name.starts_with("pg_") {
        return unsupported(format!("the system table \"{written}\""));
    }
    SqlState::UNKNOWN_TABLE.error(format!("relation \"{written}\" does not exist"))
}

impl Environment {
    pub fn new(
        context: Context,
        (read_view, policy_view): (ReadView, PolicyView),
        scan: ScanOptions,
        planner: Arc<dyn Planner>,
        parameters: Parameters,
        services: Arc<dyn Services>,
    ) -> Self {
        let (sources, highest_parameter, names, is_describing_views) = Default::default();
        Self {
            ignores_contracts: read_view.pins.is_some(),
            context,
            read_view,
            scan,
            planner,
            parameters,
            services,
            rewrites: false,
            sources,
            is_for_policy: false,
            is_probe: false,
            policy_view,
            highest_parameter,
            names,
            is_describing_views,
        }
    }

    fn derived(&self, context: Context, read_view: ReadView, parameters: Parameters) -> Self {
        let times = (read_view, self.policy_view.clone());
        let derived =
            Self::new(context, times, self.scan.clone(), self.planner.clone(), parameters, self.services.clone());
        Self { ignores_contracts: !self.heeds_contracts(), ..derived }
    }

    /// On `main` of `transaction`, in its present, and with no parameters.
    fn at_head(&self, transaction: Transaction, context: Context) -> Self {
        let read_view = ReadView { transaction, branch: None, as_of_ms: None, reads: Reads::default(), pins: None };
        self.derived(context, read_view, Parameters { types: Vec::new(), values: Some(Vec::new()) })
    }

    /// The same statement's environment, once it has made the changes in `transaction`.
    pub fn after(&self, transaction: &Transaction) -> Self {
        let objects = Arc::new(self.context.objects.with_state(transaction.state().clone()));
        let read_view = ReadView { transaction: transaction.clone(), ..self.read_view.clone() };
        self.derived(Context { objects, ..self.context.clone() }, read_view, self.parameters.clone())
    }

    /// For a stored query that is no part of the statement: on `main`, in the present, and in `zone`. With a
    /// role, it runs as that.
    pub fn apart(&self, zone: Zone, role: Option<RoleId>) -> Self {
        let (is_unrepeatable, notes, notices) = Default::default();
        let mut context = Context { zone, is_unrepeatable, notes, notices, ..self.context.clone() };
        if let Some(role) = role {
            context.objects = Arc::new(context.objects.with_caller(Caller::new(context.caller().rules.clone(), role)));
        }
        self.at_head(self.read_view.transaction.clone(), context)
    }

    /// For upkeep within a statement, whose reads are neither charged nor shown.
    pub fn unmetered(&self) -> Self {
        let mut own = self.at_head(self.read_view.transaction.clone(), self.context.clone());
        own.scan.meter = Arc::default();
        own
    }

    /// For a policy, or a rollup, that becomes part of this statement's plan.
    pub fn for_policy(&self, zone: Zone) -> Self {
        let PolicyView { transaction, now, settings, pins } = self.policy_view.clone();
        let objects = Arc::new(self.context.objects.with_state(transaction.state().clone()));
        let context = Context { zone, objects, now, statement_start: now, settings, ..self.context.clone() };
        let mut policy_view = self.at_head(transaction, context);
        policy_view.read_view.pins = pins;
        Self { sources: self.sources.clone(), names: self.names.clone(), is_for_policy: true, ..policy_view }
    }

    /// For finding out what a rollup's query would be subject to.
    pub(crate) fn for_probe(&self) -> Self {
        let mut probe = match self.read_view.pins {
            Some(_) => self.for_policy(self.context.zone).apart(self.context.zone, None),
            None => self.apart(self.context.zone, None),
        };
        (probe.context.notices, probe.is_probe) = (self.context.notices.clone(), true);
        if self.context.caller().needs_ready_tables {
            self.context.note_unrepeatable();
        }
        probe
    }

    /// Whether a view has that query today, under whatever name.
    pub(crate) fn is_still_defined_so(&self, name: &Name, then: &View) -> bool {
        let relations = &self.policy_view.transaction.state().relations;
        let is_it = |relation: &Relation| match relation {
            Relation::View(own) => own.id == then.id && own.has_text_of(then),
            Relation::Table { .. } => false,
        };
        then.materialized.is_some() || relations.get(name).into_iter().chain(relations.values()).any(is_it)
    }

    pub fn is_under_past_rules(&self) -> bool {
        self.policy_view.pins.is_some()
    }

    /// Whether tables' statuses and readiness count. They do not for what shows no new rows.
    pub(crate) fn heeds_contracts(&self) -> bool {
        !self.ignores_contracts && !self.is_describing_views() && !self.is_for_policy
    }

    pub fn source(&self, table: Table) -> Result<Source> {
        self.context.interrupt.wait_for(async {
            let is_concealed = self.conceal_deleted_rows(&table).await?;
            let source = Source::of_table(table, self.scan.clone()).await?;
            Ok(if is_concealed { source.without_ranges() } else { source })
        })
    }

    /// All of the provider's columns, under a table name that nothing else in the statement has.
    pub fn scan_of(&self, hint: &str, provider: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let label = TableReference::bare(self.table_label(hint)?);
        Ok(LogicalPlanBuilder::scan(label, provider_as_source(provider), None)?.build()?)
    }

    /// A name for the plan that nothing else in the statement has.
    pub fn unique_name(&self, hint: &str) -> String {
        format!("{hint}#{}", self.names.last_number.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// As [`Self::unique_name`], for a column that the query calls `name`.
    pub(crate) fn unique_written_name(&self, name: &str) -> String {
        let unique = self.unique_name(name);
        self.names.written.lock().insert(unique.clone());
        unique
    }

    /// The plan's names for the columns that the statement and its views have named.
    pub fn written_names(&self) -> HashSet<String> {
        self.names.written.lock().clone()
    }

    /// As [`Self::unique_name`], but the first use of a table keeps its plain name.
    pub(crate) fn table_label(&self, hint: &str) -> Result<String> {
        let mut labels = self.names.table_labels.lock();
        let is_free = !labels.contains(hint) && hint.chars().all(|c| c.is_alphanumeric() || c == '_');
        let label = if is_free { hint.to_owned() } else { self.unique_name(hint) };
        labels.insert(label.clone());
        if labels.len() > MOST_TABLE_USES { Err(too_deep()) } else { Ok(label) }
    }

    /// Runs `bind`, which wants only a view's column types.
    pub(crate) fn describing_views<T>(&self, bind: impl FnOnce() -> T) -> T {
        let was = self.is_describing_views.swap(true, Ordering::Relaxed);
        let result = bind();
        self.is_describing_views.store(was, Ordering::Relaxed);
        result
    }

    pub(crate) fn is_describing_views(&self) -> bool {
        self.is_describing_views.load(Ordering::Relaxed)
    }

    pub(crate) fn note_parameter(&self, number: usize) {
        self.highest_parameter.fetch_max(number, Ordering::Relaxed);
    }

    pub fn uses_parameters(&self) -> bool {
        self.highest_parameter.load(Ordering::Relaxed) > 0
    }

    /// After binding: each parameter's declared or inferred type. One that nothing types is text.
    pub fn parameter_types(&self) -> Vec<SqlType> {
        let declared = &self.parameters.types;
        let inferred = self.context.inferred_parameters.lock();
        let ty = |position: usize| {
            declared.get(position).cloned().flatten().or_else(|| inferred.get(&format!("${}", position + 1)).cloned())
        };
        (0..self.highest_parameter.load(Ordering::Relaxed).max(declared.len()))
            .map(|position| ty(position).unwrap_or(SqlType::Text))
            .collect()
    }

    pub fn resolve(&self, written: &WrittenName) -> Result<Name> {
        self.context.objects.resolve(written.schema.as_deref(), &written.name).ok_or_else(|| no_such_table(written))
    }

    /// The table's `main` branch. This blocks if its metadata is not cached.
    pub fn load_table(&self, name: &Name) -> Result<Table> {
        match self.context.objects.state.relations.get(name) {
            Some(Relation::Table { .. }) => {
                self.context.interrupt.wait_for(async { Ok(self.read_view.transaction.table(name).await?) })
            }
            Some(Relation::View(_)) => Err(unsupported(format!("this use of the view \"{}\"", name.name))
                .with_hint("Only a table can be changed, or has a history.")),
            None => fail!(DENIED, "permission denied: \"{}\" is a system table", name.name),
        }
    }

    /// Keeps `VACUUM` from this version while the statement runs.
    pub fn hold(&self, table: Table) -> Result<Table> {
        self.context.interrupt.wait_for(async { Ok(self.read_view.transaction.warehouse().hold(table).await?) })
    }

    /// For a table that a list of all tables leaves out. The caller is told if that is only for now.
    pub fn note_left_out(&self, what: &str, error: &Error) -> Result<()> {
        self.context.interrupt.check()?;
        let text = format!("leaving {what}: {error}");
        tracing::warn!("{text}");
        if error.state == SqlState::UNAVAILABLE {
            self.context.notice(text);
        }
        Ok(())
    }

    pub fn note_read(&self, name: &Name) {
        self.read_view.reads.lock().insert(name.clone());
    }

    /// The branch to read. A table that lacks it is read on `main`, so that it can be joined to one
    /// that has it, but a name that no table has is a mistake.
    pub fn table_to_read(&self, name: &Name) -> Result<Table> {
        self.note_read(name);
        let table = self.load_table(name)?;
        let Some(branch) = &self.read_view.branch else { return Ok(table) };
        let has_branch = |other: &Name| self.load_table(other).is_ok_and(|other| other.has_branch(branch));
        if !table.has_branch(branch) && self.context.objects.state.tables().any(|(other, _)| has_branch(other)) {
            return Ok(table);
        }
        on_branch(&table, branch)
    }

    /// A branch as `tarn.as_of` has it. A past version stays as it is.
    pub fn in_its_time(&self, table: Table) -> Result<Table> {
        match self.read_view.as_of_ms.filter(|_| table.branch().is_some()) {
            Some(timestamp_ms) => Ok(table.at_time(timestamp_ms)?),
            None => Ok(table),
        }
    }

    pub fn table_to_write(&self, written: &WrittenName) -> Result<Table> {
        let table = self.load_table(&self.resolve(written)?)?;
        table.check_is_own()?;
        if self.context.objects.state.rollup(table.name()).is_some() {
            let refusal =
                SqlState::WRONG_OBJECT_TYPE.error(format!("cannot change materialized view \"{}\"", written.name));
            return Err(refusal.with_hint("Change its tables, and refresh it."));
        }
        self.hold(self.read_view.branch.as_ref().map_or(Ok(table.clone()), |branch| on_branch(&table, branch))?)
    }

    pub async fn run(&self, plan: LogicalPlan) -> Result<Batches> {
        let plan = self.context.interrupt.guard(self.planner.plan_part(plan)).await?;
        Ok(tarn_plan::run(plan, self.planner.task_context()))
    }

    pub async fn first_row(&self, plan: LogicalPlan) -> Result<Option<RecordBatch>> {
        let mut filled = self.run(plan).await?.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok(self.context.interrupt.guard(filled.try_next()).await?.map(|batch| batch.slice(0, 1)))
    }
}

fn on_branch(table: &Table, branch: &str) -> Result<Table> {
    let hint = "Make it with ALTER TABLE ... CREATE BRANCH, or RESET tarn.branch.";
    table.on_branch(branch).map_err(|error| Error::from(error).with_hint(hint))
}

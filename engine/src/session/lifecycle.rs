//! The life of a statement, on the engine's threads: pin, bind, plan, execute, commit.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use tarn_binder::rollup::Rewriter;
use tarn_binder::{Environment, Parameters, PolicyView, ReadView, Reads};
use tarn_common::interrupt::Interrupt;
use tarn_common::memory::Account;
use tarn_common::{Result, SqlState};
use tarn_executor::cluster::{Dispatch, Distribution, TaskSettings};
use tarn_executor::planner::{PlanLimits, StatementPlanner};
use tarn_executor::resources::Switches;
use tarn_parser::{Ast, WrittenName};
use tarn_sources::copy::Input;
use tarn_sources::scan::Batches;
use tarn_storage::{Patience, Transaction, Turns, Warehouse};
use tarn_types::catalog::Objects;
use tarn_types::{Assignments, Context, Notices, OpenCursor};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::dispatch::{self, Attempt, Outcome};
use super::identity::StatementContext;
use super::limits::Limits;
use super::replay::Replay;
use super::services::StatementServices;
use super::settings::AsOf;
use super::{Description, Shared, Statement};
use crate::command::{self, Retry};
use crate::govern::Trace;

/// How often a statement starts over because the catalog changed under it. From the second time it
/// has its tables to itself, so only other engines and changes to definitions can use these up.
const MOST_ATTEMPTS: usize = 25;
const MOST_LOST_RUNS: usize = 5;

/// The caller's hold on a statement. Dropping it stops the statement.
pub(super) struct RunningStatement {
    /// The threads that it runs on.
    pub handle: Handle,
    pub interrupt: Interrupt,
    pub account: Arc<Account>,
    pub timeout: Option<Duration>,
    clock: Option<JoinHandle<()>>,
    deadline: Option<JoinHandle<()>>,
}

impl RunningStatement {
    pub(super) fn start(engine: &Shared, limits: &Limits) -> Self {
        let handle = engine.resources.threads_for(limits.is_low_priority());
        let interrupt = Interrupt::default();
        let account = Account::open(interrupt.clone());
        let mut running = Self { handle, interrupt, account, timeout: limits.timeout, clock: None, deadline: None };
        running.deadline = limits.latency.map(|latency| running.timer(latency, "its latency budget"));
        running.start_clock();
        running
    }

    fn timer(&self, duration: Duration, reason: &'static str) -> JoinHandle<()> {
        let interrupt = self.interrupt.clone();
        // The caller's runtime if there is one, because the engine's may be busy with this statement.
        Handle::try_current().unwrap_or_else(|_| self.handle.clone()).spawn(async move {
            tokio::time::sleep(duration).await;
            interrupt.time_out(reason);
        })
    }

    /// `statement_timeout`, counted from now.
    pub(super) fn start_clock(&mut self) {
        self.stop_clock();
        self.clock = self.timeout.map(|timeout| self.timer(timeout, "statement timeout"));
    }

    pub(super) fn stop_clock(&mut self) {
        self.clock.take().iter().for_each(JoinHandle::abort);
    }

    /// `work` is never dropped halfway, so a commit that has begun always ends. A panic in it ends
    /// only this statement.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        // It is large, and would otherwise be copied into every future up to the caller's, whose stack may be small.
        let work = Box::pin(work);
        async { self.handle.spawn(self.account.clone().charge(work)).await? }
    }
}

impl Drop for RunningStatement {
    fn drop(&mut self) {
        self.interrupt.raise("user request");
        self.clock.iter().chain(&self.deadline).for_each(JoinHandle::abort);
    }
}

/// What a statement needs of its session, taken when it starts.
pub(super) struct Job {
    pub engine: Arc<Shared>,
    /// With the session's temporary tables.
    pub warehouse: Warehouse,
    pub statement_context: StatementContext,
    pub cursors: Arc<[OpenCursor]>,
    pub assignments: Assignments,
    pub notices: Notices,
    pub connection_id: i32,
    pub last_query_id: Option<Arc<str>>,
    pub replay: Option<Arc<Replay>>,
    pub interrupt: Interrupt,
    pub parameters: Parameters,
    pub trace: Arc<Trace>,
    /// The open block's transaction, once that is pinned.
    pub block: Option<Transaction>,
    /// The start of the transaction and of the statement, in microseconds.
    pub started: (i64, i64),
    pub reads: Reads,
}

impl Job {
    /// One read of the catalog. Nothing later in the statement looks at it again, but its commit.
    pub(super) fn pin(&self) -> Transaction {
        self.block.clone().unwrap_or_else(|| self.warehouse.statement_at(self.statement_context.latest.clone()))
    }

    /// Before it starts over.
    pub(super) async fn look_again(&mut self) -> Result<()> {
        self.statement_context.latest = self.interrupt.guard(async { Ok(self.warehouse.catalog().await?) }).await?;
        self.statement_context.caller.rules = self.engine.rules(&self.statement_context.latest)?;
        Ok(())
    }

    /// For `tarn.as_of = 'now'`, the catalog as it was when that was set.
    pub(super) async fn pinned_present(&self) -> Result<Option<Transaction>> {
        let Some(AsOf::Present(pin)) = self.statement_context.settings.as_of() else { return Ok(None) };
        Ok(Some(pin.get_or_try_init(|| self.warehouse.begin()).await?.clone()))
    }

    /// For work that no rollup serves.
    pub(super) async fn environment(&self, transaction: Transaction) -> Result<Environment> {
        Ok(self.attempt(transaction, None).await?.environment)
    }

    /// What the statement sees, and what its policies see.
    async fn viewpoints(&self, transaction: Transaction) -> Result<(ReadView, PolicyView)> {
        let settings = &self.statement_context.settings;
        let mut today = PolicyView {
            // A policy that the transaction has made may read a table that it has made too.
            transaction: match transaction.changed_records().is_empty() {
                true => self.warehouse.statement_at(self.statement_context.latest.clone()),
                false => transaction.clone(),
            },
            now: self.started.1,
            settings: settings.values(),
            pins: None,
        };
        let reads = self.reads.clone();
        let Some(replay) = &self.replay else {
            let as_of_ms =
                if let Some(AsOf::Time(timestamp_ms)) = settings.as_of() { Some(*timestamp_ms) } else { None };
            let transaction = self.pinned_present().await?.unwrap_or(transaction);
            return Ok((ReadView { transaction, branch: settings.branch(), as_of_ms, reads, pins: None }, today));
        };
        let transaction = self.warehouse.statement_at(replay.catalog.clone());
        let pins = Some(replay.record.pins.as_slice().into());
        if replay.past_caller.is_some() {
            today = PolicyView {
                transaction: transaction.clone(),
                now: replay.started.1,
                settings: replay.settings.values(),
                pins: pins.clone(),
            };
        }
        Ok((ReadView { transaction, branch: None, as_of_ms: None, reads: Reads::default(), pins }, today))
    }

    fn cluster(&self, switches: Switches, only_reads: bool) -> Option<Dispatch> {
        let members = self.engine.members.clone();
        let limits = &self.statement_context.limits;
        let distribution = match self.statement_context.settings.get("tarn.distribute") {
            "always" => Distribution::Always,
            "auto" if only_reads && members.is_some() => Distribution::WhereItPays,
            _ => return None,
        };
        let scan_bytes = self.trace.meter.limit;
        let memory = limits.memory;
        let is_low_priority = limits.is_low_priority();
        Some(Dispatch::new(
            members,
            distribution,
            TaskSettings { switches, scan_bytes, memory, is_low_priority },
            self.trace.meter.clone(),
        ))
    }

    async fn attempt(&self, transaction: Transaction, ast: Option<&Ast>) -> Result<Attempt> {
        let (explanation, ast) = match ast {
            Some(Ast::Explain { options, statement }) => (Some(*options), Some(&**statement)),
            other => (None, other),
        };
        let only_reads = ast.is_some_and(|ast| ast.write_name().is_none());
        let engine = &self.engine;
        let replay = self.replay.as_deref();
        let limits = &self.statement_context.limits;
        let (settings, started) =
            replay.map_or((&self.statement_context.settings, self.started), |own| (&own.settings, own.started));
        let caller = replay.and_then(|own| own.past_caller.as_ref()).unwrap_or(&self.statement_context.caller).clone();
        let viewpoints = self.viewpoints(transaction).await?;
        let context = Context {
            zone: settings.zone(),
            literal_zone: None,
            now: started.0,
            statement_start: started.1,
            objects: Arc::new(Objects::new(
                viewpoints.0.transaction.state().clone(),
                caller,
                &settings.search_path(),
                tarn_parser::types::from_text,
            )),
            settings: settings.values(),
            connection_id: self.connection_id,
            interrupt: self.interrupt.clone(),
            inferred_parameters: Default::default(),
            is_unrepeatable: Default::default(),
            cursors: self.cursors.clone(),
            assignments: self.assignments.clone(),
            try_setting: Arc::new(self.statement_context.settings.clone().into_trial()),
            notes: Default::default(),
            notices: self.notices.clone(),
            connections: engine.activities.clone(),
            last_query_id: self.last_query_id.clone(),
        };
        let [pruning, tuned, column_cache] =
            ["tarn.pruning", "tarn.tuned_operators", "tarn.column_cache"].map(|switch| settings.is_on(switch));
        let switches = Switches { pruning, tuned, column_cache };
        let meter = self.trace.meter.clone();
        let scan = engine.resources.scan_options(switches, meter.clone());
        let cluster = self.cluster(switches, only_reads);
        let is_going_to_run = explanation.is_none_or(|options| options.analyze);
        let plan_limits = PlanLimits { meter, is_going_to_run, memory: limits.memory };
        let mut planner =
            StatementPlanner::new(engine.resources.planner_state.clone(), tuned, self.interrupt.clone(), plan_limits);
        planner.distributor = cluster.clone().map(|cluster| Box::new(cluster) as _);
        let planner = Arc::new(planner);
        // The second switch is off when a rollup has failed the statement.
        let uses_rollups = settings.is_on("tarn.rollups") && self.statement_context.settings.is_on("tarn.rollups");
        let rewriter = Rewriter::new(engine.rollups.clone(), uses_rollups, explanation.is_some());
        let services = Arc::new(StatementServices {
            rewriter,
            evidence: engine.evidence.clone(),
            subscriptions: engine.subscriptions.clone(),
            trace: self.trace.clone(),
            cluster,
        });
        let environment =
            Environment::new(context, viewpoints, scan, planner.clone(), self.parameters.clone(), services.clone());
        let results = settings.is_on("tarn.result_cache").then(|| engine.results.clone());
        Ok(Attempt {
            environment,
            planner,
            services,
            results,
            most_rows: limits.rows,
            replay: self.replay.clone(),
            engine: engine.clone(),
        })
    }

    /// Whether a sample may settle the types of text files. Starting over would be charged to a budget twice.
    fn may_guess(&self, ast: &Ast) -> bool {
        self.trace.meter.limit.is_none()
            && matches!(ast, Ast::Query(_) | Ast::Change(_) | Ast::CreateTable(_) | Ast::Copy(_))
    }

    pub(super) async fn describe(mut self, ast: Arc<Ast>) -> Result<Description> {
        let mut attempts = 0;
        let mut patience = Patience::FULL;
        let mut may_guess = self.may_guess(&ast);
        loop {
            let transaction = self.pin();
            let mut environment = self.environment(transaction.clone()).await?;
            environment.scan.guesses = may_guess.then(Arc::default);
            let described = dispatch::describe(&environment, &ast);
            // A description is a promise.
            if let Some(guesses) = environment.scan.guesses.as_ref().filter(|own| own.any())
                && (described.is_err() || self.interrupt.guard(guesses.confirm()).await.is_err())
            {
                may_guess = false;
                continue;
            }
            attempts += 1;
            match described {
                Err(error) if attempts < MOST_ATTEMPTS && self.was_overtaken(&error, &transaction).await? => {
                    self.look_again().await?
                }
                Err(error) if self.is_outage(&error) => {
                    self.wait_out_outage(error, &mut patience).await?;
                    self.look_again().await?
                }
                columns => {
                    let columns = columns?;
                    let copy_in = dispatch::copy_in(&environment, &ast)?;
                    return Ok(Description { columns, parameters: environment.parameter_types(), copy_in });
                }
            }
        }
    }

    /// Whether `VACUUM` removed a version between the statement's read of the catalog and its hold on it.
    async fn was_overtaken(&self, error: &tarn_common::Error, transaction: &Transaction) -> Result<bool> {
        Ok(error.state == SqlState::MISSING_FILE && self.block.is_none() && transaction.is_behind().await?)
    }

    /// In a block, also gives the block's transaction with the statement's changes. Otherwise they
    /// are committed, and after a conflict the statement runs again, unless it has used up a client's `input`.
    pub(super) async fn execute(
        mut self,
        statement: Statement,
        mut input: Option<Input>,
    ) -> Result<(Outcome, Option<Transaction>)> {
        let mut turns = Turns::default();
        let mut attempts = 0;
        let most_attempts = if input.is_some() { 1 } else { MOST_ATTEMPTS };
        let retry = if input.is_some() { Retry::Impossible } else { Retry::Possible };
        let mut lost_runs = 0;
        let mut may_guess = self.may_guess(&statement.ast);
        let mut patience = Patience::FULL;
        loop {
            let mut transaction = self.pin();
            let mut attempt = self.attempt(transaction.clone(), Some(&statement.ast)).await?;
            let explains = matches!(*statement.ast, Ast::Explain { .. });
            attempt.environment.scan.caches_plain_files = statement.ast.write_name().is_none();
            attempt.environment.rewrites = explains
                || matches!(*statement.ast, Ast::Query(_) | Ast::Change(_) | Ast::CreateTable(_) | Ast::Copy(_));
            attempt.environment.scan.guesses = may_guess.then(Arc::default);
            let mut outcome = match &*statement.ast {
                Ast::Subscription(own) => self.subscription(&mut transaction, own).await.map(Outcome::Done),
                _ => dispatch::run(&attempt, &mut transaction, &statement, input.take()).await,
            };
            if let Some(guesses) = attempt.environment.scan.guesses.as_ref().filter(|own| own.any()) {
                let promised = outcome.and_then(|own| own.if_promised(statement.promised_columns.as_deref()));
                let only_reads = statement.ast.write_name().is_none();
                outcome = self.interrupt.guard(async { promised?.without_surprises(guesses, only_reads).await }).await;
                // Any error may come of a wrong type, or of a column that the sample lacks.
                if outcome.is_err() && self.interrupt.check().is_ok() {
                    may_guess = false;
                    continue;
                }
            }
            // The changes since a refresh can hold rows that the query would never have met.
            if attempt.services.rewriter.findings().reads_changes {
                outcome = self.interrupt.guard(async { outcome?.begun().await }).await;
                if outcome.as_ref().is_err_and(tarn_common::Error::is_about_data) {
                    self.statement_context.settings.put("tarn.rollups", "off");
                    continue;
                }
            }
            // Until rows have been sent, it can run again on the same snapshots.
            if let Some(cluster) = &attempt.services.cluster {
                outcome = self.interrupt.guard(async { outcome?.begun().await }).await;
                if outcome.is_err() && cluster.has_lost_a_worker() && lost_runs < most_attempts.min(MOST_LOST_RUNS) - 1
                {
                    lost_runs += 1;
                    continue;
                }
            }
            let may_be_replayed = matches!(*statement.ast, Ast::Query(_)) && self.replay.is_none();
            let settings = may_be_replayed.then(|| self.statement_context.settings.to_replay());
            attempt.services.note_sources(
                &attempt.environment,
                &self.statement_context,
                &statement.sql,
                settings,
                explains,
            );
            let environment = attempt.environment;
            let outcome = match outcome.and_then(|outcome| outcome.if_promised(statement.promised_columns.as_deref())) {
                Ok(outcome) => self.conclude(&environment, &mut transaction, &mut turns, retry).await.map(|()| outcome),
                failure => failure,
            };
            attempts += 1;
            match outcome {
                Err(error) if attempts < most_attempts && self.is_outage(&error) => {
                    self.wait_out_outage(error, &mut patience).await?
                }
                Err(error) if self.block.is_some() || attempts == most_attempts => return Err(error),
                Err(error) if error.state == SqlState::COMMIT_CONFLICT => {}
                Err(error) if self.was_overtaken(&error, &transaction).await? => {}
                outcome => return Ok((outcome?, self.block.is_some().then_some(transaction))),
            }
            self.look_again().await?;
        }
    }

    pub(super) async fn load_table(
        self,
        name: WrittenName,
        schema: SchemaRef,
        batches: Batches,
    ) -> Result<(u64, Option<Transaction>)> {
        let mut transaction = self.pin();
        let environment = self.environment(transaction.clone()).await?;
        let rows = command::load_table(&environment, &mut transaction, &name, &schema, batches).await?;
        self.conclude(&environment, &mut transaction, &mut Turns::default(), Retry::Impossible).await?;
        Ok((rows, self.block.is_some().then_some(transaction)))
    }

    /// Commits, unless a block is open.
    async fn conclude(
        &self,
        environment: &Environment,
        transaction: &mut Transaction,
        turns: &mut Turns,
        retry: Retry,
    ) -> Result<()> {
        if self.block.is_some() || !transaction.has_changes() {
            return Ok(());
        }
        command::apply_on_commit(transaction).await?;
        if self.statement_context.settings.is_serializable() {
            transaction.require_unchanged(self.reads.lock().clone());
        }
        command::commit(environment, transaction, turns, retry).await
    }

    /// One of several statements that the engine runs as parts of one. The log has only that.
    pub(super) async fn step(
        &self,
        transaction: &mut Transaction,
        statement: &Statement,
        input: Option<Input>,
    ) -> Result<Outcome> {
        let mut attempt = self.attempt(transaction.clone(), Some(&statement.ast)).await?;
        attempt.results = None;
        dispatch::run(&attempt, transaction, statement, input).await
    }

    pub(super) async fn commit_block(mut self) -> Result<()> {
        let transaction = self.pin();
        self.block = None;
        self.commit(transaction).await
    }

    pub(super) async fn commit(&self, mut transaction: Transaction) -> Result<()> {
        let environment = self.environment(transaction.clone()).await?;
        command::pack_for_commit(&environment, &mut transaction).await?;
        self.conclude(&environment, &mut transaction, &mut Turns::default(), Retry::Impossible).await
    }
}

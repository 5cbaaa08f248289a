//! One connection: its settings, and the statements that it runs. Every door into the engine comes
//! through here.

mod background;
mod block;
mod dispatch;
mod ending;
mod explain;
mod identity;
mod kept;
mod lifecycle;
mod limits;
mod outage;
mod refresher;
mod replay;
mod results;
mod run;
mod services;
mod settings;
mod shared;
mod statement;
mod subscription;

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tarn_binder::Parameters;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_common::interrupt::Interrupt;
use tarn_parser::{Ast, TransactionControl, WrittenName};
use tarn_storage::Warehouse;
use tarn_types::{Notices, SqlType};

pub use block::TransactionStatus;
pub(crate) use identity::Login;
pub use kept::Scope;
pub use replay::Replayed;
pub use results::{Column, EncodedColumn, Format, Response, Rows};
pub use run::QueryStatus;
pub(crate) use shared::Shared;
pub use statement::{Description, Parameter, Statement};
pub(crate) use subscription::Statuses;

use crate::govern::{Activity, Event, EventKind, Trace};
use block::{Block, aborted};
use dispatch::text_columns;
use identity::StatementContext;
use kept::PreparedAndCursors;
use lifecycle::{Job, RunningStatement};
use run::QueryIds;
use settings::{MODES, Settings};

/// Dropping it rolls back any open transaction.
pub struct Session {
    engine: Arc<Shared>,
    warehouse: Warehouse,
    login: Login,
    kept: PreparedAndCursors,
    id: i32,
    settings: Settings,
    block: Option<Block>,
    notices: Notices,
    canceller: Canceller,
    activity: Arc<Activity>,
    ids: Mutex<QueryIds>,
    last_active: Instant,
}

/// Stops whatever statement its session is running, from any thread.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Mutex<Interrupt>>);

impl Canceller {
    /// The statement fails with 57014, unless it has already begun to commit.
    pub fn cancel(&self) {
        self.0.lock().raise("user request");
    }

    fn aim_at(&self, statement: Interrupt) {
        *self.0.lock() = statement;
    }
}

impl Session {
    /// One of the engine's own is not listed in `pg_stat_activity`.
    pub(crate) fn new(engine: Arc<Shared>, id: i32, login: Login, is_listed: bool) -> Self {
        let activity = engine.activities.open(id, is_listed);
        let witness = Arc::downgrade(&activity);
        let role = (login.id, login.name.clone());
        // A commit can outlast its session.
        let events = move |changes| match witness.upgrade() {
            Some(activity) => activity.commit_events(changes),
            None => vec![Event::new(EventKind::Commit, role.clone(), role.0, changes)],
        };
        let warehouse = engine.evidence.witness(engine.warehouse.for_session(), events);
        {
            let mut connection_state = activity.connection_state.lock();
            (connection_state.role, connection_state.login) =
                ((login.id, login.name.clone()), (login.id, login.name.clone()));
        }
        let (canceller, (kept, block, notices, ids)) = (Canceller(activity.statement.clone()), Default::default());
        let settings = Settings::of_login(&login.name);
        Self {
            engine,
            warehouse,
            login,
            kept,
            id,
            settings,
            block,
            notices,
            canceller,
            activity,
            ids,
            last_active: Instant::now(),
        }
    }

    /// What `pg_backend_pid()` gives.
    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Sets a setting, and makes that value the one that `RESET` goes back to.
    pub fn set_default(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.to_lowercase();
        let mut changed = self.settings.clone();
        changed.set_default(&name, value)?;
        self.check_may_set(&changed, &name)?;
        self.settings = changed;
        self.show_identity()
    }

    /// As [`Self::set_default`] for a limit, but a value above the role's ceiling is lowered to that.
    pub fn limit(&mut self, name: &str, value: &str) -> Result<()> {
        match limits::is_limit(name) && name != settings::WORKLOAD {
            true => self.settings.set_default(name, value),
            false => fail!(INVALID_PARAMETER, "\"{name}\" is not a limit"),
        }
    }

    /// The notices that statements have raised since the last call. Some come after the last row.
    pub fn take_notices(&mut self) -> Vec<String> {
        let notices = std::mem::take(&mut *self.notices.lock());
        if self.settings.wants_notices() { notices } else { Vec::new() }
    }

    fn start(&self, statement_context: &StatementContext) -> RunningStatement {
        let running = RunningStatement::start(&self.engine, &statement_context.limits);
        self.canceller.aim_at(running.interrupt.clone());
        running
    }

    fn job(&self, statement_context: StatementContext, running: &RunningStatement, parameters: Parameters) -> Job {
        let block = self.block.as_ref();
        let now = chrono::Utc::now().timestamp_micros();
        Job {
            engine: self.engine.clone(),
            warehouse: self.warehouse.clone(),
            trace: Arc::new(Trace::new(Default::default(), "".into(), statement_context.limits.scan_bytes)),
            statement_context,
            cursors: self.kept.open_cursors().into(),
            assignments: Default::default(),
            notices: self.notices.clone(),
            connection_id: self.id,
            last_query_id: self.ids.lock().last.clone(),
            interrupt: running.interrupt.clone(),
            parameters,
            replay: None,
            block: block.and_then(|block| block.transaction.clone()),
            started: (block.map_or(now, |block| block.started), now),
            reads: block.map(|block| block.reads.clone()).unwrap_or_default(),
        }
    }

    /// For work that the log does not show.
    async fn unlogged(&self, parameters: Parameters) -> Result<(Job, RunningStatement)> {
        let statement_context = self.statement_context().await?;
        let running = self.start(&statement_context);
        Ok((self.job(statement_context, &running, parameters), running))
    }

    /// Every contract, as JSON.
    pub(crate) async fn export_contracts(&self) -> Result<String> {
        let (job, running) = self.unlogged(Parameters::default()).await?;
        let export = async move { crate::govern::export(&job.environment(job.pin()).await?) };
        Ok(format!("{:#}", running.run(export).await?))
    }

    fn check_not_aborted(&self, ast: &Ast) -> Result<()> {
        let is_way_out =
            matches!(ast, Ast::Transaction(TransactionControl::End { .. } | TransactionControl::RollbackTo(_)));
        if self.transaction_status() == TransactionStatus::Failed && !is_way_out { Err(aborted()) } else { Ok(()) }
    }

    /// The statement's parameter and result types, without running it.
    pub async fn describe(&self, statement: &Statement, declared: &[Option<SqlType>]) -> Result<Description> {
        self.check_not_aborted(&statement.ast)?;
        match statement.ast.as_ref() {
            Ast::PreparedOrCursor(kept) => self.describe_kept(kept, declared).await,
            _ => self.describe_bound(statement, declared).await,
        }
    }

    async fn describe_bound(&self, statement: &Statement, declared: &[Option<SqlType>]) -> Result<Description> {
        let (mut job, running) = self.unlogged(Parameters { types: declared.to_vec(), values: None }).await?;
        let describe = async {
            let mut ast = statement.ast.clone();
            job.notices = Notices::default();
            if let Ast::Replay(id) = statement.ast.as_ref() {
                let replay = self.prepare_replay(id.as_deref(), &job.statement_context).await?;
                (ast, job.parameters) = (replay.statement.ast.clone(), run::bound_parameters(&replay.parameters));
                job.replay = Some(Arc::new(replay));
            }
            running.run(job.describe(ast)).await
        };
        let mut description =
            describe.await.inspect_err(|error| self.log_failure(statement.sql.clone(), statement.has_secret, error))?;
        match statement.ast.as_ref() {
            Ast::Show(name) => description.columns = Some(text_columns(&self.settings.show(name.as_deref())?.0)),
            Ast::Replay(_) => description.parameters.clear(),
            _ => {}
        }
        Ok(description)
    }

    /// Runs a statement. Dropping the future or its [`Rows`] stops the work.
    pub async fn execute(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Response> {
        self.check_not_ended()?;
        let response = self.respond(statement, parameters).await.inspect_err(|_| self.fail_transaction());
        self.last_active = Instant::now();
        self.show_block();
        response
    }

    /// Runs `COPY FROM STDIN` on `data`. Nothing is loaded unless that ends without an error.
    pub async fn copy_in(
        &mut self,
        statement: &Statement,
        data: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<Response> {
        self.check_not_ended()?;
        self.check_not_aborted(&statement.ast)?;
        let response = self.run(statement, &[], Some(data.boxed())).await;
        response.inspect_err(|_| self.fail_transaction())
    }

    /// Makes suspended rows the statement that a cancel or a timeout stops.
    pub fn resume(&self, rows: &mut Rows) {
        rows.running.start_clock();
        self.canceller.aim_at(rows.running.interrupt.clone());
    }

    async fn respond(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Response> {
        let ast = &statement.ast;
        self.check_not_aborted(ast)?;
        let done = |tag: &str| Ok(Response::Done(tag.into()));
        match ast.as_ref() {
            Ast::Transaction(control) => return done(self.control(control).await?),
            Ast::Set { name, values, is_local } => {
                self.set(name, values.as_deref(), *is_local)?;
                if self.settings.as_of().is_some() {
                    let (job, running) = self.unlogged(Parameters::default()).await?;
                    running.run(async move { job.pinned_present().await }).await?;
                }
                return done("SET");
            }
            Ast::Reset(Some(name)) => return self.set(name, None, false).and(done("RESET")),
            Ast::DiscardAll if self.block.as_ref().is_some_and(|block| block.is_explicit) => {
                fail!(IN_TRANSACTION, "DISCARD ALL cannot run inside a transaction block")
            }
            Ast::Reset(None) => {
                self.change_settings(false, Settings::reset_all);
                return done("RESET");
            }
            Ast::DiscardAll => {
                self.end_implicit().await?;
                self.change_settings(false, Settings::reset_all);
                (self.kept, self.warehouse) = (PreparedAndCursors::default(), self.warehouse.for_session());
                return done("DISCARD ALL");
            }
            Ast::Deallocate(name) => {
                self.kept.deallocate(name.as_deref());
                return done(if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" });
            }
            Ast::Idle(tag) => return done(tag),
            Ast::PreparedOrCursor(kept) => return self.respond_to_kept(kept, statement, parameters).await,
            _ => {}
        }
        self.run(statement, parameters, None).await
    }

    /// With no `values`, puts the default back.
    fn set(&mut self, name: &str, values: Option<&[String]>, is_local: bool) -> Result<()> {
        self.assign(name, is_local, values.is_some(), |settings, name| settings.set(name, values))
    }

    /// A default is always allowed, because ceilings are applied over it.
    fn assign(
        &mut self,
        name: &str,
        is_local: bool,
        has_value: bool,
        change: impl FnOnce(&mut Settings, &str) -> Result<()>,
    ) -> Result<()> {
        let mut changed = self.settings.clone();
        change(&mut changed, name)?;
        if has_value {
            self.check_may_set(&changed, name)?;
        }
        let is_mode = MODES.contains(&name);
        match &self.block {
            None if is_local || is_mode => {
                self.notices.lock().push("SET LOCAL and SET TRANSACTION can only be used in transaction blocks".into());
                return Ok(());
            }
            Some(Block { transaction: Some(_), .. })
                if is_mode && changed.get(name) != self.settings.get(name) && changed.get(name) != "on" =>
            {
                fail!(IN_TRANSACTION, "{name} must be set before any query")
            }
            _ => {}
        }
        self.change_settings(is_local, |settings| settings.copy(name, &changed));
        Ok(())
    }

    fn change_settings(&mut self, is_local: bool, change: impl Fn(&mut Settings)) {
        change(&mut self.settings);
        match &mut self.block {
            Some(_) if is_local => {}
            Some(block) => change(&mut block.settings_after),
            None => self.settings.restore_default_modes(),
        }
    }

    /// Creates a table in the current schema from Arrow batches, and gives its row count.
    pub async fn create_table(
        &mut self,
        name: &str,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<u64> {
        if self.transaction_status() == TransactionStatus::Failed {
            return Err(aborted());
        }
        self.pin_block().await?;
        let ((job, running), name) =
            (self.unlogged(Parameters::default()).await?, WrittenName { schema: None, name: name.to_owned() });
        self.check_may_write(&job.statement_context, "CREATE TABLE")?;
        self.in_block(running.run(job.load_table(name, schema, batches.boxed()))).await
    }
}

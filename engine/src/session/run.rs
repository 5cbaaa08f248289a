//! A statement that is not the session's own: logged, admitted, run and audited.

use std::sync::Arc;
use std::time::Duration;

use tarn_binder::Parameters;
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_parser::{Ast, Govern, up_to_any_secret};
use tarn_sources::copy::Input;
use tarn_storage::Transaction;
use tarn_types::SqlType;

use super::dispatch::{Outcome, text_rows};
use super::identity::StatementContext;
use super::lifecycle::{Job, RunningStatement};
use super::results::TagSource;
use super::{Column, Parameter, Response, Rows, Session, Statement};
use crate::command::Done;
use crate::govern::{Entry, Event, EventKind, QueryLog, Record, Slot, State, Trace};

/// After a longer wait in a queue, a statement reads the catalog and its rules again.
const BRIEF_WAIT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct QueryIds {
    reserved: Option<String>,
    pub last: Option<Arc<str>>,
}

/// A statement as `system.queries` has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueryStatus {
    pub state: String,
    pub route: String,
    /// By table.
    pub snapshots: std::collections::BTreeMap<String, Option<i64>>,
    /// Its code and its message.
    pub error: Option<(String, String)>,
}

/// What the audit trail calls it. A change of rows is known by its commit.
fn event_kind(ast: &Ast) -> Option<EventKind> {
    match ast {
        Ast::Govern(statement) if matches!(**statement, Govern::Privileges(_) | Govern::Membership { .. }) => {
            Some(EventKind::Grant)
        }
        Ast::Change(_) | Ast::Copy(_) | Ast::Refresh(_) => None,
        Ast::Vacuum(_) | Ast::Optimize(_) => ast.write_name().map(|_| EventKind::Cleanup),
        other => other.write_name().map(|_| EventKind::Ddl),
    }
}

pub(super) fn bound_parameters(parameters: &[Parameter]) -> Parameters {
    let (types, values) = parameters.iter().map(|own| (own.declared.clone(), own.text.clone())).unzip();
    Parameters { types, values: Some(values) }
}

impl Session {
    /// The id that the next statement, or failure to parse one, is logged under.
    pub fn next_query_id(&mut self) -> String {
        self.ids.get_mut().reserved.get_or_insert_with(QueryLog::new_id).clone()
    }

    /// `None` unless the log has it, and the session may know of it. This blocks.
    pub fn query_status(&self, id: &str) -> Result<Option<QueryStatus>> {
        let caller = self.caller_now()?;
        let found = self.engine.evidence.queries.find(id)?;
        Ok(found.filter(|own| caller.sees_work_of(own.role.0, own.login.0)).map(|own| QueryStatus {
            state: own.state.word().into(),
            route: own.route.word().into(),
            snapshots: own.versions().into_iter().map(|(table, pin)| (table, pin.snapshot)).collect(),
            error: own.error,
        }))
    }

    /// As [`Statement::parse`], but a failure is logged.
    pub fn parse(&mut self, sql: &str) -> Result<Vec<Statement>> {
        Statement::parse(sql).inspect_err(|error| {
            let start = up_to_any_secret(sql);
            self.log_failure(start.as_ref().into(), start != sql, error)
        })
    }

    /// For a statement that fails before it is run.
    pub(super) fn log_failure(&self, sql: Arc<str>, has_secret: bool, error: &Error) {
        let mut entry = Entry::begin(self.engine.evidence.clone(), self.new_trace(sql, None), Default::default());
        entry.trace.facts.lock().has_secret = has_secret;
        self.note_last(&entry);
        entry.end(Some(error));
    }

    fn new_trace(&self, sql: Arc<str>, statement_context: Option<&StatementContext>) -> Arc<Trace> {
        let mut connection_state = self.activity.connection_state.lock();
        let limits = statement_context.map(|statement_context| &statement_context.limits);
        let record = Record {
            id: self.ids.lock().reserved.take().unwrap_or_else(QueryLog::new_id),
            role: connection_state.role.clone(),
            login: connection_state.login.clone(),
            started: chrono::Utc::now().timestamp_micros(),
            workload: limits.and_then(|own| own.queue.as_ref()).map(|queue| queue.name.clone()).unwrap_or_default(),
            ..Record::default()
        };
        connection_state.trace.insert(Arc::new(Trace::new(record, sql, limits.and_then(|own| own.scan_bytes)))).clone()
    }

    /// Starts the statement's clocks, and gives it its place in the log.
    pub(super) fn submit(&self, sql: Arc<str>, statement_context: &StatementContext) -> (RunningStatement, Entry) {
        let running = self.start(statement_context);
        let entry = Entry::begin(
            self.engine.evidence.clone(),
            self.new_trace(sql, Some(statement_context)),
            running.interrupt.clone(),
        );
        (running, entry)
    }

    fn note_last(&self, entry: &Entry) {
        let id = Some(entry.trace.facts.lock())
            .filter(|facts| !facts.asks_for_last_query)
            .map(|facts| facts.record.id.as_str().into());
        id.into_iter().for_each(|id| self.ids.lock().last = Some(id));
    }

    pub(super) fn check_may_write(&self, statement_context: &StatementContext, statement: &str) -> Result<()> {
        if self.settings.as_of().is_some() {
            let hint = "RESET tarn.as_of, and read the past with FOR TIMESTAMP AS OF.";
            return Err(SqlState::READ_ONLY
                .error(format!("cannot execute {statement} while tarn.as_of is set"))
                .with_hint(hint));
        }
        if statement_context.settings.is_on("tarn.read_only") {
            fail!(READ_ONLY, "cannot execute {statement} while tarn.read_only is on");
        }
        if self.settings.is_on("transaction_read_only") {
            fail!(READ_ONLY, "cannot execute {statement} in a read-only transaction");
        }
        Ok(())
    }

    pub(super) async fn run(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
        input: Option<Input>,
    ) -> Result<Response> {
        match (statement.ast.as_ref(), &self.block) {
            (Ast::Vacuum(vacuum), Some(block))
                if !vacuum.is_dry_run && (block.is_explicit || block.transaction.is_some()) =>
            {
                fail!(IN_TRANSACTION, "VACUUM cannot run inside a transaction block")
            }
            (Ast::Vacuum(vacuum), _) if !vacuum.is_dry_run => {}
            (Ast::Show(_), _) => {}
            // First, so that the rules which a statement changes are no older than its transaction.
            _ => self.pin_block().await?,
        }
        let statement_context = self.statement_context().await?;
        let ((running, mut entry), zone) =
            (self.submit(statement.sql.clone(), &statement_context), statement_context.settings.zone());
        entry.trace.facts.lock().has_secret = statement.has_secret;
        // What a clean-up has done is known only afterwards.
        let kind = event_kind(&statement.ast).filter(|kind| *kind != EventKind::Cleanup);
        let event = kind.map(|kind| {
            let record = entry.trace.record();
            Event::of_query(kind, &record, record.sql.clone())
        });
        self.activity.before_commit(Vec::from_iter(event));
        let outcome = self.perform(statement, parameters, input, (statement_context, &running, &entry.trace)).await;
        let uncarried = self.activity.after_commit();
        self.note_last(&entry);
        let (outcome, zone, slot) = match outcome {
            Ok((outcome, other_zone, slot)) => (outcome, other_zone.unwrap_or(zone), slot),
            Err(error) => {
                entry.end(Some(&error));
                return Err(error);
            }
        };
        uncarried.into_iter().for_each(|event| self.audit(event));
        let mut tag_of = |done: Done| {
            if event_kind(&statement.ast) == Some(EventKind::Cleanup) {
                let record = entry.trace.record();
                let detail = format!("{}: {}", record.sql, done.notices.join("; "));
                self.audit(Event::of_query(EventKind::Cleanup, &record, detail));
            }
            self.notices.lock().extend(done.notices);
            done.tag
        };
        let (columns, batches, ending) = match outcome {
            Outcome::Done(done) => {
                let tag = tag_of(done);
                entry.end(None);
                return Ok(Response::Done(tag));
            }
            Outcome::Rows { columns, batches, done } => {
                (columns, batches, done.map(tag_of).map_or(TagSource::Counted("SELECT"), TagSource::Done))
            }
            Outcome::Lines(batches, layout, count) => {
                (vec![Column::new("line", SqlType::Bytea)], batches, TagSource::Copied(layout, count))
            }
        };
        Ok(Response::Rows(Rows::new(columns, batches, ending, zone, running, entry, slot)))
    }

    /// Also gives a replay's own time zone, and the statement's slot in its workload.
    async fn perform(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
        input: Option<Input>,
        (mut statement_context, running, trace): (StatementContext, &RunningStatement, &Arc<Trace>),
    ) -> Result<(Outcome, Option<tarn_types::datetime::Zone>, Option<Slot>)> {
        if let Ast::Show(name) = statement.ast.as_ref() {
            return Ok((
                statement_context
                    .settings
                    .show(name.as_deref())
                    .and_then(|(names, rows)| text_rows(&names, rows, "SHOW"))?,
                None,
                None,
            ));
        }
        if let Some(name) = statement.ast.write_name() {
            self.check_may_write(&statement_context, name)?;
            self.engine.evidence.queries.note_under_way(trace);
        }
        let mut slot = None;
        if let Some(queue) = statement_context.limits.queue.clone() {
            let admitted = running.interrupt.guard(queue.admit(statement_context.limits.latency)).await;
            let waited = trace.leave_queue();
            slot = Some(admitted?);
            if waited > BRIEF_WAIT {
                statement_context = self.statement_context().await?;
            }
        }
        let replay = match statement.ast.as_ref() {
            Ast::Replay(id) => {
                Some(Arc::new(running.interrupt.guard(self.prepare_replay(id.as_deref(), &statement_context)).await?))
            }
            _ => None,
        };
        let zone = replay.as_ref().map(|own| own.settings.zone());
        let promised_columns = statement.promised_columns.clone();
        let (statement, parameters) =
            replay.as_ref().map_or((statement, parameters), |own| (&own.statement, &own.parameters));
        let job = Job {
            trace: trace.clone(),
            replay: replay.clone(),
            ..self.job(statement_context, running, bound_parameters(parameters))
        };
        let assignments = job.assignments.clone();
        let work = running.run(job.execute(Statement { promised_columns, ..statement.clone() }, input));
        // A query commits nothing, so its client need not wait for a long call in the binder or the optimiser to return.
        let is_query = matches!(*statement.ast, Ast::Query(_));
        let work = async { if is_query { running.interrupt.guard(work).await } else { work.await } };
        let outcome =
            self.in_block(work).await.map_err(|error| if replay.is_some() { error.unlocated() } else { error })?;
        let assignments = assignments.lock().take().filter(|_| replay.is_none());
        for (name, value, is_local) in assignments.into_iter().flatten() {
            self.assign(&name.to_lowercase(), is_local, value.is_some(), |settings, name| {
                settings.set_or_reset(name, value.as_deref())
            })?;
        }
        trace.reach(State::Running);
        Ok((outcome, zone, slot))
    }

    /// In a transaction, the event waits for the commit.
    fn audit(&mut self, event: Event) {
        match self.block.as_mut().filter(|block| block.transaction.is_some()) {
            Some(block) => block.events.push(event),
            None => self.engine.evidence.audit(&event),
        }
    }

    /// Takes what `work` made of the block's transaction. If it is dropped halfway, the block has failed.
    pub(super) async fn in_block<T>(
        &mut self,
        work: impl Future<Output = Result<(T, Option<Transaction>)>>,
    ) -> Result<T> {
        self.block.iter_mut().for_each(|block| block.has_failed = true);
        let (result, transaction) = work.await?;
        if let Some(block) = &mut self.block {
            (block.transaction, block.has_failed) = (transaction, false);
        }
        Ok(result)
    }
}

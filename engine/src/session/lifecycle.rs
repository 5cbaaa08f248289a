//! The life of a statement, on the engine's threads: pin, bind, plan, execute.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::logical_expr::LogicalPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tarn_storage::Table;
use tokio::task::JoinHandle;

use super::settings::Settings;
use super::{Column, Description};
use crate::bind::{Environment, Parameters, bind_insert, bind_query};
use crate::command::{self, Done};
use crate::engine::Shared;
use crate::error::unsupported;
use crate::interrupt::Interrupt;
use crate::operators::{self, Planner};
use crate::optimizer::StatementPlanner;
use crate::postgres::Context;
use crate::postgres::catalog::Objects;
use crate::scan::ScanOptions;
use crate::sql::Ast;
use crate::{Result, SqlState, SqlType};

/// How often a statement starts over because the catalog changed under it.
const MOST_ATTEMPTS: usize = 10;

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) enum Outcome {
    Rows { columns: Vec<Column>, batches: Batches, verb: &'static str },
    Done(Done),
}

/// The caller's hold on a statement. Dropping it stops the statement.
pub(super) struct Running {
    pub engine: Arc<Shared>,
    pub interrupt: Interrupt,
    timer: Option<JoinHandle<()>>,
}

impl Running {
    pub(super) fn start(engine: Arc<Shared>, timeout: Option<Duration>) -> Self {
        let interrupt = Interrupt::default();
        let timer = timeout.map(|timeout| {
            let interrupt = interrupt.clone();
            // The caller's runtime if there is one, because the engine's may be busy with this statement.
            tokio::runtime::Handle::try_current().unwrap_or_else(|_| engine.handle.clone()).spawn(async move {
                tokio::time::sleep(timeout).await;
                interrupt.raise("statement timeout");
            })
        });
        Self { engine, interrupt, timer }
    }

    /// `work` is never dropped halfway, so a commit that has begun always ends. A panic in it ends
    /// only this statement.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.engine.handle.spawn(work).await?
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.interrupt.raise("user request");
        self.timer.iter().for_each(JoinHandle::abort);
    }
}

/// What a statement needs of its session, taken when it starts.
pub(super) struct Job {
    pub engine: Arc<Shared>,
    pub settings: Settings,
    pub connection_id: i32,
    pub interrupt: Interrupt,
    pub parameters: Parameters,
}

/// A bound statement that has rows to compute.
struct Work {
    plan: Option<LogicalPlan>,
    target: Target,
}

enum Target {
    Client(Vec<Column>),
    /// With the start of the command tag, which the row count completes.
    Table(Table, &'static str),
    Skipped(Done),
}

fn text_rows(names: &[&str], rows: Vec<Vec<String>>, verb: &'static str) -> Result<Outcome> {
    let arrays = names.iter().enumerate().map(|(position, name)| {
        (name, Arc::new(StringViewArray::from_iter_values(rows.iter().map(|row| &row[position]))) as ArrayRef)
    });
    Ok(Outcome::Rows {
        columns: text_columns(names),
        batches: stream::iter([Ok(RecordBatch::try_from_iter(arrays)?)]).boxed(),
        verb,
    })
}

fn text_columns(names: &[&str]) -> Vec<Column> {
    names.iter().map(|name| Column { name: name.to_string(), ty: SqlType::Text }).collect()
}

const PLAN_COLUMN: [&str; 1] = ["QUERY PLAN"];

fn bind(environment: &Environment, ast: &Ast) -> Result<Option<Work>> {
    Ok(Some(match ast {
        Ast::Query(query) => {
            let query = bind_query(environment, query)?;
            Work {
                plan: Some(query.plan),
                target: Target::Client(query.columns.into_iter().map(|(name, ty)| Column { name, ty }).collect()),
            }
        }
        Ast::Insert(insert) => bind_insert(environment, insert)
            .map(|(table, plan)| Work { plan: Some(plan), target: Target::Table(table, "INSERT 0") })?,
        Ast::CreateTable(create) => match command::prepare_create_table(environment, create)? {
            Ok((table, plan)) => Work { plan, target: Target::Table(table, "SELECT") },
            Err(skipped) => Work { plan: None, target: Target::Skipped(skipped) },
        },
        _ => return Ok(None),
    }))
}

impl Job {
    /// Reads the catalog, once. Nothing later in the statement looks at it again.
    pub(super) async fn pin(&self) -> Result<(Environment, Arc<StatementPlanner>)> {
        let (engine, settings) = (&self.engine, &self.settings);
        let catalog = self.interrupt.guard(async { Ok(engine.warehouse.catalog().await?) }).await?;
        let context = Context {
            zone: settings.zone(),
            now: chrono::Utc::now().timestamp_micros(),
            objects: Arc::new(Objects::new(catalog, &settings.search_path())),
            settings: settings.values(),
            connection_id: self.connection_id,
            interrupt: self.interrupt.clone(),
            inferred_parameters: Default::default(),
        };
        let tuned = settings.is_on("tarn.tuned_operators");
        let scan = ScanOptions {
            pruning: settings.is_on("tarn.pruning"),
            kernels: tuned,
            threads: engine.threads,
            footers: engine.footers.clone(),
        };
        let planner = Arc::new(StatementPlanner::new(engine.optimizer.clone(), tuned, self.interrupt.clone()));
        Ok((
            Environment::new(context, engine.warehouse.clone(), scan, planner.clone(), self.parameters.clone()),
            planner,
        ))
    }

    pub(super) async fn describe(self, ast: Arc<Ast>) -> Result<Description> {
        let (environment, _) = self.pin().await?;
        let columns = match ast.as_ref() {
            Ast::Show(name) => Some(text_columns(
                &self.settings.show(name.as_deref())?.0.iter().map(String::as_str).collect::<Vec<_>>(),
            )),
            Ast::Explain { statement, .. } => {
                bind(&environment, statement).map(|_| Some(text_columns(&PLAN_COLUMN)))?
            }
            // Whether it exists matters when it runs, and not when it is prepared.
            Ast::CreateTable(create) => {
                create.query.iter().try_for_each(|query| bind_query(&environment, query).map(|_| ())).map(|()| None)?
            }
            other => bind(&environment, other)?
                .and_then(|work| if let Target::Client(columns) = work.target { Some(columns) } else { None }),
        };
        Ok(Description { parameters: environment.parameter_types(), columns })
    }

    pub(super) async fn execute(self, ast: Arc<Ast>) -> Result<Outcome> {
        for _ in 1..MOST_ATTEMPTS {
            match self.attempt(&ast).await {
                Err(error) if error.state == SqlState::COMMIT_CONFLICT => {}
                outcome => return outcome,
            }
        }
        self.attempt(&ast).await
    }

    async fn attempt(&self, ast: &Ast) -> Result<Outcome> {
        if let Ast::Show(name) = ast {
            let (names, rows) = self.settings.show(name.as_deref())?;
            return text_rows(&names.iter().map(String::as_str).collect::<Vec<_>>(), rows, "SHOW");
        }
        let (environment, planner) = self.pin().await?;
        let done = match ast {
            Ast::CreateSchema { name, if_not_exists } => {
                command::create_schema(&environment, name, *if_not_exists).await?
            }
            Ast::CreateView(view) => command::create_view(&environment, view).await?,
            Ast::Drop(drop) => command::drop_objects(&environment, drop).await?,
            Ast::Explain { analyze, statement } => {
                let lines = self.explain(&environment, &planner, statement, *analyze).await;
                planner.forget_parts();
                return text_rows(&PLAN_COLUMN, lines?.into_iter().map(|line| vec![line]).collect(), "EXPLAIN");
            }
            other => {
                let Work { plan, target } =
                    bind(&environment, other)?.ok_or_else(|| SqlState::INTERNAL.error("this statement has no plan"))?;
                let has_query = plan.is_some();
                let batches = match plan {
                    Some(plan) => {
                        operators::run(self.interrupt.guard(planner.plan(plan, true)).await?, planner.task_context())
                    }
                    None => stream::empty().boxed(),
                };
                match target {
                    Target::Client(columns) => return Ok(Outcome::Rows { columns, batches, verb: "SELECT" }),
                    Target::Skipped(done) => done,
                    Target::Table(table, verb) => {
                        let rows = command::write_rows(&environment, table, batches).await?;
                        Done::new(if has_query { format!("{verb} {rows}") } else { "CREATE TABLE".into() })
                    }
                }
            }
        };
        Ok(Outcome::Done(done))
    }

    async fn explain(
        &self,
        environment: &Environment,
        planner: &StatementPlanner,
        ast: &Ast,
        analyze: bool,
    ) -> Result<Vec<String>> {
        let started = Instant::now();
        let Some(Work { plan: Some(plan), target }) = bind(environment, ast)? else {
            return Err(unsupported("EXPLAIN of a statement that has no query to run"));
        };
        let mut lines = Vec::new();
        if let Target::Table(table, _) = target {
            if analyze {
                return Err(unsupported("EXPLAIN ANALYZE of a write")
                    .with_hint("EXPLAIN never runs a write. Explain its query instead."));
            }
            lines.push(format!("Write: {}", table.name()));
        }
        planner.record_parts();
        let plan = self.interrupt.guard(planner.plan(plan, analyze)).await?;
        let planned = started.elapsed();
        if analyze {
            self.interrupt
                .guard(operators::run(plan.clone(), planner.task_context()).try_for_each(|_| async { Ok(()) }))
                .await?;
        }
        let times = [("Planning", planned), ("Execution", started.elapsed() - planned)];
        let indent = "  ".repeat(lines.len());
        lines.extend(planner.explain(plan.as_ref(), analyze).into_iter().map(|line| format!("{indent}{line}")));
        lines.extend(
            times
                .iter()
                .filter(|_| analyze)
                .map(|(phase, time)| format!("{phase} Time: {:.3} ms", time.as_secs_f64() * 1e3)),
        );
        Ok(lines)
    }
}

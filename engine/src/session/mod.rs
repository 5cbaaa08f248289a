//! One connection: its settings, and the statements that it runs. Every door into the engine comes
//! through here.

mod lifecycle;
mod results;
mod settings;
mod statement;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

pub use results::{Column, EncodedColumn, Format, Response, Rows};
pub use statement::{Description, Parameter, Statement};

use crate::bind::Parameters;
use crate::engine::Shared;
use crate::interrupt::Interrupt;
use crate::sql::{Ast, WrittenName};
use crate::{Result, SqlType, command};
use lifecycle::{Job, Outcome, Running};
use settings::Settings;

pub struct Session {
    engine: Arc<Shared>,
    id: i32,
    settings: Settings,
    notices: Vec<String>,
    canceller: Canceller,
}

/// Stops whatever statement its session is running, from any thread.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Mutex<Interrupt>>);

impl Canceller {
    /// The statement fails with 57014, unless it has already begun to commit.
    pub fn cancel(&self) {
        self.0.lock().raise("user request");
    }
}

impl Session {
    pub(crate) fn new(engine: Arc<Shared>, id: i32) -> Self {
        Self { engine, id, settings: Settings::default(), notices: Vec::new(), canceller: Canceller::default() }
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
        self.settings.set_default(&name.to_lowercase(), value)
    }

    /// The settings that PostgreSQL's protocol announces, with their present values.
    pub fn announced_settings(&self) -> Vec<(&'static str, String)> {
        self.settings.announced()
    }

    /// The notices that statements have raised since the last call.
    pub fn take_notices(&mut self) -> Vec<String> {
        let notices = std::mem::take(&mut self.notices);
        if self.settings.wants_notices() { notices } else { Vec::new() }
    }

    fn start(&self, parameters: Parameters) -> (Job, Running) {
        let running = Running::start(self.engine.clone(), self.settings.timeout());
        *self.canceller.0.lock() = running.interrupt.clone();
        (
            Job {
                engine: self.engine.clone(),
                settings: self.settings.clone(),
                connection_id: self.id,
                interrupt: running.interrupt.clone(),
                parameters,
            },
            running,
        )
    }

    /// The statement's parameter and result types, without running it.
    pub async fn describe(&self, statement: &Statement, declared: &[Option<SqlType>]) -> Result<Description> {
        let (job, running) = self.start(Parameters { types: declared.to_vec(), values: None });
        running.run(job.describe(statement.ast.clone())).await
    }

    /// Runs a statement. Dropping the future or its [`Rows`] stops the work.
    pub async fn execute(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Response> {
        let (types, values) =
            parameters.iter().map(|parameter| (parameter.declared.clone(), parameter.text.clone())).unzip();
        let (job, running) = self.start(Parameters { types, values: Some(values) });
        let tag = match statement.ast.as_ref() {
            Ast::Set { name, values: Some(values) } => self.settings.set(name, values).map(|()| "SET")?,
            Ast::Set { name, values: None } => self.settings.reset(Some(name)).map(|()| "SET")?,
            Ast::Reset(name) => self.settings.reset(name.as_deref()).map(|()| "RESET")?,
            Ast::DiscardAll => self.settings.reset(None).map(|()| "DISCARD ALL")?,
            Ast::Deallocate(name) => {
                if name.is_some() {
                    "DEALLOCATE"
                } else {
                    "DEALLOCATE ALL"
                }
            }
            _ => {
                return Ok(match running.run(job.execute(statement.ast.clone())).await? {
                    Outcome::Rows { columns, batches, verb } => {
                        Response::Rows(Rows::new(columns, batches, verb, self.settings.zone(), running))
                    }
                    Outcome::Done(done) => {
                        self.notices.extend(done.notices);
                        Response::Done(done.tag)
                    }
                });
            }
        };
        Ok(Response::Done(tag.into()))
    }

    /// Creates a table in the current schema from Arrow batches, and gives its row count.
    pub async fn create_table(
        &mut self,
        name: &str,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<u64> {
        let (job, running) = self.start(Parameters::default());
        let name = WrittenName { schema: None, name: name.to_owned() };
        running
            .run(async move { command::load_table(&job.pin().await?.0, &name, &schema, batches.boxed()).await })
            .await
    }
}

//! What a session keeps by name: prepared statements and cursors.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_parser::{FetchDirection, NestedStatement, PreparedOrCursor};
use tarn_sources::scan::Batches;
use tarn_types::cast::{Conversion, printed};
use tarn_types::coerce::is_assignable;
use tarn_types::datetime::Zone;
use tarn_types::{OpenCursor, SqlType};
use tokio::sync::Mutex;

use super::results::TagSource;
use super::{Column, Parameter, Response, Rows, Session, Statement};

#[derive(Default)]
pub(super) struct PreparedAndCursors {
    prepared: HashMap<String, Prepared>,
    cursors: BTreeMap<String, Cursor>,
    /// What keeps each [`Scope`] open, with the number of savepoints at its start. Those never descend.
    scopes: Vec<(usize, Arc<()>)>,
}

/// How long a portal lasts: until its transaction ends, or is rolled back to before it. See [`Session::scope`].
pub struct Scope(Weak<()>);

impl Scope {
    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }
}

#[derive(Clone)]
struct Prepared {
    statement: Statement,
    /// `None` for a parameter that takes its type from its use.
    types: Vec<Option<SqlType>>,
    /// Each parameter's type, declared or not.
    described: Vec<SqlType>,
}

struct Cursor {
    columns: Vec<Column>,
    sql: Arc<str>,
    holds: bool,
    /// How many savepoints there were when it was declared. `None` once that transaction has committed.
    depth: Option<usize>,
    reader: Arc<Mutex<CursorReader>>,
}

struct CursorReader {
    rows: Rows,
    unread: Option<RecordBatch>,
    rows_read: u64,
}

fn statement_of((ast, sql): &NestedStatement) -> Statement {
    Statement::new(ast.clone(), sql)
}

fn unknown_cursor(name: &str) -> Error {
    SqlState::UNKNOWN_PORTAL.error(format!("cursor \"{name}\" does not exist"))
}

/// An argument of `EXECUTE` as text, once it has been assigned to its parameter's type.
fn assigned(value: &ArrayRef, from: &SqlType, to: &SqlType, zone: Zone) -> Result<StringViewArray> {
    // A quoted literal comes as text, and a bare `numeric` takes an exact number as it is.
    let is_ready =
        *from == SqlType::Text || from.unconstrained() == *to || *to == SqlType::NUMERIC && from.is_integer();
    if is_ready {
        return printed(value, from, zone);
    }
    if !is_assignable(from, to) {
        fail!(
            TYPE_MISMATCH,
            "an argument of type {} cannot be coerced to the expected type {}",
            from.name(),
            to.name()
        );
    }
    printed(&Conversion { to: to.clone(), zone, may_cut: false }.apply(value, from)?, to, zone)
}

impl CursorReader {
    async fn take(&mut self, most: u64) -> Result<Option<RecordBatch>> {
        if self.unread.is_none() && most > 0 {
            self.unread = self.rows.next().await?;
        }
        let Some(batch) = self.unread.take_if(|_| most > 0) else { return Ok(None) };
        let count = batch.num_rows().min(most.try_into().unwrap_or(usize::MAX));
        self.unread = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
        self.rows_read += count as u64;
        Ok(Some(batch.slice(0, count)))
    }
}

fn next_rows(reader: Arc<Mutex<CursorReader>>, count: u64) -> Batches {
    let batches = stream::try_unfold((reader, count), |(reader, left)| async move {
        let batch = reader.lock().await.take(left).await?;
        Ok(batch.map(|batch| (left - batch.num_rows() as u64, batch)).map(|(left, batch)| (batch, (reader, left))))
    });
    batches.boxed()
}

impl PreparedAndCursors {
    pub(super) fn open_cursors(&self) -> Vec<OpenCursor> {
        self.cursors
            .iter()
            .map(|(name, own)| OpenCursor { name: name.clone(), sql: own.sql.clone(), holds: own.holds })
            .collect()
    }

    pub(super) fn end_transaction(&mut self, has_committed: bool) {
        self.cursors.retain(|_, cursor| cursor.depth.take().is_none() || cursor.holds && has_committed);
        self.scopes.clear();
    }

    pub(super) fn roll_back_to(&mut self, savepoints: usize) {
        self.cursors.retain(|_, cursor| cursor.depth.is_none_or(|depth| depth < savepoints));
        self.scopes.retain(|(depth, _)| *depth < savepoints);
    }

    /// What began within a savepoint that is released now belongs to the one around it.
    pub(super) fn release_to(&mut self, savepoints: usize) {
        let of_cursors = self.cursors.values_mut().filter_map(|cursor| cursor.depth.as_mut());
        of_cursors
            .chain(self.scopes.iter_mut().map(|(depth, _)| depth))
            .for_each(|depth| *depth = savepoints.min(*depth));
    }

    /// `None` is all of them.
    pub(super) fn deallocate(&mut self, name: Option<&str>) {
        self.prepared.retain(|own, _| name.is_some_and(|name| name != own));
    }

    fn prepared(&self, name: &str) -> Result<Prepared> {
        let unknown = || SqlState::UNKNOWN_STATEMENT.error(format!("prepared statement \"{name}\" does not exist"));
        self.prepared.get(name).cloned().ok_or_else(unknown)
    }
}

impl Session {
    /// For a portal that is bound now.
    pub fn scope(&mut self) -> Scope {
        let depth = self.block.as_ref().map_or(0, super::Block::depth);
        let scopes = &mut self.kept.scopes;
        let open = scopes.last().filter(|(own, _)| *own == depth).map(|(_, open)| open.clone());
        let open = open.unwrap_or_else(|| scopes.push_mut((depth, Arc::default())).1.clone());
        Scope(Arc::downgrade(&open))
    }

    /// Whether `PREPARE` made a statement of this name.
    pub fn has_prepared(&self, name: &str) -> bool {
        self.kept.prepared.contains_key(name)
    }

    /// Of a cursor that `DECLARE` made.
    pub fn cursor_columns(&self, name: &str) -> Option<&[Column]> {
        self.kept.cursors.get(name).map(|cursor| cursor.columns.as_slice())
    }

    pub(super) async fn describe_kept(
        &self,
        kept: &PreparedOrCursor,
        declared: &[Option<SqlType>],
    ) -> Result<super::Description> {
        let mut description = super::Description { parameters: Vec::new(), columns: None, copy_in: None };
        match kept {
            PreparedOrCursor::Declare { query: inner, .. }
            | PreparedOrCursor::Execute { arguments: Some(inner), .. } => {
                description.parameters = self.describe_bound(&statement_of(inner), declared).await?.parameters;
            }
            PreparedOrCursor::Fetch { name, returns_rows: true, .. } => {
                description.columns = self.cursor_columns(name).map(<[_]>::to_vec)
            }
            _ => {}
        }
        if let PreparedOrCursor::Execute { name, .. } = kept {
            let Prepared { statement, types, .. } = self.kept.prepared(name)?;
            description.columns = self.describe_bound(&statement, &types).await?.columns;
        }
        Ok(description)
    }

    pub(super) async fn respond_to_kept(
        &mut self,
        kept: &PreparedOrCursor,
        outer: &Statement,
        parameters: &[Parameter],
    ) -> Result<Response> {
        let tag = match kept {
            PreparedOrCursor::Prepare { name, .. } if self.has_prepared(name) => {
                fail!(DUPLICATE_STATEMENT, "prepared statement \"{name}\" already exists")
            }
            PreparedOrCursor::Prepare { name, types, statement } => {
                let statement = statement_of(statement);
                let mut types = types.iter().cloned().map(Some).collect::<Vec<_>>();
                let described = self.describe_bound(&statement, &types).await?.parameters;
                types.resize(described.len(), None);
                self.kept.prepared.insert(name.clone(), Prepared { statement, types, described });
                "PREPARE"
            }
            PreparedOrCursor::Execute { name, arguments } => {
                return self.execute_prepared(name, arguments.as_ref(), parameters).await;
            }
            PreparedOrCursor::Declare { name, .. } if self.kept.cursors.contains_key(name) => {
                fail!(DUPLICATE_PORTAL, "cursor \"{name}\" already exists")
            }
            PreparedOrCursor::Declare { holds: false, .. } if self.block.is_none() => {
                fail!(NO_TRANSACTION, "DECLARE CURSOR can only be used in transaction blocks")
            }
            PreparedOrCursor::Declare { name, holds, query } => {
                let Response::Rows(mut rows) = self.run(&statement_of(query), parameters, None).await? else {
                    fail!(SYNTAX_ERROR, "a cursor's query must give rows")
                };
                // From here on, each FETCH is the statement that can be cancelled or time out.
                rows.suspend();
                self.canceller.aim_at(Default::default());
                let columns = rows.columns().to_vec();
                let depth = self.block.as_ref().map(super::Block::depth);
                let reader = Arc::new(Mutex::new(CursorReader { rows, unread: None, rows_read: 0 }));
                self.kept
                    .cursors
                    .insert(name.clone(), Cursor { columns, sql: outer.sql.clone(), holds: *holds, depth, reader });
                "DECLARE CURSOR"
            }
            PreparedOrCursor::Fetch { name, motion, returns_rows } => {
                return self.fetch(outer, name, *motion, *returns_rows).await;
            }
            PreparedOrCursor::Close(Some(name)) => {
                self.kept.cursors.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| unknown_cursor(name))?
            }
            PreparedOrCursor::Close(None) => {
                self.kept.cursors.clear();
                self.kept.scopes.clear();
                "CLOSE CURSOR ALL"
            }
        };
        Ok(Response::Done(tag.into()))
    }

    async fn execute_prepared(
        &mut self,
        name: &str,
        arguments: Option<&NestedStatement>,
        parameters: &[Parameter],
    ) -> Result<Response> {
        let (Prepared { statement, types, described }, mut values) = (self.kept.prepared(name)?, Vec::new());
        let arguments = arguments.map(statement_of).map(|own| if statement.has_secret { own.secret() } else { own });
        if let Some(arguments) = arguments
            && let Response::Rows(mut rows) = self.run(&arguments, parameters, None).await?
        {
            while let Some(batch) = rows.next().await? {
                for (at, (value, column)) in batch.columns().iter().zip(rows.columns()).enumerate() {
                    let text =
                        assigned(value, &column.ty, described.get(at).unwrap_or(&column.ty), self.settings.zone())?;
                    let text = text.iter().flatten().next().map(str::as_bytes);
                    values.push(Parameter::text(types.get(at).cloned().flatten(), text)?);
                }
            }
        }
        if values.len() != types.len() {
            fail!(
                SYNTAX_ERROR,
                "prepared statement \"{name}\" takes {} parameters, and not {}",
                types.len(),
                values.len()
            );
        }
        self.run(&statement, &values, None).await.map_err(Error::unlocated)
    }

    async fn fetch(
        &mut self,
        statement: &Statement,
        name: &str,
        motion: FetchDirection,
        returns_rows: bool,
    ) -> Result<Response> {
        let cursor = self.kept.cursors.get(name).ok_or_else(|| unknown_cursor(name))?;
        let reader = cursor.reader.clone();
        let statement_context = self.statement_context().await?;
        self.check_may_go_on(&reader.lock().await.rows)?;
        let rows_read = reader.lock().await.rows_read;
        let (skipped, count) = match motion {
            FetchDirection::Forward(0) | FetchDirection::Absolute(0) if rows_read == 0 => (0, 0),
            FetchDirection::Forward(count @ 1..) => (0, count as u64),
            FetchDirection::Relative(ahead @ 1..) => (ahead as u64 - 1, 1),
            FetchDirection::Absolute(row @ 1..) if row as u64 > rows_read => (row as u64 - rows_read - 1, 1),
            _ => fail!(WRONG_STATE, "cursor \"{name}\" can only scan forward"),
        };
        let passed = |count| {
            next_rows(reader.clone(), count).try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) })
        };
        let (running, mut entry) = self.submit(statement.sql.clone(), &statement_context);
        running.interrupt.guard(passed(skipped)).await.inspect_err(|error| entry.end(Some(error)))?;
        if !returns_rows {
            let moved = running.interrupt.guard(passed(count)).await;
            entry.end(moved.as_ref().err());
            return Ok(Response::Done(format!("MOVE {}", moved?)));
        }
        let batches = next_rows(reader.clone(), count);
        Ok(Response::Rows(Rows::new(
            cursor.columns.clone(),
            batches,
            TagSource::Counted("FETCH"),
            self.settings.zone(),
            running,
            entry,
            None,
        )))
    }
}

//! What each kind of statement does, once it has its view of the catalog.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use futures::{StreamExt, TryStreamExt, stream};
use tarn_binder::rollup::ResultCache;
use tarn_binder::{
    BoundQuery, Environment, bind_addresses, bind_change, bind_constant, bind_query, bind_version, loaded_columns,
    origins,
};
use tarn_common::error::fail;
use tarn_common::{Result, SqlState};
use tarn_executor::planner::StatementPlanner;
use tarn_parser::{Alteration, Ast, CopyRows, Direction, Govern};
use tarn_sources::copy::{self, CopyLayout, Input};
use tarn_sources::scan::{Batches, Guesses};
use tarn_storage::{Name, Removal, Transaction};
use tarn_types::SqlType;

use super::explain::{explain, plan_column};
use super::replay::Replay;
use super::services::StatementServices;
use super::settings::{LOGIN, Settings, WORKLOAD};
use super::{Column, Shared, Statement};
use crate::command::{self, Done};
use crate::govern::{Digest, Route, State, replay};

const MOST_HELD_BYTES: usize = 16 << 20;

/// What one attempt at a statement works with.
pub(super) struct Attempt {
    pub environment: Environment,
    pub planner: Arc<StatementPlanner>,
    pub services: Arc<StatementServices>,
    /// `tarn.result_cache`
    pub results: Option<Arc<ResultCache>>,
    /// `tarn.max_result_rows`
    pub most_rows: Option<u64>,
    pub replay: Option<Arc<Replay>>,
    pub engine: Arc<Shared>,
}

pub(super) enum Outcome {
    /// Without a tag, it is a query's, which counts the rows sent.
    Rows {
        columns: Vec<Column>,
        batches: Batches,
        done: Option<Done>,
    },
    /// `COPY TO STDOUT`, and the count of its rows so far.
    Lines(Batches, CopyLayout, Arc<AtomicU64>),
    Done(Done),
}

impl Outcome {
    /// Waits for its first rows, so that an error before them is the statement's.
    pub(super) async fn begun(mut self) -> Result<Self> {
        if let Self::Rows { batches, .. } | Self::Lines(batches, ..) = &mut self {
            let all = std::mem::replace(batches, stream::empty().boxed());
            let mut rest = all.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).fuse();
            *batches = stream::iter(rest.try_next().await?.map(Ok)).chain(rest).boxed();
        }
        Ok(self)
    }

    /// Holds the rows back until they have all come, or else until the guessed types of files are confirmed. Until then,
    /// the statement can start over. Whatever is stored waits for the same.
    pub(super) async fn without_surprises(mut self, guesses: &Guesses, only_reads: bool) -> Result<Self> {
        let mut has_ended = false;
        if let Self::Rows { batches, .. } | Self::Lines(batches, ..) = &mut self {
            let mut rest = std::mem::replace(batches, stream::empty().boxed()).fuse();
            let (mut held, mut bytes) = (Vec::new(), 0);
            while bytes < MOST_HELD_BYTES
                && let Some(batch) = rest.try_next().await?
            {
                bytes += batch.get_array_memory_size();
                held.push(Ok(batch));
            }
            has_ended = rest.is_done();
            *batches = stream::iter(held).chain(rest).boxed();
        }
        if !(has_ended && only_reads) || guesses.shows_types() {
            guesses.confirm().await?;
        }
        Ok(self)
    }

    pub(super) fn if_promised(self, promised: Option<&[Column]>) -> Result<Self> {
        let oid = |column: &Column| column.ty.oid();
        match (&self, promised) {
            (Self::Rows { columns, .. }, Some(promised)) if !columns.iter().map(oid).eq(promised.iter().map(oid)) => {
                Err(SqlState::UNSUPPORTED
                    .error("cached plan must not change result type")
                    .with_hint("Prepare the statement again."))
            }
            _ => Ok(self),
        }
    }
}

const TOKEN_COLUMN: [&str; 1] = ["token"];

fn check_row_count(rows: u64, most: Option<u64>) -> Result<()> {
    match most {
        Some(most) if rows > most => Err(SqlState::OVER_BUDGET
            .error(format!("the result has more rows than tarn.max_result_rows, which is {most}"))
            .with_hint("Aggregate or filter it, or add a LIMIT.")),
        _ => Ok(()),
    }
}

fn at_most(batches: Batches, most: Option<u64>) -> Batches {
    let mut rows = 0;
    let counted = move |batch: RecordBatch| {
        rows += batch.num_rows() as u64;
        std::future::ready(check_row_count(rows, most).map(|()| batch))
    };
    if most.is_some() { batches.and_then(counted).boxed() } else { batches }
}

/// Gives `at_end` the digest of the rows, if they come to their end.
fn digested(batches: Batches, digest: Digest, at_end: impl FnOnce(String) + Send + 'static) -> Batches {
    let each = stream::try_unfold((batches, digest, at_end), |(mut batches, mut digest, at_end)| async move {
        let Some(batch) = batches.try_next().await? else {
            at_end(digest.text());
            return Ok(None);
        };
        digest.add(&batch).map(|()| Some((batch, (batches, digest, at_end))))
    });
    each.boxed()
}

fn is_ordered(query: &sqlparser::ast::Query) -> bool {
    query.order_by.is_some()
        || matches!(query.body.as_ref(), sqlparser::ast::SetExpr::Query(inner) if is_ordered(inner))
}

async fn run_query(attempt: &Attempt, query: &sqlparser::ast::Query, statement: &Statement) -> Result<Outcome> {
    let Attempt { environment, services, results, .. } = attempt;
    let bound = bind_query(environment, query)?;
    let trace = services.trace.clone();
    let context = &environment.context;
    let columns = query_columns(environment, &bound);
    trace.facts.lock().record.columns = bound.depends_on.into_iter().map(|needed| (needed.name, needed.used)).collect();
    trace.reach(State::Planned);
    let run = async { environment.run(bound.plan).await.inspect(|_| trace.reach(State::Running)) };
    // With its secret blanked, a statement's text does not tell it from others.
    let results = results.as_ref().filter(|_| !statement.has_secret);
    let (batches, is_from_cache) =
        match results.and_then(|cache| Some((cache, ResultCache::key(environment, &statement.sql)?))) {
            Some((cache, key)) => context.interrupt.guard(cache.rows(&key, run)).await?,
            None => (run.await?, false),
        };
    if is_from_cache {
        trace.facts.lock().record.route = Route::Cache;
    }
    let mut batches = at_most(batches, attempt.most_rows);
    // The session must learn of every call to `set_config` before it answers.
    if context.assignments.lock().is_some() {
        let rows: Vec<_> = context.interrupt.guard(batches.try_collect()).await?;
        batches = stream::iter(rows).map(Ok).boxed();
    }
    let digest = Digest::new(columns.iter().map(|column| column.ty.clone()).collect(), is_ordered(query));
    let (then, notices) = (attempt.replay.clone(), context.notices.clone());
    let batches = digested(batches, digest, move |digest| {
        let now = &mut trace.facts.lock().record;
        now.digest = Some(digest);
        notices.lock().extend(then.map(|then| replay::verdict(&then.record, now).1));
    });
    Ok(Outcome::Rows { columns, batches, done: None })
}

/// A setting's value as a role would keep it.
fn role_setting(engine: &Shared, name: &str, values: Option<&[String]>) -> Result<String> {
    if name == LOGIN {
        fail!(CANNOT_CHANGE_SETTING, "a role cannot have {name} set");
    }
    let mut settings = Settings::default();
    settings.set(name, values)?;
    engine.queue(settings.get(WORKLOAD)).map(|_| settings.get(name).to_owned())
}

fn to_columns(columns: Vec<(String, SqlType)>) -> Vec<Column> {
    columns.into_iter().map(|(name, ty)| Column::new(name, ty)).collect()
}

fn query_columns(environment: &Environment, query: &BoundQuery) -> Vec<Column> {
    let columns = to_columns(query.columns.clone()).into_iter();
    columns
        .zip(origins(&query.plan, &environment.context.objects))
        .map(|(column, origin)| Column { origin, ..column })
        .collect()
}

pub(super) fn text_columns(names: &[impl ToString]) -> Vec<Column> {
    names.iter().map(|name| Column::new(name.to_string(), SqlType::Text)).collect()
}

fn texts(texts: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(texts))
}

fn fixed_rows(columns: Vec<Column>, arrays: Vec<ArrayRef>, done: Done) -> Result<Outcome> {
    let batch = RecordBatch::try_from_iter(columns.iter().map(|column| &column.name).zip(arrays))?;
    Ok(Outcome::Rows { columns, batches: stream::iter([Ok(batch)]).boxed(), done: Some(done) })
}

pub(super) fn text_rows(names: &[impl ToString], rows: Vec<Vec<String>>, tag: &str) -> Result<Outcome> {
    let arrays = (0..names.len()).map(|position| texts(rows.iter().map(|row| &row[position])));
    fixed_rows(text_columns(names), arrays.collect(), Done::new(tag))
}

fn removal_columns() -> Vec<Column> {
    let mut columns = text_columns(&["table_name", "kind", "name"]);
    columns.push(Column::new("bytes", SqlType::Int8));
    columns
}

fn removal_rows(removals: &[(Name, Removal)], done: Done) -> Result<Outcome> {
    let bytes: Int64Array = removals.iter().map(|(_, removal)| removal.bytes.map(|bytes| bytes as i64)).collect();
    let arrays = vec![
        texts(removals.iter().map(|(table, _)| table.to_string())),
        texts(removals.iter().map(|(_, removal)| removal.kind)),
        texts(removals.iter().map(|(_, removal)| &removal.name)),
        Arc::new(bytes),
    ];
    fixed_rows(removal_columns(), arrays, done)
}

/// The columns of the statement's rows, if it has any. Binding also finds its parameters' types.
pub(super) fn describe(environment: &Environment, ast: &Ast) -> Result<Option<Vec<Column>>> {
    match ast {
        Ast::Query(query) => return Ok(Some(query_columns(environment, &bind_query(environment, query)?))),
        Ast::Change(change) => {
            return Ok(
                Some(to_columns(bind_change(environment, change)?.returning)).filter(|columns| !columns.is_empty())
            );
        }
        Ast::Explain { options, statement } => {
            return describe(environment, statement).map(|_| Some(vec![plan_column(*options)]));
        }
        Ast::Copy(copy) => {
            if let Direction::To(query) = &copy.direction {
                bind_query(environment, query)?;
            }
        }
        Ast::Govern(statement) => {
            return Ok(matches!(**statement, Govern::CreateToken { .. }).then(|| text_columns(&TOKEN_COLUMN)));
        }
        Ast::Vacuum(vacuum) => return Ok(vacuum.is_dry_run.then(removal_columns)),
        // Whether it exists matters when it runs, and not when it is prepared.
        Ast::CreateTable(create) => {
            create.query.iter().try_for_each(|query| bind_query(environment, query).map(drop))?
        }
        Ast::Restore(restore) => {
            bind_version(
                environment,
                &environment.table_to_write(&restore.table)?,
                restore.version.0,
                &restore.version.1,
            )?;
        }
        Ast::Optimize(optimize) => {
            if let Some(condition) = &optimize.condition {
                bind_addresses(environment, &environment.table_to_write(&optimize.table)?, condition)?;
            }
        }
        Ast::AlterTable(alter) => {
            let arguments = alter.actions.iter().flat_map(|action| match action {
                Alteration::CreateReference(reference) => {
                    reference.version.as_deref().map_or(&[][..], std::slice::from_ref)
                }
                Alteration::FastForward(branches) => branches.as_slice(),
                _ => &[],
            });
            arguments.into_iter().try_for_each(|argument| bind_constant(environment, argument).map(drop))?;
        }
        _ => {}
    }
    Ok(None)
}

pub(super) fn copy_in(environment: &Environment, ast: &Ast) -> Result<Option<CopyLayout>> {
    let Ast::Copy(copy) = ast else { return Ok(None) };
    let (Direction::From { table, columns }, None) = (&copy.direction, &copy.file) else { return Ok(None) };
    Ok(Some(copy_options(copy)?.layout(loaded_columns(environment, table, columns)?.len())))
}

async fn run_copy(
    Attempt { environment, most_rows, .. }: &Attempt,
    transaction: &mut Transaction,
    copy: &CopyRows,
    input: Option<Input>,
) -> Result<Outcome> {
    let file = copy.file.as_deref();
    let query = match (&copy.direction, file) {
        (Direction::From { table, columns }, Some(pattern)) => {
            let done = command::copy_from_files(environment, transaction, (table, columns), pattern, &copy.options);
            return done.await.map(Outcome::Done);
        }
        (Direction::From { table, columns }, None) => {
            let done =
                command::copy_from_client(environment, transaction, (table, columns), input, copy_options(copy)?);
            return done.await.map(Outcome::Done);
        }
        (Direction::To(query), _) => query,
    };
    let (options, query) = (copy_options(copy)?, bind_query(environment, query)?);
    let run = |plan| async move {
        // A file must not appear before its types are sure.
        let guesses = environment.scan.guesses.clone().filter(|_| file.is_some());
        let confirmed =
            stream::iter(guesses).filter_map(|guesses| async move { guesses.confirm().await.err().map(Err) });
        Ok(at_most(environment.run(plan).await?, *most_rows).chain(confirmed).boxed())
    };
    if let Some(file) = file {
        return command::copy_to_file(environment, (query.plan, query.columns), run, file, options)
            .await
            .map(Outcome::Done);
    }
    let layout = options.layout(query.columns.len());
    let count = Arc::<AtomicU64>::default();
    let batches = run(query.plan).await?;
    let setting = (environment.context.zone, environment.scan.threads);
    let lines = copy::lines(batches, query.columns, options, setting, count.clone())?;
    let batches = lines.map(|lines| Ok(RecordBatch::try_from_iter([("line", Arc::new(lines?) as ArrayRef)])?));
    Ok(Outcome::Lines(batches.boxed(), layout, count))
}

/// Makes the statement's changes in `transaction`.
pub(super) async fn run(
    attempt: &Attempt,
    transaction: &mut Transaction,
    statement: &Statement,
    input: Option<Input>,
) -> Result<Outcome> {
    let Attempt { environment, planner, services, engine, .. } = attempt;
    if !matches!(*statement.ast, Ast::Query(_)) {
        services.trace.reach(State::Running);
    }
    Ok(Outcome::Done(match statement.ast.as_ref() {
        Ast::Query(query) => return run_query(attempt, query, statement).await,
        Ast::Govern(statement) => {
            match command::govern(environment, transaction, statement, &|name, values| {
                role_setting(engine, name, values)
            })? {
                (done, Some(token)) => return text_rows(&TOKEN_COLUMN, vec![vec![token]], &done.tag),
                (done, None) => done,
            }
        }
        Ast::Change(change) => {
            let bound = bind_change(environment, change)?;
            let columns = to_columns(bound.returning.clone());
            match command::change(environment, transaction, bound).await? {
                (done, _) if columns.is_empty() => done,
                (done, rows) => {
                    check_row_count(rows.rows() as u64, attempt.most_rows)?;
                    return Ok(Outcome::Rows { columns, batches: std::sync::Arc::new(rows).read(), done: Some(done) });
                }
            }
        }
        Ast::Explain { options, statement } => {
            let rows = explain(environment, planner, &services.rewriter, statement, *options).await?;
            return fixed_rows(vec![plan_column(*options)], vec![texts(rows.iter())], Done::new("EXPLAIN"));
        }
        Ast::Vacuum(vacuum) => match command::vacuum(
            environment,
            vacuum,
            &tokio::task::block_in_place(|| engine.evidence.queries.needed_for_replay())?,
        )
        .await?
        {
            (done, removals) if vacuum.is_dry_run => return removal_rows(&removals, done),
            (done, _) => done,
        },
        Ast::Copy(copy) => return run_copy(attempt, transaction, copy, input).await,
        Ast::Truncate { tables, restarts } => command::truncate(environment, transaction, tables, *restarts).await?,
        Ast::Comment(comment) => command::comment(environment, transaction, comment)?,
        Ast::CreateIndex(index) => command::create_index(environment, transaction, index).await?,
        Ast::DropIndex { names, if_exists } => {
            command::drop_indexes(environment, transaction, names, *if_exists).await?
        }
        Ast::Analyze(tables) => {
            tables.iter().try_for_each(|table| environment.resolve(table).map(drop)).map(|()| Done::new("ANALYZE"))?
        }
        Ast::DiscardTemporary => {
            command::discard_temporary(transaction);
            Done::new("DISCARD TEMP")
        }
        Ast::AlterTable(alter) => command::alter(environment, transaction, alter).await?,
        Ast::CreateTable(create) => command::create_table(environment, transaction, create).await?,
        Ast::CreateView(view) => command::create_view(environment, transaction, view)?,
        Ast::CreateExternal(create) => command::create_external(environment, transaction, create).await?,
        Ast::Attach(attach) => command::attach(environment, transaction, attach).await?,
        Ast::Detach { name, if_exists, cascade } => {
            command::detach(environment, transaction, name, *if_exists, *cascade)?
        }
        Ast::CreateRollup(create) => command::create_rollup(environment, transaction, create).await?,
        Ast::Refresh(name) => command::refresh_rollup(environment, transaction, name).await?,
        Ast::CreateSchema { name, if_not_exists } => {
            command::create_schema(environment, transaction, name, *if_not_exists)?
        }
        Ast::Drop(drop) => command::drop_objects(environment, transaction, drop)?,
        Ast::Undrop(table) => command::undrop(environment, transaction, table).await?,
        Ast::Restore(restore) => command::restore(environment, transaction, restore).await?,
        Ast::Optimize(optimize) => command::optimize(environment, transaction, optimize).await?,
        Ast::Subscription(_)
        | Ast::Transaction(_)
        | Ast::Set { .. }
        | Ast::Reset(_)
        | Ast::Show(_)
        | Ast::Deallocate(_)
        | Ast::DiscardAll
        | Ast::PreparedOrCursor(_)
        | Ast::Replay(_)
        | Ast::Idle(_) => {
            fail!(INTERNAL, "this statement is the session's own")
        }
    }))
}

fn copy_options(copy: &CopyRows) -> Result<copy::Options> {
    copy::Options::of(&copy.options, copy.file.as_deref(), matches!(copy.direction, Direction::From { .. }))
}

//! `COPY` into a table, and out to files.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::datatypes::Schema;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tarn_binder::{Environment, LoadSource, bind_load, loaded_columns, loaded_files};
use tarn_common::access::{READS_FILES, WRITES_FILES};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Error, Result, SqlState};
use tarn_parser::WrittenName;
use tarn_plan::build::project;
use tarn_plan::{NumberedRows, SingleUse};
use tarn_sources::copy::{Decoder, Export, Format, Input, Options, Skipped, file_rows};
use tarn_sources::scan::text_files::Limits;
use tarn_sources::scan::{Batches, InputFile};
use tarn_storage::Transaction;
use tarn_types::cast::cast;
use tarn_types::{SqlType, Typed};

use super::narrowing::{converted, or_with_fitted_scales};
use super::{Done, change, loaded_files};

type Columns = Vec<(String, SqlType)>;
type Given = [(String, Vec<String>)];

const FILES_CHECKED_AT_ONCE: usize = 16;

enum Rows<'a> {
    Client(Input),
    /// With their pattern.
    Files(&'a str, Vec<InputFile>),
}

async fn load(
    environment: &Environment,
    transaction: &mut Transaction,
    (table, columns): (&WrittenName, &[String]),
    rows: Rows<'_>,
    options: Options,
) -> Result<Done> {
    let (skipped, is_silent) = (Arc::<Skipped>::default(), options.is_silent);
    let (zone, threads) = (environment.context.zone, environment.scan.threads);
    let limits = Limits::new(&environment.scan.memory, environment.context.interrupt.clone());
    let loaded = loaded_columns(environment, table, columns)?;
    let schema = Arc::new(Schema::new(Vec::from_iter(loaded.iter().map(|own| own.ty.to_field(&own.name)))));
    let streamed = |batches| SingleUse::table(schema.clone(), batches).map(LoadSource::Rows);
    let source = match rows {
        Rows::Files(pattern, files) if options.format == Format::Parquet => LoadSource::Parquet(pattern, files),
        Rows::Files(_, files) => {
            let files = InputFile::watched(&files, &environment.scan.meter);
            let target = (table.name.clone(), loaded, schema.clone());
            streamed(file_rows(files, target, (options, skipped.clone()), (zone, threads, limits)))?
        }
        Rows::Client(input) => {
            let meter = environment.scan.meter.clone();
            let input = input.inspect_ok(move |bytes| meter.progress.advance(bytes.len() as u64)).boxed();
            let decoder = Decoder::new(options, table.name.clone(), loaded, zone, skipped.clone())?;
            streamed(Arc::new(decoder).batches(input, threads, limits))?
        }
    };
    let bound = bind_load(environment, table, columns, source)?;
    let mut done = change(environment, transaction, bound).await?.0;
    let count = skipped.count.load(Ordering::Relaxed);
    done.notices.append(&mut skipped.listed.lock());
    done.notices.extend((count > 0 && !is_silent).then(|| format!("{count} bad rows were skipped")));
    Ok(done)
}

pub(crate) async fn copy_from_client(
    environment: &Environment,
    transaction: &mut Transaction,
    target: (&WrittenName, &[String]),
    input: Option<Input>,
    options: Options,
) -> Result<Done> {
    let input = input.ok_or_else(|| unsupported("COPY FROM STDIN without a stream of data"))?;
    load(environment, transaction, target, Rows::Client(input), options).await
}

/// Where no `FORMAT` is given, each file's name says it.
fn options_of(given: &Given, files: &[InputFile]) -> Result<Options> {
    let options = Options::of(given, Some(&files[0].name), true)?;
    for file in &files[1..] {
        if Options::of(given, Some(&file.name), true)?.format != options.format {
            return Err(SqlState::INVALID_PARAMETER
                .error(format!("\"{}\" and \"{}\" have different formats", files[0].name, file.name))
                .with_hint("Choose the files of one format with a pattern, such as 'folder/**/*.csv'."));
        }
    }
    Ok(options)
}

pub(crate) async fn copy_from_files(
    environment: &Environment,
    transaction: &mut Transaction,
    (table, columns): (&WrittenName, &[String]),
    pattern: &str,
    given: &Given,
) -> Result<Done> {
    let caller = environment.context.caller();
    caller.rules.check_may_use_files(caller.role, READS_FILES)?;
    caller.rules.check_may_read_path(caller.role, pattern, environment.read_view.transaction.warehouse())?;
    loaded_columns(environment, table, columns)?;
    let is_only_new = Options::is_only_new(given);
    let files = match loaded_files(environment, pattern) {
        // A folder that is waiting for its first file is no mistake.
        Err(error) if is_only_new && error.state == SqlState::MISSING_FILE => {
            return Ok(Done { notices: vec![error.message], ..Done::new("COPY 0") });
        }
        Err(error) => return Options::of(given, Some(pattern), true).and(Err(error)),
        Ok(files) => files,
    };
    let options = options_of(given, &files)?;
    if !is_only_new {
        return load(environment, transaction, (table, columns), Rows::Files(pattern, files), options).await;
    }
    let (new, notices) = loaded_files::take_new(transaction, &environment.table_to_write(table)?, files)?;
    let mut done = match new.is_empty() {
        true => Done::new("COPY 0"),
        false => load(environment, transaction, (table, columns), Rows::Files(pattern, new.clone()), options).await?,
    };
    // Part of a file that is still growing would count as all of it.
    let checks = stream::iter(new).map(|file| async move {
        match file.has_changed().await? {
            true => fail!(BAD_FILE_FORMAT, "\"{}\" changed while it was being loaded; try again", file.name),
            false => Ok(()),
        }
    });
    environment.context.interrupt.guard(checks.buffered(FILES_CHECKED_AT_ONCE).boxed().try_collect::<()>()).await?;
    done.notices.extend(notices);
    Ok(done)
}

/// The other columns, and a plan that has those and then the texts of the `keys`. Rows with the same keys come together,
/// in their order.
fn by_partition(
    environment: &Environment,
    (plan, columns): (LogicalPlan, Columns),
    keys: &[String],
) -> Result<(LogicalPlan, Columns)> {
    let mut places = Vec::new();
    for key in keys {
        match columns.iter().position(|(name, _)| name == key) {
            Some(place) if places.contains(&place) => fail!(DUPLICATE_COLUMN, "PARTITION_BY names \"{key}\" twice"),
            Some(place) => places.push(place),
            None => fail!(UNKNOWN_COLUMN, "column \"{key}\" of PARTITION_BY is not among the exported columns"),
        }
    }
    let others = Vec::from_iter((0..columns.len()).filter(|column| !places.contains(column)));
    if others.is_empty() {
        fail!(INVALID_PARAMETER, "PARTITION_BY leaves no column for the files");
    }
    let types = columns.iter().map(|(_, ty)| ty).chain([&SqlType::Int8]);
    let schema = Arc::new(Schema::new(Vec::from_iter(types.zip(0..).map(|(ty, at)| ty.to_field(&format!("c{at}"))))));
    let rows =
        environment.scan_of("export", Arc::new(NumberedRows { plan, schema, planner: environment.planner.clone() }))?;
    let scanned = Vec::from_iter(rows.schema().columns().into_iter().map(Expr::Column));
    let mut values = Vec::from_iter(others.iter().map(|column| scanned[*column].clone()));
    for place in places {
        let text =
            cast(&environment.context, Typed::new(scanned[place].clone(), columns[place].1.clone()), &SqlType::Text)?;
        values.push(text.expr.alias(environment.unique_name("key")));
    }
    let rows = project(rows, [values, vec![scanned[columns.len()].clone()]].concat())?;
    let mut all = Vec::from_iter(rows.schema().columns().into_iter().map(Expr::Column));
    let order = all[others.len()..].iter().map(|key| key.clone().sort(true, false));
    let sorted = LogicalPlanBuilder::from(rows).sort(order)?.build()?;
    all.pop();
    Ok((project(sorted, all)?, others.into_iter().map(|column| columns[column].clone()).collect()))
}

/// Where `file` is, if it may be written.
fn destination(environment: &Environment, file: &str, is_folder: bool) -> Result<String> {
    let (caller, warehouse) = (environment.context.caller(), environment.read_view.transaction.warehouse());
    caller.rules.check_may_use_files(caller.role, WRITES_FILES)?;
    let failed = |error| Error::from(tarn_storage::Error::io("write", file, error));
    let location = match file.strip_prefix("file://").unwrap_or(file) {
        url if url.contains("://") => url.to_owned(),
        path => {
            let path = std::path::absolute(Path::new(path)).map_err(failed)?;
            // The file itself may be a link, which is replaced and not followed.
            let folder = path.parent().unwrap_or(&path).canonicalize().map_err(failed)?;
            let real = path.canonicalize().ok().filter(|_| is_folder || path.is_dir());
            real.unwrap_or_else(|| folder.join(path.file_name().unwrap_or_default())).to_string_lossy().into_owned()
        }
    };
    let is_in_own_folder = Path::new(&location).starts_with(warehouse.local_folder());
    if is_in_own_folder || location.contains("://") && warehouse.holds(&location) {
        fail!(DENIED, "COPY cannot write \"{file}\", which is inside the warehouse");
    }
    Ok(location)
}

pub(crate) async fn copy_to_file<Run: Future<Output = Result<Batches>>>(
    environment: &Environment,
    (plan, columns): (LogicalPlan, Columns),
    run: impl Fn(LogicalPlan) -> Run,
    file: &str,
    options: Options,
) -> Result<Done> {
    let keys = options.partition_by.clone();
    let location = destination(environment, file, !keys.is_empty())?;
    let export = Export {
        store: environment.read_view.transaction.warehouse().store().for_plain_files(),
        options,
        zone: environment.context.zone,
        threads: environment.scan.threads,
        memory: environment.scan.memory.limit() / 8,
    };
    let (export, location, keys, run) = (&export, &location, &keys, &run);
    let write = |plan, columns| async move {
        let interrupt = &environment.context.interrupt;
        if keys.is_empty() {
            return interrupt.guard(export.to_file(location, run(plan).await?, columns).boxed()).await;
        }
        let (plan, columns) = by_partition(environment, (plan, columns), keys)?;
        interrupt.guard(export.to_folders(location, run(plan).await?, columns).boxed()).await
    };
    let written = write(plan.clone(), columns.clone()).await;
    let query = || Ok((plan.clone(), columns.clone()));
    let write_again =
        |fitted: Columns| async { write(converted(environment, plan.clone(), &columns, &fitted)?, fitted).await };
    let rows = or_with_fitted_scales(written, environment, query, write_again).await?;
    Ok(Done::new(format!("COPY {rows}")))
}

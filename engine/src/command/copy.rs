//! `COPY` into a table, and out to a file.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::logical_expr::LogicalPlan;
use tarn_binder::{Environment, LoadSource, bind_load, loaded_columns};
use tarn_common::access::{READS_FILES, WRITES_FILES};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Error, Result};
use tarn_parser::WrittenName;
use tarn_plan::SingleUse;
use tarn_sources::copy::{Decoder, Format, Input, Options, file_input, write_file};
use tarn_sources::scan::Batches;
use tarn_sources::scan::text_files::Limits;
use tarn_storage::Transaction;
use tarn_types::SqlType;

use super::narrowing::{converted, or_with_fitted_scales};
use super::{Done, change};

/// `input` is the client's data, if there is no `file`.
pub(crate) async fn copy_from(
    environment: &Environment,
    transaction: &mut Transaction,
    (table, columns): (&WrittenName, &[String]),
    (file, input): (Option<&str>, Option<Input>),
    options: Options,
) -> Result<Done> {
    let caller = environment.context.caller();
    let warehouse = environment.read_view.transaction.warehouse();
    if let Some(path) = file {
        caller.rules.check_may_use_files(caller.role, READS_FILES)?;
        caller.rules.check_may_read_path(caller.role, path, warehouse)?;
    }
    let input = match (file, input) {
        (Some(path), _) if options.format == Format::Parquet => {
            let bound = bind_load(environment, table, columns, LoadSource::Parquet(path))?;
            return Ok(change(environment, transaction, bound).await?.0);
        }
        (Some(path), _) => file_input(path, &options)?,
        (None, input) => input.ok_or_else(|| unsupported("COPY FROM STDIN without a stream of data"))?,
    };
    let loaded = loaded_columns(environment, table, columns)?;
    let decoder = Arc::new(Decoder::new(options, table.name.clone(), loaded, environment.context.zone)?);
    let limits = Limits::new(&environment.scan.memory, environment.context.interrupt.clone());
    let batches = decoder.clone().batches(input, environment.scan.threads, limits);
    let rows = SingleUse::table(decoder.schema.clone(), batches)?;
    let bound = bind_load(environment, table, columns, LoadSource::Rows(rows))?;
    let mut done = change(environment, transaction, bound).await?.0;
    let skipped = decoder.skipped.load(Ordering::Relaxed);
    done.notices.extend((skipped > 0).then(|| format!("{skipped} bad rows were skipped")));
    Ok(done)
}

pub(crate) async fn copy_to_file<Rows: Future<Output = Result<Batches>>>(
    environment: &Environment,
    (plan, columns): (LogicalPlan, Vec<(String, SqlType)>),
    run: impl Fn(LogicalPlan) -> Rows,
    file: &str,
    options: Options,
) -> Result<Done> {
    let caller = environment.context.caller();
    caller.rules.check_may_use_files(caller.role, WRITES_FILES)?;
    if file.contains("://") {
        return Err(unsupported("COPY to a file that is not at a local path"));
    }
    let failed = |error| Error::from(tarn_storage::Error::io("write", file, error));
    let path = std::path::absolute(Path::new(file)).map_err(failed)?;
    let folder = path.parent().unwrap_or(&path).canonicalize().map_err(failed)?;
    if folder.starts_with(environment.read_view.transaction.warehouse().local_folder()) {
        fail!(DENIED, "COPY cannot write \"{file}\", which is inside the warehouse");
    }
    let write = |batches, columns| {
        let setting = (environment.context.zone, environment.scan.threads);
        environment.context.interrupt.guard(write_file(&path, batches, columns, options.clone(), setting))
    };
    let written = write(run(plan.clone()).await?, columns.clone()).await;
    let query = || Ok((plan.clone(), columns.clone()));
    let write_again = |fitted: Vec<(String, SqlType)>| async {
        let plan = converted(environment, plan.clone(), &columns, &fitted)?;
        write(run(plan).await?, fitted).await
    };
    let rows = or_with_fitted_scales(written, environment, query, write_again).await?;
    Ok(Done::new(format!("COPY {rows}")))
}

//! `COPY FROM`: an insert whose rows come from outside.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::lit;
use tarn_common::{Result, SqlState};
use tarn_parser::WrittenName;
use tarn_sources::copy::LoadedColumn;
use tarn_sources::scan::{Format, InputFile, PathKeys, ReadOptions};
use tarn_storage::Operation;
use tarn_types::SqlType;
use tarn_types::cast::cast_for_assignment;
use tarn_types::rules::null_violation;

use super::target::Target;
use super::{ApplyOptions, BoundChange, ChangedRows};
use crate::{Binder, Environment};

pub enum LoadSource<'a> {
    /// With the types of [`loaded_columns`].
    Rows(Arc<dyn TableProvider>),
    /// The pattern, and some of its [`loaded_files`].
    Parquet(&'a str, Vec<InputFile>),
}

fn target_of_load(environment: &Environment, table: &WrittenName, names: &[String]) -> Result<Target> {
    let mut target = Target::new(environment, environment.table_to_write(table)?, None)?;
    target.needs = vec![target.inserts(names)?];
    Binder::new(environment).check_may_change(&target.table, &target.needs).map(|()| target)
}

pub fn loaded_columns(environment: &Environment, table: &WrittenName, names: &[String]) -> Result<Vec<LoadedColumn>> {
    let target = target_of_load(environment, table, names)?;
    let columns = target.listed(names)?.into_iter().map(|column| {
        let is_required = target.table.schema().fields[target.position(&column.name)?].required;
        let if_null = is_required.then(|| null_violation(&target.table, &column.name));
        Ok(LoadedColumn { name: column.name.clone(), ty: column.ty.clone(), if_null })
    });
    columns.collect()
}

pub fn loaded_files(environment: &Environment, pattern: &str) -> Result<Vec<InputFile>> {
    Binder::new(environment).list_files(&[pattern.to_owned()])
}

pub fn bind_load(
    environment: &Environment,
    table: &WrittenName,
    names: &[String],
    rows: LoadSource,
) -> Result<BoundChange> {
    let mut binder = Binder::new(environment);
    let target = target_of_load(environment, table, names)?;
    let listed = target.listed(names)?;
    let source = match rows {
        LoadSource::Rows(rows) => {
            binder.scan("copy", rows, listed.iter().map(|own| (own.name.clone(), own.ty.clone())).collect())?
        }
        LoadSource::Parquet(pattern, files) => {
            let mut options = ReadOptions::new(Format::Parquet);
            options.keys = PathKeys::Named(listed.iter().map(|column| column.name.clone()).collect());
            binder.files("copy", (pattern.to_owned(), files), options)?
        }
    };
    let mut unused: Vec<_> = source.columns.iter().collect();
    let mut values = Vec::new();
    for column in &listed {
        let named = |is_same: fn(&str, &str) -> bool| unused.iter().position(|own| is_same(&own.name, &column.name));
        let Some(at) = named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case)) else {
            let error = SqlState::BAD_FILE_FORMAT.error(format!("the file has no column \"{}\"", column.name));
            return Err(error.with_hint("List the columns that it has. To rename some, INSERT from read_parquet."));
        };
        let value = unused.remove(at).value();
        // A file has no type for JSON or an interval.
        let is_stand_in = value.ty.is_text() || value.ty == SqlType::Bytea && column.ty == SqlType::Uuid;
        values.push(if is_stand_in { cast_for_assignment(binder.context, value, &column.ty)? } else { value });
    }
    if let Some(extra) = unused.first() {
        let error = SqlState::BAD_FILE_FORMAT.error(format!("the file's \"{}\" is not among the columns", extra.name));
        return Err(error.with_hint("To load only some columns, INSERT from read_parquet."));
    }
    let values = target.filled(&binder, names, values)?;
    let apply_options = ApplyOptions::new("COPY", Operation::Merge);
    let rows =
        ChangedRows { plan: source.plan, old: None, has_new_row: lit(true), values, others: Vec::new(), apply_options };
    binder.finish(target, rows, &[], false)
}

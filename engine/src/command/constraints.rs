//! Defining a table's defaults and constraints, and holding its rows to them.

use std::collections::HashSet;

use arrow::array::AsArray;
use datafusion::common::ScalarValue;
use tarn_binder::{Environment, Rule, bind_default, bind_duplicates, bind_violations, columns_in_check};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Error, Result, SqlState};
use tarn_parser::{ConstraintDefinition, ConstraintKind, is_constant};
use tarn_sources::scan::{Hidden, Source};
use tarn_storage::{AddedFile, Comparison, DefaultKind, Field, Predicate, Schema, Table, Test, Value};
use tarn_types::compare::{is_own_key, key as comparison_key};
use tarn_types::rules::{self, Constraint, Key, StoredExpr, check_violation, null_violation};
use tarn_types::stored::from_storage;
use tarn_types::stored_values::to_json;
use tarn_types::{Typed, quote_name};

use super::check_name;

/// Gives the default in Iceberg's form too, if it is a constant that has one.
pub(super) fn set_default(
    environment: &Environment,
    table: &mut Table,
    column: usize,
    sql: Option<&str>,
) -> Result<Option<serde_json::Value>> {
    let mut schema = table.schema().clone();
    let mut json = None;
    let field = &mut schema.fields[column];
    table.properties_mut()?.remove(&rules::default_key(field.id));
    if let Some(sql) = sql {
        let zone = is_constant(sql)?.then(|| environment.context.zone.to_string());
        rules::store(
            table,
            rules::default_key(field.id),
            &StoredExpr { sql: sql.into(), zone: zone.clone(), counter: None },
        )?;
        let value = bind_default(environment, table, field)?;
        let constant = value.literal().filter(|_| zone.is_some() && table.format_version() >= 3);
        json = constant.map(ScalarValue::to_array).transpose()?.and_then(|array| to_json(&array, &value.ty));
    }
    field.set_default_value(DefaultKind::Write, json.clone());
    table.set_schema(schema)?;
    Ok(json)
}

/// Makes the column's default count up from 1.
pub(super) fn start_counting(table: &mut Table, column: usize) -> Result<()> {
    let field = &table.schema().fields[column];
    let sequence = quote_name(&format!("{}_{}_seq", table.name().name, field.name)).replace('\'', "''");
    let default = StoredExpr {
        sql: format!("nextval('{sequence}'::regclass)"),
        zone: None,
        counter: Some(uuid::Uuid::new_v4().to_string()),
    };
    rules::store(table, rules::default_key(field.id), &default)
}

fn define_key(table: &Table, columns: &[String]) -> Result<Vec<i32>> {
    let mut ids = Vec::new();
    for name in columns {
        let Some(field) = table.schema().fields.iter().find(|field| field.name == *name) else {
            fail!(UNKNOWN_COLUMN, "column \"{name}\" named in key does not exist");
        };
        if ids.contains(&field.id) {
            fail!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in a key");
        }
        comparison_key(Typed::null(from_storage(field, table.properties()))?)
            .map_err(|_| unsupported(format!("a key on column \"{name}\", which holds maps,")))?;
        ids.push(field.id);
    }
    Ok(ids)
}

/// Does not look at the table's rows. Gives the constraint with its name.
pub(super) fn add(
    environment: &Environment,
    table: &mut Table,
    definition: &ConstraintDefinition,
) -> Result<(String, Constraint)> {
    let existing = rules::constraints(table)?;
    let own_name = &table.name().name;
    let (stem, constraint) = match &definition.kind {
        ConstraintKind::Check(sql) => {
            let check =
                StoredExpr { sql: sql.clone(), zone: Some(environment.context.zone.to_string()), counter: None };
            let stem = match columns_in_check(environment, table, &check)?.as_slice() {
                [only] => format!("{own_name}_{}_check", table.schema().fields[*only].name),
                _ => format!("{own_name}_check"),
            };
            (stem, Constraint::Check(check))
        }
        ConstraintKind::Key { primary: true, .. } if rules::primary_key(table)?.is_some() => {
            fail!(INVALID_DEFINITION, "multiple primary keys for table \"{own_name}\" are not allowed")
        }
        ConstraintKind::Key { columns, primary, enforced, is_index } => {
            let stem = if *primary {
                format!("{own_name}_pkey")
            } else {
                format!("{own_name}_{}_{}", columns.join("_"), if *is_index { "idx" } else { "key" })
            };
            (
                stem,
                Constraint::Key(Key {
                    fields: define_key(table, columns)?,
                    primary: *primary,
                    enforced: *enforced,
                    is_index: *is_index,
                }),
            )
        }
    };
    let name = match &definition.name {
        Some(name) if existing.iter().any(|(taken, _)| taken == name) => return Err(duplicate(table, name)),
        Some(name) => check_name(name).map(|()| name.clone())?,
        None => free_name(table, stem)?,
    };
    store(table, &name, &constraint)?;
    Ok((name, constraint))
}

/// `stem`, with a number if a constraint has that name.
pub(super) fn free_name(table: &Table, stem: String) -> Result<String> {
    let existing = rules::constraints(table)?;
    let mut names = std::iter::once(stem.clone()).chain((1..).map(|n| format!("{stem}{n}")));
    Ok(names.find(|name| existing.iter().all(|(taken, _)| taken != name)).unwrap_or_default())
}

/// A primary key also makes its columns `NOT NULL`.
pub(super) fn store(table: &mut Table, name: &str, constraint: &Constraint) -> Result<()> {
    rules::store(table, rules::constraint_key(name), constraint)?;
    if let Constraint::Key(key @ Key { primary: true, .. }) = constraint {
        let mut schema = table.schema().clone();
        schema.fields.iter_mut().for_each(|field| field.required |= key.fields.contains(&field.id));
        set_identifiers(&mut schema, &key.fields);
        table.set_schema(schema)?;
    }
    Ok(())
}

pub(super) fn duplicate(table: &Table, name: &str) -> Error {
    SqlState::DUPLICATE_OBJECT
        .error(format!("constraint \"{name}\" for relation \"{}\" already exists", table.name().name))
}

/// Tells other engines of a primary key, unless Iceberg does not allow such fields there.
pub(super) fn set_identifiers(schema: &mut Schema, ids: &[i32]) {
    let is_allowed = |field: &Field| field.ty.is_primitive() && !field.ty.is_floating() && field.required;
    let are_allowed = ids.iter().all(|id| schema.locate(*id).is_some_and(|(_, field)| is_allowed(field)));
    schema.set_identifier_ids(if are_allowed { ids } else { &[] });
}

pub(super) fn remove(table: &mut Table, name: &str, constraint: &Constraint) -> Result<()> {
    table.properties_mut()?.remove(&rules::constraint_key(name));
    if matches!(constraint, Constraint::Key(Key { primary: true, .. })) {
        let mut schema = table.schema().clone();
        schema.set_identifier_ids(&[]);
        table.set_schema(schema)?;
    }
    Ok(())
}

pub(super) async fn check_not_null(environment: &Environment, table: &Table, column: usize) -> Result<()> {
    match environment.first_row(bind_violations(environment, table, Rule::NotNull(column))?).await? {
        Some(_) => Err(null_violation(table, &table.schema().fields[column].name)),
        None => Ok(()),
    }
}

/// Holds all the rows of one branch to a constraint.
pub(super) async fn check(environment: &Environment, table: &Table, name: &str, constraint: &Constraint) -> Result<()> {
    match constraint {
        Constraint::Check(check) => {
            match environment.first_row(bind_violations(environment, table, Rule::Check(check))?).await? {
                Some(_) => Err(check_violation(table, name)),
                None => Ok(()),
            }
        }
        Constraint::Key(key) => {
            for column in key.columns(name, table)?.into_iter().filter(|_| key.primary) {
                check_not_null(environment, table, column).await?;
            }
            if key.enforced { check_key(environment, table, name, key, None).await } else { Ok(()) }
        }
    }
}

/// For rows that did not come in under the table's present rules.
pub(super) async fn check_all(environment: &Environment, table: &Table) -> Result<()> {
    for column in (0..table.schema().fields.len()).filter(|column| table.schema().fields[*column].required) {
        check_not_null(environment, table, column).await?;
    }
    for (name, constraint) in rules::constraints(table)? {
        check(environment, table, &name, &constraint).await?;
    }
    Ok(())
}

/// Holds for every row whose key one of `files` may have.
fn within_bounds(table: &Table, key: &Key, files: &[AddedFile]) -> Predicate {
    let tests = key.fields.iter().filter_map(|id| {
        // Bounds say nothing of NaN, and tell -0 from 0 and '1 day' from '24 hours'.
        let ty = &table.field(*id).filter(|field| is_own_key(&from_storage(field, table.properties())))?.ty;
        let bounds = files.iter().map(|file| {
            let metrics = file.entry.metrics(*id)?;
            Some((Value::from_bytes(metrics.lower.as_ref()?, ty)?, Value::from_bytes(metrics.upper.as_ref()?, ty)?))
        });
        let (lower, upper) =
            bounds.collect::<Option<Vec<_>>>()?.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        Some(
            [Test::Compare(Comparison::GtEq, lower), Test::Compare(Comparison::LtEq, upper)]
                .map(|test| Predicate::Field(*id, test)),
        )
    });
    Predicate::All(tests.flatten().collect())
}

/// With `added`, only the keys in those files of the table are in doubt.
pub(super) async fn check_key(
    environment: &Environment,
    table: &Table,
    name: &str,
    key: &Key,
    added: Option<&[AddedFile]>,
) -> Result<()> {
    let columns = key.columns(name, table)?;
    let mut options = environment.scan.clone();
    environment.conceal_deleted_rows(table).await?;
    let hidden = options.meter.hidden(&table.name().to_string());
    // What pruning leaves would tell where hidden keys lie. So it is not counted, or under a budget not done.
    match (hidden, options.meter.limit) {
        (Some(_), None) => options.meter = Default::default(),
        (Some(Hidden::Rows), Some(_)) => options.pruning = false,
        _ => {}
    }
    let near = added.filter(|_| options.pruning).map_or(Predicate::TRUE, |added| within_bounds(table, key, added));
    let mut files = table.plan(&near).await?.files;
    if hidden == Some(Hidden::DeletedRows) && options.meter.limit.is_some() {
        files.retain(|file| !file.has_deletes());
        files.extend(table.plan(&Predicate::TRUE).await?.files.into_iter().filter(|file| file.has_deletes()));
    }
    if files.iter().map(|file| file.rows).sum::<u64>() <= 1 {
        return Ok(());
    }
    let new = added.map(|added| {
        let locations: HashSet<_> = added.iter().map(|file| &file.entry.location).collect();
        files.iter().filter(|file| locations.contains(&file.location)).cloned().collect::<Vec<_>>()
    });
    let new = new
        .filter(|new| new.len() < files.len())
        .map(|new| Source::of_files(table, new, Predicate::TRUE, options.clone()));
    let plan = bind_duplicates(environment, Source::of_files(table, files, near, options.clone()), new, &columns)?;
    let Some(row) = environment.first_row(plan).await? else { return Ok(()) };
    // The error tells the transaction something of the table.
    environment.note_read(table.name());
    let names: Vec<_> = columns.iter().map(|column| quote_name(&table.schema().fields[*column].name)).collect();
    let values: Vec<_> = row.columns().iter().map(|text| text.as_string_view().value(0)).collect();
    let error = SqlState::UNIQUE_VIOLATION.error(format!("duplicate key value violates unique constraint \"{name}\""));
    let caller = environment.context.caller();
    if environment.controls(table.name(), table.uuid()).is_some_and(|controls| !caller.sees_all_columns(controls)) {
        return Err(error);
    }
    Err(error.with_hint(format!("Key ({})=({}) is there more than once.", names.join(", "), values.join(", "))))
}

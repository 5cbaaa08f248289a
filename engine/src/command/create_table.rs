//! `CREATE TABLE`, with or without a query. The table appears together with its rows.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema as ArrowSchema;
use datafusion::logical_expr::LogicalPlan;
use futures::stream::BoxStream;
use tarn_storage::{Field, Name, PartitionTerm, Schema, SortTerm, Table, TableDefinition};

use super::{Done, already_exists, new_name, rename_columns, write_rows};
use crate::bind::{Environment, bind_query};
use crate::error::{fail, unsupported};
use crate::postgres::stored::{from_arrow, record_declared, to_storage};
use crate::sql::{CreateTable, WrittenName, parse_sort_terms};
use crate::{Result, SqlType};

/// A checked definition, and the query that fills it. `Err` holds the notice of `IF NOT EXISTS`.
pub(crate) type Prepared = std::result::Result<(Table, Option<LogicalPlan>), Done>;

/// Writes nothing.
pub(crate) fn prepare_create_table(environment: &Environment, statement: &CreateTable) -> Result<Prepared> {
    let name = new_name(environment, &statement.name)?;
    if environment.context.objects.state.relations.contains_key(&name) {
        return if statement.if_not_exists {
            Ok(Err(Done::skipping("CREATE TABLE", already_exists(&name))))
        } else {
            Err(already_exists(&name))
        };
    }
    let names: Vec<_> = statement.columns.iter().map(|column| column.name.clone()).collect();
    let types: Vec<_> = statement.columns.iter().filter_map(|column| column.ty.clone()).collect();
    let (mut columns, plan) = match &statement.query {
        Some(_) if !types.is_empty() => {
            return Err(unsupported("CREATE TABLE AS with column types").with_hint("Cast the query's columns instead."));
        }
        Some(query) => bind_query(environment, query)
            .map(|query| (query.columns, Some(query.plan).filter(|_| statement.with_data)))?,
        None if types.len() < names.len() => fail!(SYNTAX_ERROR, "every column of a new table needs a type"),
        None => (names.iter().cloned().zip(types).collect(), None),
    };
    rename_columns(&mut columns, &names)?;
    let mut definition =
        define(&columns, |position| statement.columns.get(position).is_some_and(|column| column.not_null))?;
    for term in &statement.partitioned_by {
        definition.partitioned_by.push(PartitionTerm {
            source_id: column_id(&definition.schema, &term.column)?,
            transform: term.transform.clone(),
        });
    }
    apply_options(&mut definition, &statement.options)?;
    Ok(Ok((environment.warehouse.stage_table(name, definition)?, plan)))
}

fn define(columns: &[(String, SqlType)], is_required: impl Fn(usize) -> bool) -> Result<TableDefinition> {
    let fields = columns
        .iter()
        .enumerate()
        .map(|(position, (name, ty))| Ok(Field::new(name, to_storage(ty)?, is_required(position))));
    let mut definition = TableDefinition::new(Schema::new(fields.collect::<Result<_>>()?));
    definition
        .schema
        .fields
        .iter()
        .zip(columns)
        .for_each(|(field, (_, ty))| record_declared(field, ty, &mut definition.properties));
    Ok(definition)
}

fn column_id(schema: &Schema, name: &str) -> Result<i32> {
    match schema.fields.iter().find(|field| field.name == name) {
        Some(field) => Ok(field.id),
        None => fail!(UNKNOWN_COLUMN, "column \"{name}\" named in the table's partitioning or order does not exist"),
    }
}

fn apply_options(definition: &mut TableDefinition, options: &[(String, String)]) -> Result<()> {
    let mut seen = BTreeMap::new();
    for (key, value) in options {
        match (key.as_str(), value.to_ascii_lowercase().as_str()) {
            _ if seen.insert(key, value).is_some() => {
                fail!(INVALID_PARAMETER, "parameter \"{key}\" specified more than once")
            }
            ("sorted_by", _) => {
                for (term, descending, nulls_first) in parse_sort_terms(value)? {
                    let source_id = column_id(&definition.schema, &term.column)?;
                    definition.sorted_by.push(SortTerm {
                        source_id,
                        transform: term.transform,
                        descending,
                        nulls_first,
                    });
                }
            }
            ("format-version" | "format_version", "2") | ("format", "parquet") => {}
            ("format-version" | "format_version" | "format", _) => {
                return Err(unsupported(format!("a table with {key} {value}")));
            }
            // A name with no dot is some engine's option, and keeping it as a note would ignore it.
            (key, _) if key.starts_with("tarn.") || !key.contains('.') && !["comment", "owner"].contains(&key) => {
                let hint = "Use sorted_by or one of Iceberg's write properties. A note of your own needs a dotted name, such as 'team.owner'.";
                return Err(unsupported(format!("the table option \"{key}\"")).with_hint(hint));
            }
            _ => _ = definition.properties.insert(key.clone(), value.clone()),
        }
    }
    Ok(())
}

/// Creates a table from Arrow batches, and gives its row count.
pub(crate) async fn load_table(
    environment: &Environment,
    written: &WrittenName,
    schema: &ArrowSchema,
    batches: BoxStream<'static, Result<RecordBatch>>,
) -> Result<u64> {
    let name: Name = new_name(environment, written)?;
    if environment.context.objects.state.relations.contains_key(&name) {
        return Err(already_exists(&name));
    }
    let mut columns = schema
        .fields()
        .iter()
        .map(|field| Ok((field.name().clone(), from_arrow(field.data_type())?)))
        .collect::<Result<Vec<_>>>()?;
    rename_columns(&mut columns, &[])?;
    let table =
        environment.warehouse.stage_table(name, define(&columns, |position| !schema.field(position).is_nullable())?)?;
    write_rows(environment, table, batches).await
}

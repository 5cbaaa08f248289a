//! `CREATE TABLE`, with or without a query. The table appears together with its rows.

use arrow::datatypes::Schema as ArrowSchema;
use datafusion::logical_expr::LogicalPlan;
use tarn_binder::{Environment, bind_query};
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_parser::{CreateTable, LayoutTerm, WrittenName};
use tarn_sources::scan::Batches;
use tarn_storage::{Field, MAIN, Name, ReferenceKind, Schema, Table, TableDefinition, Transaction};
use tarn_types::stored::{from_arrow, record_declared, to_storage};
use tarn_types::{Numeric, SqlType, rules};

use super::narrowing::{converted, or_with_fitted_scales};
use super::temporary::ON_COMMIT_KEY;
use super::write::{RowOrigin, rows_in, write_batches};
use super::{Done, already_exists, constraints, new_name, options, rename_columns};

const TAG: &str = "CREATE TABLE";

pub(crate) async fn create_table(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &CreateTable,
) -> Result<Done> {
    let name = new_name(environment, &statement.name)?;
    if statement.if_not_exists && transaction.state().relations.contains_key(&name) {
        return Ok(Done::skipping(TAG, already_exists(&name)));
    }
    let created = create(environment, transaction, statement, None).await;
    let rows = match &statement.query {
        Some(query) => {
            let query = || bind_query(environment, query).map(|query| (query.plan, query.columns));
            let create_again = |fitted: Vec<(String, SqlType)>| async move {
                create(environment, transaction, statement, Some(fitted.as_slice())).await
            };
            or_with_fitted_scales(created, environment, query, create_again).await?
        }
        None => created?,
    };
    Ok(Done::new(rows.map_or(TAG.into(), |rows| format!("SELECT {rows}"))))
}

async fn create(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &CreateTable,
    measured: Option<&[(String, SqlType)]>,
) -> Result<Option<u64>> {
    let (table, plan) = prepare_create_table(environment, statement, measured)?;
    let batches = match plan {
        Some(plan) => Some(environment.run(plan).await?),
        None => None,
    };
    fill(environment, transaction, table, batches).await
}

/// The checked table, and the query that fills it. This writes nothing.
pub(crate) fn prepare_create_table(
    environment: &Environment,
    statement: &CreateTable,
    measured: Option<&[(String, SqlType)]>,
) -> Result<(Table, Option<LogicalPlan>)> {
    let name = free_name(environment, &statement.name)?;
    if let Some(nested) = statement.columns.iter().find(|column| column.path.len() > 1) {
        fail!(SYNTAX_ERROR, "a column's name needs quotes to have a dot, as \"{}\" does", nested.path.join("."));
    }
    let names: Vec<_> = statement.columns.iter().map(|column| column.path[0].clone()).collect();
    let types: Vec<_> = statement.columns.iter().filter_map(|column| column.ty.clone()).collect();
    let (mut columns, plan) = match &statement.query {
        Some(_) if !types.is_empty() => {
            return Err(unsupported("CREATE TABLE AS with column types").with_hint("Cast the query's columns instead."));
        }
        Some(query) => {
            let query = bind_query(environment, query)?;
            let columns = measured.unwrap_or(&query.columns).iter();
            let columns =
                Vec::from_iter(columns.map(|(name, ty)| (name.clone(), ty.map_numerics(Numeric::of_new_column))));
            let plan = converted(environment, query.plan, &query.columns, &columns)?;
            (columns, Some(plan).filter(|_| statement.with_data))
        }
        None if types.len() < names.len() => fail!(SYNTAX_ERROR, "every column of a new table needs a type"),
        None => (names.iter().cloned().zip(types).collect(), None),
    };
    rename_columns(&mut columns, &names)?;
    let is_required = |position: usize| statement.columns.get(position).is_some_and(|column| column.not_null);
    let mut table = new_table(environment, name, &columns, is_required, &statement.partitioned_by)?;
    options::set(&mut table, &statement.options)?;
    for (position, column) in statement.columns.iter().enumerate().filter(|(_, column)| column.default.is_some()) {
        constraints::set_default(environment, &mut table, position, column.default.as_deref())?;
    }
    for (position, _) in statement.columns.iter().enumerate().filter(|(_, column)| column.counts) {
        constraints::start_counting(&mut table, position)?;
    }
    table.properties_mut()?.extend(statement.on_commit.map(|action| (ON_COMMIT_KEY.into(), action.into())));
    for definition in statement.columns.iter().flat_map(|column| &column.constraints).chain(&statement.constraints) {
        constraints::add(environment, &mut table, definition)?;
    }
    Ok((table, plan))
}

fn free_name(environment: &Environment, written: &WrittenName) -> Result<Name> {
    let name = new_name(environment, written)?;
    if environment.context.objects.state.relations.contains_key(&name) { Err(already_exists(&name)) } else { Ok(name) }
}

pub(super) fn new_table(
    environment: &Environment,
    name: Name,
    columns: &[(String, SqlType)],
    is_required: impl Fn(usize) -> bool,
    partitioned_by: &[LayoutTerm],
) -> Result<Table> {
    let fields =
        columns.iter().enumerate().map(|(at, (name, ty))| Ok(Field::new(name, to_storage(ty)?, is_required(at))));
    let schema = Schema::new(fields.collect::<Result<_>>()?);
    let partitioned_by =
        partitioned_by.iter().map(|term| options::partition_term(&schema, term)).collect::<Result<_>>()?;
    let warehouse = environment.read_view.transaction.warehouse();
    let definition = TableDefinition { schema, partitioned_by };
    let mut table =
        environment.context.interrupt.wait_for(async { Ok(warehouse.new_table(name, definition).await?) })?;
    let schema = table.schema().clone();
    let properties = table.properties_mut()?;
    schema.fields.iter().zip(columns).for_each(|(field, (_, ty))| record_declared(field, ty, properties));
    Ok(table)
}

/// Gives the number of rows, if there is a source of them.
async fn fill(
    environment: &Environment,
    transaction: &mut Transaction,
    mut table: Table,
    batches: Option<Batches>,
) -> Result<Option<u64>> {
    if let Some(branch) = environment.read_view.branch.as_deref().filter(|branch| *branch != MAIN) {
        table.set_reference(branch, ReferenceKind::Branch, None, None).await?;
        table = table.on_branch(branch)?;
    }
    let mut rows = None;
    if let Some(batches) = batches {
        let added = write_batches(environment, &table, RowOrigin::New, batches).await?;
        rows = Some(rows_in(&added));
        table.append(added)?;
        for (name, constraint) in rules::constraints(&table)? {
            constraints::check(environment, &table, &name, &constraint).await?;
        }
    }
    super::access::claim(environment, transaction, table.name(), table.uuid())?;
    transaction.put_table(table);
    Ok(rows)
}

/// Creates a table from Arrow batches, and gives its row count.
pub(crate) async fn load_table(
    environment: &Environment,
    transaction: &mut Transaction,
    written: &WrittenName,
    schema: &ArrowSchema,
    batches: Batches,
) -> Result<u64> {
    let name = free_name(environment, written)?;
    let columns = schema.fields().iter().map(|field| Ok((field.name().clone(), from_arrow(field.data_type())?)));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    rename_columns(&mut columns, &[])?;
    let table = new_table(environment, name, &columns, |position| !schema.field(position).is_nullable(), &[])?;
    Ok(fill(environment, transaction, table, Some(batches)).await?.unwrap_or(0))
}

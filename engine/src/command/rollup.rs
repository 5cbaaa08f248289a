//! `CREATE` and `REFRESH MATERIALIZED VIEW`

use tarn_binder::Environment;
use tarn_binder::rollup::{Refresh, Reuse, Work};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_parser::{CreateRollup, WrittenName};
use tarn_storage::{Field, MAIN, Materialized, Meaning, Name, RowChange, Table, Transaction, View};
use tarn_types::stored::{columns_of, record_declared, to_storage};
use tarn_types::{Numeric, SqlType, rules};

use super::access::{check_owns, claim};
use super::create_table::new_table;
use super::create_view::{is_of_temporary, view_of};
use super::narrowing::{converted, is_wide, or_with_fitted_scales};
use super::write::{RowOrigin, rows_in, write_batches};
use super::{Done, already_exists, new_name, options};

const TAG: &str = "CREATE MATERIALIZED VIEW";

/// Takes `refresh` out of the options, and gives whether it says `auto`.
pub(super) fn take_refresh_option(options: &mut Vec<(String, String)>) -> Result<Option<bool>> {
    let given: Vec<_> =
        options.extract_if(.., |(key, _)| key == "refresh").map(|(_, value)| value.to_ascii_lowercase()).collect();
    match given.as_slice() {
        [] => Ok(None),
        [value] if ["auto", "manual"].contains(&value.as_str()) => Ok(Some(value == "auto")),
        [value] => fail!(INVALID_PARAMETER, "refresh must be 'auto' or 'manual', not \"{value}\""),
        _ => fail!(INVALID_PARAMETER, "parameter \"refresh\" specified more than once"),
    }
}

fn check_is_on_main(environment: &Environment) -> Result<()> {
    match environment.read_view.branch.as_deref() {
        None | Some(MAIN) => Ok(()),
        Some(_) => Err(unsupported("a materialized view of a branch")
            .with_hint("RESET tarn.branch. Queries of a branch use main's rollups.")),
    }
}

/// The view's own columns, then the hidden ones. A wide numeric has the scale that is `chosen` for it, if any.
fn all_columns(refresh: &Refresh, chosen: &[(String, SqlType)]) -> Vec<(String, SqlType)> {
    let names =
        (1..).map(|number| format!("_tarn_{number}")).filter(|name| refresh.columns.iter().all(|(own, _)| own != name));
    let shown = refresh.columns.iter().enumerate().map(|(at, (name, ty))| {
        let chosen = chosen.get(at).map(|(_, chosen)| chosen);
        let chosen = chosen.filter(|own| is_wide(ty) && matches!(own, SqlType::Numeric(own) if !own.padded));
        (name.clone(), chosen.unwrap_or(ty).map_numerics(Numeric::narrowed))
    });
    shown.chain(names.zip(refresh.hidden_types().iter().cloned())).collect()
}

/// Binds the view once the transaction's changes to its tables have snapshots, which its record can name.
async fn bind(environment: &Environment, transaction: &mut Transaction, name: &Name, view: &View) -> Result<Refresh> {
    let refresh = Refresh::bind(environment, name, view)?;
    environment.sources.lock().remotes.extend(refresh.environment.sources.lock().remotes.clone());
    let changed: Vec<_> = refresh.bases.iter().filter(|table| table.has_uncommitted_rows()).collect();
    if changed.is_empty() {
        return Ok(refresh);
    }
    for base in changed {
        let mut table = transaction.table(base.name()).await?;
        table.seal().await?;
        transaction.put_table(table);
    }
    Refresh::bind(&environment.after(transaction), name, view)
}

/// Gives the number of rows written.
async fn bring_up_to_date(refresh: &Refresh, table: &mut Table, reuse: Reuse) -> Result<u64> {
    let rows = match apply(refresh, table, reuse).await {
        // The changes can hold rows, and pairs of rows, that the tables no longer have.
        Err(error) if error.is_about_data() && table.snapshot().is_some() => {
            apply(refresh, table, Reuse::Nothing).await
        }
        result => result,
    };
    let query = || Ok((refresh.plan.clone(), refresh.columns.clone()));
    let apply_again = |fitted: Vec<(String, SqlType)>| async move {
        fit_columns(refresh, table, &fitted)?;
        apply(refresh, table, Reuse::Nothing).await
    };
    or_with_fitted_scales(rows, &refresh.environment, query, apply_again).await
}

async fn apply(refresh: &Refresh, table: &mut Table, reuse: Reuse) -> Result<u64> {
    let environment = &refresh.environment;
    let work = environment.context.interrupt.guard(refresh.work(table, reuse)).await?;
    let mut rows = 0;
    let note = refresh.note(&work);
    match work {
        Work::UpToDate => return Ok(0),
        Work::Renewal => {}
        Work::Incremental(plan) | Work::Full(plan) => {
            let plan = converted(environment, plan, &refresh.columns, &all_columns(refresh, &columns_of(table)))?;
            let added = write_batches(environment, table, RowOrigin::New, environment.run(plan).await?).await?;
            rows = rows_in(&added);
            let removed = table.all_data_files().await?;
            table.change_rows(RowChange { added, removed, meaning: Meaning::Other, ..RowChange::default() })?;
        }
    }
    // Sealed, it conflicts with any other commit to the table, so two refreshes never both land.
    table.seal_noting(note).await?;
    Ok(rows)
}

pub(crate) async fn create_rollup(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &CreateRollup,
) -> Result<Done> {
    let name = new_name(environment, &statement.view.name)?;
    let mut given = statement.options.clone();
    match transaction.state().relations.contains_key(&name) {
        true if statement.if_not_exists => return Ok(Done::skipping(TAG, already_exists(&name))),
        true => return Err(already_exists(&name)),
        false => check_is_on_main(environment)?,
    }
    let (is_auto, (mut view, _)) =
        (take_refresh_option(&mut given)?.unwrap_or(true), view_of(environment, &statement.view)?);
    if is_of_temporary(&view) {
        return Err(unsupported("a materialized view of a temporary table"));
    }
    let refresh = bind(environment, transaction, &name, &view).await?;
    let mut table = new_table(environment, name.clone(), &all_columns(&refresh, &[]), |_| false, &[])?;
    options::set(&mut table, &given)?;
    let rows =
        if statement.with_data { Some(bring_up_to_date(&refresh, &mut table, Reuse::Rows).await?) } else { None };
    view.materialized = Some(Box::new(Materialized {
        is_auto,
        zone: environment.context.zone.to_string(),
        table_uuid: table.uuid().into(),
    }));
    claim(environment, transaction, &name, table.uuid())?;
    transaction.put_table(table);
    transaction.put_rollup(&name, view);
    Ok(Done::new(rows.map_or(TAG.into(), |rows| format!("SELECT {rows}"))))
}

pub(super) fn rollup_named(environment: &Environment, name: &Name) -> Result<View> {
    match environment.context.objects.state.rollup(name) {
        Some(view) => Ok(view.clone()),
        None => fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a materialized view", name.name),
    }
}

/// Whether the two differ only in the room that they give numerics, which is the engine's choice and not the query's.
fn differ_in_room(stored: &SqlType, wanted: &SqlType) -> bool {
    let roomy = |own: Numeric| if own.padded { own.of_total() } else { Numeric::BARE };
    stored.map_numerics(roomy) == wanted.map_numerics(roomy)
}

/// The hidden columns change if a view under it is replaced. Gives what is left of the rows.
fn fit_columns(refresh: &Refresh, table: &mut Table, chosen: &[(String, SqlType)]) -> Result<Reuse> {
    let stored = columns_of(table);
    let wanted = all_columns(refresh, chosen);
    let shown = refresh.columns.len();
    let forms = |columns: &[(String, SqlType)]| columns.iter().map(|(_, ty)| ty.to_arrow()).collect::<Vec<_>>();
    let fits = |at: usize| stored[at].1.to_arrow() == wanted[at].1.to_arrow();
    if stored.len() < shown || !(0..shown).all(|at| fits(at) || differ_in_room(&stored[at].1, &wanted[at].1)) {
        let message =
            format!("the query of \"{}\" no longer gives the types that it was created with", table.name().name);
        return Err(SqlState::INVALID_DEFINITION.error(message).with_hint("Drop it, and create it again."));
    }
    if stored.iter().zip(&wanted).any(|(own, wanted)| own.0 != wanted.0) {
        fail!(
            WRONG_STATE,
            "another engine has changed the columns of \"{}\"; drop it, and create it again",
            table.name()
        );
    }
    if forms(&stored) == forms(&wanted) {
        return Ok(Reuse::Rows);
    }
    let mut schema = table.schema().clone();
    schema.fields.truncate(shown);
    for (at, (name, ty)) in wanted.iter().enumerate().filter(|(at, _)| *at >= shown || !fits(*at)) {
        let field = table.with_new_ids(Field::new(name, to_storage(ty)?, false))?;
        record_declared(&field, ty, table.properties_mut()?);
        match schema.fields.get_mut(at) {
            // Grants and masks know a column by its first id.
            Some(old) => {
                let first_id = rules::first_id(table, old).to_string();
                table.properties_mut()?.insert(rules::rewritten_key(field.id), first_id);
                old.id = field.id;
                old.ty = field.ty;
            }
            None => schema.fields.push(field),
        }
    }
    table.set_schema(schema)?;
    Ok(Reuse::Nothing)
}

pub(crate) async fn refresh_rollup(
    environment: &Environment,
    transaction: &mut Transaction,
    written: &WrittenName,
) -> Result<Done> {
    let name = environment.resolve(written)?;
    check_owns(environment, &name)?;
    let view = rollup_named(environment, &name)?;
    let mut table = environment.hold(environment.load_table(&name)?)?;
    check_is_on_main(environment)?;
    if view.materialized.as_ref().is_none_or(|own| own.table_uuid != table.uuid()) {
        fail!(WRONG_STATE, "another engine has replaced the table of \"{name}\"; drop it, and create it again");
    }
    let refresh = bind(environment, transaction, &name, &view).await?;
    let stored = columns_of(&table);
    let reuse = fit_columns(&refresh, &mut table, &stored)?;
    bring_up_to_date(&refresh, &mut table, reuse).await?;
    transaction.put_table(table);
    Ok(Done::new("REFRESH MATERIALIZED VIEW"))
}

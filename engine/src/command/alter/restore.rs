//! `RESTORE`: a kept version becomes the head again, with its columns. Later versions stay readable.

use tarn_binder::{Environment, bind_version};
use tarn_common::Result;
use tarn_parser::Restore;
use tarn_storage::{DefaultKind, Field, MAIN, Transaction};
use tarn_types::rules::first_id;

use super::TableAlteration;
use super::dropped::column_of;
use crate::command::access::own_table;
use crate::command::change::remove_all_rows;
use crate::command::{Done, constraints};

/// Iceberg never narrows a field, so one that has been widened or made optional since stays so.
fn keep_widenings(restored: &mut [Field], present: &[Field]) {
    for field in restored {
        let Some(now) = present.iter().find(|now| now.id == field.id) else { continue };
        field.required &= now.required;
        if field.ty.is_primitive() {
            field.ty = now.ty.clone();
            field.set_default_value(DefaultKind::Initial, now.default_value(DefaultKind::Initial).cloned());
        }
        keep_widenings(field.ty.children_mut(), now.ty.children());
    }
}

pub(crate) async fn restore(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &Restore,
) -> Result<Done> {
    let table = own_table(environment, &statement.table)?;
    let before = table.clone();
    let branch = table.branch().unwrap_or(MAIN).to_owned();
    let mut altering = TableAlteration { environment, transaction, table, notices: Vec::new() };
    altering.table.seal().await?;
    let version = bind_version(environment, &altering.table, statement.version.0, &statement.version.1)?;

    let mut schema = before.schema().clone();
    schema.fields.clone_from(&version.schema().fields);
    keep_widenings(&mut schema.fields, &before.schema().fields);
    let has_one_branch = before.branches().len() == 1;
    let mut returning = Vec::new();
    for field in &mut schema.fields {
        let id = first_id(&before, field);
        // NOT NULL is as it is today, or as it was when the column was dropped.
        match column_of(&before, id) {
            Some(now) => field.required = now.required,
            None if has_one_branch => {
                field.required = altering.recall_column(id, &field.name).await?;
                returning.push(id);
            }
            None => {}
        }
    }
    if schema.fields != before.schema().fields {
        if has_one_branch {
            altering.transition(&before, schema, false)?;
            altering.reinstate_rules_of(&returning)?;
        } else {
            altering.check_can_be_head(&version)?;
            altering.notices.push("the columns stay as they are, because all of a table's branches share them".into());
        }
    }
    match version.snapshot_id() {
        Some(snapshot_id) => altering.table.roll_back(snapshot_id)?,
        None => remove_all_rows(&mut altering.table).await?,
    }
    constraints::check_all(environment, &altering.table.on_branch(&branch)?).await?;
    altering.transaction.put_table(altering.table);
    Ok(Done { tag: "RESTORE".into(), notices: altering.notices })
}

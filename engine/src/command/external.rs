//! `CREATE EXTERNAL TABLE`

use tarn_binder::Environment;
use tarn_common::Result;
use tarn_common::access::READS_FILES;
use tarn_common::error::unsupported;
use tarn_parser::CreateExternal;
use tarn_storage::{External, TEMPORARY_SCHEMA, Transaction};

use super::{Done, already_exists, new_name};

const TAG: &str = "CREATE TABLE";

pub(crate) async fn create_external(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &CreateExternal,
) -> Result<Done> {
    let name = new_name(environment, &statement.name)?;
    let caller = environment.context.caller();
    caller.rules.check_may_use_files(caller.role, READS_FILES)?;
    match transaction.state().relations.contains_key(&name) {
        true if statement.if_not_exists => return Ok(Done::skipping(TAG, already_exists(&name))),
        true => return Err(already_exists(&name)),
        false if name.schema == TEMPORARY_SCHEMA => return Err(unsupported("a temporary external table")),
        false => {}
    }
    let (warehouse, location) =
        (transaction.warehouse(), statement.location.strip_prefix("file://").unwrap_or(&statement.location));
    for path in [location, location.strip_suffix(External::HIGHEST_METADATA).unwrap_or(location)] {
        caller.rules.check_may_read_path(caller.role, path, warehouse)?;
    }
    let declare = async { Ok(warehouse.declare_external(&name, statement.format, location).await?) };
    let pointer = environment.context.interrupt.guard(declare).await?;
    super::access::claim(environment, transaction, &name, External::parse(&pointer).map_or("", |own| own.uuid))?;
    transaction.put_external(name, pointer);
    Ok(Done::new(TAG))
}

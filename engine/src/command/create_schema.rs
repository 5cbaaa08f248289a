//! `CREATE SCHEMA`

use tarn_storage::Transaction;

use super::{Done, check_name};
use crate::bind::Environment;
use crate::error::fail;
use crate::{Result, SqlState};

const TAG: &str = "CREATE SCHEMA";

pub(crate) fn create_schema(
    environment: &Environment,
    transaction: &mut Transaction,
    name: &str,
    if_not_exists: bool,
) -> Result<Done> {
    check_name(name)?;
    if environment.context.objects.has_schema(name) {
        let error = SqlState::DUPLICATE_SCHEMA.error(format!("schema \"{name}\" already exists"));
        return if if_not_exists { Ok(Done::skipping(TAG, error)) } else { Err(error) };
    }
    if name.starts_with("pg_") || name == "system" {
        fail!(RESERVED_NAME, "the schema name \"{name}\" is reserved for system schemas");
    }
    transaction.create_schema(name);
    Ok(Done::new(TAG))
}

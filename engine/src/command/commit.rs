//! Committing a transaction on top of whatever others have committed since it began.

use std::time::Duration;

use futures::FutureExt;
use tarn_binder::Environment;
use tarn_common::interrupt::Interrupt;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::{Commit, Error as Storage, Outcome, Patience, Transaction, Turns};
use tarn_types::rules;

use super::constraints::check_key;

/// tarn's writers take turns, so only other engines can make a commit lose its swap this often.
const MOST_SWAPS: u32 = 100;
const LONGEST_BACKOFF_MS: u64 = 100;

fn conflict(reason: impl Into<String>) -> Error {
    Storage::Conflict(reason.into()).into()
}

/// Waits for the transaction's turns, and checks it against the latest catalog.
pub(super) async fn prepare(environment: &Environment, transaction: &Transaction, turns: &mut Turns) -> Result<Commit> {
    turns.take_for(transaction).await;
    let commit = transaction.rebase().await?;
    for table in commit.contested() {
        for (name, key) in rules::keys(table)?.iter().filter(|(_, key)| key.enforced) {
            check_key(environment, table, name, key, Some(table.added_files())).await.map_err(|error| match error.state {
                SqlState::UNIQUE_VIOLATION => conflict(format!(
                    "could not serialize access to \"{}\": a row with the same key under \"{name}\" was added meanwhile",
                    table.name()
                )),
                _ => error,
            })?;
        }
    }
    Ok(commit)
}

/// Whether it was committed.
pub(super) fn settle(outcome: Outcome) -> Result<bool> {
    match outcome {
        Outcome::Committed => Ok(true),
        Outcome::Conflicted => Ok(false),
        Outcome::Unknown(reason) => Err(Storage::CommitUnknown(reason).into()),
    }
}

/// Waits as long as `error` asks. Gives it back if it is no passing one, or the wait is too long.
pub(crate) async fn wait_out(mut error: Error, patience: &mut Patience, interrupt: &Interrupt) -> Result<()> {
    match error.retry_after.take().and_then(|after| patience.pause(*after)) {
        Some(pause) => interrupt.guard(tokio::time::sleep(pause).map(Ok)).await,
        None => Err(error),
    }
}

/// A cancel is heeded until the files are published and no later, so that its error always means
/// "not committed".
pub(crate) async fn commit(environment: &Environment, transaction: &Transaction, turns: &mut Turns) -> Result<()> {
    let mut patience = Patience::FULL;
    while let Err(error) = swap_until_settled(environment, transaction, turns).await {
        wait_out(error, &mut patience, &environment.context.interrupt).await?;
    }
    Ok(())
}

async fn swap_until_settled(environment: &Environment, transaction: &Transaction, turns: &mut Turns) -> Result<()> {
    let interrupt = &environment.context.interrupt;
    let warehouse = transaction.warehouse();
    for swap in 0..MOST_SWAPS {
        let before = warehouse.catalog().await?;
        let commit = interrupt.guard(prepare(environment, transaction, turns)).await?;
        interrupt.check()?;
        if settle(commit.publish().await?)? {
            return Ok(());
        }
        if warehouse.catalog().await? == before {
            return Err(conflict(
                "could not serialize access: a schema, table or view was created or dropped meanwhile",
            ));
        }
        let backoff = rand::random_range(0..=LONGEST_BACKOFF_MS.min(1 << swap.min(16)));
        tokio::time::sleep(Duration::from_millis(backoff)).await;
    }
    Err(conflict("could not commit: other writers kept getting there first"))
}

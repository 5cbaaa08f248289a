//! Committing a transaction on top of whatever others have committed since it began.

use std::time::Duration;

use futures::FutureExt;
use tarn_binder::Environment;
use tarn_common::interrupt::Interrupt;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::{AddedFile, Commit, Error as Storage, Joining, Outcome, Patience, Table, Transaction, Turns};
use tarn_types::rules;

use super::constraints::check_key;
use super::moved_rows::follow;

/// tarn's writers take turns, so only other engines can make a commit lose its swap this often.
const MOST_SWAPS: u32 = 100;
const LONGEST_BACKOFF_MS: u64 = 100;

fn conflict(reason: impl Into<String>) -> Error {
    Storage::Conflict(reason.into()).into()
}

/// Whether the work can be done again after a conflict. For a change of rows, that costs less than finding them anew.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Retry {
    Possible,
    Impossible,
}

async fn check_keys(environment: &Environment, table: &Table, added: &[AddedFile]) -> Result<()> {
    for (name, key) in rules::keys(table)?.iter().filter(|(_, key)| key.enforced) {
        check_key(environment, table, name, key, Some(added)).await.map_err(|error| match error.state {
            SqlState::UNIQUE_VIOLATION => conflict(format!(
                "could not serialize access to \"{}\": a row with the same key under \"{name}\" was added meanwhile",
                table.name()
            )),
            _ => error,
        })?;
    }
    Ok(())
}

/// Waits for the transaction's turns, and checks it against the latest catalog.
async fn prepare(
    environment: &Environment,
    transaction: &Transaction,
    turns: &mut Turns,
    retry: Retry,
) -> Result<Commit> {
    turns.take_for(transaction).await;
    let commit = match transaction.rebase().await {
        Err(Storage::Conflict(_)) => Box::pin(follow(environment, transaction, retry)).await?.rebase().await?,
        commit => commit?,
    };
    for table in commit.contested() {
        check_keys(environment, table, table.added_files()).await?;
    }
    Ok(commit)
}

/// Whether it was committed.
async fn commit_in_group(environment: &Environment, transaction: &Transaction) -> Result<bool> {
    let interrupt = &environment.context.interrupt;
    let join = async {
        let joining = transaction.join_group().await?;
        if let Some((table, added)) = joining.as_ref().and_then(Joining::contested) {
            check_keys(environment, table, added).await?;
        }
        Ok(joining)
    };
    match interrupt.guard(join).await {
        Ok(Some(joining)) => {
            interrupt.check()?;
            settle(joining.publish().await?)
        }
        Err(error) if error.state != SqlState::COMMIT_CONFLICT => Err(error),
        _ => Ok(false),
    }
}

/// Whether it was committed.
fn settle(outcome: Outcome) -> Result<bool> {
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
pub(crate) async fn commit(
    environment: &Environment,
    transaction: &Transaction,
    turns: &mut Turns,
    retry: Retry,
) -> Result<()> {
    let mut patience = Patience::FULL;
    while let Err(error) = swap_until_settled(environment, transaction, turns, retry).await {
        wait_out(error, &mut patience, &environment.context.interrupt).await?;
    }
    Ok(())
}

async fn swap_until_settled(
    environment: &Environment,
    transaction: &Transaction,
    turns: &mut Turns,
    retry: Retry,
) -> Result<()> {
    if !turns.has_any() && commit_in_group(environment, transaction).await? {
        return Ok(());
    }
    let interrupt = &environment.context.interrupt;
    let warehouse = transaction.warehouse();
    for swap in 0..MOST_SWAPS {
        let before = warehouse.catalog().await?;
        let commit = interrupt.guard(prepare(environment, transaction, turns, retry)).await?;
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

//! A statement that needs a part of a REST catalog that fails: it waits as long as the server asks, and starts over.

use tarn_common::{Error, Result, SqlState};
use tarn_storage::Patience;

use super::lifecycle::Job;
use crate::command;

impl Job {
    /// The outage that may be hiding the table or schema which `error` says is missing.
    fn hiding(&self, error: &Error) -> Option<Error> {
        let is_missing = [SqlState::UNKNOWN_TABLE, SqlState::UNKNOWN_SCHEMA].contains(&error.state);
        let mut outage = Error::from(self.pin().state().unlisted.as_ref().filter(|_| is_missing)?.error());
        outage.message = format!("{error}, as far as is known: {outage}");
        Some(outage)
    }

    pub(super) fn is_outage(&self, error: &Error) -> bool {
        error.retry_after.is_some() || self.hiding(error).is_some()
    }

    /// Fails unless the statement should run again. A block gets a new view of the catalog, which it can take only while it
    /// has changed nothing, and all that it may have read is the same.
    pub(super) async fn wait_out_outage(&mut self, error: Error, patience: &mut Patience) -> Result<()> {
        let error = self.hiding(&error).unwrap_or(error);
        if self.block.as_ref().is_some_and(|block| block.has_changes()) {
            return Err(error);
        }
        command::wait_out(error.clone(), patience, &self.interrupt).await?;
        if let Some(block) = &mut self.block {
            let again = self.interrupt.guard(async { Ok(self.warehouse.begin().await?) }).await?;
            if !again.state().agrees_with(block.state()) {
                return Err(error);
            }
            *block = again;
        }
        Ok(())
    }
}

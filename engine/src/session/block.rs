//! Transaction blocks: `BEGIN` to `COMMIT`, savepoints, and the implicit block around several
//! statements that arrive together.

use tarn_binder::{Parameters, Reads};
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_parser::{Modes, TransactionControl};
use tarn_storage::Transaction;

use super::Session;
use super::settings::Settings;
use crate::govern::Event;

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum TransactionStatus {
    Idle,
    Open,
    /// A statement has failed, and only a rollback is accepted.
    Failed,
}

pub(super) struct Block {
    pub is_explicit: bool,
    pub has_failed: bool,
    /// In microseconds.
    pub started: i64,
    /// Pinned by the first statement that needs the catalog.
    pub transaction: Option<Transaction>,
    pub reads: Reads,
    /// The settings after a rollback, and after a commit, which ends `SET LOCAL`.
    settings_before: Settings,
    pub settings_after: Settings,
    /// For the audit trail, if it commits.
    pub events: Vec<Event>,
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    transaction: Option<Transaction>,
    settings: Settings,
    settings_after: Settings,
    events: usize,
}

impl Block {
    pub(super) fn depth(&self) -> usize {
        self.savepoints.len()
    }
}

pub(super) fn aborted() -> Error {
    SqlState::FAILED_TRANSACTION
        .error("current transaction is aborted, commands ignored until end of transaction block")
}

fn outside_block(what: &str) -> Error {
    SqlState::NO_TRANSACTION.error(format!("{what} can only be used in transaction blocks"))
}

impl Session {
    pub fn transaction_status(&self) -> TransactionStatus {
        match &self.block {
            None => TransactionStatus::Idle,
            Some(block) if block.has_failed => TransactionStatus::Failed,
            Some(_) => TransactionStatus::Open,
        }
    }

    /// Unless a transaction is open, starts one that lasts until [`Self::end_implicit`] or the first
    /// error. A `BEGIN` within it makes it an ordinary one.
    pub fn begin_implicit(&mut self) {
        self.block.get_or_insert_with(|| Block {
            is_explicit: false,
            has_failed: false,
            started: chrono::Utc::now().timestamp_micros(),
            transaction: None,
            reads: Reads::default(),
            settings_before: self.settings.clone(),
            settings_after: self.settings.clone(),
            events: Vec::new(),
            savepoints: Vec::new(),
        });
    }

    /// Commits the transaction that [`Self::begin_implicit`] started, if it is still that.
    pub async fn end_implicit(&mut self) -> Result<()> {
        match &self.block {
            Some(block) if !block.is_explicit => self.end_block(true).await.map(drop),
            _ => Ok(()),
        }
    }

    /// Aborts any open transaction, for an error that [`Self::execute`] did not return, such as one
    /// in parsing or in reading rows.
    pub fn fail_transaction(&mut self) {
        match &mut self.block {
            Some(block) if block.is_explicit => block.has_failed = true,
            Some(block) => {
                self.settings = block.settings_before.clone();
                self.block = None;
                self.kept.end_transaction(false);
            }
            None => {}
        }
    }

    /// For `pg_stat_activity`.
    pub(super) fn show_block(&self) {
        let explicit = self.block.as_ref().filter(|block| block.is_explicit);
        self.activity.connection_state.lock().block = explicit.map(|block| (block.started, block.has_failed));
    }

    /// Gives the block its view of the catalog, if it has none yet.
    pub(super) async fn pin_block(&mut self) -> Result<()> {
        if let Some(block) = self.block.as_mut().filter(|block| block.transaction.is_none()) {
            let warehouse = self.warehouse.clone();
            block.transaction =
                Some(self.engine.resources.handle.spawn(async move { warehouse.begin().await }).await??);
        }
        Ok(())
    }

    /// Whether the block's changes were committed.
    async fn end_block(&mut self, commits: bool) -> Result<bool> {
        let outcome = self.settle_block(commits).await;
        self.kept.end_transaction(outcome == Ok(true));
        outcome
    }

    async fn settle_block(&mut self, commits: bool) -> Result<bool> {
        let has_changes =
            |block: &Block| !block.has_failed && block.transaction.as_ref().is_some_and(Transaction::has_changes);
        let commit = match commits && self.block.as_ref().is_some_and(has_changes) {
            true => Some(self.unlogged(Parameters::default()).await),
            false => None,
        };
        let Some(block) = self.block.take() else { return Ok(commits) };
        self.settings = block.settings_before;
        if !commits || block.has_failed {
            return Ok(false);
        }
        let commit = commit.transpose()?;
        self.activity.before_commit(block.events);
        let committed = match commit {
            Some((job, running)) => running.run(job.commit_block()).await,
            None => Ok(()),
        };
        let uncarried = self.activity.after_commit();
        committed?;
        uncarried.iter().for_each(|event| self.engine.evidence.audit(event));
        self.settings = block.settings_after;
        self.settings.restore_default_modes();
        Ok(true)
    }

    fn set_modes(&mut self, modes: &Modes, prefix: &str) -> Result<()> {
        modes
            .iter()
            .try_for_each(|(name, value)| self.set(&format!("{prefix}{name}"), Some(&[value.to_string()]), false))
    }

    fn explicit_block(&mut self, what: &str) -> Result<&mut Block> {
        self.block.as_mut().filter(|block| block.is_explicit).ok_or_else(|| outside_block(what))
    }

    /// Forgets the savepoints after the last one called `name`.
    fn back_to(&mut self, name: &str, what: &str) -> Result<&mut Block> {
        let block = self.explicit_block(what)?;
        let Some(position) = block.savepoints.iter().rposition(|savepoint| savepoint.name == name) else {
            fail!(UNKNOWN_SAVEPOINT, "savepoint \"{name}\" does not exist");
        };
        block.savepoints.truncate(position + 1);
        Ok(block)
    }

    /// Gives the command tag.
    pub(super) async fn control(&mut self, control: &TransactionControl) -> Result<&'static str> {
        let is_explicit = self.block.as_ref().is_some_and(|block| block.is_explicit);
        Ok(match control {
            TransactionControl::Begin { tag, modes } => {
                self.notices.lock().extend(is_explicit.then(|| "there is already a transaction in progress".into()));
                self.begin_implicit();
                self.set_modes(modes, "")?;
                self.block.iter_mut().for_each(|block| block.is_explicit = true);
                tag
            }
            TransactionControl::End { chains: true, .. } if !is_explicit => return Err(outside_block("AND CHAIN")),
            TransactionControl::End { commits, chains } => {
                self.notices.lock().extend((!is_explicit).then(|| "there is no transaction in progress".into()));
                let ended = self.settings.clone();
                let has_committed = self.end_block(*commits).await?;
                if *chains {
                    self.begin_implicit();
                    self.settings.copy_modes(&ended, "");
                    self.block.iter_mut().for_each(|block| block.is_explicit = true);
                }
                if has_committed { "COMMIT" } else { "ROLLBACK" }
            }
            TransactionControl::Savepoint(name) => {
                self.explicit_block("SAVEPOINT")?;
                self.pin_block().await?;
                let settings = self.settings.clone();
                let block = self.explicit_block("SAVEPOINT")?;
                let (transaction, settings_after) = (block.transaction.clone(), block.settings_after.clone());
                block.savepoints.push(Savepoint {
                    name: name.clone(),
                    transaction,
                    settings,
                    settings_after,
                    events: block.events.len(),
                });
                "SAVEPOINT"
            }
            TransactionControl::Release(name) => {
                let block = self.back_to(name, "RELEASE SAVEPOINT")?;
                block.savepoints.pop();
                let depth = block.depth();
                self.kept.release_to(depth);
                "RELEASE"
            }
            TransactionControl::RollbackTo(name) => {
                let block = self.back_to(name, "ROLLBACK TO SAVEPOINT")?;
                let Savepoint { transaction, settings, settings_after, events, .. } =
                    &block.savepoints[block.savepoints.len() - 1];
                (block.transaction, block.settings_after, block.has_failed) =
                    (transaction.clone(), settings_after.clone(), false);
                block.events.truncate(*events);
                let (settings, depth) = (settings.clone(), block.depth());
                self.settings = settings;
                self.kept.roll_back_to(depth);
                "ROLLBACK"
            }
            TransactionControl::SetModes(modes) => self.set_modes(modes, "").map(|()| "SET")?,
            TransactionControl::SetDefaultModes(modes) => self.set_modes(modes, "default_").map(|()| "SET")?,
        })
    }
}

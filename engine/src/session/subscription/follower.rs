//! One connection's work for a subscription: the copy if that is still to do, and then the stream.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tarn_common::access::Key;
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_sources::replication::{self, Cell, Drift, Lsn, Message, NetChanges, Publisher, Relation, Tuple};
use tarn_storage::Transaction;
use tokio::time::{Instant, timeout_at};

use super::tables::Tables;
use super::{Definition, Position, Status};
use crate::session::lifecycle::Job;

/// How long changes gather. Each commit is a snapshot of each table that it changes.
const GATHERING: Duration = Duration::from_millis(400);
/// How often a position is stored that no change has come with, so that the publisher can drop its log.
const IDLE_COMMITS: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// Of the stream. What has gathered is then written, but not committed.
const MOST_GATHERED_BYTES: usize = 8 << 20;

const UNPUBLISHED: &str = "it is no longer published";

pub(super) struct Follower {
    job: Job,
    name: String,
    /// As it is stored, and as the next commit will store it.
    stored: Definition,
    definition: Definition,
    /// A second connection, for the publisher's catalog.
    catalog: Publisher,
    /// Once something has been written that is not yet committed.
    transaction: Option<Transaction>,
    /// By the place of each table.
    gathered: BTreeMap<usize, NetChanges>,
    /// By the publisher's id: the table's place, and those of its key's columns.
    relations: HashMap<u32, (usize, Vec<usize>)>,
}

/// Ends a connection, so that the next one starts from what is stored.
fn start_over(reason: &str) -> Error {
    SqlState::COMMIT_CONFLICT.error(reason)
}

/// `old` has the values that `row` leaves out.
fn key_of(columns: &[usize], row: &Tuple, old: Option<&Tuple>) -> Option<replication::Key> {
    let text = |column: &usize| match (row.get(*column)?, old.and_then(|old| old.get(*column))) {
        (Cell::Text(text), _) | (Cell::Unchanged, Some(Cell::Text(text))) => Some(text.clone()),
        _ => None,
    };
    (!columns.is_empty()).then(|| columns.iter().map(text).collect())?
}

impl Follower {
    pub(super) async fn run(job: Job, name: String, definition: Definition, url: String) -> Result<()> {
        let (interrupt, slot) = (job.interrupt.clone(), definition.slot.clone().unwrap_or_default());
        let mut publisher = interrupt.guard(Publisher::connect(&url)).await?;
        interrupt.guard(publisher.claim(&slot)).await?;
        let catalog = interrupt.guard(Publisher::connect(&url)).await?;
        let (stored, (transaction, gathered, relations)) = (definition.clone(), Default::default());
        let mut follower = Self { job, name, stored, definition, catalog, transaction, gathered, relations };
        let records = follower.begin(None).await?.state().records.clone();
        let position = match Key::Position(&follower.name).get(&records)? {
            Some(position) => position,
            None => follower.copy(&mut publisher, &slot).await?,
        };
        interrupt.guard(publisher.start_stream(&slot, &follower.definition.publications, position.lsn)).await?;
        follower.stream(&mut publisher, position).await
    }

    fn report(&self, status: Status) {
        self.job.engine.subscriptions.set(&self.name, status);
    }

    /// The open transaction, or a new one. The subscription must be as this connection knows it, and `at` a position.
    async fn begin(&mut self, at: Option<Lsn>) -> Result<Transaction> {
        if let Some(transaction) = self.transaction.take() {
            return Ok(transaction);
        }
        self.job.look_again().await?;
        let transaction = self.job.pin();
        let records = &transaction.state().records;
        let position = Key::Position(&self.name).get::<Position>(records)?.map(|own| own.lsn);
        if Key::Subscription(&self.name).get(records)?.as_ref() != Some(&self.stored) || at.is_some() && at != position
        {
            return Err(start_over("the subscription has been altered"));
        }
        Ok(transaction)
    }

    async fn commit(&mut self, mut transaction: Transaction, position: Option<Position>) -> Result<()> {
        match position {
            Some(position) => Key::Position(&self.name).put(&mut transaction, &position)?,
            None => Key::Position(&self.name).remove(&mut transaction),
        }
        Key::Subscription(&self.name).put(&mut transaction, &self.definition)?;
        self.job.commit(transaction).await?;
        self.stored = self.definition.clone();
        Ok(())
    }

    async fn copy(&mut self, publisher: &mut Publisher, slot: &str) -> Result<Position> {
        self.report(Status::Copying);
        let interrupt = self.job.interrupt.clone();
        let lsn = interrupt.guard(publisher.begin_copy(slot)).await?;
        let published = interrupt.guard(publisher.tables(&self.definition.publications)).await?;
        interrupt.guard(publisher.hold(&published)).await?;
        let mut transaction = self.begin(None).await?;
        let mut tables = Tables { job: &self.job, transaction: &mut transaction };
        tables.provide(&mut self.definition, published).await?;
        for table in &self.definition.tables {
            tables.copy(table, publisher).await.map_err(|error| of_table(&table.source.name, error))?;
        }
        interrupt.guard(publisher.end_copy()).await?;
        let position = Position { lsn, committed_at: None };
        self.commit(transaction, Some(position)).await.map(|()| position)
    }

    /// Writes what has gathered.
    async fn write(&mut self, stored: Lsn) -> Result<Transaction> {
        let mut transaction = self.begin(Some(stored)).await?;
        for (place, changes) in std::mem::take(&mut self.gathered) {
            let (table, mut tables) =
                (&self.definition.tables[place], Tables { job: &self.job, transaction: &mut transaction });
            tables.apply(table, changes).await.map_err(|error| of_table(&table.source.name, error))?;
        }
        Ok(transaction)
    }

    async fn stream(&mut self, publisher: &mut Publisher, mut stored: Position) -> Result<()> {
        let interrupt = self.job.interrupt.clone();
        let (mut reached, mut is_in_transaction, mut bytes) = (stored, false, 0);
        // When the publisher committed the oldest change that is waiting.
        let mut oldest = None;
        let mut checked = stored.lsn;
        let [mut last_commit, mut last_heard] = [Instant::now(); 2];
        let mut due = last_commit + GATHERING;
        self.report(Status::Streaming(0.0));
        loop {
            let wake = if is_in_transaction { Instant::now() + GATHERING } else { due };
            let next =
                interrupt.guard(async { timeout_at(wake, publisher.next_message()).await.ok().transpose() }).await?;
            if let Some((message, length)) = next {
                (last_heard, bytes) = (Instant::now(), bytes + length);
                match message {
                    Message::Begin => is_in_transaction = true,
                    Message::Commit(lsn, time) => {
                        (is_in_transaction, reached) = (false, Position { lsn, committed_at: Some(time) });
                        oldest.get_or_insert(time);
                    }
                    Message::Keepalive(lsn, wants_reply) => {
                        reached.lsn = if is_in_transaction { reached.lsn } else { lsn.max(reached.lsn) };
                        // A publisher that is shutting down waits until all is confirmed.
                        if wants_reply {
                            (last_commit, due) =
                                (last_commit.checked_sub(IDLE_COMMITS).unwrap_or(last_commit), last_heard);
                        }
                    }
                    Message::Relation(relation) => self.meet(relation, stored.lsn).await?,
                    change => self.gather(change)?,
                }
            }
            if bytes >= MOST_GATHERED_BYTES {
                (self.transaction, bytes) = (Some(self.write(stored.lsn).await?), 0);
            }
            // A transaction that has begun is waited for.
            if Instant::now() < due || is_in_transaction && last_heard.elapsed() < GATHERING {
                continue;
            }
            if last_heard.elapsed() > LONGEST_SILENCE {
                fail!(UNAVAILABLE, "the publisher does not answer");
            }
            due = Instant::now() + GATHERING;
            if !is_in_transaction {
                // Nothing changes on the publisher without its log's moving on.
                if reached.lsn > checked {
                    self.check_tables(stored.lsn).await?;
                    checked = reached.lsn;
                }
                let has_changes =
                    !self.gathered.is_empty() || self.transaction.is_some() || self.definition != self.stored;
                if has_changes || reached.lsn > stored.lsn && last_commit.elapsed() >= IDLE_COMMITS {
                    let transaction = self.write(stored.lsn).await?;
                    self.commit(transaction, Some(reached)).await?;
                    (stored, last_commit, last_heard, bytes) = (reached, Instant::now(), Instant::now(), 0);
                    due = due.max(last_commit + GATHERING / 2);
                }
                let age = oldest.take().map_or(0, |time| chrono::Utc::now().timestamp_micros() - time);
                self.report(Status::Streaming(age.max(0) as f64 / 1e6));
            }
            interrupt.guard(publisher.confirm(reached.lsn, stored.lsn, true)).await?;
        }
    }

    fn gather(&mut self, change: Message) -> Result<()> {
        let place_of = |id: u32| {
            self.relations.get(&id).ok_or_else(|| SqlState::WRONG_STATE.error("a change names no known table"))
        };
        let id = match &change {
            Message::Insert(id, _) | Message::Update(id, ..) | Message::Delete(id, _) => *id,
            Message::Truncate(ids) => {
                return ids
                    .iter()
                    .try_for_each(|id| place_of(*id).map(|own| self.gathered.entry(own.0).or_default().truncate()));
            }
            _ => return Ok(()),
        };
        let (place, columns) = place_of(id)?;
        let (source, changes) = (&self.definition.tables[*place].source, self.gathered.entry(*place).or_default());
        let key = |row, old| {
            key_of(columns, row, old).ok_or_else(|| {
                let problem = "its rows are updated or deleted, which takes a primary key or a replica identity index";
                of_table(&source.name, SqlState::UNSUPPORTED.error(problem))
            })
        };
        match change {
            Message::Insert(_, row) | Message::Update(_, _, row) if row.len() != source.columns.len() => {
                fail!(WRONG_STATE, "a row of {} has {} values", source.name, row.len())
            }
            Message::Insert(_, row) => changes.insert(key_of(columns, &row, None), row),
            Message::Update(_, old, row) => {
                let keys = (key(old.as_ref().unwrap_or(&row), None)?, key(&row, old.as_ref())?);
                changes.update(keys, row);
            }
            Message::Delete(_, old) => changes.delete(key(&old, None)?),
            _ => {}
        }
        Ok(())
    }

    /// Follows a table's new columns, and refuses any other change to it.
    async fn meet(&mut self, relation: Relation, stored: Lsn) -> Result<()> {
        // A partition is described too, though its changes come as its parent's.
        let Some(place) = self.definition.tables.iter().position(|own| own.source.id == relation.id) else {
            let published = self.describe().await?;
            if published.iter().any(|own| own.id == relation.id) {
                fail!(WRONG_STATE, "{} is new in the publication", relation.name);
            }
            return Ok(());
        };
        let known = self.definition.tables[place].source.clone();
        let changed = |what: String| Err(of_table(&known.name, SqlState::WRONG_STATE.error(what)));
        for (at, column) in known.columns.iter().enumerate() {
            match relation.columns.get(at).filter(|(name, ..)| *name == column.name) {
                None => return changed(format!("column \"{}\" has been dropped or renamed", column.name)),
                Some((_, ty, _)) if *ty != column.type_id => {
                    return changed(format!("column \"{}\" has a new type", column.name));
                }
                Some(_) => {}
            }
        }
        let key = Vec::from_iter((0..known.columns.len()).filter(|at| known.key.contains(&known.columns[*at].name)));
        let has_identity = relation.columns.iter().any(|own| own.2);
        if has_identity && !key.iter().all(|at| relation.columns[*at].2) {
            return changed("its key has changed".into());
        }
        let added = &relation.columns[known.columns.len()..];
        self.relations.insert(relation.id, (place, key));
        if added.is_empty() {
            return Ok(());
        }
        let Some(now) = self.describe().await?.into_iter().find(|own| own.id == relation.id) else {
            return changed(UNPUBLISHED.into());
        };
        for (name, ty, _) in added {
            let is_new = |own: &&replication::PublishedColumn| {
                own.name == *name && own.type_id == *ty && own.number > known.last_column
            };
            // The stream has nothing of what a rewrite gives the older rows, or of a column that was only not published.
            let Some(column) = now.columns.iter().find(is_new).filter(|_| known.file != 0 && known.file == now.file)
            else {
                return self.copy_again(stored).await;
            };
            let mut transaction = self.write(stored).await?;
            let table = &mut self.definition.tables[place];
            Tables { job: &self.job, transaction: &mut transaction }.extend(table, column).await?;
            self.transaction = Some(transaction);
        }
        Ok(())
    }

    /// Looks for what the stream leaves out, such as a rewrite or a partition's coming and going.
    async fn check_tables(&mut self, stored: Lsn) -> Result<()> {
        let mut published = HashMap::<_, _>::from_iter(self.describe().await?.into_iter().map(|own| (own.id, own)));
        let mut is_rewritten = false;
        for known in self.definition.tables.iter_mut().map(|table| &mut table.source) {
            let altered = |what: String| of_table(&known.name, SqlState::WRONG_STATE.error(what));
            let now = published.remove(&known.id).ok_or_else(|| altered(UNPUBLISHED.into()))?;
            match known.drift_to(&now) {
                Drift::Altered(what) => return Err(altered(what)),
                Drift::Rewritten => is_rewritten = true,
                // So that two harmless changes do not add up to the look of a rewrite.
                Drift::Harmless if now.columns.len() == known.columns.len() => {
                    (known.file, known.columns) = (now.file, now.columns)
                }
                Drift::Harmless => {}
            }
        }
        if is_rewritten { self.copy_again(stored).await } else { Ok(()) }
    }

    /// Gives up what has not been committed, and ends the connection.
    async fn copy_again(&mut self, stored: Lsn) -> Result<()> {
        (self.transaction, self.definition) = (None, self.stored.clone());
        let transaction = self.begin(Some(stored)).await?;
        self.commit(transaction, None).await?;
        Err(start_over("the tables are to be copied again"))
    }

    /// As they are now, which may be later than the stream.
    async fn describe(&mut self) -> Result<Vec<replication::PublishedTable>> {
        self.job.interrupt.guard(self.catalog.tables(&self.definition.publications)).await
    }
}

fn of_table(name: &tarn_storage::Name, error: Error) -> Error {
    error.state.error(format!("table {name}: {error}"))
}

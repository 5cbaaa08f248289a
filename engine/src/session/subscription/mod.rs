//! Subscriptions, which keep tables equal to those that a PostgreSQL publishes.
//!
//! [`statements`] keep a subscription's record, and [`supervisor`] runs a [`follower`] for each that is enabled. That
//! copies the tables from the snapshot of a new slot, and then applies the slot's stream through [`tables`].
//!
//! - A commit here holds whole transactions of the publisher, and the position after the last of them. So a crash keeps
//!   or loses both, and the stream starts again from there.
//! - The publisher is told of a position only once it is committed here. A slot that is further on than that has lost
//!   changes.
//! - Whatever cannot be applied exactly pauses the subscription, with the reason.

mod follower;
mod statements;
mod supervisor;
mod tables;

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tarn_common::Result;
use tarn_common::access::{Caller, Key};
use tarn_sources::history::cells::{Contents, column, to_batch};
use tarn_sources::replication::{Lsn, PublishedTable};
use tarn_storage::{Name, Records};
use tarn_types::SqlType::{Float8, Text, Timestamptz};

/// It is stored, so a field is only ever added.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Definition {
    /// With stars for its password.
    url: String,
    publications: Vec<String>,
    /// Without one, each table keeps the name of its own.
    schema: Option<String>,
    /// `None` once it has been given up.
    slot: Option<String>,
    is_enabled: bool,
    /// Why it stopped by itself.
    pause: Option<String>,
    /// How often a copy has been asked for.
    copies: u32,
    tables: Vec<FollowedTable>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct FollowedTable {
    source: PublishedTable,
    /// Of the table here, which may have been renamed since.
    name: Name,
    uuid: String,
}

/// There is none until the tables have been copied.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Position {
    lsn: Lsn,
    /// When the publisher committed the last transaction that is here, in microseconds.
    committed_at: Option<i64>,
}

/// What this process knows of the subscriptions that it is applying.
#[derive(Default)]
pub(crate) struct Statuses(Mutex<HashMap<String, Status>>);

#[derive(Clone)]
enum Status {
    Copying,
    /// With the age, in seconds, of the oldest change that was last found waiting.
    Streaming(f64),
    Retrying(String),
}

impl Definition {
    fn all(records: &Records) -> Result<BTreeMap<String, Self>> {
        let prefix = Key::Subscription("").text();
        let names = records.range(prefix.clone()..).map_while(|(key, _)| key.strip_prefix(&prefix));
        names
            .filter_map(|name| Some(Key::Subscription(name).get(records).transpose()?.map(|own| (name.into(), own))))
            .collect()
    }

    fn is_running(&self) -> bool {
        self.is_enabled && self.pause.is_none() && self.slot.is_some()
    }

    fn name_here(&self, table: &PublishedTable) -> Name {
        Name::new(self.schema.as_ref().unwrap_or(&table.name.schema), &table.name.name)
    }
}

impl Statuses {
    fn set(&self, name: &str, status: Status) {
        self.0.lock().insert(name.to_owned(), status);
    }

    /// `system.subscriptions`
    pub(crate) fn contents(&self, caller: &Caller, records: &Records) -> Result<Contents> {
        caller.check_is_superuser("read the subscriptions")?;
        let mut rows = Vec::new();
        for (name, definition) in Definition::all(records)? {
            let position: Option<Position> = Key::Position(&name).get(records)?;
            let (state, lag, error) = match self.0.lock().get(&name).cloned() {
                _ if definition.pause.is_some() => ("paused", None, definition.pause.clone()),
                _ if !definition.is_running() => ("disabled", None, None),
                Some(Status::Streaming(lag)) if position.is_some() => ("streaming", Some(lag), None),
                Some(Status::Streaming(_) | Status::Copying) => ("copying", None, None),
                Some(Status::Retrying(error)) => ("retrying", None, Some(error)),
                None => ("waiting", None, None),
            };
            rows.push((name, definition, position, state, lag, error));
        }
        to_batch(vec![
            column("name", Text, &rows, |row| row.0.as_str()),
            column("state", Text, &rows, |row| row.3),
            column("position", Text, &rows, |row| row.2.map(|own| own.lsn.to_string())),
            column("lag", Float8, &rows, |row| row.4),
            column("last_error", Text, &rows, |row| row.5.as_deref()),
            column("last_commit", Timestamptz, &rows, |row| row.2.and_then(|own| own.committed_at)),
            column("url", Text, &rows, |row| row.1.url.as_str()),
            column("publications", Text, &rows, |row| row.1.publications.join(", ")),
            column("slot", Text, &rows, |row| row.1.slot.as_deref()),
        ])
    }
}

//! Which files `ONLY_NEW` has loaded into a table.
//!
//! The catalog has a record for each folder, which commits with the rows. So a crash loses both or neither, and of two
//! loaders of one folder, the second conflicts and looks again.

use std::collections::BTreeMap;

use tarn_common::Result;
use tarn_common::access::Key;
use tarn_common::error::unsupported;
use tarn_sources::scan::InputFile;
use tarn_storage::{MAIN, Table, Transaction};

const MOST_NAMED: usize = 20;

/// Each file's size and stamp, by its name.
type Folder = BTreeMap<String, String>;

/// Notes `files` as loaded. Gives those that were not yet, and notices of those that have changed since.
pub(super) fn take_new(
    transaction: &mut Transaction,
    table: &Table,
    files: Vec<InputFile>,
) -> Result<(Vec<InputFile>, Vec<String>)> {
    if table.branch() != Some(MAIN) || table.name().schema == tarn_storage::TEMPORARY_SCHEMA {
        return Err(unsupported("ONLY_NEW into a branch or a temporary table"));
    }
    let (mut folders, mut new, mut changed) = (BTreeMap::<String, Folder>::new(), Vec::new(), Vec::new());
    // An empty file is a mark, or is still to be written.
    for file in files.into_iter().filter(|file| file.stored.size > 0) {
        let (folder, name) = file.stored.location.rsplit_once('/').unwrap_or_default();
        let known = match folders.get_mut(folder) {
            Some(known) => known,
            None => {
                let stored = Key::Loaded(table.uuid(), folder).get(&transaction.state().records)?;
                folders.entry(folder.into()).or_insert(stored.unwrap_or_default())
            }
        };
        let version = format!("{} {:x}", file.stored.size, file.stored.stamp);
        match known.get(name) {
            Some(loaded) => changed.extend((*loaded != version).then_some(file.name)),
            None => {
                known.insert(name.to_owned(), version);
                new.push(file);
            }
        }
    }
    folders.iter().try_for_each(|(folder, known)| Key::Loaded(table.uuid(), folder).put(transaction, known))?;
    let notice = |name| format!("\"{name}\" has changed since it was loaded, and was not loaded again");
    let more = (changed.len() > MOST_NAMED).then(|| format!("{} more files have changed", changed.len() - MOST_NAMED));
    Ok((new, changed.iter().take(MOST_NAMED).map(notice).chain(more).collect()))
}

pub(super) fn forget(transaction: &mut Transaction, table: &Table) {
    let (records, prefix) = (transaction.state().records.clone(), Key::Loaded(table.uuid(), "").text());
    for (key, _) in records.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix)) {
        transaction.put_record(key.clone(), None);
    }
}

//! Merge on read: which row of a base file and its logs stands for each key.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use bytes::Bytes;

use super::Timeline;
use super::blocks::{self, Block, Contents, Precedence};
use super::schema::RECORD_KEY;
use crate::error::blocking;
use crate::external::parts::{self, Parts};
use crate::iceberg::MetadataCache;
use crate::store::Stored;
use crate::{Error, Positions, Result, Value};

const IS_DELETED: &str = "_hoodie_is_deleted";
/// Flink's change log, in which a row can be a retraction.
const OPERATION: &str = "_hoodie_operation";

pub(crate) struct Slice {
    pub(super) base: Option<Stored>,
    /// Oldest first.
    pub(super) logs: Vec<Stored>,
    pub(super) timeline: Arc<Timeline>,
    /// Its instant and its id.
    pub(super) version: (String, Option<i64>),
}

type Rank = Vec<Option<Value>>;

/// The logs' last word on a key.
struct Latest {
    /// A block and a row in it, or `None` if it is deleted.
    row: Option<(usize, u64)>,
    /// `None` for a delete that has no ordering value.
    rank: Option<Rank>,
    /// Whether there has been such a delete, which the base file's row does not outlast.
    clears_base: bool,
}

/// What decides a merge, for each row of a Parquet file.
struct Keys {
    keys: StringArray,
    ordering: Vec<ArrayRef>,
    columns: StructArray,
}

impl Keys {
    fn read(location: &str, bytes: Bytes, ordering: &[String]) -> Result<Self> {
        let paths = Vec::from_iter(ordering.iter().map(|name| Vec::from_iter(name.split('.'))));
        let is_wanted = |name: &str| {
            [RECORD_KEY, IS_DELETED, OPERATION].contains(&name) || paths.iter().any(|path| path[0] == name)
        };
        let columns = parts::read_parquet(location, bytes, |field| is_wanted(field.name()))?;
        let refusal = |what: &str| Error::Unsupported(format!("merging \"{location}\", which {what},"));
        if columns.column_by_name(OPERATION).is_some() {
            return Err(refusal("is a change log"));
        }
        let keys =
            columns.column_by_name(RECORD_KEY).and_then(|own| own.as_string_opt().filter(|_| own.null_count() == 0));
        let ordering = paths.iter().map(|path| {
            // The default names a column that the table need not have.
            let Some(top) = columns.column_by_name(path[0]) else {
                return Some(new_null_array(&DataType::Int64, columns.len()));
            };
            let column = path[1..].iter().try_fold(top, |outer, name| outer.as_struct_opt()?.column_by_name(name))?;
            match column.data_type() {
                DataType::Timestamp(..) | DataType::Int8 => cast(column, &DataType::Int64).ok(),
                other => (!other.is_nested()).then(|| column.clone()),
            }
        });
        Ok(Self {
            keys: keys.ok_or_else(|| refusal("has no record keys"))?.clone(),
            ordering: ordering
                .collect::<Option<_>>()
                .ok_or_else(|| refusal("has an ordering field of no simple type"))?,
            columns,
        })
    }

    fn rank(&self, row: usize) -> Rank {
        self.ordering.iter().map(|column| Value::from_array(column, row)).collect()
    }

    fn is_deleted(&self, row: usize) -> bool {
        let marks = self.columns.column_by_name(IS_DELETED).and_then(|own| own.as_boolean_opt());
        marks.is_some_and(|marks| marks.is_valid(row) && marks.value(row))
    }
}

impl Slice {
    pub(in crate::external) async fn merged(self: &Arc<Self>, cache: &MetadataCache) -> Result<Arc<Parts>> {
        let merge = async {
            let (slice, mut blocks, mut base) = (self.clone(), Vec::new(), None);
            for log in &self.logs {
                blocks.extend(blocks::parse(&log.location, &cache.store.read(&log.location).await?));
            }
            if let Some(file) = &self.base {
                base = Some(cache.store.read(&file.location).await?);
            }
            blocking(move || slice.merge(base, slice.committed(blocks)?)).await
        };
        let key = serde_json::json!([self.version, self.logs[0].cache_key()]).to_string();
        cache.remembered(&key, Parts::memory_bytes, merge).await
    }

    fn committed(&self, blocks: Vec<Block>) -> Result<Vec<Block>> {
        let mut kept = Vec::<Block>::new();
        for block in blocks {
            match block.rolls_back() {
                Some(instant) => kept.retain(|earlier| earlier.instant() != instant),
                None if self.timeline.counts(block.instant(), &self.version.0) => kept.push(block),
                None => {}
            }
        }
        // A task that failed leaves half a block, and its next attempt a whole one.
        for (position, torn) in kept.iter().enumerate().filter(|(_, block)| !block.is_whole()) {
            if !kept[position..].iter().any(|later| later.is_whole() && later.instant() == torn.instant()) {
                return Err(Error::corrupt(&torn.location, "a committed block is cut off"));
            }
        }
        // Each log file of a new table is one commit's, so it must have something of that.
        let has_block = |log: &&Stored| kept.iter().any(|block| block.location.starts_with(&log.location));
        match self
            .logs
            .iter()
            .find(|log| self.timeline.settings.has_completion_times && log.size > 0 && !has_block(log))
        {
            Some(log) => Err(Error::corrupt(&log.location, "it has no block of its commit")),
            None => Ok(kept),
        }
    }

    fn merge(&self, base: Option<Bytes>, blocks: Vec<Block>) -> Result<Parts> {
        let refusal =
            |what: &str| Error::Unsupported(format!("merging the logs of \"{}\" by {what}", self.timeline.root));
        let ordering = self.timeline.settings.ordering.as_ref().map_err(|what| refusal(what))?;
        let (mut latest, mut written) = (HashMap::<String, Latest>::new(), Vec::new());
        let mut offer = |key: &str, row, rank: Option<Rank>| match latest.get_mut(key) {
            Some(known) if rank.is_some() && known.rank > rank => {}
            Some(known) => *known = Latest { row, clears_base: known.clears_base || rank.is_none(), rank },
            None => _ = latest.insert(key.to_owned(), Latest { row, clears_base: rank.is_none(), rank }),
        };
        for block in blocks {
            match block.contents()? {
                Contents::Nothing => {}
                Contents::Rows(bytes) => {
                    let rows = Keys::read(&block.location, bytes.clone(), ordering)?;
                    for (row, key) in rows.keys.iter().flatten().enumerate() {
                        offer(
                            key,
                            (!rows.is_deleted(row)).then_some((written.len(), row as u64)),
                            Some(rows.rank(row)),
                        );
                    }
                    written.push((block.location, bytes, Positions::from_iter(0..rows.keys.len() as u64)));
                }
                Contents::Deletes(keys) => {
                    for (key, precedence) in keys {
                        match (precedence, ordering.len()) {
                            (Precedence::Arrival, _) | (_, 0) => offer(&key, None, None),
                            (Precedence::By(value), 1) => offer(&key, None, Some(vec![Some(value)])),
                            _ => return Err(refusal("a delete's ordering value of this type")),
                        }
                    }
                }
            }
        }
        let mut parts = Parts::default();
        if let Some((file, bytes)) = self.base.as_ref().zip(base) {
            let (rows, mut outdated) = (Keys::read(&file.location, bytes, ordering)?, Positions::new());
            for (row, key) in rows.keys.iter().flatten().enumerate() {
                match latest.get_mut(key) {
                    Some(logged)
                        if !logged.clears_base
                            && !self.timeline.settings.orders_only_logs
                            && Some(rows.rank(row)) > logged.rank =>
                    {
                        logged.row = None
                    }
                    Some(_) => _ = outdated.insert(row as u64),
                    None => {}
                }
            }
            parts.add(file.location.clone(), (file.size, rows.keys.len() as u64), outdated, None);
        }
        let counts = Vec::from_iter(written.iter().map(|(.., all)| all.len()));
        latest.values().filter_map(|own| own.row).for_each(|(block, row)| _ = written[block].2.remove(row));
        for ((location, bytes, outdated), rows) in written.into_iter().zip(counts) {
            parts.add(location, (bytes.len() as u64, rows), outdated, Some(bytes));
        }
        Ok(parts)
    }
}

//! Grouping rows by partition and sorting each group, spilling whenever the buffer fills.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use rayon::prelude::*;

use super::merge::merge;
use super::rolling::RollingWriter;
use super::sort_key::SortKey;
use super::{Destination, batch_bytes};
use crate::iceberg::AddedFile;
use crate::metadata::{PartitionKey, TransformedColumn};
use crate::{Buffer, Result, SpillFile};

/// The size of the pieces that runs are cut into. A merge holds one piece of each run.
const PIECE_BYTES: usize = 512 << 10;
/// When memory is short, the buffer spills early, but not in smaller runs.
const SMALLEST_RUN_BYTES: usize = 8 << 20;
const PURPOSE: &str = "rows to partition or sort";
/// What arranging the buffer adds for each row: its address, and a typical sort key.
const ROW_OVERHEAD_BYTES: usize = 40;

/// A batch of the buffer, and a row of it.
type Address = (usize, usize);
/// One partition's rows from one fill of the buffer, as pieces in the spill file.
type Run = Vec<Range<u64>>;
type Pieces<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

pub(super) struct Clusterer {
    destination: Arc<Destination>,
    partitioning: Vec<TransformedColumn>,
    sort_key: Option<SortKey>,
    buffer: Vec<RecordBatch>,
    buffered_bytes: usize,
    memory: Buffer,
    spill: Option<SpillFile>,
    runs: BTreeMap<PartitionKey, Vec<Run>>,
}

impl Clusterer {
    /// `None` if the table is neither partitioned nor sorted.
    pub(super) fn new(destination: &Arc<Destination>) -> Result<Option<Self>> {
        let table = &destination.table;
        let terms = table.partitioned_by()?;
        let partitioning =
            terms.iter().map(|term| TransformedColumn::new(table.schema(), term.source_id, &term.transform));
        let (partitioning, sort_key) =
            (partitioning.collect::<Result<Vec<_>>>()?, SortKey::of(table, destination.options.z_order.as_ref())?);
        Ok((!partitioning.is_empty() || sort_key.is_some()).then(|| Self {
            destination: destination.clone(),
            partitioning,
            sort_key,
            buffer: Vec::new(),
            buffered_bytes: 0,
            memory: destination.options.memory.buffer(),
            spill: None,
            runs: BTreeMap::new(),
        }))
    }

    pub(super) fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.buffered_bytes += batch_bytes(&batch) + ROW_OVERHEAD_BYTES * batch.num_rows();
        self.buffer.push(batch);
        let options = &self.destination.options;
        let is_crowded = self.buffered_bytes >= SMALLEST_RUN_BYTES && options.memory.is_short();
        if is_crowded || self.buffered_bytes >= options.buffer_bytes {
            self.spill_buffer()?;
        }
        self.memory.resize(self.buffered_bytes, PURPOSE)
    }

    pub(super) fn finish(mut self) -> Result<Vec<AddedFile>> {
        let mut buffered = self.arrange_buffer()?;
        let mut partitions = std::mem::take(&mut self.runs);
        buffered.keys().for_each(|key| _ = partitions.entry(key.clone()).or_default());
        let work: Vec<_> =
            partitions.into_iter().map(|(key, runs)| (buffered.remove(&key).unwrap_or_default(), key, runs)).collect();
        let groups_at_once = rayon::current_num_threads().div_ceil(work.len().max(1));
        let files = work.into_par_iter().map(|(rows, key, runs)| {
            let mut writer = RollingWriter::new(self.destination.clone(), key, groups_at_once);
            let (mut sources, mut heads) = (Vec::<Pieces>::new(), self.destination.options.memory.buffer());
            let merged = runs.iter().filter_map(|run| run.first().filter(|_| self.sort_key.is_some()));
            heads.resize(merged.map(|piece| (piece.end - piece.start) as usize).sum(), PURPOSE)?;
            if let Some(spill) = &self.spill {
                sources.extend(
                    runs.into_iter().map(|run| Box::new(run.into_iter().map(|piece| spill.get(piece))) as Pieces),
                );
            }
            sources.push(Box::new(self.gather(&rows)));
            match &self.sort_key {
                Some(key) if sources.len() > 1 => merge(sources, key, |batch| writer.write(batch))?,
                _ => sources.into_iter().flatten().try_for_each(|batch| writer.write(batch?))?,
            }
            writer.finish()
        });
        Ok(files.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn spill_buffer(&mut self) -> Result<()> {
        let spill = self.spill.take().map_or_else(|| self.destination.options.spill.create(), Ok)?;
        let runs = self
            .arrange_buffer()?
            .into_par_iter()
            .map(|(key, rows)| Ok((key, self.gather(&rows).map(|piece| spill.put(&piece?)).collect::<Result<Run>>()?)));
        for (key, run) in runs.collect::<Result<Vec<_>>>()? {
            self.runs.entry(key).or_default().push(run);
        }
        self.spill = Some(spill);
        self.buffer.clear();
        self.buffered_bytes = 0;
        Ok(())
    }

    /// The buffered rows of each partition, in sort order and otherwise in input order.
    fn arrange_buffer(&self) -> Result<HashMap<PartitionKey, Vec<Address>>> {
        let mut partitions: HashMap<PartitionKey, Vec<Address>> = HashMap::new();
        let split = self.buffer.par_iter().map(|batch| self.split(batch)).collect::<Result<Vec<_>>>()?;
        for (batch, groups) in split.into_iter().enumerate() {
            for (key, rows) in groups {
                partitions.entry(key).or_default().extend(rows.into_iter().map(|row| (batch, row as usize)));
            }
        }
        if let Some(sort_key) = &self.sort_key {
            let keys = self.buffer.par_iter().map(|batch| sort_key.rows(batch)).collect::<Result<Vec<_>>>()?;
            // A cancel makes all rows equal, which ends the sort soon.
            let order = |a: &Address, b: &Address| match self.destination.check_cancelled() {
                Ok(()) => keys[a.0].row(a.1).cmp(&keys[b.0].row(b.1)),
                Err(_) => Ordering::Equal,
            };
            partitions.par_iter_mut().for_each(|(_, rows)| rows.par_sort_by(order));
            self.destination.check_cancelled()?;
        }
        Ok(partitions)
    }

    fn split(&self, batch: &RecordBatch) -> Result<HashMap<PartitionKey, Vec<u32>>> {
        self.destination.check_cancelled()?;
        let sources = self.partitioning.iter().map(|column| column.source(batch)).collect::<Result<Vec<_>>>()?;
        let mut groups: HashMap<PartitionKey, Vec<u32>> = HashMap::new();
        let mut key = PartitionKey::new();
        for row in 0..batch.num_rows() {
            key.clear();
            for (column, source) in self.partitioning.iter().zip(&sources) {
                key.push(column.value(source, row)?);
            }
            match groups.get_mut(&key) {
                Some(rows) => rows.push(row as u32),
                None => _ = groups.insert(key.clone(), vec![row as u32]),
            }
        }
        Ok(groups)
    }

    fn gather<'a>(&'a self, rows: &'a [Address]) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
        let batches: Vec<_> = self.buffer.iter().collect();
        let row_bytes = self.buffered_bytes / batches.iter().map(|batch| batch.num_rows()).sum::<usize>().max(1);
        rows.chunks(PIECE_BYTES.div_ceil(row_bytes.max(1))).map(move |piece| {
            self.destination.check_cancelled().and_then(|()| Ok(interleave_record_batch(&batches, piece)?))
        })
    }
}

//! `table_changes`: for each commit, the rows of the files that went and came, less those that only moved.

use std::hash::RandomState;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::{cast, filter_record_batch, is_not_null};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_storage::{DataFile, Predicate, Step, Table};
use tarn_types::SqlType;
use tarn_types::rules::{self, unreadable_column};
use tarn_types::stored::columns_of;
use tarn_types::stored_values::repeated;

use super::pairing::{Fingerprint, Label, hashes, labels};
use crate::scan::{Batches, ScanOptions, Source};

#[derive(Clone)]
pub struct Changes {
    /// The later version, whose columns all rows are read under.
    table: Table,
    steps: Vec<Step>,
    pub columns: Vec<(String, SqlType)>,
    schema: SchemaRef,
    options: ScanOptions,
    _held: Option<Table>,
}

/// What a row costs while its commit is compared: its fingerprint, label and counts.
const BYTES_A_ROW: usize = 112;

impl Changes {
    /// The last columns, which `*` leaves out.
    pub const SYSTEM_COLUMNS: usize = 2;

    pub fn new(from: &Table, to: Table, held: Option<Table>, options: ScanOptions) -> Result<Self> {
        let steps = to.steps_since(from);
        let mut columns = columns_of(&to);
        if let Some(column) = steps.iter().find_map(|step| unreadable_column(&to, &step.before, false)) {
            return Err(unsupported(format!("listing changes across the rewrite of column \"{}\"", column.name))
                .with_hint("Ask for the versions before it and those after it separately."));
        }
        let added = [
            ("_change_type", SqlType::Text),
            ("_commit_snapshot_id", SqlType::Int8),
            ("_commit_timestamp", SqlType::Timestamptz),
        ];
        if let Some((name, _)) = columns.iter().find(|(name, _)| added.iter().any(|(added, _)| added == name)) {
            fail!(DUPLICATE_COLUMN, "table_changes adds a column \"{name}\", which \"{}\" already has", to.name());
        }
        columns.extend(added.map(|(name, ty)| (name.to_owned(), ty)));
        let schema = Arc::new(Schema::new(columns.iter().map(|(name, ty)| ty.to_field(name)).collect::<Vec<_>>()));
        Ok(Self { table: to, steps, columns, schema, options, _held: held })
    }

    fn width(&self) -> usize {
        self.table.schema().fields.len()
    }

    async fn read(&self, files: Vec<DataFile>, width: usize) -> Result<Batches> {
        Source::of_files(&self.table, files, Predicate::TRUE, self.options.clone()).read((0..width).collect()).await
    }

    /// The columns that tell which deleted and inserted rows are one updated row.
    fn identity(&self, step: &Step, has_row_ids: bool) -> Result<Option<Vec<usize>>> {
        if has_row_ids {
            return Ok(Some(vec![self.width()]));
        }
        let primary = rules::primary_key(&self.table)?.map(|key| key.fields);
        Ok(step.updates_by.iter().chain(&primary).find_map(|ids| rules::positions(&self.table, ids)))
    }

    async fn fingerprints(
        &self,
        files: &[DataFile],
        width: usize,
        identity: &[usize],
        hashers: &[RandomState; 2],
        memory: &MemoryReservation,
    ) -> Result<Vec<Fingerprint>> {
        let mut batches = self.read(files.to_vec(), width).await?;
        let mut all = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            memory.try_grow(BYTES_A_ROW * batch.num_rows())?;
            let keys = hashes(batch.project(identity)?.columns(), batch.num_rows(), hashers)?;
            all.extend(hashes(batch.columns(), batch.num_rows(), hashers)?.into_iter().zip(keys));
        }
        Ok(all)
    }

    async fn of_step(self: Arc<Self>, step: Step, context: Arc<TaskContext>) -> Result<Batches> {
        let difference = step.difference().await?;
        let (gone, come) = (difference.gone, difference.come);
        if gone.is_empty() || come.is_empty() {
            let (files, label) = if gone.is_empty() { (come, "insert") } else { (gone, "delete") };
            return self.labelled(&step, files, std::iter::repeat(Some(label))).await;
        }
        let has_row_ids = self.table.has_lineage() && gone.iter().chain(&come).all(|file| file.first_row_id.is_some());
        let identity = self.identity(&step, has_row_ids)?;
        let width = self.width() + usize::from(has_row_ids);
        let hashers = Default::default();
        let memory = MemoryConsumer::new("table_changes").register(context.memory_pool());
        let key = identity.as_deref().unwrap_or_default();
        let old = self.fingerprints(&gone, width, key, &hashers, &memory).await?;
        let new = self.fingerprints(&come, width, key, &hashers, &memory).await?;
        let [old, new] = labels([&old, &new], identity.is_some());
        let old = self.clone().labelled(&step, gone, old.into_iter()).await?;
        Ok(old.chain(self.labelled(&step, come, new.into_iter()).await?).boxed())
    }

    /// The rows of `files` that have a label.
    async fn labelled(
        self: Arc<Self>,
        step: &Step,
        files: Vec<DataFile>,
        mut labels: impl Iterator<Item = Label> + Send + 'static,
    ) -> Result<Batches> {
        let is_committed = step.after.branch().is_none();
        let snapshot = step.after.snapshot().filter(|_| is_committed);
        let id: ArrayRef = Arc::new(Int64Array::from(vec![snapshot.map(|snapshot| snapshot.snapshot_id)]));
        let time = Int64Array::from(vec![snapshot.and_then(|snapshot| snapshot.timestamp_ms.checked_mul(1000))]);
        let time = cast(&time, &SqlType::Timestamptz.to_arrow())?;
        let batches = self.read(files, self.width()).await?.map(move |batch| {
            let (_, mut columns, rows) = batch?.into_parts();
            let types: StringViewArray = labels.by_ref().take(rows).collect();
            let is_changed = is_not_null(&types)?;
            columns.extend([Arc::new(types) as ArrayRef, repeated(&id, rows)?, repeated(&time, rows)?]);
            Ok(filter_record_batch(&RecordBatch::try_new(self.schema.clone(), columns)?, &is_changed)?)
        });
        Ok(batches.boxed())
    }
}

impl std::fmt::Debug for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Changes: {}", self.table.name())
    }
}

impl PartitionStream for Changes {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let this = Arc::new(self.clone());
        let steps = stream::iter(self.steps.clone()).then(move |step| this.clone().of_step(step, context.clone()));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), steps.try_flatten().err_into()))
    }
}

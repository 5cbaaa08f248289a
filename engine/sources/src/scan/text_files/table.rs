//! Text files as a table. One thread cuts them into pieces, many decode those, and the rows leave in order.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tarn_common::{Result, SqlState};
use tarn_types::SqlType;
use tokio::sync::mpsc;

use super::pieces::{Decoded, PIECE_BYTES, Piece, TextFormat, add_decoded};
use crate::scan::plain::{InputFile, PathColumn};
use crate::scan::{Batches, Meter, ScanOptions};

/// Small files in a bucket mostly wait for their requests.
const REMOTE_FILES_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct TextTable(Arc<Files>);

struct Files {
    format: Arc<dyn TextFormat>,
    files: Vec<InputFile>,
    /// They follow the format's columns.
    path_columns: Vec<PathColumn>,
    schema: SchemaRef,
    pieces_at_once: usize,
    meter: Arc<Meter>,
    /// The projections of the scans that have been planned, and of those that have come to their end.
    planned: Mutex<BTreeSet<Vec<usize>>>,
    ended: Mutex<BTreeSet<Vec<usize>>>,
}

/// The tables of a statement whose types come from a sample.
#[derive(Default)]
pub struct Guesses {
    tables: Mutex<Vec<TextTable>>,
    shows_types: AtomicBool,
}

impl Guesses {
    pub fn any(&self) -> bool {
        !self.tables.lock().is_empty()
    }

    /// The result tells the type of a column, which the statement may not read.
    pub fn show_types(&self) {
        self.shows_types.store(true, Ordering::Relaxed);
    }

    pub fn shows_types(&self) -> bool {
        self.shows_types.load(Ordering::Relaxed)
    }

    /// Reads through whatever no scan has. It fails if a guess was wrong.
    pub async fn confirm(&self) -> Result<()> {
        let tables = self.tables.lock().clone();
        for TextTable(files) in tables {
            let mut planned = files.planned.lock().clone();
            if planned.is_empty() || self.shows_types() {
                planned.insert((0..files.format.columns().len()).collect());
            }
            let unchecked = &planned - &*files.ended.lock();
            for projection in unchecked {
                files.clone().batches(projection)?.try_for_each(|_| std::future::ready(Ok(()))).await?;
            }
        }
        Ok(())
    }
}

impl TextTable {
    pub(in crate::scan) fn open(
        format: Arc<dyn TextFormat>,
        files: Vec<InputFile>,
        path_columns: Vec<PathColumn>,
        scan: &ScanOptions,
    ) -> (Arc<dyn TableProvider>, Vec<SqlType>) {
        let own = format.columns().iter().map(|(name, ty)| (name, ty));
        let columns = own.chain(path_columns.iter().map(|column| (&column.name, &column.ty)));
        let (fields, types): (Vec<_>, Vec<_>) = columns.map(|(name, ty)| (ty.to_field(name), ty.clone())).unzip();
        let is_waiting = files.len() > 1 && !files[0].is_local();
        let pieces_at_once = (scan.threads + 1).max(if is_waiting { REMOTE_FILES_AT_ONCE } else { 0 });
        let (schema, (planned, ended)) = (Arc::new(Schema::new(fields)), Default::default());
        let table = Self(Arc::new(Files {
            format,
            files,
            path_columns,
            schema,
            pieces_at_once,
            meter: scan.meter.clone(),
            planned,
            ended,
        }));
        if let Some(guesses) = scan.guesses.as_ref().filter(|_| table.0.format.is_guessed()) {
            guesses.tables.lock().push(table.clone());
        }
        (Arc::new(table), types)
    }
}

impl Files {
    /// Hands over each piece with its file's position. This blocks.
    fn cut(&self, wanted: &Arc<[usize]>, mut emit: impl FnMut(usize, Piece) -> Result<()>) -> Result<()> {
        for (position, file) in InputFile::watched(&self.files, &self.meter).iter().enumerate() {
            let format = self.format.clone();
            if !format.is_guessed() || file.stored.size > PIECE_BYTES as u64 / 4 {
                format.read((position, file), wanted, &mut |piece| emit(position, piece))?;
                continue;
            }
            // Opening a small file costs as much as decoding it.
            let (file, wanted) = (file.clone(), wanted.clone());
            let whole = move || {
                let mut all = Vec::new();
                let mut decode = |piece: Piece| piece()?.into_iter().try_for_each(|more| add_decoded(&mut all, more));
                format.read((position, &file), &wanted, &mut decode).map(|()| all)
            };
            emit(position, Box::new(whole))?;
        }
        Ok(())
    }

    fn batch(
        &self,
        file: usize,
        decoded: Decoded,
        (projection, schema): (&[usize], &SchemaRef),
    ) -> Result<RecordBatch> {
        let mut own = decoded.columns.into_iter();
        let columns = projection.iter().filter_map(|column| match column.checked_sub(self.format.columns().len()) {
            Some(column) => Some(self.path_columns[column].repeated(file, decoded.rows)),
            None => own.next().map(Ok),
        });
        let rows = RecordBatchOptions::new().with_row_count(Some(decoded.rows));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &rows)?)
    }

    fn batches(self: Arc<Self>, projection: Vec<usize>) -> Result<Batches> {
        let schema = Arc::new(self.schema.project(&projection)?);
        let wanted = projection.iter().copied().filter(|column| *column < self.format.columns().len()).collect();
        let (sender, mut receiver) = mpsc::channel(self.pieces_at_once);
        let files = self.clone();
        let cutting = SpawnedTask::spawn_blocking(move || {
            files.cut(&wanted, |file, piece| {
                let abandoned = |_| SqlState::CANCELLED.error("the rows are no longer wanted");
                sender.blocking_send((file, SpawnedTask::spawn_blocking(piece))).map_err(abandoned)
            })
        });
        let (files, columns) = (self.clone(), projection.clone());
        let decoded = stream::poll_fn(move |context| receiver.poll_recv(context));
        let decoded = decoded.then(async |(file, task)| Result::<_>::Ok((file, task.await??)));
        let batches = decoded.map_ok(move |(file, decoded)| {
            let each = decoded.into_iter().filter(|own| own.rows > 0);
            stream::iter(Vec::from_iter(each.map(|own| files.batch(file, own, (&columns, &schema)))))
        });
        let end = stream::once(async move {
            cutting.await??;
            self.ended.lock().insert(projection);
            Ok(stream::iter(Vec::new()))
        });
        // The pieces after one that failed may start in the middle of a row.
        let mut has_failed = false;
        let all = batches.chain(end).try_flatten();
        Ok(all.take_while(move |batch| std::future::ready(!std::mem::replace(&mut has_failed, batch.is_err()))).boxed())
    }
}

impl std::fmt::Debug for TextTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TextTable")
    }
}

#[derive(Debug)]
struct Projected {
    table: TextTable,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl PartitionStream for Projected {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (files, projection) = (self.table.0.clone(), self.projection.clone());
        let batches = stream::once(async { files.batches(projection) }).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.err_into()))
    }
}

#[async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.0.schema.fields().len()).collect());
        let schema = Arc::new(self.0.schema.project(&projection)?);
        self.0.planned.lock().insert(projection.clone());
        let rows = Arc::new(Projected { table: self.clone(), projection, schema: schema.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![rows], None, [], false, limit)?))
    }
}

//! The `TableProvider` over a pinned snapshot, or over a fixed list of Parquet files.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::DefaultTableSource;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tarn_common::Result;
use tarn_storage::{ColumnSummary, DataFile, Field, Memory, Predicate, ScanPlan, Schema, Store, Table, Type};
use tarn_types::SqlType;
use tarn_types::stored::from_storage;

use super::deletes::EqualityIndex;
use super::exec::{Scan, ScanExec};
use super::plain::PlainFiles;
use super::queue::Batches;
use super::row_filter::RowFilter;
use super::{ColumnCache, FileSplit, FooterCache, Guesses, Meter, Targets, to_predicate};

#[derive(Clone)]
pub struct ScanOptions {
    /// `tarn.pruning`
    pub pruning: bool,
    /// `tarn.tuned_operators`
    pub kernels: bool,
    pub threads: usize,
    pub footers: Arc<FooterCache>,
    /// `tarn.column_cache`
    pub columns: Option<Arc<ColumnCache>>,
    /// Whether the statement reads plain files to query them, and not to load them once.
    pub caches_plain_files: bool,
    /// Set if the statement can start over, so that a sample may settle the types of text files.
    pub guesses: Option<Arc<Guesses>>,
    pub meter: Arc<Meter>,
    pub memory: Arc<Memory>,
}

#[derive(Clone)]
pub(super) enum Files {
    Iceberg(Box<Table>),
    /// Some of a table's files, and what statistics may skip in them.
    Chosen(Box<Table>, Arc<[DataFile]>, Predicate),
    Plain(Arc<PlainFiles>),
}

#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub schema: Schema,
    pub types: Vec<SqlType>,
    /// For estimates only.
    pub rows: u64,
    pub summaries: Vec<ColumnSummary>,
    /// What a sample says that the estimate of its filtered rows must be multiplied by.
    pub correction: f64,
    pub(super) arrow_schema: SchemaRef,
    pub(super) store: Store,
    pub(super) files: Files,
    pub(super) options: ScanOptions,
    pub(super) targets: Option<Arc<Targets>>,
    /// On a worker, for each of its files.
    pub(super) file_splits: Option<Arc<[FileSplit]>>,
    /// The most fences that a plan has had it beneath.
    pub(super) deepest_fence: Arc<AtomicUsize>,
    pub(super) _earlier: Option<Box<Table>>,
}

impl Source {
    /// The table's columns come first, then any that its rows have for their lineage.
    fn over(table: &Table, files: Files, options: ScanOptions) -> Self {
        let mut schema = table.schema().clone();
        schema.fields.extend(Field::lineage().into_iter().filter(|_| table.has_lineage()));
        let types = schema.fields.iter().map(|field| from_storage(field, table.properties())).collect();
        Self::new(table.name().to_string(), schema, types, table.store().clone(), files, options)
    }

    pub async fn of_table(table: Table, options: ScanOptions) -> Result<Self> {
        let (rows, summaries) = table.summary().await?;
        Ok(Self { rows, summaries, ..Self::over(&table, Files::Iceberg(Box::new(table.clone())), options) })
    }

    /// Rows that fail `predicate` may or may not come.
    pub fn of_files(table: &Table, files: Vec<DataFile>, predicate: Predicate, options: ScanOptions) -> Self {
        let rows = files.iter().map(DataFile::unmasked_rows).sum();
        Self { rows, ..Self::over(table, Files::Chosen(Box::new(table.clone()), files.into(), predicate), options) }
    }

    pub fn scanned_by(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
    }

    /// Keeps the hold on an earlier version, whose files it reads, for as long as it lives.
    pub fn keeping(self, earlier: &Table) -> Self {
        Self { _earlier: Some(Box::new(earlier.clone())), ..self }
    }

    /// Adds a last column, with each row's address among `targets`.
    pub fn with_addresses(mut self, targets: Arc<Targets>) -> Self {
        let mut name = "row address".to_owned();
        while self.schema.fields.iter().any(|field| field.name == name) {
            name.push('#');
        }
        self.schema.fields.push(Field::new(name, Type::Long, true).with_id(Field::POSITION_ID));
        self.types.push(SqlType::Int8);
        let source = Self::new(self.name, self.schema, self.types, self.store, self.files, self.options);
        Self { rows: self.rows, summaries: self.summaries, targets: Some(targets), ..source }
    }

    pub fn columns(&self) -> Vec<(String, SqlType)> {
        self.schema.fields.iter().map(|field| field.name.clone()).zip(self.types.clone()).collect()
    }

    pub(super) fn table(&self) -> Option<&Table> {
        if let Files::Iceberg(table) | Files::Chosen(table, ..) = &self.files { Some(table) } else { None }
    }

    pub fn table_name(&self) -> Option<&tarn_storage::Name> {
        self.table().map(Table::name)
    }

    /// The table, if the source is just its rows.
    pub fn whole_table(&self) -> Option<&Table> {
        if let (Files::Iceberg(table), None) = (&self.files, &self.targets) { Some(table) } else { None }
    }

    pub fn may_prune(&self) -> bool {
        self.options.pruning
    }

    /// Files that were picked out are about to be replaced, or were just written, unless they are a worker's share.
    pub(super) fn fills_cache(&self) -> bool {
        match self.files {
            Files::Iceberg(_) => true,
            Files::Chosen(..) => self.file_splits.is_some(),
            Files::Plain(_) => self.options.caches_plain_files,
        }
    }

    pub(super) fn pruned_by(&self, filters: &[Expr]) -> Predicate {
        let filters = filters.iter().filter(|_| self.options.pruning);
        Predicate::All(filters.map(|filter| to_predicate(filter, &self.schema)).collect())
    }

    pub async fn plan_scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<ScanExec> {
        let predicate = self.pruned_by(filters);
        let projection = projection.cloned().unwrap_or_else(|| (0..self.types.len()).collect());
        if let Files::Plain(files) = &self.files {
            let tested = filters.iter().flat_map(Expr::column_refs);
            let tested = tested.filter_map(|column| self.arrow_schema.index_of(&column.name).ok());
            files.check_readable(projection.iter().copied().chain(tested))?;
        }
        let mut scan = Scan {
            filters: RowFilter::compile(filters, self, state)?,
            limit,
            ..self.unfiltered(projection, predicate).await?
        };
        if scan.is_concealed {
            scan.source.options.meter = Arc::default();
        }
        Ok(ScanExec::new(scan, state.config().target_partitions()))
    }

    /// Every row in order, without a query.
    pub async fn read(&self, projection: Vec<usize>) -> Result<Batches> {
        Ok(ScanExec::new(self.unfiltered(projection, Predicate::TRUE).await?, 1).batches())
    }

    pub(super) fn new(
        name: String,
        schema: Schema,
        types: Vec<SqlType>,
        store: Store,
        files: Files,
        options: ScanOptions,
    ) -> Self {
        let fields: Vec<_> = schema.fields.iter().zip(&types).map(|(field, ty)| ty.to_field(&field.name)).collect();
        let summaries = vec![ColumnSummary::default(); fields.len()];
        Self {
            name,
            schema,
            types,
            rows: 0,
            correction: 1.0,
            summaries,
            arrow_schema: Arc::new(ArrowSchema::new(fields)),
            store,
            files,
            options,
            targets: None,
            file_splits: None,
            deepest_fence: Arc::default(),
            _earlier: None,
        }
    }

    pub(super) async fn unfiltered(&self, projection: Vec<usize>, mut predicate: Predicate) -> Result<Scan> {
        let listed = |files| ScanPlan { files, ..ScanPlan::default() };
        let mut plan = match &self.files {
            Files::Iceberg(table) => table.plan(&predicate).await?,
            Files::Chosen(_, files, own) => {
                predicate = Predicate::All(vec![predicate, own.clone()]);
                listed(files.to_vec())
            }
            Files::Plain(files) => listed(files.matching(&predicate, &self.schema)),
        };
        self.targets.iter().try_for_each(|targets| targets.adopt(&mut plan))?;
        Ok(Scan {
            source: self.clone(),
            equality: self
                .table()
                .map_or(Ok(EqualityIndex::default()), |table| EqualityIndex::new(table, &plan.files))?,
            _footers: self.options.footers.prefetch(&self.store, &plan.files),
            plan,
            predicate,
            filters: Vec::new(),
            output_schema: Arc::new(self.arrow_schema.project(&projection)?),
            projection,
            limit: None,
            is_concealed: self.is_concealed(),
            read_columns: Default::default(),
        })
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl TableProvider for Source {
    fn schema(&self) -> SchemaRef {
        self.arrow_schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters.iter().map(|filter| if filter.is_volatile() { Unsupported } else { Exact }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.plan_scan(state, projection, filters, limit).await?))
    }
}

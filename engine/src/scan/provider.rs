//! The `TableProvider` over a pinned snapshot, or over a fixed list of Parquet files.

use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use tarn_storage::{ColumnSummary, DataFile, Predicate, ScanPlan, Schema, Store, Table};

use super::exec::{Scan, ScanExec};
use super::row_filter::RowFilter;
use super::{FooterCache, to_predicate};
use crate::postgres::stored::from_storage;
use crate::{Error, Result, SqlType};

#[derive(Clone)]
pub(crate) struct ScanOptions {
    /// `tarn.pruning`
    pub pruning: bool,
    /// `tarn.tuned_operators`
    pub kernels: bool,
    pub threads: usize,
    pub footers: Arc<FooterCache>,
}

#[derive(Clone)]
pub(super) enum Files {
    Iceberg(Table),
    /// With each file's version, because a plain file can be overwritten.
    Plain(Vec<(DataFile, u128)>),
}

#[derive(Clone)]
pub(crate) struct Source {
    pub name: String,
    pub schema: Schema,
    pub types: Vec<SqlType>,
    /// For estimates only.
    pub rows: u64,
    pub summaries: Vec<ColumnSummary>,
    pub(super) arrow_schema: SchemaRef,
    pub(super) store: Store,
    pub(super) files: Files,
    pub(super) options: ScanOptions,
}

impl Source {
    pub(crate) async fn of_table(table: Table, options: ScanOptions) -> Result<Self> {
        let (rows, summaries) = table.summary().await?;
        let types = table.schema().fields.iter().map(|field| from_storage(field, table.properties())).collect();
        let (name, schema, store) = (table.name().to_string(), table.schema().clone(), table.store().clone());
        Ok(Self { rows, summaries, ..Self::new(name, schema, types, store, Files::Iceberg(table), options) })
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
            summaries,
            arrow_schema: Arc::new(ArrowSchema::new(fields)),
            store,
            files,
            options,
        }
    }

    async fn plan(&self, predicate: &Predicate) -> Result<ScanPlan> {
        match &self.files {
            Files::Iceberg(table) => Ok(table.plan(predicate).await?),
            Files::Plain(files) => {
                Ok(ScanPlan { files: files.iter().map(|(file, _)| file.clone()).collect(), ..ScanPlan::default() })
            }
        }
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
        let pruned_by = filters.iter().filter(|_| self.options.pruning);
        let predicate = Predicate::All(pruned_by.map(|filter| to_predicate(filter, &self.schema)).collect());
        let projection = projection.cloned().unwrap_or_else(|| (0..self.types.len()).collect());
        let scan = Scan {
            source: self.clone(),
            plan: self.plan(&predicate).await?,
            predicate,
            filters: RowFilter::compile(filters, self, state)?,
            filter_text: filters.iter().map(ToString::to_string).collect::<Vec<_>>().join(" AND "),
            output_schema: Arc::new(self.arrow_schema.project(&projection).map_err(Error::from)?),
            projection,
            limit,
            batch_rows: state.config().batch_size(),
        };
        Ok(Arc::new(ScanExec::new(scan, state.config().target_partitions())))
    }
}

//! The operator that streams a remote query's rows.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::memory::Spool;
use tarn_common::{Result, SqlState};
use tarn_types::SqlType;

use super::decoder::Decoder;
use super::table::Origin;
use super::types::RemoteColumn;
use crate::scan::Scanned;

#[derive(Clone)]
pub(super) struct Request {
    pub origin: Arc<Origin>,
    pub sql: String,
    /// Each with what an error calls it.
    pub columns: Vec<(String, SqlType)>,
}

impl Request {
    /// A view is bound to the columns as they were when it was created.
    async fn check_columns(&self) -> Result<()> {
        let Origin { link, name, columns, .. } = self.origin.as_ref();
        let present = RemoteColumn::all(link.dialect(), &link.describe(name).await?);
        let is_used = |column: &RemoteColumn| self.sql.contains(&link.dialect().column(&column.name));
        match columns.iter().find(|column| is_used(column) && !present.contains(column)) {
            Some(RemoteColumn { name, .. }) => Err(SqlState::INVALID_DEFINITION
                .error(format!("column \"{name}\" of {} has changed since a view of it was created", self.origin))
                .with_hint("Create the view again.")),
            None => Ok(()),
        }
    }
}

pub(super) struct RemoteExec {
    request: Request,
    properties: Arc<PlanProperties>,
}

impl RemoteExec {
    pub(super) fn new(request: Request, schema: SchemaRef) -> Self {
        let equivalences = EquivalenceProperties::new(schema);
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { request, properties: properties.into() }
    }
}

impl fmt::Debug for RemoteExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Remote scan: {}", self.request.origin)
    }
}

impl DisplayAs for RemoteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for RemoteExec {
    fn name(&self) -> &str {
        "Remote"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> DataFusionResult<SendableRecordBatchStream> {
        let request = self.request.clone();
        let schema = self.schema();
        let meter = request.origin.meter.clone();
        let table = request.origin.to_string();
        let charge = move |bytes: usize| meter.charge(&table, Scanned { files: 0, bytes: bytes as u64 });
        let rows = stream::once(async move {
            request.check_columns().await?;
            let link = &request.origin.link;
            let decoder = Decoder::new(link.dialect(), request.columns, charge);
            Result::<_>::Ok(link.rows(
                request.sql,
                decoder,
                Some(Spool::new(&task, "the rows of an attached database")),
            ))
        });
        let batches = rows.try_flatten().map(move |batch: Result<RecordBatch>| {
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

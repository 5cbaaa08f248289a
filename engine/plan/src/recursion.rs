//! A recursive `WITH` query, as a node whose two terms the optimiser rewrites like any other inputs.
//!
//! ```text
//! Recursion
//!   first                 runs once
//!   step                  runs over the last round's new rows, until there are none
//!     ... work table      a scan that stands for those rows
//! ```
//!
//! No filter, limit or choice of columns passes through the node, since later rounds depend on all of an earlier one.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, internal_datafusion_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, TableScan, TableType, UserDefinedLogicalNodeCore,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use tarn_common::Result;
use tarn_types::SqlType;

use super::Planner;
use super::build::project;
use super::leaf::streamed_in_place_of;

#[derive(Clone)]
pub struct Recursion {
    /// The user's name for it.
    pub name: String,
    /// The name of the work table's scan, which is unique within the statement.
    pub work_table: String,
    pub first: LogicalPlan,
    /// Its columns have the types of `first`'s.
    pub step: LogicalPlan,
    /// Of the query's own columns. `UNION` compares any that follow them by their exact values.
    pub types: Vec<SqlType>,
    pub is_distinct: bool,
    /// The columns of `first`, with nothing known of their values.
    schema: DFSchemaRef,
    planner: Arc<dyn Planner>,
}

/// Stands for the last round's rows, which the executor puts in its place.
#[derive(Debug)]
pub struct WorkTable(pub SchemaRef);

#[async_trait]
impl TableProvider for WorkTable {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Err(internal_datafusion_err!("a work table was read outside its recursion"))
    }
}

fn schema_of(first: &LogicalPlan) -> DataFusionResult<DFSchemaRef> {
    let fields = first.schema().iter();
    let fields = fields.map(|(table, field)| (table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true))));
    Ok(Arc::new(DFSchema::new_with_metadata(fields.collect(), Default::default())?))
}

impl Recursion {
    pub fn new(
        name: String,
        work_table: String,
        [first, step]: [LogicalPlan; 2],
        types: Vec<SqlType>,
        is_distinct: bool,
        planner: Arc<dyn Planner>,
    ) -> Result<Self> {
        Ok(Self { name, work_table, schema: schema_of(&first)?, first, step, types, is_distinct, planner })
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    pub fn is_work_table(&self, node: &LogicalPlan) -> bool {
        matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.table() == self.work_table)
    }

    pub fn is_any_work_table(node: &LogicalPlan) -> bool {
        let LogicalPlan::TableScan(scan) = node else { return false };
        source_as_provider(&scan.source).is_ok_and(|provider| provider.is::<WorkTable>())
    }

    pub fn with_terms(&self, first: LogicalPlan, step: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.with_exprs_and_inputs(Vec::new(), vec![first, step])?.into_plan())
    }

    /// The work table's `scan` for terms that have more columns, which follow its own under the given names.
    pub fn widened_work_table(&self, scan: &TableScan, extra: &[(Column, DataType)]) -> Result<LogicalPlan> {
        let mut fields = scan.source.schema().fields().to_vec();
        let mut outputs = Vec::from_iter(scan.projected_schema.columns().into_iter().map(Expr::Column));
        for (wanted, ty) in extra {
            let own = Column::new(Some(scan.table_name.clone()), format!("column {}", fields.len()));
            fields.push(Arc::new(Field::new(&own.name, ty.clone(), true)));
            outputs.push(Expr::Column(own).alias_qualified(wanted.relation.clone(), &wanted.name));
        }
        let source = provider_as_source(Arc::new(WorkTable(Arc::new(Schema::new(fields)))));
        let wider = LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build()?;
        project(wider, outputs)
    }

    /// Puts a leaf that runs it in the place of each recursion of an optimised plan.
    pub fn as_leaves(plan: LogicalPlan) -> Result<LogicalPlan> {
        let replaced = plan.transform_down(|node| {
            let Some(recursion) = Self::of(&node) else { return Ok(Transformed::no(node)) };
            let leaf = streamed_in_place_of(&node, Arc::new(recursion.clone()))?;
            Ok(Transformed::new(leaf, true, TreeNodeRecursion::Jump))
        });
        Ok(replaced?.data)
    }
}

impl UserDefinedLogicalNodeCore for Recursion {
    fn name(&self) -> &str {
        "Recursion"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.first, &self.step]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> DataFusionResult<Self> {
        let [first, step] =
            <[_; 2]>::try_from(inputs).map_err(|_| internal_datafusion_err!("a recursion has two terms"))?;
        Ok(Self { schema: schema_of(&first)?, first, step, ..self.clone() })
    }
}

impl PartitionStream for Recursion {
    fn schema(&self) -> &SchemaRef {
        self.schema.inner()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.planner.clone().run_recursion(self.clone());
        Box::pin(RecordBatchStreamAdapter::new(self.schema.inner().clone(), rows.err_into()))
    }
}

impl fmt::Debug for Recursion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recursion: {}", self.name)
    }
}

impl PartialEq for Recursion {
    fn eq(&self, other: &Self) -> bool {
        self.work_table == other.work_table && self.inputs() == other.inputs()
    }
}

impl Eq for Recursion {}

impl PartialOrd for Recursion {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.work_table, self.inputs()).partial_cmp(&(&other.work_table, other.inputs()))
    }
}

impl Hash for Recursion {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.work_table.hash(state);
        self.inputs().hash(state);
    }
}

//! The columns that a node's expressions can name.

use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use tarn_common::columns::ColumnIndex;

pub(crate) fn schema_of_inputs(node: &LogicalPlan) -> Result<DFSchemaRef> {
    use JoinType::{Full, Inner, Left, Right};
    Ok(match (node, node.inputs().as_slice()) {
        // Its filters may name columns that it does not give.
        (LogicalPlan::TableScan(scan), _) if !scan.filters.is_empty() && scan.projection.is_some() => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?.into()
        }
        (LogicalPlan::Join(join), _) if matches!(join.join_type, Inner | Left | Right | Full) => join.schema.clone(),
        (LogicalPlan::Join(_), inputs) => merge_schema(inputs).into(),
        (_, [input]) => input.schema().clone(),
        // The others have no expressions, or none with columns.
        _ => node.schema().clone(),
    })
}

/// Gives DataFusion a schema that it can search quickly.
pub(crate) struct Scope<'a> {
    schema: &'a DFSchemaRef,
    index: ColumnIndex<'a>,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(schema: &'a DFSchemaRef) -> Self {
        Self { schema, index: ColumnIndex::new(schema) }
    }

    pub(crate) fn schema_for(&self, expr: &Expr) -> Result<DFSchemaRef> {
        Ok(if self.index.is_wide() { self.index.schema_for(expr)? } else { Arc::clone(self.schema) })
    }
}

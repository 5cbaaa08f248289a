//! Expressions as bytes. Our kernels go as their serialised functions, and DataFusion's functions by name.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, TableReference, not_impl_err};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, Expr, Extension, LogicalPlan, ScalarUDF, lit};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_expr;
use datafusion_proto::protobuf::LogicalExprNode;
use prost::Message;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Result, SqlState};
use tarn_types::function::Serialized;
use tarn_types::kernel::serialized;
use tarn_types::sum::sum;

static FUNCTIONS: LazyLock<Arc<TaskContext>> =
    LazyLock::new(|| SessionStateBuilder::new().with_default_features().build().task_ctx());

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct EncodedExpr(Vec<u8>);

#[derive(Debug)]
struct KernelCodec;

pub(super) fn protocol_error(reason: impl std::fmt::Display) -> Error {
    SqlState::INTERNAL.error(format!("a stage could not be passed to a worker: {reason}"))
}

impl EncodedExpr {
    fn encode(expr: &Expr) -> Result<Self> {
        Ok(Self(serialize_expr(expr, &KernelCodec).map_err(protocol_error)?.encode_to_vec()))
    }

    pub(super) fn decode(&self) -> Result<Expr> {
        parse_expr(&LogicalExprNode::decode(self.0.as_slice()).map_err(protocol_error)?, &FUNCTIONS, &KernelCodec)
            .map_err(protocol_error)
    }

    /// `None` unless a worker is sure to make the very same expression of it, and to get the same values from that.
    pub(super) fn new(expr: &Expr) -> Option<Self> {
        Self::encode(expr).ok().filter(|packed| !expr.is_volatile() && packed.decode().is_ok_and(|own| own == *expr))
    }

    /// With its columns known by their positions among `inputs`.
    pub(super) fn over(expr: &Expr, inputs: &[Column]) -> Option<Self> {
        Self::new(&crate::planner::by_position(expr.clone(), inputs)?)
    }

    pub(super) fn column(position: usize) -> Option<Self> {
        Self::new(&positional(position))
    }

    /// The other way of [`Self::over`].
    pub(super) fn decode_over(&self, inputs: &[Column]) -> Result<Expr> {
        let named = self.decode()?.transform_up(|part| {
            let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
            let input = column.name.parse().ok().and_then(|position: usize| inputs.get(position));
            Ok(Transformed::yes(Expr::Column(input.ok_or_else(|| protocol_error("a column is missing"))?.clone())))
        });
        Ok(named?.data)
    }
}

pub(super) fn positional(position: usize) -> Expr {
    Expr::Column(Column::from_name(position.to_string()))
}

fn pack(kernel: Serialized) -> Result<Vec<u8>> {
    let packed = kernel
        .map_constants(|value| EncodedExpr::new(&lit(value)).ok_or_else(|| protocol_error("a constant is lost")))?;
    serde_json::to_vec(&packed).map_err(protocol_error)
}

fn unpack(bytes: &[u8]) -> Result<Serialized> {
    let packed: Serialized<EncodedExpr> = serde_json::from_slice(bytes).map_err(protocol_error)?;
    packed.map_constants(|value| {
        value.decode()?.as_literal().cloned().ok_or_else(|| protocol_error("a constant is lost"))
    })
}

impl LogicalExtensionCodec for KernelCodec {
    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        if let Some(kernel) = serialized(function) {
            out.extend(pack(kernel)?);
        }
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> DataFusionResult<Arc<ScalarUDF>> {
        Ok(unpack(bytes)?.rebuild()?.ok_or_else(|| protocol_error(format!("{name} cannot be bound there")))?)
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> DataFusionResult<Arc<AggregateUDF>> {
        Ok(Some(sum()).filter(|sum| sum.name() == name).ok_or_else(|| protocol_error(format!("{name} is unknown")))?)
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> DataFusionResult<Extension> {
        not_impl_err!("an expression holds a plan")
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> DataFusionResult<()> {
        not_impl_err!("an expression holds a plan")
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> DataFusionResult<Arc<dyn TableProvider>> {
        not_impl_err!("an expression holds a table")
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> DataFusionResult<()> {
        not_impl_err!("an expression holds a table")
    }
}

//! `CASE x`, `IN`, `coalesce` and their kin are bound as expressions that name an operand several times. A random
//! operand must still be drawn once.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::create_physical_expr;
use tarn_common::Result;

use super::function::Identity;
use super::kernel::{any_kernel, call};
use super::{SqlType, Typed};

/// Whether it can give another value for the same row.
pub fn is_random(expr: &Expr) -> bool {
    any_kernel(expr, |properties| properties.is_volatile)
}

/// What `build` makes of `operands`, of which it may repeat the first `repeated`. If one of those is random, all are
/// worked out first.
pub fn drawn_once(
    mut operands: Vec<Typed>,
    repeated: usize,
    build: impl FnOnce(Vec<Typed>) -> Result<Typed>,
) -> Result<Typed> {
    if !operands.iter().take(repeated).any(|operand| is_random(&operand.expr)) {
        return build(operands);
    }
    let (mut fields, mut arguments) = (Vec::new(), Vec::new());
    for operand in operands.iter_mut().filter(|own| own.literal().is_none() && own.ty != SqlType::Unknown) {
        let name = format!("operand{}", fields.len());
        fields.push(operand.ty.to_field(&name));
        let column = Typed::new(Expr::Column(Column::new_unqualified(name)), operand.ty.clone());
        arguments.push(std::mem::replace(operand, column));
    }
    let (Typed { expr, ty }, schema) = (build(operands)?, DFSchema::try_from(Schema::new(fields))?);
    Ok(call(Identity::variant_of("once", &expr), ty, arguments, move |a| {
        let columns = (0..a.len()).map(|position| a.array(position)).collect::<Result<_>>()?;
        let physical = create_physical_expr(&expr, &schema, &ExecutionProps::new(), &Default::default())?;
        Ok(physical.evaluate(&RecordBatch::try_new(schema.inner().clone(), columns)?)?.into_array(a.rows)?)
    }))
}

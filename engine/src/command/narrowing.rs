//! Fitting a query's wide numerics into the 38 digits that a table or a file holds.

use arrow::array::AsArray;
use arrow::datatypes::Decimal256Type;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::TryStreamExt;
use tarn_binder::Environment;
use tarn_common::{Result, SqlState};
use tarn_plan::build::project;
use tarn_types::cast::cast_for_assignment;
use tarn_types::{SqlType, Typed};

type Columns = [(String, SqlType)];

/// `plan`, whose first columns have the types of `from`, with those in the types of `to`.
pub(super) fn converted(
    environment: &Environment,
    plan: LogicalPlan,
    from: &Columns,
    to: &Columns,
) -> Result<LogicalPlan> {
    if from.iter().zip(to).all(|((_, from), (_, to))| from.to_arrow() == to.to_arrow()) {
        return Ok(plan);
    }
    let values = plan.schema().columns().into_iter().enumerate().map(|(at, column)| {
        let column = Expr::Column(column);
        let Some(((_, from), (_, to))) = from.get(at).zip(to.get(at)) else { return Ok(column) };
        let value = cast_for_assignment(&environment.context, Typed::new(column, from.clone()), to)?;
        Ok(value.expr.alias(environment.unique_name("stored")))
    });
    project(plan, values.collect::<Result<_>>()?)
}

pub(super) fn is_wide(ty: &SqlType) -> bool {
    matches!(ty, SqlType::Numeric(own) if own.is_wide())
}

/// Gives `stored`, the outcome of storing a query's rows with the usual scale. If a wide numeric did not fit, it runs the
/// `query` to see the values, and calls `store_again` with the columns in types that suit them.
pub(super) async fn or_with_fitted_scales<T, Stored: Future<Output = Result<T>>>(
    stored: Result<T>,
    environment: &Environment,
    query: impl FnOnce() -> Result<(LogicalPlan, Vec<(String, SqlType)>)>,
    store_again: impl FnOnce(Vec<(String, SqlType)>) -> Stored,
) -> Result<T> {
    let failure = match stored {
        Err(failure) if failure.state == SqlState::OUT_OF_RANGE => failure,
        other => return other,
    };
    let (plan, columns) = query()?;
    if !columns.iter().any(|(_, ty)| is_wide(ty)) {
        return Err(failure);
    }
    let fitted = measured(environment, plan, &columns).await?;
    store_again(fitted).await
}

async fn measured(environment: &Environment, plan: LogicalPlan, columns: &Columns) -> Result<Vec<(String, SqlType)>> {
    let mut batches = environment.run(plan).await?;
    let mut ranges = vec![None; columns.len()];
    while let Some(batch) = environment.context.interrupt.guard(batches.try_next()).await? {
        for (range, column) in ranges.iter_mut().zip(batch.columns()) {
            let values = column.as_primitive_opt::<Decimal256Type>().into_iter().flatten().flatten();
            for size in values.filter(|value| *value != Default::default()).map(|value| value.wrapping_abs()) {
                let (least, most) = range.get_or_insert((size, size));
                (*least, *most) = (size.min(*least), size.max(*most));
            }
        }
    }
    let fitted = columns.iter().zip(ranges).map(|((name, ty), range)| match (ty, range) {
        (SqlType::Numeric(own), Some((least, most))) => (name.clone(), SqlType::Numeric(own.narrowed_for(least, most))),
        _ => (name.clone(), ty.clone()),
    });
    Ok(fitted.collect())
}

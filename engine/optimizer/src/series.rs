//! Streams `generate_series`. It is bound as an array that is unnested, and that array can be of any length. In its
//! place, the series' pieces are unnested, and then each piece.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, UnnestOptions};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Unnest, ident, lit};
use tarn_common::Result;
use tarn_plan::build::project;
use tarn_types::functions::sets::{SeriesPart, as_series};

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| {
        let streamed = if let LogicalPlan::Unnest(unnest) = &node { in_pieces(unnest)? } else { None };
        Ok(streamed.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(rewritten?.data)
}

fn unnested(input: LogicalPlan, array: Column, options: &UnnestOptions) -> Result<LogicalPlan> {
    Ok(LogicalPlanBuilder::from(input).unnest_columns_with_options(vec![array], options.clone())?.build()?)
}

/// `None` unless it unnests one series, which is the last of its input's columns.
fn in_pieces(unnest: &Unnest) -> Result<Option<LogicalPlan>> {
    let ([array], LogicalPlan::Projection(input)) = (unnest.exec_columns.as_slice(), unnest.input.as_ref()) else {
        return Ok(None);
    };
    let Some((Expr::Alias(last), others)) = input.expr.split_last() else { return Ok(None) };
    let Some(series) = as_series(&last.expr).filter(|_| last.name == array.name) else { return Ok(None) };
    let names @ [start, end, step, starts] =
        &["start", "end", "step", "starts"].map(|part| format!("{} {part}", array.name));
    let part_from = |first: Expr, part: SeriesPart| {
        let arguments = vec![first, ident(end), ident(step), lit(part as i32)];
        Expr::ScalarFunction(ScalarFunction::new_udf(series.func.clone(), arguments))
    };
    let kept = || input.schema.columns().into_iter().take(others.len()).map(Expr::Column);

    let arguments = series.args.iter().cloned().chain([lit(1_i64)]).take(3);
    let arguments = arguments.zip(names).map(|(argument, name)| argument.alias(name));
    let plan = project(input.input.clone(), others.iter().cloned().chain(arguments).collect())?;
    let ty = ident(start).get_type(plan.schema())?;

    let pieces = [ident(end), ident(step), part_from(ident(start), SeriesPart::Starts).alias(starts)];
    let plan = unnested(project(plan, kept().chain(pieces).collect())?, Column::from_name(starts), &unnest.options)?;

    let piece = part_from(ident(starts).cast_to(&ty, plan.schema())?, SeriesPart::Piece).alias(&array.name);
    unnested(project(plan, kept().chain([piece]).collect())?, array.clone(), &unnest.options).map(Some)
}

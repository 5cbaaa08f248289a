//! The statistics of a linear regression that follow from other aggregates.

use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{lit, when};
use tarn_common::Result;
use tarn_common::error::refuse_any;

use super::aggregates::{Modifiers, aggregate};
use super::cast::cast;
use super::repeated::is_random;
use super::{Context, SqlType, Typed};

pub(crate) fn is_derived(name: &str) -> bool {
    ["regr_count", "regr_avgx", "regr_avgy", "regr_sxx", "regr_syy", "regr_sxy", "regr_r2"].contains(&name)
}

pub(crate) fn derived(context: &Context, name: &str, [y, x]: [&Typed; 2], modifiers: &Modifiers) -> Result<Typed> {
    refuse_any(&[
        (modifiers.distinct, &format!("{name}(DISTINCT)")),
        // Each of the aggregates would draw it anew.
        ([&y.expr, &x.expr].into_iter().chain(&modifiers.filter).any(is_random), &format!("{name} of a random value")),
    ])?;
    let y = cast(context, y.clone(), &SqlType::Float8)?;
    let x = cast(context, x.clone(), &SqlType::Float8)?;
    let pairs = modifiers.skipping_nulls_of(&y).skipping_nulls_of(&x);
    let of = |name, values: &[&Typed]| aggregate(context, name, values.iter().copied().cloned().collect(), &pairs);
    let count = of("count", &[])?;
    let total = |mean: Typed| Result::<_>::Ok(mean.expr * cast(context, count.clone(), &SqlType::Float8)?.expr);
    let value = match name {
        "regr_count" => return Ok(count),
        "regr_avgx" => of("avg", &[&x])?.expr,
        "regr_avgy" => of("avg", &[&y])?.expr,
        "regr_sxx" => total(of("var_pop", &[&x])?)?,
        "regr_syy" => total(of("var_pop", &[&y])?)?,
        "regr_sxy" => total(of("covar_pop", &[&y, &x])?)?,
        _ => {
            // A constant has no correlation, but a level line fits it perfectly.
            let correlation = coalesce().call(vec![of("corr", &[&y, &x])?.expr, lit(1.0)]);
            when(of("regr_slope", &[&y, &x])?.expr.is_not_null(), correlation.clone() * correlation).end()?
        }
    };
    Ok(Typed::new(value, SqlType::Float8))
}

//! `coalesce`, `nullif`, `greatest` and `least`.

use datafusion::functions::core;
use datafusion::logical_expr::Operator;

use super::{Call, Resolved};
use crate::error::unsupported;
use crate::postgres::Typed;
use crate::postgres::coerce::unify;
use crate::postgres::compare::{compare, key, key_array};
use crate::postgres::kernel::call as kernel;

pub(super) fn resolve(call: &Call) -> Resolved {
    let unified = || unify(call.context, &call.name.to_uppercase(), call.arguments.clone());
    Ok(Some(match (call.name, call.arguments.as_slice()) {
        ("coalesce", [_, ..]) => {
            let (values, ty) = unified()?;
            Typed::new(core::coalesce().call(values.into_iter().map(|value| value.expr).collect()), ty)
        }
        ("nullif", [value, other]) => {
            compare(call.context, value.clone(), Operator::Eq, other.clone())?;
            let (values, ty) = unified()?;
            kernel("nullif", ty.clone(), values, move |a| {
                let equal =
                    arrow::compute::kernels::cmp::eq(&key_array(&a.array(0)?, &ty)?, &key_array(&a.array(1)?, &ty)?)?;
                Ok(arrow::compute::nullif(&a.array(0)?, &equal)?)
            })
        }
        ("greatest" | "least", [_, ..]) => {
            let (values, ty) = unified()?;
            let keys = values.into_iter().map(key).collect::<crate::Result<Vec<_>>>()?;
            if keys[0].ty != ty {
                return Err(unsupported(format!("{} of intervals", call.name)));
            }
            let function = if call.name == "greatest" { core::greatest() } else { core::least() };
            Typed::converted(function.call(keys.into_iter().map(|key| key.expr).collect()), ty)
        }
        _ => return Ok(None),
    }))
}

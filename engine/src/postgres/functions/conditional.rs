//! `coalesce`, `nullif`, `greatest` and `least`.

use datafusion::functions::core;
use datafusion::logical_expr::{Operator, when};

use super::{Call, Resolved};
use crate::error::unsupported;
use crate::postgres::coerce::{settle, unify};
use crate::postgres::compare::{compare, key};
use crate::postgres::{SqlType, Typed};

pub(super) fn resolve(call: &Call) -> Resolved {
    let unified = || unify(call.context, &call.name.to_uppercase(), call.arguments.clone());
    Ok(Some(match (call.name, call.arguments.as_slice()) {
        ("coalesce", [_, ..]) => {
            let (values, ty) = unified()?;
            Typed::new(core::coalesce().call(values.into_iter().map(|value| value.expr).collect()), ty)
        }
        ("nullif", [value, other]) => {
            let equal = compare(call.context, value.clone(), Operator::Eq, other.clone())?;
            let value = if value.ty == SqlType::Unknown {
                unified()?.0.remove(0)
            } else {
                settle(call.context, value.clone())?
            };
            Typed::new(when(equal.expr, Typed::null(value.ty.clone())?.expr).otherwise(value.expr)?, value.ty)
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

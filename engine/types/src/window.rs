//! Window functions, and the calls that an `OVER` clause makes of them and of aggregates.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::error::Result as DataFusionResult;
use datafusion::functions_window as window;
use datafusion::logical_expr::expr::{NullTreatment, Sort, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, PartitionEvaluator, Signature, Volatility, WindowFrame, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
    lit,
};
use serde::{Deserialize, Serialize};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};

use super::cast::cast;
use super::coerce::{settle, unify};
use super::datetime::Zone;
use super::function::{Function, Properties, WindowKind};
use super::functions::no_function;
use super::kernel::call;
use super::{Context, SqlType, Typed};

#[derive(Clone)]
pub struct Over {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Sort>,
    pub frame: WindowFrame,
    pub options: FrameOptions,
    pub ignores_nulls: bool,
}

/// What DataFusion's frames have no place for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FrameOptions {
    pub exclusion: Option<Exclusion>,
    /// Whose calendar moves a `RANGE` frame's key, if UTC's will not do.
    pub zone: Option<Zone>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exclusion {
    CurrentRow,
    Group,
    Ties,
}

/// A function that carries its frame's options. Only our own operator runs it.
#[derive(Debug, PartialEq)]
struct Framed {
    function: WindowFunctionDefinition,
    options: FrameOptions,
    /// With the options, as DataFusion tells calls apart by their names.
    name: String,
    signature: Signature,
}

impl Eq for Framed {}

impl Hash for Framed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl WindowUDFImpl for Framed {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> DataFusionResult<FieldRef> {
        let field = self.function.return_field(arguments.input_fields(), arguments.name())?;
        Ok(Arc::new(field.as_ref().clone().with_name(arguments.name())))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> DataFusionResult<Box<dyn PartitionEvaluator>> {
        Err(SqlState::INTERNAL.error("a frame's options were left to DataFusion").into())
    }
}

fn as_framed(function: &WindowFunctionDefinition) -> Option<&Framed> {
    let WindowFunctionDefinition::WindowUDF(own) = function else { return None };
    own.inner().downcast_ref()
}

/// The function without its frame's options.
pub fn unframed(function: &WindowFunctionDefinition) -> &WindowFunctionDefinition {
    as_framed(function).map_or(function, |own| &own.function)
}

impl FrameOptions {
    pub fn of(function: &WindowFunctionDefinition) -> Self {
        as_framed(function).map(|own| own.options).unwrap_or_default()
    }

    /// The function with these options, if it has any use for them.
    pub fn carried_by(self, function: WindowFunctionDefinition) -> WindowFunctionDefinition {
        if self == Self::default() || !WindowKind::of(&function).is_some_and(WindowKind::heeds_frame) {
            return function;
        }
        let exclusion = self.exclusion.map_or("", Exclusion::sql);
        let name = format!("{} {exclusion} {}", function.name(), self.zone.map(String::from).unwrap_or_default());
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(WindowUDF::from(Framed { function, options: self, name, signature })).into()
    }
}

impl Exclusion {
    pub fn sql(self) -> &'static str {
        ["EXCLUDE CURRENT ROW", "EXCLUDE GROUP", "EXCLUDE TIES"][self as usize]
    }
}

impl Over {
    pub fn new(partition_by: Vec<Expr>, order_by: Vec<Sort>, frame: WindowFrame) -> Self {
        Self { partition_by, order_by, frame, options: FrameOptions::default(), ignores_nulls: false }
    }

    pub fn call(self, function: impl Into<WindowFunctionDefinition>, args: Vec<Expr>, filter: Option<Expr>) -> Expr {
        let Self { partition_by, order_by, frame: window_frame, options, ignores_nulls } = self;
        let fun = options.carried_by(function.into());
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter: filter.map(Box::new),
            null_treatment: ignores_nulls.then_some(NullTreatment::IgnoreNulls),
            distinct: false,
        };
        WindowFunction { fun, params }.into()
    }
}

pub fn is_window_only(name: &str) -> bool {
    let names = [
        "row_number",
        "rank",
        "dense_rank",
        "percent_rank",
        "cume_dist",
        "ntile",
        "lag",
        "lead",
        "first_value",
        "last_value",
        "nth_value",
    ];
    names.contains(&name)
}

pub fn row_number(over: Over) -> Typed {
    Typed::converted(over.call(window::row_number::row_number_udwf(), Vec::new(), None), SqlType::Int8)
}

pub fn window_only(context: &Context, name: &str, arguments: Vec<Typed>, over: Over) -> Result<Typed> {
    let constant = |value: &Typed, least: i128| match cast(context, value.clone(), &SqlType::Int8)? {
        parameter if parameter.parameter_name().is_some() => Ok(lit(1_i64)),
        value => match value.literal_integer() {
            Some(count) if count < least || count > i32::MAX.into() => {
                fail!(INVALID_PARAMETER, "argument of {name} is out of range")
            }
            Some(_) => Ok(value.expr),
            None => Err(unsupported(format!("{name} with a count that is not a constant"))),
        },
    };
    let (function, arguments, ty) = match (name, arguments.as_slice()) {
        ("row_number", []) => return Ok(row_number(over)),
        ("rank", []) => (window::rank::rank_udwf(), vec![], SqlType::Int8),
        ("dense_rank", []) => (window::rank::dense_rank_udwf(), vec![], SqlType::Int8),
        ("percent_rank", []) => (window::rank::percent_rank_udwf(), vec![], SqlType::Float8),
        ("cume_dist", []) => (window::cume_dist::cume_dist_udwf(), vec![], SqlType::Float8),
        ("ntile", [buckets]) => (window::ntile::ntile_udwf(), vec![constant(buckets, 1)?], SqlType::Int4),
        ("first_value" | "last_value", [value]) | ("nth_value", [value, _]) => {
            let value = settle(context, value.clone())?;
            let function = match name {
                "first_value" => window::nth_value::first_value_udwf(),
                "last_value" => window::nth_value::last_value_udwf(),
                _ => window::nth_value::nth_value_udwf(),
            };
            let position = arguments.get(1).map(|position| constant(position, 1)).transpose()?;
            (function, std::iter::once(value.expr).chain(position).collect(), value.ty)
        }
        ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
            let function = if name == "lag" { window::lead_lag::lag_udwf() } else { window::lead_lag::lead_udwf() };
            let offset = rest.first().map_or(Ok(lit(1_i64)), |offset| constant(offset, i32::MIN.into()))?;
            let (mut values, ty) = unify(context, name, std::iter::once(value).chain(rest.get(1)).cloned().collect())?;
            let shifted = |value: Expr| over.clone().call(function.clone(), vec![value, offset.clone()], None);
            let found = shifted(values.remove(0).expr);
            let Some(default) = values.pop() else { return Ok(Typed::new(found, ty)) };
            if over.ignores_nulls {
                return Ok(Typed::new(datafusion::functions::core::coalesce().call(vec![found, default.expr]), ty));
            }
            // DataFusion takes only a constant default, so a second call tells whether the row exists.
            let exists = shifted(
                call(Function::from("row_exists").with(Properties::INFALLIBLE), SqlType::Bool, [value.clone()], |a| {
                    Ok(Arc::new(arrow::array::BooleanArray::from(vec![true; a.rows])))
                })
                .expr,
            );
            return Ok(Typed::new(datafusion::logical_expr::when(exists, found).otherwise(default.expr)?, ty));
        }
        _ => return Err(no_function(name, &arguments)),
    };
    Ok(Typed::converted(over.call(function, arguments, None), ty))
}

//! Conversions between types, as expressions and on arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::datatypes::*;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, expr::Placeholder, lit};
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_vector::Integers;
use tarn_vector::kernels::{self, Kernels};

use super::coerce::{as_numeric, is_assignable, parts_all};
use super::datetime::{DAY, Zone, checked_timestamp, interval};
use super::decimal::Decimal;
use super::function::{Failure, Function, Identity, Properties};
use super::kernel::{call, identify};
use super::numeric::{Rounding, WIDEST_DIGITS, wide_pow10};
use super::numeric_text;
use super::output::{Writer, text_writer};
use super::struct_fields::explained;
use super::{Context, SqlType, Typed, catalog, input, json, nested, numeric};

/// The digits that PostgreSQL keeps of a float in a numeric.
const DOUBLE_DIGITS: usize = 15;
const REAL_DIGITS: usize = 6;

pub fn is_castable(from: &SqlType, to: &SqlType) -> bool {
    parts_all(from, to, is_castable).unwrap_or_else(|| {
        is_assignable(from, to)
            || from.is_text()
            || matches!((from, to), (SqlType::Int4, SqlType::Bool) | (SqlType::Bool, SqlType::Int4))
            || *from == SqlType::Jsonb && (to.is_number() || *to == SqlType::Bool)
            || matches!((from, to), (SqlType::Vector(kind), SqlType::Array(to)) if is_castable(kind.element(), to))
            || matches!((from, to), (SqlType::Bytea, SqlType::Uuid))
    })
}

/// A number that no numeric holds, such as `1e300`. It is an error unless it is converted first, as to a double.
pub fn huge_literal(digits: String, error: Error) -> Typed {
    call(Identity::HugeLiteral, SqlType::NUMERIC, [Typed::text(digits)], move |_| Err(error.clone()))
}

pub fn huge_literal_text(value: &Typed) -> Option<&str> {
    let (Identity::HugeLiteral, [digits]) = identify(&value.expr)? else { return None };
    digits.as_literal()?.try_as_str()?
}

/// `CAST(value AS to)`, where bare `numeric` keeps a number as it is, and an array keeps its dimensions.
pub fn cast_as_written(context: &Context, value: Typed, to: &SqlType) -> Result<Typed> {
    let dimensions = value.literal_text().map_or(value.ty.dimensions(), input::array_dimensions);
    let to = &match to {
        SqlType::Array(_) => (to.dimensions()..dimensions).fold(to.clone(), |ty, _| SqlType::array_of(ty)),
        other => other.clone(),
    };
    if !is_castable(&value.ty, to) {
        let error = SqlState::CANNOT_CAST.error(format!("cannot cast type {} to {}", value.ty.name(), to.name()));
        return Err(explained(error, &value.ty, to));
    }
    if *to != SqlType::NUMERIC {
        return cast(context, value, to);
    }
    if value.ty.is_float() {
        return float_as_numeric(context, value);
    }
    let own = value.literal_text().map(input::own_numeric_type).transpose()?.or(as_numeric(&value.ty));
    cast(context, value, &own.map_or(SqlType::NUMERIC, |own| SqlType::Numeric(own.computed())))
}

/// A constant gets the type that its digits need.
fn float_as_numeric(context: &Context, value: Typed) -> Result<Typed> {
    let digits = match value.literal() {
        Some(ScalarValue::Float64(Some(double))) => Decimal::from_float(*double, DOUBLE_DIGITS),
        Some(ScalarValue::Float32(Some(real))) => Decimal::from_float((*real).into(), REAL_DIGITS),
        _ => None,
    };
    match digits.and_then(|digits| digits.to_literal(false)) {
        Some(constant) => Ok(constant),
        None => cast(context, value, &SqlType::Numeric(super::Numeric::ANY)),
    }
}

/// For a value that is about to be rounded anyway. If it is a float cast to `numeric`, that cast may round too, so a
/// tiny float is no error.
pub fn before_rounding(context: &Context, value: Typed) -> Result<Typed> {
    let any = super::Numeric::ANY;
    if let Some((Identity::Cast { from, to: SqlType::Numeric(to), may_cut: true }, [float])) = identify(&value.expr)
        && from.is_float()
        && !to.padded
        && value.ty == SqlType::Numeric(any)
    {
        let padded = SqlType::Numeric(super::Numeric { padded: true, ..any });
        return Ok(cast(context, Typed::new(float.clone(), from.clone()), &padded)?.retyped(value.ty));
    }
    Ok(value)
}

/// The caller has checked that the conversion is allowed where it stands.
pub fn cast(context: &Context, value: Typed, to: &SqlType) -> Result<Typed> {
    build(context, value, Conversion { to: to.clone(), zone: context.zone, may_cut: true })
}

/// As [`cast`], but text that is too long is an error.
pub fn cast_for_assignment(context: &Context, value: Typed, to: &SqlType) -> Result<Typed> {
    build(context, value, Conversion { to: to.clone(), zone: context.zone, may_cut: false })
}

fn build(context: &Context, value: Typed, conversion: Conversion) -> Result<Typed> {
    let (from, to) = (value.ty.clone(), conversion.to.clone());
    if from == to {
        return Ok(value.retyped(to));
    }
    let has_own_rounding = to.is_float() || matches!(to, SqlType::Numeric(own) if own.padded);
    if let Some(digits) = huge_literal_text(&value).filter(|_| has_own_rounding) {
        return build(context, Typed::text(digits), conversion);
    }
    if let Some(name) = value.parameter_name().filter(|_| from == SqlType::Unknown) {
        context.inferred_parameters.lock().entry(name.to_owned()).or_insert_with(|| to.unconstrained());
        return Ok(Typed::new(
            Expr::Placeholder(Placeholder::new_with_field(name.to_owned(), Some(to.to_field(name)))),
            to,
        ));
    }
    match (&from, &to) {
        (SqlType::Vector(_), SqlType::Array(_)) => return build(context, value.unvectored(), conversion),
        (SqlType::Object(kind), _) if to.is_text() => {
            return build(context, catalog::name_of(context, *kind, value), conversion);
        }
        (_, SqlType::Object(kind)) if from.is_text() || from == SqlType::Unknown => {
            return catalog::oid_of(context, *kind, value);
        }
        _ => {}
    }
    if let Some(literal) = value.literal() {
        let zone = context.literal_zone.filter(|_| from == SqlType::Unknown).unwrap_or(conversion.zone);
        match (Conversion { zone, ..conversion.clone() }).apply(&literal.to_array()?, &from) {
            Ok(array) => return Ok(Typed::new(lit(ScalarValue::try_from_array(&array, 0)?), to)),
            // A bad literal is an error wherever it stands; any other value, only if it is reached.
            Err(error) if from == SqlType::Unknown => return Err(error),
            Err(_) => {}
        }
    }
    Ok(match is_lossless(&from, &to) {
        true if from.to_arrow() == to.to_arrow() => value.retyped(to),
        // The optimiser and the scan can see through DataFusion's own cast.
        true => Typed::converted(value.expr, to),
        false => call(conversion.function(&from), to, [value], move |a| conversion.apply(&a.array(0)?, &from)),
    })
}

/// Whether Arrow's cast gives PostgreSQL's result for every value.
fn is_lossless(from: &SqlType, to: &SqlType) -> bool {
    use SqlType::*;
    match (from, to) {
        (Int2, Int4 | Int8) | (Int4, Int8) | (Float4, Float8) | (Int2 | Int4 | Int8, Float4 | Float8) => true,
        (Oid | Object(_), Oid | Object(_) | Int8) | (FixedBytes(_), Bytea) => true,
        (Jsonb, Json) => true,
        // Padding is added for `bpchar`, which keeps it, and dropped for any other text.
        (Char(Some(_)), Char(None)) | (Char(None), _) => false,
        (_, Text | Name | Flag | Varchar(None) | Char(None)) => from.is_text() || *from == Unknown,
        (_, Numeric(to)) => {
            as_numeric(from).is_some_and(|from| from.scale <= to.scale && from.integer_digits() <= to.integer_digits())
        }
        _ => false,
    }
}

#[cold]
pub fn out_of_range(ty: &SqlType) -> Error {
    SqlState::OUT_OF_RANGE.error(format!("{} out of range", ty.name()))
}

#[derive(Clone)]
pub struct Conversion {
    pub to: SqlType,
    pub zone: Zone,
    pub may_cut: bool,
}

impl Conversion {
    fn function(&self, from: &SqlType) -> Function {
        let properties = Properties {
            is_strict: !from.is_json(),
            is_monotonic: from.is_instant() && self.to.is_instant(),
            ..Properties::UNKNOWN.failing(if self.takes_any(from) { Failure::Never } else { Failure::Any }).converting()
        };
        let identity = Identity::Cast { from: from.clone(), to: self.to.clone(), may_cut: self.may_cut };
        identity.with(properties).in_zone(self.zone)
    }

    /// Whether every value of `from` converts.
    fn takes_any(&self, from: &SqlType) -> bool {
        use SqlType::*;
        // Rounding can add one.
        let has_fewer_digits = |than: u8| as_numeric(from).is_some_and(|own| own.integer_digits() < than);
        match (from, &self.to) {
            (_, to) if to.is_text() => self.may_cut || is_lossless(&Text, to),
            (Int4, Bool) | (Bool, Int4) | (Time, Interval) | (Timestamp | Timestamptz | Interval, Time) => true,
            (Numeric(_), Float8) => true,
            (Numeric(own), Float4) => !own.is_wide(),
            (_, Int2) => has_fewer_digits(5),
            (_, Int4) => has_fewer_digits(10),
            (_, Int8) => has_fewer_digits(19),
            (_, Numeric(to)) => to.padded && has_fewer_digits(to.integer_digits()),
            (_, to) => from.is_instant() && to.is_instant(),
        }
    }

    fn map<In: ArrowPrimitiveType, Out: ArrowPrimitiveType>(
        &self,
        array: &dyn Array,
        convert: impl Fn(In::Native) -> Result<Out::Native>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(array.as_primitive::<In>().try_unary::<_, Out, Error>(convert)?.with_data_type(self.to.to_arrow())))
    }

    pub fn apply(&self, array: &ArrayRef, from: &SqlType) -> Result<ArrayRef> {
        use SqlType::*;
        let to = &self.to;
        let zone = self.zone;
        match (from, to) {
            _ if from == to => Ok(array.clone()),
            _ if is_lossless(from, to) => Ok(arrow::compute::cast(array, &to.to_arrow())?),
            (Int4, Bool) | (Bool, Int4) => Ok(arrow::compute::cast(array, &to.to_arrow())?),
            (Bytea | FixedBytes(_), FixedBytes(length)) => input::fit_bytes(array.clone(), *length),
            _ if to.is_text() => self.make_text(array, from),
            _ if from.is_text() || matches!(from, Unknown | Json) => input::parse(array.as_string_view(), to, zone),
            (Jsonb, _) => self.convert_json(array.as_string_view()),
            (Bytea, Uuid) => Ok(arrow::compute::cast(&input::fit_bytes(array.clone(), 16)?, &to.to_arrow())?),
            (Time, Interval) => {
                self.map::<Time64MicrosecondType, IntervalMonthDayNanoType>(array, |time| interval::new(0, 0, time))
            }
            (Interval, Time) => self.map::<IntervalMonthDayNanoType, Time64MicrosecondType>(array, |span| {
                Ok(interval::micros(span).rem_euclid(DAY))
            }),
            _ if from.is_nested() => {
                nested::convert(array, from, to, &|part, from, to| Self { to: to.clone(), ..*self }.apply(part, from))
            }
            (Float4 | Float8, _) => self.convert_float(&arrow::compute::cast(array, &DataType::Float64)?, from),
            (Numeric(own), _) => self.convert_exact(array, *own),
            _ if from.is_integer() || from.is_oid() => {
                let whole = super::Numeric::exact(19, 0);
                self.convert_exact(&arrow::compute::cast(array, &Numeric(whole).to_arrow())?, whole)
            }
            (Date, _) => self.map::<Date32Type, TimestampMicrosecondType>(array, |days| {
                let local = checked_timestamp(i64::from(days).checked_mul(DAY))?;
                if *to == Timestamptz { zone.to_instant(local) } else { Ok(local) }
            }),
            (Timestamp, Timestamptz) => {
                self.map::<TimestampMicrosecondType, TimestampMicrosecondType>(array, |at| zone.to_instant(at))
            }
            (Timestamp | Timestamptz, _) => {
                let zone = if *from == Timestamptz { zone } else { Zone::UTC };
                match to {
                    Date => {
                        let day = |at| Ok(zone.to_local(at)?.div_euclid(DAY) as i32);
                        match zone.common_step(array.as_primitive::<TimestampMicrosecondType>().values(), day) {
                            Some(common) => self.map::<TimestampMicrosecondType, Date32Type>(array, |_| Ok(common)),
                            None => self.map::<TimestampMicrosecondType, Date32Type>(array, day),
                        }
                    }
                    Time => self.map::<TimestampMicrosecondType, Time64MicrosecondType>(array, |at| {
                        Ok(zone.to_local(at)?.rem_euclid(DAY))
                    }),
                    _ => self.map::<TimestampMicrosecondType, TimestampMicrosecondType>(array, |at| zone.to_local(at)),
                }
            }
            _ => fail!(CANNOT_CAST, "cannot cast type {} to {}", from.name(), to.name()),
        }
    }

    fn convert_json(&self, values: &StringViewArray) -> Result<ArrayRef> {
        let wanted = if self.to == SqlType::Bool { "boolean" } else { "number" };
        let texts = values.iter().map(|value| match value.map(|value| json::kind(value).name()) {
            None | Some("null") => Ok(None),
            Some(kind) if kind == wanted => Ok(value),
            Some(kind) => fail!(INVALID_PARAMETER, "cannot cast jsonb {kind} to type {}", self.to.name()),
        });
        let exact = if self.to.is_integer() {
            SqlType::Numeric(super::Numeric { padded: true, ..super::Numeric::BARE })
        } else {
            self.to.clone()
        };
        self.apply(&input::parse(&texts.collect::<Result<_>>()?, &exact, self.zone)?, &exact)
    }

    fn make_text(&self, array: &ArrayRef, from: &SqlType) -> Result<ArrayRef> {
        let texts = match from {
            SqlType::Bool => {
                array.as_boolean().iter().map(|value| value.map(|value| if value { "true" } else { "false" })).collect()
            }
            SqlType::Char(None) => without_padding(array),
            SqlType::Char(Some(_)) if self.to == SqlType::Char(None) => printed(array, from, self.zone)?,
            _ if from.is_text() || *from == SqlType::Unknown => array.as_string_view().clone(),
            _ => printed(array, from, self.zone)?,
        };
        if is_lossless(&SqlType::Text, &self.to) {
            return Ok(Arc::new(texts));
        }
        let fitted =
            texts.iter().map(|text| text.map(|text| input::fit_text(text, &self.to, self.may_cut)).transpose());
        Ok(Arc::new(fitted.collect::<Result<StringViewArray>>()?))
    }

    /// Converts to whichever integer type is wanted, from what `whole` makes of each value.
    fn make_integer<In: ArrowPrimitiveType>(
        &self,
        array: &dyn Array,
        whole: impl Fn(In::Native) -> Option<i128>,
    ) -> Result<ArrayRef> {
        fn narrowed<T: TryFrom<i128>>(value: Option<i128>, ty: &SqlType) -> Result<T> {
            value.and_then(|value| value.try_into().ok()).ok_or_else(|| out_of_range(ty))
        }
        match &self.to {
            ty @ SqlType::Int2 => self.map::<In, Int16Type>(array, |value| narrowed(whole(value), ty)),
            ty @ SqlType::Int4 => self.map::<In, Int32Type>(array, |value| narrowed(whole(value), ty)),
            ty @ SqlType::Int8 => self.map::<In, Int64Type>(array, |value| narrowed(whole(value), ty)),
            oid => self.map::<In, Int64Type>(array, |value| narrowed::<u32>(whole(value), oid).map(Into::into)),
        }
    }

    /// From what `unscaled` makes of each value, which `to` holds.
    fn make_numeric<In: ArrowPrimitiveType>(
        &self,
        array: &dyn Array,
        to: super::Numeric,
        unscaled: impl Fn(In::Native) -> Result<i256>,
    ) -> Result<ArrayRef> {
        match to.is_wide() {
            true => self.map::<In, Decimal256Type>(array, unscaled),
            false => self.map::<In, Decimal128Type>(array, |value| unscaled(value).map(i256::as_i128)),
        }
    }

    fn convert_wide(&self, array: &ArrayRef, from: super::Numeric) -> Result<ArrayRef> {
        let array = &arrow::compute::cast(array, &DataType::Decimal256(WIDEST_DIGITS, from.scale as i8))?;
        let float = |value| numeric_text::wide_to_float(value, from.scale);
        match self.to {
            SqlType::Numeric(to) => {
                self.make_numeric::<Decimal256Type>(array, to, |value| numeric::convert(value, from, to))
            }
            SqlType::Float4 => self.map::<Decimal256Type, Float32Type>(array, |value| narrow_float(float(value))),
            SqlType::Float8 => self.map::<Decimal256Type, Float64Type>(array, |value| Ok(float(value))),
            _ => self.make_integer::<Decimal256Type>(array, |value| {
                Rounding::Nearest.divide(value, wide_pow10(from.scale)).0.to_i128()
            }),
        }
    }

    fn convert_exact(&self, array: &ArrayRef, from: super::Numeric) -> Result<ArrayRef> {
        let scale = from.scale;
        match self.to {
            _ if from.is_wide() => self.convert_wide(array, from),
            SqlType::Numeric(to) if to.is_wide() || !to.padded && to.scale < scale => self.convert_wide(array, from),
            SqlType::Numeric(to) => self.map::<Decimal128Type, Decimal128Type>(array, |value| {
                to.checked(numeric::rescale(value, scale, to.scale))
            }),
            SqlType::Float4 => {
                self.map::<Decimal128Type, Float32Type>(array, |value| Ok(numeric_text::to_float(value, scale) as f32))
            }
            SqlType::Float8 => {
                self.map::<Decimal128Type, Float64Type>(array, |value| Ok(numeric_text::to_float(value, scale)))
            }
            _ => self.make_integer::<Decimal128Type>(array, |value| numeric::rescale(value, scale, 0)),
        }
    }

    fn convert_float(&self, array: &ArrayRef, from: &SqlType) -> Result<ArrayRef> {
        match self.to {
            SqlType::Numeric(to) => {
                let significant = if *from == SqlType::Float4 { REAL_DIGITS } else { DOUBLE_DIGITS };
                self.make_numeric::<Float64Type>(array, to, |value| numeric_text::from_float(value, significant, to))
            }
            SqlType::Float4 => self.map::<Float64Type, Float32Type>(array, narrow_float),
            _ if let Some(whole) = ordinary_integers(array, &self.to) => Ok(whole),
            _ => self
                .make_integer::<Float64Type>(array, |value| value.is_finite().then(|| value.round_ties_even() as i128)),
        }
    }
}

/// All `floats` rounded at once, if each is well within the range of `to`.
fn ordinary_integers(floats: &ArrayRef, to: &SqlType) -> Option<ArrayRef> {
    /// Adding it rounds to even, and leaves a small integer in the low bits.
    const SHIFT: f64 = (3_u64 << 51) as f64;
    let limit = match to {
        SqlType::Int4 => f64::from(i32::MAX),
        SqlType::Int8 => (1_u64 << 50) as f64,
        _ => return None,
    };
    let values = floats.as_primitive::<Float64Type>().values();
    let whole = Kernels::best().run(
        #[inline(always)]
        || {
            let is_ordinary = values.iter().fold(true, |all, value| all & (value.abs() < limit));
            is_ordinary
                .then(|| kernels::map(values, |value| (value + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()) as i64))
        },
    )?;
    Some(Integers::new(whole, floats.nulls().cloned()).into_array(&to.to_arrow()))
}

pub(crate) fn without_padding(texts: &ArrayRef) -> StringViewArray {
    texts.as_string_view().iter().map(|text| Some(text?.trim_end_matches(' '))).collect()
}

pub fn narrow_float(value: f64) -> Result<f32> {
    match value as f32 {
        narrow if narrow.is_infinite() && value.is_finite() => fail!(OUT_OF_RANGE, "value out of range: overflow"),
        0.0 if value != 0.0 => fail!(OUT_OF_RANGE, "value out of range: underflow"),
        narrow => Ok(narrow),
    }
}

/// Each value as a client would see it.
pub fn printed(array: &dyn Array, ty: &SqlType, zone: Zone) -> Result<StringViewArray> {
    printed_by(array, &text_writer(array, ty, zone))
}

pub fn printed_by(array: &dyn Array, write: &Writer) -> Result<StringViewArray> {
    let mut builder = StringViewBuilder::with_capacity(array.len());
    let mut text = Vec::new();
    for row in 0..array.len() {
        text.clear();
        if array.is_valid(row) {
            write(row, &mut text)?;
        }
        builder.append_option(str::from_utf8(&text).ok().filter(|_| array.is_valid(row)));
    }
    Ok(builder.finish())
}

/// An expression for [`printed`].
pub fn print(context: &Context, value: Typed) -> Result<Typed> {
    let ty = value.ty.clone();
    let zone = context.zone;
    if ty == SqlType::Char(None) {
        return Ok(value.retyped(SqlType::Text));
    }
    if !matches!(ty, SqlType::Bool | SqlType::Char(Some(_))) {
        return cast(context, value, &SqlType::Text);
    }
    let function = Identity::Print(ty.clone()).with(Properties::TOTAL.converting()).in_zone(zone);
    Ok(call(function, SqlType::Text, [value], move |a| Ok(Arc::new(printed(&a.array(0)?, &ty, zone)?))))
}

//! Comparison. Arrow orders floats by their bits and intervals by their fields, so wherever values
//! are compared, grouped, joined or sorted, the binder uses their [`key`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, StructArray, UInt32Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp;
use arrow::datatypes::*;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self as df, Expr, Operator, binary_expr, lit};
use tarn_common::Result;
use tarn_common::error::unsupported;

use super::arithmetic::no_operator;
use super::cast::{cast, huge_literal_text, without_padding};
use super::coerce::{as_numeric, common_type, meeting_type, settled_type};
use super::datetime::{DAY, interval};
use super::decimal::{Decimal, unscaled_values};
use super::dimensions::{self, flattened};
use super::function::{Function, Identity, Properties};
use super::kernel::{call, identify};
use super::numeric::{MAX_DIGITS, WIDEST_DIGITS, pow10};
use super::struct_fields::explained;
use super::{Context, Numeric, SqlType, Typed, input, json, nested};

pub fn canonical_float(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

/// Its own inverse.
fn flip_negative(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

/// An integer with the same order.
pub fn float_rank(value: f64) -> i64 {
    flip_negative(value.to_bits() as i64)
}

pub fn float_of_rank(rank: i64) -> f64 {
    f64::from_bits(flip_negative(rank) as u64)
}

fn key_type(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Interval => SqlType::Numeric(Numeric::exact(MAX_DIGITS, 0)),
        SqlType::Jsonb => SqlType::Bytea,
        SqlType::Char(None) => SqlType::Text,
        // Arrays are ordered by all their elements, and only then by their shapes.
        SqlType::Array(element) if ty.dimensions() > 1 => SqlType::Struct(vec![
            ("elements".into(), SqlType::array_of(key_type(ty.innermost()))),
            ("length".into(), SqlType::Int4),
            ("parts".into(), SqlType::array_of(key_type(element))),
        ]),
        SqlType::Array(element) => SqlType::array_of(key_type(element)),
        SqlType::Struct(fields) => {
            SqlType::Struct(fields.iter().map(|(name, ty)| (name.clone(), key_type(ty))).collect())
        }
        other => other.clone(),
    }
}

fn contains(ty: &SqlType, is_it: fn(&SqlType) -> bool) -> bool {
    match ty {
        _ if is_it(ty) => true,
        SqlType::Array(element) => contains(element, is_it),
        SqlType::Struct(fields) => fields.iter().any(|(_, ty)| contains(ty, is_it)),
        _ => false,
    }
}

pub fn key_array(array: &ArrayRef, ty: &SqlType) -> Result<ArrayRef> {
    Ok(match ty {
        SqlType::Float4 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|v| if v.is_nan() { f32::NAN } else { v + 0.0 }),
        ),
        SqlType::Float8 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical_float)),
        SqlType::Interval => {
            let spans = array.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal128Type>(interval::span);
            Arc::new(spans.with_data_type(key_type(ty).to_arrow()))
        }
        SqlType::Jsonb => {
            let keys = array.as_string_view().iter().map(|value| value.map(json::sort_key).transpose());
            Arc::new(keys.collect::<Result<BinaryArray>>()?)
        }
        SqlType::Char(None) => Arc::new(without_padding(array)),
        SqlType::Array(element) if let (2.., DataType::Struct(fields)) = (ty.dimensions(), key_type(ty).to_arrow()) => {
            let elements = key_array(&dimensions::flatten(array)?, &SqlType::array_of(ty.innermost().clone()))?;
            let of_parts = SqlType::array_of(key_type(element));
            let parts = nested::convert(array, ty, &of_parts, &|part, ty, _| key_array(part, ty))?;
            let columns = vec![elements, dimensions::outer_lengths(array), parts];
            Arc::new(StructArray::try_new(fields, columns, array.nulls().cloned())?)
        }
        SqlType::Array(_) | SqlType::Struct(_) => {
            nested::convert(array, ty, &key_type(ty), &|part, ty, _| key_array(part, ty))?
        }
        _ => array.clone(),
    })
}

/// Whether values compare as they are stored.
pub fn is_own_key(ty: &SqlType) -> bool {
    !contains(ty, |ty| {
        ty.is_float() || ty.dimensions() > 1 || matches!(ty, SqlType::Interval | SqlType::Jsonb | SqlType::Char(None))
    })
}

/// Turns rows of key columns into bytes that are equal when the keys are. NULL equals NULL here.
pub struct KeyEncoder {
    types: Vec<SqlType>,
    converter: RowConverter,
}

impl KeyEncoder {
    pub fn new(types: Vec<SqlType>) -> Result<Self> {
        let converter = RowConverter::new(types.iter().map(|ty| SortField::new(key_type(ty).to_arrow())).collect())?;
        Ok(Self { types, converter })
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        let keys = columns.iter().zip(&self.types).map(|(column, ty)| key_array(column, ty));
        Ok(self.converter.convert_columns(&keys.collect::<Result<Vec<_>>>()?)?)
    }
}

/// What to compare in place of `value`. If it has the same type, it can also be shown in place of `value`.
pub fn key(value: Typed) -> Result<Typed> {
    let ty = value.ty.clone();
    if contains(&ty, |ty| matches!(ty, SqlType::Map(..))) {
        return Err(unsupported("comparing, grouping or sorting maps"));
    }
    if contains(&ty, |ty| *ty == SqlType::Json) {
        return Err(tarn_common::SqlState::UNKNOWN_FUNCTION
            .error("could not identify an equality operator for type json")
            .with_hint("Cast it to jsonb."));
    }
    if is_own_key(&ty) {
        return Ok(value);
    }
    let identity = if ty.is_float() { Identity::FloatKey } else { Identity::SortKey };
    Ok(call(identity.with(Properties::TOTAL), key_type(&ty), [value], move |a| key_array(&a.array(0)?, &ty)))
}

/// A cheaper key of a `bpchar` that is, or chooses among, values with a length. Those are held without their padding,
/// so it need not be added only to be cut off again.
pub(crate) fn key_without_padding(text: &Expr) -> Result<Option<Expr>> {
    fn unpadded(text: &Expr) -> Option<&Expr> {
        match identify(text)? {
            (Identity::Cast { from: SqlType::Char(Some(_)), to: SqlType::Char(None), .. }, [held]) => Some(held),
            _ => None,
        }
    }
    let Expr::Case(case) = text else { return Ok(unpadded(text).cloned()) };
    let mut case = case.clone();
    for result in case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr) {
        **result = match unpadded(result) {
            Some(held) => held.clone(),
            None => key(Typed::new((**result).clone(), SqlType::Char(None)))?.expr,
        };
    }
    Ok(Some(Expr::Case(case)))
}

/// For numerics that no one type holds.
fn numeric_key(value: Typed, ty: Numeric) -> Expr {
    let key = call(Function::from("numeric_key").with(Properties::TOTAL), SqlType::Bytea, [value], move |a| {
        let values = unscaled_values(&a.array(0)?);
        let keys = a.each(|row| Ok(Some(Decimal::new(values[row], ty).sort_key())))?;
        Ok(Arc::new(BinaryArray::from_iter(keys)))
    });
    key.expr
}

/// Whether it is a literal of a magnitude that no numeric holds.
fn is_huge(value: &Typed) -> bool {
    let double = huge_literal_text(value).and_then(|digits| digits.parse::<f64>().ok());
    double.is_some_and(|double| double.is_normal() && !(1e-77..1e77).contains(&double.abs()))
}

/// Two values in one Arrow type, ready for Arrow's comparison.
pub fn keys(context: &Context, left: Typed, symbol: &str, right: Typed) -> Result<(Expr, Expr)> {
    let ty = match common_type(&left.ty, &right.ty) {
        None => return Err(explained(no_operator(&left.ty, symbol, &right.ty), &right.ty, &left.ty)),
        // It is so far from every other numeric that doubles keep their order.
        Some(SqlType::Numeric(_)) if is_huge(&left) != is_huge(&right) => SqlType::Float8,
        Some(SqlType::Numeric(_)) => {
            let ((left, l), (right, r)) =
                (super::arithmetic::exact(context, left)?, super::arithmetic::exact(context, right)?);
            let integer_digits = l.integer_digits().max(r.integer_digits());
            let scale = l.scale.max(r.scale);
            if integer_digits + scale > WIDEST_DIGITS {
                return Ok((numeric_key(left, l), numeric_key(right, r)));
            }
            if integer_digits + scale > MAX_DIGITS {
                let wide = DataType::Decimal256(integer_digits + scale, scale as i8);
                return Ok((df::cast(left.expr, wide.clone()), df::cast(right.expr, wide)));
            }
            let ty = SqlType::Numeric(l.common(r));
            return Ok((cast(context, left, &ty)?.expr, cast(context, right, &ty)?.expr));
        }
        // Neither is plain text, so trailing blanks count on neither side.
        _ if matches!(
            (&left.ty, &right.ty),
            (SqlType::Char(_), SqlType::Char(_) | SqlType::Varchar(_) | SqlType::Unknown)
                | (SqlType::Varchar(_) | SqlType::Unknown, SqlType::Char(_))
        ) =>
        {
            let trimmed = |side: Typed| match side.ty {
                SqlType::Char(_) => cast(context, side, &SqlType::Text),
                _ => cast(context, cast(context, side, &SqlType::Char(None))?, &SqlType::Text),
            };
            return Ok((trimmed(left)?.expr, trimmed(right)?.expr));
        }
        Some(SqlType::Float4) if [&left, &right].iter().any(|side| as_numeric(&side.ty).is_some()) => SqlType::Float8,
        Some(SqlType::Array(element)) if matches!(*element, SqlType::Numeric(_)) => {
            widest_array_type(&left, &right, *element)?
        }
        Some(ty) => settled_type(&ty),
    };
    Ok((key(cast(context, left, &ty)?)?.expr, key(cast(context, right, &ty)?)?.expr))
}

/// For an array of numerics that meets a quoted one, whose digits must not be rounded away.
fn widest_array_type(left: &Typed, right: &Typed, element: SqlType) -> Result<SqlType> {
    let mut values = vec![Typed::null(element)?];
    for text in [left, right].into_iter().filter_map(Typed::literal_text) {
        values.extend(input::array_elements(text, false)?.into_iter().map(Typed::untyped));
    }
    Ok(SqlType::array_of(meeting_type("ARRAY", &values)?))
}

/// The constant as a value of `ty`, rounded down, and whether that is exact. With this a column is
/// compared as it is stored, which lets the scan prune by it.
fn floor_to(constant: &Typed, ty: &SqlType) -> Option<(Expr, bool)> {
    let value = constant.literal_integer()?;
    let (floor, is_exact) = match (ty, &constant.ty) {
        (SqlType::Date, SqlType::Timestamp) => (value.div_euclid(DAY.into()), value % i128::from(DAY) == 0),
        _ => match (as_numeric(ty).filter(|own| !own.is_wide())?.scale, as_numeric(&constant.ty)?.scale) {
            (to, from) if to >= from => (value.checked_mul(pow10(to - from))?, true),
            (to, from) => (value.div_euclid(pow10(from - to)), value % pow10(from - to) == 0),
        },
    };
    let floor = match ty {
        SqlType::Int2 => ScalarValue::Int16(Some(floor.try_into().ok()?)),
        SqlType::Int4 => ScalarValue::Int32(Some(floor.try_into().ok()?)),
        SqlType::Int8 => ScalarValue::Int64(Some(floor.try_into().ok()?)),
        SqlType::Date => ScalarValue::Date32(Some(floor.try_into().ok()?)),
        SqlType::Numeric(n) if n.holds(floor) => ScalarValue::Decimal128(Some(floor), n.precision, n.scale as i8),
        _ => return None,
    };
    Some((lit(floor), is_exact))
}

/// `operator` is one of the six comparisons, or `IS [NOT] DISTINCT FROM`.
pub fn compare(context: &Context, left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
    let sides = [(&left, Some(operator), &right), (&right, operator.swap(), &left)];
    for (value, operator, constant) in sides {
        let is_null = constant.ty == SqlType::Unknown && constant.literal().is_some_and(ScalarValue::is_null);
        match operator.filter(|_| is_null && value.ty.is_nested()) {
            Some(Operator::IsDistinctFrom) => return Ok(Typed::boolean(value.expr.clone().is_not_null())),
            Some(Operator::IsNotDistinctFrom) => return Ok(Typed::boolean(value.expr.clone().is_null())),
            _ => {}
        }
        let adjusted =
            floor_to(constant, &value.ty).zip(operator).and_then(|((floor, is_exact), operator)| match operator {
                _ if is_exact => Some((operator, floor)),
                Operator::Lt | Operator::LtEq => Some((Operator::LtEq, floor)),
                Operator::Gt | Operator::GtEq => Some((Operator::Gt, floor)),
                _ => None,
            });
        if let Some((operator, floor)) = adjusted.filter(|_| !is_huge(value)) {
            return Ok(Typed::boolean(binary_expr(value.expr.clone(), operator, floor)));
        }
    }
    let is_ordering = matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    let is_nested = left.ty.is_nested() || right.ty.is_nested();
    let symbol = if operator == Operator::NotEq { "<>".to_owned() } else { operator.to_string() };
    let (left, right) = keys(context, left, &symbol, right)?;
    if !(is_ordering && is_nested) {
        return Ok(Typed::boolean(binary_expr(left, operator, right)));
    }
    // A NULL part is greater than any other.
    let function = Function::from("compare").with(Properties::TOTAL);
    let order = call(function, SqlType::Int4, [Typed::boolean(left), Typed::boolean(right)], |a| {
        let compare =
            make_comparator(&a.array(0)?, &a.array(1)?, SortOptions { descending: false, nulls_first: false })?;
        a.build::<Int32Type>(|row| Ok(compare(row, row) as i32))
    });
    Ok(Typed::boolean(binary_expr(order.expr, operator, lit(0))))
}

/// Joins `terms` as a balanced tree, so that thousands of them stay shallow.
pub fn join_terms(mut terms: Vec<Expr>, operator: Operator) -> Expr {
    if terms.len() <= 1 {
        return terms.pop().unwrap_or(lit(operator == Operator::And));
    }
    let right = terms.split_off(terms.len().div_ceil(2));
    binary_expr(join_terms(terms, operator), operator, join_terms(right, operator))
}

/// `value IN (items)`.
pub fn in_list(context: &Context, value: Typed, items: Vec<Typed>) -> Result<Typed> {
    // Constants that meet the value in the same type share one list.
    let (mut lists, mut terms): (Vec<(Expr, Vec<Expr>)>, _) = (Vec::new(), Vec::new());
    // PostgreSQL reads a list as reals, although it compares a single number as a double.
    let is_real_list = value.ty == SqlType::Float4 && items.len() > 1;
    for item in items {
        let item = if is_real_list && as_numeric(&item.ty).is_some() { cast(context, item, &value.ty)? } else { item };
        match compare(context, value.clone(), Operator::Eq, item)?.expr {
            Expr::BinaryExpr(equality)
                if !value.ty.is_nested() && equality.right.as_literal().is_some_and(|item| !item.is_null()) =>
            {
                match lists.iter_mut().find(|(left, _)| *left == *equality.left) {
                    Some((_, list)) => list.push(*equality.right),
                    None => lists.push((*equality.left, vec![*equality.right])),
                }
            }
            other => terms.push(other),
        }
    }
    let lists = lists.into_iter().map(|(left, list)| left.in_list(list, false));
    Ok(Typed::boolean(join_terms(lists.chain(terms).collect(), Operator::Or)))
}

type Comparer =
    fn(&dyn arrow::array::Datum, &dyn arrow::array::Datum) -> Result<BooleanArray, arrow::error::ArrowError>;

/// `value operator ANY (array)`.
pub fn any(context: &Context, value: Typed, operator: Operator, array: Typed) -> Result<Typed> {
    let array = flattened(array.unvectored());
    let array = match (&array.ty, array.literal_text()) {
        (SqlType::Unknown, Some(text)) => {
            let items = input::innermost_elements(text)?.into_iter().map(Typed::untyped);
            return any_item(context, value, operator, items.collect());
        }
        (SqlType::Unknown, None) => cast(context, array, &SqlType::array_of(settled_type(&value.ty)))?,
        _ => array,
    };
    let SqlType::Array(element) = &array.ty else {
        return Err(tarn_common::SqlState::WRONG_OBJECT_TYPE.error("op ANY/ALL (array) requires array on right side"));
    };
    if let Some(ScalarValue::List(list)) = array.literal().filter(|list| !list.is_null()) {
        let items = list.value(0);
        let items = (0..items.len())
            .map(|row| Ok(Typed::new(lit(ScalarValue::try_from_array(&items, row)?), (**element).clone())));
        return any_item(context, value, operator, items.collect::<Result<_>>()?);
    }
    let ty = settled_type(&common_type(&value.ty, element).ok_or_else(|| no_operator(&value.ty, operator, element))?);
    let comparer: Comparer = match operator {
        Operator::Eq => cmp::eq,
        Operator::NotEq => cmp::neq,
        Operator::Lt => cmp::lt,
        Operator::LtEq => cmp::lt_eq,
        Operator::Gt => cmp::gt,
        _ => cmp::gt_eq,
    };
    let arguments = [key(cast(context, value, &ty)?)?, key(cast(context, array, &SqlType::array_of(ty))?)?];
    let function = Identity::variant_of("any", operator).with(Properties::INFALLIBLE);
    Ok(call(function, SqlType::Bool, arguments, move |a| {
        let (values, lists) = (a.array(0)?, a.array(1)?);
        let lists = lists.as_list::<i32>();
        let owners: UInt32Array =
            lists.offsets().lengths().zip(0..).flat_map(|(length, row)| std::iter::repeat_n(row, length)).collect();
        let items = lists.values().slice(lists.value_offsets()[0] as usize, owners.len());
        let mut results: Vec<_> = (0..a.rows).map(|row| lists.is_valid(row).then_some(false)).collect();
        for (owner, verdict) in
            owners.values().iter().zip(&comparer(&arrow::compute::take(&values, &owners, None)?, &items)?)
        {
            let result = &mut results[*owner as usize];
            if *result != Some(true) && verdict != Some(false) && lists.is_valid(*owner as usize) {
                *result = verdict;
            }
        }
        Ok(Arc::new(BooleanArray::from(results)))
    }))
}

fn any_item(context: &Context, value: Typed, operator: Operator, items: Vec<Typed>) -> Result<Typed> {
    if operator == Operator::Eq {
        return in_list(context, value, items);
    }
    let terms = items.into_iter().map(|item| Ok(compare(context, value.clone(), operator, item)?.expr));
    Ok(Typed::boolean(join_terms(terms.collect::<Result<_>>()?, Operator::Or)))
}

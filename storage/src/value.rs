//! One non-null value, in the form that bounds and partition values are compared in.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use serde::{Deserialize, Serialize};

use crate::Type;

/// The column's [`Type`] says what the value means.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value {
    /// Booleans, integers, unscaled decimals, days and microseconds.
    Int(i128),
    Float(#[serde(with = "as_bits")] f64),
    /// Strings as UTF-8, whose byte order is their code point order, and all binary types.
    Bytes(Vec<u8>),
}

/// JSON has no NaN or infinity.
mod as_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}

impl Value {
    /// `None` for NULL and for a type that has no order here.
    pub fn from_array(array: &dyn Array, row: usize) -> Option<Self> {
        fn int<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array, row: usize) -> Value {
            Value::Int(array.as_primitive::<T>().value(row).into())
        }
        if array.is_null(row) {
            return None;
        }
        Some(match array.data_type() {
            DataType::Boolean => Self::Int(array.as_boolean().value(row).into()),
            DataType::Int16 => int::<Int16Type>(array, row),
            DataType::Int32 => int::<Int32Type>(array, row),
            DataType::Int64 => int::<Int64Type>(array, row),
            DataType::Date32 => int::<Date32Type>(array, row),
            DataType::Decimal128(..) => int::<Decimal128Type>(array, row),
            DataType::Time64(TimeUnit::Microsecond) => int::<Time64MicrosecondType>(array, row),
            DataType::Timestamp(TimeUnit::Microsecond, _) => int::<TimestampMicrosecondType>(array, row),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().value(row).into()),
            DataType::Utf8View => Self::Bytes(array.as_string_view().value(row).into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::FixedSizeBinary(_) => Self::Bytes(array.as_fixed_size_binary().value(row).into()),
            _ => return None,
        })
    }

    /// Iceberg's binary form of a single value.
    pub(crate) fn to_bytes(&self, ty: &Type) -> Vec<u8> {
        match (self, ty) {
            (Self::Int(v), Type::Boolean) => vec![*v as u8],
            (Self::Int(v), Type::Int | Type::Date) => (*v as i32).to_le_bytes().into(),
            (Self::Int(v), Type::Decimal { .. }) => {
                let sign_bits = if *v < 0 { v.leading_ones() } else { v.leading_zeros() };
                v.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
            }
            (Self::Int(v), _) => (*v as i64).to_le_bytes().into(),
            (Self::Float(v), Type::Float) => (*v as f32).to_le_bytes().into(),
            (Self::Float(v), _) => v.to_le_bytes().into(),
            (Self::Bytes(v), _) => v.clone(),
        }
    }

    /// Goes by the length of `bytes`, because a bound may be older than a widening of its column.
    pub fn from_bytes(bytes: &[u8], ty: &Type) -> Option<Self> {
        let (four, eight) = (<[u8; 4]>::try_from(bytes).ok(), <[u8; 8]>::try_from(bytes).ok());
        match ty {
            Type::Boolean => bytes.first().map(|byte| Self::Int((*byte != 0).into())),
            // Version 3 lets a date become a timestamp.
            Type::Timestamp if four.is_some() => {
                four.map(|b| Self::Int(i128::from(i32::from_le_bytes(b)) * 86_400_000_000))
            }
            Type::Int | Type::Long | Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
                let narrow = four.map(|b| i32::from_le_bytes(b).into());
                narrow.or(eight.map(|b| i64::from_le_bytes(b).into())).map(Self::Int)
            }
            Type::Float | Type::Double => {
                let narrow = four.map(|b| f32::from_le_bytes(b).into());
                narrow.or(eight.map(f64::from_le_bytes)).map(Self::Float)
            }
            Type::Decimal { .. } => {
                let mut wide = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
                wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
                Some(Self::Int(i128::from_be_bytes(wide)))
            }
            Type::String | Type::Uuid | Type::Fixed(_) | Type::Binary => Some(Self::Bytes(bytes.into())),
            Type::Struct(_) | Type::List(_) | Type::Map(_) => None,
        }
    }

    /// A short value above everything that starts with this string or binary value, if there is one.
    pub fn after_prefix(self, ty: &Type) -> Option<Self> {
        let Self::Bytes(mut bytes) = self else { return None };
        if *ty != Type::String {
            bytes.truncate(bytes.iter().rposition(|byte| *byte != u8::MAX)? + 1);
            *bytes.last_mut()? += 1;
            return Some(Self::Bytes(bytes));
        }
        let mut text = String::from_utf8(bytes).ok()?;
        loop {
            if let Some(next) = (text.pop()?..=char::MAX).nth(1) {
                text.push(next);
                return Some(Self::Bytes(text.into()));
            }
        }
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(v) if v.is_nan())
    }
}

/// A total order for keys and bounds: unlike SQL's, it puts -0 before 0.
impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Int(_), _) | (_, Self::Bytes(_)) => Ordering::Less,
            _ => Ordering::Greater,
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Int(v) => v.hash(state),
            Self::Float(v) => v.to_bits().hash(state),
            Self::Bytes(v) => v.hash(state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_take_the_fewest_bytes() {
        let ty = Type::Decimal { precision: 38, scale: 0 };
        let cases: [(i128, &[u8]); 6] =
            [(0, &[0]), (127, &[0x7f]), (128, &[0, 0x80]), (-1, &[0xff]), (-128, &[0x80]), (-129, &[0xff, 0x7f])];
        for (number, bytes) in cases {
            assert_eq!(Value::Int(number).to_bytes(&ty), bytes);
            assert_eq!(Value::from_bytes(bytes, &ty), Some(Value::Int(number)));
        }
    }

    #[test]
    fn the_value_after_a_prefix_carries() {
        let after = |text: &str| Value::Bytes(text.into()).after_prefix(&Type::String);
        assert_eq!(after("ab\u{10ffff}"), Some(Value::Bytes("ac".into())));
        assert_eq!(after("\u{d7ff}"), Some(Value::Bytes("\u{e000}".into())));
        assert_eq!(after("\u{10ffff}"), None);
        assert_eq!(Value::Bytes(vec![1, 255]).after_prefix(&Type::Binary), Some(Value::Bytes(vec![2])));
    }

    #[test]
    fn a_bound_survives_widening() {
        let bytes = Value::Int(-7).to_bytes(&Type::Int);
        assert_eq!(Value::from_bytes(&bytes, &Type::Long), Some(Value::Int(-7)));
        assert_eq!(Value::from_bytes(&bytes, &Type::Timestamp), Some(Value::Int(-7 * 86_400_000_000)));
    }
}

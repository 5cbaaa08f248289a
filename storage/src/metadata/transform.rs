//! Partition transforms, and the projection of a test on a column to one on its partition values.

use std::fmt;

use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use crate::{Comparison, Predicate, Test, Type, Value};

const MICROS_PER_HOUR: i128 = 3_600_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    Void,
    /// From a later spec. It can be read, without pruning, but not written.
    Unknown(String),
}

impl Transform {
    /// `None` if the transform does not take this type.
    pub(crate) fn result_type(&self, source: &Type) -> Option<Type> {
        use Type::*;
        let is_instant = matches!(source, Timestamp | Timestamptz);
        match self {
            _ if !source.is_primitive() => None,
            Self::Identity | Self::Void => Some(source.clone()),
            Self::Bucket(_) if !matches!(source, Boolean | Float | Double) => Some(Int),
            Self::Truncate(_) if matches!(source, Int | Long | Decimal { .. } | String | Binary) => {
                Some(source.clone())
            }
            Self::Year | Self::Month if is_instant || *source == Date => Some(Int),
            Self::Day if is_instant || *source == Date => Some(Date),
            Self::Hour if is_instant => Some(Int),
            _ => None,
        }
    }

    /// `None` for `void`, and for a value whose result is out of range.
    pub(crate) fn apply(&self, value: Value, source: &Type) -> Option<Value> {
        let int = |v: i128| i32::try_from(v).ok().map(|v| Value::Int(v.into()));
        let days = |v: i128| if *source == Type::Date { v } else { v.div_euclid(24 * MICROS_PER_HOUR) };
        let date = |v: i128| NaiveDate::from_epoch_days(i32::try_from(days(v)).ok()?);
        match (self, value) {
            (Self::Identity, value) if value.is_nan() => Some(Value::Float(f64::NAN)),
            (Self::Identity, value) => Some(value),
            (Self::Bucket(count), value) => {
                // Every integer is hashed as a long, so that widening keeps its bucket.
                let as_type = if matches!(source, Type::Decimal { .. }) { source } else { &Type::Long };
                let hash = murmur3::murmur3_32(&mut value.to_bytes(as_type).as_slice(), 0).ok()?;
                int(((hash & i32::MAX as u32) % count).into())
            }
            (Self::Truncate(width), Value::Int(v)) => {
                let floor = v.checked_sub(v.rem_euclid((*width).into()))?;
                // The spec's formula wraps at the bottom of the type, and other engines follow it.
                Some(Value::Int(match source {
                    Type::Int => (floor as i32).into(),
                    Type::Long => (floor as i64).into(),
                    _ => floor,
                }))
            }
            (Self::Truncate(width), Value::Bytes(mut bytes)) => {
                let starts_unit = |byte: u8| *source != Type::String || byte & 0xc0 != 0x80;
                let end = (0..bytes.len()).filter(|at| starts_unit(bytes[*at])).nth(*width as usize);
                bytes.truncate(end.unwrap_or(bytes.len()));
                Some(Value::Bytes(bytes))
            }
            (Self::Year, Value::Int(v)) => int((date(v)?.year() - 1970).into()),
            (Self::Month, Value::Int(v)) => {
                date(v).and_then(|d| int(((d.year() - 1970) * 12 + d.month0() as i32).into()))
            }
            (Self::Day, Value::Int(v)) => int(days(v)),
            (Self::Hour, Value::Int(v)) => int(v.div_euclid(MICROS_PER_HOUR)),
            _ => None,
        }
    }

    /// A predicate on partition field `id` that holds wherever a source value passes `test`.
    pub(crate) fn project(&self, id: i32, test: &Test, source: &Type) -> Predicate {
        self.try_project(id, test, source).unwrap_or(Predicate::TRUE)
    }

    fn try_project(&self, id: i32, test: &Test, source: &Type) -> Option<Predicate> {
        use Comparison::*;
        let leaf = |test| Predicate::Field(id, test);
        let apply = |value: &Value| self.apply(value.clone(), source);
        Some(match (self, test) {
            (Self::Void | Self::Unknown(_), _) => return None,
            (Self::Identity, _) | (_, Test::IsNull | Test::IsNotNull) => leaf(test.clone()),
            (_, Test::In(values)) => leaf(Test::one_of(values.iter().map(apply).collect::<Option<_>>()?)),
            (_, Test::Compare(Eq, value)) => leaf(Test::Compare(Eq, apply(value)?)),
            (Self::Bucket(_), _) | (_, Test::Compare(NotEq, _)) => leaf(Test::IsNotNull),
            (_, Test::Compare(op, value)) => {
                let inclusive = match (op, value) {
                    (Lt, Value::Int(v)) => Value::Int(v.checked_sub(1)?),
                    (Gt, Value::Int(v)) => Value::Int(v.checked_add(1)?),
                    _ => value.clone(),
                };
                let bound = apply(&inclusive)?;
                if matches!(self, Self::Truncate(_)) && bound > inclusive {
                    return None;
                }
                let op = if matches!(op, Lt | LtEq) { LtEq } else { GtEq };
                let mut parts = vec![leaf(Test::Compare(op, bound))];
                parts.extend(self.wrapped_partitions(source).map(|wrapped| leaf(Test::Compare(Eq, wrapped))));
                Predicate::Any(parts)
            }
        })
    }

    /// The partitions that the type's smallest values wrap round to, out of order with the rest. A
    /// long may have been widened from an int.
    fn wrapped_partitions(&self, source: &Type) -> impl Iterator<Item = Value> {
        let smallest = [(Type::Int, i32::MIN.into()), (Type::Long, i64::MIN.into())];
        let types = match (self, source) {
            (Self::Truncate(_), Type::Int) => 1,
            (Self::Truncate(_), Type::Long) => 2,
            _ => 0,
        };
        smallest.into_iter().take(types).filter_map(|(ty, smallest)| {
            self.apply(Value::Int(smallest), &ty).filter(|partition| *partition > Value::Int(smallest))
        })
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity => f.write_str("identity"),
            Self::Bucket(count) => write!(f, "bucket[{count}]"),
            Self::Truncate(width) => write!(f, "truncate[{width}]"),
            Self::Year => f.write_str("year"),
            Self::Month => f.write_str("month"),
            Self::Day => f.write_str("day"),
            Self::Hour => f.write_str("hour"),
            Self::Void => f.write_str("void"),
            Self::Unknown(name) => f.write_str(name),
        }
    }
}

impl From<Transform> for String {
    fn from(transform: Transform) -> Self {
        transform.to_string()
    }
}

impl From<String> for Transform {
    fn from(name: String) -> Self {
        let argument = |prefix: &str| name.strip_prefix(prefix)?.strip_suffix(']')?.parse().ok().filter(|n| *n > 0);
        let plain = [Self::Identity, Self::Year, Self::Month, Self::Day, Self::Hour, Self::Void];
        let known = plain.into_iter().find(|transform| transform.to_string() == name);
        let known = known.or(argument("bucket[").map(Self::Bucket)).or(argument("truncate[").map(Self::Truncate));
        known.unwrap_or(Self::Unknown(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_match_the_hashes_in_the_spec() {
        let decimal = Type::Decimal { precision: 4, scale: 2 };
        let cases = [
            (Value::Int(34), Type::Int, 2017239379),
            (Value::Int(34), Type::Long, 2017239379),
            (Value::Int(1420), decimal, -500754589),
            (Value::Int(17486), Type::Date, -653330422),
            (Value::Int(1510871468000000), Type::Timestamp, -2047944441),
            (Value::Bytes("iceberg".into()), Type::String, 1210000089),
            (Value::Bytes(vec![0, 1, 2, 3]), Type::Binary, -188683207),
        ];
        for (value, ty, hash) in cases {
            let bucket = Transform::Bucket(i32::MAX as u32).apply(value, &ty);
            assert_eq!(bucket, Some(Value::Int((hash & i32::MAX).into())), "{ty}");
        }
    }

    #[test]
    fn transforms_round_down() {
        for transform in [Transform::Year, Transform::Month, Transform::Day, Transform::Hour] {
            assert_eq!(transform.apply(Value::Int(-1), &Type::Timestamp), Some(Value::Int(-1)));
        }
        assert_eq!(Transform::Truncate(10).apply(Value::Int(-1), &Type::Int), Some(Value::Int(-10)));
        let truncated = Transform::Truncate(2).apply(Value::Bytes("华东区".into()), &Type::String);
        assert_eq!(truncated, Some(Value::Bytes("华东".into())));
    }
}

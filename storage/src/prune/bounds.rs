//! One column's statistics over many zones (manifests, files, row groups or pages), as vectors.

use arrow::array::{Array, BinaryArray};
use arrow::buffer::BooleanBuffer;

use super::{Comparison, Test};
use crate::{Type, Value};

/// What is known of one column in one zone.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone {
    pub lower: Option<Value>,
    pub upper: Option<Value>,
    pub may_have_null: bool,
    pub may_have_nan: bool,
    /// A value that is neither NULL nor NaN.
    pub may_have_ordinary: bool,
}

impl Zone {
    pub const UNKNOWN: Self =
        Self { lower: None, upper: None, may_have_null: true, may_have_nan: true, may_have_ordinary: true };

    /// A zone in which every row holds `value`.
    pub fn constant(value: Option<Value>) -> Self {
        let is_nan = value.as_ref().is_some_and(Value::is_nan);
        Self {
            may_have_null: value.is_none(),
            may_have_nan: is_nan,
            may_have_ordinary: value.is_some() && !is_nan,
            lower: value.clone(),
            upper: value,
        }
    }
}

#[derive(Debug)]
pub struct Bounds {
    ranges: Ranges,
    may_have_null: BooleanBuffer,
    may_have_nan: BooleanBuffer,
    may_have_ordinary: BooleanBuffer,
}

/// An unknown bound is the type's extreme. Bytes have no largest value, so there it is NULL.
#[derive(Debug)]
enum Ranges {
    Int(Vec<i128>, Vec<i128>),
    Float(Vec<f64>, Vec<f64>),
    Bytes(BinaryArray, BinaryArray),
}

fn int(value: Option<&Value>) -> Option<i128> {
    if let Some(Value::Int(v)) = value { Some(*v) } else { None }
}

/// Some writers put NaN in a bound, which then bounds nothing.
fn number(value: Option<&Value>) -> Option<f64> {
    if let Some(Value::Float(v)) = value { (!v.is_nan()).then_some(*v) } else { None }
}

fn bytes(value: Option<&Value>) -> Option<&[u8]> {
    if let Some(Value::Bytes(v)) = value { Some(v) } else { None }
}

impl Bounds {
    pub fn new(ty: &Type, zones: &[Zone]) -> Self {
        let lowers = zones.iter().map(|zone| zone.lower.as_ref());
        let uppers = zones.iter().map(|zone| zone.upper.as_ref());
        let ranges = match ty {
            Type::Float | Type::Double => Ranges::Float(
                lowers.map(|v| number(v).unwrap_or(f64::NEG_INFINITY)).collect(),
                uppers.map(|v| number(v).unwrap_or(f64::INFINITY)).collect(),
            ),
            Type::String | Type::Uuid | Type::Fixed(_) | Type::Binary => Ranges::Bytes(
                BinaryArray::from_iter_values(lowers.map(|v| bytes(v).unwrap_or_default())),
                uppers.map(bytes).collect(),
            ),
            _ => Ranges::Int(
                lowers.map(|v| int(v).unwrap_or(i128::MIN)).collect(),
                uppers.map(|v| int(v).unwrap_or(i128::MAX)).collect(),
            ),
        };
        Self {
            ranges,
            may_have_null: zones.iter().map(|zone| zone.may_have_null).collect(),
            may_have_nan: zones.iter().map(|zone| zone.may_have_nan && ty.is_floating()).collect(),
            may_have_ordinary: zones.iter().map(|zone| zone.may_have_ordinary).collect(),
        }
    }

    /// The smallest and largest integer in the chosen zones, if all of them are bounded.
    pub(crate) fn integer_range(&self, zones: &BooleanBuffer) -> Option<(i128, i128)> {
        let Ranges::Int(lower, upper) = &self.ranges else { return None };
        let filled = zones & &self.may_have_ordinary;
        let range = filled.set_indices().map(|zone| (lower[zone], upper[zone]));
        range.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The zones in which some row may pass `test`.
    pub fn may_pass(&self, test: &Test) -> BooleanBuffer {
        use Comparison::*;
        let not_null = || &self.may_have_ordinary | &self.may_have_nan;
        let (ordinary, nan_passes) = match test {
            Test::IsNull => return self.may_have_null.clone(),
            Test::IsNotNull => return not_null(),
            Test::Compare(op, value) if value.is_nan() => {
                (Some(self.uniform(matches!(op, NotEq | Lt | LtEq))), matches!(op, Eq | LtEq | GtEq))
            }
            Test::Compare(op, value) => (self.compare(*op, value), matches!(op, NotEq | Gt | GtEq)),
            Test::In(values) => (self.overlap(values), values.iter().any(Value::is_nan)),
        };
        let Some(ordinary) = ordinary else { return not_null() };
        let passing = &ordinary & &self.may_have_ordinary;
        if nan_passes { &passing | &self.may_have_nan } else { passing }
    }

    fn uniform(&self, verdict: bool) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.may_have_null.len(), |_| verdict)
    }

    /// `None` if `value` is of another kind than the column.
    fn compare(&self, op: Comparison, value: &Value) -> Option<BooleanBuffer> {
        fn each<T: PartialOrd>(
            count: usize,
            op: Comparison,
            value: T,
            range: impl Fn(usize) -> (T, Option<T>),
        ) -> BooleanBuffer {
            BooleanBuffer::collect_bool(count, |zone| {
                let (lower, upper) = range(zone);
                match op {
                    Comparison::Lt => lower < value,
                    Comparison::LtEq => lower <= value,
                    Comparison::Gt => upper.is_none_or(|upper| upper > value),
                    Comparison::GtEq => upper.is_none_or(|upper| upper >= value),
                    Comparison::Eq => lower <= value && upper.is_none_or(|upper| upper >= value),
                    Comparison::NotEq => lower != value || upper.is_none_or(|upper| upper != value),
                }
            })
        }
        let (count, value) = (self.may_have_null.len(), Some(value));
        Some(match &self.ranges {
            Ranges::Int(lower, upper) => each(count, op, int(value)?, |i| (lower[i], Some(upper[i]))),
            Ranges::Float(lower, upper) => each(count, op, number(value)?, |i| (lower[i], Some(upper[i]))),
            Ranges::Bytes(lower, upper) => {
                each(count, op, bytes(value)?, |i| (lower.value(i), upper.is_valid(i).then(|| upper.value(i))))
            }
        })
    }

    fn overlap(&self, values: &[Value]) -> Option<BooleanBuffer> {
        fn each<T: PartialOrd>(count: usize, sorted: Vec<T>, range: impl Fn(usize) -> (T, Option<T>)) -> BooleanBuffer {
            BooleanBuffer::collect_bool(count, |zone| {
                let (lower, upper) = range(zone);
                let first = sorted.get(sorted.partition_point(|value| *value < lower));
                first.is_some_and(|first| upper.is_none_or(|upper| *first <= upper))
            })
        }
        let count = self.may_have_null.len();
        let values = values.iter().filter(|value| !value.is_nan()).map(Some);
        Some(match &self.ranges {
            Ranges::Int(lower, upper) => {
                each(count, values.map(int).collect::<Option<_>>()?, |i| (lower[i], Some(upper[i])))
            }
            Ranges::Float(lower, upper) => {
                each(count, values.map(number).collect::<Option<_>>()?, |i| (lower[i], Some(upper[i])))
            }
            Ranges::Bytes(lower, upper) => each(count, values.map(bytes).collect::<Option<_>>()?, |i| {
                (lower.value(i), upper.is_valid(i).then(|| upper.value(i)))
            }),
        })
    }
}

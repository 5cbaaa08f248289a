//! An expression over chunks. Comparisons and exact arithmetic run on 64-bit integers wherever the
//! operands' bounds prove that nothing overflows. Whenever they cannot, the general form decides.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_vector::kernels::{self, Kernels, QUOTIENT_LIMIT, Relation};
use tarn_vector::{Chunk, Column, Integers, SelectionVector, Vector};

use super::general::FallbackExpr;

pub struct Expression {
    pub(crate) form: CompiledExpr,
}

pub(crate) enum CompiledExpr {
    Column(usize),
    Number(IntegerExpr, DataType, FallbackExpr),
    Condition(Condition, FallbackExpr),
    /// A `CASE` of constants, or just one: the row of the first condition that holds, or else the last row.
    Label(Vec<Condition>, Arc<Column>, FallbackExpr),
    /// A column where a condition holds, and otherwise NULL.
    Masked(Condition, usize, FallbackExpr),
    General(FallbackExpr),
}

pub(crate) enum IntegerExpr {
    Column(usize),
    Constant(Option<i64>),
    /// The result must lie within `limit` of zero.
    Sum {
        left: Box<IntegerExpr>,
        right: Box<IntegerExpr>,
        subtracts: bool,
        limit: i64,
    },
    Product {
        left: Box<IntegerExpr>,
        right: Box<IntegerExpr>,
        limit: i64,
    },
    /// Of integers, or with `is_remainder` what is left over.
    Quotient {
        left: Box<IntegerExpr>,
        right: Box<IntegerExpr>,
        is_remainder: bool,
    },
    /// `least` or `greatest`, which pass over NULLs.
    Extreme {
        values: Vec<IntegerExpr>,
        is_greatest: bool,
    },
    Choice {
        branches: Vec<(Condition, IntegerExpr)>,
        otherwise: Box<IntegerExpr>,
    },
    General(FallbackExpr),
}

/// Tells only where it is true, so NULL and false are the same to it.
pub(crate) enum Condition {
    Between(IntegerExpr, i128, i128),
    /// The list is sorted.
    OneOf {
        value: IntegerExpr,
        list: Vec<i128>,
        negated: bool,
    },
    Pair {
        left: IntegerExpr,
        relation: Relation,
        right: IntegerExpr,
        negated: bool,
    },
    All(Vec<Condition>),
    Any(Vec<Condition>),
    General(FallbackExpr),
}

/// How a condition was tested.
#[derive(Clone, Copy)]
pub enum FilterMethod {
    Kernel,
    Dictionary,
    General,
}

impl Expression {
    /// The column that it is, if it is no more.
    pub fn as_column(&self) -> Option<usize> {
        if let CompiledExpr::Column(column) = self.form { Some(column) } else { None }
    }

    /// The column that it is, perhaps as a wider type with the same integers.
    pub fn as_stored_integer(&self) -> Option<usize> {
        if let CompiledExpr::Number(IntegerExpr::Column(column), ..) = self.form {
            Some(column)
        } else {
            self.as_column()
        }
    }

    /// Whether it only compares columns, which costs little and cannot fail.
    pub fn is_simple_test(&self) -> bool {
        use Condition::*;
        matches!(
            self.form,
            CompiledExpr::Condition(
                Between(IntegerExpr::Column(_), ..)
                    | OneOf { value: IntegerExpr::Column(_), .. }
                    | Pair { left: IntegerExpr::Column(_), right: IntegerExpr::Column(_), .. },
                _
            )
        )
    }

    /// The columns that so many of `exprs` read that their rows are worth picking out once, in advance. One that only
    /// the general evaluator can compute keeps its columns as they are, so that it may remember a joined row's result.
    pub fn shared_columns<'a>(exprs: impl Iterator<Item = &'a Self>) -> Vec<usize> {
        const FEWEST_READERS: usize = 3;
        let mut readers = BTreeMap::<usize, Option<usize>>::new();
        for expr in exprs {
            let columns = match &expr.form {
                CompiledExpr::Column(column) => std::slice::from_ref(column),
                CompiledExpr::Number(.., general)
                | CompiledExpr::Condition(_, general)
                | CompiledExpr::Label(.., general)
                | CompiledExpr::Masked(.., general)
                | CompiledExpr::General(general) => &general.columns,
            };
            for column in columns {
                let count = readers.entry(*column).or_insert(Some(0));
                *count = count.filter(|_| !matches!(expr.form, CompiledExpr::General(_))).map(|count| count + 1);
            }
        }
        readers.into_iter().filter(|(_, count)| *count >= Some(FEWEST_READERS)).map(|(column, _)| column).collect()
    }

    pub fn evaluate(&self, chunk: &Chunk) -> Result<Vector> {
        match &self.form {
            CompiledExpr::Column(column) => Ok(chunk.vectors[*column].clone()),
            CompiledExpr::Number(number, ty, general) => match number.integers(chunk) {
                Some(integers) => Ok(Vector::whole(Column::of_integers(ty.clone(), integers).into())),
                None => general.evaluate(chunk),
            },
            CompiledExpr::Label(conditions, labels, general) => {
                let mut rows = vec![conditions.len() as u32; chunk.len];
                for (number, condition) in conditions.iter().enumerate().rev() {
                    let Some(passing) = condition.test(chunk) else { return general.evaluate(chunk) };
                    passing.set_indices().for_each(|row| rows[row] = number as u32);
                }
                Ok(Vector::picked(labels.clone(), SelectionVector::of(rows)))
            }
            CompiledExpr::Masked(condition, column, general) => match condition.test(chunk) {
                Some(passing) => Ok(chunk.vectors[*column].only_where(passing)),
                None => general.evaluate(chunk),
            },
            CompiledExpr::Condition(_, general) | CompiledExpr::General(general) => general.evaluate(chunk),
        }
    }

    /// Where it is true.
    pub fn test(&self, chunk: &Chunk) -> Result<BooleanBuffer> {
        Ok(self.test_with_method(chunk)?.0)
    }

    pub fn test_with_method(&self, chunk: &Chunk) -> Result<(BooleanBuffer, FilterMethod)> {
        let general = match &self.form {
            CompiledExpr::Condition(condition, general) => match condition.test(chunk) {
                Some(passing) => return Ok((passing, FilterMethod::Kernel)),
                None => general,
            },
            CompiledExpr::General(general) => general,
            _ => return Ok((super::general::truths(&self.evaluate(chunk)?.to_array()?), FilterMethod::General)),
        };
        general.test(chunk).map(|(passing, by_table)| {
            (passing, if by_table { FilterMethod::Dictionary } else { FilterMethod::General })
        })
    }

    /// The rows for which all of `conditions` hold. Each sees only those that the earlier ones kept.
    pub fn filter(conditions: &[Self], mut chunk: Chunk) -> Result<Chunk> {
        for condition in conditions {
            if chunk.len > 0 {
                let passing = condition.test(&chunk)?;
                chunk = chunk.filter(&passing);
            }
        }
        Ok(chunk)
    }
}

/// `None` unless `operate` stays within `limit` at every corner of the operands' bounds.
fn combine(
    left: &IntegerExpr,
    right: &IntegerExpr,
    chunk: &Chunk,
    limit: i64,
    exact: fn(i128, i128) -> i128,
    operate: impl Fn(i64, i64) -> i64,
) -> Option<Integers> {
    let bounds = |a: (i64, i64), b: (i64, i64)| {
        let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| exact(a.into(), b.into()));
        let (low, high) = (*corners.iter().min()?, *corners.iter().max()?);
        (low >= (-limit).into() && high <= limit.into()).then_some((low as i64, high as i64))
    };
    let kernels = Kernels::best();
    let (bounds, values, nulls) = match (left, right) {
        (IntegerExpr::Constant(Some(a)), other) => {
            let a = *a;
            let b = other.integers(chunk)?;
            (
                bounds((a, a), b.bounds)?,
                kernels.run(
                    #[inline(always)]
                    || kernels::map(&b.values, |b| operate(a, b)),
                ),
                b.nulls,
            )
        }
        (other, IntegerExpr::Constant(Some(b))) => {
            let a = other.integers(chunk)?;
            let b = *b;
            (
                bounds(a.bounds, (b, b))?,
                kernels.run(
                    #[inline(always)]
                    || kernels::map(&a.values, |a| operate(a, b)),
                ),
                a.nulls,
            )
        }
        _ => {
            let (a, b) = (left.integers(chunk)?, right.integers(chunk)?);
            let nulls = NullBuffer::union(a.nulls.as_ref(), b.nulls.as_ref());
            (
                bounds(a.bounds, b.bounds)?,
                kernels.run(
                    #[inline(always)]
                    || kernels::zip(&a.values, &b.values, operate),
                ),
                nulls,
            )
        }
    };
    Some(Integers { values: values.into(), bounds, nulls })
}

/// `None` unless the divisor is positive, and both are small enough for [`kernels::quotient`].
fn divide(left: Integers, right: Integers, is_remainder: bool) -> Option<Integers> {
    let is_small = |own: &Integers| -QUOTIENT_LIMIT < own.bounds.0 && own.bounds.1 < QUOTIENT_LIMIT;
    (is_small(&left) && is_small(&right) && right.bounds.0 > 0).then_some(())?;
    let (low, high) = left.bounds;
    let (least, most) = right.bounds;
    let bounds = match is_remainder {
        true => (low.clamp(1 - most, 0), high.clamp(0, most - 1)),
        false => ((low / least).min(low / most), (high / least).max(high / most)),
    };
    let values = Kernels::best().run(
        #[inline(always)]
        || match is_remainder {
            true => kernels::zip(&left.values, &right.values, |a, b| a - kernels::quotient(a, b) * b),
            false => kernels::zip(&left.values, &right.values, kernels::quotient),
        },
    );
    Some(Integers {
        values: values.into(),
        bounds,
        nulls: NullBuffer::union(left.nulls.as_ref(), right.nulls.as_ref()),
    })
}

fn extreme(best: Integers, other: Integers, is_greatest: bool) -> Integers {
    let (low, high) = if is_greatest { (&best, &other) } else { (&other, &best) };
    let mut is_better = Kernels::best().compare(&low.values, Relation::Less, &high.values);
    if let Some(nulls) = &best.nulls {
        is_better = &is_better | &!nulls.inner();
    }
    if let Some(nulls) = &other.nulls {
        is_better = &is_better & nulls.inner();
    }
    choose(&is_better, other, best)
}

fn choose(is_chosen: &BooleanBuffer, chosen: Integers, other: Integers) -> Integers {
    let mut values: Vec<_> = other.values.into();
    Kernels::best().blend(&mut values, is_chosen, &chosen.values);
    let nulls = (chosen.nulls.is_some() || other.nulls.is_some()).then(|| {
        let valid =
            |nulls: Option<NullBuffer>| nulls.map_or(BooleanBuffer::new_set(values.len()), NullBuffer::into_inner);
        NullBuffer::new(&(is_chosen & &valid(chosen.nulls)) | &(&!is_chosen & &valid(other.nulls)))
    });
    Integers {
        values: values.into(),
        bounds: (chosen.bounds.0.min(other.bounds.0), chosen.bounds.1.max(other.bounds.1)),
        nulls,
    }
}

impl IntegerExpr {
    /// `None` also if a part fails, because it may have failed on a row that it should not have seen.
    #[recursive::recursive]
    fn integers(&self, chunk: &Chunk) -> Option<Integers> {
        match self {
            Self::Column(_) | Self::General(_) => self.vector(chunk)?.integers(),
            Self::Constant(value) => {
                let number = value.unwrap_or(0);
                let nulls = value.is_none().then(|| NullBuffer::new_null(chunk.len));
                Some(Integers { values: vec![number; chunk.len].into(), bounds: (number, number), nulls })
            }
            Self::Sum { left, right, subtracts: false, limit } => {
                combine(left, right, chunk, *limit, |a, b| a + b, i64::wrapping_add)
            }
            Self::Sum { left, right, subtracts: true, limit } => {
                combine(left, right, chunk, *limit, |a, b| a - b, i64::wrapping_sub)
            }
            Self::Product { left, right, limit } => {
                combine(left, right, chunk, *limit, |a, b| a * b, i64::wrapping_mul)
            }
            Self::Quotient { left, right, is_remainder } => {
                divide(left.integers(chunk)?, right.integers(chunk)?, *is_remainder)
            }
            Self::Extreme { values, is_greatest } => {
                values[1..].iter().try_fold(values[0].integers(chunk)?, |best, other| {
                    Some(extreme(best, other.integers(chunk)?, *is_greatest))
                })
            }
            Self::Choice { branches, otherwise } => {
                branches.iter().rev().try_fold(otherwise.integers(chunk)?, |other, (condition, value)| {
                    Some(choose(&condition.test(chunk)?, value.integers(chunk)?, other))
                })
            }
        }
    }

    fn vector(&self, chunk: &Chunk) -> Option<Vector> {
        match self {
            Self::Column(column) => Some(chunk.vectors[*column].clone()),
            Self::General(general) => general.evaluate(chunk).ok(),
            _ => Some(Vector::whole(Column::of_integers(DataType::Int64, self.integers(chunk)?).into())),
        }
    }
}

impl Condition {
    #[recursive::recursive]
    fn test(&self, chunk: &Chunk) -> Option<BooleanBuffer> {
        match self {
            Self::Between(value, low, high) => value.vector(chunk)?.between(*low, *high),
            Self::OneOf { value, list, negated } => value.vector(chunk)?.one_of(list, *negated),
            Self::Pair { left, relation, right, negated } => {
                let (left, right) = (left.vector(chunk)?, right.vector(chunk)?);
                let passing = left.compare(*relation, &right)?;
                Some(left.without_nulls(right.without_nulls(if *negated { !&passing } else { passing })))
            }
            Self::All(parts) => parts.iter().try_fold(BooleanBuffer::new_set(chunk.len), |all, part| {
                Some(if all.count_set_bits() == 0 { all } else { &all & &part.test(chunk)? })
            }),
            Self::Any(parts) => {
                parts.iter().try_fold(BooleanBuffer::new_unset(chunk.len), |any, part| Some(&any | &part.test(chunk)?))
            }
            Self::General(general) => general.test(chunk).ok().map(|(passing, _)| passing),
        }
    }
}

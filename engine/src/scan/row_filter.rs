//! A scan's filters, one for each conjunct, and the kernels that run the simple ones.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Decimal128Type, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;

use super::Source;
use crate::Result;
use crate::kernels::{Kernels, Relation};
use crate::postgres::integer_of;

pub(super) struct RowFilter {
    /// The table columns that it reads, in the order that `kernel` and `expr` take them.
    pub columns: Vec<usize>,
    pub kernel: Option<IntegerTest>,
    /// The whole meaning of the filter, for wherever the kernel does not apply.
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
}

#[derive(Clone, Debug)]
pub(super) enum IntegerTest {
    Between(i128, i128),
    /// The list is sorted.
    OneOf {
        list: Vec<i128>,
        negated: bool,
    },
    Pair {
        relation: Relation,
        negated: bool,
    },
}

/// The name of a column that is compared with an integer constant, and how.
fn constant_test(expr: &Expr) -> Option<(&str, IntegerTest)> {
    let constant = |expr: &Expr| integer_of(expr.as_literal()?);
    let one_of = |mut list: Vec<i128>, negated| {
        list.sort_unstable();
        IntegerTest::OneOf { list, negated }
    };
    match expr {
        Expr::InList(list) => Some((
            &list.expr.try_as_col()?.name,
            one_of(list.list.iter().map(constant).collect::<Option<_>>()?, list.negated),
        )),
        // The optimiser spells a short list as equalities.
        Expr::BinaryExpr(binary) if binary.op == Operator::Or => {
            let (mut column, mut list) = (None, Vec::new());
            for term in split_binary(expr, Operator::Or) {
                match constant_test(term)
                    .filter(|(name, _)| column.replace(*name).is_none_or(|earlier| earlier == *name))?
                    .1
                {
                    IntegerTest::Between(low, high) if low == high => list.push(low),
                    IntegerTest::OneOf { list: more, negated: false } => list.extend(more),
                    _ => return None,
                }
            }
            Some((column?, one_of(list, false)))
        }
        Expr::BinaryExpr(binary) => {
            let (name, value) = (&binary.left.try_as_col()?.name, constant(&binary.right)?);
            let test = match binary.op {
                Operator::Eq => IntegerTest::Between(value, value),
                Operator::NotEq => one_of(vec![value], true),
                Operator::Lt => IntegerTest::Between(i128::MIN, value - 1),
                Operator::LtEq => IntegerTest::Between(i128::MIN, value),
                Operator::Gt => IntegerTest::Between(value + 1, i128::MAX),
                Operator::GtEq => IntegerTest::Between(value, i128::MAX),
                _ => return None,
            };
            Some((name, test))
        }
        _ => None,
    }
}

/// The columns that a kernel would read, and its test.
fn kernel_test(expr: &Expr) -> Option<(Vec<&str>, IntegerTest)> {
    if let Some((name, test)) = constant_test(expr) {
        return Some((vec![name], test));
    }
    let Expr::BinaryExpr(binary) = expr else { return None };
    let (left, right) = (binary.left.try_as_col()?.name.as_str(), binary.right.try_as_col()?.name.as_str());
    let (names, relation, negated) = match binary.op {
        _ if left == right => return None,
        Operator::Eq | Operator::NotEq => ([left, right], Relation::Equal, binary.op == Operator::NotEq),
        Operator::Lt | Operator::GtEq => ([left, right], Relation::Less, binary.op == Operator::GtEq),
        Operator::Gt | Operator::LtEq => ([right, left], Relation::Less, binary.op == Operator::LtEq),
        _ => return None,
    };
    Some((names.into(), IntegerTest::Pair { relation, negated }))
}

impl RowFilter {
    /// Kernels come first: they are cheap and cannot fail. The rest keep their written order.
    pub(super) fn compile(filters: &[Expr], source: &Source, state: &dyn Session) -> Result<Vec<Self>> {
        let mut conjuncts: Vec<(Expr, Vec<&str>, Option<IntegerTest>)> = Vec::new();
        for conjunct in filters.iter().flat_map(split_conjunction) {
            let (names, kernel) = match kernel_test(conjunct).filter(|_| source.options.kernels) {
                Some((names, test)) => (names, Some(test)),
                None => (conjunct.column_refs().into_iter().map(|column| column.name.as_str()).collect(), None),
            };
            let same_range = conjuncts
                .iter_mut()
                .find(|(_, earlier, test)| *earlier == names && matches!(test, Some(IntegerTest::Between(..))));
            match (same_range, &kernel) {
                (
                    Some((expr, _, Some(IntegerTest::Between(low, high)))),
                    Some(IntegerTest::Between(other_low, other_high)),
                ) => {
                    (*expr, *low, *high) =
                        (expr.clone().and(conjunct.clone()), (*low).max(*other_low), (*high).min(*other_high));
                }
                _ => conjuncts.push((conjunct.clone(), names, kernel)),
            }
        }
        conjuncts.sort_by_key(|(.., kernel)| kernel.is_none());
        let filters = conjuncts.into_iter().map(|(expr, names, kernel)| {
            let columns = names.iter().map(|name| source.arrow_schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
            let schema = Arc::new(source.arrow_schema.project(&columns)?);
            let expr = state.create_physical_expr(unnormalize_col(expr), &DFSchema::try_from(schema.clone())?)?;
            Ok(Self { columns, kernel, expr, schema })
        });
        filters.collect()
    }

    /// Where the filter is true, for columns in the table's types.
    pub(super) fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let batch = RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let verdicts = self.expr.evaluate(&batch)?.into_array(rows)?;
        Ok(without_nulls(verdicts.as_boolean().values().clone(), &verdicts))
    }
}

pub(super) fn without_nulls(passing: BooleanBuffer, values: &dyn Array) -> BooleanBuffer {
    values
        .nulls()
        .filter(|nulls| nulls.null_count() > 0)
        .map_or_else(|| passing.clone(), |nulls| &passing & nulls.inner())
}

impl IntegerTest {
    /// Runs on columns as they are stored. `None` if they do not suit a kernel.
    pub(super) fn run(&self, columns: &[ArrayRef]) -> Option<BooleanBuffer> {
        let first = Integers::of(&columns[0])?;
        let (passing, negated) = match self {
            Self::Between(low, high) => (first.between(*low, *high)?, false),
            Self::OneOf { list, negated } => (first.one_of(list)?, *negated),
            Self::Pair { relation, negated } => match (first, Integers::of(&columns[1])?) {
                (Integers::Narrow(left), Integers::Narrow(right)) => {
                    (Kernels::best().compare(&left, *relation, &right), *negated)
                }
                (Integers::Wide(left), Integers::Wide(right)) => {
                    (Kernels::best().compare(&left, *relation, &right), *negated)
                }
                _ => return None,
            },
        };
        Some(
            columns
                .iter()
                .fold(if negated { !&passing } else { passing }, |passing, column| without_nulls(passing, column)),
        )
    }
}

/// A column's values as plain integers.
pub(super) enum Integers {
    Narrow(ScalarBuffer<i32>),
    Wide(ScalarBuffer<i64>),
    /// Large decimals, clamped to 64 bits: still in order against any constant strictly inside.
    Clamped(Vec<i64>),
}

impl Integers {
    pub(super) fn of(array: &dyn Array) -> Option<Self> {
        let data = array.to_data();
        let buffer = || data.buffers()[0].clone();
        Some(match array.data_type() {
            DataType::Int32 | DataType::Date32 => Self::Narrow(ScalarBuffer::new(buffer(), data.offset(), data.len())),
            DataType::Int64 | DataType::Decimal64(..) | DataType::Time64(_) | DataType::Timestamp(..) => {
                Self::Wide(ScalarBuffer::new(buffer(), data.offset(), data.len()))
            }
            DataType::Decimal128(precision, _) => {
                let values = array.as_primitive::<Decimal128Type>().values().iter();
                let clamped: Vec<_> =
                    values.map(|value| (*value).clamp(i64::MIN.into(), i64::MAX.into()) as i64).collect();
                if *precision <= 18 { Self::Wide(clamped.into()) } else { Self::Clamped(clamped) }
            }
            _ => return None,
        })
    }

    fn can_tell(&self, constant: i128) -> bool {
        !matches!(self, Self::Clamped(_)) || constant.unsigned_abs() < i64::MAX as u128
    }

    pub(super) fn between(&self, low: i128, high: i128) -> Option<BooleanBuffer> {
        fn run<T: fearless_simd::SimdIntElement>(
            values: &[T],
            low: i128,
            high: i128,
            (min, max): (T, T),
        ) -> BooleanBuffer {
            // An end that the type cannot hold is either no limit, or leaves nothing.
            let (low, high) = (
                T::try_from(low).ok().or((low < 0).then_some(min)),
                T::try_from(high).ok().or((high > 0).then_some(max)),
            );
            low.zip(high).map_or_else(
                || BooleanBuffer::new_unset(values.len()),
                |(low, high)| Kernels::best().between(values, low, high),
            )
        }
        let is_told = (low == i128::MIN || self.can_tell(low)) && (high == i128::MAX || self.can_tell(high));
        is_told.then(|| match self {
            Self::Narrow(values) => run(values, low, high, (i32::MIN, i32::MAX)),
            Self::Wide(values) => run(values, low, high, (i64::MIN, i64::MAX)),
            Self::Clamped(values) => run(values, low, high, (i64::MIN, i64::MAX)),
        })
    }

    fn one_of(&self, list: &[i128]) -> Option<BooleanBuffer> {
        fn run<T: fearless_simd::SimdIntElement>(values: &[T], list: &[i128]) -> BooleanBuffer {
            Kernels::best().one_of(values, &list.iter().filter_map(|item| T::try_from(*item).ok()).collect::<Vec<_>>())
        }
        list.iter().all(|item| self.can_tell(*item)).then(|| match self {
            Self::Narrow(values) => run(values, list),
            Self::Wide(values) => run(values, list),
            Self::Clamped(values) => run(values, list),
        })
    }
}

/// Which of `codes` name a dictionary entry whose bit is set in `passing`.
pub(super) fn codes_passing(codes: &[i32], passing: &BooleanBuffer) -> BooleanBuffer {
    /// Up to this many comparisons beat a lookup.
    const FEW: usize = 8;
    let list = |entries: &BooleanBuffer| entries.set_indices().map(|code| code as i32).collect::<Vec<_>>();
    match passing.count_set_bits() {
        ..=FEW => Kernels::best().one_of(codes, &list(passing)),
        count if passing.len() - count <= FEW => !&Kernels::best().one_of(codes, &list(&!passing)),
        _ => Kernels::best().in_bitmap(codes, 0, &passing.bit_chunks().iter_padded().collect::<Vec<_>>()),
    }
}

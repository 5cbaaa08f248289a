//! Deciding from statistics which parts of a table a filter may match.
//!
//! Everything here may err only by keeping too much. A missing statistic proves nothing, bounds
//! say nothing of NaN, and a bound need not be a stored value.

mod bounds;
pub mod parquet_zones;
pub(crate) mod uuid_order;

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

pub use bounds::{Bounds, Zone};

use crate::Value;

/// A filter with its negations pushed into the leaves. It holds for every row that the query wants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Predicate {
    /// True when empty.
    All(Vec<Predicate>),
    /// False when empty.
    Any(Vec<Predicate>),
    Field(i32, Test),
}

/// A test of one value in SQL's order: NaN equals itself and is above every number, and -0 is 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Test {
    IsNull,
    IsNotNull,
    Compare(Comparison, Value),
    /// The values are sorted.
    In(Vec<Value>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

impl Test {
    pub fn one_of(mut values: Vec<Value>) -> Self {
        values.sort();
        values.dedup();
        Self::In(values)
    }
}

impl Predicate {
    pub const TRUE: Self = Self::All(Vec::new());
    pub const FALSE: Self = Self::Any(Vec::new());

    pub fn is_true(&self) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(Self::is_true),
            Self::Any(parts) => parts.iter().any(Self::is_true),
            Self::Field(..) => false,
        }
    }

    /// Replaces each leaf.
    pub fn map_tests(&self, replace: &mut impl FnMut(i32, &Test) -> Self) -> Self {
        match self {
            Self::All(parts) => Self::All(parts.iter().map(|part| part.map_tests(replace)).collect()),
            Self::Any(parts) => Self::Any(parts.iter().map(|part| part.map_tests(replace)).collect()),
            Self::Field(id, test) => replace(*id, test),
        }
    }

    /// Combines the verdicts that `leaf` gives on `count` things; `None` keeps them all.
    pub fn evaluate(&self, count: usize, leaf: &mut impl FnMut(i32, &Test) -> Option<BooleanBuffer>) -> BooleanBuffer {
        match self {
            Self::All(parts) => {
                let verdicts = parts.iter().filter_map(|part| match part {
                    Self::Field(id, test) => leaf(*id, test),
                    other => Some(other.evaluate(count, leaf)),
                });
                verdicts.reduce(|kept, own| &kept & &own).unwrap_or_else(|| BooleanBuffer::new_set(count))
            }
            Self::Any(parts) => {
                parts.iter().fold(BooleanBuffer::new_unset(count), |kept, part| &kept | &part.evaluate(count, leaf))
            }
            Self::Field(id, test) => leaf(*id, test).unwrap_or_else(|| BooleanBuffer::new_set(count)),
        }
    }

    /// Which of `count` zones may hold a matching row, given each field's bounds in them.
    pub fn may_match(&self, count: usize, mut bounds: impl FnMut(i32) -> Option<Arc<Bounds>>) -> BooleanBuffer {
        self.evaluate(count, &mut |id, test| Some(bounds(id)?.may_pass(test)))
    }
}

//! The functions that are DataFusion's, and our `sum`. Each is known by comparing it with the function itself, so a
//! new name upstream changes nothing here.

use std::sync::{Arc, LazyLock};

use datafusion::functions::{core, crypto, encoding, string, unicode};
use datafusion::functions_aggregate as aggregate;
use datafusion::functions_window as window;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowFunctionDefinition, WindowUDF};

use super::{Failure, Properties};
use crate::kernel::function_of;
use crate::sum::sum;
use crate::window::unframed;

static SCALARS: LazyLock<Vec<(Arc<ScalarUDF>, Properties)>> = LazyLock::new(|| {
    let of_text = Properties::TOTAL.converting();
    vec![
        (core::coalesce(), Properties::INFALLIBLE.passing_on()),
        (core::named_struct(), Properties::INFALLIBLE.passing_on()),
        (core::greatest(), Properties::INFALLIBLE),
        (core::least(), Properties::INFALLIBLE),
        (core::overlay(), Properties::UNKNOWN.converting()),
        (unicode::character_length(), of_text),
        (unicode::initcap(), of_text),
        (unicode::reverse(), of_text),
        (unicode::left(), of_text),
        (unicode::right(), of_text),
        (unicode::strpos(), Properties::TOTAL),
        (unicode::translate(), Properties::TOTAL),
        (string::octet_length(), of_text),
        (string::ascii(), of_text),
        (string::btrim(), of_text),
        (string::ltrim(), of_text),
        (string::rtrim(), of_text),
        (string::starts_with(), of_text),
        (crypto::md5(), of_text),
        (crypto::sha224(), Properties::TOTAL),
        (crypto::sha256(), Properties::TOTAL),
        (crypto::sha384(), Properties::TOTAL),
        (crypto::sha512(), Properties::TOTAL),
        (encoding::encode(), Properties::INFALLIBLE),
    ]
});

/// Of any scalar function, whether a kernel or not.
pub fn properties_of(function: &ScalarUDF) -> Properties {
    let borrowed = || SCALARS.iter().find(|(known, _)| **known == *function).map(|(_, properties)| *properties);
    function_of(function).map(|own| own.properties).or_else(borrowed).unwrap_or(Properties::UNKNOWN)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateKind {
    Count,
    Sum,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    BitAnd,
    BitOr,
    BitXor,
    VarPop,
    VarSamp,
    StddevPop,
    StddevSamp,
    Corr,
    CovarPop,
    CovarSamp,
    RegrSlope,
    RegrIntercept,
    ArrayAgg,
    FirstValue,
}

/// In the order of [`AggregateKind`], each with its name in SQL.
static AGGREGATES: LazyLock<[(AggregateKind, &str, Arc<AggregateUDF>); 20]> = LazyLock::new(|| {
    use AggregateKind::*;
    [
        (Count, "count", aggregate::count::count_udaf()),
        (Sum, "sum", sum()),
        (Min, "min", aggregate::min_max::min_udaf()),
        (Max, "max", aggregate::min_max::max_udaf()),
        (BoolAnd, "bool_and", aggregate::bool_and_or::bool_and_udaf()),
        (BoolOr, "bool_or", aggregate::bool_and_or::bool_or_udaf()),
        (BitAnd, "bit_and", aggregate::bit_and_or_xor::bit_and_udaf()),
        (BitOr, "bit_or", aggregate::bit_and_or_xor::bit_or_udaf()),
        (BitXor, "bit_xor", aggregate::bit_and_or_xor::bit_xor_udaf()),
        (VarPop, "var_pop", aggregate::variance::var_pop_udaf()),
        (VarSamp, "var_samp", aggregate::variance::var_samp_udaf()),
        (StddevPop, "stddev_pop", aggregate::stddev::stddev_pop_udaf()),
        (StddevSamp, "stddev_samp", aggregate::stddev::stddev_udaf()),
        (Corr, "corr", aggregate::correlation::corr_udaf()),
        (CovarPop, "covar_pop", aggregate::covariance::covar_pop_udaf()),
        (CovarSamp, "covar_samp", aggregate::covariance::covar_samp_udaf()),
        (RegrSlope, "regr_slope", aggregate::regr::regr_slope_udaf()),
        (RegrIntercept, "regr_intercept", aggregate::regr::regr_intercept_udaf()),
        (ArrayAgg, "array_agg", aggregate::array_agg::array_agg_udaf()),
        (FirstValue, "any_value", aggregate::first_last::first_value_udaf()),
    ]
});

impl AggregateKind {
    pub fn of(function: &AggregateUDF) -> Option<Self> {
        AGGREGATES.iter().find(|(.., known)| **known == *function).map(|(kind, ..)| *kind)
    }

    /// Stored rollups know their states by it.
    pub fn sql_name(self) -> &'static str {
        AGGREGATES[self as usize].1
    }

    pub fn function(self) -> Arc<AggregateUDF> {
        AGGREGATES[self as usize].2.clone()
    }

    pub fn properties(self) -> Properties {
        match self {
            Self::Count => Properties::INFALLIBLE.converting(),
            Self::Sum => Properties::UNKNOWN.failing(Failure::Overflow),
            Self::ArrayAgg | Self::FirstValue => Properties::INFALLIBLE.passing_on(),
            _ => Properties::INFALLIBLE,
        }
    }

    /// The function that makes its result from those of several parts of the rows.
    pub fn merging(self) -> Option<Self> {
        match self {
            Self::Count | Self::Sum => Some(Self::Sum),
            Self::Min | Self::Max | Self::BoolAnd | Self::BoolOr | Self::BitAnd | Self::BitOr | Self::BitXor => {
                Some(self)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
    Aggregate(AggregateKind),
}

static WINDOWS: LazyLock<[(WindowKind, Arc<WindowUDF>); 11]> = LazyLock::new(|| {
    use WindowKind::*;
    [
        (RowNumber, window::row_number::row_number_udwf()),
        (Rank, window::rank::rank_udwf()),
        (DenseRank, window::rank::dense_rank_udwf()),
        (PercentRank, window::rank::percent_rank_udwf()),
        (CumeDist, window::cume_dist::cume_dist_udwf()),
        (Ntile, window::ntile::ntile_udwf()),
        (Lag, window::lead_lag::lag_udwf()),
        (Lead, window::lead_lag::lead_udwf()),
        (FirstValue, window::nth_value::first_value_udwf()),
        (LastValue, window::nth_value::last_value_udwf()),
        (NthValue, window::nth_value::nth_value_udwf()),
    ]
});

impl WindowKind {
    pub fn of(function: &WindowFunctionDefinition) -> Option<Self> {
        match unframed(function) {
            WindowFunctionDefinition::AggregateUDF(own) => AggregateKind::of(own).map(Self::Aggregate),
            WindowFunctionDefinition::WindowUDF(own) => {
                WINDOWS.iter().find(|(_, known)| known == own).map(|(kind, _)| *kind)
            }
        }
    }

    pub fn heeds_frame(self) -> bool {
        matches!(self, Self::Aggregate(_) | Self::FirstValue | Self::LastValue | Self::NthValue)
    }

    pub fn properties(self) -> Properties {
        match self {
            Self::Aggregate(kind) => kind.properties(),
            Self::Lag | Self::Lead | Self::FirstValue | Self::LastValue | Self::NthValue => {
                Properties::INFALLIBLE.passing_on()
            }
            _ => Properties::INFALLIBLE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_aggregate_and_window_function_is_told_from_the_others() {
        for (kind, ..) in AGGREGATES.iter() {
            assert_eq!(AggregateKind::of(&kind.function()), Some(*kind));
        }
        for (kind, function) in WINDOWS.iter() {
            assert_eq!(WindowKind::of(&function.clone().into()), Some(*kind));
        }
        assert_eq!(AggregateKind::of(&aggregate::sum::sum_udaf()), None);
    }
}

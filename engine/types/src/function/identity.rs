//! What a kernel computes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::SqlType;
use crate::arithmetic::Operation;
use crate::datetime::Zone;
use crate::datetime::fields::Field;
use crate::datetime::interval::Unit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// Of numbers, dates, times or intervals.
    Arithmetic(Operation),
    Negate,
    /// A midnight plus a time of day.
    AddTime,
    /// A conversion that Arrow's cast would get wrong. Without `may_cut`, text that is too long is an error.
    Cast {
        from: SqlType,
        to: SqlType,
        may_cut: bool,
    },
    /// The text that a client would see, where a cast gives another.
    Print(SqlType),
    ToJson(SqlType),
    /// Maps every NaN to one, and -0 to 0.
    FloatKey,
    /// What stands for any other value that does not compare as it is stored.
    SortKey,
    Extract(Field),
    /// `date_trunc` of a timestamp, by this zone's calendar.
    Truncate(Unit, Zone),
    /// To this many digits after the seconds.
    RoundTime(u8),
    /// With a constant pattern of plain pieces between `%`.
    Like,
    /// Respells a `LIKE` pattern that has this escape character.
    LikeEscape(Option<char>),
    /// Turns a `SIMILAR TO` pattern that has this escape character into a regular expression.
    SimilarEscape(Option<char>),
    Regex {
        ignore_case: bool,
    },
    JoinTexts,
    JsonOperator {
        symbol: String,
        left: SqlType,
    },
    Array,
    /// An array's elements, in one dimension.
    Flatten,
    Subscript,
    Row,
    /// A struct's field, by position.
    Field(usize),
    Map,
    /// A map's keys (0) or values (1).
    MapPart(usize),
    /// Its argument, which the optimiser cannot see into.
    Unchanged,
    /// Any other function that SQL calls by `name`, and whose value only its arguments and the time zone decide.
    /// `variant` tells its kernels apart, where their arguments do not.
    Builtin {
        name: String,
        variant: Option<String>,
    },
    /// What a variance sums.
    Square(SquareTerm),
    /// What `sum(DISTINCT)` makes of an array of the distinct values.
    ArraySum,
    /// The values of `generate_series`, as an array.
    Series,
    /// A number that no numeric holds. Its argument has the digits.
    HugeLiteral,
    /// Stands for each element of an array, until the binder unnests it.
    SetElement,
    /// Stands for `GROUPING(...)`, until its query's groups are known.
    Grouping,
    /// Known only to whoever made it, so it stays in this process. `variant` must spell out whatever the closure
    /// captures that can differ within a statement.
    Opaque {
        name: String,
        variant: Option<String>,
    },
}

/// The square of a wide numeric is summed in three terms.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SquareTerm {
    Whole,
    Low,
    Middle,
    High,
}

impl Identity {
    pub fn opaque(name: impl Into<String>) -> Self {
        Self::Opaque { name: name.into(), variant: None }
    }

    /// For one of several kernels with this name.
    pub fn variant_of(name: impl Into<String>, variant: impl fmt::Display) -> Self {
        Self::Opaque { name: name.into(), variant: Some(variant.to_string()) }
    }
}

/// The label in plans. DataFusion names columns by it, so it has every parameter.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cast { from, to, may_cut: true } => return write!(f, "cast[{from} as {to}]"),
            Self::Cast { from, to, may_cut: false } => return write!(f, "assign[{from} as {to}]"),
            Self::Print(ty) => return write!(f, "print[{ty}]"),
            Self::ToJson(ty) => return write!(f, "to_json[{ty}]"),
            Self::Extract(field) => return write!(f, "extract_{field}"),
            Self::Truncate(unit, zone) => return write!(f, "date_trunc_{unit}[{zone}]"),
            Self::RoundTime(digits) => return write!(f, "round_time[{digits}]"),
            Self::LikeEscape(escape) => return write!(f, "like_escape[{}]", String::from_iter(escape)),
            Self::SimilarEscape(escape) => return write!(f, "similar_escape[{}]", String::from_iter(escape)),
            Self::JsonOperator { symbol, left } => return write!(f, "json[{symbol} {left}]"),
            Self::Field(position) => return write!(f, "field[{position}]"),
            Self::Builtin { name, variant } | Self::Opaque { name, variant } => match variant {
                Some(variant) => return write!(f, "{name}[{variant}]"),
                None => name,
            },
            Self::Arithmetic(operation) => operation.name(),
            Self::Negate => "negate",
            Self::AddTime => "add_time",
            Self::FloatKey => "float_key",
            Self::SortKey => "sort_key",
            Self::Like => "like",
            Self::Regex { ignore_case: false } => "regex_match",
            Self::Regex { ignore_case: true } => "regex_imatch",
            Self::JoinTexts => "join_text",
            Self::Array => "array",
            Self::Flatten => "flatten",
            Self::Subscript => "subscript",
            Self::Row => "row",
            Self::Map => "map",
            Self::MapPart(0) => "map_keys",
            Self::MapPart(_) => "map_values",
            Self::Unchanged => "as_is",
            Self::Square(term) => ["square", "square_low", "square_middle", "square_high"][*term as usize],
            Self::ArraySum => "sum_of_array",
            Self::Series => "generate_series",
            Self::HugeLiteral => "numeric_literal",
            Self::SetElement => "set",
            Self::Grouping => "grouping",
        })
    }
}

//! PostgreSQL's semantics: its types, their text and binary forms, casts, operators, functions and `pg_catalog`.
//!
//! The binder builds every expression from these, before any optimiser rule runs. Each [`SqlType`] has one Arrow type,
//! and a `Typed` expression always evaluates to the Arrow type of its SQL type.
//!
//! [`coerce`] chooses implicit conversions, and [`cast`] performs them. [`functions`] and [`aggregates`]
//! resolve calls. A scalar function of ours is a [`kernel`], whose [`function`] tells the optimiser what it
//! may assume. Where Arrow's order or equality is not PostgreSQL's, values are compared by a key from [`compare`].

pub mod aggregates;
pub mod arithmetic;
pub mod binary;
pub mod cast;
pub mod catalog;
pub mod coerce;
pub mod compare;
mod context;
pub mod datetime;
mod decimal;
pub mod dimensions;
mod double_double;
pub mod function;
pub mod functions;
pub mod input;
pub mod json;
pub mod json_values;
pub mod kernel;
pub mod nested;
pub mod numeric;
pub mod numeric_text;
pub mod ordered_sets;
pub mod output;
pub mod pattern;
mod powers;
mod quotients;
mod regression;
pub mod repeated;
pub mod rules;
pub mod stored;
pub mod stored_values;
mod struct_fields;
pub mod sum;
mod template;
mod typed;
mod types;
pub mod unparse;
mod variance;
pub mod window;

pub use context::{Assignments, Connections, Context, Notices, OpenCursor};
pub use typed::{Typed, integer_of};
pub use types::{BUILTINS, quote_name};
pub use types::{Numeric, ObjectKind, SqlType, VectorKind};

//! What every part of the engine shares. Nothing here knows SQL's types or plans.
//!
//! - An [`Error`] always has a SQLSTATE, and keeps it when it passes through a `DataFusionError`.
//! - `interrupt` cancels a statement. Cancellation is cooperative, and the first reason given is the one reported.
//! - `memory` accounts for memory, and decides when operators spill.
//! - `access` has roles, grants, policies and masks. A rule that is missing or dangling denies.

pub mod access;
pub mod columns;
pub mod cpu_time;
pub mod error;
pub mod interrupt;
pub mod memory;
pub mod options;
mod syntax_error;
pub mod units;
pub mod words;

pub use error::{Error, Result, SqlState};
pub use options::{ClusterAccess, Options, Workload};
pub use syntax_error::too_deep;

//! Materialized views, and answering from them.
//!
//! An aggregate over joins and filters is flattened into a [`block::Block`]. A view whose query is one
//! has a [`definition::Definition`]: its keys, and [`states`] that can be merged. [`matching`] restates a
//! query's block over those, and [`groups`] supplies them for any version of the base tables: a
//! snapshot of the view, plus the [`delta`] from the versions in that snapshot's [`record`]. A refresh
//! stores the same groups. A [`fingerprint`] tells whether a snapshot holds what its view means today.
//!
//! Everything here may err only by not using a rollup, or by refreshing it in full.

mod advice;
mod block;
mod buckets;
mod conditions;
mod definition;
mod delta;
mod fingerprint;
mod groups;
mod matching;
mod plans;
mod pooled_variance;
mod record;
mod refresh;
mod result_cache;
mod rewrite;
mod shape;
mod states;
mod status;
mod unparse;
mod verification;

pub use advice::advice;
pub use refresh::{Refresh, Reuse, Work, has_former_rows};
pub use result_cache::ResultCache;
pub use rewrite::{Rewriter, RollupUsage, Rollups};
pub use shape::Shape;
pub use status::status;

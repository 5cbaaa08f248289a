//! Distributed execution, with datafusion-distributed to move plans and rows.
//!
//! The coordinator binds, optimises and prunes as usual. `placement` finds the fragments of the plan that workers can
//! run, and broadcasts or shuffles their joins. `dispatch` sends those that are worth their cost. `gather` cuts each
//! into stages at its exchanges, with one task of each stage on every worker. A task travels as a `task_spec` of
//! logical operations and files, and the `worker` plans that as a server would, into pipelines.
//!
//! - Workers apply no access rules. Policies and masks are already in the plan, and a fence is planned apart there too.
//! - An expression is sent only if it is not volatile, and decodes to an equal one on the coordinator (`expressions`).
//! - Files are assigned by rendezvous hashing, so a worker that comes or goes does not move the others' files.
//! - A lost worker fails the whole run: no task is retried alone. `Dispatch::has_lost_a_worker` tells the caller.

mod channels;
mod dispatch;
mod expressions;
mod failure;
mod fragment;
mod gather;
mod members;
mod placement;
mod stage;
mod task_spec;
mod worker;

pub use dispatch::{Dispatch, Distribution};
pub(crate) use fragment::{FragmentOutline, FragmentRole};
pub(crate) use gather::GatherSummary;
pub use members::Members;
pub use task_spec::TaskSettings;
pub use worker::Worker;

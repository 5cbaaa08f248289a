//! Running a query on workers, with datafusion-distributed to move plans and rows.
//!
//! The coordinator binds, optimises and prunes as ever. `placement` then finds the parts of the plan that workers can
//! run, and `gather` cuts each into stages at its exchanges. A stage travels as a `task_spec` of operations and files. The
//! `worker` turns that into a logical plan again, and plans it as a server would, so it runs on the tuned path.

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

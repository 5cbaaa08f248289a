//! What is kept of each statement, and what holds it back: the log and the audit trail, workloads,
//! replay and contracts. Who may see what is in `access`.

mod activity;
mod audit;
mod contracts;
mod dependencies;
mod digest;
mod evidence;
mod export;
mod log;
mod metrics;
mod record;
pub(crate) mod replay;
mod tables;
mod trace;
mod workloads;

pub(crate) use activity::{Activities, Activity};
pub(crate) use audit::{Event, EventKind};
pub(crate) use digest::Digest;
pub(crate) use evidence::Evidence;
pub(crate) use export::export;
pub(crate) use log::QueryLog;
pub(crate) use record::{Record, ReplayContext, Route, State};
pub(crate) use tables::{system_table, whole};
pub(crate) use trace::{Entry, Trace};
pub(crate) use workloads::{Queue, Slot};

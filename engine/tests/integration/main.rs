//! The engine through its public interface. What plain SQL can show is in `sqllogictests`.
#![cfg(test)]

mod checksums;
mod cluster;
mod copy;
mod faults;
mod files;
mod governance;
mod isolation;
mod join_search;
mod limits;
mod live;
mod memory;
mod model;
mod optimizer;
mod pruning;
mod rollups;
mod scan;
mod stored;
mod support;
mod tuned;
mod upkeep;

//! The engine through its public interface. What plain SQL can show is in `sqllogictests`.
#![cfg(test)]

mod files;
mod limits;
mod pruning;
mod scan;
mod support;

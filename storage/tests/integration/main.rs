//! The storage layer through its public interface.
#![cfg(test)]

mod commits;
mod support;
mod writer;

//! The `tarn` binary, run as a user would run it.
#![cfg(test)]

mod command_line;
mod crashes;
mod protocol;
mod support;
mod wire;

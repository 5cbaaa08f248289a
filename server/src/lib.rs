//! The `tarn` command: the command line, PostgreSQL's wire protocol and HTTP, over `tarn-engine`.
//! There is no query logic here.
//!
//! This library exists so that tests can run a [`Server`] in their own process.

mod cli;
mod config;
mod demo;
mod drift;
mod http;
mod shell;
mod signals;
mod wire;
mod worker;

pub use cli::main;
pub use demo::load_tpch;
pub use wire::Server;

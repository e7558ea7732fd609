//! Tests that need root or an outside program. `cargo xtask test system` provides both.

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod apply;
mod cli;
mod datapath;
mod why;

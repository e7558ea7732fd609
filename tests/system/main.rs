//! Tests that need root or an outside program. `cargo xtask test suite` provides both.

#[path = "../fixtures/mod.rs"]
mod fixtures;
#[path = "../support/mod.rs"]
mod support;

mod agent;
mod apply;
mod capture;
mod check;
mod cli;
mod datapath;
mod nic;
mod why;

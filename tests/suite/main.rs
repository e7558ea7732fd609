//! The real binary on files. These tests need neither root nor any unusual program.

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

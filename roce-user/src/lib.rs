//! rocemark marks and counts RoCEv2 and TCP flows, and finds out which one is being slowed.
//!
//! The product is the `rocemark` command, and [`cli::main`] is this crate's whole interface. The
//! other modules are reachable only for its own tests, benchmark and fuzzers, and may change.
//!
//! Data moves one way: sources (`datapath`, `capture`, `host`, `config`) fill the model (`flows`,
//! `host::Snapshot`), `checks` turn that into findings, and `output` shows both.

pub mod cli;

#[doc(hidden)]
pub mod capture;
#[doc(hidden)]
pub mod checks;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod datapath;
#[doc(hidden)]
pub mod flows;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod netlink;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod synth;

mod agent;
mod allowance;
mod launch;
mod monitor;
mod render;
mod text;

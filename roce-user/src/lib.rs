//! rocemark marks and counts RoCEv2 and TCP flows, and finds out which one is being slowed.
//!
//! The product is the `rocemark` command, and [`cli::main`] is this crate's whole interface. The
//! other modules are reachable only for its own tests, benchmark and fuzzers, and may change.
//!
//! Data moves one way: `sources` fill the model of `roce-model`, `roce-diagnose` and `roce-audit`
//! turn that into findings, and `output` shows both. Whatever changes a packet, a job or a host's
//! settings is in `roce-enforce`.
#![forbid(unsafe_code)]

pub mod cli;

#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod pipeline;
#[doc(hidden)]
pub mod sources;
#[doc(hidden)]
pub mod synth;

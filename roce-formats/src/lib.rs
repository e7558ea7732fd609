//! Reads and writes files: captures, sFlow, the history, bundles and saved counters.
//!
//! All of it may come from outside. So nothing here needs root or `unsafe`, and nothing here judges:
//! a reader fills the model, and says what it could not read.

#![forbid(unsafe_code)]

pub mod archive;
pub mod bundle;
pub mod capture;
pub mod counter_dump;
pub mod history;
pub mod input;
pub mod mlnx_qos;
mod read_ahead;
pub mod stored;

pub use read_ahead::ReadAhead;

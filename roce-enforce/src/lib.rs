//! Everything that changes a packet, a host or a job.
#![deny(unsafe_code)]

pub mod apply;
pub mod configfs;
pub mod counter_sets;
pub mod datapath;
pub mod exec;
pub mod ib_core;
mod lock_holder;
pub mod privilege;

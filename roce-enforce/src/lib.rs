//! Everything that changes a packet, a host or a job.

pub mod apply;
pub mod datapath;
pub mod exec;

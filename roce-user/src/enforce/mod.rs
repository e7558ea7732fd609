//! Everything that changes a packet, a host or a job, or writes settings out.

pub mod apply;
pub mod datapath;
pub mod exec;
pub mod render;

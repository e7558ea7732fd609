//! Where evidence comes from.

pub mod capture;
pub mod host;
pub mod nic;

//! Which ports a command is about.

use super::Port;
use crate::policy::{Policy, matches_any};

#[derive(Clone, Debug, Default)]
pub struct PortFilter {
    /// Patterns of RDMA devices.
    pub exclude: Vec<String>,
    /// Patterns of interfaces or RDMA devices; with none, every port.
    pub only: Vec<String>,
}

impl PortFilter {
    /// All that `policy` does not exclude.
    pub fn of(policy: &Policy) -> Self {
        Self { exclude: policy.host.exclude.clone(), only: Vec::new() }
    }

    pub fn admits(&self, port: &Port) -> bool {
        self.only.is_empty() || port.names().any(|name| matches_any(&self.only, name))
    }

    /// For ports that were read elsewhere, where `exclude` has not kept any out yet.
    pub fn chooses(&self, port: &Port) -> bool {
        self.admits(port) && !matches_any(&self.exclude, &port.device)
    }
}

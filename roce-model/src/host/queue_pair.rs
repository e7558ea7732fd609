//! A queue pair of this host, and whose it is.

use std::net::IpAddr;
use std::sync::Arc;

use super::Raw;
use super::vocabulary::translate;
use crate::Values;
use crate::policy::{Dscp, Tos};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueuePair {
    pub device: Arc<str>,
    pub port: Option<u32>,
    pub qp: u32,
    pub kind: Option<&'static str>,
    /// The kernel's name for it, or [`Self::CLOSED`].
    pub state: &'static str,
    pub peer_qp: Option<u32>,
    pub peer: Option<IpAddr>,
    pub owner: Arc<Owner>,
    /// What the job asked for, and what the device forces instead.
    pub requested_tos: Option<Tos>,
    pub forced_tos: Option<Tos>,
    pub counters: Option<Raw>,
}

impl QueuePair {
    /// The state of one that the kernel no longer lists.
    pub const CLOSED: &str = "CLOSED";

    pub fn is_closed(&self) -> bool {
        self.state == Self::CLOSED
    }

    /// What its own counter set has counted.
    pub fn values(&self) -> Option<Values> {
        Some(translate(self.counters.as_ref()?, &[]))
    }

    pub fn tos(&self) -> Option<Tos> {
        self.forced_tos.or(self.requested_tos)
    }

    pub fn dscp(&self) -> Option<Dscp> {
        self.tos().map(Tos::dscp)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// `None` for the kernel, whose module is then named by `comm`.
    pub pid: Option<u32>,
    pub comm: Option<String>,
    pub container: Option<String>,
    /// The pod's UID.
    pub pod: Option<String>,
}

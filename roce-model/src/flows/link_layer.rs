//! Link-layer control traffic: pause frames and DCBX.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use roce_common::key::FlowKey;
use serde::{Deserialize, Serialize};

use super::Origin;
use crate::Span;

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// How a captured flow's first packet arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastHop {
    pub ttl: u8,
    pub sender: Option<Mac>,
}

/// Who sends pause frames. Pauses start at a host before they spread through switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pauser {
    Host(IpAddr),
    Unknown,
    Switch { facing: Option<IpAddr> },
}

/// The pause frames of one sender for one priority.
#[derive(Clone, Debug)]
pub struct Pause {
    pub origin: Arc<Origin>,
    pub sender: Mac,
    pub pauser: Pauser,
    /// `None` for link pause, which stops every priority.
    pub priority: Option<u8>,
    pub frames: u64,
    /// Frames that lifted the pause; they are not among `frames`.
    pub resumes: u64,
    pub paused: Duration,
    /// The longest pause without a break.
    pub longest: Duration,
    /// From the first frame to the end of the last pause.
    pub span: Option<Span>,
    /// The share of the time that was captured or watched.
    pub paused_ratio: Option<f64>,
    /// The share if the capture's few silences are steps of its clock.
    pub ratio_without_steps: Option<f64>,
    /// Frames with the stamp of the one before, which leaves no time for that one's pause.
    pub untimed: u64,
    /// Frames give their time in units of 512 bits, so `paused` depends on this.
    pub link_bits_per_second: u64,
    pub is_link_speed_assumed: bool,
    /// The flows, of any priority, that the paused host was sending when frames came. Sorted.
    pub held_back: Vec<FlowKey>,
}

/// A station's latest DCBX advertisement.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dcbx {
    pub origin: Arc<Origin>,
    pub sender: Mac,
    pub pfc: Option<Pfc>,
    pub ets: Option<Ets>,
    pub applications: Vec<Application>,
}

/// The PFC configuration in a DCBX advertisement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pfc {
    /// Whether it takes its neighbour's settings over its own.
    pub willing: bool,
    /// One bit for each lossless priority.
    pub enabled: u8,
}

/// The ETS configuration in a DCBX advertisement: each priority's class, and each class's share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ets {
    /// The traffic class of each priority.
    pub classes: [u8; 8],
    /// Per cent of the link for each traffic class.
    pub bandwidth: [u8; 8],
    /// The transmission selection algorithm of each traffic class.
    pub algorithms: [u8; 8],
}

impl Ets {
    pub const STRICT: u8 = 0;
    pub const SHARED: u8 = 2;
    pub const VENDOR: u8 = 255;

    /// Whether `priority` shares bandwidth by weight, and has a weight of nothing.
    pub fn starves(&self, priority: u8) -> bool {
        let class = usize::from(self.classes[usize::from(priority & 7)]);
        self.algorithms.get(class) == Some(&Self::SHARED) && self.bandwidth[class] == 0
    }
}

/// An entry of the application priority table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Application {
    pub selector: u8,
    pub protocol: u16,
    pub priority: u8,
}

impl Application {
    pub const UDP_PORT: u8 = 3;
    pub const ANY_PORT: u8 = 4;
    pub const DSCP: u8 = 5;
}

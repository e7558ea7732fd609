//! What sFlow tells besides its samples: what was lost of them, and what switches dropped.

use std::collections::BTreeMap;
use std::net::IpAddr;

/// One sender of numbered datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SubAgent {
    pub agent: IpAddr,
    pub id: u32,
}

/// How many of a sub-agent's datagrams and samples arrived, and how many were lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delivery {
    /// Those that arrived, each once.
    pub datagrams: u64,
    pub lost_datagrams: u64,
    pub duplicates: u64,
    pub restarts: u64,
    /// The gaps in the numbers of flow samples.
    pub lost_samples: u64,
    /// What the agent says that it had no resources to send.
    pub unsent_samples: u64,
    pub unsent_notices: u64,
}

/// What a dropped packet was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DroppedPacket {
    Roce,
    Other,
    Unknown,
}

/// What drop notices are counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Discard {
    pub victim: DroppedPacket,
    pub agent: IpAddr,
    /// Interface indexes. Zero is unknown, or for `output`, a drop on the way in.
    pub input: u32,
    pub output: u32,
    pub reason: u32,
}

/// Lost datagrams and samples by sub-agent, and the packets that switches reported as dropped.
#[derive(Clone, Debug, Default)]
pub struct SflowReport {
    pub deliveries: BTreeMap<SubAgent, Delivery>,
    pub discards: BTreeMap<Discard, u64>,
    /// Datagrams, samples and notices that came from more places than are followed.
    pub unfollowed: u64,
}

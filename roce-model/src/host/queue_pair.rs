//! A queue pair of this host.

use std::net::IpAddr;
use std::sync::Arc;

use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{CounterSet, EcnCounting, Owner};
use crate::policy::{Dscp, PortNames, Tos};
use crate::steering::Via;
use crate::{Metric, Span, Values};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueuePair {
    pub device: Arc<str>,
    pub port: Option<u32>,
    pub port_names: Option<Arc<PortNames>>,
    pub qp: u32,
    pub kind: Option<QpType>,
    pub state: QpState,
    pub peer_qp: Option<u32>,
    pub peer: Option<IpAddr>,
    pub owner: Arc<Owner>,
    /// What the job asked for, and what the device forces instead.
    pub requested_tos: Option<Tos>,
    pub forced_tos: Option<Tos>,
    pub connection: Option<Connection>,
    pub activity: Activity,
    /// The routers that it goes through, if steering knows its label.
    pub via: Option<Via>,
    /// The set that it counts into, alone or with others.
    pub counters: Option<Arc<CounterSet>>,
    pub ecn_counting: Option<EcnCounting>,
    /// Only the history tells.
    pub life: Option<Life>,
}

/// What a queue pair is doing now. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    /// How far its two PSNs have moved since the list before. They may have wrapped as well.
    pub advance: Option<u32>,
    /// Data packets, sent and received.
    pub packets_per_second: Option<f64>,
    pub src_port: Option<u16>,
    /// It has sent packets, and none has been acknowledged from one look to the next.
    pub is_stuck: Option<bool>,
}

/// What the driver was told of a queue pair's path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Connection {
    pub witness: Witness,
    pub tos: Tos,
    pub flow_label: u32,
    /// When, in seconds since the epoch.
    pub time: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Witness {
    /// The verbs kprobe saw the request.
    Verbs,
    /// It saw a command that went straight to mlx5 firmware.
    Devx,
    /// mlx5 firmware was asked later.
    Context,
}

/// When a queue pair was listed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Life {
    pub span: Span,
    /// Otherwise it was still there when the history ends.
    pub is_gone: bool,
    pub state_since: f64,
}

/// In the order of the kernel's `enum ib_qp_state`, and then two of our own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum QpState {
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Sqe,
    Err,
    /// The kernel no longer lists it.
    Closed,
    #[default]
    Unknown,
}

impl QpState {
    pub fn of(number: Option<u8>) -> Self {
        let of_kernel = &Self::VARIANTS[..=Self::Err as usize];
        number.and_then(|number| of_kernel.get(usize::from(number))).copied().unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl QueuePair {
    pub fn is_closed(&self) -> bool {
        self.state == QpState::Closed
    }

    /// Whether it has a peer, and is still there.
    pub fn is_flow(&self) -> bool {
        self.peer_qp.is_some() && !self.is_closed()
    }

    /// For ranking: how many packets it has moved lately, as far as its PSNs tell.
    pub fn busyness(&self) -> u32 {
        self.activity.advance.unwrap_or(0)
    }

    /// What its own counter set has counted. One that it shares says nothing of it alone.
    pub fn values(&self) -> Option<&Values> {
        self.counters.as_ref().filter(|set| set.queue_pairs == 1).map(|set| &set.values)
    }

    /// Its part of what its counter set has counted, taken as even. It is for sorting.
    pub fn estimate(&self, metrics: &[Metric]) -> u64 {
        let Some(set) = &self.counters else { return 0 };
        set.values.sum(metrics).unwrap_or(0).div_ceil(set.queue_pairs.max(1) as u64)
    }

    pub fn tos(&self) -> Option<Tos> {
        self.forced_tos.or(self.given_tos())
    }

    /// What the driver got, before any device-wide class.
    pub fn given_tos(&self) -> Option<Tos> {
        self.connection.map(|connection| connection.tos).or(self.requested_tos)
    }

    /// Whether that differs from what the job asked for. Only the verbs kprobe can tell.
    pub fn is_rewritten(&self) -> Option<bool> {
        Some(self.connection?.tos != self.requested_tos?)
    }

    /// How its class is known, in one word.
    pub fn seen_by(&self) -> Option<&'static str> {
        let by_core_probe = self.requested_tos.and(Some("probe"));
        self.connection.map(|connection| connection.witness.into()).or(by_core_probe)
    }

    pub fn is_devx(&self) -> bool {
        self.connection.is_some_and(|connection| connection.witness == Witness::Devx)
    }

    pub fn dscp(&self) -> Option<Dscp> {
        self.tos().map(Tos::dscp)
    }
}

/// In the order of the kernel's `enum ib_qp_type`, which has no name for 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum QpType {
    Smi,
    Gsi,
    Rc,
    Uc,
    Ud,
    RawIpv6,
    RawEthertype,
    Unknown,
    RawPacket,
    XrcIni,
    XrcTgt,
    /// Any that a driver defines.
    Driver,
}

impl QpType {
    pub fn of(number: Option<u8>) -> Self {
        let known = number.and_then(|number| Self::VARIANTS.get(usize::from(number)));
        known.copied().unwrap_or(Self::Driver)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

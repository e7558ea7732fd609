//! Two RC queue pairs of this process that are connected to each other.

use anyhow::Result;
use roce_linux::verbs::{Connection, Destination};
use roce_model::policy::Tos;

use crate::sources::probe::Rail;

/// Each is one small packet.
pub const SAMPLES: usize = 8;
const SAMPLE_BYTES: usize = 64;
/// It stands out from a quiet port's own traffic, and takes a 100G link a tenth of a millisecond.
pub const BURST_BYTES: usize = 1 << 20;
/// It fits Ethernet's usual MTU, so that a short one on the way costs no retries.
const MOST_MTU: u32 = 1024;
const LEAST_MTU: u32 = 256;

/// What a queue pair or an address handle asks for.
#[derive(Clone, Copy)]
pub struct Class {
    pub tos: Tos,
    pub priority: u8,
}

impl Class {
    /// As a job that sets nothing.
    pub const NONE: Self = Self { tos: Tos(0), priority: 0 };

    pub fn towards(self, rail: &Rail) -> Destination {
        Destination { peer: rail.address, tos: self.tos.0, priority: self.priority, flow_label: 0 }
    }
}

pub struct Pair<'a> {
    pub from: &'a Rail,
    pub to: &'a Rail,
    sender: Connection,
    receiver: Connection,
}

impl<'a> Pair<'a> {
    pub fn connect(from: &'a Rail, to: &'a Rail, class: Class) -> Result<Self> {
        let open = |rail: &Rail| {
            Connection::open(&rail.port.device, rail.port.port.try_into()?, rail.gid_index)
        };
        let (mut sender, mut receiver) = (open(from)?, open(to)?);
        let mtu = [from, to].map(|rail| rail.port.roce_mtu().unwrap_or(LEAST_MTU));
        let mtu = mtu.into_iter().fold(MOST_MTU, u32::min);
        sender.connect(class.towards(to), receiver.remote(), mtu)?;
        receiver.connect(class.towards(from), sender.remote(), mtu)?;
        Ok(Self { from, to, sender, receiver })
    }

    pub fn sender_qp(&self) -> u32 {
        self.sender.remote().qp
    }

    pub fn receiver_qp(&self) -> u32 {
        self.receiver.remote().qp
    }

    pub fn send_samples(&mut self) -> Result<()> {
        (0..SAMPLES).try_for_each(|_| self.sender.write(self.receiver.remote(), SAMPLE_BYTES))
    }

    /// One write from the receiver, so that the sender has received something too.
    pub fn answer(&mut self) -> Result<()> {
        self.receiver.write(self.sender.remote(), SAMPLE_BYTES)
    }

    /// Each write waits for the last, so no more than one is ever in a switch's buffer.
    pub fn send_burst(&mut self) -> Result<()> {
        (0..BURST_BYTES / Connection::MAX_WRITE)
            .try_for_each(|_| self.sender.write(self.receiver.remote(), Connection::MAX_WRITE))
    }
}

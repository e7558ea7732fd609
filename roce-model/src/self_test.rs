//! What `probe self` saw of a port. It has no address, so none can reach the report.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::host::{Driver, Port};
use crate::policy::{Dscp, Tos};
use crate::values::PRIORITIES;

/// The ToS bytes with which some packets arrived. It is empty if none was seen.
pub type Arrived = BTreeSet<Tos>;

/// One port, as the sender.
#[derive(Clone, Debug)]
pub struct PortTest {
    /// The port's, unless that would give away an address or the host.
    pub name: String,
    pub nic: Nic,
    pub run: Result<Run, NotRun>,
}

/// What a port is, as a vendor would ask.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Nic {
    pub model: Option<String>,
    pub board_id: Option<String>,
    pub driver: Option<String>,
    pub driver_version: Option<String>,
    pub firmware: Option<String>,
    pub function: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotRun {
    Down,
    NoAddress,
    Error(String),
}

/// An RC connection from the port, and the datagrams that went the same way.
#[derive(Clone, Debug)]
pub struct Run {
    pub driver: &'static Driver,
    /// The class that its packets should have.
    pub dscp: Dscp,
    pub rewriting: Rewriting,
    /// What the verbs kprobe recorded that the kernel got.
    pub given: Option<Tos>,
    /// The device-wide class.
    pub forced: Option<Tos>,
    /// Whether the device also has such classes for some addresses.
    pub forces_by_address: bool,
    /// The priorities on which all of the port's links are known to slow down for CNPs.
    pub dcqcn: Option<u8>,
    /// The priorities with PFC on all of the port's links.
    pub pfc: Option<u8>,
    /// Without one, the port was connected to itself.
    pub way: Result<Way, Alone>,
    /// Why the connection carried nothing, if so.
    pub broken: Option<String>,
    /// By how much the sender's PSN moved in the kernel's list, or why that could not be read.
    pub psn_advance: Result<u32, String>,
    pub counter_set: SetReading,
}

/// Whether the verbs kprobe was to correct the connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rewriting {
    /// It asked for class 0. `status` may know a reason why the kprobe will not do it.
    Expected(Option<Defect>),
    /// It asked for the class itself, as a job under `exec` does.
    Absent(Absence),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    CannotWrite,
    Detached,
    NewDevice,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Absence {
    Observes,
    Lockdown,
    NoPrivilege,
    /// The kernel does not take the kprobe.
    Unavailable(String),
    Excluded,
    /// See [`Driver::takes_tos_as_dscp_before`].
    MisreadsTos,
    /// The policy lets this process keep class 0, or cannot tell.
    LeftByPolicy,
    /// What is attached cannot be read, and its notice does not say that it corrects this process.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alone {
    OnlyPort,
    /// No datagram got to another port and back.
    NoWay,
}

/// The way to another port of the node, and what arrived there.
#[derive(Clone, Debug)]
pub struct Way {
    /// See [`PortTest::name`].
    pub to: String,
    pub is_link_local: bool,
    /// Whether the two are known to have a cable each. Functions of one port talk inside the NIC.
    pub is_apart: bool,
    /// RC and UD that asked for another class, and that the kprobe left alone.
    pub controls: Arrived,
    /// UD that asked for the class and ECT(0) itself.
    pub marked: Arrived,
    /// UD that asked for class 0, where the kprobe's rewrite holds for datagrams.
    pub datagrams: Arrived,
    /// The connection's own.
    pub connection: Result<Captured, Blind>,
    pub burst: Option<Burst>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Captured {
    /// It is not empty.
    pub tos: Arrived,
    /// Those of their VLAN tags.
    pub priorities: BTreeSet<u8>,
}

/// Why the packets of a connection were not seen. Verbs show the header only of a datagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blind {
    NoSniffer,
    /// A sniffer would copy a job's traffic too.
    NotKnownQuiet,
    NoPrivilege,
    Refused(String),
    SawNothing,
}

/// The sender's physical counters around a burst on the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Burst {
    pub payload: u64,
    /// The bytes that the port sent on each priority meanwhile.
    pub sent: [u64; PRIORITIES],
    /// The bytes that it sent in a longer time before, on any.
    pub background: u64,
}

/// A counter set that was bound to the queue pair, which also received a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SetReading {
    /// The driver has none.
    Unsupported,
    Unreadable(String),
    /// By how much each of its counters rose.
    Rose(Vec<(String, u64)>),
}

/// The kind of queue pair that a result holds for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Transport {
    Rc,
    Ud,
}

impl Nic {
    pub fn of(port: &Port) -> Self {
        let port = port.clone();
        Self {
            driver: if port.is_software() { Some("rdma_rxe".into()) } else { port.driver },
            model: port.model,
            board_id: port.board_id,
            driver_version: port.driver_version,
            firmware: port.firmware,
            function: port.function,
        }
    }
}

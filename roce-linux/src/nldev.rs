//! RDMA netlink: queue pairs, connections and statistics.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;

use attribute::*;
use roce_model::host::{QpState, QpType, Raw};

use super::Root;
use crate::netlink::{ACK, Attributes, DUMP, ENDLESS, NetlinkMessage, Socket, u16_at};

/// The client's number, in the upper bits of a message's type.
const NLDEV: u16 = 5 << 10;
const MANUAL_MODE: u32 = 2;

mod command {
    pub const GET: u16 = 1;
    pub const SYS_GET: u16 = 6;
    pub const QP_GET: u16 = 10;
    pub const CM_ID_GET: u16 = 11;
    pub const PD_GET: u16 = 14;
    pub const GET_CHARDEV: u16 = 15;
    pub const STAT_SET: u16 = 16;
    pub const STAT_GET: u16 = 17;
    pub const STAT_DEL: u16 = 18;
    pub const QP_GET_RAW: u16 = 19;
    pub const CONTEXT_GET: u16 = 22;
    pub const STAT_GET_STATUS: u16 = 24;
}

pub mod attribute {
    pub const DEV_INDEX: u16 = 1;
    pub const DEV_NAME: u16 = 2;
    pub const PORT_INDEX: u16 = 3;
    pub const QP: u16 = 19;
    pub const QP_ENTRY: u16 = 20;
    pub const LQPN: u16 = 21;
    pub const RQPN: u16 = 22;
    pub const RQ_PSN: u16 = 23;
    pub const SQ_PSN: u16 = 24;
    pub const TYPE: u16 = 26;
    pub const STATE: u16 = 27;
    pub const PID: u16 = 28;
    pub const KERN_NAME: u16 = 29;
    pub const CM_ID: u16 = 30;
    pub const DST_ADDR: u16 = 34;
    pub const PD: u16 = 46;
    pub const PD_NUMBER: u16 = 60;
    pub const CONTEXT_NUMBER: u16 = 64;
    pub const NETNS_MODE: u16 = 66;
    pub const CHARDEV_TYPE: u16 = 69;
    pub const CHARDEV_NAME: u16 = 70;
    pub const STAT_MODE: u16 = 74;
    pub const STAT_RES: u16 = 75;
    pub const COUNTER: u16 = 77;
    pub const COUNTER_ENTRY: u16 = 78;
    pub const COUNTER_ID: u16 = 79;
    pub const HWCOUNTERS: u16 = 80;
    pub const HWCOUNTER_ENTRY: u16 = 81;
    pub const HWCOUNTER_NAME: u16 = 82;
    pub const HWCOUNTER_VALUE: u16 = 83;
    pub const RAW: u16 = 85;
    pub const CONTEXT: u16 = 86;
    pub const HWCOUNTER_INDEX: u16 = 94;
    pub const HWCOUNTER_DYNAMIC: u16 = 95;
}

/// A device's index and a port's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RdmaLink {
    pub device: u32,
    pub port: u32,
}

/// A queue pair as the kernel lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub port: Option<u32>,
    pub qp: u32,
    pub peer_qp: Option<u32>,
    pub kind: QpType,
    pub state: QpState,
    /// The next to be sent, and the next that is expected.
    pub send_psn: Option<u32>,
    pub receive_psn: Option<u32>,
    /// The thread that made it, while that lives (Linux 6.12, `fill_res_name_pid` in
    /// drivers/infiniband/core/nldev.c).
    pub thread: Option<u32>,
    pub module: Option<String>,
    pub protection_domain: Option<u32>,
}

/// A counter that is off unless someone turns it on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Optional {
    pub name: String,
    pub index: u32,
    pub is_enabled: bool,
}

/// A counter set as the kernel lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedSet {
    pub id: u32,
    /// Otherwise the kernel bound it, in the port's automatic mode.
    pub is_manual: bool,
    pub queue_pairs: Vec<u32>,
    pub counters: Raw,
}

fn request(command: u16, flags: u16) -> NetlinkMessage {
    NetlinkMessage::new(NLDEV | command, ACK | flags, &[])
}

impl RdmaLink {
    fn on(self, request: NetlinkMessage) -> NetlinkMessage {
        request.u32(DEV_INDEX, self.device).u32(PORT_INDEX, self.port)
    }

    pub fn status_request(self) -> NetlinkMessage {
        self.on(request(command::STAT_GET_STATUS, 0))
    }

    /// The list replaces the set of enabled counters.
    pub fn enable_request(self, indexes: &[u32]) -> NetlinkMessage {
        self.on(request(command::STAT_SET, 0)).nested(HWCOUNTERS, |list| {
            indexes.iter().fold(list, |list, index| list.u32(HWCOUNTER_INDEX, *index))
        })
    }

    /// Without a `set`, the queue pair gets a new one.
    pub fn bind_request(self, qp: u32, set: Option<u32>) -> NetlinkMessage {
        let manual = request(command::STAT_SET, 0).u32(STAT_MODE, MANUAL_MODE);
        let request = self.on(manual.u32(STAT_RES, QP.into())).u32(LQPN, qp);
        set.into_iter().fold(request, |request, set| request.u32(COUNTER_ID, set))
    }

    pub fn unbind_request(self, qp: u32, counter: u32) -> NetlinkMessage {
        self.on(request(command::STAT_DEL, 0).u32(STAT_MODE, MANUAL_MODE).u32(STAT_RES, QP.into()))
            .u32(COUNTER_ID, counter)
            .u32(LQPN, qp)
    }

    pub fn raw_context_request(self, qp: u32) -> NetlinkMessage {
        self.on(request(command::QP_GET_RAW, 0)).u32(LQPN, qp)
    }

    pub fn counter_sets_request(self) -> NetlinkMessage {
        self.on(request(command::STAT_GET, DUMP)).u32(STAT_RES, QP.into())
    }
}

/// What answers requests: the kernel, or in tests a model of it.
pub trait RdmaTransport: Send {
    fn ask(&mut self, request: &NetlinkMessage) -> io::Result<Vec<Vec<u8>>>;
}

impl RdmaTransport for Socket {
    fn ask(&mut self, request: &NetlinkMessage) -> io::Result<Vec<Vec<u8>>> {
        let answer = Socket::ask(self, request);
        if answer.as_ref().is_err_and(|error| error.kind() == ENDLESS) {
            *self = Socket::rdma()?;
        }
        answer
    }
}

pub const DEVICES: &str = "/sys/class/infiniband";

pub struct Rdma {
    /// One for each network namespace.
    transports: Vec<Box<dyn RdmaTransport>>,
    indexes: HashMap<String, u32>,
    /// By a device's index, its transport if that is not the first.
    routes: HashMap<u32, usize>,
}

impl Rdma {
    /// The socket holds `ib_core` for as long as it is open, so keep it only for one pass. Opening
    /// it loads that module, so there is none without a device: a driver may be restarting.
    pub fn open(root: &Root) -> Option<Self> {
        let socket = (root.is_live() && !root.list(DEVICES).is_empty()).then(Socket::rdma)?.ok()?;
        Self::over(Box::new(socket))
    }

    pub fn over(mut transport: Box<dyn RdmaTransport>) -> Option<Self> {
        let devices = transport.ask(&request(command::GET, DUMP)).ok()?;
        let indexes = devices
            .iter()
            .filter_map(|reply| {
                Attributes(reply).string(DEV_NAME).zip(Attributes(reply).u32(DEV_INDEX))
            })
            .collect();
        Some(Self { transports: vec![transport], indexes, routes: HashMap::new() })
    }

    /// Also reaches the devices of another network namespace, unless their names are taken. An
    /// index is unique on the node, and survives a move (Linux 6.12, core/device.c, `assign_name`).
    pub fn with(mut self, other: Self) -> Self {
        for (name, index) in other.indexes {
            let route = other.routes.get(&index).unwrap_or(&0);
            self.routes.insert(index, self.transports.len() + route);
            self.indexes.entry(name).or_insert(index);
        }
        self.transports.extend(other.transports);
        self
    }

    /// A socket answers only for the devices of its own namespace (`ib_device_get_by_index`).
    fn replies(&mut self, request: &NetlinkMessage) -> io::Result<Vec<Vec<u8>>> {
        let route = request.attributes().u32(DEV_INDEX).and_then(|index| self.routes.get(&index));
        self.transports[*route.unwrap_or(&0)].ask(request)
    }

    pub fn link(&self, device: &str, port: u32) -> Option<RdmaLink> {
        Some(RdmaLink { device: *self.indexes.get(device)?, port })
    }

    pub fn ask(&mut self, request: &NetlinkMessage) -> io::Result<Vec<u8>> {
        Ok(self.replies(request)?.pop().unwrap_or_default())
    }

    pub fn is_exclusive(&mut self) -> Option<bool> {
        Attributes(&self.ask(&request(command::SYS_GET, 0)).ok()?)
            .u8(NETNS_MODE)
            .map(|shared| shared == 0)
    }

    /// The name of a device's verbs device, such as uverbs0.
    pub fn verbs_file(&mut self, device: &str) -> Option<String> {
        let asked = request(command::GET_CHARDEV, 0).u32(DEV_INDEX, *self.indexes.get(device)?);
        Attributes(&self.ask(&asked.string(CHARDEV_TYPE, "uverbs")).ok()?).string(CHARDEV_NAME)
    }

    /// The entries of a table that a dump spreads over its replies.
    fn table<T>(
        &mut self,
        request: &NetlinkMessage,
        table: u16,
        entry: impl Fn(Attributes<'_>) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let replies = self.replies(request)?;
        Ok(replies
            .iter()
            .flat_map(|reply| Attributes(reply).nested(table).entries())
            .filter_map(entry)
            .collect())
    }

    pub fn queue_pairs(&mut self, device: u32) -> io::Result<Vec<Listed>> {
        self.table(&request(command::QP_GET, DUMP).u32(DEV_INDEX, device), QP, listed)
    }

    /// One of them. The list costs a firmware command for each.
    pub fn queue_pair(&mut self, link: RdmaLink, qp: u32) -> io::Result<Listed> {
        let reply = self.ask(&link.on(request(command::QP_GET, 0)).u32(LQPN, qp))?;
        listed(Attributes(&reply)).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// For each protection domain, a living thread of the process that has it: the one that made
    /// it, or the one that opened the device.
    pub fn domain_threads(&mut self, device: u32) -> io::Result<HashMap<u32, u32>> {
        let dump = |command| request(command, DUMP).u32(DEV_INDEX, device);
        let opened = |entry: Attributes<'_>| entry.u32(CONTEXT_NUMBER).zip(thread_of(entry));
        let openers: HashMap<u32, u32> =
            self.table(&dump(command::CONTEXT_GET), CONTEXT, opened)?.into_iter().collect();
        let domains = self.table(&dump(command::PD_GET), PD, |entry| {
            let opener = || openers.get(&entry.u32(CONTEXT_NUMBER)?).copied();
            entry.u32(PD_NUMBER).zip(thread_of(entry).or_else(opener))
        })?;
        Ok(domains.into_iter().collect())
    }

    /// What the firmware holds of a queue pair, in the driver's own format.
    pub fn raw_context(&mut self, link: RdmaLink, qp: u32) -> io::Result<Vec<u8>> {
        let reply = self.ask(&link.raw_context_request(qp))?;
        Ok(Attributes(&reply).get(RAW).unwrap_or_default().to_vec())
    }

    /// The peers of the queue pairs that RDMA CM connected.
    pub fn peers(&mut self, device: u32) -> io::Result<Vec<(u32, IpAddr)>> {
        self.table(&request(command::CM_ID_GET, DUMP).u32(DEV_INDEX, device), CM_ID, |entry| {
            let address = entry.get(DST_ADDR)?;
            let peer = match i32::from(u16_at(address, 0)?) {
                libc::AF_INET => IpAddr::from(*address.get(4..)?.first_chunk::<4>()?),
                libc::AF_INET6 => {
                    IpAddr::from(*address.get(8..)?.first_chunk::<16>()?).to_canonical()
                }
                _ => return None,
            };
            Some((entry.u32(LQPN)?, peer))
        })
    }

    /// Also the optional counters, which sysfs leaves out.
    pub fn port_counters(&mut self, link: RdmaLink) -> io::Result<Raw> {
        Ok(values(Attributes(&self.ask(&link.on(request(command::STAT_GET, 0)))?)))
    }

    pub fn optional_counters(&mut self, link: RdmaLink) -> io::Result<Vec<Optional>> {
        self.table(&link.status_request(), HWCOUNTERS, |entry| {
            Some(Optional {
                name: entry.string(HWCOUNTER_NAME)?,
                index: entry.u32(HWCOUNTER_INDEX)?,
                is_enabled: entry.u8(HWCOUNTER_DYNAMIC)? != 0,
            })
        })
    }

    /// Each of them is read from the firmware.
    pub fn counter_sets(&mut self, link: RdmaLink) -> io::Result<Vec<ListedSet>> {
        self.table(&link.counter_sets_request(), COUNTER, |entry| {
            Some(ListedSet {
                id: entry.u32(COUNTER_ID)?,
                is_manual: entry.u32(STAT_MODE) == Some(MANUAL_MODE),
                queue_pairs: entry.nested(QP).entries().filter_map(|qp| qp.u32(LQPN)).collect(),
                counters: values(entry),
            })
        })
    }
}

fn listed(entry: Attributes<'_>) -> Option<Listed> {
    Some(Listed {
        port: entry.u32(PORT_INDEX),
        qp: entry.u32(LQPN)?,
        peer_qp: entry.u32(RQPN).filter(|peer| *peer != 0),
        kind: QpType::of(entry.u8(TYPE)),
        state: QpState::of(entry.u8(STATE)),
        send_psn: entry.u32(SQ_PSN),
        receive_psn: entry.u32(RQ_PSN),
        thread: thread_of(entry),
        module: entry.string(KERN_NAME),
        protection_domain: entry.u32(PD_NUMBER),
    })
}

fn thread_of(entry: Attributes<'_>) -> Option<u32> {
    entry.u32(PID).filter(|thread| *thread != 0)
}

fn values(holder: Attributes<'_>) -> Raw {
    holder
        .nested(HWCOUNTERS)
        .entries()
        .filter_map(|entry| entry.string(HWCOUNTER_NAME).zip(entry.u64(HWCOUNTER_VALUE)))
        .collect()
}

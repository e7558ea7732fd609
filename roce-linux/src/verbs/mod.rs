//! Queue pairs on a RoCE port. An [`Endpoint`]'s are UD: they send with any class, and see the class
//! that arrives. A [`Connection`] is RC, as a job's is, and a [`Sniffer`] sees a port's frames.
#![expect(unsafe_code, reason = "libibverbs is a C library")]

pub mod abi;
mod completions;
mod connection;
mod device;
mod received;
mod sniffer;

use std::collections::HashMap;
use std::ffi::c_int;
use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};

use self::abi::{Opaque, Verbs};
pub use self::completions::CompletionTime;
use self::completions::{ClockSource, CompletionQueue};
pub use self::connection::{Connection, Remote};
use self::device::Device;
pub use self::device::device_names;
pub use self::received::Received;
use self::received::{HEADER_BYTES, KEPT_BYTES};
pub use self::sniffer::Sniffer;

const SLOT_BYTES: usize = HEADER_BYTES + 4096;
const RECEIVE_SLOTS: usize = 512;
const FEW_RECEIVE_SLOTS: usize = 16;
const SEND_SLOTS: usize = 64;
const MAX_ROUTES: usize = 8192;
/// An address handle keeps the MAC address that the next hop had when it was made.
const ROUTE_LIFE: Duration = Duration::from_secs(30);
const QKEY: u32 = 0x524f_4345;
const HOP_LIMIT: u8 = 64;
const SEND_TIMEOUT: Duration = Duration::from_secs(2);

/// Where a message goes, and how it is marked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Destination {
    pub peer: IpAddr,
    pub tos: u8,
    pub priority: u8,
    pub flow_label: u32,
}

/// Numbers an endpoint's sends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

pub struct Endpoint {
    verbs: &'static Verbs,
    port: u8,
    gid_index: u8,
    is_ipv4: bool,
    /// They come first in the memory, and the send slots after them.
    receive_slots: usize,
    device: Device,
    channel: *mut abi::Channel,
    completions: CompletionQueue,
    queue_pairs: Vec<*mut abi::IbvQp>,
    routes: HashMap<Destination, Opaque>,
    routes_since: Instant,
    free_slots: Vec<usize>,
    received: Vec<Received>,
    /// For each send slot.
    tickets: [Ticket; SEND_SLOTS],
    next_ticket: Ticket,
    departures: Vec<(Ticket, CompletionTime)>,
}

// SAFETY: libibverbs ties no object to a thread, and `&mut self` keeps out concurrent use.
unsafe impl Send for Endpoint {}

fn made<T>(object: *mut T, what: &str) -> Result<*mut T> {
    if object.is_null() {
        Err(io::Error::last_os_error()).context(format!("cannot {what}"))
    } else {
        Ok(object)
    }
}

fn done(code: c_int, what: &str) -> Result<()> {
    if code == 0 {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(code.abs())).context(format!("cannot {what}"))
    }
}

impl Destination {
    /// The way there from an entry of a port's GID table.
    fn attributes(self, port: u8, gid_index: u8) -> abi::AddressAttributes {
        let gid = match self.peer {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        abi::AddressAttributes {
            dgid: gid.octets(),
            flow_label: self.flow_label,
            sgid_index: gid_index,
            hop_limit: HOP_LIMIT,
            traffic_class: self.tos,
            sl: self.priority & 7,
            is_global: 1,
            port_num: port,
            ..Default::default()
        }
    }
}

impl Endpoint {
    /// `gid` is an index of the port's table, and its address.
    pub fn open(device: &str, port: u8, gid: (u8, IpAddr), queue_pairs: usize) -> Result<Self> {
        // An mlx5 with no free-running clock takes a timed completion queue, and then refuses a queue
        // pair on it (Linux 6.12, `get_ts_format` in drivers/infiniband/hw/mlx5/qp.c).
        let open = |timing| Self::open_with(device, port, gid, queue_pairs, RECEIVE_SLOTS, timing);
        open(ClockSource::ByNic).or_else(|_| open(ClockSource::None))
    }

    /// One queue pair for a few datagrams. It locks little memory.
    pub fn open_small(device: &str, port: u8, gid: (u8, IpAddr)) -> Result<Self> {
        Self::open_with(device, port, gid, 1, FEW_RECEIVE_SLOTS, ClockSource::None)
    }

    fn open_with(
        device: &str,
        port: u8,
        gid: (u8, IpAddr),
        queue_pairs: usize,
        receive_slots: usize,
        timing: ClockSource,
    ) -> Result<Self> {
        let verbs = abi::verbs()?;
        let bytes = (receive_slots + SEND_SLOTS) * SLOT_BYTES;
        let mut endpoint = Self {
            verbs,
            port,
            gid_index: gid.0,
            is_ipv4: gid.1.is_ipv4(),
            receive_slots,
            device: Device::open(device, bytes, abi::ACCESS_LOCAL_WRITE)?,
            channel: null_mut(),
            completions: CompletionQueue::NONE,
            queue_pairs: Vec::new(),
            routes: HashMap::new(),
            routes_since: Instant::now(),
            free_slots: (receive_slots..receive_slots + SEND_SLOTS).collect(),
            received: Vec::new(),
            tickets: [Ticket(0); SEND_SLOTS],
            next_ticket: Ticket(0),
            departures: Vec::new(),
        };
        let context = endpoint.device.context;
        // SAFETY: each call gets objects that the earlier ones made, and `drop` frees them.
        unsafe {
            endpoint.channel =
                made((verbs.create_comp_channel)(context), "make a completion channel")?;
            let depth = receive_slots + SEND_SLOTS;
            endpoint.completions =
                CompletionQueue::new(verbs, context, endpoint.channel, depth, timing)?;
        }
        for _ in 0..queue_pairs {
            endpoint.add_queue_pair(receive_slots.div_ceil(queue_pairs))?;
        }
        (0..receive_slots).try_for_each(|slot| endpoint.post_receive(slot))?;
        Ok(endpoint)
    }

    fn add_queue_pair(&mut self, receives: usize) -> Result<()> {
        let mut wanted = abi::InitAttributes {
            send_cq: self.completions.handle,
            recv_cq: self.completions.handle,
            cap: [SEND_SLOTS as u32, receives as u32, 1, 1, 0],
            qp_type: abi::QPT_UD,
            sq_sig_all: 1,
            ..Default::default()
        };
        // SAFETY: the domain and the completion queue are alive.
        let qp = made(
            unsafe { (self.verbs.create_qp)(self.device.domain, &raw mut wanted) },
            "make a UD queue pair",
        )?;
        self.queue_pairs.push(qp);
        for (qp_state, mask) in [
            (abi::QPS_INIT, abi::QP_PKEY_INDEX | abi::QP_PORT | abi::QP_QKEY),
            (abi::QPS_RTR, 0),
            (abi::QPS_RTS, abi::QP_SQ_PSN),
        ] {
            let mut attributes = abi::QpAttributes {
                qp_state,
                qkey: QKEY,
                port_num: self.port,
                ..Default::default()
            };
            // SAFETY: the queue pair was just made.
            let code =
                unsafe { (self.verbs.modify_qp)(qp, &raw mut attributes, abi::QP_STATE | mask) };
            done(code, "start a UD queue pair")?;
        }
        Ok(())
    }

    pub fn queue_pair_numbers(&self) -> Vec<u32> {
        // SAFETY: the queue pairs live as long as `self`.
        self.queue_pairs.iter().map(|qp| unsafe { (**qp).qp_num }).collect()
    }

    fn slot(&self, slot: usize) -> *mut u8 {
        self.device.at(slot * SLOT_BYTES)
    }

    fn entry(&self, slot: usize, length: usize) -> abi::ScatterEntry {
        self.device.entry(slot * SLOT_BYTES, length)
    }

    fn post_receive(&mut self, slot: usize) -> Result<()> {
        let entry = self.entry(slot, SLOT_BYTES);
        let mut request = abi::ReceiveRequest {
            wr_id: slot as u64,
            next: null_mut(),
            sg_list: &raw const entry,
            num_sge: 1,
        };
        let qp = self.queue_pairs[slot % self.queue_pairs.len()];
        // SAFETY: the slot is registered, and is not read until its completion.
        done(
            unsafe { ((*self.device.context).post_recv)(qp, &raw mut request, &mut null_mut()) },
            "post a receive",
        )
    }

    /// Sends `start`, filled up to `size` bytes. Any number picks one of the queue pairs.
    pub fn send(
        &mut self,
        queue_pair: usize,
        route: Destination,
        peer_qp: u32,
        start: &[u8],
        size: usize,
    ) -> Result<Ticket> {
        ensure!(
            start.len() <= size && size <= SLOT_BYTES - HEADER_BYTES,
            "{size} bytes do not fit a datagram"
        );
        let ah = self.address_handle(route)?;
        self.wait_for_slots(1)?;
        let slot = self.free_slots.pop().context("no send has completed")?;
        let entry = self.entry(slot, size);
        let mut request = abi::SendRequest {
            wr_id: slot as u64,
            sg_list: &raw const entry,
            num_sge: 1,
            opcode: abi::WR_SEND,
            ah,
            remote_qpn: peer_qp,
            remote_qkey: QKEY,
            ..Default::default()
        };
        let qp = self.queue_pairs[queue_pair % self.queue_pairs.len()];
        // SAFETY: the slot is free and large enough, and the handle stays until the send completes.
        let code = unsafe {
            // What an earlier peer was sent must not go out again.
            self.slot(slot).write_bytes(0, KEPT_BYTES);
            self.slot(slot).copy_from_nonoverlapping(start.as_ptr(), start.len());
            ((*self.device.context).post_send)(qp, &raw mut request, &mut null_mut())
        };
        done(code, "post a send").inspect_err(|_| self.free_slots.push(slot))?;
        let ticket = self.next_ticket;
        self.next_ticket.0 += 1;
        self.tickets[slot - self.receive_slots] = ticket;
        Ok(ticket)
    }

    /// When the sends that have completed since the last call left, if the NIC has timestamps.
    pub fn take_departures(&mut self) -> Vec<(Ticket, CompletionTime)> {
        std::mem::take(&mut self.departures)
    }

    fn address_handle(&mut self, route: Destination) -> Result<Opaque> {
        if self.routes.len() == MAX_ROUTES || self.routes_since.elapsed() > ROUTE_LIFE {
            self.wait_for_slots(SEND_SLOTS)?;
            self.forget_routes();
            self.routes_since = Instant::now();
        }
        if let Some(handle) = self.routes.get(&route) {
            return Ok(*handle);
        }
        let mut attributes = route.attributes(self.port, self.gid_index);
        // SAFETY: the domain is alive.
        let handle = unsafe { (self.verbs.create_ah)(self.device.domain, &raw mut attributes) };
        self.routes.insert(route, made(handle, "find the next hop")?);
        Ok(handle)
    }

    fn forget_routes(&mut self) {
        for (_, handle) in self.routes.drain() {
            // SAFETY: no send is under way, or their queue pairs are gone.
            unsafe { (self.verbs.destroy_ah)(handle) };
        }
    }

    fn wait_for_slots(&mut self, wanted: usize) -> Result<()> {
        let deadline = Instant::now() + SEND_TIMEOUT;
        while self.free_slots.len() < wanted {
            ensure!(
                Instant::now() < deadline,
                "the NIC does not send: its priority is paused, or its link is down"
            );
            self.wait(Duration::from_millis(10), None)?;
        }
        Ok(())
    }

    /// What has arrived. If nothing has, it waits up to `timeout`, or until `other` can be read.
    pub fn receive(
        &mut self,
        timeout: Duration,
        other: Option<BorrowedFd<'_>>,
    ) -> Result<Vec<Received>> {
        self.wait(if self.received.is_empty() { timeout } else { Duration::ZERO }, other)?;
        Ok(std::mem::take(&mut self.received))
    }

    fn wait(&mut self, timeout: Duration, other: Option<BorrowedFd<'_>>) -> Result<()> {
        // SAFETY: the completion queue and its channel live as long as `self`.
        let (code, channel) = unsafe {
            (
                ((*self.device.context).req_notify_cq)(self.completions.handle, 0),
                BorrowedFd::borrow_raw((*self.channel).fd),
            )
        };
        done(code, "ask for completions")?;
        if self.complete()? > 0 {
            return Ok(());
        }
        let mut files: Vec<_> = [channel]
            .into_iter()
            .chain(other)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        if poll(&mut files, Some(&timeout.try_into()?)).is_ok() && !files[0].revents().is_empty() {
            // SAFETY: an event is waiting, and is acknowledged at once.
            unsafe {
                done(
                    (self.verbs.get_cq_event)(self.channel, &mut null_mut(), &mut null_mut()),
                    "read an event",
                )?;
                (self.verbs.ack_cq_events)(self.completions.handle, 1);
            }
        }
        self.complete().map(drop)
    }

    /// Takes all completions, and returns their number.
    fn complete(&mut self) -> Result<usize> {
        let receive_slots = self.receive_slots;
        let is_receive = |slot| slot < receive_slots;
        // SAFETY: the queue and its context live as long as `self`.
        let batch = unsafe {
            self.completions.poll(self.device.context, self.receive_slots + SEND_SLOTS, is_receive)
        }?;
        for completion in &batch {
            ensure!(completion.status == 0, "a request ended with status {}", completion.status);
            let slot = completion.slot;
            if !is_receive(slot) {
                self.free_slots.push(slot);
                let ticket = self.tickets[slot - self.receive_slots];
                self.departures.extend(completion.stamp.map(|stamp| (ticket, stamp)));
                continue;
            }
            // SAFETY: the NIC has finished with the slot, which is larger than what is read.
            let bytes = unsafe { self.slot(slot).cast::<[u8; HEADER_BYTES + KEPT_BYTES]>().read() };
            self.received.push(Received::of(&bytes, completion, self.is_ipv4));
            self.post_receive(slot)?;
        }
        Ok(batch.len())
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let verbs = self.verbs;
        // SAFETY: each object is freed once, after all that refer to it. The device goes last.
        unsafe {
            for qp in self.queue_pairs.drain(..) {
                (verbs.destroy_qp)(qp);
            }
            self.forget_routes();
            if !self.completions.handle.is_null() {
                (verbs.destroy_cq)(self.completions.handle);
            }
            if !self.channel.is_null() {
                (verbs.destroy_comp_channel)(self.channel);
            }
        }
    }
}

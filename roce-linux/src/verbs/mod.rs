//! UD queue pairs on one RoCE port, which send with any class and see the class that arrives.
#![expect(unsafe_code, reason = "libibverbs is a C library")]

pub mod abi;
mod completions;
mod received;

use std::collections::{BTreeSet, HashMap};
use std::ffi::{CStr, c_int};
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
pub use self::received::Received;
use self::received::{HEADER_BYTES, KEPT_BYTES};

const SLOT_BYTES: usize = HEADER_BYTES + 4096;
const RECEIVE_SLOTS: usize = 512;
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
    context: *mut abi::IbvContext,
    domain: Opaque,
    /// The NIC writes to it, so no reference to it is ever made.
    memory: *mut [u8],
    region: *mut abi::Region,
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

/// Calls `work` with the devices for which libibverbs has a provider, and their names.
fn with_devices<T>(verbs: &Verbs, work: impl FnOnce(Vec<(Opaque, String)>) -> T) -> Result<T> {
    let mut count = 0;
    // SAFETY: the list has `count` devices with names, and is freed only after `work`.
    unsafe {
        let list = made((verbs.get_device_list)(&raw mut count), "list the RDMA devices")?;
        let name =
            |device| CStr::from_ptr((verbs.get_device_name)(device)).to_string_lossy().into();
        let devices = std::slice::from_raw_parts(list, count as usize);
        let result = work(devices.iter().map(|&device| (device, name(device))).collect());
        (verbs.free_device_list)(list);
        Ok(result)
    }
}

/// It opens none of them.
pub fn device_names() -> Result<BTreeSet<String>> {
    with_devices(abi::verbs()?, |devices| devices.into_iter().map(|(_, name)| name).collect())
}

fn open_device(verbs: &Verbs, name: &str) -> Result<*mut abi::IbvContext> {
    let context = with_devices(verbs, |devices| {
        let (device, _) = devices.into_iter().find(|(_, listed)| listed == name)?;
        // SAFETY: the device is in a list that is not freed yet, and once open it outlives that.
        Some(made(unsafe { (verbs.open_device)(device) }, "open it"))
    })?;
    context.context(
        "libibverbs does not have it: install its provider, and give a container /dev/infiniband",
    )?
}

impl Endpoint {
    /// `gid` is an index of the port's table, and its address.
    pub fn open(device: &str, port: u8, gid: (u8, IpAddr), queue_pairs: usize) -> Result<Self> {
        // An mlx5 with no free-running clock takes a timed completion queue, and then refuses a queue
        // pair on it (Linux 6.12, `get_ts_format` in drivers/infiniband/hw/mlx5/qp.c).
        let open = |timing| Self::open_with(device, port, gid, queue_pairs, timing);
        open(ClockSource::ByNic).or_else(|_| open(ClockSource::None))
    }

    fn open_with(
        device: &str,
        port: u8,
        gid: (u8, IpAddr),
        queue_pairs: usize,
        timing: ClockSource,
    ) -> Result<Self> {
        let verbs = abi::verbs()?;
        let bytes = (RECEIVE_SLOTS + SEND_SLOTS) * SLOT_BYTES;
        let mut endpoint = Self {
            verbs,
            port,
            gid_index: gid.0,
            is_ipv4: gid.1.is_ipv4(),
            context: open_device(verbs, device)?,
            domain: null_mut(),
            memory: Box::into_raw(vec![0; bytes].into_boxed_slice()),
            region: null_mut(),
            channel: null_mut(),
            completions: CompletionQueue::NONE,
            queue_pairs: Vec::new(),
            routes: HashMap::new(),
            routes_since: Instant::now(),
            free_slots: (RECEIVE_SLOTS..RECEIVE_SLOTS + SEND_SLOTS).collect(),
            received: Vec::new(),
            tickets: [Ticket(0); SEND_SLOTS],
            next_ticket: Ticket(0),
            departures: Vec::new(),
        };
        let context = endpoint.context;
        // SAFETY: each call gets objects that the earlier ones made, and `drop` frees them.
        unsafe {
            endpoint.domain = made((verbs.alloc_pd)(context), "make a protection domain")?;
            let region = (verbs.reg_mr)(
                endpoint.domain,
                endpoint.memory.cast(),
                bytes,
                abi::ACCESS_LOCAL_WRITE,
            );
            endpoint.region = made(region, "lock 3 MiB of memory: raise `ulimit -l`")?;
            endpoint.channel =
                made((verbs.create_comp_channel)(context), "make a completion channel")?;
            let depth = RECEIVE_SLOTS + SEND_SLOTS;
            endpoint.completions =
                CompletionQueue::new(verbs, context, endpoint.channel, depth, timing)?;
        }
        for _ in 0..queue_pairs {
            endpoint.add_queue_pair(RECEIVE_SLOTS.div_ceil(queue_pairs))?;
        }
        (0..RECEIVE_SLOTS).try_for_each(|slot| endpoint.post_receive(slot))?;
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
            unsafe { (self.verbs.create_qp)(self.domain, &raw mut wanted) },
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
        self.memory.cast::<u8>().wrapping_add(slot * SLOT_BYTES)
    }

    fn entry(&self, slot: usize, length: usize) -> abi::ScatterEntry {
        // SAFETY: the region lives as long as `self`.
        let lkey = unsafe { (*self.region).lkey };
        abi::ScatterEntry { addr: self.slot(slot) as u64, length: length as u32, lkey }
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
            unsafe { ((*self.context).post_recv)(qp, &raw mut request, &mut null_mut()) },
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
            ((*self.context).post_send)(qp, &raw mut request, &mut null_mut())
        };
        done(code, "post a send").inspect_err(|_| self.free_slots.push(slot))?;
        let ticket = self.next_ticket;
        self.next_ticket.0 += 1;
        self.tickets[slot - RECEIVE_SLOTS] = ticket;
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
        let gid = match route.peer {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let mut attributes = abi::AddressAttributes {
            dgid: gid.octets(),
            flow_label: route.flow_label,
            sgid_index: self.gid_index,
            hop_limit: HOP_LIMIT,
            traffic_class: route.tos,
            sl: route.priority & 7,
            is_global: 1,
            port_num: self.port,
            ..Default::default()
        };
        // SAFETY: the domain is alive.
        let handle = unsafe { (self.verbs.create_ah)(self.domain, &raw mut attributes) };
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
                ((*self.context).req_notify_cq)(self.completions.handle, 0),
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
        let is_receive = |slot| slot < RECEIVE_SLOTS;
        // SAFETY: the queue and its context live as long as `self`.
        let batch =
            unsafe { self.completions.poll(self.context, RECEIVE_SLOTS + SEND_SLOTS, is_receive) }?;
        for completion in &batch {
            ensure!(completion.status == 0, "a request ended with status {}", completion.status);
            let slot = completion.slot;
            if !is_receive(slot) {
                self.free_slots.push(slot);
                let ticket = self.tickets[slot - RECEIVE_SLOTS];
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
        // SAFETY: each object is freed once, after all that refer to it. The memory goes last.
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
            if !self.region.is_null() {
                (verbs.dereg_mr)(self.region);
            }
            if !self.domain.is_null() {
                (verbs.dealloc_pd)(self.domain);
            }
            (verbs.close_device)(self.context);
            drop(Box::from_raw(self.memory));
        }
    }
}

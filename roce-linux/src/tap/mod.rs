//! A packet socket that receives pause frames and LLDP, or else one queue pair's packets. See
//! packet(7).
#![expect(unsafe_code, reason = "rustix lacks the options of packet sockets")]

mod filter;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use libc::{SOL_PACKET, SOL_SOCKET, c_int};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

/// A whole LLDP frame, inside a mirror's headers.
pub const MAX_FRAME: usize = 2048;
/// The kernel doubles it, and then has room for some thousands of frames.
const BUFFER_BYTES: usize = 4 << 20;

/// Only opening it needs `CAP_NET_RAW`, so one socket serves all interfaces that ever come.
pub struct Tap(OwnedFd);

pub struct TappedFrame {
    pub len: usize,
    pub ifindex: u32,
    /// When the kernel got it, since the epoch.
    pub time: Duration,
    /// The VLAN tag that the kernel has taken out of it.
    pub tag: Option<u16>,
}

/// The control messages that are asked for, in the order in which they come (Linux 6.12,
/// net/packet/af_packet.c, `packet_recvmsg`).
#[repr(C)]
struct ControlMessages {
    time_header: libc::cmsghdr,
    time: libc::timespec,
    details_header: libc::cmsghdr,
    details: libc::tpacket_auxdata,
}

fn check(result: c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Tap {
    /// It receives nothing before [`Self::listen`].
    pub fn open() -> io::Result<Self> {
        Self::with(filter::program(MAX_FRAME as u32))
    }

    /// Receives the RoCE that arrives on `interface` for this queue pair, and for a few others.
    pub fn of_queue_pair(interface: &str, qp: u32) -> io::Result<Self> {
        let tap = Self::with(filter::to_queue_pair(qp as u16, MAX_FRAME as u32))?;
        tap.listen(Some(rustix::net::netdevice::name_to_index(&tap, interface)?))?;
        Ok(tap)
    }

    fn with(mut code: Vec<libc::sock_filter>) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let tap = Self(socket_with(AddressFamily::PACKET, SocketType::RAW, flags, None)?);
        let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
        tap.set(SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)?;
        tap.set(SOL_SOCKET, libc::SO_TIMESTAMPNS, &1)?;
        tap.set(SOL_PACKET, libc::PACKET_AUXDATA, &1)?;
        tap.set(SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1)?;
        // In a user namespace, net.core.rmem_max is the limit.
        sockopt::set_socket_recv_buffer_size_force(&tap, BUFFER_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&tap, BUFFER_BYTES))?;
        Ok(tap)
    }

    fn set<T>(&self, level: c_int, name: c_int, value: &T) -> io::Result<()> {
        let pointer = std::ptr::from_ref(value).cast();
        let len = size_of::<T>() as _;
        // SAFETY: the pointer and length describe `value`, which outlives the call.
        check(unsafe { libc::setsockopt(self.0.as_raw_fd(), level, name, pointer, len) })
    }

    /// Receives from this interface from now on, or from all.
    pub fn listen(&self, ifindex: Option<u32>) -> io::Result<()> {
        self.bind(libc::ETH_P_ALL as u16, ifindex)
    }

    /// Receives only LLDP, from all interfaces. Other packets cost it nothing.
    pub fn listen_to_lldp(&self) -> io::Result<()> {
        // So a frame is told by its member, and not by the bond.
        self.set(SOL_PACKET, libc::PACKET_ORIGDEV, &1)?;
        self.bind(roce_common::parse::ethertype::LLDP, None)
    }

    /// Has a NIC let a multicast group in, for as long as the socket is open.
    pub fn join(&self, ifindex: u32, group: [u8; 6]) -> io::Result<()> {
        let mut request = libc::packet_mreq {
            mr_ifindex: ifindex as _,
            mr_type: libc::PACKET_MR_MULTICAST as _,
            mr_alen: group.len() as _,
            mr_address: [0; 8],
        };
        request.mr_address[..group.len()].copy_from_slice(&group);
        self.set(SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request)
    }

    fn bind(&self, protocol: u16, ifindex: Option<u32>) -> io::Result<()> {
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as _,
            sll_protocol: protocol.to_be(),
            sll_ifindex: ifindex.unwrap_or(0) as _,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let pointer = (&raw const address).cast();
        let len = size_of_val(&address) as _;
        // SAFETY: the pointer and length describe `address`, which outlives the call.
        check(unsafe { libc::bind(self.0.as_raw_fd(), pointer, len) })
    }

    /// The next frame, if one is waiting.
    pub fn receive(&self, frame: &mut [u8; MAX_FRAME]) -> io::Result<Option<TappedFrame>> {
        // SAFETY: these are C structures, for which all zeros are valid.
        let (mut address, mut control, mut message): (
            libc::sockaddr_ll,
            ControlMessages,
            libc::msghdr,
        ) = unsafe { std::mem::zeroed() };
        let mut data = libc::iovec { iov_base: frame.as_mut_ptr().cast(), iov_len: frame.len() };
        message.msg_name = (&raw mut address).cast();
        message.msg_namelen = size_of_val(&address) as _;
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = size_of_val(&control) as _;
        // SAFETY: `message` points to buffers of the lengths it gives, which outlive the call.
        let len = unsafe { libc::recvmsg(self.0.as_raw_fd(), &raw mut message, 0) };
        let Ok(len) = usize::try_from(len) else {
            let error = io::Error::last_os_error();
            return match error.kind() {
                io::ErrorKind::WouldBlock => Ok(None),
                // It tells once that the interface went down. Earlier frames may still wait.
                io::ErrorKind::NetworkDown => self.receive(frame),
                _ => Err(error),
            };
        };
        let time = Duration::new(control.time.tv_sec as u64, control.time.tv_nsec as u32);
        let is_tagged = control.details.tp_status & libc::TP_STATUS_VLAN_VALID != 0;
        let tag = is_tagged.then_some(control.details.tp_vlan_tci);
        Ok(Some(TappedFrame { len, ifindex: address.sll_ifindex as u32, time, tag }))
    }

    /// The frames for which there was no room, since the last call.
    pub fn take_dropped(&self) -> io::Result<u32> {
        let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let mut len = size_of_val(&counts) as libc::socklen_t;
        let socket = self.0.as_raw_fd();
        let pointer = (&raw mut counts).cast();
        // SAFETY: the pointer and length describe `counts`, which outlives the call.
        check(unsafe {
            libc::getsockopt(socket, SOL_PACKET, libc::PACKET_STATISTICS, pointer, &raw mut len)
        })?;
        Ok(counts.tp_drops)
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

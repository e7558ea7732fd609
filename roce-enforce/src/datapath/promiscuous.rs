//! Promiscuous mode that the kernel takes back when this process ends, however it ends.
#![expect(unsafe_code, reason = "rustix lacks the options of packet sockets")]

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

/// Keeps a mirror's interfaces promiscuous until it is dropped.
pub struct Promiscuous {
    /// It has no protocol, so it receives nothing; it only holds the memberships.
    socket: OwnedFd,
    interfaces: BTreeSet<u32>,
}

impl Promiscuous {
    /// It needs `CAP_NET_RAW`, and covers no interface yet.
    pub fn new() -> Result<Self> {
        let socket =
            socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None);
        let why = "without CAP_NET_RAW and AF_PACKET, --mirror reads no pause frames, and sees \
                   a plain SPAN only on a port that is promiscuous already";
        Ok(Self { socket: socket.context(why)?, interfaces: BTreeSet::new() })
    }

    /// Makes exactly the datapath's interfaces promiscuous.
    pub fn cover(&mut self, settings: &super::DatapathSettings) -> Result<()> {
        let wanted: BTreeSet<u32> = settings.interfaces.iter().map(|link| link.index).collect();
        for &gone in self.interfaces.difference(&wanted) {
            // The membership of a vanished interface has gone with it.
            let _ = self.membership(gone, libc::PACKET_DROP_MEMBERSHIP);
        }
        let added = wanted
            .difference(&self.interfaces)
            .try_for_each(|&new| self.membership(new, libc::PACKET_ADD_MEMBERSHIP));
        self.interfaces = wanted;
        added.context("cannot make an interface promiscuous")
    }

    fn membership(&self, ifindex: u32, change: libc::c_int) -> io::Result<()> {
        let request = libc::packet_mreq {
            mr_ifindex: ifindex as _,
            mr_type: libc::PACKET_MR_PROMISC as _,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        let pointer = (&raw const request).cast();
        let len = size_of_val(&request) as _;
        // SAFETY: the pointer and length describe `request`, which outlives the call.
        match unsafe {
            libc::setsockopt(self.socket.as_raw_fd(), libc::SOL_PACKET, change, pointer, len)
        } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

//! A packet socket that sends.
#![expect(unsafe_code, reason = "rustix has no address type for packet sockets")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Result, ensure};
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};

/// Sends whole frames out of an interface of the current namespace.
pub struct Injector(OwnedFd);

impl Injector {
    pub fn on(interface: &str) -> Result<Self> {
        let socket = rustix::net::socket_with(
            AddressFamily::PACKET,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let sll_ifindex = rustix::net::netdevice::name_to_index(&socket, interface)? as _;
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as _,
            sll_protocol: 0,
            sll_ifindex,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        // SAFETY: the pointer and length describe `address`, which outlives the call.
        let result = unsafe {
            libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _)
        };
        ensure!(result == 0, io::Error::last_os_error());
        Ok(Self(socket))
    }

    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        Ok(rustix::net::send(&self.0, frame, SendFlags::empty()).map(drop)?)
    }
}

impl AsFd for Injector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

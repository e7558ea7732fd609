//! The kernel's notices of RDMA devices that come, go or move.

use std::io;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, netlink};

use super::Socket;

/// The group to which the kernel sends. udev repeats the events to another.
const KERNEL: u32 = 1;

/// A socket that becomes readable when any device changes. It needs no privilege, and holds no module.
pub fn watch() -> io::Result<Socket> {
    Socket::open(Some(netlink::KOBJECT_UEVENT), KERNEL)
}

/// Empties a socket from [`watch`], and tells whether an RDMA device may have changed.
pub fn drain(watcher: &mut Socket) -> bool {
    let mut has_changed = false;
    loop {
        match net::recv(&watcher.fd, &mut watcher.buffer[..], RecvFlags::DONTWAIT) {
            Ok((len, _)) => {
                let mut fields = watcher.buffer[..len].split(|byte| *byte == 0);
                has_changed |= fields.any(|field| field.starts_with(b"SUBSYSTEM=infiniband"));
            }
            Err(Errno::NOBUFS) => has_changed = true,
            Err(_) => return has_changed,
        }
    }
}

//! The little of netlink that rocemark speaks: links and tc filters here, RDMA and DCB in `host`.
//!
//! It is blocking and bound to the calling thread's network namespace, which `demo` relies on.

pub mod link;
mod message;
pub mod tc;
pub mod uevent;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

pub use message::{Attributes, NetlinkMessage};
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

pub const DUMP: u16 = libc::NLM_F_DUMP as u16;
pub const ACK: u16 = libc::NLM_F_ACK as u16;
pub const CREATE: u16 = ACK | (libc::NLM_F_CREATE | libc::NLM_F_EXCL) as u16;

const HEADER_LEN: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(5);
const DUMP_ATTEMPTS: usize = 20;
/// For an entry that fits in no message, RDMA netlink sends the same empty one without end (Linux
/// 6.12, core/nldev.c, `res_get_common_dumpit`).
const MOST_REPEATS: usize = 16;
/// The error for that. Only closing the socket ends such a dump.
pub const ENDLESS: io::ErrorKind = io::ErrorKind::FileTooLarge;

pub struct Socket {
    fd: OwnedFd,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Socket {
    pub fn route() -> io::Result<Self> {
        Self::open(None, 0)
    }

    pub fn rdma() -> io::Result<Self> {
        Self::open(Some(netlink::RDMA), 0)
    }

    fn open(protocol: Option<Protocol>, groups: u32) -> io::Result<Self> {
        let fd = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?;
        net::bind(&fd, &SocketAddrNetlink::new(0, groups))?;
        net::sockopt::set_socket_timeout(&fd, net::sockopt::Timeout::Recv, Some(TIMEOUT))?;
        Ok(Self { fd, sequence: 0, buffer: vec![0; 1 << 16] })
    }

    /// Sends `request` and returns the payload of each reply.
    pub fn ask(&mut self, request: &NetlinkMessage) -> io::Result<Vec<Vec<u8>>> {
        let mut attempts = 1;
        loop {
            // A dump that changed under the kernel's hands may have skipped entries.
            let answer = self.ask_once(request);
            if answer.as_ref().is_err_and(|error| error.kind() != ENDLESS) {
                // The kernel starts no other dump until the rest of this one has been read.
                while self.receive(RecvFlags::DONTWAIT).is_ok() {}
            }
            let (replies, was_interrupted) = answer?;
            if !was_interrupted || attempts == DUMP_ATTEMPTS {
                return Ok(replies);
            }
            attempts += 1;
        }
    }

    fn ask_once(&mut self, request: &NetlinkMessage) -> io::Result<(Vec<Vec<u8>>, bool)> {
        self.sequence += 1;
        let sequence = self.sequence;
        net::send(&self.fd, &request.encode(sequence), SendFlags::empty())?;
        let is_single = request.flags() & (DUMP | ACK) == 0;
        let mut replies: Vec<Vec<u8>> = Vec::new();
        let mut was_interrupted = false;
        loop {
            for reply in
                self.receive(RecvFlags::empty())?.filter(|reply| reply.sequence == sequence)
            {
                was_interrupted |= i32::from(reply.flags) & libc::NLM_F_DUMP_INTR != 0;
                if matches!(i32::from(reply.kind), libc::NLMSG_ERROR | libc::NLMSG_DONE) {
                    return match reply
                        .payload
                        .first_chunk()
                        .map_or(0, |code| i32::from_ne_bytes(*code))
                    {
                        code @ ..0 => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok((replies, was_interrupted)),
                    };
                }
                let repeats = replies.iter().rev().take_while(|last| *last == reply.payload);
                if repeats.count() == MOST_REPEATS {
                    return Err(io::Error::new(
                        ENDLESS,
                        "an entry is too large for the kernel to list",
                    ));
                }
                replies.push(reply.payload.to_vec());
                if is_single {
                    return Ok((replies, false));
                }
            }
        }
    }

    fn receive(&mut self, flags: RecvFlags) -> io::Result<impl Iterator<Item = NetlinkReply<'_>>> {
        let (len, _) =
            rustix::io::retry_on_intr(|| net::recv(&self.fd, &mut self.buffer[..], flags))?;
        let mut rest = &self.buffer[..len];
        Ok(std::iter::from_fn(move || {
            let len = u32_at(rest, 0)? as usize;
            let payload = rest.get(HEADER_LEN..len)?;
            let reply = NetlinkReply {
                kind: u16_at(rest, 4)?,
                flags: u16_at(rest, 6)?,
                sequence: u32_at(rest, 8)?,
                payload,
            };
            rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
            Some(reply)
        }))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

struct NetlinkReply<'a> {
    kind: u16,
    flags: u16,
    sequence: u32,
    payload: &'a [u8],
}

pub fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The inode of the network namespace that this thread's sockets and settings belong to.
pub fn own_namespace() -> anyhow::Result<u64> {
    use anyhow::Context;
    Ok(rustix::fs::stat("/proc/thread-self/ns/net")
        .context("cannot tell the network namespace: is /proc mounted?")?
        .st_ino)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;

    use super::*;

    #[test]
    fn a_dump_that_never_ends_is_given_up() {
        let (ours, kernel) = UnixDatagram::pair().unwrap();
        let empty = NetlinkMessage::new(20, 0, &[]).u32(1, 0).encode(1);
        std::thread::spawn(move || while kernel.send(&empty).is_ok() {});
        let mut socket = Socket { fd: ours.into(), sequence: 0, buffer: vec![0; 64] };
        assert_eq!(socket.ask(&NetlinkMessage::new(20, DUMP, &[])).unwrap_err().kind(), ENDLESS);
    }
}

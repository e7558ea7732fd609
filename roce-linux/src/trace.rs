//! Finds the routers of one RoCE path, with UDP packets that hash as its own do. It needs no privilege.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use rustix::event::{PollFd, PollFlags, poll};

const ROCE_PORT: u16 = 4791;
const PATIENCE: Duration = Duration::from_millis(50);

/// A UDP socket that sends only through `netdev`, as a RoCE port does.
pub fn socket_on(netdev: Option<&str>, address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    if let Some(netdev) = netdev {
        setsockopt(&socket, sockopt::BindToDevice, &netdev.into())?;
    }
    Ok(socket)
}

/// Asks each of the first `routers` hops in turn. No packet gets further than that.
pub fn hops(
    netdev: Option<&str>,
    from: SocketAddr,
    to: IpAddr,
    tos: u8,
    routers: u8,
) -> io::Result<Vec<Option<IpAddr>>> {
    let ask = |ttl: u8| {
        // A socket for each, so that a late answer is not taken for the next hop's.
        let socket = socket_on(netdev, from)?;
        if to.is_ipv4() {
            setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?;
            setsockopt(&socket, sockopt::Ipv4Tos, &tos.into())?;
            setsockopt(&socket, sockopt::Ipv4Ttl, &ttl.into())?;
        } else {
            setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?;
            setsockopt(&socket, sockopt::Ipv6TClass, &tos.into())?;
            setsockopt(&socket, sockopt::Ipv6Ttl, &ttl.into())?;
        }
        socket.send_to(&[ttl], (to, ROCE_PORT))?;
        poll(
            &mut [PollFd::from_borrowed_fd(socket.as_fd(), PollFlags::empty())],
            Some(&PATIENCE.try_into().map_err(io::Error::other)?),
        )?;
        Ok(offender(&socket, ttl))
    };
    (1..=routers).map(ask).collect()
}

/// The router whose ICMP error is in the socket's error queue.
fn offender(socket: &UdpSocket, ttl: u8) -> Option<IpAddr> {
    // Some routers quote none of the payload.
    let mut quoted = [ttl];
    let mut control = [0; 256];
    let mut parts = [IoSliceMut::new(&mut quoted)];
    let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags).ok()?;
    let router = message.cmsgs().ok()?.find_map(|control| match control {
        ControlMessageOwned::Ipv4RecvErr(_, Some(from)) => {
            Some(IpAddr::from(from.sin_addr.s_addr.to_ne_bytes()))
        }
        ControlMessageOwned::Ipv6RecvErr(_, Some(from)) => {
            Some(IpAddr::from(from.sin6_addr.s6_addr))
        }
        _ => None,
    });
    if quoted == [ttl] { router } else { None }
}

//! The interfaces that the default routes leave by. /proc/net/route shows only one next hop.

use std::io;
use std::os::unix::net::UnixDatagram;

use rustix::net::netdevice;

use crate::sys::netlink::{Attributes, DUMP, Message, Socket, u16_at, u32_at};

/// `struct rtmsg` and `struct rtnexthop` (Linux 6.12, uapi/linux/rtnetlink.h).
const HEADER_LEN: usize = 12;
const PREFIX_LEN: usize = 1;
const TABLE: usize = 4;
const KIND: usize = 7;
const HOP_LEN: usize = 8;
const HOP_INTERFACE: usize = 4;

/// For IPv4 and IPv6, in the main table: the tables of single rails have defaults of their own.
pub fn default_interfaces() -> io::Result<Vec<String>> {
    let mut socket = Socket::route()?;
    let mut indexes = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut header = [0; HEADER_LEN];
        header[0] = family as u8;
        let routes = socket.ask(&Message::new(libc::RTM_GETROUTE, DUMP, &header))?;
        indexes
            .extend(routes.iter().filter(|route| is_default(route)).flat_map(|route| hops(route)));
    }
    indexes.sort_unstable();
    indexes.dedup();
    let any_socket = UnixDatagram::unbound()?;
    indexes.into_iter().map(|index| Ok(netdevice::index_to_name(&any_socket, index)?)).collect()
}

fn is_default(route: &[u8]) -> bool {
    route.get(PREFIX_LEN) == Some(&0)
        && route.get(TABLE) == Some(&libc::RT_TABLE_MAIN)
        && route.get(KIND) == Some(&libc::RTN_UNICAST)
}

fn hops(route: &[u8]) -> Vec<u32> {
    let attributes = Attributes::after(HEADER_LEN, route);
    let mut indexes = Vec::from_iter(attributes.u32(libc::RTA_OIF));
    let mut rest = attributes.get(libc::RTA_MULTIPATH).unwrap_or_default();
    while let (Some(len), Some(index)) = (u16_at(rest, 0), u32_at(rest, HOP_INTERFACE)) {
        indexes.push(index);
        rest = rest.get(usize::from(len).max(HOP_LEN).next_multiple_of(4)..).unwrap_or_default();
    }
    indexes
}

//! The interfaces that routes leave by. /proc/net/route shows only one next hop.

use std::io;
use std::net::IpAddr;
use std::os::unix::net::UnixDatagram;

use nix::sys::socket::SockaddrStorage;
use rustix::net::netdevice;

use crate::netlink::{Attributes, DUMP, NetlinkMessage, Socket, u16_at, u32_at};

/// `struct rtmsg` and `struct rtnexthop` (Linux 6.12, uapi/linux/rtnetlink.h).
const HEADER_LEN: usize = 12;
const PREFIX_LEN: usize = 1;
const TABLE: usize = 4;
const KIND: usize = 7;
const FLAGS: usize = 8;
const HOP_LEN: usize = 8;
const HOP_INTERFACE: usize = 4;

/// For IPv4 and IPv6, in the main table: the tables of single rails have defaults of their own.
pub fn default_interfaces() -> io::Result<Vec<String>> {
    let mut socket = Socket::route()?;
    let mut indexes = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut header = [0; HEADER_LEN];
        header[0] = family as u8;
        let routes = socket.ask(&NetlinkMessage::new(libc::RTM_GETROUTE, DUMP, &header))?;
        indexes
            .extend(routes.iter().filter(|route| is_default(route)).flat_map(|route| hops(route)));
    }
    indexes.sort_unstable();
    indexes.dedup();
    let any_socket = UnixDatagram::unbound()?;
    indexes.into_iter().map(|index| Ok(netdevice::index_to_name(&any_socket, index)?)).collect()
}

/// Whether a route leads from `from` to `to` by `interface`, as `ip route get fibmatch` tells.
pub fn leads(from: IpAddr, to: IpAddr, interface: &str) -> io::Result<bool> {
    let index = netdevice::name_to_index(UnixDatagram::unbound()?, interface)?;
    let request = lookup(from, to).u32(libc::RTA_OIF, index);
    // For IPv6 the interface is only a preference.
    let is_by_it = |route: &Vec<u8>| hops(route).is_empty() || hops(route).contains(&index);
    match Socket::route()?.ask(&request) {
        Ok(routes) => Ok(routes.iter().any(is_by_it)),
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::EHOSTUNREACH | libc::ENETUNREACH)) =>
        {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// Whether the route that the rules choose for `from` and `to` is by `interface`. `None` if `to` is
/// no other host.
pub fn leaves_by(from: IpAddr, to: IpAddr, interface: &str) -> io::Result<Option<bool>> {
    let index = netdevice::name_to_index(UnixDatagram::unbound()?, interface)?;
    let routes = Socket::route()?.ask(&lookup(from, to))?;
    let route = routes.iter().find(|route| route.get(KIND) == Some(&libc::RTN_UNICAST));
    Ok(route.map(|route| hops(route).contains(&index)))
}

fn lookup(from: IpAddr, to: IpAddr) -> NetlinkMessage {
    let octets = |address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let family = if to.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let bits = 8 * octets(to).len() as u8;
    let mut header = [0; HEADER_LEN];
    header[..3].copy_from_slice(&[family as u8, bits, bits]);
    header[FLAGS..].copy_from_slice(&libc::RTM_F_FIB_MATCH.to_ne_bytes());
    NetlinkMessage::new(libc::RTM_GETROUTE, 0, &header)
        .bytes(libc::RTA_DST, &octets(to))
        .bytes(libc::RTA_SRC, &octets(from))
}

/// The length of the subnet of one of this host's addresses.
pub fn prefix_len(address: IpAddr) -> Option<u8> {
    let mut all = nix::ifaddrs::getifaddrs().ok()?;
    let own = all.find(|it| it.address.as_ref().and_then(address_in) == Some(address))?;
    Some(match address_in(&own.netmask?)? {
        IpAddr::V4(mask) => mask.to_bits().count_ones(),
        IpAddr::V6(mask) => mask.to_bits().count_ones(),
    } as u8)
}

pub(crate) fn address_in(socket: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = socket.as_sockaddr_in().map(|it| it.ip().into());
    v4.or_else(|| socket.as_sockaddr_in6().map(|it| it.ip().into()))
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

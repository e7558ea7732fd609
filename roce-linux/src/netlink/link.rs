//! Network interfaces.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::net::RecvFlags;

use super::{ACK, Attributes, CREATE, DUMP, NetlinkMessage, Socket, u16_at, u32_at};

const HEADER_LEN: usize = 16;
const VETH_INFO_PEER: u16 = 1;
const IFLA_XDP_PROG_ID: u16 = 4;
const IFLA_VLAN_ID: u16 = 1;
/// Statistics are most of a dump, and asking for them wakes some NICs' firmware.
const SKIP_STATISTICS: u32 = 1 << 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkInfo {
    pub index: u32,
    pub name: String,
    /// An `ARPHRD_` value.
    pub hardware: u16,
    pub mtu: u32,
    /// "veth", "vlan", "bond" and so on; `None` for a physical device.
    pub kind: Option<String>,
    /// The bond or bridge that it is a member of.
    pub master: Option<u32>,
    /// The device that a VLAN or macvlan is stacked on.
    pub lower: Option<u32>,
    pub vlan: Option<u16>,
    pub mac: Option<[u8; 6]>,
    pub xdp_program: Option<u32>,
}

impl LinkInfo {
    fn parse(payload: &[u8]) -> Option<Self> {
        let attributes = Attributes::after(HEADER_LEN, payload);
        let info = attributes.nested(libc::IFLA_LINKINFO);
        let kind = info.string(libc::IFLA_INFO_KIND);
        let of_vlan = (kind.as_deref() == Some("vlan")).then(|| info.nested(libc::IFLA_INFO_DATA));
        // A veth names its peer in the same attribute.
        let is_stacked =
            kind.as_deref() != Some("veth") && attributes.get(libc::IFLA_LINK_NETNSID).is_none();
        Some(Self {
            index: u32_at(payload, 4)?,
            name: attributes.string(libc::IFLA_IFNAME)?,
            hardware: u16_at(payload, 2)?,
            mtu: attributes.u32(libc::IFLA_MTU).unwrap_or_default(),
            kind,
            master: attributes.u32(libc::IFLA_MASTER),
            lower: if is_stacked { attributes.u32(libc::IFLA_LINK) } else { None },
            vlan: of_vlan.and_then(|data| u16_at(data.get(IFLA_VLAN_ID)?, 0)),
            mac: attributes.get(libc::IFLA_ADDRESS).and_then(|address| address.try_into().ok()),
            xdp_program: attributes.nested(libc::IFLA_XDP).u32(IFLA_XDP_PROG_ID),
        })
    }

    /// Whether tc sees its packets from the IP header on, as the kernel's `dev_is_mac_header_xmit`
    /// decides it.
    pub fn is_raw_ip(&self) -> bool {
        const RAW_IP: u16 = 519;
        use libc::{
            ARPHRD_IPGRE, ARPHRD_NONE, ARPHRD_PPP, ARPHRD_SIT, ARPHRD_TUNNEL, ARPHRD_TUNNEL6,
            ARPHRD_VOID,
        };
        const IP6_GRE: u16 = 823;
        [
            ARPHRD_NONE,
            ARPHRD_VOID,
            ARPHRD_TUNNEL,
            ARPHRD_TUNNEL6,
            ARPHRD_SIT,
            ARPHRD_IPGRE,
            IP6_GRE,
            ARPHRD_PPP,
            RAW_IP,
        ]
        .contains(&self.hardware)
    }

    pub fn is_ethernet(&self) -> bool {
        matches!(self.hardware, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK)
    }
}

fn header(index: u32, up: bool) -> Vec<u8> {
    let flags = if up { libc::IFF_UP as u32 } else { 0 };
    [0, index, flags, flags].map(u32::to_ne_bytes).concat()
}

pub fn list(socket: &mut Socket) -> io::Result<Vec<LinkInfo>> {
    let request = NetlinkMessage::new(libc::RTM_GETLINK, DUMP, &header(0, false))
        .u32(libc::IFLA_EXT_MASK, SKIP_STATISTICS);
    Ok(socket.ask(&request)?.iter().filter_map(|payload| LinkInfo::parse(payload)).collect())
}

/// The interface with this index, if there is one.
pub fn get(socket: &mut Socket, index: u32) -> io::Result<Option<LinkInfo>> {
    let request = NetlinkMessage::new(libc::RTM_GETLINK, 0, &header(index, false))
        .u32(libc::IFLA_EXT_MASK, SKIP_STATISTICS);
    match socket.ask(&request) {
        Ok(replies) => Ok(replies.first().and_then(|payload| LinkInfo::parse(payload))),
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Makes a veth pair whose other end lies in `peer_namespace`.
pub fn add_veth(
    socket: &mut Socket,
    name: &str,
    peer: &str,
    peer_namespace: BorrowedFd<'_>,
) -> io::Result<()> {
    let peer = |end: NetlinkMessage| {
        end.string(libc::IFLA_IFNAME, peer)
            .u32(libc::IFLA_NET_NS_FD, peer_namespace.as_raw_fd() as u32)
    };
    let request = NetlinkMessage::new(libc::RTM_NEWLINK, CREATE, &header(0, false))
        .string(libc::IFLA_IFNAME, name)
        .nested(libc::IFLA_LINKINFO, |info| {
            info.string(libc::IFLA_INFO_KIND, "veth").nested(libc::IFLA_INFO_DATA, |data| {
                data.with_header(VETH_INFO_PEER, &header(0, false), peer)
            })
        });
    socket.ask(&request).map(drop)
}

pub fn set_up(socket: &mut Socket, index: u32, mtu: u32) -> io::Result<()> {
    socket
        .ask(
            &NetlinkMessage::new(libc::RTM_SETLINK, ACK, &header(index, true))
                .u32(libc::IFLA_MTU, mtu),
        )
        .map(drop)
}

pub fn add_address(
    socket: &mut Socket,
    index: u32,
    address: Ipv4Addr,
    prefix: u8,
) -> io::Result<()> {
    let header = [[libc::AF_INET as u8, prefix, 0, 0], index.to_ne_bytes()].concat();
    socket
        .ask(
            &NetlinkMessage::new(libc::RTM_NEWADDR, CREATE, &header)
                .bytes(libc::IFA_LOCAL, &address.octets()),
        )
        .map(drop)
}

/// A socket that becomes readable when an interface appears, changes or vanishes.
pub fn watch() -> io::Result<Socket> {
    Socket::open(None, libc::RTMGRP_LINK as u32)
}

/// What a socket from [`watch`] tells.
pub enum LinkEvent {
    Changed(LinkInfo),
    Vanished(u32),
    /// Events were lost, so anything may have changed.
    Overflow,
}

/// Empties a socket from [`watch`].
pub fn drain(watcher: &mut Socket) -> Vec<LinkEvent> {
    let mut events = Vec::new();
    loop {
        match watcher.receive(RecvFlags::DONTWAIT) {
            Ok(messages) => {
                events.extend(messages.filter_map(|message| event(message.kind, message.payload)));
            }
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                events.push(LinkEvent::Overflow);
            }
            Err(_) => return events,
        }
    }
}

fn event(kind: u16, payload: &[u8]) -> Option<LinkEvent> {
    // A bridge announces a leaving port the same way, under its own family.
    if payload.first() != Some(&(libc::AF_UNSPEC as u8)) {
        return None;
    }
    match kind {
        libc::RTM_NEWLINK => LinkInfo::parse(payload).map(LinkEvent::Changed),
        libc::RTM_DELLINK => u32_at(payload, 4).map(LinkEvent::Vanished),
        _ => None,
    }
}

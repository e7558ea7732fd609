//! The clsact qdisc and BPF filters on it.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use roce_common::key::Direction;

use super::{ACK, Attributes, CREATE, DUMP, NetlinkMessage, Socket, u32_at};

const HEADER_LEN: usize = 20;
const CLSACT_HANDLE: u32 = 0xffff_0000;
const CLSACT_PARENT: u32 = 0xffff_fff1;
const TCA_BPF_FD: u16 = 6;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_FLAGS: u16 = 8;
const TCA_BPF_FLAGS_GEN: u16 = 9;
const DIRECT_ACTION: u32 = 1;
const SKIP_HARDWARE: u32 = 1;

/// Where a filter sits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterId {
    pub ifindex: u32,
    pub direction: Direction,
    pub priority: u16,
    pub handle: u32,
}

#[derive(Clone, Debug)]
pub struct TcFilter {
    pub place: FilterId,
    pub name: String,
}

fn header(ifindex: u32, handle: u32, parent: u32, info: u32) -> Vec<u8> {
    [0, ifindex, handle, parent, info].map(u32::to_ne_bytes).concat()
}

fn parent(direction: Direction) -> u32 {
    match direction {
        Direction::Ingress => 0xffff_fff2,
        Direction::Egress => 0xffff_fff3,
    }
}

fn filter_message(kind: u16, flags: u16, place: FilterId) -> NetlinkMessage {
    let info = u32::from(place.priority) << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    let header = header(place.ifindex, place.handle, parent(place.direction), info);
    NetlinkMessage::new(kind, flags, &header).string(libc::TCA_KIND, "bpf")
}

/// Adds the clsact qdisc unless its place is taken, and returns the kind of what is there.
pub fn ensure_clsact(socket: &mut Socket, ifindex: u32) -> io::Result<String> {
    let clsact = header(ifindex, CLSACT_HANDLE, CLSACT_PARENT, 0);
    match socket.ask(
        &NetlinkMessage::new(libc::RTM_NEWQDISC, CREATE, &clsact).string(libc::TCA_KIND, "clsact"),
    ) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        added => return added.map(|_| "clsact".into()),
    }
    let qdiscs = socket.ask(&NetlinkMessage::new(libc::RTM_GETQDISC, DUMP, &header(0, 0, 0, 0)))?;
    let found = qdiscs.iter().find(|qdisc| {
        (u32_at(qdisc, 4), u32_at(qdisc, 12)) == (Some(ifindex), Some(CLSACT_PARENT))
    });
    Ok(found
        .and_then(|qdisc| Attributes::after(HEADER_LEN, qdisc).string(libc::TCA_KIND))
        .unwrap_or_default())
}

pub fn bpf_filters(
    socket: &mut Socket,
    ifindex: u32,
    direction: Direction,
) -> io::Result<Vec<TcFilter>> {
    let request =
        NetlinkMessage::new(libc::RTM_GETTFILTER, DUMP, &header(ifindex, 0, parent(direction), 0));
    let parse = |payload: &Vec<u8>| {
        let attributes = Attributes::after(HEADER_LEN, payload);
        attributes.string(libc::TCA_KIND).filter(|kind| kind == "bpf")?;
        let handle = u32_at(payload, 8)?;
        let priority = (u32_at(payload, 16)? >> 16) as u16;
        let name = attributes.nested(libc::TCA_OPTIONS).string(TCA_BPF_NAME)?;
        Some(TcFilter { place: FilterId { ifindex, direction, priority, handle }, name })
    };
    Ok(socket.ask(&request)?.iter().filter_map(parse).collect())
}

/// Adds a filter, or swaps the program of the one at `place` in one step.
pub fn put_filter(
    socket: &mut Socket,
    place: FilterId,
    program: BorrowedFd<'_>,
    name: &str,
) -> io::Result<()> {
    let flags = ACK | libc::NLM_F_CREATE as u16;
    let request =
        filter_message(libc::RTM_NEWTFILTER, flags, place).nested(libc::TCA_OPTIONS, |options| {
            options
                .u32(TCA_BPF_FD, program.as_raw_fd() as u32)
                .string(TCA_BPF_NAME, name)
                .u32(TCA_BPF_FLAGS, DIRECT_ACTION)
                .u32(TCA_BPF_FLAGS_GEN, SKIP_HARDWARE)
        });
    socket.ask(&request).map(drop)
}

pub fn delete_filter(socket: &mut Socket, place: FilterId) -> io::Result<()> {
    socket.ask(&filter_message(libc::RTM_DELTFILTER, ACK, place)).map(drop)
}

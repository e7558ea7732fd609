//! Classic tc filters, for kernels without tcx.
//!
//! A filter has no owner and outlives its process. Ours are known by their name together with a
//! handle that holds the id of their maps. The clsact qdisc is shared, and is never removed.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result, bail, ensure};
use roce_common::key::Direction;
use roce_linux::netlink::tc::FilterId;
use roce_linux::netlink::{Socket, tc};

use super::HookPoint;

const PINNED_TAG: u32 = 0x7200_0000;
const TRANSIENT_TAG: u32 = 0x7300_0000;
const ID_MASK: u32 = 0x00ff_ffff;
const PRIORITIES_TO_TRY: u16 = 64;

/// The handle of all the filters of one datapath.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterHandle(u32);

impl FilterHandle {
    pub fn new(state_id: u32, is_pinned: bool) -> Self {
        Self(if is_pinned { PINNED_TAG } else { TRANSIENT_TAG } | state_id & ID_MASK)
    }

    /// Binds a socket that is named after the handle. The kernel closes it when the process ends, so
    /// a filter whose name can be bound again has lost its process.
    pub fn announce(self) -> io::Result<UnixDatagram> {
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("rocemark-{:x}", self.0))?)
    }

    fn is_orphaned(self) -> bool {
        self.0 & !ID_MASK == TRANSIENT_TAG && self.announce().is_ok()
    }
}

fn ours(
    socket: &mut Socket,
    ifindex: u32,
    direction: Direction,
) -> io::Result<impl Iterator<Item = FilterId> + use<>> {
    let name = HookPoint::tc(direction).program_name();
    Ok(tc::bpf_filters(socket, ifindex, direction)?
        .into_iter()
        .filter(move |filter| filter.name == name)
        .map(|filter| filter.place))
}

pub fn find(
    socket: &mut Socket,
    ifindex: u32,
    direction: Direction,
    handle: FilterHandle,
) -> io::Result<Option<FilterId>> {
    Ok(ours(socket, ifindex, direction)?.find(|place| place.handle == handle.0))
}

/// Removes the filter with `handle`, if given, and those that killed `run` commands left behind.
pub fn remove(
    socket: &mut Socket,
    ifindex: u32,
    direction: Direction,
    handle: Option<FilterHandle>,
) -> io::Result<()> {
    for place in ours(socket, ifindex, direction)? {
        if Some(FilterHandle(place.handle)) == handle || FilterHandle(place.handle).is_orphaned() {
            if Some(FilterHandle(place.handle)) != handle {
                log::info!("removing a tc filter that a killed `rocemark run` left behind");
            }
            match tc::delete_filter(socket, place) {
                Err(error)
                    if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// The filters of pinned datapaths. Those that outlast a `detach` belong to another pin directory,
/// which may be gone.
pub fn pinned(
    socket: &mut Socket,
    ifindex: u32,
    direction: Direction,
) -> io::Result<Vec<FilterId>> {
    Ok(ours(socket, ifindex, direction)?
        .filter(|place| place.handle & !ID_MASK == PINNED_TAG)
        .collect())
}

/// Adds our filter as early as the others allow, and returns its priority.
pub fn add(
    socket: &mut Socket,
    ifindex: u32,
    direction: Direction,
    handle: FilterHandle,
    program: BorrowedFd<'_>,
) -> Result<u16> {
    let qdisc = tc::ensure_clsact(socket, ifindex)
        .context("cannot add the clsact qdisc (CONFIG_NET_SCH_INGRESS)")?;
    ensure!(
        qdisc == "clsact",
        "it has an `{qdisc}` qdisc, which leaves no place for an egress filter: have its owner \
         use `clsact` instead"
    );
    for priority in 1..=PRIORITIES_TO_TRY {
        let place = FilterId { ifindex, direction, priority, handle: handle.0 };
        match tc::put_filter(socket, place, program, HookPoint::tc(direction).program_name()) {
            // A priority holds filters of one kind and protocol only.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
            added => {
                return added
                    .map(|()| priority)
                    .context("cannot add a tc filter (CONFIG_NET_CLS_BPF)");
            }
        }
    }
    bail!(
        "its first {PRIORITIES_TO_TRY} tc priorities are taken by other kinds of filter: free one"
    )
}

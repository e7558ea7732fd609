//! Puts programs on interfaces, checks that they are still there, and takes them off.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use roce_common::key::Direction;
use roce_linux::linux::too_old_or;
use roce_linux::netlink::link::LinkInfo;
use roce_linux::netlink::{Socket, link, tc};
use roce_model::host::Linux;
use roce_model::text::printable;
use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::clsact::{self, FilterHandle};
use super::pins::{self, PinDir};
use super::programs::Programs;
use super::{descriptors, sys};

/// Where ingress is handled. Egress is always tc.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    VariantArray,
    EnumMessage,
    IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
pub enum Hook {
    /// Works on every interface and at any MTU
    #[default]
    Tc,
    /// In the driver, before the kernel allocates a buffer
    Xdp,
}

impl Hook {
    /// The ingress point and the egress point.
    pub(crate) fn points(self) -> [HookPoint; 2] {
        [if self == Self::Xdp { HookPoint::Xdp } else { HookPoint::Ingress }, HookPoint::Egress]
    }
}

/// How a program is attached to tc.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, VariantArray, EnumMessage, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum TcAttach {
    /// tcx where the kernel has it, and otherwise clsact
    #[default]
    Auto,
    /// A BPF link, which needs Linux 6.6
    Tcx,
    /// A classic tc filter
    Clsact,
}

/// Where on an interface a program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HookPoint {
    /// On ingress, in the driver.
    Xdp,
    /// On ingress, in tc.
    Ingress,
    /// On egress, in tc.
    Egress,
}

impl HookPoint {
    /// Every point.
    pub const ALL: [Self; 3] = [Self::Xdp, Self::Ingress, Self::Egress];

    pub(crate) fn tc(direction: Direction) -> Self {
        if direction == Direction::Egress { Self::Egress } else { Self::Ingress }
    }

    /// The direction of the packets that pass there.
    pub fn direction(self) -> Direction {
        if self == Self::Egress { Direction::Egress } else { Direction::Ingress }
    }

    pub(crate) fn name(self) -> &'static str {
        if self == Self::Xdp { "xdp" } else { self.direction().name() }
    }

    /// The name of our program for it, as `bpftool` shows it.
    pub fn program_name(self) -> &'static str {
        match self {
            Self::Xdp => "rocemark_xdp",
            Self::Ingress => "rocemark_tc_in",
            Self::Egress => "rocemark_tc_out",
        }
    }
}

/// A hook that is in place.
enum Found {
    Link(Arc<sys::BpfLink>),
    Filter(tc::FilterId),
}

pub struct Hooks {
    socket: Socket,
    handle: FilterHandle,
    /// Where links are kept: pinned, or else in `held`.
    pins: Option<PinDir>,
    held: HashMap<(u32, HookPoint), Arc<sys::BpfLink>>,
}

impl Hooks {
    pub fn new(state_id: u32, pins: Option<PinDir>) -> Result<Self> {
        let handle = FilterHandle::new(state_id, pins.is_some());
        Ok(Self {
            socket: Socket::route().context("cannot open netlink")?,
            handle,
            pins,
            held: HashMap::new(),
        })
    }

    pub fn pins(&self) -> Option<&PinDir> {
        self.pins.as_ref()
    }

    pub fn handle(&self) -> FilterHandle {
        self.handle
    }

    pub fn links(&mut self) -> Result<Vec<LinkInfo>> {
        link::list(&mut self.socket).context("cannot list the interfaces")
    }

    /// The same, sure to have those of `expected` that exist. A dump can skip an interface while
    /// others come and go.
    pub fn links_with(&mut self, expected: impl IntoIterator<Item = u32>) -> Result<Vec<LinkInfo>> {
        let mut links = self.links()?;
        for index in expected {
            if links.iter().all(|link| link.index != index) {
                let link = link::get(&mut self.socket, index);
                links.extend(link.context("cannot look up an interface")?);
            }
        }
        Ok(links)
    }

    /// "xdp", "tcx" or "clsact"; `None` if nothing of ours is attached there.
    pub fn mechanism(&mut self, ifindex: u32, point: HookPoint) -> Result<Option<&'static str>> {
        Ok(self.find(ifindex, point)?.map(|found| match found {
            Found::Link(_) if point == HookPoint::Xdp => "xdp",
            Found::Link(_) => "tcx",
            Found::Filter(_) => "clsact",
        }))
    }

    fn link(&self, ifindex: u32, point: HookPoint) -> Result<Option<Arc<sys::BpfLink>>> {
        let Some(pins) = &self.pins else { return Ok(self.held.get(&(ifindex, point)).cloned()) };
        match sys::BpfLink::open(&pins.hook(ifindex, point)) {
            Ok(link) => Ok(Some(Arc::new(link))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).context("cannot open a pinned hook"),
        }
    }

    fn find(&mut self, ifindex: u32, point: HookPoint) -> Result<Option<Found>> {
        if let Some(link) = self.link(ifindex, point)? {
            return Ok(link.is_attached()?.then_some(Found::Link(link)));
        }
        if point == HookPoint::Xdp {
            return Ok(None);
        }
        Ok(clsact::find(&mut self.socket, ifindex, point.direction(), self.handle)?
            .map(Found::Filter))
    }

    /// Attaches the program, or swaps it in one step for the one that we have there.
    pub fn attach(
        &mut self,
        link: &LinkInfo,
        point: HookPoint,
        programs: &Programs,
        how: TcAttach,
    ) -> Result<()> {
        let program = programs.fd(point)?;
        match self.find(link.index, point)? {
            Some(Found::Link(attached)) => return Ok(attached.update(program)?),
            Some(Found::Filter(place)) => {
                return Ok(tc::put_filter(&mut self.socket, place, program, point.program_name())?);
            }
            None => self.detach(link.index, point)?,
        }
        let attached = match (point, how) {
            (HookPoint::Xdp, _) => Some(
                sys::BpfLink::xdp(program, link.index)
                    .map_err(|error| explain_xdp(link, &error))?,
            ),
            (_, TcAttach::Clsact) => None,
            // A filter takes no descriptor.
            (_, TcAttach::Auto) if self.held.len() >= descriptors::room_for_links() => None,
            // Version numbers say nothing about backports, so the only test is to try.
            _ => match sys::BpfLink::tcx(program, link.index, point == HookPoint::Egress) {
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP)) =>
                {
                    if how == TcAttach::Tcx {
                        let why = too_old_or(Linux(6, 6), "it was built without CONFIG_NET_XGRESS");
                        bail!("this kernel has no tcx; {why}: use --tc-attach auto");
                    }
                    None
                }
                attached => Some(attached?),
            },
        };
        match (attached, &self.pins) {
            (Some(attached), Some(pins)) => sys::pin(attached, &pins.hook(link.index, point))?,
            (Some(attached), None) => {
                self.held.insert((link.index, point), Arc::new(attached));
            }
            (None, _) => {
                let priority = clsact::add(
                    &mut self.socket,
                    link.index,
                    point.direction(),
                    self.handle,
                    program,
                )?;
                if priority > 1 {
                    let name = printable(&link.name);
                    let side = point.name();
                    log::warn!(
                        "{name} {side}: attached at tc priority {priority}; what the filters \
                         before it consume is not seen"
                    );
                }
            }
        }
        Ok(())
    }

    /// Removes what is ours there, if anything is.
    pub fn detach(&mut self, ifindex: u32, point: HookPoint) -> Result<()> {
        // A link that cannot be opened still goes when its pin does.
        if let Ok(Some(link)) = self.link(ifindex, point)
            && link.is_attached()?
        {
            link.detach()?;
        }
        self.held.remove(&(ifindex, point));
        if let Some(pins) = &self.pins {
            pins::remove(&pins.hook(ifindex, point))?;
        }
        if point != HookPoint::Xdp {
            clsact::remove(&mut self.socket, ifindex, point.direction(), Some(self.handle))
                .context("cannot remove our tc filter")?;
        }
        Ok(())
    }
}

fn explain_xdp(link: &LinkInfo, error: &io::Error) -> anyhow::Error {
    let cause = match (link.xdp_program, error.raw_os_error()) {
        (Some(id), _) => {
            format!("XDP program {id} is attached there, and rocemark replaces nobody's")
        }
        (_, Some(libc::EBUSY | libc::EEXIST)) => {
            "it or a device stacked with it has another XDP program".into()
        }
        (_, Some(libc::EOPNOTSUPP)) => {
            format!("its driver has no XDP, or none with fragments at MTU {}", link.mtu)
        }
        _ => format!(
            "its driver answered \"{error}\", as drivers do when MTU {} is too large or LRO is on",
            link.mtu
        ),
    };
    anyhow!("XDP was refused: {cause}. Use --hook tc, which works everywhere")
}

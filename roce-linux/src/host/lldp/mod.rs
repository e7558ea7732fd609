//! Finds the switch port at the other end of each link: from lldpd, or else by listening.

mod frame;
mod listener;
mod lldpd;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use roce_model::host::{Neighbour, Netdev, Snapshot};

pub use self::frame::{Advertised, parse};
use self::listener::Listener;
use crate::Root;

const POLL: Duration = Duration::from_millis(100);
/// The longest that a snapshot stores.
const MAX_NAME_BYTES: usize = 256;

/// By the name of our own interface.
type NeighbourMap = BTreeMap<String, Neighbour>;

pub struct NeighbourWatch {
    of_lldpd: Option<NeighbourMap>,
    listener: Option<Listener>,
}

impl NeighbourWatch {
    /// This is the only step that needs `CAP_NET_RAW`.
    pub fn new(root: &Root) -> Self {
        let mut listener = None;
        if root.is_live() {
            listener = Listener::open()
                .inspect_err(|error| log::debug!("cannot listen for LLDP: {error}"))
                .ok();
        }
        Self { of_lldpd: None, listener }
    }

    /// Asks lldpd again. If it does not answer, this listens on the host's links.
    pub fn refresh(&mut self, root: &Root, host: &Snapshot) {
        if links(host).next().is_none() {
            return;
        }
        self.of_lldpd = lldpd::ask(root);
        if let (None, Some(listener)) = (&self.of_lldpd, &mut self.listener) {
            listener.join(root, links(host));
        }
    }

    /// `host` with the neighbours that are known now, if those are others than it has.
    pub fn news(&mut self, host: &Snapshot) -> Option<Snapshot> {
        let heard = self.listener.as_mut().map(Listener::heard);
        let known = self.of_lldpd.as_ref().or(heard.as_ref())?;
        if links(host).all(|link| link.neighbour.as_ref() == known.get(&link.name)) {
            return None;
        }
        let mut host = host.clone();
        name_links(&mut host, known);
        Some(host)
    }
}

/// Without lldpd, it returns once every link has heard its neighbour, or after `listen`.
pub fn name_neighbours(root: &Root, host: &mut Snapshot, listen: Duration) {
    if listen.is_zero() {
        name_links(host, &lldpd::ask(root).unwrap_or_default());
        return;
    }
    let start = Instant::now();
    let mut neighbours = NeighbourWatch::new(root);
    neighbours.refresh(root, host);
    loop {
        if let Some(named) = neighbours.news(host) {
            *host = named;
        }
        let is_whole = links(host).all(|link| link.neighbour.is_some());
        if is_whole || neighbours.of_lldpd.is_some() || start.elapsed() >= listen {
            return;
        }
        if neighbours.listener.is_none() {
            log::warn!("cannot listen for LLDP: run as root on the host itself, or start lldpd");
            return;
        }
        std::thread::sleep(POLL);
    }
}

/// A pod's link may have the name of one of the host's, and must not get that one's neighbour.
fn links(host: &Snapshot) -> impl Iterator<Item = &Netdev> {
    host.ports.iter().filter(|port| !port.is_in_pod).flat_map(|port| &port.links)
}

fn name_links(host: &mut Snapshot, known: &NeighbourMap) {
    for link in
        host.ports.iter_mut().filter(|port| !port.is_in_pod).flat_map(|port| &mut port.links)
    {
        link.neighbour = known.get(&link.name).cloned();
    }
}

fn neighbour(switch: &str, port: &str) -> Neighbour {
    let short = |name: &str| name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
    Neighbour { switch: short(switch), port: short(port) }
}

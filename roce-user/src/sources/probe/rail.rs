//! One address of a RoCE port, from which probes are sent or answered.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use roce_linux::host::{Configfs, inventory};
use roce_linux::trace::{Answer, Question, Tracer};
use roce_linux::verbs::Endpoint;
use roce_linux::{Root, routes, trace, uverbs};
use roce_model::host::{Driver, Port, Snapshot};
use roce_model::text::some_of;

use super::message::Card;

/// RoCE's smallest, for a port whose MTU cannot be read.
const LEAST_MTU: u32 = 256;
const TRACE_PATIENCE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct Rail {
    pub address: IpAddr,
    pub port: Port,
    pub gid_index: u8,
    netdev: Option<String>,
}

/// A rail with its queue pairs.
pub struct OpenRail {
    pub rail: Rail,
    pub endpoint: Endpoint,
    pub card: Card,
}

impl Rail {
    /// Every routable RoCE v2 address, port by port.
    pub fn all(host: &Snapshot) -> Vec<Self> {
        let mut rails = Vec::new();
        for port in host.roce_ports() {
            let gids = port
                .gids
                .iter()
                .flatten()
                .filter(|gid| gid.roce_version == Some(2) && !gid.is_link_local());
            rails.extend(gids.filter_map(|gid| {
                let address = gid.address.to_canonical();
                let gid_index = gid.index.try_into().ok()?;
                Some(Self { address, port: port.clone(), gid_index, netdev: gid.netdev.clone() })
            }));
        }
        rails
    }

    pub fn at(host: &Snapshot, address: IpAddr) -> Result<Self> {
        let all = Self::all(host);
        all.iter().find(|rail| rail.address == address.to_canonical()).cloned().with_context(|| {
            let known = if all.is_empty() {
                "none".into()
            } else {
                some_of(all.iter().map(|rail| rail.address), 8)
            };
            format!("{address} is no RoCE v2 address of this host, which has {known}")
        })
    }

    /// The first address of each family on each port.
    pub fn of_each_port(host: &Snapshot) -> Vec<Self> {
        let mut rails = Self::all(host);
        rails.sort_by_key(|rail| (rail.port.name(), rail.address.is_ipv6()));
        rails.dedup_by_key(|rail| (rail.port.name(), rail.address.is_ipv6()));
        rails
    }

    /// The port's IPv6 link-local address. The table starts with one that is made from the MAC
    /// address, whether or not the interface has it, so a later one is better.
    pub fn link_local(port: &Port) -> Option<Self> {
        let netdev = port.best_gid().map_or(&port.netdev, |gid| &gid.netdev);
        let gids = port.gids.iter().flatten();
        let gid = gids
            .filter(|gid| gid.roce_version == Some(2) && gid.is_link_local())
            .max_by_key(|gid| (gid.netdev == *netdev, gid.index))?;
        let gid_index = gid.index.try_into().ok()?;
        Some(Self {
            address: gid.address,
            port: port.clone(),
            gid_index,
            netdev: gid.netdev.clone(),
        })
    }

    /// The same address as it is now. A driver's restart can give it another GID and interface.
    pub fn anew(&self, root: &Root) -> Result<Self> {
        Self::on(root, &self.port.device, self.port.port, self.address)
    }

    pub fn on(root: &Root, device: &str, port: u32, address: IpAddr) -> Result<Self> {
        let port = inventory::port(root, device, port, Configfs::AsFound);
        Self::at(&Snapshot { ports: vec![port], ..Snapshot::default() }, address)
    }

    pub fn verbs_device(&self, root: &Root) -> Option<uverbs::VerbsDevice> {
        uverbs::devices(root).into_iter().find(|device| device.name == self.port.device)
    }

    /// True also if that cannot be told.
    pub fn has_route(&self, peer: IpAddr) -> bool {
        let by = |netdev: &String| routes::leads(self.address, peer, netdev).unwrap_or(true);
        self.netdev.as_ref().is_none_or(by)
    }

    pub fn socket(&self, port: u16) -> io::Result<UdpSocket> {
        trace::socket_on(self.netdev.as_deref(), SocketAddr::new(self.address, port))
    }

    pub fn open(self) -> Result<OpenRail> {
        let port = &self.port;
        let endpoint = Endpoint::open(
            &port.device,
            port.port.try_into()?,
            (self.gid_index, self.address),
            Card::queue_pairs_for(port),
        )
        .with_context(|| format!("cannot probe on {}", port.name()))?;
        if let Some(tos) = port.forced_tos() {
            log::warn!(
                "{} has the device-wide class {tos}, so no other may be tested from it",
                port.name()
            );
        }
        let card = Card {
            mtu: port.roce_mtu().unwrap_or(LEAST_MTU),
            datagrams: Driver::of(port).datagrams,
            queue_pairs: endpoint.queue_pair_numbers(),
            forced_tos: port.forced_tos().map(|tos| tos.0),
        };
        Ok(OpenRail { rail: self, endpoint, card })
    }

    /// The routers of a path to `peer`. There are none if its source port is unknown or taken.
    pub fn trace(
        &self,
        card: &Card,
        peer: IpAddr,
        path: u16,
        tos: u8,
        routers: u8,
    ) -> Vec<Option<IpAddr>> {
        // The kernel may send the trace by another member than the NIC sent the probes.
        if self.port.spreads_over_a_bond() {
            return Vec::new();
        }
        let Some(entropy) = card.entropy(path) else { return Vec::new() };
        let ask = |ttl| Question { to: peer, ttl, entropy: Some(entropy) };
        let deadline = Instant::now() + TRACE_PATIENCE * (2 * u32::from(routers));
        let answers =
            self.tracer(tos).ask(&Vec::from_iter((1..=routers).map(ask)), TRACE_PATIENCE, deadline);
        let hop = |answer: Option<Answer>| {
            (answer != Some(Answer::PortTaken)).then(|| answer.and_then(Answer::router))
        };
        answers.map(|found| found.answers).unwrap_or_default().into_iter().map_while(hop).collect()
    }

    pub fn tracer(&self, tos: u8) -> Tracer<'_> {
        Tracer { netdev: self.netdev.as_deref(), from: self.address, tos }
    }
}

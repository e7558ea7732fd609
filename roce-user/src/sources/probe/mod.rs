//! Sends marked UD packets over each path to a peer, and sees how they arrive.

mod calling;
mod holds;
pub mod message;
pub mod peer_list;
mod prober;
mod rail;
mod responder;
pub mod self_test;
pub mod sessions;
mod tally;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use roce_linux::Root;
use roce_linux::verbs::abi;
use roce_model::host::Snapshot;
use roce_model::probe::Path;
use roce_model::text::some_of;
use roce_model::{Ledger, Source, Turn};

pub use self::calling::knock;
pub use self::prober::{Plan, one_peer};
pub use self::rail::{OpenRail, Rail};
use self::responder::Responder;

/// Where a responder listens over UDP, unless it is told otherwise.
pub const DEFAULT_PORT: u16 = 14791;
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// The rails that will probe, each with its peers.
pub struct Probers {
    root: Root,
    rails: Vec<Prober>,
    plan: Plan,
}

struct Prober {
    rail: Rail,
    /// An open device holds `ib_uverbs`, so it is closed between rounds.
    open: Option<OpenRail>,
    peers: Vec<SocketAddr>,
}

impl Probers {
    /// From the addresses `from`, or else from every port.
    pub fn open(
        root: Root,
        host: &Snapshot,
        from: &[IpAddr],
        peers: &[SocketAddr],
        plan: Plan,
    ) -> Result<Self> {
        abi::verbs()?;
        let mut all =
            from.iter().map(|address| Rail::at(host, *address)).collect::<Result<Vec<_>>>()?;
        if from.is_empty() {
            all = Rail::of_each_port(host);
        }
        ensure!(
            !all.is_empty(),
            "this host has no RoCE v2 address to probe from: see `rocemark check host`"
        );
        let can_reach = |rail: &Rail, peer: &SocketAddr| rail.address.is_ipv4() == peer.is_ipv4();
        if let Some(peer) = peers.iter().find(|peer| !all.iter().any(|rail| can_reach(rail, peer)))
        {
            bail!("there is no RoCE v2 address of the same family to probe {} from", peer.ip());
        }
        let may_probe =
            |rail: &Rail, peer: &SocketAddr| can_reach(rail, peer) && peer.ip() != rail.address;
        // Where rails are networks of their own, one port has a route to a peer. Where several
        // have, one that lacks it is at fault, and probes too.
        let only_way = |peer: &SocketAddr| {
            let able: Vec<&Rail> = all.iter().filter(|rail| may_probe(rail, peer)).collect();
            let mut routed = able.iter().filter(|rail| rail.has_route(peer.ip()));
            let first = routed.next()?;
            let is_alone = able.len() > 1 && routed.next().is_none();
            is_alone.then_some((*peer, first.address))
        };
        let only_ways: BTreeMap<SocketAddr, IpAddr> = if from.is_empty() {
            peers.iter().filter_map(only_way).collect()
        } else {
            BTreeMap::new()
        };
        if !only_ways.is_empty() {
            let ways = only_ways.iter().map(|(peer, rail)| format!("{} from {rail}", peer.ip()));
            log::info!("only one port has a route, and probes: {}", some_of(ways, 4));
        }
        let mut rails = Vec::new();
        for rail in all {
            // A list of hosts has this one too.
            let mut own: Vec<SocketAddr> = peers
                .iter()
                .copied()
                .filter(|peer| may_probe(&rail, peer))
                .filter(|peer| only_ways.get(peer).is_none_or(|only| *only == rail.address))
                .collect();
            // Each starts with the one after itself, so that no responder gets all at once.
            let before = own.iter().take_while(|peer| peer.ip() < rail.address).count();
            own.rotate_left(before);
            if !own.is_empty() {
                rails.push(Prober { open: Some(rail.clone().open()?), rail, peers: own });
            }
        }
        ensure!(!rails.is_empty(), "a port cannot probe itself: name another peer");
        Ok(Self { root, rails, plan })
    }

    /// The rails probe at the same time, and each takes its peers in turn.
    pub fn probe(&mut self) -> Vec<Path> {
        let (root, plan) = (&self.root, &self.plan);
        std::thread::scope(|scope| {
            let start = |Prober { rail, open, peers }: &'_ mut Prober| -> Vec<Path> {
                let open = &mut open.take();
                peers.iter().flat_map(|peer| one_peer(root, rail, open, *peer, plan)).collect()
            };
            let threads: Vec<_> =
                self.rails.iter_mut().map(|rail| scope.spawn(move || start(rail))).collect();
            let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().flat_map(join).collect::<Vec<Path>>()
        })
    }
}

/// Responders that have their sockets and queue pairs, and do not answer yet.
#[derive(Default)]
pub struct Responders(Vec<Responder>);

impl Responders {
    pub fn listen(host: &Snapshot, addresses: &[SocketAddr]) -> Result<Self> {
        let listen =
            |address: &SocketAddr| Responder::listen(Rail::at(host, address.ip())?, address.port());
        addresses.iter().map(listen).collect::<Result<_>>().map(Self)
    }

    /// Gives each a thread. One whose device fails lets go of it, and waits for it to come back.
    pub fn serve(self, root: &Root) -> Result<Receiver<Outage>> {
        let (sender, outages) = mpsc::channel();
        for mut responder in self.0 {
            let address = responder.address()?;
            let (sender, root, rail) = (sender.clone(), root.clone(), responder.rail().clone());
            log::info!("answering probes on {address}");
            std::thread::Builder::new().name("responder".into()).spawn(move || {
                while let Err(error) = responder.serve(&root) {
                    let error = error.context(format!("the responder on {address} has stopped"));
                    if sender.send((address, Some(error))).is_err() {
                        return;
                    }
                    responder = loop {
                        std::thread::sleep(RETRY_PAUSE);
                        let again = rail
                            .anew(&root)
                            .and_then(|rail| Responder::listen(rail, address.port()));
                        if let Ok(responder) = again {
                            break responder;
                        }
                    };
                    log::info!("answering probes on {address} again");
                    let _ = sender.send((address, None));
                }
            })?;
        }
        Ok(outages)
    }
}

/// Why the responder on an address has stopped, or `None` once it answers again.
pub type Outage = (SocketAddr, Option<anyhow::Error>);

/// The agent's probing and answering, on threads of their own.
pub struct Probing {
    results: Receiver<Vec<Path>>,
    outages: Receiver<Outage>,
    stopped: BTreeMap<SocketAddr, anyhow::Error>,
}

impl Probing {
    pub fn start(
        root: &Root,
        probers: Option<Probers>,
        responders: Responders,
        pause: Duration,
    ) -> Result<Self> {
        let (sender, results) = mpsc::sync_channel(1);
        if let Some(mut probers) = probers {
            std::thread::Builder::new().name("prober".into()).spawn(move || {
                while sender.send(probers.probe()).is_ok() {
                    std::thread::sleep(pause);
                }
            })?;
        }
        Ok(Self { results, outages: responders.serve(root)?, stopped: BTreeMap::new() })
    }
}

impl Source for Probing {
    fn name(&self) -> &'static str {
        "probe"
    }

    /// The last round stands until the next has ended.
    fn poll(&mut self, _: Turn, ledger: &mut Ledger) -> Result<()> {
        if let Ok(paths) = self.results.try_recv() {
            ledger.probed = paths;
        }
        for (address, error) in self.outages.try_iter() {
            match error {
                Some(error) => self.stopped.insert(address, error),
                None => self.stopped.remove(&address),
            };
        }
        self.stopped.values().next().map_or(Ok(()), |error| bail!("{error:#}"))
    }
}

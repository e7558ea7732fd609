//! Finds another port of this node that a port reaches through the fabric.
//!
//! The kernel resolves a peer by the sender's own interface, so a local address is reached by that
//! rail's router (Linux 6.12, core/addr.c, `addr_resolve`). Within one IPv4 subnet it is not: Linux
//! ignores ARP from an address of its own. IPv6 has no such rule, so link-local addresses come next.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use roce_linux::Root;
use roce_linux::nldev::DEVICES;
use roce_linux::verbs::Endpoint;
use roce_model::host::{Port, Snapshot};
use roce_model::policy::Tos;
use roce_model::self_test::{Alone, Arrived, NotRun};

use super::pair::Class;
use crate::sources::probe::Rail;

/// Of each kind of address. Rails that are in two or three planes have a partner among so many.
const TRIES: usize = 3;
const DATAGRAMS: usize = 3;
const PATIENCE: Duration = Duration::from_millis(500);

/// A port that was chosen for the test.
pub struct Candidate {
    pub port: Port,
    routable: Vec<Rail>,
    link_local: Option<Rail>,
    place: Place,
}

/// What tells one physical port from another. None of it is ever shown.
#[derive(Default)]
struct Place {
    /// mlx5 tells the functions of one card by it (Linux 6.12, mlx5/main.c,
    /// `mlx5_ib_init_multiport_master`). Under Socket Direct they are on several PCI buses.
    image_guid: Option<String>,
    /// Such as "p0".
    cage: Option<String>,
}

pub struct Partner {
    pub from: Rail,
    pub to: Rail,
    pub is_link_local: bool,
    pub is_apart: bool,
    pub controls: Arrived,
    pub marked: Arrived,
}

pub type Found = Result<Partner, Alone>;

impl Candidate {
    pub fn all(root: &Root, host: &Snapshot, from: &[IpAddr]) -> Result<Vec<Self>> {
        let named = |(at, address): (usize, &IpAddr)| {
            Rail::at(host, *address).ok().with_context(|| {
                format!(
                    "address {} of --from is no RoCE v2 address of a port that the policy includes",
                    at + 1
                )
            })
        };
        let mut rails = from.iter().enumerate().map(named).collect::<Result<Vec<_>>>()?;
        if from.is_empty() {
            rails = Rail::of_each_port(host);
        }
        let candidate = |port: &Port| Self {
            port: port.clone(),
            routable: rails
                .iter()
                .filter(|rail| rail.port.name() == port.name())
                .cloned()
                .collect(),
            link_local: if from.is_empty() { Rail::link_local(port) } else { None },
            place: Place::of(root, port),
        };
        let all = host.roce_ports().filter(|port| !port.is_spare).map(candidate);
        Ok(all.filter(|it| from.is_empty() || !it.routable.is_empty()).collect())
    }

    pub fn first_rail(&self) -> Result<&Rail, NotRun> {
        if self.port.is_active() == Some(false) {
            return Err(NotRun::Down);
        }
        self.routable.first().or(self.link_local.as_ref()).ok_or(NotRun::NoAddress)
    }

    /// Whether the two are known not to share a physical port.
    fn is_apart_from(&self, other: &Self) -> bool {
        let (a, b) = (&self.port, &other.port);
        let has_own_link =
            !a.links.is_empty() && a.link_names().all(|link| b.link_names().all(|it| it != link));
        if a.is_software() || b.is_software() {
            return has_own_link;
        }
        fn differ<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
            a.zip(b).is_some_and(|(a, b)| a != b)
        }
        let bus = |port: &Port| port.pcie?.bus;
        let is_pf = |port: &Port| port.function.as_deref() == Some("pf");
        let is_other_card = differ(self.place.image_guid.as_ref(), other.place.image_guid.as_ref());
        let (cage, other_cage) = (self.place.cage.as_ref(), other.place.cage.as_ref());
        // A VF has no cage. In a guest it has any bus and any GUID, and cannot be told from a PF.
        let are_physical = (is_pf(a) || cage.is_some()) && (is_pf(b) || other_cage.is_some());
        let is_other_port =
            if differ(bus(a), bus(b)) { is_other_card } else { differ(cage, other_cage) };
        has_own_link && are_physical && is_other_port
    }
}

impl Place {
    fn of(root: &Root, port: &Port) -> Self {
        let is_cage =
            |name: &String| name.strip_prefix('p').is_some_and(|it| it.parse::<u32>().is_ok());
        let name_of = |link| root.text(&format!("/sys/class/net/{link}/phys_port_name"));
        Self {
            image_guid: root.text(&format!("{DEVICES}/{}/sys_image_guid", port.device)),
            cage: port.link_names().next().and_then(name_of).filter(is_cage),
        }
    }
}

/// The other ports, with the best partners first. One of another kind is on the network for storage or
/// the front end, whose border may remark a class that the rails' fabric keeps.
fn in_order(all: &[Candidate], at: usize) -> Vec<&Candidate> {
    let own = &all[at];
    let kind = |port: &Port| (port.model.clone(), port.gigabits(), port.is_bond);
    let mut others: Vec<&Candidate> = all[at + 1..].iter().chain(&all[..at]).collect();
    others.sort_by_key(|other| (!own.is_apart_from(other), kind(&other.port) != kind(&own.port)));
    others
}

/// The first of the next ports that answers. `class` is what datagrams that mark themselves ask for.
/// It fails only if the port's own device cannot be used.
pub fn partner(
    all: &[Candidate],
    at: usize,
    class: impl Fn(&Rail, &Rail) -> Class,
) -> Result<Found> {
    let own = &all[at];
    let mut others = in_order(all, at);
    others.retain(|other| other.first_rail().is_ok());
    let routed = others.iter().filter_map(|other| {
        let mut pairs =
            own.routable.iter().flat_map(|from| other.routable.iter().map(move |to| (from, to)));
        let is_way = |(from, to): &(&Rail, &Rail)| {
            from.address.is_ipv4() == to.address.is_ipv4()
                && from.has_route(to.address)
                && to.has_route(from.address)
        };
        pairs.find(is_way).map(|rails| (*other, rails, false))
    });
    let on_link = others.iter().filter_map(|other| {
        Some((*other, own.link_local.as_ref().zip(other.link_local.as_ref())?, true))
    });
    for (other, (from, to), is_link_local) in routed.take(TRIES).chain(on_link.take(TRIES)) {
        let mut sender = Station::open(from)?;
        if let Ok((controls, marked)) = exchange(&mut sender, to, class(from, to)) {
            let (from, to, is_apart) = (from.clone(), to.clone(), own.is_apart_from(other));
            return Ok(Ok(Partner { from, to, is_link_local, is_apart, controls, marked }));
        }
    }
    Ok(Err(if others.is_empty() { Alone::OnlyPort } else { Alone::NoWay }))
}

/// How datagrams in class 0 and in `class` arrive, if any get there and any get back.
fn exchange(sender: &mut Station<'_>, to: &Rail, class: Class) -> Result<(Arrived, Arrived)> {
    let mut receiver = Station::open(to)?;
    let (controls, marked) =
        (sender.send(&mut receiver, Class::NONE)?, sender.send(&mut receiver, class)?);
    ensure!(controls.is_some() || marked.is_some(), "nothing gets there");
    let back = if controls.is_some() { Class::NONE } else { class };
    receiver.send(sender, back)?.context("nothing gets back")?;
    Ok((controls.unwrap_or_default(), marked.unwrap_or_default()))
}

/// How datagrams arrive that ask for no class.
pub fn in_class_0(from: &Rail, to: &Rail) -> Arrived {
    let send = || Station::open(from)?.send(&mut Station::open(to)?, Class::NONE);
    send().ok().flatten().unwrap_or_default()
}

struct Station<'a> {
    rail: &'a Rail,
    endpoint: Endpoint,
}

impl<'a> Station<'a> {
    fn open(rail: &'a Rail) -> Result<Self> {
        let Port { device, port, .. } = &rail.port;
        Ok(Self {
            rail,
            endpoint: Endpoint::open_small(
                device,
                (*port).try_into()?,
                (rail.gid_index, rail.address),
            )?,
        })
    }

    /// `None` if nothing arrives. A header counts only if it has the sender's address, which shows
    /// that the NIC has filled it in.
    fn send(&mut self, to: &mut Station<'_>, class: Class) -> Result<Option<Arrived>> {
        let message = [b"rocemark self".as_slice(), &[class.tos.0]].concat();
        let qp = to.endpoint.queue_pair_numbers()[0];
        for _ in 0..DATAGRAMS {
            self.endpoint.send(0, class.towards(to.rail), qp, &message, message.len())?;
        }
        let (deadline, mut came) = (Instant::now() + PATIENCE, Vec::new());
        while came.len() < DATAGRAMS && Instant::now() < deadline {
            came.extend(
                to.endpoint
                    .receive(PATIENCE / 10, None)?
                    .into_iter()
                    .filter(|it| it.start == message),
            );
        }
        let filled_in = came.iter().filter(|it| it.peer == self.rail.address);
        Ok((!came.is_empty()).then(|| filled_in.map(|it| Tos(it.tos)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use roce_model::host::{Netdev, Pcie};

    use super::*;

    /// Its link, function, PCI bus, image GUID and cage.
    type Row = (&'static str, Option<&'static str>, u8, &'static str, Option<&'static str>);

    fn candidate((link, function, bus, guid, cage): Row) -> Candidate {
        let port = Port {
            links: vec![Netdev { name: link.into(), ..Netdev::default() }],
            function: function.map(String::from),
            pcie: Some(Pcie { bus: Some((0, bus)), ..Pcie::default() }),
            ..Port::default()
        };
        let place = Place { image_guid: Some(guid.into()), cage: cage.map(String::from) };
        Candidate { port, routable: Vec::new(), link_local: None, place }
    }

    #[test]
    fn a_rail_tries_other_rails_before_a_port_for_storage() {
        let ports = [("a", "400"), ("b", "200"), ("c", "200"), ("d", "400")];
        let with_rate = |(bus, (link, rate)): (u8, (&'static str, &str))| {
            let mut it = candidate((link, Some("pf"), bus, link, Some("p0")));
            (it.port.state, it.port.rate) = (Some("ACTIVE".into()), Some(format!("{rate} Gb/sec")));
            it
        };
        let all: Vec<_> = (0..).zip(ports).map(with_rate).collect();
        let order = |at| -> String {
            in_order(&all, at).iter().flat_map(|it| it.port.link_names()).collect()
        };
        assert_eq!([order(0), order(2)], ["dbc", "bda"]);
    }

    #[test]
    fn functions_of_one_physical_port_are_not_apart() {
        let (pf, vf, soft, p0, p1) =
            (Some("pf"), Some("vf"), Some("software"), Some("p0"), Some("p1"));
        for (case, a, b, is_apart) in [
            ("two cards", ("a", pf, 1, "x", p0), ("b", pf, 2, "y", p0), true),
            ("two cards without SR-IOV", ("a", None, 1, "x", p0), ("b", None, 2, "y", p0), true),
            ("two ports of a card", ("a", pf, 1, "x", p0), ("b", pf, 1, "x", p1), true),
            ("Socket Direct", ("a", pf, 1, "x", p0), ("b", pf, 2, "x", p1), false),
            ("partitions of a port", ("a", pf, 1, "x", p0), ("b", pf, 1, "y", p0), false),
            ("a PF and a VF", ("a", pf, 1, "x", p0), ("b", vf, 2, "y", None), false),
            ("VFs in a guest", ("a", None, 1, "x", None), ("b", None, 2, "y", None), false),
            ("Soft-RoCE", ("a", soft, 0, "x", None), ("b", soft, 0, "y", None), true),
            ("Soft-RoCE on a NIC's link", ("a", soft, 0, "x", None), ("a", pf, 1, "y", p0), false),
        ] {
            assert_eq!(candidate(a).is_apart_from(&candidate(b)), is_apart, "{case}");
        }
    }
}

//! What would suffer if a port's link went down. What cannot be seen counts as a use.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use roce_linux::host::interface::Interface;
use roce_linux::nldev::Listed;
use roce_model::host::{Port, QpState, Snapshot};
use roce_model::policy::matches_any;
use roce_model::text::count;

use super::{HostAccess, Setting, connections};

/// The master of every port of Open vSwitch, whichever bridge that is in.
const OPEN_VSWITCH: &str = "ovs-system";

/// Finds the queue pairs, connections and routes that depend on a port. See
/// [`super::Work::note_usage`].
pub struct Usage<'a> {
    machine: &'a dyn HostAccess,
    host: &'a Snapshot,
    /// The devices that may not be read.
    exclude: &'a [String],
    default_routes: Option<Vec<String>>,
    /// How many each of the host's addresses has. SSH from the same subnet needs no default route.
    connections: HashMap<IpAddr, usize>,
    /// Each device is asked once, as listing a queue pair costs a firmware command.
    queue_pairs: HashMap<String, Option<Vec<Listed>>>,
}

impl<'a> Usage<'a> {
    /// The devices that match `exclude` are not asked, and count as in use.
    pub fn new(machine: &'a dyn HostAccess, host: &'a Snapshot, exclude: &'a [String]) -> Self {
        let default_routes = machine.default_routes().ok();
        let connections = connections::by_address(machine.root());
        Self { machine, host, exclude, default_routes, connections, queue_pairs: HashMap::new() }
    }

    /// The uses of the port that a setting belongs to, in words. `None` if it is idle.
    pub(super) fn of(&mut self, setting: &Setting) -> Option<String> {
        // A link without carrier has nothing to lose. Its bond's other members are not touched.
        let carrier =
            |link| self.machine.root().number::<u8>(&format!("/sys/class/net/{link}/carrier"));
        if setting.netdev().and_then(carrier) == Some(0) {
            return None;
        }
        let ports: Vec<&Port> = self.host.roce_ports().filter(|port| owns(port, setting)).collect();
        let mut links = Vec::from_iter(setting.netdev());
        let mut uses = Vec::new();
        for port in ports {
            links.extend(port.links.iter().map(|link| link.name.as_str()));
            match self.live_queue_pairs(&port.device, Some(port.port)) {
                Some(0) => {}
                Some(live) => {
                    uses.push(format!("{} on {}", count(live, "live queue pair"), port.device));
                }
                None => uses.push(format!("unknown queue pairs on {}", port.device)),
            }
            let addresses = port.gids.iter().flatten().map(|gid| gid.address);
            let addresses: HashSet<IpAddr> = addresses.collect();
            let connections: usize =
                addresses.iter().filter_map(|own| self.connections.get(own)).sum();
            if connections > 0 {
                uses.push(count(connections, "TCP connection"));
            }
        }
        for link in links {
            let link = Interface::new(self.machine.root(), link);
            let mut of_link = self.virtual_functions(link);
            of_link.extend(self.default_route(link));
            of_link.extend(self.last_carrier(link));
            of_link.retain(|found| !uses.contains(found));
            uses.extend(of_link);
        }
        (!uses.is_empty()).then(|| uses.join(", "))
    }

    fn live_queue_pairs(&mut self, device: &str, port: Option<u32>) -> Option<usize> {
        if matches_any(self.exclude, device) {
            return None;
        }
        let entry = self.queue_pairs.entry(device.into());
        let listed = entry.or_insert_with(|| self.machine.queue_pairs(device).ok()).as_ref()?;
        let is_on_port = |qp: &&Listed| port.is_none() || qp.port.is_none() || qp.port == port;
        Some(listed.iter().filter(is_on_port).filter(|qp| is_live(qp)).count())
    }

    /// They go down with the link of their physical function.
    fn virtual_functions(&mut self, link: Interface<'_>) -> Vec<String> {
        let root = self.machine.root();
        let mut live = 0;
        let mut unseen = 0;
        for function in link.virtual_functions() {
            let device = root.list(&format!("{function}/infiniband")).pop();
            match device.and_then(|device| self.live_queue_pairs(&device, None)) {
                Some(found) => live += found,
                None => unseen += 1,
            }
        }
        let mut uses = Vec::new();
        if live > 0 {
            uses.push(format!("{} on VFs of {}", count(live, "live queue pair"), link.name));
        }
        if unseen > 0 {
            uses.push(format!("{} of {} out of view", count(unseen, "VF"), link.name));
        }
        uses
    }

    fn default_route(&self, link: Interface<'_>) -> Option<String> {
        let Some(routes) = &self.default_routes else { return Some("unknown routes".into()) };
        let root = self.machine.root();
        let mut stack = link.stack();
        for function in link.virtual_functions() {
            for netdev in root.list(&format!("{function}/net")) {
                stack.extend(Interface::new(root, &netdev).stack());
            }
        }
        if let Some(route) = routes.iter().find(|route| stack.contains(*route)) {
            return Some(format!("the default route by {route}"));
        }
        if !stack.contains(OPEN_VSWITCH) {
            return None;
        }
        let bridge = routes.iter().find(|route| Interface::new(root, route).stands_alone())?;
        Some(format!("perhaps the default route by {bridge}"))
    }

    fn last_carrier(&self, link: Interface<'_>) -> Option<String> {
        let root = self.machine.root();
        let bond = link.master()?;
        let members = Interface::new(root, &bond).members()?;
        let mut up = members.iter().filter(|member| Interface::new(root, member).is_up());
        let is_last = members.len() > 1 && link.is_up() && up.nth(1).is_none();
        is_last.then(|| format!("the last working link of {bond}"))
    }
}

fn owns(port: &Port, setting: &Setting) -> bool {
    if let Some(netdev) = setting.netdev() {
        return port.links.iter().any(|link| link.name == netdev);
    }
    let Some(path) = setting.path() else { return false };
    let mut cnp_files = port.links.iter().flat_map(|link| link.cnp_files.iter().flatten());
    path == port.default_tos_file()
        || path == port.forced_class_file()
        || cnp_files.any(|file| file == path)
}

/// Every port has queue pairs of the kernel's own, for management and for registering memory.
/// Those have no peer; the kernel's storage clients do.
fn is_live(qp: &Listed) -> bool {
    let is_housekeeping = qp.module.is_some() && qp.peer_qp.is_none();
    !is_housekeeping && !matches!(qp.state, QpState::Reset | QpState::Init | QpState::Err)
}

//! Finds out which names mean one node, and which one port.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashMap;

use super::builder::{NamedPort, PortHandle};
use super::{Node, NodeId};

pub struct Names {
    /// The name that is shown, by each that was given, in lower case.
    nodes: HashMap<String, String>,
    /// The node and port of each handle.
    ports: Vec<(String, String)>,
}

impl Names {
    pub fn resolve(entries: &[NamedPort], node_addresses: &[(IpAddr, String)]) -> Self {
        let mut names = Self { nodes: nodes(entries), ports: Vec::new() };
        let mut owners: HashMap<IpAddr, &NamedPort> = HashMap::default();
        for entry in entries.iter().filter(|entry| entry.node.parse::<IpAddr>().is_err()) {
            owners.extend(entry.addresses.iter().map(|address| (*address, entry)));
        }
        let of_ports = owners.iter().map(|(address, entry)| (address, &entry.node));
        for (address, node) in
            of_ports.chain(node_addresses.iter().map(|(address, node)| (address, node)))
        {
            let shown = names.node(node).to_owned();
            names.nodes.insert(address.to_string(), shown);
        }

        let key = |entry: &NamedPort, name: &str| {
            (names.node(&entry.node).to_owned(), name.to_lowercase())
        };
        let mut aliases = HashMap::default();
        let mut spellings: HashMap<(String, String), &str> = HashMap::default();
        for entry in entries {
            aliases.extend(entry.aliases.iter().map(|alias| (key(entry, alias), &*entry.port)));
            let spelling = spellings.entry(key(entry, &entry.port)).or_insert(&entry.port);
            *spelling = entry.port.as_str().min(spelling);
        }
        let declared: foldhash::HashSet<_> = entries
            .iter()
            .filter(|entry| !entry.aliases.is_empty())
            .map(|entry| key(entry, &entry.port))
            .collect();
        let resolve = |entry: &NamedPort| {
            let owner = entry.node.parse().ok().and_then(|address| owners.get(&address));
            let entry = match owner {
                Some(owner) if entry.port.is_empty() => owner,
                _ => entry,
            };
            let own = key(entry, &entry.port);
            // On some switches one port's alias is another's name, and LLDP gives the alias.
            let port = match aliases.get(&own) {
                Some(port) if entry.is_announced || !declared.contains(&own) => {
                    spellings[&key(entry, port)]
                }
                _ => spellings[&own],
            };
            (own.0, port.to_owned())
        };
        names.ports = entries.iter().map(resolve).collect();
        names
    }

    pub fn of(&self, handle: PortHandle) -> (&str, &str) {
        let (node, port) = &self.ports[handle.0];
        (node, port)
    }

    pub fn node<'a>(&'a self, given: &'a str) -> &'a str {
        self.nodes.get(&given.to_lowercase()).map_or(given, String::as_str)
    }

    pub fn numbers(&self, nodes: &[Node]) -> HashMap<String, NodeId> {
        let numbers: HashMap<&str, NodeId> =
            nodes.iter().enumerate().map(|(id, node)| (&*node.name, id)).collect();
        let number =
            |(given, shown): (&String, &String)| Some((given.clone(), *numbers.get(&**shown)?));
        self.nodes.iter().filter_map(number).collect()
    }
}

/// "leaf1" is "Leaf1.example.com", unless there is also a "leaf1.example.org".
fn nodes(entries: &[NamedPort]) -> HashMap<String, String> {
    let mut by_host: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for NamedPort { node, .. } in entries {
        let is_address = node.parse::<IpAddr>().is_ok();
        let host = if is_address { node } else { node.split('.').next().unwrap_or_default() };
        by_host.entry(host.to_lowercase()).or_default().insert(node);
    }
    let mut nodes = HashMap::default();
    for (host, given) in by_host {
        let mut spellings: BTreeMap<String, &str> = BTreeMap::new();
        for name in given {
            spellings.entry(name.to_lowercase()).or_insert(name);
        }
        let bare = spellings.get(&host).copied();
        let is_one = spellings.len() == 2 && bare.is_some();
        for (given, spelling) in spellings {
            nodes
                .insert(given, if is_one { bare.unwrap_or(spelling) } else { spelling }.to_owned());
        }
    }
    nodes
}

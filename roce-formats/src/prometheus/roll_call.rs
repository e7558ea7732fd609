//! Which ports an exporter has, and what it says of them apart from their counters.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use foldhash::HashMap;

use super::exporters::{Exporter, Key, PortKind};
use super::only::Only;
use super::series::TimeSeries;
use super::{Session, speeds};

/// The labels that tell more of a host's port.
const OF_HOSTS: &str = "hostname, netdev, address, link_layer";

pub struct Roll {
    pub exporter: Exporter,
    pub ports: BTreeMap<Key, Facts>,
}

#[derive(Default)]
pub struct Facts {
    pub host_name: Option<String>,
    pub netdev: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub is_infiniband: bool,
    /// The node and the port that LLDP names.
    pub neighbours: Vec<(String, String)>,
    pub megabits: Option<u64>,
}

impl Roll {
    pub fn call(session: &mut Session<'_>, exporter: Exporter) -> Result<Self> {
        let mut roll = Self { exporter, ports: BTreeMap::new() };
        let own = roll.exporter.labels();
        let is_host = roll.exporter.ports != PortKind::Switch;
        let all = if is_host { format!("{own}, {OF_HOSTS}") } else { own.clone() };
        let (exporter, links) = (&roll.exporter, roll.exporter.links.clone());
        let of_links = links.iter().map(|links| {
            let labels = format!("{all}, {}, {}", links.peer, links.peer_port);
            session.query_of_latest(&links.selector, &labels)
        });
        let with_info = exporter.info.iter().map(|it| session.query_of_latest(it, &all));
        let plain = exporter.roll_call.iter().map(|it| session.query_of_latest(it, &own));
        let of_speeds = speeds::query(exporter, session.window());
        let queries =
            Vec::from_iter(of_links.chain(with_info).chain(plain).chain(of_speeds.clone()));
        let mut answers = session.all_at_the_end(&queries)?.into_iter();
        let with_speeds = of_speeds.and_then(|_| answers.next_back());

        if let Some(links) = links {
            for series in answers.next().into_iter().flatten() {
                let (peer, port) = (series.label(&links.peer), series.label(&links.peer_port));
                if let Some(facts) = roll.note(session, &series)
                    && !peer.is_empty()
                {
                    facts.neighbours.push((peer.into(), port.into()));
                }
            }
        }
        for series in answers.flatten() {
            roll.note(session, &series);
        }
        for mut series in with_speeds.into_iter().flatten() {
            let megabits = speeds::latest(&roll.exporter, &mut series);
            // A virtual interface has a speed too.
            let is_port = roll.exporter.ports != PortKind::Netdev
                || roll.ports.contains_key(&roll.exporter.key(&series));
            if is_port && let Some(facts) = roll.note(session, &series) {
                facts.megabits = megabits;
            }
        }
        Ok(roll)
    }

    /// How many ports each target has.
    pub fn targets(&self) -> BTreeMap<&str, usize> {
        let mut targets = BTreeMap::new();
        self.ports.keys().for_each(|key| *targets.entry(&*key.target).or_default() += 1);
        targets
    }

    /// The ports that have the name which most targets have.
    pub fn commonest_port(&self) -> Only {
        let mut counts: HashMap<&str, usize> = HashMap::default();
        self.ports.keys().for_each(|key| *counts.entry(&key.port).or_default() += 1);
        let commonest = counts.into_iter().max_by_key(|&(port, count)| (count, Reverse(port)));
        commonest.map(|(port, _)| self.exporter.only_port(port)).unwrap_or_default()
    }

    /// `None` for a series that lacks the labels.
    fn note(&mut self, session: &mut Session<'_>, series: &TimeSeries) -> Option<&mut Facts> {
        let key = self.exporter.key(series);
        if key.target.is_empty() || key.port.is_empty() {
            let labels = self.exporter.labels();
            session.warnings.insert(format!("some series lack the labels {labels}"));
            return None;
        }
        let facts = self.ports.entry(key).or_default();
        for (fact, label) in [(&mut facts.host_name, "hostname"), (&mut facts.netdev, "netdev")] {
            if !series.label(label).is_empty() {
                *fact = Some(series.label(label).into());
            }
        }
        facts.addresses.extend(series.label("address").parse::<IpAddr>());
        facts.is_infiniband |= series.label("link_layer") == "InfiniBand";
        Some(facts)
    }
}

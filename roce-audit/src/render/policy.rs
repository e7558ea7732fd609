//! A policy file from what is in force on hosts or on a switch.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use roce_model::host::{Netdev, Port, Snapshot};
use roce_model::policy::{Dscp, Lane, Policy};
use roce_model::text::printable;

use crate::host::Rails;
use crate::host::rails::{is_in_use, speed};
use crate::host::shape::FULL_SETS;
use crate::switch::Switch;
use crate::switch::rendering::priorities;

/// The settings, in the order of the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PolicyKey {
    Dscp,
    Priority,
    CnpDscp,
    CnpPriority,
    Rails,
    Speed,
    Firmware,
    Trust,
    Pfc,
    Mtu,
    TcpEcn,
    ForceClass,
}

const SECTIONS: [(&str, &[(PolicyKey, &str)]); 2] = [
    (
        "roce",
        &[
            (PolicyKey::Dscp, "dscp"),
            (PolicyKey::Priority, "priority"),
            (PolicyKey::CnpDscp, "cnp_dscp"),
            (PolicyKey::CnpPriority, "cnp_priority"),
        ],
    ),
    (
        "host",
        &[
            (PolicyKey::Rails, "rails"),
            (PolicyKey::Speed, "speed_gbps"),
            (PolicyKey::Firmware, "firmware"),
            (PolicyKey::Trust, "trust"),
            (PolicyKey::Pfc, "pfc"),
            (PolicyKey::Mtu, "mtu"),
            (PolicyKey::TcpEcn, "tcp_ecn"),
            (PolicyKey::ForceClass, "force_class"),
        ],
    ),
];
/// Where several DSCPs are lossless and nothing says which the jobs use.
const USUAL: [u8; 2] = [26, 24];

/// How many ports have each value of each setting.
#[derive(Default)]
pub struct Votes {
    values: BTreeMap<PolicyKey, BTreeMap<String, usize>>,
    /// Ports whose DSCP is one of several that would do.
    guesses: usize,
}

impl Votes {
    fn add(&mut self, key: PolicyKey, value: Option<impl ToString>) {
        if let Some(value) = value {
            *self.values.entry(key).or_default().entry(value.to_string()).or_default() += 1;
        }
    }

    fn choose(&mut self, lanes: &[Lane]) -> Option<Lane> {
        self.guesses += usize::from(lanes.len() > 1);
        let usual =
            USUAL.into_iter().find_map(|dscp| lanes.iter().find(|lane| lane.dscp.value() == dscp));
        usual.or(lanes.first()).copied()
    }

    /// Only its rails have a vote. Of `policy`, only what it says of those counts.
    pub fn add_host(&mut self, host: &Snapshot, policy: &Policy) {
        let rails = Rails::of(host, policy);
        // Rails that are in pods now would be missed, and then never asked for.
        if host.exclusive_namespaces != Some(true) && !rails.ports.is_empty() {
            self.add(PolicyKey::Rails, Some(rails_as_toml(&rails)));
        }
        // Rails of two models have two versions, and both are right.
        let models: BTreeSet<_> = rails.ports.iter().map(|port| &port.model).collect();
        let versions: BTreeSet<_> =
            rails.ports.iter().filter_map(|it| it.firmware.as_ref()).collect();
        for port in rails.ports.iter().filter(|port| port.is_active() != Some(false)) {
            self.add(PolicyKey::Speed, speed(port));
            let firmware = match models.len() {
                1 => port.firmware.as_deref().map(in_quotes),
                _ => (!versions.is_empty()).then(|| as_list(&versions)),
            };
            self.add(PolicyKey::Firmware, firmware);
            self.add(PolicyKey::TcpEcn, host.tcp.ecn);
            self.add_port(port, port.links.first().unwrap_or(&Netdev::default()));
        }
    }

    fn add_port(&mut self, port: &Port, link: &Netdev) {
        let dcb = link.dcb.as_ref();
        let pfc = dcb.and_then(|dcb| dcb.pfc);
        let mapped = |dscp| dcb?.priorities_of(dscp).into_iter().max();
        let lane = |dscp| {
            Some(Lane {
                dscp,
                priority: mapped(dscp).filter(|priority| pfc.unwrap_or(0) >> priority & 1 != 0)?,
            })
        };
        let set = [port.forced_tos(), port.default_roce_tos].into_iter().flatten();
        let dscp = set.map(|tos| tos.dscp()).find(|dscp| dscp.value() != 0).or_else(|| {
            let lanes: Vec<Lane> = (0..64).map(Dscp::from_bits).filter_map(lane).collect();
            Some(self.choose(&lanes)?.dscp)
        });
        let only_lossless =
            pfc.filter(|pfc| pfc.count_ones() == 1).map(|pfc| pfc.trailing_zeros() as u8);
        self.add(PolicyKey::Dscp, dscp);
        self.add(PolicyKey::Priority, dscp.and_then(mapped).or(only_lossless));
        self.add(PolicyKey::CnpDscp, link.cnp_dscp);
        self.add(PolicyKey::CnpPriority, link.cnp_priority);
        self.add(PolicyKey::Trust, dcb.map(|dcb| format!("\"{}\"", dcb.trust().name())));
        self.add(PolicyKey::Pfc, pfc.map(list));
        self.add(PolicyKey::Mtu, port.mtu);
        self.add(
            PolicyKey::ForceClass,
            port.forced_class.as_ref().map(|forced| forced.tos.is_some()),
        );
    }

    pub fn add_switch(&mut self, switch: &Switch, ports: &[String]) -> Result<()> {
        /// A switch has few kinds of port, and each takes 64 walks of the chain.
        const MOST_PORTS: usize = 512;
        for port in switch.ports(ports)?.into_iter().take(MOST_PORTS) {
            let lanes = switch.lossless(port);
            let Some(lane) = self.choose(&lanes) else { continue };
            self.add(PolicyKey::Dscp, Some(lane.dscp));
            self.add(PolicyKey::Priority, Some(lane.priority));
            self.add(
                PolicyKey::Pfc,
                Some(list(lanes.iter().fold(0, |pfc, lane| pfc | 1 << (lane.priority & 7)))),
            );
        }
        Ok(())
    }

    /// Each setting has the value that most ports have.
    pub fn policy(&self) -> Result<String> {
        let has_class = self.values.contains_key(&PolicyKey::Dscp);
        ensure!(
            has_class || self.values.contains_key(&PolicyKey::Speed),
            "no port has a default class or a lossless DSCP, so there is no policy in force: start \
             from the built-in one, which needs no file"
        );
        let mut text =
            "# What most ports have now. Read it before it judges or sets anything.\n".to_owned();
        if self.guesses > 0 {
            text += "# Several DSCPs are lossless there: see that the jobs use this one.\n";
        }
        let has = |key, value: &str| self.values.get(&key).is_some_and(|it| it.contains_key(value));
        // On a lossy fabric, that is the only sign that a node has been set up.
        let is_set_up = has_class || has(PolicyKey::Trust, "\"dscp\"");
        if let Some(full) =
            FULL_SETS.iter().find(|full| has(PolicyKey::Rails, &(*full - 1).to_string()))
        {
            text += &format!(
                "# A node has {} rails, and nodes usually have {full}: has one gone?\n",
                full - 1
            );
        }
        if !is_set_up {
            text +=
                "# No port has a default class or a lossless DSCP, so those keep their defaults.\n";
        }
        // A node that nobody has set up has settings that nobody wants.
        let is_meant =
            |key: &PolicyKey| is_set_up || (PolicyKey::Rails..=PolicyKey::Firmware).contains(key);
        for (section, keys) in SECTIONS {
            text += &format!("\n[{section}]\n");
            let keys = keys.iter().filter(|(key, _)| is_meant(key));
            text.extend(keys.map(|(key, name)| self.line(*key, name)));
        }
        Policy::parse(&text, "the settings in force")
            .context("the ports disagree too much for one policy")?;
        Ok(text)
    }

    fn line(&self, key: PolicyKey, name: &str) -> String {
        let votes = self.values.get(&key).into_iter().flatten();
        let all: usize = votes.clone().map(|(_, ports)| ports).sum();
        let voters = if key == PolicyKey::Rails { "nodes" } else { "ports" };
        // Of two speeds or numbers with as many votes, the lower is the one with a fault.
        match votes.max_by_key(|(value, ports)| (**ports, value.parse::<u32>().ok())) {
            None => format!("# {name} was not seen, and keeps its default.\n"),
            Some((value, ports)) if *ports == all => format!("{name} = {value}\n"),
            Some((value, ports)) => format!("{name} = {value}  # on {ports} of {all} {voters}\n"),
        }
    }
}

fn list(bitmap: u8) -> String {
    format!("{:?}", priorities(bitmap).collect::<Vec<_>>())
}

/// Their number, unless another port could stand in for a rail that has gone.
fn rails_as_toml(rails: &Rails<'_>) -> String {
    let pace = rails.ports.iter().filter_map(|port| speed(port)).max();
    let is_a_match = |port: &&Port| !port.is_vf() && is_in_use(port) && speed(port) >= pace;
    if pace.is_none() || !rails.others.iter().any(is_a_match) {
        return (rails.ports.len() + rails.missing.len()).to_string();
    }
    as_list(rails.ports.iter().map(|port| port.name()))
}

/// JSON's strings are TOML's too, but for DEL, which `printable` leaves none of.
fn in_quotes(text: &str) -> String {
    serde_json::Value::from(printable(text)).to_string()
}

fn as_list(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items: Vec<String> = texts.into_iter().map(|text| in_quotes(text.as_ref())).collect();
    format!("[{}]", items.join(", "))
}

//! What `check` makes of this node's ports, so that a live view does not contradict it.

use std::collections::BTreeSet;
use std::sync::Arc;

use roce_audit::host::{Rails, is_of_a_link, node, slow_rails};
use roce_audit::kinds;
use roce_model::host::{Port, Snapshot};
use roce_model::policy::{Policy, WantedRails};
use roce_model::{Entity, Finding, Ledger, Span, Status};

#[derive(Default)]
pub struct Roles {
    pub host: Arc<Snapshot>,
    /// The names of the ports that are for storage, or have no cable. VFs are not among them.
    pub not_rails: BTreeSet<String>,
    /// Those of them that are no slower than they were, or than their twins.
    as_built: BTreeSet<String>,
    /// The ports that are down and no rails, and that someone may miss all the same.
    missed: BTreeSet<String>,
    slow_rails: Vec<Finding>,
}

impl Roles {
    pub fn of(ledger: &Ledger, policy: &Policy) -> Self {
        let host = host_of(ledger);
        if !can_tell_rails(&host, policy) {
            return Self { host, ..Self::default() };
        }
        let rails = Rails::of(&host, policy);
        let not_rails: BTreeSet<String> = rails.other_whole_ports().map(Port::name).collect();
        let slowed = ledger.nic_ports().filter(|meter| meter.whole().fall_in_speed().is_some());
        let odd = slowed.map(|meter| &*meter.port).chain(rails.slower_than_their_twins());
        let as_built = &not_rails - &odd.map(Port::name).collect();
        let missed = node::missed(&rails, policy).filter(|port| port.is_active() == Some(false));
        let missed = missed.map(Port::name).collect();
        let slow_rails = slow_rails(&rails, policy);
        Self { host, not_rails, as_built, missed, slow_rails }
    }

    /// The detectors do not know the rails. So they warn of ports for storage and of those with no
    /// cable, and miss a slow rail among other slow ports.
    pub fn correct(self, found: &mut Vec<Finding>, ledger: &Ledger, span: Option<Span>) {
        found.retain(|finding| !self.is_by_design(finding));
        for Finding { kind, subject, message, cause, fix, .. } in self.slow_rails {
            let is_told = found.iter().any(|it| it.kind == kind && port_of(it) == Some(&subject));
            let meter = ledger.nic_ports().find(|meter| meter.port.name() == subject);
            if !is_told && let Some(meter) = meter {
                let finding = Finding::about(kind, Status::Warn, meter.entity(), message);
                found.push(Finding { cause, fix, ..finding }.during(span));
            }
        }
    }

    pub fn is_as_built(&self, port: &str) -> bool {
        self.as_built.contains(port)
    }

    /// Whether `finding` says only that a port is as slow, or as down, as it was built.
    pub fn is_by_design(&self, finding: &Finding) -> bool {
        let is_meant = |port: &str| self.is_as_built(port) && !self.missed.contains(port);
        is_of_a_link(finding) && port_of(finding).is_some_and(is_meant)
    }

    /// What `check` says of the ports that are down or slow.
    pub fn links(&self, policy: &Policy) -> Vec<Finding> {
        if !can_tell_rails(&self.host, policy) {
            return Vec::new();
        }
        let mut all = node::check_saved(&self.host, policy);
        all.retain(|it| is_of_a_link(it) && it.status <= Status::Warn && it.found.is_some());
        all
    }
}

/// Among a few chosen ports, a rail that is down would pass for a spare.
fn can_tell_rails(host: &Snapshot, policy: &Policy) -> bool {
    !host.lacks_ports || matches!(policy.host.shape.rails, Some(WantedRails::Named(_)))
}

fn host_of(ledger: &Ledger) -> Arc<Snapshot> {
    // Files and the history give only the ports.
    let of_ports = || {
        let ports = ledger.nic_ports().map(|meter| Port::clone(&meter.port)).collect();
        Arc::new(Snapshot { ports, lacks_ports: ledger.lacks_ports, ..Snapshot::default() })
    };
    let mut host = ledger.host.clone().unwrap_or_else(of_ports);
    // Its counters tell whether a port that is down has had a cable.
    for meter in ledger.nic_ports().filter(|it| it.port.is_down() && !it.port.is_vf()) {
        let is_it = |port: &&mut Port| port.name() == meter.port.name();
        if let Some(port) = Arc::make_mut(&mut host).ports.iter_mut().find(is_it) {
            port.counters.clone_from(&meter.raw);
        }
    }
    host
}

/// The name of the port that `finding` is about, if it is about one.
pub fn port_of(finding: &Finding) -> Option<&str> {
    finding.subjects.iter().find_map(|entity| match entity {
        Entity::Port { port: name, .. } | Entity::Named { name } => Some(name.as_str()),
        _ => None,
    })
}

/// Whether it fails a rail for being gone, down or slow, which is a fault with no traffic too.
pub fn fails_a_rail(finding: &Finding) -> bool {
    finding.status == Status::Fail && (finding.kind == kinds::RAILS || is_of_a_link(finding))
}

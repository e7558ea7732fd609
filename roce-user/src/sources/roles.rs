//! What `check` makes of this node's ports, so that a live view does not contradict it.

use std::collections::BTreeSet;
use std::sync::Arc;

use roce_audit::host::{Rails, is_of_a_link, node};
use roce_audit::kinds;
use roce_model::host::{Port, Snapshot};
use roce_model::policy::Policy;
use roce_model::{Entity, Finding, Ledger, Status};

pub struct Roles {
    pub host: Arc<Snapshot>,
    /// The names of the ports that are for storage, or have no cable. VFs are not among them.
    pub not_rails: BTreeSet<String>,
}

impl Roles {
    pub fn of(ledger: &Ledger, policy: &Policy) -> Option<Self> {
        let mut host = ledger.host.clone()?;
        // Its counters tell whether a port that is down has had a cable.
        for meter in ledger.nic_ports().filter(|it| it.port.is_down() && !it.port.is_vf()) {
            let is_it = |port: &&mut Port| port.name() == meter.port.name();
            if let Some(port) = Arc::make_mut(&mut host).ports.iter_mut().find(is_it) {
                port.counters.clone_from(&meter.raw);
            }
        }
        let others = Rails::of(&host, policy).others.into_iter();
        let not_rails = others.filter(|port| !port.is_vf()).map(Port::name).collect();
        Some(Self { host, not_rails })
    }

    /// What `check` says of the ports that are down or slow.
    pub fn links(&self, policy: &Policy) -> Vec<Finding> {
        let mut all = node::check_saved(&self.host, policy);
        all.retain(|it| is_of_a_link(it) && it.status <= Status::Warn && it.found.is_some());
        all
    }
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

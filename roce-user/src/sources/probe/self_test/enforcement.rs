//! Whose verbs kprobe is tested: the one that is attached, or else one for this process alone.

use std::time::Duration;

use anyhow::Result;
use roce_common::verbs::maps::RecordKey;
use roce_enforce::datapath::rdma::{ClassNotice, OwnProbe, ProbeState, RdmaStatus};
use roce_enforce::datapath::{DatapathView, PinDir};
use roce_enforce::privilege;
use roce_linux::Root;
use roce_linux::clock::monotonic_time;
use roce_linux::host::{inventory, jobs};
use roce_model::host::{Connection, Owner, QueuePair, Witness};
use roce_model::policy::{ClassJudge, Dscp, Mode, Policy, Tos, Wanted};
use roce_model::self_test::{Absence, Defect, Rewriting};
use rustix::thread::CapabilitySet;
use serde::Serialize;

use super::privacy;
use crate::sources::probe::Rail;

pub struct Enforcement {
    kprobe: Kprobe,
    /// An older record is that of an earlier queue pair with the same number.
    since: Duration,
}

enum Kprobe {
    Own(Box<OwnProbe>),
    Pinned(Box<(DatapathView, RdmaStatus)>),
    /// An agent's that pins nothing, or one whose pins are closed to this user.
    Noticed(ClassNotice),
    Absent(Absence),
}

/// Whose it is, for the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Own,
    Attached,
    None,
}

/// Tells what is to become of a connection in class 0. Threads can share it.
pub struct Intent<'a> {
    root: &'a Root,
    policy: &'a Policy,
    owner: Owner,
    basis: Basis<'a>,
}

enum Basis<'a> {
    Own,
    Pinned(&'a RdmaStatus),
    Noticed(&'a ClassNotice),
    Absent(&'a Absence),
}

impl Enforcement {
    /// The one that is attached, if any is. If its policy can be read, that comes with it.
    pub fn attached(root: &Root, pins: PinDir) -> Result<Option<(Self, Option<Policy>)>> {
        let settings = match pins.settings() {
            Err(_) if privilege::require_to_attach().is_err() => None,
            settings => settings?.filter(|settings| settings.rdma.is_some()),
        };
        let notice =
            ClassNotice::in_force(root).into_iter().find(|it| it.correcting_mode().is_some());
        // One that corrects goes before one that observes.
        if let Some(settings) =
            settings.filter(|it| it.rdma_mode() != Mode::Observe || notice.is_none())
        {
            let view = DatapathView::open(pins)?;
            if let Some(status) = view.inspect(&root.path("/"))?.rdma {
                let kprobe = Kprobe::Pinned(Box::new((view, status)));
                return Ok(Some((Self::of(kprobe), Some(settings.policy()?))));
            }
        }
        Ok(notice.map(|notice| (Self::of(Kprobe::Noticed(notice)), None)))
    }

    /// One for this process, if the kernel allows. The policy loses its rules, which are for jobs.
    pub fn own(root: &Root, policy: &mut Policy, host: Option<&str>) -> Self {
        policy.rules.clear();
        if !privilege::holds(CapabilitySet::SYS_ADMIN) {
            return Self::of(Kprobe::Absent(Absence::NoPrivilege));
        }
        Self::of(match OwnProbe::attach(root, policy) {
            Ok(own) if own.maps().power().can_write() => Kprobe::Own(Box::new(own)),
            Ok(_) => Kprobe::Absent(Absence::Lockdown),
            Err(error) => {
                // A verifier's log would follow.
                let error = format!("{error:#}").lines().next().unwrap_or_default().to_owned();
                Kprobe::Absent(Absence::Unavailable(privacy::scrub(&error, host)))
            }
        })
    }

    fn of(kprobe: Kprobe) -> Self {
        Self { kprobe, since: monotonic_time() }
    }

    pub fn origin(&self) -> (Origin, Option<Mode>) {
        match &self.kprobe {
            Kprobe::Own(_) => (Origin::Own, Some(Mode::Fill)),
            Kprobe::Pinned(pinned) => (Origin::Attached, Some(pinned.1.mode)),
            Kprobe::Noticed(notice) => (Origin::Attached, notice.correcting_mode()),
            Kprobe::Absent(_) => (Origin::None, None),
        }
    }

    pub(super) fn intent<'a>(&'a self, root: &'a Root, policy: &'a Policy) -> Intent<'a> {
        let basis = match &self.kprobe {
            Kprobe::Own(_) => Basis::Own,
            Kprobe::Pinned(pinned) => Basis::Pinned(&pinned.1),
            Kprobe::Noticed(notice) => Basis::Noticed(notice),
            Kprobe::Absent(absence) => Basis::Absent(absence),
        };
        Intent { root, policy, owner: jobs::own(root), basis }
    }

    /// A class that a connection keeps until [`Self::start`], and that is no `mismarked` to an agent.
    pub(super) fn left_alone(&self, policy: &Policy) -> Option<Tos> {
        match self.kprobe {
            Kprobe::Own(_) => Some(Tos(0)),
            // A rule may take that class away too.
            Kprobe::Pinned(_) if !policy.rules.iter().any(|rule| rule.can_match_roce()) => {
                policy.roce.kept_by_queue_pairs().last().map(Dscp::with_ect)
            }
            _ => None,
        }
    }

    pub(super) fn start(&self) {
        if let Kprobe::Own(own) = &self.kprobe {
            own.fill();
        }
    }

    /// The class that the kernel got for a queue pair of ours, as the kprobe has recorded it.
    pub(super) fn given(&self, root: &Root, rail: &Rail, qp: u32) -> Option<Tos> {
        let maps = match &self.kprobe {
            Kprobe::Own(own) => own.maps(),
            Kprobe::Pinned(pinned) => pinned.0.rdma_maps().ok()?,
            _ => return None,
        };
        let record = maps.record(RecordKey::numbered(rail.verbs_device(root)?.id, qp))?;
        (Duration::from_nanos(record.time_ns) >= self.since).then_some(Tos(record.tos))
    }
}

impl Intent<'_> {
    /// The class that a connection should have, and whether the kprobe is to give it.
    pub fn of(&self, from: &Rail, to: &Rail) -> (Dscp, Rewriting) {
        match self.rewrite(from, to) {
            Ok((dscp, defect)) => (dscp, Rewriting::Expected(defect)),
            Err(absence) => {
                let usual = match self.basis {
                    Basis::Noticed(notice) => notice.dscp,
                    _ => self.policy.roce.dscp,
                };
                // It must not be what a rule would correct, or report.
                (
                    self.wanted(from, to, usual.with_ect()).unwrap_or(usual),
                    Rewriting::Absent(absence),
                )
            }
        }
    }

    fn rewrite(&self, from: &Rail, to: &Rail) -> Result<(Dscp, Option<Defect>), Absence> {
        let port = &from.port;
        let defect = match self.basis {
            Basis::Absent(absence) => return Err(absence.clone()),
            Basis::Pinned(status) if status.mode == Mode::Observe => return Err(Absence::Observes),
            _ if port.misreads_tos(&self.policy.host.takes_tos) => {
                return Err(Absence::MisreadsTos);
            }
            Basis::Noticed(notice) => {
                return notice
                    .gives_everywhere(Tos(0), self.root)
                    .map(|dscp| (dscp, None))
                    .ok_or(Absence::Unknown);
            }
            Basis::Own => None,
            Basis::Pinned(status) => {
                let is_new = status.new_devices.contains(&port.device);
                if !is_new && !status.ports.contains(&port.name()) {
                    return Err(Absence::Excluded);
                }
                let defects = [
                    (status.state != ProbeState::Attached, Defect::Detached),
                    (!status.power.can_write(), Defect::CannotWrite),
                    (is_new, Defect::NewDevice),
                ];
                defects.into_iter().find_map(|(is_so, defect)| is_so.then_some(defect))
            }
        };
        Ok((self.wanted(from, to, Tos(0)).ok_or(Absence::LeftByPolicy)?, defect))
    }

    /// The class that the policy wants in place of `asked`, if that is certain.
    fn wanted(&self, from: &Rail, to: &Rail, asked: Tos) -> Option<Dscp> {
        let qp = QueuePair {
            port_names: Some(
                inventory::port_names(self.root, &from.port.device, from.port.port).into(),
            ),
            peer: Some(to.address),
            owner: self.owner.clone().into(),
            requested_tos: Some(asked),
            connection: Some(Connection {
                witness: Witness::Verbs,
                tos: asked,
                flow_label: 0,
                time: None,
            }),
            ..QueuePair::default()
        };
        match ClassJudge::new(self.policy).wanted(&qp) {
            Wanted::Another(dscp) => Some(dscp),
            Wanted::AsItIs | Wanted::Unknown => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use roce_model::host::{Gid, Port, Snapshot};

    use super::*;

    #[test]
    fn a_notice_tells_the_class_only_if_no_rule_may_give_this_port_another() {
        let dir = tempfile::tempdir().unwrap();
        let root = Root::new(dir.path()).unwrap();
        let gid = Gid {
            index: 3,
            address: "::ffff:10.0.0.1".parse().unwrap(),
            roce_version: Some(2),
            netdev: None,
        };
        let port =
            Port { link_layer: Some("Ethernet".into()), gids: Some(vec![gid]), ..Port::default() };
        let rail = &Rail::all(&Snapshot { ports: vec![port], ..Snapshot::default() })[0];
        let rewriting = |dscp: u8| {
            let rule = format!("[[rule]]\ninterface = 'storage0'\ndscp = {dscp}");
            let notice = ClassNotice::new(&Policy::parse(&rule, "p").unwrap(), Mode::Fill, &root);
            Enforcement::of(Kprobe::Noticed(notice))
                .intent(&root, &Policy::default())
                .of(rail, rail)
                .1
        };
        assert_eq!(rewriting(26), Rewriting::Expected(None));
        assert_eq!(rewriting(18), Rewriting::Absent(Absence::Unknown));
    }
}

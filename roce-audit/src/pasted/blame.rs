//! Which of the wrong settings in pasted text would stop or slow a job.
//!
//! The policy may be only the default, and every host has ports that no job uses. So most are
//! findings, and no causes.

use std::collections::HashMap;

use roce_diagnose::detect::link_down;
use roce_diagnose::explain::{Blame, Suspect};
use roce_model::host::pasted::{Pasted, PastedHost};
use roce_model::host::{Pcie, Port};
use roce_model::job::Job;
use roce_model::policy::Policy;
use roce_model::timeline::{Event, Timeline};
use roce_model::{CauseId, Confidence, Finding, Kind, Rocemark, Status};

use crate::{host, job, kinds, switch};

/// A card in a slot of the generation before has half of its rate, and that is often enough.
const SLOT_BEFORE: f32 = 0.5;
const CLASSES: [&Kind; 3] = [kinds::NCCL_CLASS, kinds::UCX_CLASS, kinds::NVSHMEM_CLASS];

/// All that is wrong in `pasted`, whose nodes are in `timeline`.
pub fn suspects(timeline: &Timeline, pasted: &Pasted, policy: &Policy) -> Vec<Suspect> {
    let is_wrong = |finding: &Finding| {
        finding.status <= Status::Warn
            || finding.status == Status::Unknown && finding.kind == kinds::SHARED_SUBNET
    };
    let has_protection_error = timeline.job.errors.iter().any(|it| it.event == Event::NO_ACCESS);
    let with_limits = || pasted.hosts.iter().filter(|host| host.locked_memory.is_some());
    let has_jobs_limit = with_limits().any(|host| host.is_limit_of_job);
    let has_nodes_limit = with_limits().any(|host| !host.ports.is_empty());
    let mut suspects = Vec::new();
    for host in &pasted.hosts {
        let mut of_host = host::pasted::check(host, policy);
        // Nobody means it to carry RoCE.
        if host.is_of_infiniband() {
            of_host.retain(|finding| finding.kind != kinds::NO_ROCE_PORT);
        }
        let of_job = super::of_job(pasted, host, policy);
        let judge = Judge {
            host,
            job: pasted.job_on(host),
            has_log: !timeline.job.is_empty(),
            has_protection_error,
            has_jobs_limit,
            has_nodes_limit,
            indices: of_job
                .iter()
                .filter(|it| it.kind == kinds::GID_INDEX)
                .map(|it| it.status)
                .max(),
            ports: host.ports.iter().map(|port| (port.name(), port)).collect(),
            are_all_down: host.ports.iter().all(|port| port.is_active() == Some(false)),
            has_no_address: host.ports.iter().all(lacks_an_address),
            policy,
        };
        let node = if host.is_a_node() { timeline.node_named(&host.name) } else { None };
        for finding in of_host.into_iter().chain(of_job).filter(is_wrong) {
            let blame = judge.blame(&finding);
            // The detectors tell of a port that is down too.
            if blame.is_some() || finding.kind != link_down::KIND {
                suspects.push(Suspect::new(timeline, node, finding, blame));
            }
        }
        suspects
            .extend(super::states::check(host).map(|it| Suspect::new(timeline, node, it, None)));
    }
    for shown in &pasted.switches {
        let node = timeline.node_named(&shown.name);
        let wrong = switch::shown::check(shown, &[], policy).into_iter().filter(is_wrong);
        suspects.extend(wrong.map(|finding| Suspect::new(timeline, node, finding, None)));
    }
    suspects
}

fn lacks_an_address(port: &Port) -> bool {
    let has_table = port.gids.is_some() && !port.has_more_gids;
    port.is_roce() && (port.is_down() || has_table && port.best_gid().is_none())
}

struct Judge<'a> {
    host: &'a PastedHost,
    job: Option<Job>,
    /// It tells what the job really did.
    has_log: bool,
    has_protection_error: bool,
    /// Whether the text has the limit on locked memory of a job's task, and of a host with ports.
    has_jobs_limit: bool,
    has_nodes_limit: bool,
    /// The best that the job's GID index is on any port.
    indices: Option<Status>,
    ports: HashMap<String, &'a Port>,
    are_all_down: bool,
    has_no_address: bool,
    policy: &'a Policy,
}

impl Judge<'_> {
    fn blame(&self, finding: &Finding) -> Option<Blame> {
        use Confidence::*;
        let of_host = |id, confidence| Some(Blame { id, confidence, check: Rocemark::CheckHost });
        let of_job = |id, confidence| Some(Blame { id, confidence, check: Rocemark::CheckJob });
        let (kind, fails) = (finding.kind, finding.status == Status::Fail);
        let ports = &self.host.ports;
        let port = self.ports.get(&finding.subject).copied();
        if kind == kinds::NO_ROCE_PORT && ports.is_empty() {
            if self.is_a_login_node() { None } else { of_job(CauseId::JobError, Likely) }
        } else if kind == kinds::NO_ROCE_PORT
            && self.are_all_down
            && ports.iter().any(Port::is_roce)
        {
            of_host(CauseId::LinkDown, Likely)
        } else if kind == link_down::KIND && !self.host.has_every_port && self.are_all_down {
            of_host(CauseId::LinkDown, Possible)
        } else if kind == kinds::GID && self.host.has_no_gid {
            of_job(CauseId::JobError, Likely)
        } else if kind == kinds::GID && self.has_no_address {
            // Link-local addresses work within one subnet.
            of_host(CauseId::JobError, Possible)
        } else if kind == kinds::GID_INDEX {
            of_job(CauseId::JobError, self.of_index(port?, fails)?)
        } else if kind == kinds::NCCL_TRANSPORT && (fails || self.asks_for_tcp() && !self.has_log) {
            // Beside a log, TCP is as often the way round the fault.
            of_job(CauseId::JobError, Likely)
        } else if kind == kinds::LOCKED_MEMORY && fails {
            of_job(CauseId::JobError, self.of_limit()?)
        } else if CLASSES.contains(&kind) && self.takes_dscp_for_tos(finding) {
            of_job(CauseId::Mismarked, Possible)
        } else if kind == kinds::PCIE_LINK {
            of_host(CauseId::SlowReceiver, self.of_pcie_link(port, finding)?)
        } else if kind == kinds::PCIE_ACS {
            of_host(CauseId::JobError, self.of_acs()?)
        } else {
            None
        }
    }

    /// No job runs there.
    fn is_a_login_node(&self) -> bool {
        self.host.is_named && self.host.name.contains("login")
    }

    /// A shell on a host with no port in view may be a login node's.
    fn of_limit(&self) -> Option<Confidence> {
        let host = self.host;
        if self.has_jobs_limit && !host.is_limit_of_job {
            return None;
        }
        let may_be_login = host.ports.is_empty()
            && !host.is_limit_of_job
            && (self.has_nodes_limit || self.is_a_login_node());
        let may_not_bind = may_be_login || host.is_limit_of_root || self.has_log;
        Some(if may_not_bind { Confidence::Possible } else { Confidence::Likely })
    }

    fn asks_for_tcp(&self) -> bool {
        let finding = self.job.as_ref().and_then(job::without_verbs);
        finding.is_some_and(|finding| finding.status == Status::Warn)
    }

    fn takes_dscp_for_tos(&self, finding: &Finding) -> bool {
        finding.status == Status::Fail && finding.found == Some(self.policy.roce.dscp.to_string())
    }

    /// A port on which only it is wrong may be down, or left out where the text does not show.
    fn of_index(&self, port: &Port, fails: bool) -> Option<Confidence> {
        let is_named = self.job.as_ref().is_some_and(|job| job::names_port(job, port));
        let is_used = is_named || self.indices <= Some(Status::Warn);
        if is_used && fails {
            return Some(Confidence::Likely);
        }
        let may_be_used =
            is_used || self.indices < Some(Status::Pass) || port.is_active() == Some(true);
        may_be_used.then_some(Confidence::Possible)
    }

    /// With its port's rate in view, the finding says that the link is too slow for that.
    fn of_pcie_link(&self, port: Option<&Port>, finding: &Finding) -> Option<Confidence> {
        let card =
            || self.host.cards.iter().find(|it| it.is_nic && it.port.device == finding.subject);
        if port.is_none()
            && let Some(downgrade) = card()?.downgrade
        {
            return downgrade.has_lost_lanes.then_some(Confidence::Possible);
        }
        let port = port.or_else(|| Some(&card()?.port))?;
        let Pcie { lanes, most_lanes, speed, highest_speed, .. } = port.pcie?;
        if port.is_down() {
            None
        } else if port.gigabits().is_some_and(|rate| !host::pcie_carries(port, rate)) {
            Some(if self.has_log { Confidence::Possible } else { Confidence::Likely })
        } else {
            let is_narrow = lanes < most_lanes || speed < SLOT_BEFORE * highest_speed;
            is_narrow.then_some(Confidence::Possible)
        }
    }

    /// Virtual machines need it, and most bridges lie on no NIC's way to a GPU.
    fn of_acs(&self) -> Option<Confidence> {
        match (self.host.bridges.is_empty(), self.has_protection_error) {
            (true, true) => Some(Confidence::Likely),
            (true, false) | (false, true) => Some(Confidence::Possible),
            (false, false) => None,
        }
    }
}

//! The classes of each process's queue pairs, and what would change them.

use std::collections::{BTreeMap, BTreeSet};

use roce_model::host::{Library, Owner, QueuePair};
use roce_model::policy::{ClassJudge, Dscp, Mode, Tos, Wanted};
use roce_model::text::count;
use roce_model::{Entity, Finding, Fix, Kind, Rocemark, Span, Status, fix};

use crate::scene::Scene;

/// The queue pairs of one process that have the same class for the same reason.
pub struct JobClass<'a> {
    pub queue_pairs: Vec<&'a QueuePair>,
    pub dscp: Dscp,
    pub wanted: Wanted,
    /// Whether the process has chosen this class and another, as NCCL does for its control traffic.
    is_one_of_several: bool,
    /// Whether the policy gives some jobs a class of their own.
    has_tenants: bool,
}

pub fn job_classes<'a>(scene: &Scene<'a>) -> Vec<JobClass<'a>> {
    if scene.window.queue_pairs.is_empty() {
        return Vec::new();
    }
    let judge = ClassJudge::new(scene.policy);
    let has_tenants = scene.policy.rule_parting_tenants().is_some();
    let mut groups: BTreeMap<_, JobClass<'a>> = BTreeMap::new();
    let mut chosen: BTreeMap<_, BTreeSet<Dscp>> = BTreeMap::new();
    for &qp in &scene.window.queue_pairs {
        let Some(dscp) = qp.dscp() else { continue };
        let wanted = judge.wanted(qp);
        let process = (qp.owner.pid, &qp.owner.comm);
        let key = (process, qp.given_tos(), qp.forced_tos, qp.is_devx(), wanted);
        let new = JobClass {
            queue_pairs: Vec::new(),
            dscp,
            wanted,
            is_one_of_several: false,
            has_tenants,
        };
        groups.entry(key).or_insert(new).queue_pairs.push(qp);
        if dscp.value() != 0 {
            chosen.entry(process).or_default().insert(dscp);
        }
    }
    for ((process, ..), group) in &mut groups {
        let is_among =
            |classes: &BTreeSet<Dscp>| classes.len() > 1 && classes.contains(&group.dscp);
        group.is_one_of_several = chosen.get(process).is_some_and(is_among);
    }
    groups.into_values().collect()
}

impl JobClass<'_> {
    /// The class that they should have, if it is known to be another.
    pub fn should_be(&self) -> Option<Dscp> {
        match self.wanted {
            Wanted::Another(dscp) => Some(dscp),
            Wanted::AsItIs | Wanted::Unknown => None,
        }
    }

    pub fn is_forced(&self) -> bool {
        self.queue_pairs[0].forced_tos.is_some()
    }

    /// What the driver was asked for, if the device-wide class beat it.
    pub fn overridden(&self) -> Option<Dscp> {
        let given = self.queue_pairs[0].given_tos()?.dscp();
        (given != self.dscp).then_some(given)
    }

    pub fn describe(&self) -> String {
        let opened = count(self.queue_pairs.len(), "QP");
        let way = if self.queue_pairs[0].is_devx() { " through DEVX" } else { "" };
        let mut text = format!("{} opened {opened}{way} at DSCP {}", self.job(), self.dscp);
        if let Some(given) = self.overridden() {
            text += &format!("; it asked for DSCP {given}, and the device-wide class wins");
        }
        format!("{text}; the policy says {}", self.should_be().unwrap_or(self.dscp))
    }

    pub fn finding(&self, kind: &'static Kind, status: Status, message: String) -> Finding {
        Finding::about(kind, status, self.job(), message)
            .involving(self.queue_pairs.iter().map(|qp| Entity::queue_pair(qp)))
            .during(self.queue_pairs.iter().filter_map(|qp| Some(qp.life?.span)).reduce(Span::join))
            .strength(self.queue_pairs.len() as u64)
    }

    /// The settings that give this process's queue pairs the byte `tos`. Some have none.
    fn settings(&self, tos: Tos) -> Vec<String> {
        let is_devx = self.queue_pairs[0].is_devx();
        // Only the libraries that it has loaded; without that list, all that are likely.
        let is_used = |library| self.owner().libraries.is_none() || self.owner().uses(library);
        let nccl = if is_devx { "NCCL_GIN_IB_TC" } else { "NCCL_IB_TC" };
        let variables = [
            (Library::Nccl, nccl),
            (Library::Ucx, "UCX_IB_TRAFFIC_CLASS"),
            (Library::Nvshmem, "NVSHMEM_IB_TRAFFIC_CLASS"),
        ];
        let used = variables.iter().filter(|(library, _)| is_used(*library));
        let mut settings: Vec<String> = used.map(|(_, name)| format!("{name}={tos}")).collect();
        if self.owner().uses(Library::Perftest) {
            settings.push(format!("--tclass={tos} (with -R, --tos={tos})"));
        }
        settings
    }

    pub fn fix(&self, wanted: Dscp) -> Fix {
        let correction = self.correction(wanted);
        if !self.is_one_of_several {
            return correction;
        }
        let if_meant = format!(
            "the process has more than one class. If this one is meant, as with NCCL_IB_FIFO_TC, \
             write allow = [{}] in [roce]. Otherwise ",
            self.dscp
        );
        fix![if_meant, correction]
    }

    fn correction(&self, wanted: Dscp) -> Fix {
        let tos = wanted.with_ect();
        if self.is_forced() && self.has_tenants {
            return "write -1 to the device's tc/N/traffic_class, which is all tenants'".into();
        }
        if self.is_forced() {
            return format!("write {tos} or -1 to the device's tc/N/traffic_class").into();
        }
        let owner = self.owner();
        if owner.pid.is_none() && owner.comm.is_some() {
            return fix![
                format!("the kernel connects through RDMA CM: set default_roce_tos to {tos}, as "),
                Rocemark::Apply,
                " does, and reconnect"
            ];
        }
        let is_guess = owner.libraries.is_none();
        // The mildest mode that does it.
        let mode = if self.dscp.value() == 0 { Mode::Fill } else { Mode::Rewrite };
        let settings = self.settings(tos).join(if is_guess { " or " } else { " and " });
        match (self.queue_pairs[0].is_devx(), settings.is_empty()) {
            (true, true) => format!("set ToS {tos} in the program: nothing rewrites DEVX").into(),
            (true, false) => format!("set {settings} and restart it: nothing rewrites DEVX").into(),
            (false, true) => fix![
                "restart it under ",
                Rocemark::Exec.with(format!("--dscp {wanted} -- CMD")),
                ", or after ",
                Rocemark::Enforce(mode)
            ],
            (false, false) => fix![
                format!("set {settings} and restart it; or restart it after "),
                Rocemark::Enforce(mode)
            ],
        }
    }

    fn owner(&self) -> &Owner {
        &self.queue_pairs[0].owner
    }

    fn job(&self) -> Entity {
        Entity::job(self.owner())
    }
}

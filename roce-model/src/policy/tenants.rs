//! Rules that ask whose a job is.

use roce_common::tenant::{CgroupEntry, TenantRules};
use roce_common::verdict::RuleMask;
use serde::{Deserialize, Serialize};

use super::connections::Holds;
use super::section::{Parsed, Section, Value};
use super::{Compiled, Policy, Rule, is_pattern, matches, matches_any};
use crate::host::{CgroupPlace, Pod, Scheduler, Tenant, cgroup_names};

/// What a rule asks of a job's scheduler. Each list holds alternatives, and an empty one matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantKeys {
    pub partition: Vec<String>,
    pub qos: Vec<String>,
    pub account: Vec<String>,
    pub namespace: Vec<String>,
    pub label: Vec<Label>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub key: String,
    /// A name or a pattern.
    pub value: String,
}

impl TenantKeys {
    pub(super) fn parse(rule: &Section<'_>) -> Parsed<Self> {
        // Slurm's database has these in lower case only.
        let lowercase = |value| Ok(name(value)?.to_lowercase());
        Ok(Self {
            partition: rule.list("partition", name)?,
            qos: rule.list("qos", lowercase)?,
            account: rule.list("account", lowercase)?,
            namespace: rule.list("namespace", namespace)?,
            label: rule.list("label", label)?,
        })
    }

    pub(super) fn asks_slurm(&self) -> bool {
        !(self.partition.is_empty() && self.qos.is_empty() && self.account.is_empty())
    }

    pub(super) fn asks_kubernetes(&self) -> bool {
        !(self.namespace.is_empty() && self.label.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.scheduler().is_none()
    }

    /// `None` if it asks for nothing. No rule asks both.
    pub fn scheduler(&self) -> Option<Scheduler> {
        let slurm = self.asks_slurm().then_some(Scheduler::Slurm);
        slurm.or(self.asks_kubernetes().then_some(Scheduler::Kubernetes))
    }

    fn hold_for(&self, tenant: &Tenant) -> Holds {
        // An empty name is what a job has that has none, and not even `*` matches that.
        let of = |patterns: &[String], name: &Option<String>| match name {
            _ if patterns.is_empty() => Holds::Always,
            Some(name) => Holds::when(!name.is_empty() && matches_any(patterns, name)),
            None => Holds::Maybe,
        };
        match (self.scheduler(), tenant) {
            (None, _) => Holds::Always,
            (_, Tenant::Unknown) => Holds::Maybe,
            (Some(Scheduler::Slurm), Tenant::Slurm(job)) => of(&self.partition, &job.partition)
                .min(of(&self.qos, &job.qos))
                .min(of(&self.account, &job.account)),
            (Some(Scheduler::Kubernetes), Tenant::Pod(pod)) => {
                let by_label = match &pod.labels {
                    _ if self.label.is_empty() => Holds::Always,
                    Some(labels) => Holds::when(self.label.iter().any(|label| {
                        labels.get(&label.key).is_some_and(|value| matches(&label.value, value))
                    })),
                    None => Holds::Maybe,
                };
                of(&self.namespace, &pod.namespace).min(by_label)
            }
            _ => Holds::Never,
        }
    }
}

fn name(value: Value<'_>) -> Parsed<String> {
    match value.string()?.trim() {
        "" => value.fault("an empty name matches nothing: give a name, or remove the key"),
        several if several.contains(',') => value
            .fault("this would be one name with a comma in it: write a list, as [\"a\", \"b\"]"),
        negated if negated.starts_with('!') => value.fault(
            "a name cannot be negated: put a rule for it first, and one with \"*\" after that",
        ),
        name => Ok(name.into()),
    }
}

fn namespace(value: Value<'_>) -> Parsed<String> {
    let pattern = name(value)?.to_lowercase();
    if Pod::is_namespace(&pattern.replace(['*', '?'], "a")) {
        return Ok(pattern);
    }
    value.fault("this matches nothing, as a namespace has only letters, digits and `-`")
}

/// Kubernetes allows none of a selector's other signs in a key or a value.
fn label(value: Value<'_>) -> Parsed<Label> {
    let is_plain = |text: &str| !text.contains(['=', '!', ',', ' ', '(', ':']);
    let pair = value.as_str().and_then(|text| text.split_once('='));
    match pair.map(|(key, value)| (key.trim(), value.trim())) {
        Some((key, value))
            if !key.is_empty() && !is_pattern(key) && [key, value].into_iter().all(is_plain) =>
        {
            Ok(Label { key: key.into(), value: value.into() })
        }
        _ => value.fault(
            "expected \"key=value\", or \"key=*\" for any value. A list of them matches a pod that \
             has any one",
        ),
    }
}

/// Where a cgroup lies, seen from a rule's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Within,
    Above,
    Aside,
}

impl Rule {
    /// Whether the agent must judge each new job for it. The kernel compares a plain cgroup itself.
    pub fn is_by_tenant(&self) -> bool {
        !self.tenant.is_empty() || self.cgroup.as_deref().is_some_and(is_pattern)
    }

    /// The cgroup that the kernel knows it by. For a rule by tenant that is the root, so it matches
    /// nothing that has no process behind it.
    pub fn anchor(&self) -> Option<&str> {
        if self.is_by_tenant() { Some("/") } else { self.cgroup.as_deref() }
    }

    /// Whether it asks for an address, a port, a VLAN or an interface.
    pub fn is_narrow(&self) -> bool {
        let ports = [&self.port, &self.src_port, &self.dst_port].map(Vec::len);
        let more = [self.src.len(), self.dst.len(), self.vlan.len(), self.interface.len()];
        ports.iter().chain(&more).any(|&len| len > 0)
    }

    /// Whether a process in this cgroup meets its `cgroup` and its keys of the tenant.
    pub fn admits(&self, cgroup: Option<&str>, tenant: &Tenant) -> Holds {
        let by_cgroup = match cgroup {
            _ if self.cgroup.is_none() => Holds::Always,
            Some(path) => Holds::when(self.position_of(path) == Position::Within),
            None => Holds::Maybe,
        };
        by_cgroup.min(self.tenant.hold_for(tenant))
    }

    /// Whether it may judge something below this cgroup otherwise than the cgroup itself.
    pub fn looks_below(&self, path: &str) -> bool {
        let awaits_jobs = match CgroupPlace::of(path) {
            CgroupPlace::Above => !self.tenant.is_empty(),
            CgroupPlace::Home(scheduler) => self.tenant.scheduler() == Some(scheduler),
            CgroupPlace::Job { .. } | CgroupPlace::Elsewhere => false,
        };
        match self.position_of(path) {
            Position::Within => awaits_jobs,
            Position::Above => self.is_by_tenant(),
            Position::Aside => false,
        }
    }

    /// A scheduler makes its own cgroups long before its first job. So only those are in doubt, and
    /// a new service is not.
    fn may_admit_new_child(&self, path: &str, tenant: &Tenant) -> bool {
        let of_child = match CgroupPlace::of(path) {
            CgroupPlace::Home(scheduler) => &Tenant::unknown_of(scheduler),
            _ => tenant,
        };
        self.looks_below(path) && self.tenant.hold_for(of_child) != Holds::Never
    }

    /// A `*` stands for any text within one name of the path.
    fn position_of(&self, path: &str) -> Position {
        let mut names = cgroup_names(path);
        for pattern in self.cgroup.iter().flat_map(|own| cgroup_names(own)) {
            match names.next() {
                Some(name) if matches(pattern, name) => {}
                Some(_) => return Position::Aside,
                None => return Position::Above,
            }
        }
        Position::Within
    }
}

impl Policy {
    pub fn has_tenants(&self) -> bool {
        self.rules.iter().any(Rule::is_by_tenant)
    }

    /// The first that takes a tenant's RoCE out of the class of `[roce]`.
    pub fn rule_parting_tenants(&self) -> Option<&Rule> {
        let parts = |rule: &&Rule| rule.can_match_roce() && rule.dscp != Some(self.roce.dscp);
        self.rules.iter().filter(|rule| rule.is_by_tenant()).find(parts)
    }
}

impl Compiled<'_> {
    pub fn has_tenants(&self) -> bool {
        self.entries.iter().any(|entry| entry.rule.is_by_tenant())
    }

    pub fn rules_of_tenant(&self, cgroup: Option<&str>, tenant: &Tenant) -> TenantRules {
        let holds = |rule: &Rule| match rule.is_by_tenant() {
            true => rule.admits(cgroup, tenant),
            false => Holds::Always,
        };
        TenantRules {
            possible: self.mask(|rule| holds(rule) != Holds::Never),
            doubtful: self.mask(|rule| holds(rule) == Holds::Maybe),
        }
    }

    /// What the kernel is told of a cgroup.
    pub fn entry_of(&self, path: &str, tenant: &Tenant) -> CgroupEntry {
        CgroupEntry {
            own: self.rules_of_tenant(Some(path), tenant),
            doubtful_below: self.mask(|rule| rule.may_admit_new_child(path, tenant)),
        }
    }

    pub(super) fn mask(&self, is_in: impl Fn(&Rule) -> bool) -> RuleMask {
        let mut mask = RuleMask::default();
        for (at, entry) in self.entries.iter().enumerate() {
            mask[at / 64] |= u64::from(is_in(entry.rule)) << (at % 64);
        }
        mask
    }
}

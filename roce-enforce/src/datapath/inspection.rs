//! Whether the datapath still does what its settings say.

use std::path::Path;

use roce_linux::netlink::link::LinkInfo;
use serde::Serialize;

use super::hooks::Hooks;
use super::rdma::RdmaStatus;
use super::{DatapathSettings, TenantStatus, cgroups, own_namespace};

/// What was found in the kernel, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inspection {
    /// Two for each interface: ingress and egress.
    pub hooks: Vec<HookStatus>,
    /// Why some hooks could not be inspected.
    pub obstacle: Option<String>,
    /// The rules that cannot match at present.
    pub idle_rules: Vec<IdleRule>,
    /// `None` unless the verbs kprobe is asked for.
    pub rdma: Option<RdmaStatus>,
    /// `None` unless a rule goes by tenant.
    pub tenants: Option<TenantStatus>,
}

/// Whether one of our programs is on an interface.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HookStatus {
    /// Its present name, with a note if it has moved to another namespace.
    pub interface: String,
    /// "ingress" or "egress".
    pub direction: &'static str,
    /// The program's name, as `bpftool` shows it.
    pub program: &'static str,
    /// "xdp", "tcx" or "clsact".
    pub hook: Option<&'static str>,
    /// `None` if it could not be inspected.
    pub attached: Option<bool>,
}

/// A rule that matches nothing, because the cgroup that the kernel knows it by is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IdleRule {
    /// The rule's name.
    pub rule: String,
    /// The cgroup's path, as the rule gives it.
    pub cgroup: String,
    /// Whether a new cgroup has that path now; `None` if the tree is out of view.
    pub remade: Option<bool>,
}

impl Inspection {
    /// With `links`, it also notices interfaces that were renamed or moved away.
    pub(super) fn of(
        settings: &DatapathSettings,
        hooks: &mut Hooks,
        links: Option<&[LinkInfo]>,
        root: &Path,
    ) -> Self {
        let mut inspection = Self { idle_rules: idle_rules(settings, root), ..Self::default() };
        let is_here = own_namespace().is_ok_and(|own| own == settings.namespace);
        let links = if is_here { links } else { None };
        for interface in &settings.interfaces {
            let link = links.map(|links| links.iter().find(|link| link.index == interface.index));
            let name = link.flatten().map_or(&interface.name, |link| &link.name);
            for point in settings.hook.points() {
                let (hook, attached) = match hooks.mechanism(interface.index, point) {
                    Ok(None) if !is_here => {
                        inspection.obstacle = Some("it is in another network namespace".into());
                        (None, None)
                    }
                    Ok(hook) => (hook, Some(hook.is_some())),
                    Err(error) => {
                        inspection.obstacle = Some(format!("{error:#}"));
                        (None, None)
                    }
                };
                // A link goes wherever its interface does, such as into a pod.
                let has_moved = link == Some(None) && hook.is_some();
                let note = if has_moved { " (moved to another namespace)" } else { "" };
                inspection.hooks.push(HookStatus {
                    interface: format!("{name}{note}"),
                    direction: point.direction().name(),
                    program: point.program_name(),
                    hook,
                    attached,
                });
            }
        }
        inspection
    }

    /// Makes every hook unknown.
    pub fn expire(&mut self, obstacle: &str) {
        for hook in &mut self.hooks {
            hook.hook = None;
            hook.attached = None;
        }
        self.obstacle = Some(obstacle.into());
    }

    /// Each interface once.
    pub fn interfaces(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.hooks.iter().map(|hook| hook.interface.as_str()).collect();
        names.dedup();
        names
    }
}

fn idle_rules(settings: &DatapathSettings, root: &Path) -> Vec<IdleRule> {
    let Ok(policy) = settings.policy() else { return Vec::new() };
    let existing = cgroups::find(&policy, root).ok();
    let mut idle = Vec::new();
    for rule in policy.rules {
        let Some(cgroup) = rule.anchor().map(String::from) else { continue };
        let now = existing.as_ref().map(|existing| existing.get(&cgroup));
        let is_current =
            now.flatten().is_some_and(|now| settings.cgroups.get(&cgroup) == Some(now));
        if !is_current {
            idle.push(IdleRule { rule: rule.name, remade: now.map(|now| now.is_some()), cgroup });
        }
    }
    idle
}

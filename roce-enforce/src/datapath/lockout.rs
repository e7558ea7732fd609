//! Changes that would drop SSH.

use std::ops::RangeInclusive;

use roce_common::packet::Class;
use roce_model::host::cgroup_names;
use roce_model::policy::{Mode, Rule, is_pattern, matches};
use roce_model::text::some_of;

use super::{AttachRequest, DatapathSettings};

const SSH: RangeInclusive<u16> = 22..=22;
/// Where clients take their ports: Linux from here on, and Windows and macOS from 49152.
const EPHEMERAL: RangeInclusive<u16> = 32_768..=u16::MAX;
/// A rule with fewer ephemeral ports than this is meant for one service. It would hit only one SSH
/// login in hundreds.
const MANY_PORTS: usize = 100;

impl AttachRequest {
    /// A warning, if this request would drop SSH that passes now. [`super::Attachment::start`] does
    /// not check this.
    pub fn lockout(&self) -> Option<String> {
        let before = self.pins.as_ref().and_then(|pins| pins.settings().ok()?);
        brought_by(before.as_ref(), &self.applied_to(before.as_ref()).ok()?)
    }
}

/// The danger in words, if `after` drops any SSH that `before` did not.
pub(super) fn brought_by(
    before: Option<&DatapathSettings>,
    after: &DatapathSettings,
) -> Option<String> {
    let covers_all = |before: &&DatapathSettings| {
        after.patterns.iter().all(|pattern| before.patterns.contains(pattern))
    };
    let in_force = before.filter(covers_all).map(threats).unwrap_or_default();
    let is_new = |threat: &Threat| {
        let spares_no_less =
            |old: &Threat| old.spared.iter().all(|rule| threat.spared.contains(rule));
        !in_force.iter().any(|old| old.rule == threat.rule && spares_no_less(old))
    };
    let new = threats(after).into_iter().filter(is_new);
    let names: Vec<String> = new.map(|threat| format!("{:?}", threat.name)).collect();
    (!names.is_empty()).then(|| {
        format!(
            "{} drops TCP that is in another class, and that can cut off SSH. Write protocol = \
             \"roce\" or a port in the rule, or try it with `rocemark attach --revert-after 60s`",
            some_of(names, 4)
        )
    })
}

/// A rule that can drop SSH. Rules are compared without their names, which follow their positions.
struct Threat {
    name: String,
    rule: Rule,
    /// The rules before it that let some SSH pass, as the first that matches wins.
    spared: Vec<Rule>,
}

fn threats(settings: &DatapathSettings) -> Vec<Threat> {
    if settings.mode != Mode::Drop {
        return Vec::new();
    }
    let Ok(policy) = settings.policy() else { return Vec::new() };
    let (mut threats, mut spared) = (Vec::new(), Vec::new());
    for mut rule in policy.rules {
        if !may_match_ssh(&rule, &settings.patterns) {
            continue;
        }
        let name = std::mem::take(&mut rule.name);
        match rule.dscp {
            Some(_) => threats.push(Threat { name, rule, spared: spared.clone() }),
            None if matches_all_ssh(&rule) => break,
            None => spared.push(rule),
        }
    }
    threats
}

/// Whether a rule's list takes SSH's own port, or many of its clients'.
fn takes(listed: &[RangeInclusive<u16>], ports: &RangeInclusive<u16>) -> bool {
    let shared = |range: &RangeInclusive<u16>| {
        (*range.start().max(ports.start())..=*range.end().min(ports.end())).count()
    };
    listed.is_empty() || listed.iter().map(shared).sum::<usize>() >= MANY_PORTS.min(ports.len())
}

/// `attached` are the patterns of the interfaces.
fn may_match_ssh(rule: &Rule, attached: &[String]) -> bool {
    let goes = |from, to| takes(&rule.src_port, from) && takes(&rule.dst_port, to);
    let may_be_one = |ours: &String, its: &String| {
        is_pattern(ours) && is_pattern(its) || matches(ours, its) || matches(its, ours)
    };
    let is_on =
        |ours| rule.interface.is_empty() || rule.interface.iter().any(|its| may_be_one(ours, its));
    rule.classes.contains(&Class::Tcp)
        && (goes(&SSH, &EPHEMERAL) || goes(&EPHEMERAL, &SSH))
        && (takes(&rule.port, &SSH) || takes(&rule.port, &EPHEMERAL))
        && attached.iter().any(is_on)
        && rule.tenant.scheduler().is_none()
        && rule.cgroup.as_deref().is_none_or(holds_logins)
}

/// systemd starts sshd in system.slice, and moves each login to user.slice.
fn holds_logins(cgroup: &str) -> bool {
    let usual =
        [&["system.slice", "sshd.service"][..], &["system.slice", "ssh.service"], &["user.slice"]];
    let leads_to =
        |path: &&[&str]| cgroup_names(cgroup).zip(*path).all(|(own, name)| matches(own, name));
    usual.iter().any(leads_to) || cgroup.contains("ssh")
}

fn matches_all_ssh(rule: &Rule) -> bool {
    let (classes, port) = (rule.classes.clone(), rule.port.clone());
    let Rule { names_protocol, ect, .. } = *rule;
    takes(&rule.port, &SSH)
        && *rule == Rule { classes, port, names_protocol, ect, ..Rule::default() }
}

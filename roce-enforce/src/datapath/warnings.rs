//! What to say before new settings take effect.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use roce_linux::netlink::link::LinkInfo;
use roce_model::policy::{Compiled, Mode, Policy, matches};
use roce_model::text::{printable, some_of};

use super::rdma::RdmaPort;
use super::settings::AttachedInterface;
use super::{AttachRequest, DatapathSettings, Hook, interfaces};

/// Logs what may surprise, and fails for a rule that is most likely a slip.
pub(super) fn check(
    request: &AttachRequest,
    before: Option<&DatapathSettings>,
    after: &DatapathSettings,
    chosen: &[&LinkInfo],
    links: &[LinkInfo],
) -> Result<()> {
    let policy = after.policy()?;
    check_cgroups(request, before, after, &policy)?;
    if let Some(before) = before
        && before.mode != after.mode
    {
        log::info!("the mode changes from {} to {}", before.mode.name(), after.mode.name());
    }
    if request.is_daemon() {
        request.warn_of_differences(after);
    }
    let compiled = after.compile(&policy);
    tell_who_counts(after, &compiled, chosen, links);
    check_rdma_exclusions(request, after)?;
    if let Some(before) = before {
        warn_of_more_rewriting(request, before, after)?;
    }
    warn_of_limits_of_rdma(after, &policy);
    if after.hook == Hook::Xdp {
        warn_of_rules_under_xdp(after, &policy, links);
    }
    Ok(())
}

fn tell_who_counts(
    settings: &DatapathSettings,
    rules: &Compiled<'_>,
    chosen: &[&LinkInfo],
    links: &[LinkInfo],
) {
    let defers = |interface: &&AttachedInterface| settings.deferral(interface, rules).is_some();
    let deferring: Vec<&AttachedInterface> = settings.interfaces.iter().filter(defers).collect();
    if !deferring.is_empty() {
        log::info!(
            "the packets of {} count on the port or bond that they cross",
            some_of(deferring.iter().map(|interface| printable(&interface.name)), 8)
        );
    }
    let is_counting = |link: &&LinkInfo| deferring.iter().all(|other| other.index != link.index);
    let counting: Vec<&LinkInfo> = chosen.iter().copied().filter(is_counting).collect();
    for (upper, lower) in interfaces::stacked(&counting, links) {
        log::warn!(
            "{} sits on {}, where its packets cannot be told from others: those that pass both \
             are double counted in the totals. Attach to one of them",
            printable(&upper.name),
            printable(&lower.name)
        );
    }
}

fn check_cgroups(
    request: &AttachRequest,
    before: Option<&DatapathSettings>,
    after: &DatapathSettings,
    policy: &Policy,
) -> Result<()> {
    let earlier_rules = before.map(DatapathSettings::policy).transpose()?.unwrap_or_default().rules;
    for rule in &policy.rules {
        let Some(path) = rule.anchor() else { continue };
        if after.cgroups.contains_key(path) {
            continue;
        }
        let missing =
            format!("rule {:?} names the cgroup {path:?}, which does not exist", rule.name);
        // A service that is down must not keep anyone from changing the mode.
        let was_in_force = earlier_rules.iter().any(|earlier| earlier.cgroup == rule.cgroup);
        ensure!(
            request.follows || was_in_force,
            "{missing}: correct the path, or use `rocemark run`, which waits for it"
        );
        log::warn!("{missing}; the rule matches nothing for now");
    }
    Ok(())
}

/// An `--exclude` that misses its device would leave that open to rewriting.
fn check_rdma_exclusions(request: &AttachRequest, settings: &DatapathSettings) -> Result<()> {
    let Some((patterns, rdma)) = request.rdma.as_ref().zip(settings.rdma.as_ref()) else {
        return Ok(());
    };
    for pattern in patterns {
        let is_named = |name: &String| matches(pattern, name);
        if rdma.ports.iter().any(|port| is_named(&port.device)) {
            continue;
        }
        let has_interface =
            |port: &&RdmaPort| port.names.iter().flat_map(|names| &names.own).any(is_named);
        if let Some(port) = rdma.ports.iter().find(has_interface) {
            bail!(
                "--exclude takes RDMA devices, and {} is an interface: give {}",
                printable(pattern),
                printable(&port.device)
            );
        }
        log::warn!("--exclude {} matches no RDMA device now", printable(pattern));
    }
    Ok(())
}

/// Names the ports whose jobs are changed from now on, unless the command plainly asks for that.
fn warn_of_more_rewriting(
    request: &AttachRequest,
    before: &DatapathSettings,
    after: &DatapathSettings,
) -> Result<()> {
    let rewritten = |settings: &DatapathSettings| -> Result<BTreeSet<String>> {
        let host = settings.policy()?.host;
        let ports = settings.rdma.iter().flat_map(|rdma| rdma.covered(&host));
        Ok(match settings.rdma_mode() {
            Mode::Observe => BTreeSet::new(),
            _ => ports.map(|(port, _)| port.name()).collect(),
        })
    };
    let (earlier, now) = (rewritten(before)?, rewritten(after)?);
    let more: Vec<&String> = now.difference(&earlier).collect();
    let is_asked = earlier.is_empty() && request.rdma.is_some() && request.mode.is_some();
    if !more.is_empty() && !is_asked {
        log::warn!(
            "queue pairs on {} are rewritten from now on: one mode holds for packets and for \
             queue pairs, and each --exclude replaces the last",
            some_of(more, 8)
        );
    }
    Ok(())
}

fn warn_of_limits_of_rdma(settings: &DatapathSettings, policy: &Policy) {
    let Some(rdma) = &settings.rdma else { return };
    if settings.rdma_mode() == Mode::Drop {
        log::warn!("for queue pairs, drop mode acts as rewrite: none is refused");
    }
    let compiled = settings.compile(policy);
    let ports = rdma.covered(&policy.host);
    let doubtful = ports.flat_map(|(_, names)| compiled.doubtful_on(names));
    for name in doubtful.map(|rule| &rule.name).collect::<BTreeSet<_>>() {
        log::warn!(
            "rule {name:?} asks for a source, a VLAN or an upper interface, which a queue pair's \
             request does not tell. Queue pairs that it may match are left as they are: write it \
             with dst, cgroup or the port's own interface"
        );
    }
}

fn warn_of_rules_under_xdp(settings: &DatapathSettings, policy: &Policy, links: &[LinkInfo]) {
    let is_ours = |index| settings.interface(index).is_some();
    let has_members = links.iter().any(|link| link.master.is_some_and(is_ours));
    for rule in &policy.rules {
        if !rule.vlan.is_empty() || has_members && !rule.interface.is_empty() {
            log::warn!(
                "rule {:?} can miss under XDP, which sees neither offloaded VLAN tags nor a \
                 bond's name: use --hook tc",
                rule.name
            );
        }
    }
}

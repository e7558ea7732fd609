//! What the policy asks of a host, and carrying it out.

use std::io::{self, ErrorKind};

use anyhow::Result;
use serde::Serialize;

use super::{Journal, Setting};
use crate::host::{Netdev, Port, Root, Snapshot, Tcp};
use crate::policy::{Policy, Trust, priority_list};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Unchanged,
    WouldChange,
    Changed,
    /// The device or kernel has no such setting.
    Lacking,
    Refused,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename = "change")]
pub struct Change {
    pub setting: String,
    pub from: Option<String>,
    pub to: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
}

/// Each setting with the value that it should have, in the order in which to write them.
pub fn plan(host: &Snapshot, policy: &Policy) -> Vec<(Setting, String)> {
    let mut plan =
        vec![file(Tcp::file(Tcp::ECN), policy.host.tcp_ecn), file(Tcp::file(Tcp::ECN_FALLBACK), 1)];
    for port in host.roce_ports() {
        let tos = policy.roce.tos().to_string();
        plan.push((
            Setting::CmDefault { device: port.device.clone(), path: port.default_tos_file() },
            tos.clone(),
        ));
        if policy.host.force_class {
            plan.push((Setting::ForcedClass { path: port.forced_class_file() }, tos));
        }
        // The link belongs to the physical function.
        for link in port.links.iter().filter(|_| !port.is_vf()) {
            let new: Vec<_> = for_link(port, link, policy)
                .into_iter()
                .filter(|step| !plan.contains(step))
                .collect();
            plan.extend(new);
        }
    }
    plan
}

fn file(path: String, value: impl ToString) -> (Setting, String) {
    (Setting::File { path }, value.to_string())
}

fn for_link(port: &Port, link: &Netdev, policy: &Policy) -> Vec<(Setting, String)> {
    let (roce, netdev) = (&policy.roce, || link.name.clone());
    let mut classes = vec![
        (roce.dscp, roce.priority.to_string()),
        (roce.cnp_dscp, roce.cnp_priority.to_string()),
    ];
    if policy.host.trust == Trust::Pcp {
        let mapped = (0..64)
            .map(crate::policy::Dscp::from_bits)
            .filter(|dscp| link.dcb.iter().any(|dcb| !dcb.priorities_of(*dscp).is_empty()));
        classes = mapped.map(|dscp| (dscp, priority_list(0))).collect();
    }
    let mut plan: Vec<_> = classes
        .into_iter()
        .map(|(dscp, priority)| (Setting::DscpPriority { netdev: netdev(), dscp }, priority))
        .collect();
    // Without PFC to take its place, link pause is all that keeps such a link lossless.
    if link.link_pause == Some(true)
        && policy.host.pfc != 0
        && link.dcb.as_ref().is_some_and(|dcb| dcb.pfc.is_some())
    {
        plan.push((Setting::LinkPause { netdev: netdev() }, "off".into()));
    }
    plan.push((Setting::Pfc { netdev: netdev() }, priority_list(policy.host.pfc)));
    if !port.is_software() {
        plan.extend(["np", "rp"].map(|role| file(link.dcqcn_file(role, roce.priority), 1)));
        let vendor = || {
            ["cnp_dscp", "cnp_802p_prio"]
                .map(|name| format!("/sys/class/net/{}/ecn/roce_np/{name}", link.name))
        };
        let [dscp, priority] = link.cnp_files.clone().unwrap_or_else(vendor);
        plan.extend([file(dscp, roce.cnp_dscp), file(priority, roce.cnp_priority)]);
    }
    plan
}

/// Without a journal, nothing is written.
pub fn apply(
    root: &Root,
    plan: &[(Setting, String)],
    mut journal: Option<&mut Journal>,
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for (setting, wanted) in plan {
        let mut change = compare(root, setting, wanted);
        if let (Outcome::WouldChange, Some(journal), Some(old)) =
            (change.outcome, &mut journal, &change.from)
        {
            journal.save(setting, old)?;
            write(root, setting, &mut change);
        }
        if matches!(setting, Setting::Pfc { .. })
            && change.outcome == Outcome::Refused
            && let Some(((pause @ Setting::LinkPause { .. }, _), earlier)) =
                plan.iter().zip(&mut changes).next_back()
        {
            take_back(root, pause, earlier);
        }
        changes.push(change);
    }
    Ok(changes)
}

/// A link must not be left with neither pause nor PFC.
fn take_back(root: &Root, pause: &Setting, change: &mut Change) {
    if let Some(old) = change.from.as_ref().filter(|_| change.outcome == Outcome::Changed) {
        let reason = match pause.write(root, old) {
            Ok(()) => "put back, as PFC was refused".into(),
            Err(error) => {
                format!("it is off though PFC was refused, and cannot be put back: {error}")
            }
        };
        (change.outcome, change.reason) = (Outcome::Refused, Some(reason));
    }
}

/// Restores the saved values, last first. Those that fail stay in the journal for another try.
pub fn revert(root: &Root, journal: &mut Journal, dry_run: bool) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for saved in journal.saved.clone().iter().rev() {
        let mut change = compare(root, &saved.setting, &saved.value);
        if !dry_run && change.outcome == Outcome::WouldChange {
            write(root, &saved.setting, &mut change);
        }
        if !dry_run && matches!(change.outcome, Outcome::Changed | Outcome::Unchanged) {
            journal.forget(&saved.setting)?;
        }
        changes.push(change);
    }
    Ok(changes)
}

fn compare(root: &Root, setting: &Setting, wanted: &str) -> Change {
    let is_lacking = |error: &io::Error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported)
            || error.raw_os_error() == Some(libc::ENODEV)
    };
    let (from, outcome, reason) = match setting.read(root) {
        Ok(found) if found == wanted => (Some(found), Outcome::Unchanged, None),
        Ok(found) => (Some(found), Outcome::WouldChange, None),
        Err(error) if is_lacking(&error) && matches!(setting, Setting::CmDefault { .. }) => {
            (None, Outcome::Lacking, Some("load rdma_cm and mount configfs".into()))
        }
        Err(error) if is_lacking(&error) => {
            (None, Outcome::Lacking, Some("this kernel or driver does not offer it".into()))
        }
        Err(error) => (None, Outcome::Refused, Some(format!("cannot read it: {error}"))),
    };
    Change { setting: setting.name(), from, to: wanted.into(), outcome, reason }
}

fn write(root: &Root, setting: &Setting, change: &mut Change) {
    (change.outcome, change.reason) =
        match setting.write(root, &change.to).and_then(|()| setting.read(root)) {
            Ok(found) if found == change.to => (Outcome::Changed, None),
            Ok(found) => (
                Outcome::Refused,
                Some(format!("it reads back as {found}; firmware or an LLDP agent may own it")),
            ),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                (Outcome::Refused, Some(format!("{error}: run as root")))
            }
            Err(error) => (Outcome::Refused, Some(error.to_string())),
        };
}

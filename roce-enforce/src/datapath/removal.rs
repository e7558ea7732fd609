//! Takes the datapath off interfaces.

use anyhow::{Result, ensure};
use roce_common::key::Direction;
use roce_linux::netlink::link::LinkInfo;
use roce_linux::netlink::{Socket, tc};
use roce_model::policy::matches_any;
use roce_model::text::printable;

use super::hooks::Hooks;
use super::settings::AttachedInterface;
use super::sys::GracePeriod;
use super::{DatapathMaps, DatapathSettings, HookPoint, PinDir, clsact, own_namespace};

pub(super) fn require_same_namespace(settings: &DatapathSettings) -> Result<()> {
    ensure!(
        settings.namespace == own_namespace()?,
        "this pin directory serves another network namespace (net:[{}]): run there, or choose \
         another --pin-dir",
        settings.namespace
    );
    Ok(())
}

/// Detaches from the interfaces that `before` has and `after` lacks, and a pinned probe likewise.
pub(super) fn release(
    hooks: &mut Hooks,
    before: &DatapathSettings,
    after: &DatapathSettings,
) -> Result<()> {
    if before.rdma.is_some()
        && after.rdma.is_none()
        && let Some(pins) = hooks.pins()
    {
        pins.release_rdma()?;
    }
    for link in before.interfaces.iter().filter(|link| after.interface(link.index).is_none()) {
        before.hook.points().into_iter().try_for_each(|point| hooks.detach(link.index, point))?;
    }
    Ok(())
}

/// Removes the pinned datapath, of any format, and the filters of killed `run` commands. Tells
/// whether anything was pinned. With `force`, the filters of other pin directories go too.
pub fn detach(pins: &PinDir, force: bool) -> Result<bool> {
    // A directory that is not on bpffs can hold no pins, and is none of our business.
    let lock = if pins.has_state()? {
        Some(pins.lock()?)
    } else {
        if pins.path().is_dir() { pins.lock().ok() } else { None }
    };
    let mut hooks = Hooks::new(pins.state_id().unwrap_or(0), Some(pins.clone()))?;
    if let Ok(Some(settings)) = pins.settings() {
        // Links can be detached from anywhere, but filters only from their own namespace.
        let has_link = |link: &AttachedInterface| pins.hook(link.index, HookPoint::Egress).exists();
        if !settings.interfaces.iter().all(has_link) && is_namespace_in_use(settings.namespace) {
            require_same_namespace(&settings)?;
        }
    }
    let mut socket = Socket::route()?;
    for link in hooks.links()? {
        [HookPoint::Ingress, HookPoint::Egress]
            .into_iter()
            .try_for_each(|point| hooks.detach(link.index, point))?;
        report_other_filters(&mut socket, &link, force)?;
    }
    let had_pins = lock.is_some() && pins.has_pins()?;
    if lock.is_some() {
        remove_all(pins)?;
    }
    Ok(had_pins)
}

/// Removes our pins, and their directory if nothing else is in it. The caller holds the lock.
pub(super) fn remove_all(pins: &PinDir) -> Result<()> {
    pins.clear()?;
    pins.remove_if_empty();
    Ok(())
}

/// Names the filters of other pin directories, or with `force` removes them.
fn report_other_filters(socket: &mut Socket, link: &LinkInfo, force: bool) -> Result<()> {
    let mut places = clsact::pinned(socket, link.index, Direction::Ingress)?;
    places.extend(clsact::pinned(socket, link.index, Direction::Egress)?);
    if places.is_empty() {
        return Ok(());
    }
    let name = printable(&link.name);
    if force {
        places.into_iter().try_for_each(|place| tc::delete_filter(socket, place))?;
        log::info!("removed another pin directory's tc filters from {name}");
    } else {
        log::warn!(
            "{name} still has rocemark's tc filters from another pin directory: give that \
             --pin-dir, or if it is gone, --force"
        );
    }
    Ok(())
}

/// Detaches the pinned datapath from some interfaces only, and returns their names.
pub fn detach_interfaces(pins: &PinDir, patterns: &[String]) -> Result<Vec<String>> {
    if !pins.has_state()? {
        return Ok(Vec::new());
    }
    let _lock = pins.lock()?;
    let state = DatapathMaps::open(pins.path())?;
    let before = state.settings()?;
    require_same_namespace(&before)?;
    let (removed, kept): (Vec<_>, Vec<_>) =
        before.interfaces.iter().cloned().partition(|link| matches_any(patterns, &link.name));
    let mut after = DatapathSettings { interfaces: kept, ..before.clone() };
    after.patterns.retain(|pattern| !matches_any(patterns, pattern));
    // A wider pattern stays, for the interfaces that are yet to appear.
    let names = removed.iter().map(|link| link.name.clone());
    after.excluded.extend(names.filter(|name| matches_any(&after.patterns, name)));
    if after != before {
        release(&mut Hooks::new(state.id, Some(pins.clone()))?, &before, &after)?;
        state.publish(&after, None, &GracePeriod::new()?)?;
    }
    Ok(removed.into_iter().map(|link| link.name).collect())
}

/// Takes the pinned verbs kprobe off, and tells whether there was one.
pub fn detach_rdma(pins: &PinDir) -> Result<bool> {
    if !pins.has_state()? {
        return Ok(false);
    }
    let _lock = pins.lock()?;
    let state = DatapathMaps::open(pins.path())?;
    let before = state.settings()?;
    if before.rdma.is_none() {
        return Ok(false);
    }
    pins.release_rdma()?;
    state.publish(&DatapathSettings { rdma: None, ..before }, None, &GracePeriod::new()?)?;
    Ok(true)
}

/// Whether a process or a name under /run/netns still keeps that network namespace alive.
fn is_namespace_in_use(inode: u64) -> bool {
    let entries = |directory| std::fs::read_dir(directory).into_iter().flatten().flatten();
    let of_processes = entries("/proc").map(|process| process.path().join("ns/net"));
    let mut all = entries("/run/netns").map(|named| named.path()).chain(of_processes);
    all.any(|namespace| rustix::fs::stat(namespace).is_ok_and(|found| found.st_ino == inode))
}

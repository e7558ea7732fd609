//! Brings the datapath to what was asked for, and keeps it there as interfaces come and go.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::hooks::Hooks;
use super::pins::Lock;
use super::programs::{Maps, Programs};
use super::removal::release;
use super::settings::Interface;
use super::sys::GracePeriod;
use super::view::hook_statuses;
use super::{
    DEFAULT_FLOWS, DEFAULT_IDLE_TIMEOUT, Hook, HookStatus, PinDir, Point, Request, Settings, State,
    View, cgroups, interfaces, monotonic_time, own_namespace, privilege,
};
use crate::netlink::link::Link;
use crate::policy::{Mode, Policy};
use crate::text::{printable, printable_path};

/// How long after its process's last sign of life an unpinned datapath goes on dropping.
const LEASE: Duration = Duration::from_secs(5);

/// Unless it is pinned, it detaches when it is dropped.
pub struct Attachment {
    request: Request,
    programs: Programs,
    state: Arc<State>,
    hooks: Hooks,
    grace: GracePeriod,
    _sign_of_life: Option<UnixDatagram>,
}

impl Attachment {
    /// Attaches, or updates pinned state in place. On failure everything is as it was before.
    pub fn start(mut request: Request) -> Result<Self> {
        let links = Hooks::new(0, None)?.links()?;
        interfaces::require_matches(&request.patterns, &links, request.follows)?;
        privilege::require_to_attach()?;
        let pins = request.pins.clone();
        let _lock = pins.as_ref().map(PinDir::lock).transpose()?;
        let adopted = match &pins {
            Some(pins) if pins.has_state()? => Some(State::open(pins.path())?),
            Some(pins) => pins.clear().map(|()| None)?,
            None => None,
        };
        let before = adopted.as_ref().map(State::settings).transpose()?;
        if let Some((state, before)) = adopted.as_ref().zip(before.as_ref()) {
            request.inherit(state, before, &links)?;
        }
        let started = Self::load(request, adopted).and_then(|mut attachment| {
            let outcome = attachment.install(before.as_ref());
            if outcome.is_err() {
                attachment.roll_back(before.as_ref());
            }
            outcome.map(|()| attachment)
        });
        if let Some(pins) = pins.filter(|_| started.is_err()) {
            pins.remove_if_empty();
        }
        started
    }

    fn load(request: Request, adopted: Option<State>) -> Result<Self> {
        let maps = match request.pins.as_ref().filter(|_| adopted.is_some()) {
            Some(pins) => Maps::PinnedIn(pins.path()),
            None => Maps::New { flows: request.max_flows.unwrap_or(DEFAULT_FLOWS) },
        };
        let mut programs = Programs::open(maps, request.logs)?;
        for point in request.hook.unwrap_or_default().points() {
            programs.load(point)?;
        }
        let state = Arc::new(adopted.map_or_else(|| State::create(&programs), Ok)?);
        let hooks = Hooks::new(state.id, request.pins.clone())?;
        let _sign_of_life =
            request.pins.is_none().then(|| hooks.handle().announce()).transpose()?;
        Ok(Self { request, programs, state, hooks, grace: GracePeriod::new()?, _sign_of_life })
    }

    fn install(&mut self, before: Option<&Settings>) -> Result<()> {
        let links = self.hooks.links()?;
        let settings = self.wanted(&links)?;
        self.warn_of_gaps(&settings, &links)?;
        self.renew_lease();
        if let Some(before) = before {
            release(&mut self.hooks, before, &settings)?;
        }
        self.state.publish(&settings, &self.grace)?;
        if let Some(pins) = &self.request.pins {
            if before.is_none() {
                pins.pin_maps(&self.programs)?;
            }
            settings
                .hook
                .points()
                .into_iter()
                .try_for_each(|point| pins.pin_program(point, &self.programs))?;
        }
        let chosen = interfaces::select(&settings.patterns, &links)?;
        chosen.iter().try_for_each(|link| self.attach(link, settings.hook))
    }

    fn roll_back(&mut self, before: Option<&Settings>) {
        let Ok(current) = self.state.settings() else { return };
        let nothing = Settings { interfaces: Vec::new(), ..current.clone() };
        let undone =
            release(&mut self.hooks, &current, before.unwrap_or(&nothing)).and_then(|()| {
                match (before, &self.request.pins) {
                    (Some(before), _) => self.state.publish(before, &self.grace),
                    (None, Some(pins)) => pins.clear(),
                    (None, None) => Ok(()),
                }
            });
        if let Err(error) = undone {
            log::error!("could not undo the attempt: {error:#}; run `rocemark detach`");
        }
    }

    fn wanted(&self, links: &[Link]) -> Result<Settings> {
        let request = &self.request;
        Ok(Settings {
            mode: request.mode,
            hook: request.hook.unwrap_or_default(),
            mirror: request.mirror,
            idle_timeout: request.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
            patterns: request.patterns.clone(),
            interfaces: interfaces::select(&request.patterns, links)?
                .into_iter()
                .map(Interface::from)
                .collect(),
            namespace: own_namespace()?,
            policy_path: request.policy_path.clone(),
            policy_text: request.policy.text.clone(),
            cgroups: cgroups::find(&request.policy, &request.root)?,
        })
    }

    fn warn_of_gaps(&self, settings: &Settings, links: &[Link]) -> Result<()> {
        for (upper, lower) in
            interfaces::stacked(&interfaces::select(&settings.patterns, links)?, links)
        {
            let (upper, lower) = (printable(&upper.name), printable(&lower.name));
            log::warn!(
                "{upper} sits on {lower}: packets that pass both are double counted in the \
                 totals. Attach to one of them"
            );
        }
        let has_members = links
            .iter()
            .any(|link| settings.interfaces.iter().any(|chosen| link.master == Some(chosen.index)));
        for rule in &self.request.policy.rules {
            if settings.hook == Hook::Xdp
                && (!rule.vlan.is_empty() || has_members && !rule.interface.is_empty())
            {
                log::warn!(
                    "rule {:?} can miss under XDP, which sees neither offloaded VLAN tags nor a \
                     bond's name: use --hook tc",
                    rule.name
                );
            }
            if let Some(path) =
                rule.cgroup.as_ref().filter(|path| !settings.cgroups.contains_key(*path))
            {
                let missing =
                    format!("rule {:?} names the cgroup {path:?}, which does not exist", rule.name);
                ensure!(
                    self.request.follows,
                    "{missing}: correct the path, or use `rocemark run`, which waits for it"
                );
                log::warn!("{missing}; the rule matches nothing until it does");
            }
        }
        Ok(())
    }

    fn attach(&mut self, link: &Link, hook: Hook) -> Result<()> {
        for point in hook.points() {
            let attached = self.hooks.attach(link, point, &self.programs, self.request.tc_attach);
            attached.with_context(|| format!("cannot attach to {}", printable(&link.name)))?;
        }
        Ok(())
    }

    fn lock(&self) -> Result<Option<Lock>> {
        let Some(pins) = &self.request.pins else { return Ok(None) };
        let is_current = || pins.state_id() == Some(self.state.id);
        let lock = is_current().then(|| pins.lock()).transpose()?;
        ensure!(
            is_current(),
            "the state in {} was removed by `rocemark detach`",
            printable_path(pins.path())
        );
        Ok(lock)
    }

    /// Swaps the policy in one step, and puts back any hook that someone removed.
    pub fn set_policy(&mut self, policy: Policy, mode: Mode) -> Result<()> {
        let _lock = self.lock()?;
        let before = self.state.settings()?;
        let old = (
            std::mem::replace(&mut self.request.policy, policy),
            std::mem::replace(&mut self.request.mode, mode),
        );
        let outcome = self.install(Some(&before));
        if outcome.is_err() {
            (self.request.policy, self.request.mode) = old;
            self.roll_back(Some(&before));
        }
        outcome
    }

    /// Follows interfaces and cgroups that have appeared, been renamed or gone. An interface among
    /// `vanished` is new even if its index is back. A hook that someone removed stays removed.
    pub fn follow(&mut self, vanished: &[u32]) -> Result<()> {
        let _lock = self.lock()?;
        // Another command may have changed pinned state, so it is the state that says what is wanted.
        let before = self.state.settings()?;
        let links = self.hooks.links()?;
        let chosen = interfaces::select(&before.patterns, &links)?;
        let after = Settings {
            interfaces: chosen.iter().copied().map(Interface::from).collect(),
            cgroups: cgroups::find(&before.policy()?, &self.request.root)?,
            ..before.clone()
        };
        if after != before {
            release(&mut self.hooks, &before, &after)?;
            self.state.publish(&after, &self.grace)?;
        }
        let is_known = |link: &Link| {
            before.interfaces.iter().any(|known| known.index == link.index)
                && !vanished.contains(&link.index)
        };
        for link in chosen.into_iter().filter(|link| !is_known(link)) {
            match self.attach(link, after.hook) {
                Ok(()) => log::info!("attached to {}", printable(&link.name)),
                // It may be gone again already. If not, its status shows it as detached.
                Err(error) => log::warn!("{error:#}"),
            }
        }
        // Those that went just now keep their cells for one more round, to be reported by name.
        let is_listed = |index| {
            before.interfaces.iter().chain(&after.interfaces).any(|link| link.index == index)
        };
        let is_member = |index| {
            links.iter().any(|link| link.index == index && link.master.is_some_and(is_listed))
        };
        if after != before {
            self.state.retire_cells(|index| !is_listed(index) && !is_member(index), &self.grace)?;
        }
        Ok(())
    }

    /// Must be called every second or so. It is what lets a killed process stop dropping.
    pub fn renew_lease(&self) {
        if self.request.pins.is_none() {
            self.state.control().lease_ns.set((monotonic_time() + LEASE).as_nanos() as u64);
        }
    }

    pub fn view(&self) -> Result<View> {
        View::new(self.state.clone(), self.request.pins.clone())
    }

    pub fn hook_statuses(&mut self) -> Result<Vec<HookStatus>> {
        hook_statuses(&self.state.settings()?, &mut self.hooks)
    }

    /// A loaded program, for test runs.
    pub fn program(&self, point: Point) -> Result<&aya::programs::Program> {
        self.programs.program(point)
    }

    pub fn take_logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        self.programs.take_logger()
    }

    /// Unless pinned: detaches, and waits until the last packet is counted.
    pub fn stop(&mut self) -> Result<()> {
        if self.request.pins.is_some() || self.state.generation() == 0 {
            return Ok(());
        }
        let current = self.state.settings()?;
        release(
            &mut self.hooks,
            &current,
            &Settings { interfaces: Vec::new(), ..current.clone() },
        )?;
        Ok(self.grace.wait()?)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            log::error!("{error:#}; run `rocemark detach`");
        }
    }
}

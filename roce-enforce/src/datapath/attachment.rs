//! Brings the datapath to what was asked for, and keeps it there as interfaces come and go.

use std::collections::BTreeSet;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use roce_linux::Root;
use roce_linux::netlink::link::{LinkEvent, LinkInfo};
use roce_model::policy::{Mode, Policy};
use roce_model::text::{printable, printable_path};

use super::hooks::Hooks;
use super::pins::Lock;
use super::programs::{MapSource, Programs};
use super::removal::release;
use super::settings::AttachedInterface;
use super::sys::GracePeriod;
use super::{
    AttachRequest, DEFAULT_FLOWS, DatapathMaps, DatapathSettings, Hook, HookPoint, Inspection,
    PinDir, TenantStatus, cgroups, descriptors, interfaces, lockout, migration, rdma, trial,
    warnings,
};
use crate::datapath::DatapathView;
use crate::privilege;

/// How long a new agent waits for the previous one. A killed process keeps its locks until the
/// kernel has closed its files, and closing a kprobe can take a second.
const OWNER_PATIENCE: Duration = Duration::from_secs(5);
const OWNER_POLL: Duration = Duration::from_millis(50);

/// The datapath on its interfaces, and the verbs kprobe if that was asked for. Unless it is pinned,
/// it detaches when it is dropped.
pub struct Attachment {
    request: AttachRequest,
    programs: Programs,
    state: Arc<DatapathMaps>,
    /// See [`PinDir::identity`].
    identity: Option<u64>,
    /// Held by the agent that owns the pinned state.
    ownership: Option<Lock>,
    hooks: Hooks,
    rdma: rdma::ProbeUpkeep,
    /// As of the last [`Self::follow_jobs`].
    jobs: Option<TenantStatus>,
    grace: GracePeriod,
    /// Interfaces that are new, or that we have failed to attach to so far.
    unattached: BTreeSet<u32>,
    /// Interfaces or cgroups have changed since the settings were published.
    is_behind: bool,
    /// Tells other processes that our clsact filters are not left over from a killed one.
    _sign_of_life: Option<UnixDatagram>,
}

impl Attachment {
    /// Attaches, or updates pinned state in place. On failure the previous policy stays in force.
    ///
    /// With [`AttachRequest::pins`] and [`AttachRequest::follows`], this process becomes the owner of
    /// the pinned state. If another one is, a request that would change the state is refused, and
    /// any other gives a [standby](Self::is_standby).
    pub fn start(request: AttachRequest) -> Result<Self> {
        let links = Hooks::new(0, None)?.links()?;
        interfaces::require_matches(&request.patterns, &links, request.follows)?;
        privilege::require_to_attach()?;
        descriptors::raise_limit();
        let Some(pins) = request.pins.clone() else {
            return Self::load_and_install(request, None, &links);
        };
        migration::upgrade(&pins)?;
        trial::revert(&pins, &request.root, Duration::ZERO)?;
        if request.is_daemon() {
            wait_for_owner(&request, &pins)?;
        }
        let _lock = pins.lock()?;
        let adopted = if pins.has_state()? {
            Some(DatapathMaps::open(pins.path())?)
        } else {
            pins.clear()?;
            None
        };
        let started = Self::load_and_install(request, adopted, &links);
        if started.is_err() {
            pins.remove_if_empty();
        }
        started
    }

    fn load_and_install(
        mut request: AttachRequest,
        adopted: Option<DatapathMaps>,
        links: &[LinkInfo],
    ) -> Result<Self> {
        let before = adopted.as_ref().map(DatapathMaps::settings).transpose()?;
        if let Some(state) = &adopted {
            ensure!(
                request.max_flows.is_none_or(|flows| flows == state.capacity()),
                "the pinned table has room for {} flows and cannot be resized: leave out \
                 --max-flows, or run `rocemark detach` first",
                state.capacity()
            );
        }
        // An agent that restarts while its file is blank or cut still has the pinned policy to serve.
        if let Some(before) = &before
            && request.follows
            && let Err(error) = request.policy.check_follows(&before.policy()?)
        {
            if request.policy.path.is_some() {
                log::error!("the old policy stays in force: {error:#}");
            }
            request.policy = Policy::default();
            request.keeps_policy = true;
        }
        let mut after = request.applied_to(before.as_ref())?;
        let owner = match &request.pins {
            Some(pins) if request.is_daemon() => pins.owner()?,
            _ => None,
        };
        if let Some((owner, pins)) = owner.as_ref().zip(request.pins.as_ref()) {
            let is_in_force = before.as_ref().is_some_and(|before| !request.would_change(before));
            ensure!(is_in_force, refusal(owner, pins));
            log::info!("{owner} owns the pinned state, so this only watches until that has ended");
        }
        after.keep_renamed(links);
        if request.revert_after.is_some()
            && after.trial.as_ref().is_some_and(|trial| trial.is_empty(&after))
        {
            log::warn!(
                "all of this was in force already, so there is nothing to go back to. An agent \
                 with --watch-policy takes up its file by itself: try out a copy"
            );
        }

        let rdma = rdma::ProbeUpkeep::new(Root::new(&request.root)?, request.pins.clone());
        let had_rdma = before.as_ref().is_some_and(|before| before.rdma.is_some());
        ensure!(
            request.rdma.is_none() || request.follows || had_rdma || rdma.has_module(),
            "{}: load it with `modprobe ib_uverbs`, or use `rocemark run --rdma`, which waits for it",
            rdma::NO_MODULE
        );

        let maps = match (&request.pins, &adopted) {
            (Some(pins), Some(state)) => {
                MapSource::PinnedIn { directory: pins.path(), flows: state.capacity() }
            }
            _ => MapSource::New { flows: request.max_flows.unwrap_or(DEFAULT_FLOWS) },
        };
        let mut programs = Programs::open(maps, after.mode, request.logs)?;
        for point in after.points() {
            programs.load(point)?;
        }
        let is_pinned = request.pins.is_some();
        let state = match adopted {
            Some(state) => state,
            None => DatapathMaps::create(&programs, request.pins.as_ref().map(PinDir::path))?,
        };
        let hooks = Hooks::new(state.id, request.pins.clone())?;
        let mut attachment = Self {
            _sign_of_life: if is_pinned { None } else { Some(hooks.handle().announce()?) },
            request,
            programs,
            state: Arc::new(state),
            identity: None,
            ownership: None,
            hooks,
            rdma,
            jobs: None,
            grace: GracePeriod::new()?,
            unattached: BTreeSet::new(),
            is_behind: false,
        };
        if owner.is_none() {
            attachment.change(before.as_ref(), after)?;
            attachment.own()?;
        }
        if let Some(pins) = &attachment.request.pins {
            attachment.identity = pins.identity()?;
        }
        Ok(attachment)
    }

    /// Makes an agent the owner. The caller holds the lock, and has found no owner.
    fn own(&mut self) -> Result<()> {
        if self.request.is_daemon() {
            self.ownership = self.request.pins.as_ref().map(PinDir::own).transpose()?;
        }
        Ok(())
    }

    /// True for an agent that only watches, as another one owns the pinned state.
    pub fn is_standby(&self) -> bool {
        self.request.is_daemon() && self.ownership.is_none()
    }

    /// Makes a standby the owner and puts its programs on the hooks, or else returns who owns.
    fn take_over(&mut self) -> Result<Option<String>> {
        let standby = self.request.pins.clone().filter(|_| self.is_standby());
        let Some(pins) = standby else { return Ok(None) };
        let _lock = self.lock()?;
        if let Some(owner) = pins.owner()? {
            return Ok(Some(owner));
        }
        let before = self.state.settings()?;
        let mut after = before.clone();
        // Its request is not applied again, as the last owner may have reloaded a newer policy.
        self.request.remember_in(&mut after);
        self.change(Some(&before), after)?;
        self.own()?;
        log::info!("the agent that owned the pinned state has ended, and this one owns it now");
        Ok(None)
    }

    /// Locks for a change, which a standby may not make.
    fn lock_as_owner(&mut self) -> Result<Option<Lock>> {
        if let Some((owner, pins)) = self.take_over()?.zip(self.request.pins.as_ref()) {
            bail!(refusal(&owner, pins));
        }
        self.lock()
    }

    /// Goes from `before` to `after`, or else leaves `before` in force.
    fn change(
        &mut self,
        before: Option<&DatapathSettings>,
        mut after: DatapathSettings,
    ) -> Result<()> {
        let links = self.look_up(&mut after)?;
        let chosen = interfaces::select(&after, &links)?;
        warnings::check(&self.request, before, &after, &chosen, &links)?;
        let outcome = self.install(before, &after, &chosen);
        if outcome.is_err() {
            self.roll_back(before);
        }
        outcome
    }

    /// Fills in what `settings` select now, and returns all interfaces.
    fn look_up(&mut self, settings: &mut DatapathSettings) -> Result<Vec<LinkInfo>> {
        let known = settings.interfaces.iter().map(|interface| interface.index);
        let links = self.hooks.links_with(known.chain(self.unattached.iter().copied()))?;
        let chosen = interfaces::select(settings, &links)?;
        settings.interfaces =
            chosen.into_iter().map(|link| AttachedInterface::new(link, &links)).collect();
        settings.cgroups = cgroups::find(&settings.policy()?, &self.request.root)?;
        self.rdma.look_up(settings)?;
        Ok(links)
    }

    fn install(
        &mut self,
        before: Option<&DatapathSettings>,
        after: &DatapathSettings,
        chosen: &[&LinkInfo],
    ) -> Result<()> {
        self.state.renew_lease();
        if let Some(before) = before {
            release(&mut self.hooks, before, after)?;
        }
        self.rdma.prepare(after, &self.state, &self.programs)?;
        // Hooks that exist get these programs first, as the ones there may not know the new mode.
        let (kept, new): (Vec<&LinkInfo>, Vec<&LinkInfo>) = chosen
            .iter()
            .partition(|link| before.is_some_and(|before| before.interface(link.index).is_some()));
        kept.iter().try_for_each(|link| self.attach(link, after.hook))?;
        self.publish(after)?;
        if let Some(pins) = &self.request.pins {
            if before.is_none() {
                pins.pin_maps(&self.programs)?;
            }
            for point in after.points() {
                self.programs.load(point)?;
                pins.pin_program(point, &self.programs)?;
            }
        }
        new.iter().try_for_each(|link| self.attach(link, after.hook))?;
        self.rdma.attach(after)
    }

    fn publish(&self, settings: &DatapathSettings) -> Result<()> {
        self.state.publish(settings, Some(&self.request.root), &self.grace)
    }

    fn roll_back(&mut self, before: Option<&DatapathSettings>) {
        // Nothing is there to read if the first settings were never published.
        let current = self.state.settings().unwrap_or_default();
        let released =
            release(&mut self.hooks, &current, before.unwrap_or(&DatapathSettings::default()));
        let undone = released.and_then(|()| match (before, &self.request.pins) {
            (Some(before), _) => self.publish(before),
            (None, Some(pins)) => pins.clear(),
            (None, None) => Ok(()),
        });
        if let Err(error) = undone {
            log::error!("could not undo the attempt: {error:#}; run `rocemark detach`");
        }
    }

    fn attach(&mut self, link: &LinkInfo, hook: Hook) -> Result<()> {
        // Attaching to many interfaces can outlast the lease, so it is renewed for each.
        self.state.renew_lease();
        for point in hook.points() {
            // Another command may have added the first interface.
            self.programs.load(point)?;
            let attached = self.hooks.attach(link, point, &self.programs, self.request.tc_attach);
            attached.with_context(|| format!("cannot attach to {}", printable(&link.name)))?;
        }
        Ok(())
    }

    /// False once someone has run `detach`.
    pub fn is_current(&self) -> bool {
        self.request.pins.as_ref().is_none_or(|pins| !pins.has_lost(self.identity))
    }

    fn lock(&self) -> Result<Option<Lock>> {
        let Some(pins) = &self.request.pins else { return Ok(None) };
        // Locking would make the directory again.
        let lock = if self.is_current() { Some(pins.lock()?) } else { None };
        ensure!(
            self.is_current(),
            "the state in {} was removed by `rocemark detach`",
            printable_path(pins.path())
        );
        Ok(lock)
    }

    /// The settings in force, which another command may have changed.
    pub fn settings(&self) -> Result<DatapathSettings> {
        self.state.settings()
    }

    /// Swaps the policy in one step, and puts back any hook that someone removed.
    pub fn set_policy(&mut self, policy: Policy, mode: Option<Mode>) -> Result<()> {
        let _lock = self.lock_as_owner()?;
        let before = self.state.settings()?;
        let asked = AttachRequest { policy, mode, keeps_policy: false, ..self.request.clone() };
        // The idle timeout was applied at the start, and `attach` may have changed it since.
        let after =
            AttachRequest { idle_timeout: None, ..asked.clone() }.applied_to(Some(&before))?;
        if !asked.may_lock_out
            && let Some(danger) = lockout::brought_by(Some(&before), &after)
        {
            bail!("{danger}. To go on all the same, start rocemark with --yes");
        }
        let earlier = std::mem::replace(&mut self.request, asked);
        let outcome = self.change(Some(&before), after);
        if outcome.is_err() {
            self.request = earlier;
        }
        outcome
    }

    /// Puts back any hook that someone removed, and changes nothing else.
    pub fn restore_hooks(&mut self) -> Result<()> {
        let _lock = self.lock_as_owner()?;
        let before = self.state.settings()?;
        self.change(Some(&before), before.clone())
    }

    /// Notes the events that concern the datapath, for [`Self::follow`], and tells whether any did.
    /// Others cost next to nothing.
    pub fn note(&mut self, events: &[LinkEvent], settings: &DatapathSettings) -> bool {
        let before = (self.is_behind, self.unattached.len());
        // An RDMA port's names are those of any interface under or over it.
        self.is_behind |= settings.rdma.is_some() && !events.is_empty();
        for event in events {
            match event {
                LinkEvent::Overflow => self.is_behind = true,
                LinkEvent::Vanished(index) => {
                    if settings.interface(*index).is_some() {
                        // If its index comes back, that is a new interface.
                        self.unattached.insert(*index);
                    }
                }
                LinkEvent::Changed(link) => {
                    let mut involved = link.master.into_iter().chain([link.index]);
                    self.is_behind |= involved.any(|index| settings.is_stacked(index));
                    match settings.interface(link.index) {
                        Some(known) => self.is_behind |= known.name != link.name,
                        None if settings.selects(link) => {
                            self.unattached.insert(link.index);
                        }
                        None => {}
                    }
                }
            }
        }
        before != (self.is_behind, self.unattached.len())
    }

    /// Follows interfaces, RDMA devices and cgroups that have appeared, been renamed or gone. A hook
    /// that someone removed stays removed. What fails is tried again by the next call.
    pub fn follow(&mut self, settings: &DatapathSettings, policy: &Policy) -> Result<()> {
        if let Some(pins) = &self.request.pins
            && settings.trial.is_some()
            && trial::revert(pins, &self.request.root, Duration::ZERO)?
        {
            log::warn!("a change was not confirmed in time, and is undone");
        }
        if self.is_standby() {
            return self.take_over().map(drop);
        }
        let has_same_cgroups = cgroups::find(policy, &self.request.root)? == settings.cgroups;
        self.is_behind |= self.rdma.is_behind(settings, &self.state);
        if has_same_cgroups && !self.is_behind && self.unattached.is_empty() {
            return Ok(());
        }
        self.is_behind = true;
        let _lock = self.lock()?;
        let before = self.state.settings()?;
        let mut after = before.clone();
        let links = self.look_up(&mut after)?;
        if after != before {
            release(&mut self.hooks, &before, &after)?;
            self.publish(&after)?;
        }
        self.is_behind = false;
        self.unattached.retain(|&index| after.interface(index).is_some());
        let indexes = after.interfaces.iter().map(|interface| interface.index);
        self.unattached.extend(indexes.filter(|&index| before.interface(index).is_none()));
        let attached = self.attach_new(&links, after.hook);
        if after != before {
            self.retire_cells(&before, &after, &links)?;
        }
        if after.rdma.is_some() && self.rdma.is_outlived(&self.state) {
            self.rdma.prepare(&after, &self.state, &self.programs)?;
            self.rdma.attach(&after)?;
            rdma::ClassNotice::follow(&self.state, &after, &after.policy()?);
            log::info!("attached to ib_uverbs");
        }
        attached
    }

    /// Puts the rules by tenant in force for the jobs that there are now. It returns the directories
    /// in which a change calls for the next call.
    pub fn follow_jobs(&mut self, policy: &Policy) -> Result<Vec<PathBuf>> {
        self.jobs = None;
        if !policy.has_tenants() {
            return Ok(Vec::new());
        }
        let _lock = self.lock()?;
        let (status, directories) = self.state.update_jobs(&self.request.root)?.unzip();
        self.jobs = status;
        Ok(directories.unwrap_or_default())
    }

    /// One interface that refuses does not keep the others waiting.
    fn attach_new(&mut self, links: &[LinkInfo], hook: Hook) -> Result<()> {
        let mut outcome = Ok(());
        for link in links {
            if !self.unattached.contains(&link.index) {
                continue;
            }
            match self.attach(link, hook) {
                Ok(()) => {
                    self.unattached.remove(&link.index);
                    log::info!("attached to {}", printable(&link.name));
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Frees the totals' cells of interfaces that are gone. Those that went in this change keep
    /// theirs until the next, so that their last packets are still reported under their names.
    fn retire_cells(
        &self,
        before: &DatapathSettings,
        after: &DatapathSettings,
        links: &[LinkInfo],
    ) -> Result<()> {
        let is_listed = |index| before.interface(index).or(after.interface(index)).is_some();
        let is_member = |index| {
            links.iter().any(|link| link.index == index && link.master.is_some_and(is_listed))
        };
        self.state.retire_cells(|index| !is_listed(index) && !is_member(index), &self.grace)
    }

    /// Changes whenever the settings do. It takes no system call.
    pub fn generation(&self) -> u64 {
        self.state.generation()
    }

    /// Lets `drop` mode go on for five more seconds, so call it every second or so. A datapath that
    /// is not pinned stops dropping after that, in case its process was killed. Marking needs no lease.
    pub fn renew_lease(&self) {
        self.state.renew_lease();
    }

    /// A reader of its flows and totals. That stays usable after [`Self::stop`].
    pub fn view(&self) -> Result<DatapathView> {
        DatapathView::new(self.state.clone(), self.request.pins.clone())
    }

    /// Checks that the hooks are still in place. It asks only about our own interfaces, so it is
    /// cheap on a node that has thousands.
    pub fn inspect(&mut self, settings: &DatapathSettings) -> Inspection {
        let inspection = Inspection::of(settings, &mut self.hooks, None, &self.request.root);
        let tenants =
            self.jobs.clone().and_then(|status| self.state.with_counts(status, true).ok());
        let follows = self.request.follows && !self.is_standby();
        Inspection { rdma: self.rdma.status(settings, &self.state, follows), tenants, ..inspection }
    }

    /// A loaded program, for test runs.
    pub fn program(&self, point: HookPoint) -> Result<&aya::programs::Program> {
        self.programs.program(point)
    }

    /// Forwards the programs' messages to the log each time it is flushed. See
    /// [`AttachRequest::logs`].
    pub fn take_logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        self.programs.take_logger()
    }

    /// Unless pinned: detaches, and waits until the last packet is counted.
    pub fn stop(&mut self) -> Result<()> {
        self.rdma.stop();
        if self.request.pins.is_some() || self.state.generation() == 0 {
            return Ok(());
        }
        rdma::ClassNotice::withdraw(self.state.id);
        release(&mut self.hooks, &self.state.settings()?, &DatapathSettings::default())?;
        Ok(self.grace.wait()?)
    }
}

/// Gives an agent that is on its way out the time to end, if `request` would be refused beside it.
fn wait_for_owner(request: &AttachRequest, pins: &PinDir) -> Result<()> {
    if pins.settings()?.is_some_and(|settings| request.would_change(&settings)) {
        let deadline = Instant::now() + OWNER_PATIENCE;
        while pins.owner()?.is_some() && Instant::now() < deadline {
            std::thread::sleep(OWNER_POLL);
        }
    }
    Ok(())
}

fn refusal(owner: &str, pins: &PinDir) -> String {
    format!(
        "{} is owned by {owner}, and a second agent may not change it: stop that one first, make \
         the change with `rocemark attach`, or choose another --pin-dir",
        printable_path(pins.path())
    )
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            log::error!("{error:#}; run `rocemark detach`");
        }
    }
}

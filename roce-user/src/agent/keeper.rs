//! Keeps the hooks and the policy in place, on a thread of its own.
//!
//! Netlink, the pin directory's lock and the policy file can each block for long or fail. None of
//! that holds up or ends the daemon: what fails is logged once, and tried again each second.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::Result;
use roce_enforce::datapath::rdma::{NO_MODULE, ProbeState, RdmaStatus, VerbsCounts};
use roce_enforce::datapath::{Attachment, DatapathSettings, HookStatus, Inspection, Promiscuous};
use roce_linux::netlink::{Socket, link, uevent};
use roce_model::Finding;
use roce_model::policy::{Mode, Policy};
use roce_model::text::printable;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::PolicyFile;
use super::job_watch::JobWatch;
use crate::agent::probe_findings;

const ROUND: Duration = Duration::from_secs(1);

/// What the keeper tells the main loop.
pub enum KeeperEvent {
    Inspected(Box<Inspection>),
    /// A new policy, if nothing is attached. Otherwise the main loop finds it in the settings.
    Reloaded(Box<Policy>),
    /// `rocemark detach` has removed the pinned state.
    Removed,
    /// It has detached, unless the state is pinned.
    Stopped(Result<()>),
}

/// What is to be kept.
pub struct Upkeep {
    pub attachment: Option<Attachment>,
    pub promiscuous: Option<Promiscuous>,
    /// From [`link::watch`], opened before attaching so that no event is missed.
    pub links: Socket,
    pub policy: Policy,
    pub file: Option<PolicyFile>,
    pub watches_file: bool,
    /// It overrides the policy's.
    pub mode: Option<Mode>,
    pub root: PathBuf,
}

/// The main loop's handle on the thread.
pub struct Keeper {
    reloads: Option<Sender<()>>,
    wakeup: Arc<OwnedFd>,
    pub events: UnboundedReceiver<KeeperEvent>,
}

/// The thread, while it waits for its work.
pub struct IdleKeeper {
    keeper: Keeper,
    work: Sender<Upkeep>,
}

impl IdleKeeper {
    pub fn start(self, upkeep: Upkeep) -> Keeper {
        // This fails only if the thread has ended, which the main loop sees on the channel of events.
        let _ = self.work.send(upkeep);
        self.keeper
    }
}

impl Keeper {
    /// Starts the thread early, so that it can keep capabilities that the others give up.
    pub fn prepare() -> Result<IdleKeeper> {
        let (work, given) = mpsc::channel();
        let (reloads, asked) = mpsc::channel();
        let (tell, events) = unbounded_channel();
        let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let own_wakeup = wakeup.clone();
        std::thread::Builder::new().name("keeper".into()).spawn(move || {
            if let Ok(upkeep) = given.recv() {
                KeeperThread::new(upkeep, own_wakeup, tell).run(&asked);
            }
        })?;
        Ok(IdleKeeper { keeper: Self { reloads: Some(reloads), wakeup, events }, work })
    }

    /// Asks it to read the policy again, and to put back any hook that was removed.
    pub fn reload(&self) {
        if let Some(reloads) = &self.reloads {
            // This fails only if the thread has ended, and the channel of events then carries the
            // reason.
            let _ = reloads.send(());
        }
        self.wake();
    }

    /// Asks it to end. It answers with [`KeeperEvent::Stopped`].
    pub fn stop(&mut self) {
        self.reloads = None;
        self.wake();
    }

    fn wake(&self) {
        // It fails only if the counter is full, and then the thread wakes anyway.
        let _ = rustix::io::write(&*self.wakeup, &1u64.to_ne_bytes());
    }
}

struct KeeperThread {
    upkeep: Upkeep,
    jobs: JobWatch,
    devices: Option<Socket>,
    wakeup: Arc<OwnedFd>,
    tell: UnboundedSender<KeeperEvent>,
    /// A copy of the settings in force, and their generation.
    settings: DatapathSettings,
    generation: u64,
    inspection: Inspection,
    /// The hooks whose loss has been logged.
    known_detached: Vec<HookStatus>,
    /// The latest error, so that one that lasts is logged once.
    complaint: Option<String>,
}

impl KeeperThread {
    fn new(upkeep: Upkeep, wakeup: Arc<OwnedFd>, tell: UnboundedSender<KeeperEvent>) -> Self {
        Self {
            jobs: JobWatch::new(upkeep.root.clone()),
            upkeep,
            // Without it, RDMA devices are still looked up in each round.
            devices: uevent::watch().ok(),
            wakeup,
            tell,
            settings: DatapathSettings::default(),
            generation: 0,
            inspection: Inspection::default(),
            known_detached: Vec::new(),
            complaint: None,
        }
    }

    fn run(mut self, asked: &Receiver<()>) {
        let mut next_round = Instant::now();
        loop {
            self.wait_until(next_round);
            if self.upkeep.attachment.as_ref().is_some_and(|attachment| !attachment.is_current()) {
                self.tell(KeeperEvent::Removed);
                break;
            }
            let is_due = Instant::now() >= next_round;
            match asked.try_recv() {
                Err(TryRecvError::Disconnected) => break,
                Ok(()) => {
                    self.reload();
                    next_round = Instant::now();
                }
                Err(TryRecvError::Empty) if is_due => {
                    self.take_up_changed_file();
                    next_round = Instant::now() + ROUND;
                }
                Err(TryRecvError::Empty) => {}
            }
            self.follow(is_due);
        }
        self.inspect();
        self.jobs.close();
        self.upkeep.promiscuous = None;
        let stopped = self.upkeep.attachment.as_mut().map_or(Ok(()), Attachment::stop);
        self.upkeep.attachment = None;
        self.tell(KeeperEvent::Stopped(stopped));
    }

    fn tell(&self, event: KeeperEvent) {
        // Nobody listens once the agent is on its way out.
        let _ = self.tell.send(event);
    }

    fn wait_until(&self, deadline: Instant) {
        let mut sources = vec![self.wakeup.as_fd(), self.upkeep.links.as_fd()];
        sources.extend(self.jobs.sources());
        sources.extend(self.devices.as_ref().map(AsFd::as_fd));
        let mut sources: Vec<PollFd<'_>> =
            sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let time = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
        // A signal only makes the next look come early.
        let _ = poll(&mut sources, time.as_ref().ok());
        let _ = rustix::io::read(&*self.wakeup, &mut [0; 8]);
    }

    /// Takes up the settings in force, and tells whether they have changed.
    fn refresh(&mut self) -> Result<bool> {
        let Some(attachment) = &self.upkeep.attachment else { return Ok(false) };
        let generation = attachment.generation();
        if generation == self.generation {
            return Ok(false);
        }
        self.settings = attachment.settings()?;
        self.upkeep.policy = self.settings.policy()?;
        self.generation = generation;
        Ok(true)
    }

    /// Handles link, device and cgroup events. Hooks are inspected in each round, and after any change.
    fn follow(&mut self, is_round: bool) {
        let generation = self.generation;
        let news = self.jobs.news();
        let mut outcome = self.try_follow(is_round);
        if let Some(attachment) = &mut self.upkeep.attachment {
            // Jobs get their class though an interface keeps failing.
            outcome = outcome.and(self.jobs.follow(news, attachment, &self.upkeep.policy));
        }
        if is_round || self.generation != generation {
            self.inspect();
        }
        match outcome {
            Ok(()) if is_round => self.complaint = None,
            Ok(()) => {}
            Err(error) => {
                let complaint = format!("{error:#}; trying again each second");
                if self.complaint.as_ref() != Some(&complaint) {
                    log::warn!("{complaint}");
                }
                self.complaint = Some(complaint);
            }
        }
    }

    fn try_follow(&mut self, is_round: bool) -> Result<()> {
        let events = link::drain(&mut self.upkeep.links);
        let has_device_events = self.devices.as_mut().is_some_and(uevent::drain);
        let refreshed = self.refresh();
        let Some(attachment) = &mut self.upkeep.attachment else { return Ok(()) };
        let has_events = attachment.note(&events, &self.settings) || has_device_events;
        // After a failure, the events of other interfaces must not each bring another try.
        if self.complaint.is_some() && !is_round && !has_events {
            return Ok(());
        }
        refreshed?;
        let followed = attachment.follow(&self.settings, &self.upkeep.policy);
        self.refresh()?;
        if let Some(promiscuous) = &mut self.upkeep.promiscuous {
            promiscuous.cover(&self.settings)?;
        }
        followed
    }

    fn inspect(&mut self) {
        let Some(attachment) = &mut self.upkeep.attachment else { return };
        let inspection = attachment.inspect(&self.settings);
        self.known_detached.retain(|hook| inspection.hooks.contains(hook));
        for hook in &inspection.hooks {
            // `detach -i` removes a hook just before it updates the settings, so a hook counts as
            // lost only if two inspections miss it.
            let is_lost = hook.attached == Some(false) && self.inspection.hooks.contains(hook);
            if is_lost && !self.known_detached.contains(hook) {
                self.known_detached.push(hook.clone());
                log::warn!(
                    "{} is detached from {}; SIGHUP puts it back",
                    hook.program,
                    hook.interface
                );
            }
        }
        if let Some(obstacle) = &inspection.obstacle
            && self.inspection.obstacle.is_none()
        {
            log::warn!("some hooks cannot be inspected: {obstacle}");
        }
        // A count that grows is for the metrics, and not for the log.
        let without_count = |inspection: &Inspection| {
            Some(RdmaStatus { skipped_calls: 0, ..inspection.rdma.clone()? })
        };
        if let Some(rdma) = without_count(&inspection)
            && without_count(&self.inspection).as_ref() != Some(&rdma)
        {
            log_rdma(&rdma);
        }
        self.inspection = inspection.clone();
        self.tell(KeeperEvent::Inspected(Box::new(inspection)));
    }

    fn reload(&mut self) {
        match self.upkeep.file.as_mut().map(PolicyFile::reload) {
            Some(loaded) => {
                if !self.swap(loaded) {
                    self.restore_hooks();
                }
            }
            None => {
                if self.restore_hooks() {
                    self.announce_reload();
                }
            }
        }
    }

    fn take_up_changed_file(&mut self) {
        // A standby leaves the file's change for when it owns the pinned state.
        if self.upkeep.watches_file
            && !self.upkeep.attachment.as_ref().is_some_and(Attachment::is_standby)
            && let Some(file) = &mut self.upkeep.file
            && let Some(loaded) = file.change(&self.upkeep.policy)
        {
            self.swap(loaded);
        }
    }

    fn restore_hooks(&mut self) -> bool {
        let restored = self.upkeep.attachment.as_mut().map_or(Ok(()), Attachment::restore_hooks);
        restored.inspect_err(|error| log::error!("cannot put the hooks back: {error:#}")).is_ok()
    }

    /// A policy that cannot be used leaves the old one in force.
    fn swap(&mut self, loaded: Result<Policy>) -> bool {
        if let Err(error) = loaded.and_then(|policy| self.put_in_force(policy)) {
            log::error!("the old policy stays in force: {error:#}");
            return false;
        }
        self.announce_reload();
        true
    }

    fn put_in_force(&mut self, policy: Policy) -> Result<()> {
        if let Some(attachment) = &mut self.upkeep.attachment {
            return attachment.set_policy(policy, self.upkeep.mode);
        }
        policy.check_replaces(&self.upkeep.policy)?;
        self.upkeep.policy = policy.clone();
        self.tell(KeeperEvent::Reloaded(Box::new(policy)));
        Ok(())
    }

    fn announce_reload(&mut self) {
        self.follow(true);
        log::info!("policy reloaded; the mode is {}", self.settings.mode.name());
    }
}

fn log_rdma(status: &RdmaStatus) {
    if status.state == ProbeState::NoModule && !status.has_devices {
        log::info!("there is no RDMA device yet, and {NO_MODULE}");
    }
    for Finding { subject, message, cause, fix, .. } in
        probe_findings::check(status, &VerbsCounts::default())
    {
        let more: String = [cause, fix.map(|fix| fix.to_string())]
            .iter()
            .flatten()
            .map(|part| format!("; {part}"))
            .collect();
        log::warn!("{}: {message}{more}", printable(&subject));
    }
}

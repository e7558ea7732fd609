//! The life of `run`: one loop over timers, signals and sockets.

use std::future::pending;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;
use sd_notify::NotifyState;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, UdpSocket};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep_until};

use super::Run;
use super::http::{self, Page, Question};
use super::outlet::Outlet;
use super::report::Report;
use crate::capture::Collector;
use crate::cli::signals::Stop;
use crate::cli::{Common, judged};
use crate::datapath::{
    Attachment, DEFAULT_FLOWS, DEFAULT_IDLE_TIMEOUT, DEFAULT_PIN_DIR, PinDir, Promiscuous, Request,
    View, privilege,
};
use crate::host::Scope;
use crate::monitor::Monitor;
use crate::netlink::{Socket, link};
use crate::output::metrics;
use crate::policy::{Mode, Policy};

const UPKEEP: Duration = Duration::from_secs(1);

pub struct Session<'a> {
    options: &'a Run,
    common: &'a Common,
    attachment: Option<Attachment>,
    promiscuous: Option<Promiscuous>,
    kernel_log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
    monitor: Monitor,
    report: Report,
    outlet: Outlet,
    stop: Stop,
    hangup: Signal,
    links: AsyncFd<Socket>,
    sflow: Option<UdpSocket>,
    questions: mpsc::UnboundedReceiver<Question>,
    /// The policy text or error that was last refused, so that it is told only once.
    refused: Option<String>,
}

impl<'a> Session<'a> {
    /// Whatever can fail for a plain reason does so before anything is attached.
    pub fn start(options: &'a Run, common: &'a Common, runtime: &Runtime) -> Result<Self> {
        let policy = common.policy()?;
        let attaching = &options.attaching;
        let sees_copies = options.mirror || attaching.interfaces.is_empty();
        ensure!(
            !sees_copies || attaching.mode.is_none_or(|mode| mode == Mode::Observe),
            "with a mirror or sFlow it only observes, as it sees copies: leave out --mode"
        );
        let (stop, hangup, watcher) =
            (Stop::new(runtime)?, signal(SignalKind::hangup())?, link::watch()?);
        // SAFETY: a `Socket` owns one descriptor, which stays open and the same until it is dropped.
        let links = unsafe { AsyncFd::register(watcher) }.map_err(io::Error::from)?;
        let unusable =
            |address| format!("cannot listen on {address}: choose another address or port");
        let listener = options
            .listen
            .map(|address| {
                runtime.block_on(TcpListener::bind(address)).with_context(|| unusable(address))
            })
            .transpose()?;
        let sflow = options
            .sflow
            .map(|address| {
                runtime.block_on(UdpSocket::bind(address)).with_context(|| unusable(address))
            })
            .transpose()?;
        common.root()?;

        let request = Request {
            mode: mode(options, &policy),
            mirror: options.mirror,
            pins: options.pin_dir.as_deref().map(PinDir::new),
            logs: common.verbose,
            ..attaching.request(common, &policy)?
        };
        let has_interfaces = !attaching.interfaces.is_empty();
        let mut attachment = has_interfaces.then(|| Attachment::start(request)).transpose()?;
        let promiscuous = options.mirror.then(Promiscuous::new).transpose()?;
        let kernel_log = attachment
            .as_mut()
            .filter(|_| common.verbose)
            .map(Attachment::take_logger)
            .transpose()?;
        let scope = Scope {
            exclude: options.excluding.patterns(&policy),
            only: attaching.interfaces.clone(),
            ..Scope::default()
        };
        let sampler =
            has_interfaces.then(|| options.queue_pairs.sampler(common, scope, true)).transpose()?;
        let view = attachment.as_ref().map(Attachment::view).transpose()?;
        view.iter().filter(|_| options.pin_dir.is_none()).for_each(warn_of_pinned_rival);
        // Pinned state may have brought its own policy.
        let policy = view.as_ref().map_or(Ok(policy), |view| view.settings().policy())?;
        let mut monitor = Monitor::new(policy, view);
        let collector = || {
            (
                Collector::new(
                    &monitor.policy,
                    attaching.max_flows.unwrap_or(DEFAULT_FLOWS) as usize,
                ),
                attaching.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
            )
        };
        monitor.sflow = sflow.is_some().then(collector);

        // Capabilities belong to threads, so this comes before the first of those.
        let mut kept = if has_interfaces {
            CapabilitySet::BPF | CapabilitySet::NET_ADMIN
        } else {
            CapabilitySet::empty()
        };
        kept.set(CapabilitySet::DAC_READ_SEARCH, common.policy.is_some());
        privilege::keep_only(kept)?;
        sampler.map(|sampler| monitor.watch_nic(sampler)).transpose()?;

        let addresses = (
            listener.as_ref().map(TcpListener::local_addr).transpose()?,
            sflow.as_ref().map(UdpSocket::local_addr).transpose()?,
        );
        let (asker, questions) = mpsc::unbounded_channel();
        listener.map(|listener| runtime.spawn(http::serve(listener, asker)));
        let (report, outlet) = (
            Report::new(common.format, options.choosing.selection(), options.quiet),
            Outlet::new()?,
        );
        let mut session = Self {
            options,
            common,
            attachment,
            promiscuous,
            kernel_log,
            monitor,
            report,
            outlet,
            stop,
            hangup,
            links,
            sflow,
            questions,
            refused: None,
        };
        session.look_at_hooks()?;
        session.monitor.update(false)?;
        session.outlet.send(session.report.ready(&session.monitor, addresses.0, addresses.1)?);
        notify(NotifyState::Ready);
        Ok(session)
    }

    pub async fn run(mut self) -> Result<ExitCode> {
        let watchdog = sd_notify::watchdog_enabled()
            .map_or(UPKEEP, |limit| (limit / 3).clamp(Duration::from_millis(10), UPKEEP));
        let (mut reports, mut upkeep) = (every(self.options.interval), every(watchdog));
        let end = self.options.duration.map(|duration| Instant::now() + duration);
        let mut datagram = vec![0; if self.sflow.is_some() { 1 << 16 } else { 0 }];
        let outcome = loop {
            let step = tokio::select! {
                biased;
                () = self.stop.requested() => break Ok(()),
                () = or_never(end.map(sleep_until)) => break Ok(()),
                written = self.outlet.ended() => return Ok(written.map(|()| ExitCode::SUCCESS)?),
                _ = upkeep.tick() => self.keep_up(),
                _ = self.hangup.recv() => self.reload(true),
                _ = reports.tick() => self.end_interval(),
                ready = self.links.readable_mut() => {
                    let mut ready = ready?;
                    ready.clear_ready();
                    let vanished = link::drain(ready.get_inner_mut());
                    self.follow(&vanished)
                }
                Some((page, reply)) = self.questions.recv() => {
                    // A client that has gone needs no answer.
                    let _ = reply.is_closed() || reply.send(self.answer(page)).is_ok();
                    Ok(())
                }
                Ok(len) = or_never(self.sflow.as_ref().map(|socket| socket.recv(&mut datagram))) => {
                    self.monitor.sflow.iter_mut().for_each(|(collector, _)| collector.receive(&datagram[..len]));
                    Ok(())
                }
            };
            if step.is_err() {
                break step;
            }
        };
        let status = self.finish().await?;
        outcome.map(|()| status)
    }

    /// While the reader is behind, nothing expires, so no count goes unreported.
    fn end_interval(&mut self) -> Result<()> {
        let can_report = !self.outlet.is_behind();
        self.monitor.update(can_report)?;
        if can_report {
            self.outlet.send(self.report.interval(&self.monitor)?);
            self.monitor.forget_finished();
        }
        Ok(())
    }

    fn keep_up(&mut self) -> Result<()> {
        notify(NotifyState::Watchdog);
        self.attachment.iter().for_each(Attachment::renew_lease);
        self.kernel_log.iter_mut().for_each(aya_log::EbpfLogger::flush);
        if self.options.watch_policy {
            self.reload(false)?;
        }
        // No event tells when a cgroup comes or goes.
        if self.monitor.policy.rules.iter().any(|rule| rule.cgroup.is_some()) {
            self.follow(&[])
        } else {
            self.look_at_hooks()
        }
    }

    fn follow(&mut self, vanished: &[u32]) -> Result<()> {
        if let Some(Err(error)) =
            self.attachment.as_mut().map(|attachment| attachment.follow(vanished))
        {
            log::warn!("{error:#}");
        }
        self.look_at_hooks()
    }

    fn look_at_hooks(&mut self) -> Result<()> {
        let Some((attachment, view)) = self.attachment.as_mut().zip(self.monitor.view.as_ref())
        else {
            return Ok(());
        };
        ensure!(view.is_current(), "`rocemark detach` has removed the pinned state");
        let hooks = attachment.hook_statuses()?;
        for hook in hooks
            .iter()
            .filter(|hook| hook.attached == Some(false) && !self.monitor.hooks.contains(hook))
        {
            log::warn!("{} is detached from {}; SIGHUP puts it back", hook.program, hook.interface);
        }
        self.monitor.hooks = hooks;
        if let Some(promiscuous) = &mut self.promiscuous {
            promiscuous.cover(
                view.state()
                    .settings()?
                    .interfaces
                    .iter()
                    .map(|interface| interface.index)
                    .collect(),
            )?;
        }
        Ok(())
    }

    /// A policy that cannot be used leaves the old one in force.
    fn reload(&mut self, is_asked_for: bool) -> Result<()> {
        let has_file = self.common.policy.is_some();
        let loaded = if has_file { self.common.policy() } else { Ok(self.monitor.policy.clone()) };
        let content =
            loaded.as_ref().map_or_else(|error| error.to_string(), |policy| policy.text.clone());
        if !is_asked_for
            && (content == self.monitor.policy.text || Some(&content) == self.refused.as_ref())
        {
            return Ok(());
        }
        let swapped = loaded.and_then(|policy| {
            let mode = if has_file { mode(self.options, &policy) } else { self.monitor.mode() };
            self.attachment
                .iter_mut()
                .try_for_each(|attachment| attachment.set_policy(policy.clone(), mode))?;
            self.monitor.sflow.iter_mut().for_each(|(collector, _)| collector.set_policy(&policy));
            self.monitor.policy = policy;
            log::info!("policy reloaded; the mode is {}", mode.name());
            Ok(())
        });
        self.refused = swapped
            .inspect_err(|error| log::error!("the old policy stays in force: {error:#}"))
            .err()
            .map(|_| content);
        self.look_at_hooks()
    }

    fn answer(&self, page: Page) -> Result<String, String> {
        match (page, self.monitor.hooks.iter().find(|hook| hook.attached == Some(false))) {
            (Page::Metrics, _) => {
                Ok(metrics::render(&self.monitor, self.options.metrics_flows.into()))
            }
            (Page::Health, None) => Ok("ok\n".into()),
            (Page::Health, Some(hook)) => Err(format!(
                "{} is detached from {}\n",
                hook.program,
                crate::text::printable(&hook.interface)
            )),
        }
    }

    /// Detaches first: the last words may wait for a slow reader, and traffic must not.
    async fn finish(mut self) -> Result<ExitCode> {
        notify(NotifyState::Stopping);
        self.questions.close();
        // If it fails, the hooks are as they were last seen.
        let _ = self.look_at_hooks();
        self.attachment.iter_mut().try_for_each(Attachment::stop)?;
        self.promiscuous = None;
        self.kernel_log.iter_mut().for_each(aya_log::EbpfLogger::flush);
        self.monitor.finish()?;
        let totals = self.monitor.totals();
        let findings = self.monitor.findings(&totals);
        self.outlet.send(self.report.end(&self.monitor, &totals, &findings)?);
        drop(self.monitor);
        self.outlet.close();
        tokio::select! {
            biased;
            written = self.outlet.ended() => written?,
            // A wrapper such as `timeout` or `sudo` can deliver one signal twice.
            () = async { tokio::time::sleep(UPKEEP).await; self.stop.requested().await } => {
                return Err(io::Error::other("stopped again before standard output had taken the \
                                             last records").into());
            }
        }
        Ok(judged(self.options.strict, &findings))
    }
}

fn mode(options: &Run, policy: &Policy) -> Mode {
    if options.mirror { Mode::Observe } else { options.attaching.mode.unwrap_or(policy.mode) }
}

fn warn_of_pinned_rival(ours: &View) {
    let Ok(pinned) = View::open(PinDir::new(DEFAULT_PIN_DIR.as_ref())) else { return };
    let (ours, pinned) = (ours.settings(), pinned.settings());
    let shared = ours.interfaces.iter().find(|link| pinned.interfaces.contains(link));
    if let Some(link) =
        shared.filter(|_| pinned.namespace == ours.namespace && pinned.mode != Mode::Observe)
    {
        log::warn!(
            "a pinned rocemark is on {} too, in {} mode, and has the last word: see `rocemark \
             status`, or adopt it with --pin-dir {DEFAULT_PIN_DIR}",
            link.name,
            pinned.mode.name()
        );
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

/// Outside systemd this does nothing.
fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        log::debug!("cannot notify systemd: {error}");
    }
}

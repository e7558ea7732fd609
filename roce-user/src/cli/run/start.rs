//! The start of `run`. Whatever can fail for a plain reason does so before anything is attached.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result, ensure};
use roce_model::policy::{Mode, Policy};
use rustix::thread::CapabilitySet;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Run;
use crate::agent::{
    Entries, EpisodeProgram, Keeper, PolicyFile, Report, Session, SessionOptions, StdoutQueue,
    Upkeep, http,
};
use crate::cli::Common;
use crate::enforce::datapath::{
    Attachment, DEFAULT_FLOWS, DEFAULT_IDLE_TIMEOUT, DEFAULT_PIN_DIR, PinDir, Promiscuous, Request,
    View, privilege,
};
use crate::history::Recorder;
use crate::output::stderr;
use crate::pipeline::Pipeline;
use crate::sources::Turn;
use crate::sources::bpf::Bpf;
use crate::sources::capture::Collector;
use crate::sources::host::Configfs;
use crate::sources::mirror::{Mirror, Wanted};
use crate::sources::nic::{Nic, Role, Sampler, Scope};
use crate::sources::sflow::Sflow;
use crate::sys::netlink::link;
use crate::sys::signals::Stop;
use crate::sys::tap::Tap;

impl Run {
    fn has_interfaces(&self) -> bool {
        !self.attaching.interfaces.is_empty()
    }

    fn watches_nic(&self) -> bool {
        self.has_interfaces() || self.sflow.is_none()
    }

    /// The mode that overrides the policy's.
    fn mode(&self) -> Option<Mode> {
        if self.mirror { Some(Mode::Observe) } else { self.attaching.mode }
    }

    fn request(&self, common: &Common, policy: &Policy) -> Result<Request> {
        Ok(Request {
            mode: self.mode(),
            mirror: self.mirror,
            pins: self.pin_dir.as_deref().map(PinDir::new),
            logs: common.verbose,
            ..self.attaching.request(common, policy)?
        })
    }

    fn check(&self, common: &Common, policy: &Policy) -> Result<()> {
        if !self.has_interfaces() && self.sflow.is_none() {
            ensure!(
                self.attaching.mode.is_none() && self.pin_dir.is_none() && !self.mirror,
                "--mode, --pin-dir and --mirror concern interfaces: give --interface"
            );
            let scope = Scope { exclude: self.excluding.patterns(policy), ..Scope::default() };
            ensure!(
                Sampler::new(common.root()?, scope).has_devices(),
                "there is no RDMA port to watch: give --interface or --sflow"
            );
        }
        if let Some(program) = &self.on_episode {
            EpisodeProgram::check(program)?;
        }
        let sees_copies = self.mirror || !self.has_interfaces();
        ensure!(
            !sees_copies || self.attaching.mode.is_none_or(|mode| mode == Mode::Observe),
            "with a mirror or sFlow it only observes, as it sees copies: leave out --mode"
        );
        ensure!(
            !self.watch_policy || policy.path.is_some(),
            "--watch-policy needs a file to watch: give --policy"
        );
        common.root()?;
        if self.has_interfaces() {
            self.attaching.guard(&self.request(common, policy)?)?;
        }
        Ok(())
    }

    /// The pipeline of what `attachment` counts, under the policy that it enforces.
    fn pipeline(&self, policy: Policy, attachment: Option<&mut Attachment>) -> Result<Pipeline> {
        let mut pipeline = Pipeline::new(policy);
        pipeline.follow_episodes(self.episode_hold);
        if let Some(attachment) = attachment {
            let view = attachment.view()?;
            if self.pin_dir.is_none() {
                warn_of_pinned_rival(&view);
            }
            pipeline.policy = view.settings().policy()?;
            let inspection = attachment.inspect(view.settings());
            pipeline.add(Bpf::new(view, inspection));
        }
        Ok(pipeline)
    }

    fn receive_sflow(&self, socket: UdpSocket, policy: &Policy) -> Result<Sflow> {
        let max_flows = self.attaching.max_flows.unwrap_or(DEFAULT_FLOWS);
        let idle_timeout = self.attaching.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT);
        Ok(Sflow::receive(socket, Collector::new(policy, max_flows as usize), idle_timeout)?)
    }

    /// Only metrics and the history have a use for `default_roce_tos`.
    fn configfs(&self) -> Configfs {
        if self.listen.is_some() || self.history.is_some() {
            Configfs::Open
        } else {
            Configfs::AsFound
        }
    }

    fn mirror_ports(&self) -> Wanted {
        Wanted { patterns: self.attaching.interfaces.clone(), link_speed: self.link_speed }
    }

    fn capabilities(&self, has_policy_file: bool) -> CapabilitySet {
        let mut kept = CapabilitySet::empty();
        kept.set(CapabilitySet::BPF | CapabilitySet::NET_ADMIN, self.watches_nic());
        kept.set(CapabilitySet::DAC_READ_SEARCH, has_policy_file);
        kept
    }

    pub(super) fn start(&self, common: &Common, runtime: &Runtime) -> Result<Session> {
        let policy = common.load_policy()?;
        let file = PolicyFile::of(&policy);
        let capabilities = self.capabilities(file.is_some());
        stderr::write_in_background(capabilities)?;
        self.check(common, &policy)?;
        let stop = Stop::new(runtime)?;
        let hangup = signal(SignalKind::hangup())?;
        let links = link::watch()?;
        let listener = bind(self.listen, |address| runtime.block_on(TcpListener::bind(address)))?;
        let sflow = bind(self.sflow, UdpSocket::bind)?;
        let listen_address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let sflow_address = sflow.as_ref().map(UdpSocket::local_addr).transpose()?;
        let mut promiscuous = if self.mirror { promiscuous_or_warn() } else { None };
        let tap = self.mirror.then(Tap::open);

        let mut attachment = None;
        let mut kernel_log = None;
        let mut sampler = None;
        if self.has_interfaces() {
            let attachment = attachment.insert(Attachment::start(self.request(common, &policy)?)?);
            if let Some(promiscuous) = &mut promiscuous {
                promiscuous.cover(&attachment.settings()?)?;
            }
            if common.verbose {
                kernel_log = Some(attachment.take_logger()?);
            }
        }
        if self.watches_nic() {
            let scope = Scope {
                exclude: self.excluding.patterns(&policy),
                only: self.attaching.interfaces.clone(),
                configfs: self.configfs(),
                ..Scope::default()
            };
            sampler = Some(self.queue_pairs.sampler(common, scope, true)?);
        }
        let mut pipeline = self.pipeline(policy, attachment.as_mut())?;
        common.announce(&pipeline.policy);
        self.excluding.repeat_in_fixes(common);

        // This thread alone keeps all capabilities, as the site's program may start a capture.
        let spawn = |path| EpisodeProgram::spawn(path, self.on_episode_timeout);
        let episode_program = self.on_episode.as_deref().map(spawn).transpose()?;
        let record = |path| Recorder::start(path, self.history_size);
        let recorder = self.history.clone().map(record).transpose()?;
        // Capabilities belong to threads, so this comes before those start.
        privilege::keep_only(capabilities)?;
        if let Some(sampler) = sampler {
            pipeline.add(Nic::watch(sampler, Role::Beside)?);
        }
        if let Some(socket) = sflow {
            pipeline.add(self.receive_sflow(socket, &pipeline.policy)?);
        }
        if let Some(tap) = tap {
            pipeline.add(Mirror::watch(tap, self.mirror_ports())?);
        }
        pipeline.poll(Turn::Look)?;
        let (asker, requests) = mpsc::unbounded_channel();
        if let Some(listener) = listener {
            runtime.spawn(http::serve(listener, asker));
        }
        let selection = self.choosing.selection();
        let mut report = Report::new(common.printer(Vec::new()), selection, self.quiet);
        let stdout = StdoutQueue::new()?;
        stdout.send(report.ready(&pipeline, listen_address, sflow_address)?);
        let keeper = Keeper::spawn(Upkeep {
            attachment,
            promiscuous,
            links,
            policy: pipeline.policy.clone(),
            file,
            watches_file: self.watch_policy,
            mode: self.mode(),
            root: common.root.clone(),
        })?;
        let options = SessionOptions {
            interval: self.interval,
            duration: self.duration,
            metrics_flows: self.metrics_flows.into(),
            is_pinned: self.pin_dir.is_some(),
        };
        Ok(Session {
            options,
            episode_program,
            keeper,
            inspected: Instant::now(),
            kernel_log,
            pipeline,
            report,
            stdout,
            stop,
            hangup,
            requests,
            last_failure: None,
            recorder,
            entries: Entries::default(),
        })
    }
}

fn bind<T>(
    address: Option<SocketAddr>,
    bind: impl FnOnce(SocketAddr) -> io::Result<T>,
) -> Result<Option<T>> {
    let Some(address) = address else { return Ok(None) };
    let why = || format!("cannot listen on {address}: choose another address or port");
    bind(address).map(Some).with_context(why)
}

/// ERSPAN is addressed to this host, and is counted without it.
fn promiscuous_or_warn() -> Option<Promiscuous> {
    Promiscuous::new().inspect_err(|error| log::warn!("{error:#}")).ok()
}

fn warn_of_pinned_rival(ours: &View) {
    let Ok(pinned) = View::open(PinDir::new(DEFAULT_PIN_DIR.as_ref())) else { return };
    let pinned = pinned.settings();
    if pinned.namespace != ours.settings().namespace || pinned.mode == Mode::Observe {
        return;
    }
    if let Some(link) =
        ours.settings().interfaces.iter().find(|link| pinned.interfaces.contains(link))
    {
        log::warn!(
            "a pinned rocemark is on {} too, in {} mode, and has the last word: see `rocemark \
             status`, or adopt it with --pin-dir {DEFAULT_PIN_DIR}",
            link.name,
            pinned.mode.name()
        );
    }
}

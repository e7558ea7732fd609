//! The start of `run`. Whatever can fail for a plain reason does so before anything is attached.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use roce_enforce::datapath::rdma::Unavailable;
use roce_enforce::datapath::{
    Attachment, DEFAULT_PIN_DIR, PinDir, Promiscuous, Request, View, privilege,
};
use roce_formats::capture::Collector;
use roce_linux::netlink::link;
use roce_linux::signals::Stop;
use roce_linux::tap::Tap;
use roce_model::Turn;
use roce_model::policy::{Mode, Policy};
use rustix::thread::CapabilitySet;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Run;
use crate::agent::recorder::Recorder;
use crate::agent::{
    Entries, EpisodeProgram, Keeper, PolicyFile, Report, Session, SessionOptions, StdoutQueue,
    Upkeep, http,
};
use crate::cli::{Common, flows};
use crate::output::stderr;
use crate::pipeline::Pipeline;
use crate::sources::bpf::Bpf;
use crate::sources::mirror::Mirror;
use crate::sources::nic::{Nic, Role, Scope};
use crate::sources::probe::Probing;
use crate::sources::sflow::Sflow;
use crate::sources::sniffer::Opened;

/// To put the verbs probe on a module that was loaded anew, and to load its program that writes.
const TO_REATTACH: CapabilitySet = CapabilitySet::PERFMON.union(CapabilitySet::SYS_ADMIN);
/// To read a job's rank from its environment, and its libraries from its memory map.
const TO_NAME_JOBS: CapabilitySet = CapabilitySet::SYS_PTRACE.union(CapabilitySet::DAC_READ_SEARCH);

impl Run {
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
        let limits = self.limits();
        let collector = Collector::new(policy, limits.max_flows as usize);
        Ok(Sflow::receive(socket, collector, limits.idle_timeout)?)
    }

    pub(super) fn start(&self, common: &Common, runtime: &Runtime) -> Result<Session> {
        let policy = common.load_policy()?;
        let file = PolicyFile::of(&policy);
        let capabilities = self.capabilities(file.is_some()) | self.probing.capabilities();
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
        let open_capture = |name| Opened::new(&common.root()?, name);
        let capture = self.capture.as_deref().map(open_capture).transpose()?;

        let mut attachment = None;
        let mut kernel_log = None;
        if self.attaches() {
            let attachment = attachment.insert(attach(self.request(common, &policy)?)?);
            if let Some(promiscuous) = &mut promiscuous {
                promiscuous.cover(&attachment.settings()?)?;
            }
            if common.verbose {
                kernel_log = Some(attachment.take_logger()?);
            }
        }
        let mut pipeline = self.pipeline(policy.clone(), attachment.as_mut())?;
        let view = pipeline.source::<Bpf>().map(|bpf| &bpf.view);
        let has_rdma = view.is_some_and(|view| view.settings().rdma.is_some());
        let mut sampler = None;
        if self.watches_nic() {
            let scope = Scope {
                is_paced: true,
                ..self.scope(common, &policy, has_rdma || self.attaching.rdma.is_some())?
            };
            let record = view.map(flows::record_of).unwrap_or_default();
            sampler = Some(self.queue_pairs.sampler(common, scope, record, true)?);
        }
        common.announce(&pipeline.policy);
        self.excluding.repeat_in_fixes(common);

        // This thread alone keeps all capabilities, as the site's program may start a capture.
        let spawn = |path| EpisodeProgram::spawn(path, self.on_episode_timeout);
        let episode_program = self.on_episode.as_deref().map(spawn).transpose()?;
        let record = |path| Recorder::start(path, self.history_size);
        let recorder = self.history.clone().map(record).transpose()?;
        // Capabilities belong to threads. Each starts with those that this one has at the time.
        let for_rdma = |more| if has_rdma { more } else { CapabilitySet::empty() };
        let keeper = Keeper::prepare(capabilities | for_rdma(TO_REATTACH))?;
        privilege::keep_only(capabilities | for_rdma(TO_NAME_JOBS))?;
        if let Some(sampler) = sampler {
            pipeline.add(Nic::watch(sampler, Role::Beside)?);
        }
        privilege::keep_only(capabilities)?;
        let mut input_ended = None;
        if let Some(capture) = capture {
            let is_all = capture.is_standard_input() && !self.attaches();
            let (sniffer, ended) = capture.read(&pipeline.policy, &self.limits());
            pipeline.add(sniffer);
            input_ended = is_all.then_some(ended);
        }
        if let Some(socket) = sflow {
            pipeline.add(self.receive_sflow(socket, &pipeline.policy)?);
        }
        // Only now, as a verbs device refuses a thread whose rights have changed since it was opened.
        if let Some((probers, responders)) = self.probing.open(common, &pipeline.policy)? {
            pipeline.add(Probing::start(
                &common.root()?,
                probers,
                responders,
                self.probing.probe_interval,
            )?);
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
        let keeper = keeper.start(Upkeep {
            attachment,
            promiscuous,
            links,
            policy: pipeline.policy.clone(),
            file,
            watches_file: self.watch_policy,
            mode: self.mode(),
            root: common.root.clone(),
        });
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
            input_ended,
            last_failure: None,
            recorder,
            entries: Entries::default(),
        })
    }
}

/// The package and the chart ask for the verbs probe on every node. Where it would only observe, a
/// kernel that cannot have it must not cost the node its interfaces and its metrics too.
fn attach(request: Request) -> Result<Attachment> {
    let mode = request.mode.unwrap_or(request.policy.mode);
    let pinned = request.pins.clone().and_then(|pins| View::open(pins).ok());
    let is_optional = request.rdma.is_some()
        && (request.rdma_only_observes || mode == Mode::Observe)
        && !request.patterns.is_empty()
        && pinned.is_none_or(|pinned| pinned.settings().rdma_mode() == Mode::Observe);
    match Attachment::start(request.clone()) {
        Err(error) if is_optional && error.is::<Unavailable>() => {
            log::error!("going on without --rdma: {error:#}");
            Attachment::start(Request { rdma: None, ..request })
        }
        started => started,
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

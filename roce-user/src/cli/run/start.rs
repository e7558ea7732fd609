//! The start of `run`. Whatever can fail for a plain reason does so before anything is attached.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use roce_enforce::datapath::rdma::Unavailable;
use roce_enforce::datapath::{
    AttachRequest, Attachment, DEFAULT_PIN_DIR, DatapathView, PinDir, Promiscuous,
};
use roce_formats::capture::Collector;
use roce_linux::netlink::link;
use roce_linux::pods;
use roce_linux::signals::Stop;
use roce_linux::tap::Tap;
use roce_model::Turn;
use roce_model::policy::{Mode, Policy};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::Run;
use crate::agent::capabilities::{DaemonThread, Duties};
use crate::agent::recorder::Recorder;
use crate::agent::{
    Entries, EpisodeProgram, IdleKeeper, Keeper, PolicyFile, Report, Session, SessionOptions,
    StdoutQueue, Upkeep, http, nri,
};
use crate::cli::{Common, flows};
use crate::output::metrics::SeriesLimits;
use crate::output::stderr;
use crate::pipeline::Pipeline;
use crate::sources::bpf::Bpf;
use crate::sources::mirror::Mirror;
use crate::sources::nic::{Nic, NicRole, NicScope, Sampler};
use crate::sources::probe::Probing;
use crate::sources::sflow::Sflow;
use crate::sources::sniffer::{CaptureEnd, Opened};
use crate::sources::steering;

/// What traffic comes in by. Opening these takes capabilities that reading them does not.
struct Inputs {
    sflow: Option<UdpSocket>,
    tap: Option<io::Result<Tap>>,
    capture: Option<Opened>,
}

/// The threads whose capabilities differ from the main thread's.
struct Workers {
    keeper: IdleKeeper,
    episode_program: Option<EpisodeProgram>,
    recorder: Option<Recorder>,
}

impl Run {
    pub(super) fn start(&self, common: &Common, runtime: &Runtime) -> Result<Session> {
        let policy = common.load_policy()?;
        let file = PolicyFile::of(&policy);
        let mut duties = Duties {
            watches_node: self.watches_nic(),
            has_policy_file: file.is_some(),
            probes_paths: self.probing.is_wanted(),
            has_verbs_probe: false,
            has_pod_devices: false,
        };
        duties.start(DaemonThread::Log, || Ok(stderr::write_in_background()?))?;
        self.check(common, &policy)?;
        let stop = Stop::new(runtime)?;
        let hangup = signal(SignalKind::hangup())?;
        let listener = bind(self.listen, |address| runtime.block_on(TcpListener::bind(address)))?;
        let listen_address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let inputs = self.open_inputs(common)?;
        let sflow_address = inputs.sflow.as_ref().map(UdpSocket::local_addr).transpose()?;

        let mut upkeep = self.attach(common, &policy, file)?;
        let logging = upkeep.attachment.as_mut().filter(|_| common.verbose);
        let kernel_log = logging.map(Attachment::take_logger).transpose()?;
        let mut pipeline = self.pipeline(&mut upkeep)?;
        let view = pipeline.sources.bpf.as_ref().map(|bpf| &bpf.view);
        duties.has_verbs_probe = view.is_some_and(|view| view.settings().rdma.is_some());
        duties.has_pod_devices = pods::is_exclusive(&common.root()?) == Some(true);
        let sampler =
            self.watches_nic().then(|| self.sampler(common, &policy, view)).transpose()?;
        common.announce(&pipeline.policy);
        self.excluding.repeat_in_fixes(common);

        let Workers { keeper, episode_program, recorder } = self.start_workers(&duties)?;
        let watch =
            |sampler| duties.start(DaemonThread::Sampler, || Nic::watch(sampler, NicRole::Beside));
        pipeline.sources.nic = sampler.map(watch).transpose()?;
        self.start_plugin(common, &duties)?;
        duties.drop_privileges()?;

        let input_ended = self.read_inputs(common, inputs, &mut pipeline)?;
        pipeline.poll(Turn::Look)?;
        let (asker, requests) = mpsc::unbounded_channel();
        if let Some(listener) = listener {
            runtime.spawn(http::serve(listener, asker));
        }
        let selection = self.choosing.selection();
        let mut report = Report::new(common.printer(Vec::new()), selection, self.quiet);
        let stdout = StdoutQueue::new()?;
        stdout.send(report.ready(&pipeline, listen_address, sflow_address)?);
        Ok(Session {
            options: self.session_options(),
            episode_program,
            keeper: keeper.start(upkeep),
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

    fn open_inputs(&self, common: &Common) -> Result<Inputs> {
        let open_capture = |name| Opened::new(&common.root()?, name);
        Ok(Inputs {
            sflow: bind(self.sflow, UdpSocket::bind)?,
            tap: self.mirror.then(Tap::open),
            capture: self.capture.as_deref().map(open_capture).transpose()?,
        })
    }

    /// Attaches what was asked for, and returns all that the keeper is to look after.
    fn attach(&self, common: &Common, policy: &Policy, file: Option<PolicyFile>) -> Result<Upkeep> {
        let links = link::watch()?;
        let mut promiscuous = if self.mirror { promiscuous_or_warn() } else { None };
        let attach = || start_attachment(self.request(common, policy)?);
        let attachment = self.attaches().then(attach).transpose()?;
        if let Some((promiscuous, attachment)) = promiscuous.as_mut().zip(attachment.as_ref()) {
            promiscuous.cover(&attachment.settings()?)?;
        }
        Ok(Upkeep {
            policy: match &attachment {
                Some(attachment) => attachment.settings()?.policy()?,
                None => policy.clone(),
            },
            attachment,
            promiscuous,
            links,
            file,
            watches_file: self.watch_policy,
            mode: self.mode(),
            root: common.root.clone(),
        })
    }

    /// The pipeline of what the attachment counts, under the policy that it enforces.
    fn pipeline(&self, upkeep: &mut Upkeep) -> Result<Pipeline> {
        let mut pipeline = Pipeline::new(upkeep.policy.clone());
        pipeline.follow_episodes(self.episode_hold);
        if let Some(attachment) = &mut upkeep.attachment {
            let view = attachment.view()?;
            if self.pin_dir.is_none() {
                warn_of_pinned_rival(&view);
            }
            let inspection = attachment.inspect(view.settings());
            pipeline.sources.bpf = Some(Bpf::new(view, inspection));
        }
        Ok(pipeline)
    }

    fn sampler(
        &self,
        common: &Common,
        policy: &Policy,
        view: Option<&DatapathView>,
    ) -> Result<Sampler> {
        let has_rdma = self.attaching.rdma.is_some()
            || view.is_some_and(|view| view.settings().rdma.is_some());
        let scope = NicScope { is_paced: true, ..self.scope(common, policy, has_rdma)? };
        let record = view.map(flows::record_of).unwrap_or_default();
        self.queue_pairs.sampler(common, scope, record, true)
    }

    fn start_workers(&self, duties: &Duties) -> Result<Workers> {
        let (timeout, size) = (self.on_episode_timeout, self.history_size);
        let spawn =
            |path| duties.start(DaemonThread::OnEpisode, || EpisodeProgram::spawn(path, timeout));
        let record = |path| duties.start(DaemonThread::History, || Recorder::start(path, size));
        Ok(Workers {
            episode_program: self.on_episode.as_deref().map(spawn).transpose()?,
            recorder: self.history.clone().map(record).transpose()?,
            keeper: duties.start(DaemonThread::Keeper, Keeper::prepare)?,
        })
    }

    fn start_plugin(&self, common: &Common, duties: &Duties) -> Result<()> {
        let Some(socket) = &self.nri else { return Ok(()) };
        let root = common.root()?;
        let socket = socket.clone().unwrap_or_else(|| root.path(nri::DEFAULT_SOCKET));
        duties.start(DaemonThread::Nri, || nri::Plugin::spawn(root, socket))
    }

    /// Adds the sources that parse what others send. If a capture on standard input is all that
    /// there is to watch, it returns what tells of that one's end.
    fn read_inputs(
        &self,
        common: &Common,
        inputs: Inputs,
        pipeline: &mut Pipeline,
    ) -> Result<Option<oneshot::Receiver<CaptureEnd>>> {
        let limits = self.limits();
        let mut input_ended = None;
        if let Some(capture) = inputs.capture {
            let is_all = capture.is_standard_input() && !self.attaches();
            let (sniffer, ended) = capture.read(&pipeline.policy, &limits);
            pipeline.sources.sniffer = Some(sniffer);
            input_ended = is_all.then_some(ended);
        }
        if let Some(socket) = inputs.sflow {
            let collector = Collector::new(&pipeline.policy, limits.max_flows as usize);
            pipeline.add(Sflow::receive(socket, collector, limits.idle_timeout)?);
        }
        // Not earlier, as a verbs device refuses a thread whose rights have changed since it was opened.
        if let Some((probers, responders)) = self.probing.open(common, &pipeline.policy)? {
            let interval = self.probing.probe_interval;
            pipeline.add(Probing::start(&common.root()?, probers, responders, interval)?);
        }
        if let Some(directory) = &self.pin_dir {
            steering::upkeep::spawn(common.root()?, PinDir::new(directory), self.steer_interval)?;
        }
        if let Some(tap) = inputs.tap {
            pipeline.add(Mirror::watch(tap, self.mirror_ports())?);
        }
        Ok(input_ended)
    }

    fn session_options(&self) -> SessionOptions {
        SessionOptions {
            interval: self.interval,
            duration: self.duration,
            series: SeriesLimits {
                flows: self.metrics_flows.into(),
                tenants: self.metrics_tenants.into(),
            },
            is_pinned: self.pin_dir.is_some(),
        }
    }
}

/// The package and the chart ask for the verbs kprobe on every node. Where it would only observe, a
/// kernel that cannot have it must not cost the node its interfaces and its metrics too.
fn start_attachment(request: AttachRequest) -> Result<Attachment> {
    let mode = request.mode.unwrap_or(request.policy.mode);
    let pinned = request.pins.as_ref().and_then(|pins| pins.settings().ok()?);
    let is_optional = request.rdma.is_some()
        && (request.rdma_only_observes || mode == Mode::Observe)
        && !request.patterns.is_empty()
        && pinned.is_none_or(|pinned| pinned.rdma_mode() == Mode::Observe);
    match Attachment::start(request.clone()) {
        Err(error) if is_optional && error.is::<Unavailable>() => {
            log::error!("going on without --rdma: {error:#}");
            Attachment::start(AttachRequest { rdma: None, ..request })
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

fn warn_of_pinned_rival(ours: &DatapathView) {
    let Ok(Some(pinned)) = PinDir::new(DEFAULT_PIN_DIR.as_ref()).settings() else { return };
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

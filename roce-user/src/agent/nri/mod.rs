//! The agent as a plugin of containerd or CRI-O, by their Node Resource Interface.
//!
//! The runtime fails a container if a plugin answers with an error. If the plugin hangs up, or is
//! silent for 2 s, it drops the plugin and goes on (pkg/adaptation/plugin.go, `isFatalError`). So
//! this one answers with success or hangs up, and no failure of ours keeps a pod from starting.

mod api;
mod containers;
mod pods;
pub mod ttrpc;

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use prost::Message;
use roce_enforce::tenants::wait_until_in_force;
use roce_linux::Root;
use roce_linux::host::jobs::{self, NOTES, RUN_DIRECTORY};
use roce_model::text::{count, printable, printable_path};
use strum::VariantArray;

use self::api::{Event, EventRequest};
use self::pods::Pods;
use self::ttrpc::{Connection, Received, Request};

pub const DEFAULT_SOCKET: &str = "/var/run/nri/nri.sock";
/// The last in turn. A later plugin that set one of our variables would fail the container.
const INDEX: &str = "99";
/// How long a container waits for its rule. No other container starts meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);
/// Each try leaves an error in the runtime's log, and only an upgrade of the runtime can help.
const RETRY_WITH_OLD_RUNTIME: Duration = Duration::from_secs(60);
/// Earlier ones can deadlock for good as they list their pods to a new plugin, and then start none
/// (NRI c4893c7). They are past `Configure` by then.
const FIRST_SAFE_CONTAINERD: [u32; 3] = [1, 7, 16];

pub struct Plugin {
    root: Root,
    socket: PathBuf,
    pods: Pods,
    connecting: Complaint,
    decoding: Complaint,
    noting: Complaint,
    waiting: Complaint,
}

#[derive(Debug)]
struct OldRuntime(String);

impl std::fmt::Display for OldRuntime {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let needed = FIRST_SAFE_CONTAINERD.map(|part| part.to_string()).join(".");
        let version = printable(&self.0);
        write!(out, "containerd {version} can hang as a plugin connects: upgrade to {needed}")
    }
}

/// Logs a failure that lasts only once.
#[derive(Default)]
struct Complaint(Option<String>);

impl Complaint {
    fn about<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let complaint = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(new) = complaint.as_ref().filter(|_| complaint != self.0) {
            log::warn!("NRI: {new}");
        }
        self.0 = complaint;
        outcome.ok()
    }
}

impl Plugin {
    /// Its thread ends with the process.
    pub fn spawn(root: Root, socket: PathBuf) -> Result<()> {
        let mut plugin = Self {
            root,
            socket,
            pods: Pods::default(),
            connecting: Complaint::default(),
            decoding: Complaint::default(),
            noting: Complaint::default(),
            waiting: Complaint::default(),
        };
        std::thread::Builder::new().name("nri".into()).spawn(move || {
            // It is held while the runtime is away too, so that agents do not take turns.
            let mut lock = None;
            loop {
                let outcome = plugin.serve(&mut lock);
                let is_old = outcome.as_ref().is_err_and(|error| error.is::<OldRuntime>());
                let pause = if is_old { RETRY_WITH_OLD_RUNTIME } else { RETRY };
                let again = |error| anyhow::anyhow!("{error:#}; trying again every {pause:?}");
                plugin.connecting.about(outcome.map_err(again));
                std::thread::sleep(pause);
            }
        })?;
        Ok(())
    }

    /// The runtime takes any number of plugins of one name, and each container would wait for all.
    fn lock(&self) -> Result<File> {
        let path = self.root.path(&format!("{RUN_DIRECTORY}/nri.lock"));
        let open = || {
            jobs::make_public(&self.root, RUN_DIRECTORY)?;
            File::options().create(true).append(true).mode(0o600).open(&path)
        };
        let file = open().with_context(|| format!("cannot open {}", printable_path(&path)))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => bail!("another agent is the runtime's plugin"),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Answers the runtime for as long as one connection lasts.
    fn serve(&mut self, lock: &mut Option<File>) -> Result<()> {
        if lock.is_none() {
            *lock = Some(self.lock()?);
        }
        let socket = UnixStream::connect(&self.socket).with_context(|| {
            let socket = printable_path(&self.socket);
            format!("cannot connect to {socket}, where a runtime with NRI turned on would listen")
        })?;
        self.pods = Pods::default();
        let mut connection = Connection::new(socket);
        self.converse(&mut connection).map_err(|error| {
            let hangups =
                [ErrorKind::UnexpectedEof, ErrorKind::BrokenPipe, ErrorKind::ConnectionReset];
            match error.downcast_ref::<std::io::Error>() {
                Some(error) if hangups.contains(&error.kind()) => {
                    anyhow::anyhow!("the runtime has hung up")
                }
                _ => error.context("cannot talk to the runtime"),
            }
        })
    }

    fn converse(&mut self, connection: &mut Connection<UnixStream>) -> Result<()> {
        let plugin =
            api::RegisterPluginRequest { plugin_name: "rocemark".into(), plugin_idx: INDEX.into() };
        connection.call(&Request {
            service: api::RUNTIME_SERVICE.into(),
            method: "RegisterPlugin".into(),
            payload: plugin.encode_to_vec(),
        })?;
        loop {
            match connection.receive()? {
                Received::Answer(response) => {
                    if let Some(status) = response.status.filter(|status| status.code != 0) {
                        bail!("it refuses the plugin: {}", printable(&status.message));
                    }
                }
                Received::Call { stream, request } => {
                    connection.answer(stream, self.answer(&request)?)?;
                }
            }
        }
    }

    fn answer(&mut self, request: &Request) -> Result<Vec<u8>> {
        Ok(match request.method.as_str() {
            "Configure" => {
                require_safe(Message::decode(&*request.payload)?)?;
                let events = Event::VARIANTS.iter().map(|&event| 1 << (event as i32 - 1)).sum();
                api::ConfigureResponse { events }.encode_to_vec()
            }
            // Without the whole list, the notes of pods that run would be taken for stale.
            "Synchronize" => self.synchronize(Message::decode(&*request.payload)?).encode_to_vec(),
            _ => match self.decoding.about(event_of(request)).flatten() {
                Some((event, request)) => self.follow(event, &request),
                None => Vec::new(),
            },
        })
    }

    /// A list of more than 4 MiB comes in parts (pkg/adaptation/plugin.go, `synchronize`).
    fn synchronize(&mut self, part: api::SynchronizeRequest) -> api::SynchronizeResponse {
        let noted = part.pods.iter().map(|pod| self.pods.note_listed(&self.root, pod));
        let mut outcome = noted.fold(Ok(()), Result::and);
        if !part.more {
            outcome = outcome.and(self.pods.forget_unlisted(&self.root));
            self.connecting.about(Ok(()));
            log::info!(
                "NRI: connected to the runtime, which has {}",
                count(self.pods.count(), "pod")
            );
        }
        self.check_notes(outcome);
        api::SynchronizeResponse { more: part.more }
    }

    fn follow(&mut self, event: Event, EventRequest { pod, container }: &EventRequest) -> Vec<u8> {
        // Each event notes the pod, as one that starts while the plugin connects misses the first.
        let outcome = match event {
            Event::RemovePodSandbox => self.pods.remove(&self.root, pod),
            _ => self.pods.note(&self.root, pod),
        };
        self.check_notes(outcome);
        match event {
            Event::CreateContainer => {
                let adjust = containers::adjustment(&self.root, pod, container);
                return api::CreateContainerResponse { adjust }.encode_to_vec();
            }
            // By now it has its cgroup, and its program has not begun.
            Event::StartContainer => {
                let waited = wait_until_in_force(&self.root, PATIENCE);
                self.waiting
                    .about(waited.context("a container starts before its rule is in force"));
            }
            Event::RunPodSandbox | Event::RemovePodSandbox => {}
        }
        Vec::new()
    }

    fn check_notes(&mut self, outcome: std::io::Result<()>) {
        // The error's own text would name another file each time.
        let outcome = outcome.map_err(|error| std::io::Error::from(error.kind()));
        self.noting.about(outcome.with_context(|| format!("cannot keep pods' labels in {NOTES}")));
    }
}

/// A version reads as `1.7.24~ds1` or `v1.7.11-k3s2`.
fn require_safe(runtime: api::ConfigureRequest) -> Result<()> {
    let parts =
        runtime.runtime_version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
    let version: Vec<u32> = parts.map_while(|part| part.parse().ok()).take(3).collect();
    let is_old = version.len() == 3 && version[..] < FIRST_SAFE_CONTAINERD[..];
    if runtime.runtime_name == "containerd" && is_old {
        bail!(OldRuntime(runtime.runtime_version));
    }
    Ok(())
}

/// `None` for a call that needs nothing done, such as `Shutdown`.
fn event_of(request: &Request) -> Result<Option<(Event, EventRequest)>> {
    let why = || format!("cannot read the runtime's {}", printable(&request.method));
    if request.method == "StateChange" {
        let change = api::StateChangeEvent::decode(&*request.payload).with_context(why)?;
        let request = EventRequest { pod: change.pod, ..EventRequest::default() };
        return Ok(Event::from_repr(change.event).map(|event| (event, request)));
    }
    let Ok(event) = request.method.parse() else { return Ok(None) };
    Ok(Some((event, EventRequest::decode(&*request.payload).with_context(why)?)))
}

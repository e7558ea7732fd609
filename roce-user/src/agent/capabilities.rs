//! Which thread of the agent keeps which capability.
//!
//! Capabilities belong to threads, and a new thread gets those of the one that starts it. So the
//! threads with a row of their own are started by [`Duties::start`], and the others by the main
//! thread after [`Duties::drop_privileges`].

use anyhow::Result;
use roce_enforce::privilege;
use rustix::thread::CapabilitySet as Caps;

/// The agent's threads, by the names that /proc shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum DaemonThread {
    #[strum(serialize = "rocemark")]
    Main,
    Capture,
    History,
    Keeper,
    Log,
    Mirror,
    Nri,
    OnEpisode,
    Output,
    Prober,
    Responder,
    Sampler,
    Sflow,
    Steering,
    Tcpdump,
    Tracer,
}

/// What the agent was asked to do, as far as that takes capabilities.
#[derive(Debug, Default)]
pub struct Duties {
    /// It attaches, or reads this node's RDMA ports.
    pub watches_node: bool,
    pub has_policy_file: bool,
    pub probes_paths: bool,
    pub has_verbs_probe: bool,
    /// RDMA was in exclusive namespace mode at the start.
    pub has_pod_devices: bool,
}

impl Duties {
    /// The table. A thread keeps these, as far as the agent was started with them.
    pub fn kept_by(&self, thread: DaemonThread) -> Caps {
        use DaemonThread::*;
        let when = |duty: bool, needed: Caps| if duty { needed } else { Caps::empty() };
        let common = when(self.watches_node, Caps::BPF | Caps::NET_ADMIN)
            // To read the file again, whoever owns it.
            | when(self.has_policy_file, Caps::DAC_READ_SEARCH)
            // Several rails lock more memory than the usual limit allows.
            | when(self.probes_paths, Caps::IPC_LOCK);
        // To find a pod's network namespace by a process, and to enter it. The verbs kprobe may wait
        // for a driver, and then the mode is not known yet.
        let for_pods =
            when(self.has_verbs_probe || self.has_pod_devices, Caps::SYS_PTRACE | Caps::SYS_ADMIN);
        match thread {
            Main | Capture | Mirror | Output | Prober | Responder | Sflow | Steering | Tracer => {
                common
            }
            // To put the verbs kprobe on a reloaded module, and to load its program that writes.
            Keeper => {
                common | when(self.has_verbs_probe, Caps::PERFMON | Caps::SYS_ADMIN | for_pods)
            }
            // To read a job's rank from its environment, and its libraries from its memory map.
            Sampler => {
                common
                    | for_pods
                    | when(self.has_verbs_probe, Caps::SYS_PTRACE | Caps::DAC_READ_SEARCH)
            }
            // To write wherever root may.
            History => Caps::DAC_OVERRIDE,
            // Both only copy text. The second drops its own, as tcpdump's parent must keep them.
            Log | Tcpdump => Caps::empty(),
            // The runtime's socket and the notes are root's own.
            Nri => Caps::empty(),
            // The site's program may need any, as to start a capture.
            OnEpisode => Caps::all(),
        }
    }

    /// Calls `spawn`, which starts `thread`, so that this has the capabilities of its row.
    pub fn start<T: Send>(
        &self,
        thread: DaemonThread,
        spawn: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        match self.kept_by(thread) {
            // Dropping nothing would still forbid new privileges, which sudo in a script needs.
            all if all == Caps::all() => spawn(),
            kept => privilege::with_only(kept, spawn),
        }
    }

    /// Leaves the main thread with its row. After this, no thread can be started with more.
    pub fn drop_privileges(self) -> Result<()> {
        privilege::keep_only(self.kept_by(DaemonThread::Main))
    }
}

//! Loads the verbs kprobe, and puts it on `ib_uverbs`.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use aya::programs::kprobe::KProbeLink;
use aya::programs::links::FdLink;
use aya::programs::{KProbe, ProgramError};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use roce_common::control::map::CONTROL;
use roce_common::verbs::maps::{Layout, Step, name};
use roce_linux::btf::Btf;
use roce_linux::linux::too_old_or;
use roce_linux::{Root, registers, uverbs};
use roce_model::host::Linux;
use roce_model::policy::Mode;
use rustix::thread::CapabilitySet;

use super::maps::copy;
use super::own::ProcessId;
use super::steering::CLOSE_HOOK;
use super::{Power, RdmaMaps};
use crate::datapath::programs::{OLDEST_LINUX, OUR_FAULT, Programs};
use crate::datapath::{DatapathSettings, PinDir, pins, sys, tenants};
use crate::privilege;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/verbs.o");

pub const MAP_NAMES: [&str; 8] = [
    name::BOARD,
    name::PORTS,
    name::RECORDS,
    name::HANDLES,
    name::CALLS,
    name::SCRATCH,
    name::STEPS,
    name::JUMPS,
];
/// RHEL 9.2 has the backport, and 9.0 does not.
const PINS_KPROBES: Linux = Linux(5, 15);
/// Why there is no verbs kprobe, for messages.
pub const NO_MODULE: &str = "the kernel module ib_uverbs is not loaded, so no program can use RDMA";

struct KprobeSite {
    /// The end of its pin's name.
    name: &'static str,
    function: &'static str,
    program: &'static str,
    /// What takes its place in a probe that acts on its loader alone.
    own_program: &'static str,
}

impl KprobeSite {
    const fn entry(
        name: &'static str,
        function: &'static str,
        programs: [&'static str; 2],
    ) -> Self {
        Self { name, function, program: programs[0], own_program: programs[1] }
    }

    /// Its program acts only on calls whose start was judged.
    const fn exit(name: &'static str, function: &'static str) -> Self {
        Self::entry(name, function, ["rocemark_return"; 2])
    }
}

/// Both functions are file operations, so their arguments are stable and they are never inlined.
/// The returns come first, so that no call is seen to start and not to end.
const HOOKS: [KprobeSite; 4] = [
    KprobeSite::exit("ioctl_return", "ib_uverbs_ioctl"),
    KprobeSite::exit("write_return", "ib_uverbs_write"),
    KprobeSite::entry("ioctl", "ib_uverbs_ioctl", ["rocemark_ioctl", "rocemark_own_i"]),
    KprobeSite::entry("write", "ib_uverbs_write", ["rocemark_write", "rocemark_own_w"]),
];

fn entry_hooks() -> impl Iterator<Item = &'static KprobeSite> {
    HOOKS.iter().filter(|hook| hook.program != "rocemark_return")
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Kprobes {
    pub are_all_there: bool,
    /// Verbs calls of any kind for which the kernel did not run them, where it tells.
    pub skipped_calls: u64,
}

/// The kprobes on `ib_uverbs`, and their programs. Unless it is pinned, it detaches when dropped.
pub struct VerbsProbe {
    object: Ebpf,
    maps: Arc<RdmaMaps>,
    pins: Option<PinDir>,
    own_links: Vec<KProbeLink>,
    is_for_one_process: bool,
}

impl VerbsProbe {
    /// Makes or opens the maps. The programs will judge by the rules and tenants of `programs`.
    pub(super) fn open(programs: &Programs, pins: Option<PinDir>) -> Result<Self> {
        let probe = Self::with_own_rules(pins, None)?;
        for name in tenants::MAP_NAMES.into_iter().chain([CONTROL]) {
            let (own, shared) = (map(&probe.object, name)?, programs.map(name)?);
            sys::replace_map(own.fd().as_fd(), shared.fd().as_fd())?;
        }
        Ok(probe)
    }

    /// A probe that only records, for as long as it lives. It knows no port and no rule.
    pub fn watch(root: &Root) -> Result<Self> {
        let module = uverbs::module(root).context(NO_MODULE)?;
        let mut probe = Self::with_own_rules(None, None)?;
        probe.arm(root, &DatapathSettings::default())?;
        probe.attach(module)?;
        Ok(probe)
    }

    /// With a `process`, it acts on no other.
    pub(super) fn with_own_rules(
        pins: Option<PinDir>,
        process: Option<&ProcessId>,
    ) -> Result<Self> {
        let mut loader = EbpfLoader::new();
        loader.btf(None).verifier_log_level(VerifierLogLevel::STATS);
        if let Some(process) = process {
            loader.override_global("OWN_PROCESS", process, true);
        }
        if let Some(pins) = &pins {
            for name in MAP_NAMES {
                loader.map_pin_path(name, pins.path().join(name));
            }
        }
        let object = loader
            .load(OBJECT)
            .context("cannot make the verbs kprobe's maps, which needs CAP_BPF and 20 MiB")?;
        let maps = Arc::new(RdmaMaps::from_maps(|name| copy(map(&object, name)?))?);
        Ok(Self {
            object,
            maps,
            pins,
            own_links: Vec::new(),
            is_for_one_process: process.is_some(),
        })
    }

    /// The map that has its rules.
    pub(super) fn control(&self) -> Result<&MapData> {
        map(&self.object, CONTROL)
    }

    /// Where it records the queue pairs.
    pub fn maps(&self) -> &Arc<RdmaMaps> {
        &self.maps
    }

    /// Puts this release's programs in place. If it is to write and may not, it watches.
    pub(super) fn arm(&mut self, root: &Root, settings: &DatapathSettings) -> Result<()> {
        write_layout(root, &self.maps.board().layout)?;
        self.set_step(Step::Return, "rocemark_record")?;
        self.set_judge(settings)?;
        self.set_step(Step::Ioctl, "rocemark_parsei")?;
        self.set_step(Step::Write, "rocemark_parsew")
    }

    /// The program that writes stays once it is loaded. A trial that is undone can bring back a mode
    /// that needs it, and the process that undoes it loads no programs.
    fn set_judge(&mut self, settings: &DatapathSettings) -> Result<()> {
        let before = self.maps.power();
        let may_stay = match before {
            Power::Rewrites => true,
            _ if settings.policy()?.has_tenants() => false,
            Power::RewritesAll => settings.mode != Mode::Fill,
            _ => before.can_write(),
        };
        let writes = settings.needs_writes() || before.can_write();
        let power = if writes { self.load_marker()? } else { Power::Watches };
        match power {
            Power::Rewrites => self.set_step(Step::Judge, "rocemark_mark")?,
            // We may not load the rewriting program, but another process did, so that one stays.
            _ if may_stay => return Ok(()),
            _ => self.set_step(Step::Judge, "rocemark_watch")?,
        }
        self.maps.board().power.set(power as u32);
        Ok(())
    }

    /// See `bpf_get_probe_write_proto` and its caller in Linux 6.12, kernel/trace/bpf_trace.c.
    fn load_marker(&mut self) -> Result<Power> {
        match self.program("rocemark_mark")?.load() {
            Ok(()) | Err(ProgramError::AlreadyLoaded) => Ok(Power::Rewrites),
            Err(_) if !privilege::holds(CapabilitySet::SYS_ADMIN) => Ok(Power::NoCapability),
            Err(ProgramError::LoadError { verifier_log, .. })
                if verifier_log.to_string().contains("bpf_probe_write_user") =>
            {
                Ok(Power::Lockdown)
            }
            Err(error) => Err(error).with_context(|| refusal("rocemark_mark")),
        }
    }

    fn set_step(&mut self, step: Step, name: &str) -> Result<()> {
        let maps = self.maps.clone();
        maps.set_step(step, self.loaded(name)?.fd()?)
    }

    /// Puts those kprobes on this loading of the module that are not there yet.
    pub(super) fn attach(&mut self, module: u64) -> Result<()> {
        if self.maps.module() != Some(module) {
            // A kprobe dies with its module, and does not come back with it.
            self.own_links.clear();
            if let Some(pins) = &self.pins {
                pins.remove_rdma_hooks()?;
            }
            self.maps.forget_queue_pairs()?;
        }
        for (at, hook) in HOOKS.iter().enumerate() {
            match self.pins.as_ref().map(|pins| pins.rdma_hook(hook.name)) {
                Some(pin) if !pin.exists() => {
                    let link = FdLink::try_from(self.link(hook)?).with_context(|| {
                        let why = too_old_or(PINS_KPROBES, "this kernel has no BPF links for them");
                        format!("cannot pin a kprobe; {why}: use `rocemark run --rdma` without --pin-dir")
                    })?;
                    link.pin(&pin)?;
                }
                None if at >= self.own_links.len() => {
                    let link = self.link(hook)?;
                    self.own_links.push(link);
                }
                _ => {}
            }
        }
        self.maps.board().module.set(module);
        // Marking does not depend on it, and `status` tells of it.
        if let Some(Err(error)) = self.pins.as_ref().map(PinDir::restore_steering) {
            log::warn!("steering is not restored: {error:#}");
        }
        Ok(())
    }

    /// The kprobes that it holds itself. They may be on a module that has gone.
    pub(super) fn own_kprobes(&self) -> Kprobes {
        let skipped = |hook: &KprobeSite| {
            sys::skipped_runs(self.object.program(hook.program)?.fd().ok()?.as_fd()).ok()
        };
        Kprobes {
            are_all_there: self.own_links.len() == HOOKS.len(),
            skipped_calls: entry_hooks().filter_map(skipped).sum(),
        }
    }

    pub(crate) fn kprobes_in(pins: &PinDir) -> Kprobes {
        let skipped = |hook: &KprobeSite| {
            let program = sys::BpfLink::open(&pins.rdma_hook(hook.name)).ok()?.program().ok()?;
            sys::skipped_runs(program.as_fd()).ok()
        };
        Kprobes {
            are_all_there: HOOKS.iter().all(|hook| pins.rdma_hook(hook.name).exists()),
            skipped_calls: entry_hooks().filter_map(skipped).sum(),
        }
    }

    fn link(&mut self, hook: &KprobeSite) -> Result<KProbeLink> {
        let name = if self.is_for_one_process { hook.own_program } else { hook.program };
        let program = self.loaded(name)?;
        let id = program.attach(hook.function, 0).with_context(|| {
            format!(
                "no kprobe can be put on {}. That needs CONFIG_KPROBE_EVENTS, no lockdown in \
                 confidentiality mode, and with kernel.perf_event_paranoid above 2 CAP_SYS_ADMIN",
                hook.function
            )
        })?;
        Ok(program.take_link(id)?)
    }

    fn loaded(&mut self, name: &str) -> Result<&mut KProbe> {
        let program = self.program(name)?;
        match program.load() {
            Ok(()) | Err(ProgramError::AlreadyLoaded) => Ok(program),
            Err(error) => Err(error).with_context(|| refusal(name)),
        }
    }

    fn program(&mut self, name: &str) -> Result<&mut KProbe> {
        Ok(self.object.program_mut(name).context("the verbs kprobe lacks a program")?.try_into()?)
    }
}

impl Drop for VerbsProbe {
    fn drop(&mut self) {
        if self.pins.is_none() {
            // Closing the links follows, whatever comes of this.
            let _ = self.maps.disarm();
        }
    }
}

impl PinDir {
    /// Takes the pinned probe off, if there is one, and ends steering. The probe's maps stay, with
    /// their counts.
    pub(crate) fn release_rdma(&self) -> Result<()> {
        self.remove_steering()?;
        if let Ok(maps) = RdmaMaps::pinned_in(self.path()) {
            maps.disarm()?;
        }
        self.state_id().into_iter().for_each(super::ClassNotice::withdraw);
        self.remove_rdma_hooks()
    }

    fn remove_rdma_hooks(&self) -> Result<()> {
        let names = HOOKS.iter().map(|hook| hook.name).chain([CLOSE_HOOK]);
        names.rev().try_for_each(|name| pins::remove(&self.rdma_hook(name)))
    }
}

pub(super) fn refusal(program: &str) -> String {
    let causes = format!(
        "it needs CAP_BPF, CAP_PERFMON, CONFIG_BPF_EVENTS and no lockdown in confidentiality mode; \
         {OUR_FAULT}"
    );
    format!("the kernel refused {program}; {}", too_old_or(OLDEST_LINUX, &causes))
}

pub(super) fn map<'a>(object: &'a Ebpf, name: &str) -> Result<&'a MapData> {
    match object.map(name) {
        Some(
            Map::Array(map) | Map::HashMap(map) | Map::LruHashMap(map) | Map::ProgramArray(map),
        ) => Ok(map),
        _ => bail!("the verbs kprobe lacks the map {name}"),
    }
}

/// All these structures are the kernel's own, so no module's BTF is needed.
fn write_layout(root: &Root, layout: &Layout) -> Result<()> {
    let file = std::fs::read(root.path("/sys/kernel/btf/vmlinux")).context(
        "this kernel has no BTF, which the verbs kprobe needs: set the class with `rocemark exec`",
    )?;
    let mut btf = Btf::default();
    btf.add(&file).context("the kernel's BTF cannot be read")?;
    let offset = |name, path| {
        btf.offset(name, path).with_context(|| format!("the kernel's BTF has no {name}.{path}"))
    };
    let registers = registers::of_this_machine()?;
    for (word, offset) in layout.arguments.iter().zip(registers.arguments) {
        word.set(offset);
    }
    layout.result.set(registers.result);
    let way = [
        ("file", "f_inode"),
        ("inode", "i_cdev"),
        ("cdev", "kobj.parent"),
        ("kobject", "sd"),
        ("kernfs_node", "id"),
    ];
    for (word, (name, path)) in layout.file_to_device.iter().zip(way) {
        word.set(offset(name, path)?);
    }
    layout.group_leader.set(offset("task_struct", "group_leader")?);
    layout.comm.set(offset("task_struct", "comm")?);
    Ok(())
}

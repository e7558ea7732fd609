//! Loads the embedded BPF object.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result};
use aya::maps::{Map, MapData};
use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use roce_common::control::map;
use roce_common::table::{BUCKET_ENTRIES, ENTRIES_PER_SLOT};
use roce_common::tenant;
use roce_common::totals::CELLS;
use roce_linux::linux::too_old_or;
use roce_model::host::Linux;
use roce_model::policy::Mode;
use rustix::time::{ClockId, clock_getres};

use super::HookPoint;

/// Arm's JIT got the atomic instructions later than x86's.
pub(super) const OLDEST_LINUX: Linux =
    if cfg!(target_arch = "aarch64") { Linux(5, 18) } else { Linux(5, 14) };
const XDP_WITH_FRAGMENTS: Linux = Linux(5, 18);
pub(super) const OUR_FAULT: &str = "otherwise this is a fault in rocemark: please report it";

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/datapath.o");

pub const MAP_NAMES: [&str; 9] = [
    map::LINKS,
    map::INDEX,
    map::SLOTS,
    map::FREE,
    map::TOTALS,
    map::ORDER,
    tenant::name::CGROUPS,
    tenant::name::UNIDENTIFIED,
    map::CONTROL,
];

/// Where the programs' maps come from.
#[derive(Clone, Copy)]
pub enum MapSource<'a> {
    New { flows: u32 },
    PinnedIn { directory: &'a Path, flows: u32 },
}

pub struct Programs(Ebpf);

impl Programs {
    /// Makes or opens the maps. With `logs`, the programs explain malformed packets. They work in
    /// every mode, and rewrite faster if they are loaded for it.
    pub fn open(maps: MapSource<'_>, mode: Mode, logs: bool) -> Result<Self> {
        let rewrites = u8::from(matches!(mode, Mode::Fill | Mode::Rewrite));
        let level = if logs { u8::MAX } else { 0 };
        // That clock moves once a tick (Linux 6.12, `posix_get_coarse_res`).
        let tick = ((clock_getres(ClockId::MonotonicCoarse).tv_nsec << 10) / 1_000_000) as u32;
        let mut loader = EbpfLoader::new();
        // The programs use no kernel structure, so they need no kernel BTF.
        loader.btf(None).verifier_log_level(VerifierLogLevel::STATS).override_global(
            aya_log::LEVEL,
            &level,
            true,
        );
        loader.override_global("LOADED_TO_REWRITE", &rewrites, true);
        loader.override_global("TICK", &tick, true);
        let (MapSource::New { flows } | MapSource::PinnedIn { flows, .. }) = maps;
        loader.map_max_entries(map::ORDER, flows + 1).map_max_entries(map::GAPS, flows + 1);
        match maps {
            MapSource::New { flows } => {
                let cpus = aya::util::nr_cpus()
                    .map_err(|(_, error)| error)
                    .context("cannot count the CPUs")? as u32;
                let entries = (flows * ENTRIES_PER_SLOT).next_power_of_two().max(MIN_INDEX_ENTRIES);
                loader
                    .map_max_entries(map::SLOTS, flows + 1)
                    .map_max_entries(map::INDEX, entries / BUCKET_ENTRIES as u32)
                    .map_max_entries(map::FREE, flows.next_power_of_two())
                    .map_max_entries(map::TOTALS, cpus * CELLS);
            }
            MapSource::PinnedIn { directory, .. } => {
                for name in MAP_NAMES {
                    loader.map_pin_path(name, directory.join(name));
                }
            }
        }
        loader.load(OBJECT).map(Self).with_context(|| {
            let causes =
                "check that this kernel has CONFIG_BPF_SYSCALL, and memory for --max-flows";
            format!("cannot make the BPF maps; {}", too_old_or(OLDEST_LINUX, causes))
        })
    }

    /// Has the kernel verify the program for `point`, unless it has already.
    pub fn load(&mut self, point: HookPoint) -> Result<()> {
        let loaded = match self.0.program_mut(point.program_name()) {
            Some(Program::Xdp(program)) => program.load(),
            Some(Program::SchedClassifier(program)) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        let advice = || {
            let causes = format!("check that it has the BPF JIT; {OUR_FAULT}");
            match point {
                HookPoint::Xdp => {
                    format!("use --hook tc: {}", too_old_or(XDP_WITH_FRAGMENTS, &causes))
                }
                _ => too_old_or(OLDEST_LINUX, &causes),
            }
        };
        match loaded {
            Ok(()) | Err(ProgramError::AlreadyLoaded) => Ok(()),
            Err(error) => Err(error).with_context(|| {
                format!("the kernel refused {}; {}", point.program_name(), advice())
            }),
        }
    }

    pub fn program(&self, point: HookPoint) -> Result<&Program> {
        self.0.program(point.program_name()).context("the BPF object lacks a program")
    }

    pub fn fd(&self, point: HookPoint) -> Result<BorrowedFd<'_>> {
        Ok(self.program(point)?.fd()?.as_fd())
    }

    /// A handle of its own on one of the maps.
    pub fn map(&self, name: &str) -> Result<MapData> {
        match self.0.map(name) {
            Some(Map::Array(map) | Map::HashMap(map)) => {
                Ok(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?)
            }
            _ => anyhow::bail!("the BPF object lacks the map {name}"),
        }
    }

    /// Forwards the programs' diagnostics to the log whenever it is flushed.
    pub fn take_logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        Ok(aya_log::EbpfLogger::init(&mut self.0)?)
    }
}

/// Has the kernel verify the tc programs, and attaches nothing.
pub fn verify() -> Result<()> {
    let mut programs = Programs::open(MapSource::New { flows: 1 }, Mode::Rewrite, false)?;
    [HookPoint::Ingress, HookPoint::Egress].into_iter().try_for_each(|point| programs.load(point))
}

/// Even a tiny table gets enough buckets for none to overflow.
const MIN_INDEX_ENTRIES: u32 = 1024;

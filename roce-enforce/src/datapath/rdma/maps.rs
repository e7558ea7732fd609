//! The probe's maps, as user space sees them.
#![expect(unsafe_code, reason = "aya takes plain data by an unsafe trait")]

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData, ProgramArray};
use aya::programs::ProgramFd;
use roce_common::verbs::maps::{
    Board, Call, Outcome, PortEntry, PortKey, Record, RecordKey, Step, Subject, name,
};
use roce_linux::clock::monotonic_time;
use roce_model::policy::{Compiled, Mode, Policy};
use strum::FromRepr;

use super::RdmaSettings;
use crate::datapath::mapped::Mapped;

/// A call that has not ended by now has had its end missed. The longest that a sound one waits is a
/// second, for its peer's MAC (Linux 6.12, core/addr.c, `rdma_addr_find_l2_eth_by_grh`).
const LONGEST_CALL: Duration = Duration::from_secs(3);

/// What the verbs kprobe has counted and recorded, and the ports that it acts on.
pub struct RdmaMaps {
    board: Mapped<Board>,
    ports: MapData,
    records: MapData,
    handles: MapData,
    calls: MapData,
    steps: MapData,
}

/// What the program that judges requests can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromRepr)]
#[repr(u32)]
pub enum Power {
    /// No mode has asked for more, so nothing that can write is loaded.
    #[default]
    Watches,
    /// Found only in pinned state that has not been upgraded yet. It takes `fill` for `rewrite`.
    RewritesAll,
    /// It only watches, as its loader lacked CAP_SYS_ADMIN.
    NoCapability,
    /// It only watches, as the kernel refused the other.
    Lockdown,
    /// Found only in pinned state that has not been upgraded yet. It takes a rule by tenant for one
    /// that matches every job.
    RewritesWithoutTenants,
    /// It can write to a job's request.
    Rewrites,
}

impl Power {
    /// Whether it can correct a request.
    pub fn can_write(self) -> bool {
        matches!(self, Self::Rewrites | Self::RewritesWithoutTenants | Self::RewritesAll)
    }
}

/// The requests that the verbs kprobe has seen since its maps were made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VerbsCounts {
    accepted: [[u64; Outcome::ALL.len()]; Subject::ALL.len()],
    /// Requests whose page was not in memory. They are left as they are.
    pub unreadable: u64,
    /// Requests with a path whose end was missed.
    pub unfinished: u64,
}

impl VerbsCounts {
    /// The requests of one kind that the kernel accepted, with this outcome.
    pub fn get(&self, subject: Subject, outcome: Outcome) -> u64 {
        self.accepted[subject as usize][outcome as usize]
    }

    /// The same for all kinds.
    pub fn with(&self, outcome: Outcome) -> u64 {
        Subject::ALL.iter().map(|&subject| self.get(subject, outcome)).sum()
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct PodValue<T>(pub T);

// SAFETY: it is `repr(C)`, has no padding, and holds nothing but integers.
unsafe impl aya::Pod for PodValue<PortKey> {}
// SAFETY: as above.
unsafe impl aya::Pod for PodValue<PortEntry> {}

/// A [`RecordKey`], or a handle.
type TwoWords = [u64; 2];

impl RdmaMaps {
    pub(super) fn from_maps(open: impl Fn(&str) -> Result<MapData>) -> Result<Self> {
        Ok(Self {
            board: Mapped::whole(&open(name::BOARD)?)?,
            ports: open(name::PORTS)?,
            records: open(name::RECORDS)?,
            handles: open(name::HANDLES)?,
            calls: open(name::CALLS)?,
            steps: open(name::STEPS)?,
        })
    }

    /// Fails unless a verbs kprobe has been pinned in `directory`.
    pub fn pinned_in(directory: &Path) -> Result<Self> {
        Self::from_maps(|name| Ok(MapData::from_pin(directory.join(name))?))
    }

    /// The memory that is shared with the programs, with their log of queue pairs.
    pub fn board(&self) -> &Board {
        &self.board[0]
    }

    /// See [`roce_linux::uverbs::module`]. `None` while the kprobes are off.
    pub fn module(&self) -> Option<u64> {
        Some(self.board().module.get()).filter(|module| *module != 0)
    }

    /// What the loaded programs can do, whatever the mode.
    pub fn power(&self) -> Power {
        Power::from_repr(self.board().power.get()).unwrap_or_default()
    }

    /// The counts as they are now.
    pub fn counts(&self) -> VerbsCounts {
        let board = self.board();
        VerbsCounts {
            accepted: board.counts.each_ref().map(|row| row.each_ref().map(|count| count.get())),
            unreadable: board.unreadable.get(),
            unfinished: board.unfinished.get() + self.overdue_calls().unwrap_or(0),
        }
    }

    /// The programs count a missed end at the thread's next call, and a thread may make none.
    fn overdue_calls(&self) -> Result<u64> {
        let calls: HashMap<_, u64, [u64; Call::WORDS]> =
            Map::HashMap(copy(&self.calls)?).try_into()?;
        let overdue = 1..=monotonic_time().saturating_sub(LONGEST_CALL).as_secs() as u32;
        // A thread that moves on meanwhile makes the kernel list the others again.
        let listed = calls.iter().take(self.calls.info()?.max_entries() as usize).flatten();
        let late = listed.filter(|(_, call)| overdue.contains(&Call::judged_in(*call)));
        Ok(late.map(|(thread, _)| thread).collect::<HashSet<u64>>().len() as u64)
    }

    /// The recorded queue pairs. Some can be listed twice, if one is destroyed during the listing.
    pub fn records(&self) -> Result<Vec<Record>> {
        let records: HashMap<_, TwoWords, _> = Map::LruHashMap(copy(&self.records)?).try_into()?;
        let most = 4 * roce_common::verbs::maps::MAX_RECORDS as usize;
        records.iter().take(most).map(|entry| Ok(Record::from_words(entry?.1))).collect()
    }

    /// That of one queue pair, if it has one.
    pub fn record(&self, key: RecordKey) -> Option<Record> {
        let records: HashMap<_, TwoWords, _> =
            Map::LruHashMap(copy(&self.records).ok()?).try_into().ok()?;
        let &[first, second, ..] = Record { key, ..Record::default() }.words();
        records.get(&[first, second], 0).ok().map(Record::from_words)
    }

    /// No program may be reading this bank.
    pub(crate) fn write_ports(
        &self,
        bank: usize,
        settings: &RdmaSettings,
        compiled: &Compiled<'_>,
        policy: &Policy,
        mode: Mode,
    ) -> Result<()> {
        let bank = bank as u32;
        let mut ports: HashMap<_, PodValue<PortKey>, PodValue<PortEntry>> =
            Map::HashMap(copy(&self.ports)?).try_into()?;
        let keys: Vec<PodValue<PortKey>> = ports.keys().collect::<Result<_, _>>()?;
        for stale in keys.iter().filter(|key| key.0.bank == bank) {
            ports.remove(stale)?;
        }
        for port in &settings.ports {
            let key = PortKey { device: port.id, port: port.port, bank };
            ports.insert(
                PodValue(key),
                PodValue(settings.entry(port, compiled, policy, mode)),
                0,
            )?;
        }
        Ok(())
    }

    /// Each request meets the old program or the new.
    pub(super) fn set_step(&self, step: Step, program: &ProgramFd) -> Result<()> {
        Ok(self.steps()?.set(step as u32, program, 0)?)
    }

    /// Makes the kprobes idle at once. Removing them takes the kernel a while.
    pub(crate) fn disarm(&self) -> Result<()> {
        let mut steps = self.steps()?;
        for step in Step::ALL {
            // It fails for a step that is not set.
            let _ = steps.clear_index(&(step as u32));
        }
        self.board().module.set(0);
        self.board().power.set(Power::Watches as u32);
        Ok(())
    }

    /// For when the probe has been off: numbers and handles may have passed to others since.
    pub(super) fn forget_queue_pairs(&self) -> Result<()> {
        clear::<{ size_of::<Record>() / 8 }>(&self.records)?;
        clear::<2>(&self.handles)?;
        for entry in &self.board().log {
            entry.serial.set(0);
        }
        Ok(())
    }

    fn steps(&self) -> Result<ProgramArray<MapData>> {
        Ok(Map::ProgramArray(copy(&self.steps)?).try_into()?)
    }
}

fn clear<const VALUE_WORDS: usize>(map: &MapData) -> Result<()> {
    let mut map: HashMap<_, TwoWords, [u64; VALUE_WORDS]> =
        Map::LruHashMap(copy(map)?).try_into()?;
    for key in map.keys().collect::<Result<Vec<_>, _>>()? {
        map.remove(&key)?;
    }
    Ok(())
}

pub fn copy(map: &MapData) -> Result<MapData> {
    Ok(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?)
}

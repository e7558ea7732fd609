//! Puts a table of steering in force, reads it back, and ends it.
//!
//! Its programs run only while they are in the verbs kprobe's array of jumps. They go in last and
//! come out first. A command that is killed between leaves some whole table in force or none, and
//! `status` then asks for another `steer`.
#![expect(unsafe_code, reason = "aya takes plain data by an unsafe trait")]

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aya::maps::{self, Map, MapData, ProgramArray};
use aya::programs::KProbe;
use aya::programs::links::FdLink;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use roce_common::control::map::CONTROL;
use roce_common::verbs::maps::name as verbs;
use roce_common::verbs::steering::{
    Jump, Labels, MAX_PORTS, Outcome, PeerKey, PortLoad, SteeringBoard, name,
};
use roce_linux::clock::monotonic_time;
use roce_model::policy::Mode;
use roce_model::steering::{Peer, Sender, Table};
use rustix::thread::CapabilitySet;

use super::maps::{PodValue, copy};
use super::probe::{map, refusal};
use super::steering_table::{self, TABLE_PINS};
use super::{Power, ProbeState};
use crate::datapath::mapped::Mapped;
use crate::datapath::{DatapathView, PinDir, pins};
use crate::privilege;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/steering.o");

/// The maps that outlive a table, as they count queue pairs that are still there.
const LASTING: [&str; 4] = [name::BOARD, name::FILES, name::SEATS, name::THREADS];
const NEXT_LABELS: &str = "rocemark_labels_next";
pub(super) const CLOSE_HOOK: &str = "close";
/// How long after its last check a table may give a label twice. A job that a prolog has steered
/// connects within minutes, and the agent checks each minute.
const TRUST: Duration = Duration::from_secs(600);

// SAFETY: it is `repr(C)`, has no padding, and holds nothing but integers.
unsafe impl aya::Pod for PodValue<PeerKey> {}
// SAFETY: as above.
unsafe impl aya::Pod for PodValue<Labels> {}

/// Steering as it is pinned, at one moment.
#[derive(Clone, Debug)]
pub struct SteeringStatus {
    /// What was learnt.
    pub table: Table,
    /// False after a `steer` that was killed halfway.
    pub is_armed: bool,
    counts: [u64; Outcome::ALL.len()],
    /// The steered queue pairs that are still there.
    pub live: u64,
    /// Since its oldest part was learnt, or found to hold.
    pub checked_ago: Duration,
    /// What the table takes in the kernel.
    pub bytes: usize,
}

impl SteeringStatus {
    /// How many queue pairs have connected with this outcome since steering began.
    pub fn count(&self, outcome: Outcome) -> u64 {
        self.counts[outcome as usize]
    }
}

impl PinDir {
    /// The ports that may be steered, by their names. It fails with the reason if the verbs kprobe
    /// is not there to write.
    pub fn steerable_ports(&self, root: &Path) -> Result<Vec<String>> {
        const ATTACH: &str = "run `rocemark attach --rdma --mode fill` first";
        let settings = self.settings()?.filter(|settings| settings.rdma.is_some());
        let settings = settings.with_context(|| {
            format!(
                "steering needs a pinned verbs kprobe: {ATTACH}, or give the --pin-dir that has it"
            )
        })?;
        ensure!(
            settings.rdma_mode() != Mode::Observe,
            "steering writes to jobs, and the verbs kprobe only observes: {ATTACH}"
        );
        let status = DatapathView::open(self.clone())?.inspect(root)?.rdma;
        let status = status.filter(|status| status.state == ProbeState::Attached);
        let status = status.with_context(|| format!("the verbs kprobe is detached: {ATTACH}"))?;
        match status.power {
            Power::Rewrites if self.path().join(verbs::JUMPS).exists() => Ok(status.ports),
            Power::Lockdown => bail!(
                "the kernel is in lockdown, as under Secure Boot, and lets no BPF program write to \
                 a process: steering cannot work on this node"
            ),
            _ => bail!(
                "the verbs kprobe that is attached cannot write flow labels: as root, {ATTACH}"
            ),
        }
    }

    /// Puts `senders` in force, in the place of any with their addresses. Queue pairs that connect
    /// meanwhile get a label from the old table or the new.
    pub fn steer(&self, root: &Path, senders: Vec<Sender>) -> Result<()> {
        ensure!(
            privilege::holds(CapabilitySet::SYS_ADMIN),
            "writing to a process needs CAP_SYS_ADMIN: run as root (sudo)"
        );
        // First, as locking makes the directory.
        self.steerable_ports(root)?;
        let _lock = self.lock()?;
        ensure!(
            self.settings()?.is_some_and(|it| it.rdma.is_some()),
            "`rocemark detach` has run meanwhile"
        );
        let mut table = self.steering_table()?.unwrap_or_default();
        let new = Vec::from_iter(senders.iter().map(|sender| (sender.device_id, sender.port)));
        table.replace(senders);
        let (peers, routes) = (table.peers().count(), table.peers().flat_map(Peer::routes).count());
        ensure!(
            peers <= Table::MAX_PEERS && routes <= Table::MAX_ROUTES,
            "with those that it has, the table would hold {peers} peers and {routes} routes, and \
             the limits are {} and {}: run `rocemark steer --clear` first",
            Table::MAX_PEERS,
            Table::MAX_ROUTES
        );
        let mut object = load(self, (peers + table.senders.len()) as u32)?;
        let board = Mapped::<SteeringBoard>::whole(map(&object, name::BOARD)?)?;
        write_labels(map(&object, name::LABELS)?, &board[0], &table)?;
        let programs = [(Jump::Return, "rocemark_settle"), (Jump::Entry, "rocemark_label")];
        programs.iter().try_for_each(|(_, name)| loaded(&mut object, name).map(drop))?;
        self.hook_close(&mut object)?;

        board[0].is_armed.set(0);
        steering_table::store(self, &table)?;
        let next = self.path().join(NEXT_LABELS);
        pins::remove(&next)?;
        map(&object, name::LABELS)?.pin(&next)?;
        std::fs::rename(next, self.path().join(name::LABELS))?;
        let mut jumps = self.jumps()?;
        for (jump, name) in programs {
            let program = object.program(name).context("steering lacks a program")?;
            jumps.set(jump as u32, program.fd()?, 0)?;
        }
        new.into_iter().for_each(|port| trust(&board[0], port));
        board[0].is_armed.set(1);
        Ok(())
    }

    /// Puts what was learnt anew in the place of `old`, which has the same peers. It loads no
    /// program. It does nothing, and returns false, if `old` has been replaced or cleared meanwhile.
    pub fn revise_steering(&self, old: &Sender, new: Sender) -> Result<bool> {
        if self.steering_identity().is_none() {
            return Ok(false);
        }
        let _lock = self.lock()?;
        let Some(mut table) = self.steering_table()?.filter(|table| table.senders.contains(old))
        else {
            return Ok(false);
        };
        let (board, port) = (&self.steering_board()?[0], (new.device_id, new.port));
        let is_fresh = new.learnt != old.learnt;
        table.replace(vec![new]);
        write_labels(&MapData::from_pin(self.path().join(name::LABELS))?, board, &table)?;
        steering_table::store(self, &table)?;
        if is_fresh {
            trust(board, port);
        }
        Ok(true)
    }

    /// Notes that `sender`'s routes have just been found to hold.
    pub fn trust_steering(&self, sender: &Sender) -> Result<()> {
        trust(&self.steering_board()?[0], (sender.device_id, sender.port));
        Ok(())
    }

    /// `None` unless steering was asked for.
    pub fn steering(&self) -> Result<Option<SteeringStatus>> {
        let Some(table) = self.steering_table()? else { return Ok(None) };
        let board = &self.steering_board()?[0];
        let of_labels = table.peers().count() * (size_of::<PeerKey>() + size_of::<Labels>());
        let steering = table.senders.iter().filter(|it| it.peers.iter().any(Peer::is_steered));
        let in_use = Vec::from_iter(steering.map(|sender| (sender.device_id, sender.port)));
        let in_use = board.ports.iter().filter(|port| in_use.contains(&owner(port)));
        let until = in_use.map(|port| port.trusted_until.get()).min().unwrap_or(0);
        Ok(Some(SteeringStatus {
            checked_ago: (monotonic_time() + TRUST)
                .saturating_sub(Duration::from_secs(until.into())),
            bytes: of_labels + steering_table::bytes(self)?,
            table,
            is_armed: board.is_armed.get() != 0 && self.rdma_hook(CLOSE_HOOK).exists(),
            counts: board.counts.each_ref().map(|count| count.get()),
            live: board.ports.iter().map(|port| u64::from(port.live.get())).sum(),
        }))
    }

    /// Ends steering, and tells whether it was on. Queue pairs keep their labels.
    pub fn clear_steering(&self) -> Result<bool> {
        if !self.has_state()? {
            return Ok(false);
        }
        let _lock = self.lock()?;
        let was_on = self.steering_identity().is_some();
        self.remove_steering()?;
        Ok(was_on)
    }

    /// The caller holds the lock.
    pub(super) fn remove_steering(&self) -> Result<()> {
        if let Ok(board) = self.steering_board() {
            board[0].is_armed.set(0);
        }
        if let Ok(mut jumps) = self.jumps() {
            for jump in Jump::ALL {
                // It fails for one that is not set.
                let _ = jumps.clear_index(&(jump as u32));
            }
        }
        pins::remove(&self.rdma_hook(CLOSE_HOOK))?;
        let names = TABLE_PINS.into_iter().chain([name::LABELS, NEXT_LABELS]).chain(LASTING);
        names.map(|name| self.path().join(name)).try_for_each(|pin| pins::remove(&pin))
    }

    /// Puts steering's kprobe back, as on a module that was reloaded. The caller holds the lock.
    pub(super) fn restore_steering(&self) -> Result<()> {
        if self.steering_identity().is_none() || self.rdma_hook(CLOSE_HOOK).exists() {
            return Ok(());
        }
        self.hook_close(&mut load(self, 1)?)
    }

    fn hook_close(&self, object: &mut Ebpf) -> Result<()> {
        let pin = self.rdma_hook(CLOSE_HOOK);
        if !pin.exists() {
            let program = loaded(object, "rocemark_close")?;
            let id = program.attach("ib_uverbs_close", 0);
            let id = id.context("no kprobe can be put on ib_uverbs_close")?;
            FdLink::try_from(program.take_link(id)?)?.pin(pin)?;
        }
        Ok(())
    }

    fn jumps(&self) -> Result<ProgramArray<MapData>> {
        Ok(Map::ProgramArray(MapData::from_pin(self.path().join(verbs::JUMPS))?).try_into()?)
    }

    fn steering_board(&self) -> Result<Mapped<SteeringBoard>> {
        let open = || Mapped::whole(&MapData::from_pin(self.path().join(name::BOARD))?);
        open().context("steering's maps are damaged: run `rocemark steer --clear`")
    }
}

/// It makes and pins those of [`LASTING`] that are not there yet.
fn load(pins: &PinDir, peers: u32) -> Result<Ebpf> {
    let mut loader = EbpfLoader::new();
    loader.btf(None).verifier_log_level(VerifierLogLevel::STATS);
    loader.map_max_entries(name::LABELS, peers.max(1));
    for name in [CONTROL, verbs::BOARD, verbs::PORTS, verbs::SCRATCH].into_iter().chain(LASTING) {
        loader.map_pin_path(name, pins.path().join(name));
    }
    loader.load(OBJECT).context("cannot make steering's maps")
}

fn loaded<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut KProbe> {
    let program: &mut KProbe =
        object.program_mut(name).context("steering lacks a program")?.try_into()?;
    program.load().with_context(|| refusal(name))?;
    Ok(program)
}

/// Touches only the entries that differ, as each notes which of its labels have been given.
fn write_labels(map: &MapData, board: &SteeringBoard, table: &Table) -> Result<()> {
    let mut wanted = HashMap::new();
    for sender in table.latest_of_each_gid() {
        let port = slot_of(board, table, sender)?;
        // NCCL connects a queue pair to itself, and that is no peer that the table lacks.
        wanted.insert(key_of(sender, sender.address), Labels::NONE);
        for peer in &sender.peers {
            wanted.insert(key_of(sender, peer.address), Labels { port, ..sender.labels(peer) });
        }
    }
    let mut map: maps::HashMap<_, PodValue<PeerKey>, PodValue<Labels>> =
        Map::HashMap(copy(map)?).try_into()?;
    for (key, PodValue(mut stored)) in map.iter().collect::<Result<Vec<_>, _>>()? {
        stored.choices.iter_mut().for_each(|choice| choice.given = 0);
        match wanted.get(&key.0) {
            Some(labels) if *labels == stored => drop(wanted.remove(&key.0)),
            Some(_) => {}
            None => map.remove(&key)?,
        }
    }
    wanted
        .into_iter()
        .try_for_each(|(key, labels)| map.insert(PodValue(key), PodValue(labels), 0))?;
    Ok(())
}

/// Finds or takes the place where the queue pairs of a sender's port are counted.
fn slot_of(board: &SteeringBoard, table: &Table, sender: &Sender) -> Result<u32> {
    let own = (sender.device_id, sender.port);
    if let Some(at) = board.ports.iter().position(|port| owner(port) == own) {
        return Ok(at as u32);
    }
    let is_free = |port: &PortLoad| port.live.get() == 0 && !is_in(table, owner(port));
    let at = board.ports.iter().position(is_free);
    let at =
        at.with_context(|| format!("the limit is {MAX_PORTS} ports: choose some with --from"))?;
    board.ports[at].device.set(own.0);
    board.ports[at].port.set(own.1);
    Ok(at as u32)
}

/// A device's id, and the number of its port.
type PortId = (u64, u32);

fn owner(port: &PortLoad) -> PortId {
    (port.device.get(), port.port.get())
}

fn is_in(table: &Table, port: PortId) -> bool {
    table.senders.iter().any(|sender| (sender.device_id, sender.port) == port)
}

fn trust(board: &SteeringBoard, own: PortId) {
    for port in board.ports.iter().filter(|port| owner(port) == own) {
        port.trusted_until.set((monotonic_time() + TRUST).as_secs() as u32);
    }
}

fn key_of(sender: &Sender, peer: IpAddr) -> PeerKey {
    let gid = match peer {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let gid = u128::from_le_bytes(gid.octets());
    PeerKey {
        device: sender.device_id,
        port: sender.port,
        gid_index: sender.gid_index.into(),
        peer_gid: [gid as u64, (gid >> 64) as u64],
    }
}

//! The maps, as user space sees them.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use roce_common::control::{Control, FORMAT_VERSION, FORMAT_WITHOUT_ORDER, VERSION_OFFSET, map};
use roce_common::count::Tally;
use roce_common::order::Order;
use roce_common::shared::{Shared32, Shared64};
use roce_common::table::{BUCKET_ENTRIES, Bucket, FreeEnds, Slot};
use roce_model::text::printable_path;

use super::mapped::Mapped;
use super::programs::Programs;
use super::rdma::RdmaMaps;

pub struct State {
    control: Mapped<Control>,
    pub(super) control_map: MapData,
    pub(super) index: Mapped<Bucket>,
    pub(super) slots: Mapped<Slot>,
    /// Empty for as long as the maps are in format 1.
    order: OnceLock<Mapped<Order>>,
    /// Empty until some command has asked for the verbs probe.
    rdma: OnceLock<Arc<RdmaMaps>>,
    /// Where the maps are pinned, or are about to be.
    directory: Option<PathBuf>,
    pub(super) free: Mapped<Shared64>,
    pub(super) totals: Mapped<Tally>,
    pub(super) links: MapData,
    /// The control map's id. No other rocemark on the machine has it.
    pub(super) id: u32,
    /// Whether it outlives this process.
    pub(super) is_pinned: bool,
}

/// How long after its process's last sign of life an unpinned datapath goes on dropping.
const LEASE: Duration = Duration::from_secs(5);

impl State {
    /// Sets up the maps that `programs` has just made.
    pub(super) fn create(programs: &Programs, directory: Option<&Path>) -> Result<Self> {
        let state = Self {
            is_pinned: directory.is_some(),
            directory: directory.map(PathBuf::from),
            ..Self::from_maps(|name| programs.map(name))?
        };
        let control = state.control();
        let random = RandomState::new();
        control.hasher.seed(state.index.len() * BUCKET_ENTRIES, |word| random.hash_one(word));
        for (entry, number) in state.free.iter().zip(1..=state.capacity()) {
            entry.set(number.into());
        }
        control.free_mask.set(state.free.len() as u32 - 1);
        control.free_ends.set(FreeEnds::new(0, state.capacity()).0);
        state.upgrade(programs)?;
        Ok(state)
    }

    /// Takes up the one map that format 1 lacks. The others stay as they are, so the old programs
    /// go on marking and counting until each hook is swapped.
    pub(super) fn upgrade(&self, programs: &Programs) -> Result<()> {
        if self.is_format_1() {
            let order = self.map_order(&programs.map(map::ORDER)?)?;
            self.order.get_or_init(|| order);
            self.control().version.set(FORMAT_VERSION);
        }
        Ok(())
    }

    pub fn format_version(&self) -> u32 {
        self.control().version.get()
    }

    pub(super) fn is_format_1(&self) -> bool {
        self.order.get().is_none()
    }

    /// Maps what format 2 adds, if the maps are in that format by now.
    pub(super) fn follow_upgrade(&self) -> Result<()> {
        let is_behind = self.is_format_1() && self.format_version() == FORMAT_VERSION;
        if is_behind && let Some(directory) = &self.directory {
            let order = self.map_order(&MapData::from_pin(directory.join(map::ORDER))?)?;
            self.order.get_or_init(|| order);
        }
        Ok(())
    }

    fn map_order(&self, map: &MapData) -> Result<Mapped<Order>> {
        let order = Mapped::whole(map)?;
        ensure!(order.len() == self.slots.len(), "{} does not fit the flow table", map::ORDER);
        Ok(order)
    }

    /// What is kept beside the slot with this number, except in format 1.
    pub(super) fn order(&self, number: usize) -> Option<&Order> {
        self.order.get()?.get(number)
    }

    /// Opens pinned maps, unless they are in a format that this release does not know.
    pub(super) fn open(directory: &Path) -> Result<Self> {
        let open = |name: &str| Ok(MapData::from_pin(directory.join(name))?);
        let shown = printable_path(directory);
        let way_out = format!(
            "run `rocemark detach --pin-dir {shown}`, which removes any format, and attach again"
        );
        let control = open(map::CONTROL).with_context(|| {
            format!("cannot open the state in {shown}: run as root (sudo), or {way_out}")
        })?;
        let head = Mapped::<Shared32>::first(&control, VERSION_OFFSET / 4 + 1);
        let version = head
            .with_context(|| format!("the state in {shown} is not rocemark's: {way_out}"))?
            [VERSION_OFFSET / 4]
            .get();
        ensure!(
            (FORMAT_WITHOUT_ORDER..=FORMAT_VERSION).contains(&version),
            "the state in {shown} has format version {version}, and this rocemark knows \
             {FORMAT_WITHOUT_ORDER} and {FORMAT_VERSION}: use the release that made it, or {way_out}"
        );
        let damaged = || format!("the state in {shown} is damaged: {way_out}");
        let state = Self::from_maps(open).with_context(damaged)?;
        let state = Self { directory: Some(directory.into()), ..state };
        state.follow_upgrade().with_context(damaged)?;
        Ok(state)
    }

    fn from_maps(open: impl Fn(&str) -> Result<MapData>) -> Result<Self> {
        let control = open(map::CONTROL)?;
        Ok(Self {
            id: control.info()?.id(),
            control: Mapped::whole(&control)?,
            index: Mapped::whole(&open(map::INDEX)?)?,
            slots: Mapped::whole(&open(map::SLOTS)?)?,
            control_map: control,
            order: OnceLock::new(),
            rdma: OnceLock::new(),
            directory: None,
            free: Mapped::whole(&open(map::FREE)?)?,
            totals: Mapped::whole(&open(map::TOTALS)?)?,
            links: open(map::LINKS)?,
            is_pinned: true,
        })
    }

    pub(super) fn adopt_rdma(&self, maps: &Arc<RdmaMaps>) {
        self.rdma.get_or_init(|| maps.clone());
    }

    /// The verbs probe's maps. They are there if the settings ask for it.
    pub fn rdma(&self) -> Result<&Arc<RdmaMaps>> {
        if let Some(maps) = self.rdma.get() {
            return Ok(maps);
        }
        let directory = self.directory.as_ref().context("the verbs probe has no maps")?;
        let maps = RdmaMaps::pinned_in(directory)
            .context("the verbs probe's maps are damaged: detach and attach again")?;
        Ok(self.rdma.get_or_init(|| Arc::new(maps)))
    }

    pub(super) fn control(&self) -> &Control {
        &self.control[0]
    }

    /// Must be called every second or so. It is what lets a killed process stop dropping.
    pub fn renew_lease(&self) {
        if !self.is_pinned {
            self.control().lease_ns.set((super::monotonic_time() + LEASE).as_nanos() as u64);
        }
    }

    /// How many flows the table has room for.
    pub fn capacity(&self) -> u32 {
        self.slots.len() as u32 - 1
    }

    pub fn slots_in_use(&self) -> u32 {
        self.capacity().saturating_sub(FreeEnds(self.control().free_ends.get()).available())
    }

    /// The slots that have ever been taken, with their numbers. The rest are not even looked at,
    /// so their pages stay out of this process.
    pub(super) fn used_slots(&self) -> impl Iterator<Item = (usize, &Slot)> {
        // The ring starts out in order, so the last slot is the last to be taken for the first time.
        let are_all_used = self.slots[self.capacity() as usize].incarnation.get() != 0;
        let taken =
            if are_all_used { u32::MAX } else { FreeEnds(self.control().free_ends.get()).head() };
        self.slots.iter().enumerate().skip(1).take(taken as usize)
    }
}

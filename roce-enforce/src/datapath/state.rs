//! The maps, as user space sees them.

use std::hash::{BuildHasher, RandomState};
use std::ops::Deref;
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
use super::tenants::TenantMaps;

pub struct DatapathMaps {
    pub(super) control: ControlMap,
    pub(super) index: Mapped<Bucket>,
    pub(super) slots: Mapped<Slot>,
    /// What is kept beside each slot, under the same number.
    pub(super) order: Mapped<Order>,
    /// Empty until some command has asked for the verbs kprobe.
    rdma: OnceLock<Arc<RdmaMaps>>,
    /// Pinned state of an earlier release lacks them, until programs are loaded for it.
    tenants: OnceLock<TenantMaps>,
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

impl DatapathMaps {
    /// Sets up the maps that `programs` has just made.
    pub(super) fn create(programs: &Programs, directory: Option<&Path>) -> Result<Self> {
        let state = Self {
            is_pinned: directory.is_some(),
            tenants: TenantMaps::from_maps(|name| programs.map(name))?.into(),
            directory: directory.map(PathBuf::from),
            ..Self::from_maps(ControlMap::new(programs.map(map::CONTROL)?)?, |name| {
                programs.map(name)
            })?
        };
        let control = state.control();
        let random = RandomState::new();
        control.hasher.seed(state.index.len() * BUCKET_ENTRIES, |word| random.hash_one(word));
        for (entry, number) in state.free.iter().zip(1..=state.capacity()) {
            entry.set(number.into());
        }
        control.free_mask.set(state.free.len() as u32 - 1);
        control.free_ends.set(FreeEnds::new(0, state.capacity()).0);
        control.version.set(FORMAT_VERSION);
        Ok(state)
    }

    /// Opens pinned maps of the current format.
    pub(super) fn open(directory: &Path) -> Result<Self> {
        let shown = printable_path(directory);
        let control = ControlMap::pinned_in(directory)?;
        ensure!(
            control.version.get() == FORMAT_VERSION,
            "the state in {shown} is in an earlier format: run `rocemark attach --pin-dir {shown}` \
             or start the agent, which upgrade it with no gap in marking"
        );
        let state =
            Self::from_maps(control, |name| Ok(MapData::from_pin(directory.join(name))?))
                .with_context(|| format!("the state in {shown} is damaged: {}", remedy(&shown)))?;
        Ok(Self { directory: Some(directory.into()), ..state })
    }

    fn from_maps(control: ControlMap, open: impl Fn(&str) -> Result<MapData>) -> Result<Self> {
        let slots = Mapped::whole(&open(map::SLOTS)?)?;
        let order = Mapped::whole(&open(map::ORDER)?)?;
        ensure!(order.len() == slots.len(), "{} does not fit the flow table", map::ORDER);
        Ok(Self {
            id: control.map.info()?.id(),
            control,
            index: Mapped::whole(&open(map::INDEX)?)?,
            slots,
            order,
            rdma: OnceLock::new(),
            tenants: OnceLock::new(),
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

    /// The verbs kprobe's maps. They are there if the settings ask for it.
    pub fn rdma(&self) -> Result<&Arc<RdmaMaps>> {
        if let Some(maps) = self.rdma.get() {
            return Ok(maps);
        }
        let directory = self.directory.as_ref().context("the verbs kprobe has no maps")?;
        let maps = RdmaMaps::pinned_in(directory)
            .context("the verbs kprobe's maps are damaged: detach and attach again")?;
        Ok(self.rdma.get_or_init(|| Arc::new(maps)))
    }

    pub(super) fn tenants(&self) -> Result<&TenantMaps> {
        if let Some(maps) = self.tenants.get() {
            return Ok(maps);
        }
        let directory = self.directory.as_ref().context("there are no maps of tenants")?;
        let maps = TenantMaps::from_maps(|name| Ok(MapData::from_pin(directory.join(name))?))
            .context("the maps of tenants are damaged: detach and attach again")?;
        Ok(self.tenants.get_or_init(|| maps))
    }

    pub(super) fn control(&self) -> &Control {
        &self.control
    }

    /// See [`super::Attachment::renew_lease`].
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

/// The map that holds the format's version, the rules and the settings.
pub(super) struct ControlMap {
    pub map: MapData,
    mapped: Mapped<Control>,
}

impl ControlMap {
    fn new(map: MapData) -> Result<Self> {
        Ok(Self { mapped: Mapped::whole(&map)?, map })
    }

    /// It has the same layout in every format that this release knows, and refuses the others.
    pub fn pinned_in(directory: &Path) -> Result<Self> {
        let shown = printable_path(directory);
        let remedy = remedy(&shown);
        let map = MapData::from_pin(directory.join(map::CONTROL)).with_context(|| {
            format!("cannot open the state in {shown}: run as root (sudo), or {remedy}")
        })?;
        let head = Mapped::<Shared32>::first(&map, VERSION_OFFSET / 4 + 1)
            .with_context(|| format!("the state in {shown} is not rocemark's: {remedy}"))?;
        let version = head[VERSION_OFFSET / 4].get();
        ensure!(
            (FORMAT_WITHOUT_ORDER..=FORMAT_VERSION).contains(&version),
            "the state in {shown} has format version {version}, and this rocemark knows \
             {FORMAT_WITHOUT_ORDER} and {FORMAT_VERSION}: use the release that made it, or {remedy}"
        );
        Self::new(map).with_context(|| format!("the state in {shown} is damaged: {remedy}"))
    }
}

impl Deref for ControlMap {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.mapped[0]
    }
}

fn remedy(directory: &str) -> String {
    format!(
        "run `rocemark detach --pin-dir {directory}`, which removes any format, and attach again"
    )
}

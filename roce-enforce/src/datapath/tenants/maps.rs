//! The maps of tenants, as user space sees them.

use std::collections::HashMap;

use anyhow::Result;
use aya::maps::{self, Map, MapData};
use roce_common::tenant::{CgroupEntry, TenantRules, Unidentified, name};
use roce_common::verdict::RuleMask;

use super::UnidentifiedCounts;
use crate::datapath::mapped::Mapped;
use crate::datapath::rdma::copy;

pub const MAP_NAMES: [&str; 2] = [name::CGROUPS, name::UNIDENTIFIED];

/// The words of a [`roce_common::tenant::CgroupKey`] and of a [`CgroupEntry`].
type Cgroups = maps::HashMap<MapData, [u64; 2], [RuleMask; 3]>;

pub struct TenantMaps {
    cgroups: MapData,
    unidentified: Mapped<Unidentified>,
}

impl TenantMaps {
    pub fn from_maps(open: impl Fn(&str) -> Result<MapData>) -> Result<Self> {
        let unidentified = Mapped::whole(&open(name::UNIDENTIFIED)?)?;
        Ok(Self { cgroups: open(name::CGROUPS)?, unidentified })
    }

    pub fn counts(&self) -> UnidentifiedCounts {
        let Unidentified { requests, packets } = &self.unidentified[0];
        UnidentifiedCounts { requests: requests.get(), packets: packets.get() }
    }

    /// The entries of one copy of the policy, by cgroup.
    pub fn read(&self, bank: usize) -> Result<HashMap<u64, CgroupEntry>> {
        let mut entries = HashMap::new();
        for stored in &self.cgroups()? {
            let ([id, its_bank], [possible, doubtful, doubtful_below]) = stored?;
            if its_bank == bank as u64 {
                let own = TenantRules { possible, doubtful };
                entries.insert(id, CgroupEntry { own, doubtful_below });
            }
        }
        Ok(entries)
    }

    /// Touches only what differs, so programs may be reading this bank. The caller holds the lock.
    pub fn write(&self, bank: usize, entries: &HashMap<u64, CgroupEntry>) -> Result<()> {
        let (stored, mut cgroups) = (self.read(bank)?, self.cgroups()?);
        for &id in stored.keys().filter(|id| !entries.contains_key(id)) {
            cgroups.remove(&[id, bank as u64])?;
        }
        for (&id, entry) in entries.iter().filter(|&(id, entry)| stored.get(id) != Some(entry)) {
            let masks = [entry.own.possible, entry.own.doubtful, entry.doubtful_below];
            cgroups.insert([id, bank as u64], masks, 0)?;
        }
        Ok(())
    }

    fn cgroups(&self) -> Result<Cgroups> {
        Ok(Map::HashMap(copy(&self.cgroups)?).try_into()?)
    }
}
